"""The exponential distribution."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.families.conjugate import PseudoData, stacked
from jaxest.families.formulas import log_of
from jaxest.families.gamma import Gamma
from jaxest.families.location_scale import shape_of
from jaxest.families.magnitude import Magnitude
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.elementary import tails_of_hazard
from jaxest.numerics.trees import Array, Params


class Exponential(Magnitude, SummedFamily):
    """The exponential distribution, on values of at least 0.

    Parameters
    ----------
    rate : number, array, family or Linear, optional
        One over the mean: estimated if left out, fixed if a number, given a prior if a family,
        regressed if a `Linear`.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Exponential(4.0).mean)
    0.25
    """

    def __init__(self, rate: Any = None, *, y: Any = None) -> None:
        super().__init__({"rate": rate}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"rate": Bounded(low=0.0, unit=1 / unit[0])}

    def log_density(self, params: Params, row: Params) -> Array:
        return log_of(params, "rate") - params["rate"] * row["y"]

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        return tails_of_hazard(params["rate"] * row["y"])

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return jax.random.exponential(key, shape_of(params)) / params["rate"]

    def expected(self, params: Params, row: Params) -> Array:
        return 1 / params["rate"]

    def n_statistics(self, d: int) -> int:
        return 2

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.stack([jnp.ones_like(rows["y"]), rows["y"]])

    def natural(self, params: Params, origin: Array) -> Array:
        return jnp.stack([jnp.log(params["rate"]), -params["rate"]])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        return {"rate": settle("rate", means[:, 1], jnp.reciprocal)}

    def pseudo_data(self, priors: Mapping[str, Any], joint: Any, origins: Array) -> PseudoData | None:
        if not isinstance(prior := priors.get("rate"), Gamma):
            return None
        return PseudoData(("rate",), stacked(*prior.pseudo_counts), slice(1))

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.expon(scale=1 / params["rate"])
