"""The half-Cauchy distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.families.cauchy import log_cauchy, log_cauchy_tail
from jaxest.families.formulas import log_of
from jaxest.families.location_scale import shape_of
from jaxest.families.magnitude import Magnitude
from jaxest.families.quantiles import typical_size
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.elementary import LOG_TWO, both_tails
from jaxest.numerics.trees import Array, Params


class HalfCauchy(Magnitude):
    """The size of a Cauchy value with median 0. It is a common prior for a scale, and its mean is infinite.

    Parameters
    ----------
    scale : number, array, family or Linear, optional
        The median: estimated if left out, fixed if a number, given a prior if a family, regressed if a `Linear`.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.HalfCauchy(5.0).cdf(5.0).round(6))
    0.5
    """

    def __init__(self, scale: Any = None, *, y: Any = None) -> None:
        super().__init__({"scale": scale}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"scale": Bounded(low=0.0, unit=unit[0])}

    def log_density(self, params: Params, row: Params) -> Array:
        return log_cauchy(row["y"] / params["scale"]) - log_of(params, "scale") + LOG_TWO

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        z = row["y"] / params["scale"]
        # 1 / z has the same distribution, so the lower tail is the upper one there.
        smaller = LOG_TWO + log_cauchy_tail(jnp.where(z < 1, 1 / jnp.where(z == 0, 1.0, z), z))
        return both_tails(jnp.where(z == 0, -jnp.inf, smaller), z < 1)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return params["scale"] * jnp.abs(jax.random.cauchy(key, shape_of(params)))

    def expected(self, params: Params, row: Params) -> Array:
        return params["scale"] * jnp.inf

    def start(self, data: Dataset, fixed: Params) -> Params:
        glance = data.glance()
        return {"scale": typical_size(glance.columns["y"], glance.counts)}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.halfcauchy(scale=params["scale"])
