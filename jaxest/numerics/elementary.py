"""Elementary functions in forms whose first two derivatives stay finite and accurate."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxest.numerics.tails import log1mexp
from jaxest.numerics.trees import Array

LOG_TWO = float(np.log(2))
LARGEST_EXPONENT = 600.0  # leaves room below overflow for the factors that derivatives bring


def polynomial(x: Array, coefficients: Sequence[float] | np.ndarray) -> Array:
    """The constant comes first. Unlike `jnp.polyval` it traces to no loop, so XLA fuses it."""
    value = float(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = value * x + float(coefficient)
    return value


def exp_or_infinity(x: Array) -> Array:
    """exp(x), which overflows with derivatives of 0 in place of NaN."""
    is_huge = x > LARGEST_EXPONENT
    return jnp.where(is_huge, jnp.inf, jnp.exp(jnp.where(is_huge, 0.0, x)))


def both_tails(log_smaller: Array, is_lower: Array) -> tuple[Array, Array]:
    """The logs of the lower and the upper tail, from that of the smaller one."""
    log_larger = jnp.log1p(-jnp.exp(log_smaller))
    return jnp.where(is_lower, log_smaller, log_larger), jnp.where(is_lower, log_larger, log_smaller)


def tails_of_hazard(hazard: Array) -> tuple[Array, Array]:
    """The logs of the tails where the upper one is exp(-hazard). A hazard of 0 or less is below the support."""
    is_below = hazard <= 0
    lower = log1mexp(-jnp.where(is_below, 1.0, hazard))
    return jnp.where(is_below, -jnp.inf, lower), -jnp.where(hazard < 0, 0.0, hazard)
