"""Log-densities' building blocks, in forms that keep their digits at large arguments."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxest.numerics.trees import Array

LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))
LOG_ZERO = -1e100  # stands for -inf in a matrix product, where 0 times -inf would be NaN


def stirling_error(x: Array) -> Array:
    """log Gamma(x) less Stirling's approximation to it, for x > 0."""
    is_large = x > 15.0
    large, small = jnp.where(is_large, x, 15.0), jnp.where(is_large, 15.0, x)
    r = large**-2
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / large
    direct = gammaln(small) - (small - 0.5) * jnp.log(small) + small - LOG_ROOT_TWO_PI
    return jnp.where(is_large, series, direct)


def log_beta(a: Array, b: Array) -> Array:
    """log B(a, b), without the cancellation of three log-gammas."""
    errors = stirling_error(a) + stirling_error(b) - stirling_error(a + b)
    leading = -(a - 0.5) * jnp.log1p(b / a) - (b - 0.5) * jnp.log1p(a / b) - 0.5 * jnp.log(a + b)
    return leading + errors + LOG_ROOT_TWO_PI


def log_choose(n: Array, k: Array) -> Array:
    is_end = (k == 0) | (k == n)
    return jnp.where(is_end, 0.0, -jnp.log1p(n) - log_beta(k + 1, n - k + 1))
