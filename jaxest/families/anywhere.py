"""A family's density and tails at any value, with derivatives that stay finite, and what follows from the tails."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.numerics.tails import log1mexp
from jaxest.numerics.trees import Array, Params

if TYPE_CHECKING:
    from jaxest.families.family import Family

NODES = np.arange(-112, 180) / 32  # of a double-exponential quadrature
TERMS = 64  # of a sum, at a time


def log_density_at(family: "Family", params: Params, row: Params, y: Array) -> Array:
    if family.inner is not None:
        return family.log_density(params, row | {"y": y})
    is_inside = family.in_support(row | {"y": y})
    return jnp.where(is_inside, family.log_density(params, row | {"y": _or_inside(family, y, is_inside)}), -jnp.inf)


def log_tails_at(family: "Family", params: Params, row: Params, y: Array) -> tuple[Array, Array]:
    """log P(Y <= y) and log P(Y > y)."""
    if family.inner is not None:
        return family.log_tails(params, row | {"y": y})
    y = jnp.floor(y) if family.is_discrete else y
    is_low = y < family.support[0] if family.is_discrete else y <= family.support[0]
    is_inside = family.in_support(row | {"y": y}) & jnp.isfinite(y) & ~is_low
    below, above = family.log_tails(params, row | {"y": _or_inside(family, y, is_inside)})
    return (
        jnp.where(is_inside, below, jnp.where(is_low, -jnp.inf, 0.0)),
        jnp.where(is_inside, above, jnp.where(is_low, 0.0, -jnp.inf)),
    )


def log_tails_before(family: "Family", params: Params, row: Params, y: Array) -> tuple[Array, Array]:
    """log P(Y < y) and log P(Y >= y)."""
    # The smallest normal number steps over a point mass at 0.
    before = jnp.ceil(y) - 1 if family.is_discrete else jnp.where(y == 0, -np.finfo(float).tiny, y)
    return log_tails_at(family, params, row, before)


def log_between(at_low: tuple[Array, Array], at_high: tuple[Array, Array]) -> Array:
    """The log-probability between two points, from the tails at each. It subtracts the smaller tails."""
    is_low = at_high[0] < at_low[1]
    larger, smaller = jnp.where(is_low, at_high[0], at_low[1]), jnp.where(is_low, at_low[0], at_high[1])
    is_empty, is_whole_tail = smaller >= larger, smaller == -jnp.inf
    gap = jnp.where(is_empty | is_whole_tail, -1.0, smaller - larger)
    return jnp.where(is_empty, -jnp.inf, larger + jnp.where(is_whole_tail, 0.0, log1mexp(gap)))


def quantile_of(family: "Family", params: Params, row: Params, q: Array) -> Array:
    """The least value whose cdf reaches `q`, by bisection over the floats in their order."""
    top = np.float64(np.inf).view(np.int64)

    def as_float(position: Array) -> Array:
        return jnp.sign(position) * jax.lax.bitcast_convert_type(jnp.abs(position), jnp.float64)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        below, above = log_tails_at(family, params, row, as_float(middle))
        is_reached = jnp.where(q < 0.5, (below >= jnp.log(q)) & (below > -jnp.inf), above <= jnp.log1p(-q))
        return jnp.where(is_reached, low, middle), jnp.where(is_reached, middle, high)

    shape = jax.eval_shape(lambda: log_tails_at(family, params, row, q)[0]).shape
    value = as_float(jax.lax.fori_loop(0, 64, halve, (jnp.full(shape, -top), jnp.full(shape, top)))[1])
    return jnp.where(jnp.abs(value) < 1e-307, 0.0, value)


def mean_of(family: "Family", params: Params, row: Params) -> Array:
    """The median, plus the area under the upper tail beyond it, less that under the lower."""
    shape = jax.eval_shape(lambda: log_tails_at(family, params, row, jnp.zeros(()))[0]).shape

    def on_new_axis(values: np.ndarray) -> Array:
        return values.reshape(-1, *[1] * len(shape))

    least, lower, median, upper, most = quantile_of(family, params, row, on_new_axis(np.linspace(0, 1, 5)))
    if family.is_discrete:
        return median + _sum_of_gaps(family, params, row, median, on_new_axis(np.arange(1.0, TERMS + 1)))
    growth = on_new_axis(np.exp(np.pi / 2 * np.sinh(NODES)))
    x = growth * jnp.where(upper > lower, upper - lower, 1.0)
    weights = x * on_new_axis(np.pi / 2 * np.cosh(NODES) * (NODES[1] - NODES[0]))

    def area(side: int, end: Array) -> Array:
        squeeze = 1 / (1 + x / jnp.abs(end - median))
        tail = log_tails_at(family, params, row, median + side * x * squeeze)[side > 0]
        terms = jnp.nan_to_num(weights * squeeze**2 * jnp.exp(tail))
        return jnp.where(terms[-1] > 1e-3 * terms.max(axis=0), jnp.inf, terms.sum(axis=0))

    return median + area(1, most) - area(-1, least)


def _sum_of_gaps(family: "Family", params: Params, row: Params, centre: Array, steps: Array) -> Array:
    """The mean distance of a count from `centre`, summed outwards until the terms vanish."""

    def add(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        done, total, _ = carry
        up, down = (
            (done + steps) * jnp.exp(log_density_at(family, params, row, centre + s * (done + steps))) for s in (1, -1)
        )
        left = jnp.exp(log_tails_at(family, params, row, centre + done + TERMS)[1]) + jnp.exp(
            log_tails_at(family, params, row, centre - done - TERMS - 1)[0]
        )
        return done + TERMS, total + jnp.sum(up - down, axis=0), jnp.any(left > 1e-16)

    return jax.lax.while_loop(lambda carry: carry[2], add, (0.0, jnp.zeros_like(centre), True))[1]


def _or_inside(family: "Family", y: Array, is_inside: Array) -> Array:
    low, high = family.support
    return jnp.where(is_inside, y, low if family.is_discrete else 0.5 if high == 1 else 1.0)
