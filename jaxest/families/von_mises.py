"""The von Mises distribution."""

import math
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e, i1e

from jaxest.families.gaussian import is_point, rounding_floor
from jaxest.families.location_scale import shape_of
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.elementary import polynomial
from jaxest.numerics.trees import Array, Params, pytree

TIGHT = 500.0  # above this concentration, 1 - I1 / I0 cancels and comes from its series in 1 / concentration
VERSINE_SERIES = np.array([1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32])
# Exact to rounding within a quarter turn. Unlike XLA's float64 sine on a CPU, a polynomial is vectorised.
SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
COSINE_SERIES = [(-1) ** k / math.factorial(2 * k) for k in range(11)]


@pytree
class Angle(Bounded):
    """Solvers move freely round the circle. The value is reported in (-pi, pi], unless a prior has bounded it."""

    def to_public(self, value: Array) -> Array:
        return wrap(value) if self.low is None and self.high is None else value


class VonMises(SummedFamily):
    """The von Mises distribution, for angles in radians. Any angle is accepted, and whole turns do not matter.

    Draws lie in (-pi, pi]. `mean` and predictions are the mean direction, and `cdf` and `quantile`
    count from `loc - pi`.

    Parameters
    ----------
    loc, concentration : number, array, family or Linear, optional
        Estimated if left out, fixed if a number, given a prior if a family, regressed if a `Linear`.
        `loc` is the mean direction, reported in (-pi, pi]. `concentration` is kappa: 0 for the uniform
        distribution on the circle, and about one over the variance when it is large.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import numpy as np
    >>> import jaxest as jx
    >>> print(jx.VonMises(3.0, 2.0).log_prob([3.5, 3.5 - 2 * np.pi]).round(4))
    [-0.9067 -0.9067]
    """

    origin_slot = "loc"

    def __init__(self, loc: Any = None, concentration: Any = None, *, y: Any = None) -> None:
        super().__init__({"loc": loc, "concentration": concentration}, y)

    def features(self, rows: Params) -> Array:
        return wrap(rows["y"])

    def standardise(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        center = np.arctan2(np.sin(features).sum(axis=0), np.cos(features).sum(axis=0))
        spread = np.sqrt(np.mean(wrap(features - center) ** 2, axis=0))
        return center, np.where(np.ptp(features, axis=0) > 0, spread, 1.0)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {
            "loc": Angle(center=center[0], unit=unit[0]),
            "concentration": Bounded(low=0.0, unit=unit[0] ** -2, closed=True),
        }

    def log_density(self, params: Params, row: Params) -> Array:
        concentration = params["concentration"]
        return -concentration * _sine_and_versine(row["y"] - params["loc"])[1] - _log_normaliser(concentration)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        """By rejection from a wrapped Cauchy, of which at least 65% is accepted at any concentration."""
        concentration, shape = params["concentration"], shape_of(params)

        def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            key, angle, is_pending = state
            key, to_propose, to_accept = jax.random.split(key, 3)
            tangent = jax.random.cauchy(to_propose, shape) / jnp.sqrt(1 + 4 * concentration)  # of half the angle
            fall = 2 * concentration * tangent**2 / (1 + tangent**2)
            is_refused = jax.random.uniform(to_accept, shape) > (0.5 + fall) * jnp.exp(0.5 - fall)
            return key, jnp.where(is_pending, 2 * jnp.arctan(tangent), angle), is_pending & is_refused

        first = (key, jnp.zeros(shape), jnp.ones(shape, bool))
        return wrap(params["loc"] + jax.lax.while_loop(lambda state: state[2].any(), attempt, first)[1])

    def expected(self, params: Params, row: Params) -> Array:
        return wrap(params["loc"])

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.stack([jnp.ones_like(rows["y"]), *_sine_and_versine(rows["y"] - origin)])

    def natural(self, params: Params, origin: Array) -> Array:
        concentration, turn = params["concentration"], params["loc"] - origin
        at_origin = -2 * concentration * jnp.sin(turn / 2) ** 2 - _log_normaliser(concentration)
        return jnp.stack([at_origin, concentration * jnp.sin(turn), -concentration * jnp.cos(turn)])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        sine, versine = means[:, 1], means[:, 2]
        loc = settle("loc", origins + jnp.arctan2(sine, 1 - versine))
        across, away = _sine_and_versine(loc - origins)
        about_loc = versine * (1 - away) - sine * across + away + rounding_floor(across)
        return {"loc": loc, "concentration": settle("concentration", about_loc, _guess_concentration)}

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        return {"concentration"} | ({"loc"} & set(shared))

    def can_collapse(self, free: Collection[str]) -> bool:
        return "concentration" in free

    def collapsed(self, params: Params) -> Array:
        return is_point(params["concentration"] ** -0.5, np.pi)

    def spread(self, params: Params) -> np.ndarray:
        return np.atleast_2d(1 / (params["concentration"] + 3 / np.pi**2))  # exact at 0 and at infinity

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.vonmises(params["concentration"], wrap(params["loc"]))

    def mode_of(self, params: Params) -> Array:
        return self.mean


def wrap(angle: Array) -> Array:
    """The same direction in (-pi, pi]. For NumPy and JAX arrays."""
    angle = angle - 2 * np.pi * (angle / (2 * np.pi)).round()
    return angle + 2 * np.pi * (angle <= -np.pi) - 2 * np.pi * (angle > np.pi)


def _sine_and_versine(angle: Array) -> tuple[Array, Array]:
    """The sine, and 1 less the cosine without its cancellation."""
    half = wrap(angle) / 2
    sine = half * polynomial(half**2, SINE_SERIES)
    return 2 * sine * polynomial(half**2, COSINE_SERIES), 2 * sine**2


@jax.custom_jvp
def _log_normaliser(concentration: Array) -> Array:
    """log(2 pi I0(concentration)) - concentration."""
    return jnp.log(2 * np.pi * i0e(concentration))


@jax.custom_jvp
def _mean_versine(concentration: Array) -> Array:
    return _versine_moments(concentration)[0]


_log_normaliser.defjvps(lambda change, _, concentration: -_mean_versine(concentration) * change)
_mean_versine.defjvps(lambda change, _, concentration: -_versine_moments(concentration)[1] * change)


def _versine_moments(concentration: Array) -> tuple[Array, Array]:
    """The mean and variance of the versine about `loc`: the normaliser's two derivatives, but for a sign."""
    is_tight = concentration > TIGHT
    inverse, modest = 1 / jnp.maximum(concentration, TIGHT), jnp.clip(concentration, 1e-100, TIGHT)
    length = i1e(modest) / i0e(modest)
    mean = inverse * polynomial(inverse, VERSINE_SERIES)
    variance = inverse**2 * polynomial(inverse, VERSINE_SERIES * np.arange(1, len(VERSINE_SERIES) + 1))
    return jnp.where(is_tight, mean, 1 - length), jnp.where(is_tight, variance, 1 - length / modest - length**2)


def _guess_concentration(versine: Array) -> Array:
    """From the mean versine about `loc`; within 7%, and right in both limits."""
    length = jnp.maximum(1 - versine, 1e-6)
    return length * (2 - length**2) / (versine * (1 + length))
