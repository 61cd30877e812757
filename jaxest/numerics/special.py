"""Log-densities' building blocks, in forms that keep their digits at large arguments.

A log-gamma is split into Stirling's approximation and its error. The approximations' large terms then
cancel on paper, and leave a deviance that is small wherever the density is not (Loader's method).
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxest.numerics.trees import Array

LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))
LOG_ZERO = -1e100  # stands for -inf in a matrix product, where 0 times -inf would be NaN
RULED_OUT = 1e-10 * LOG_ZERO  # a sum below this has such a term, even one of little weight

SHIFT = 8  # from here on, Stirling's series is exact to rounding
STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400, 43867 / 244188)
NEAR = 0.2  # a ratio this close to 1 has its deviance from a series

Function = Callable[..., Array]


def with_partials(*partials: Function | None) -> Callable[[Function], Function]:
    """Give an elementwise function its derivative in each argument; None marks one that is data.

    Only the partials of arguments that vary are traced.
    """

    def decorate(function: Function) -> Function:
        custom = jax.custom_jvp(function)

        def jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
            value = custom(*primals)
            pairs = zip(partials, tangents, strict=True)
            terms = [partial(*primals) * t for partial, t in pairs if partial and not isinstance(t, SymbolicZero)]
            return value, jnp.broadcast_to(sum(terms[1:], terms[0]) if terms else 0.0, value.shape)

        custom.defjvp(jvp, symbolic_zeros=True)
        return jax.jit(custom)

    return decorate


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Lowest power first."""
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def _stirling_series(inverse: Array) -> Array:
    return inverse * _polynomial(STIRLING, inverse * inverse)


def _shifted(x: Array) -> tuple[Array, Array, Array, Array]:
    """Whether `x` is below SHIFT, `x` capped there, 1 over the series' argument, and u = x (x + 7) when capped.

    The product x (x + 1) ... (x + 7), which undoes the shift, is u (u + 6) (u + 10) (u + 12).
    """
    is_small = x < SHIFT
    small = jnp.where(is_small, x, SHIFT)
    return is_small, small, 1 / jnp.where(is_small, x + SHIFT, x), small * (small + 7)


def _stirling_slope(x: Array) -> Array:
    is_small, small, inverse, u = _shifted(x)
    square = inverse * inverse
    series = square * _polynomial([-(2 * k + 1) * c for k, c in enumerate(STIRLING)], square)
    harmonic = (2 * small + 7) * ((2 * u + 6) / (u * (u + 6)) + (2 * u + 22) / ((u + 10) * (u + 12)))
    return series + jnp.where(is_small, 0.5 * (1 / small - inverse) - jnp.log(small * inverse) - harmonic, 0.0)


@with_partials(_stirling_slope)
def stirling_error(x: Array) -> Array:
    """log Gamma(x) less Stirling's approximation to it, for x > 0. It takes two logs, and no log-gamma."""
    is_small, small, inverse, u = _shifted(x)
    rising = u * (u + 6) * (u + 10) * (u + 12) * inverse**SHIFT
    shift = (0.5 - small) * jnp.log(small * inverse) - jnp.log(rising) - SHIFT
    return _stirling_series(inverse) + jnp.where(is_small, shift, 0.0)


def log_beta(a: Array, b: Array) -> Array:
    """log B(a, b), without the cancellation of three log-gammas."""
    errors = stirling_error(a) + stirling_error(b) - stirling_error(a + b)
    leading = -(a - 0.5) * jnp.log1p(b / a) - (b - 0.5) * jnp.log1p(a / b) - 0.5 * jnp.log(a + b)
    return leading + errors + LOG_ROOT_TWO_PI


def log_choose(n: Array, k: Array) -> Array:
    is_end = (k == 0) | (k == n)
    return jnp.where(is_end, 0.0, -jnp.log1p(n) - log_beta(k + 1, n - k + 1))


def log_count(k: Array) -> Array:
    """log k, and 0 at 0."""
    return jnp.log(jnp.where(k == 0, 1.0, k))


def log_poisson_peak(k: Array) -> Array:
    """log(k^k exp(-k) / k!), for whole k."""
    table = jnp.array([math.log(j**j / math.factorial(j)) - j for j in range(SHIFT)])
    series = -_stirling_series(1 / jnp.maximum(k, SHIFT)) - 0.5 * log_count(k) - LOG_ROOT_TWO_PI
    return jnp.where(k < SHIFT, jnp.take(table, jnp.minimum(k, SHIFT).astype(np.int32), mode="clip"), series)


def log_gamma_peak(a: Array) -> Array:
    """log(a^a exp(-a) / Gamma(a))."""
    return 0.5 * jnp.log(a) - stirling_error(a) - LOG_ROOT_TWO_PI


def _deviance(x: Array, excess: Array, log_ratio: Array) -> Array:
    """`excess - x * log_ratio`, where `log_ratio` is log(1 + excess / x). Not for differentiating."""
    v = excess / (2 * x + excess)
    series = v * (excess - x * v * v * _polynomial([2 / (2 * k + 3) for k in range(7)], v * v))
    return jnp.where(jnp.abs(excess) < NEAR * x, series, excess - x * log_ratio)


def _when_near(excess: Array) -> tuple[Array, Array]:
    is_near = jnp.abs(excess) < NEAR
    return is_near, jnp.where(is_near, excess, 0.0)


def refined_log(excess: Array, log_ratio: Array) -> Array:
    """The log of a ratio, from the ratio less 1 and from a log that need only be good far from 1."""
    is_near, near = _when_near(excess)
    return jnp.where(is_near, jnp.log1p(near), log_ratio)


def _gap_slope(excess: Array, _: Array) -> Array:
    is_near, near = _when_near(excess)
    return jnp.where(is_near, near / (1 + near), 1.0)


@with_partials(_gap_slope, lambda excess, _: jnp.where(_when_near(excess)[0], 0.0, -1.0))
def log_gap(excess: Array, log_ratio: Array) -> Array:
    """A ratio less 1, less its log. The arguments are those of `refined_log`."""
    return _deviance(1.0, excess, log_ratio)


@with_partials(lambda x, m, log_m: log_count(x) - log_m, lambda x, m, log_m: 1.0, lambda x, m, log_m: -x)
def poisson_deviance(x: Array, mean: Array, log_mean: Array) -> Array:
    """x log(x / mean) + mean - x. Where x is 0, `log_mean` may be anything finite."""
    return _deviance(x, mean - x, log_mean - log_count(x))


def _size_gap(y: Array, size: Array, mean: Array, _: Array) -> Array:
    return log_gap((y - mean) / (size + mean), jnp.log((size + y) / (size + mean)))


@with_partials(
    None,
    _size_gap,
    lambda y, size, mean, _: 1 / (1 + mean / size),
    lambda y, size, mean, _: -y / (1 + mean / size),
)
def negative_binomial_deviance(y: Array, size: Array, mean: Array, log_mean: Array) -> Array:
    """How far the log-density at `y` falls short of that with `y` as its mean."""
    log_ratio = jnp.log((size + y) / (size + mean)) + log_mean - log_count(y)
    return _deviance(y, (mean - y) / (1 + mean / size), log_ratio) + size * _size_gap(y, size, mean, log_mean)


def _log_share_ratio(a: Array, b: Array, excess: Array, log_x: Array) -> Array:
    """log(x (a + b) / a), where `excess` is x (a + b) - a."""
    return refined_log(excess / a, log_x + jnp.log1p(b / a))


@with_partials(
    lambda a, b, x, y, log_x, log_y: -_log_share_ratio(a, b, b * x - a * y, log_x),
    lambda a, b, x, y, log_x, log_y: -_log_share_ratio(b, a, a * y - b * x, log_y),
    None,
    None,
    lambda a, b, x, y, log_x, log_y: b * x - a * y,
    lambda a, b, x, y, log_x, log_y: a * y - b * x,
)
def _beta_deviance(a: Array, b: Array, x: Array, y: Array, log_x: Array, log_y: Array) -> Array:
    excess = b * x - a * y
    return _deviance(a, excess, log_x + jnp.log1p(b / a)) + _deviance(b, -excess, log_y + jnp.log1p(a / b))


def log_gamma_kernel(a: Array, x: Array, log_x: Array) -> Array:
    """log(x^a exp(-x) / Gamma(a))."""
    return log_gamma_peak(a) - poisson_deviance(a, x, log_x)


def log_beta_kernel(a: Array, b: Array, x: Array, y: Array, log_x: Array, log_y: Array) -> Array:
    """log(x^a y^b / B(a, b)), where y is 1 - x."""
    peak = log_gamma_peak(a) - 0.5 * jnp.log1p(a / b) + stirling_error(a + b) - stirling_error(b)
    return peak - _beta_deviance(a, b, x, y, log_x, log_y)


def log_gamma_density(y: Array, shape: Array, rate: Array, log_rate: Array) -> Array:
    """For y of at least 0."""
    inside = jnp.where(y == 0, 1.0, y)
    value = log_gamma_kernel(shape, rate * inside, log_rate + jnp.log(inside)) - jnp.log(inside)
    return jnp.where(y == 0, log_density_at_zero(shape, log_rate), value)


def log_density_at_zero(shape: Array, if_flat: Array) -> Array:
    """The limit for a density that starts like y^(shape - 1)."""
    return jnp.where(shape == 1, if_flat, jnp.where(shape < 1, jnp.inf, -jnp.inf))


@with_partials(lambda a, x: log_gap(-x / (a + x), -jnp.log1p(x / a)), lambda a, x: 1 / (1 + x / a))
def _scaled_log1p(a: Array, x: Array) -> Array:
    return a * jnp.log1p(x / a)


def log_t_density(square: Array, df: Array, d: int = 1) -> Array:
    """The standard t density in `d` dimensions, at this squared distance from its centre."""
    errors = stirling_error((df + d) / 2) - stirling_error(df / 2)
    peak = errors + 0.5 * (_scaled_log1p(df, float(d)) - d + (d - 1) * jnp.log1p(d / df)) - d * LOG_ROOT_TWO_PI
    return peak - 0.5 * (_scaled_log1p(df, square) + d * jnp.log1p(square / df))
