"""Logs of both tails of the standard distributions, with two derivatives that hold far out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc

from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.trees import Array

FAR = 20.0  # standard deviations; beyond this the normal tail comes from its series


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)), for x <= 0."""
    is_near = x > -np.log(2)
    near, far = jnp.where(is_near, x, -0.5), jnp.where(is_near, -1.0, x)
    return jnp.where(is_near, jnp.log(-jnp.expm1(near)), jnp.log1p(-jnp.exp(far)))


@jax.custom_jvp
def _log1p_up_to_one(x: Array) -> Array:
    """By the series of 2 artanh(x / (2 + x)). Unlike XLA's float64 logarithm on a CPU, it is vectorised."""
    ratio = x / (2 + x)
    square, series = ratio**2, 0.0
    for k in range(16, 0, -1):
        series = square * (1 / (2 * k + 1) + series)
    return 2 * (ratio + ratio * series)


_log1p_up_to_one.defjvps(lambda change, _, x: change / (1 + x))


def log_logistic_tails(z: Array) -> tuple[Array, Array]:
    is_low = z < 0
    small = jnp.where(is_low, z, -z)  # not abs, whose branch at 0 must match the ones below
    shared = _log1p_up_to_one(jnp.exp(small))
    return jnp.where(is_low, z, 0.0) - shared, jnp.where(is_low, 0.0, -z) - shared


def log_survival_tails(log_hazard: Array) -> tuple[Array, Array]:
    """The tails where the upper one is exp(-H), from the log of the cumulative hazard H."""
    is_tiny = log_hazard < -20
    hazard = jnp.exp(jnp.minimum(log_hazard, 300.0))
    return jnp.where(is_tiny, log_hazard - hazard / 2, log1mexp(-jnp.where(is_tiny, 1.0, hazard))), -hazard


@jax.custom_jvp
def log_normal_tails(z: Array) -> tuple[Array, Array]:
    distance = jnp.abs(z)
    area = 0.5 * erfc(distance / np.sqrt(2))
    far = jnp.maximum(distance, FAR)
    is_far = distance > FAR
    small = jnp.log(jnp.where(is_far, 1 / (far + _hazard_excess(far)), area)) + is_far * _log_normal(far)
    large = jnp.log1p(-area)
    return jnp.where(z < 0, small, large), jnp.where(z < 0, large, small)


@log_normal_tails.defjvp
def _log_normal_tails_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    below, above = log_normal_tails(z)

    def hazard(x: Array, log_tail: Array) -> Array:
        far = jnp.maximum(x, FAR)
        return jnp.where(
            x > FAR, far + _hazard_excess(far), jnp.exp(jnp.where(x > FAR, 0.0, _log_normal(x) - log_tail))
        )

    return (below, above), (hazard(-z, below) * dz, -hazard(z, above) * dz)


def _log_normal(z: Array) -> Array:
    return -0.5 * z**2 - LOG_ROOT_TWO_PI


def _hazard_excess(x: Array) -> Array:
    """The normal hazard less x, for x of at least FAR."""
    r = x**-2
    return (1 - r * (2 - r * (10 - r * (74 - r * (706 - r * (8162 - r * (110410 - r * 1708394))))))) / x
