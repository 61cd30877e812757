"""The Weibull distribution."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxest.data.dataset import Dataset
from jaxest.families.formulas import log_of
from jaxest.families.location_scale import shape_of
from jaxest.families.magnitude import Magnitude
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.elementary import exp_or_infinity
from jaxest.numerics.tails import log_survival_tails
from jaxest.numerics.trees import Array, Params

GUMBEL_SD = float(np.pi / np.sqrt(6))  # that of log y, at a shape of 1


class Weibull(Magnitude):
    """The Weibull distribution, on positive values: P(Y > y) = exp(-(y / scale) ** shape).

    Parameters
    ----------
    shape, scale : number, array, family or Linear, optional
        Estimated if left out, fixed if a number, given a prior if a family, regressed if a `Linear`.
        Regressing `scale` gives the accelerated failure time model.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Weibull(shape=2.0, scale=5.0).cdf(5.0).round(4))
    0.6321
    """

    support_text = "positive"
    has_one_peak = True

    def __init__(self, shape: Any = None, scale: Any = None, *, y: Any = None) -> None:
        super().__init__({"shape": shape, "scale": scale}, y)

    def in_support(self, row: Params) -> Array:
        return (row["y"] > 0) & (row["y"] < np.inf)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"shape": Bounded(low=0.0), "scale": Bounded(low=0.0, unit=unit[0])}

    def log_density(self, params: Params, row: Params) -> Array:
        shape, log_ratio = params["shape"], _log_ratio(params, row)
        power = (shape - 1) * jnp.where((shape == 1) & (row["y"] == 0), 0.0, log_ratio)
        return log_of(params, "shape") - log_of(params, "scale") + power - exp_or_infinity(shape * log_ratio)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        return log_survival_tails(params["shape"] * _log_ratio(params, row))

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        drawn = params["scale"] * jnp.exp(-jax.random.gumbel(key, shape_of(params)) / params["shape"])
        return jnp.maximum(drawn, np.finfo(float).tiny)  # with a small shape, a draw can round to 0

    def expected(self, params: Params, row: Params) -> Array:
        return params["scale"] * jnp.exp(gammaln(1 + 1 / params["shape"]))

    def start(self, data: Dataset, fixed: Params) -> Params:
        glance = data.glance()
        logs, top = np.log(glance.columns["y"]), np.log(float(data.columns["y"].max()))
        center = np.log(fixed["scale"]) if "scale" in fixed else np.average(logs, weights=glance.counts)
        sd = np.sqrt(np.average((logs - center) ** 2, weights=glance.counts))
        # At the maximum the hazards average 1, so none exceeds the number of rows: that allows for an outlier.
        shape = fixed.get("shape", 1 / (max(sd / GUMBEL_SD, (top - center) / np.log(10 * len(data))) or 1.0))
        hazard = np.average(np.exp(shape * (logs - top)), weights=glance.counts)
        return {"shape": shape, "scale": np.exp(top + np.log(max(hazard, 1 / len(data))) / shape)}

    def can_collapse(self, free: Collection[str]) -> bool:
        return "shape" in free and "scale" in free

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.weibull_min(params["shape"], scale=params["scale"])

    def mode_of(self, params: Params) -> Array:
        return params["scale"] * np.maximum(1 - 1 / params["shape"], 0) ** (1 / params["shape"])


def _log_ratio(params: Params, row: Params) -> Array:
    return jnp.log(row["y"]) - log_of(params, "scale")
