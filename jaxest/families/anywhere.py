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
FAR_NODES = np.arange(180, 576) / 32  # beyond the floats' reach, where a tail goes on as a power
NARROW = 1e-5  # of a tail; a range that holds less would lose digits to subtraction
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
    if family.has_point_mass:  # the smallest normal number steps over one at 0
        y = jnp.where(y == 0, -np.finfo(float).tiny, y)
    return log_tails_at(family, params, row, jnp.ceil(y) - 1 if family.is_discrete else y)


def log_between(at_low: tuple[Array, Array], at_high: tuple[Array, Array]) -> Array:
    """The log-probability between two points, from the tails at each. It subtracts the smaller tails."""
    is_low = at_high[0] < at_low[1]
    larger, smaller = jnp.where(is_low, at_high[0], at_low[1]), jnp.where(is_low, at_low[0], at_high[1])
    is_empty, is_whole_tail = smaller >= larger, smaller == -jnp.inf
    gap = jnp.where(is_empty | is_whole_tail, -1.0, smaller - larger)
    return jnp.where(is_empty, -jnp.inf, larger + jnp.where(is_whole_tail, 0.0, log1mexp(gap)))


def log_within(family: "Family", params: Params, row: Params, low: Array, high: Array) -> Array:
    """log P(low <= Y <= high), however narrow the range."""
    at_low, at_high = log_tails_before(family, params, row, low), log_tails_at(family, params, row, high)
    by_tails = log_between(at_low, at_high)
    if family.is_discrete or family.has_point_mass:
        return by_tails
    is_narrow = (by_tails < jnp.minimum(at_high[0], at_low[1]) + np.log(NARROW)) & (low < high)
    width = jnp.where(is_narrow, high - low, 1.0)
    density = log_density_at(family, params, row, jnp.where(is_narrow, low + width / 2, jnp.inf))
    return jnp.where(is_narrow, density + jnp.log(width), by_tails)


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
    is_unknown = sum(jnp.isnan(slot) for slot in params.values()) > 0  # as where a covariate is missing
    return jnp.where(is_unknown, jnp.nan, jnp.where(jnp.abs(value) < 1e-307, 0.0, value))


def mean_of(family: "Family", params: Params, row: Params) -> Array:
    """The median, plus the area under the upper tail beyond it, less that under the lower."""
    shape = jax.eval_shape(lambda: log_tails_at(family, params, row, jnp.zeros(()))[0]).shape

    def on_new_axis(values: np.ndarray) -> Array:
        return values.reshape(-1, *[1] * len(shape))

    least, lower, median, upper, most = quantile_of(family, params, row, on_new_axis(np.linspace(0, 1, 5)))
    if family.is_discrete:
        return median + _sum_of_gaps(family, params, row, median, on_new_axis(np.arange(1.0, TERMS + 1)))
    logs, far_logs = (on_new_axis(np.pi / 2 * np.sinh(nodes)) for nodes in (NODES, FAR_NODES))
    steps, far_steps = (on_new_axis(np.pi / 2 * np.cosh(nodes) * (NODES[1] - NODES[0])) for nodes in (NODES, FAR_NODES))
    x = np.exp(logs) * jnp.where(upper > lower, upper - lower, 1.0)

    def area(side: int, end: Array) -> Array:
        squeeze = 1 / (1 + x / jnp.abs(end - median))
        tail = log_tails_at(family, params, row, median + side * x * squeeze)[side > 0]
        heights = jnp.nan_to_num(x * squeeze**2 * jnp.exp(tail))
        goes_on = (heights[-1] > 0) & (squeeze[-1] > 0.5)
        power = jnp.where(goes_on, jnp.log(heights[-1] / heights[-2]) / (logs[-1] - logs[-2]), -1.0)
        far = heights[-1] * jnp.sum(far_steps * jnp.exp(power * (far_logs - logs[-1])), axis=0)
        return jnp.where(power > -1e-6, jnp.inf, jnp.sum(steps * heights, axis=0) + far)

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
