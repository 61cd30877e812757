"""Logs of both tails of the gamma, beta and t distributions, differentiable in every argument.

In log x or logit x these densities are log-concave. The tail that leads away from the mode is the density
at x times the integral of exp(-fall), where `fall` is convex and starts from 0. One fixed quadrature
rule gives that integral at any shape, so there is no loop, and JAX differentiates under the integral sign.
The other tail is the complement, which loses a digit for each that a shape has below about 1e-4.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.numerics.special import log_beta_kernel, log_gamma_kernel, log_t_density
from jaxest.numerics.tails import log1mexp
from jaxest.numerics.trees import Array

DEPTH = 38.0  # the fall at which the integrand is cut off
N_NODES = 32
BEND = 3.0  # crowds the nodes towards the start, where a small shape's integrand has its detail


def _rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the interval from 0 to 1."""
    roots, weights = np.polynomial.legendre.leggauss(N_NODES)
    u = (roots + 1) / 2
    return u * (1 + BEND * u) / (1 + BEND), weights * (0.5 + BEND * u) / (1 + BEND)


NODES, WEIGHTS = _rule()


@jax.jit
def log_gamma_tails(a: Array, x: Array, log_x: Array) -> tuple[Array, Array]:
    """log P(a, x) and log Q(a, x). `log_x` keeps the lower tail where `x` underflows."""
    is_zero, is_infinite = log_x == -jnp.inf, x == jnp.inf
    is_end = is_zero | is_infinite
    x, log_x = jnp.where(is_end, 1.0, x), jnp.where(is_end, 0.0, log_x)
    is_lower = x < a + 1
    # The lower tail is integrated by parts once, since with a small shape it would fall too slowly.
    power, sign = jnp.where(is_lower, a + 1, a), jnp.where(is_lower, -1.0, 1.0)
    area = _area(lambda s: x * jnp.expm1(sign * s) - power * sign * s, jnp.abs(x - power), x)
    log_tail = log_gamma_kernel(a, x, log_x) + jnp.log(jnp.where(is_lower, (1 + x * area) / a, area))
    return _both(jnp.where(is_end, -jnp.inf, log_tail), jnp.where(is_end, is_zero, is_lower))


@jax.jit
def log_beta_tails(a: Array, b: Array, x: Array, y: Array, log_x: Array, log_y: Array) -> tuple[Array, Array]:
    """The logs of I_x(a, b) and of its complement. `y` is 1 - x, which the caller may know without rounding."""
    is_lower = x * (b + 1) < y * (a + 1)
    is_end = (log_x == -jnp.inf) | (log_y == -jnp.inf)
    kernel = log_beta_kernel(a, b, x, y, jnp.where(is_end, 0.0, log_x), jnp.where(is_end, 0.0, log_y))
    # By symmetry the near tail is a lower one. It is integrated by parts once, as the gamma's is.
    a, b, x, y = (jnp.where(is_lower, p, q) for p, q in [(a, b), (b, a), (x, y), (y, x)])
    n = a + b + 1
    share, power, sign = (jnp.where(x < y, p, q) for p, q in [(x, y), (a + 1, b), (-1.0, 1.0)])

    def fall(s: Array) -> Array:
        return n * jnp.log1p(share * jnp.expm1(sign * s)) - power * sign * s

    area = _area(fall, jnp.abs(n * share - power), n * x * y)
    log_tail = kernel + jnp.log((1 + (a + b) * x * area) / a)
    return _both(jnp.where(is_end, -jnp.inf, log_tail), is_lower)


@jax.jit
def log_t_tails(z: Array, df: Array) -> tuple[Array, Array]:
    # The beta function takes the square of z, which hides the slope at 0. There the Taylor series is used.
    bend = z**2 * (1 + 1 / df)
    is_central = bend < 1e-7
    square = jnp.where(is_central, 1.0, z**2)
    x, y = 1 / (1 + square / df), 1 / (1 + df / square)
    outer = log_beta_tails(df / 2, 0.5, x, y, -jnp.log1p(square / df), -jnp.log1p(df / square))[0]
    inner = jnp.where(is_central, jnp.where(z < 0, -z, z) * (1 - bend / 6), 0.0) * jnp.exp(log_t_density(0.0, df))
    return _both(jnp.where(is_central, jnp.log1p(-2 * inner), outer) - np.log(2), z < 0)


def _area(fall: Callable[[Array], Array], slope: Array, curvature: Array) -> Array:
    """The integral of exp(-fall(s)) over s > 0, given the first two derivatives of `fall` at 0."""
    slope, curvature = jax.lax.stop_gradient((slope, curvature))
    end = 2 * DEPTH / (slope + jnp.hypot(slope, np.sqrt(2 * DEPTH) * jnp.sqrt(curvature)))
    for _ in range(2):  # Newton's method on log fall against log s, which is nearly straight
        depth, rate = jax.lax.stop_gradient(jax.jvp(fall, (end,), (end,)))
        end *= (DEPTH / depth) ** (depth / rate)
    nodes, weights = (v.reshape(-1, *[1] * end.ndim) for v in (NODES, WEIGHTS))
    return end * jnp.sum(weights * jnp.exp(-fall(end * nodes)), axis=0)


def _both(log_tail: Array, is_lower: Array) -> tuple[Array, Array]:
    other = log1mexp(jnp.minimum(log_tail, -1e-17))
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)
