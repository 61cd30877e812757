"""The half-normal distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf

from jaxest.families.formulas import log_of
from jaxest.families.location_scale import shape_of
from jaxest.families.magnitude import Magnitude
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.elementary import LOG_TWO, both_tails
from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.tails import log_normal_tails
from jaxest.numerics.trees import Array, Params

NEAR_THE_MEDIAN = 0.7


class HalfNormal(Magnitude, SummedFamily):
    """The size of a normal value with mean 0. It is a common prior for a scale.

    Parameters
    ----------
    scale : number, array, family or Linear, optional
        That normal's standard deviation: estimated if left out, fixed if a number, given a prior if a
        family, regressed if a `Linear`.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.HalfNormal(1.0).quantile(0.95).round(2))
    1.96
    """

    def __init__(self, scale: Any = None, *, y: Any = None) -> None:
        super().__init__({"scale": scale}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"scale": Bounded(low=0.0, unit=unit[0])}

    def log_density(self, params: Params, row: Params) -> Array:
        return -0.5 * (row["y"] / params["scale"]) ** 2 - log_of(params, "scale") + (LOG_TWO - LOG_ROOT_TWO_PI)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        z = row["y"] / params["scale"]
        is_low = z < NEAR_THE_MEDIAN
        lower = jnp.where(z == 0, -jnp.inf, jnp.log(erf(jnp.where(is_low & (z != 0), z, 1.0) / np.sqrt(2))))
        return both_tails(jnp.where(is_low, lower, LOG_TWO + log_normal_tails(z)[1]), is_low)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return params["scale"] * jnp.abs(jax.random.normal(key, shape_of(params)))

    def expected(self, params: Params, row: Params) -> Array:
        return params["scale"] * np.sqrt(2 / np.pi)

    def n_statistics(self, d: int) -> int:
        return 2

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.stack([jnp.ones_like(rows["y"]), rows["y"] ** 2])

    def natural(self, params: Params, origin: Array) -> Array:
        return jnp.stack([self.log_density(params, {"y": 0.0}), -0.5 * params["scale"] ** -2])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        return {"scale": settle("scale", means[:, 1], jnp.sqrt)}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.halfnorm(scale=params["scale"])
