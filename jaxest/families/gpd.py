"""The generalised Pareto distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import ModelError
from jaxest.families.extreme_value import ExtremeValue, bend, bend_on_host, match_quantiles, outside_tails, straighten
from jaxest.families.formulas import log_of
from jaxest.families.location_scale import standard
from jaxest.families.quantiles import quantile
from jaxest.numerics.elementary import tails_of_hazard
from jaxest.numerics.trees import Array, Params

MATCHED = np.array([0.0, 1.0, 2.0])  # exponential quantiles, at 0, 63% and 86%


class GPD(ExtremeValue):
    """The generalised Pareto distribution, for values at or above a threshold.

    P(Y > y) = (1 + shape z) ** (-1 / shape), where z = (y - loc) / scale.

    Parameters
    ----------
    loc, scale, shape : number, array, family or Linear, optional
        Estimated if left out, fixed if a number, given a prior if a family, regressed if a `Linear`.
        `loc` is the threshold, and is usually fixed; its estimate is the least datum, with status
        "boundary". `shape` is xi: positive for a heavy tail, 0 for the exponential distribution,
        negative for an upper end. Below -1 the likelihood is unbounded, so the estimate is the local
        maximum above -1; below -0.5 its standard errors do not hold.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.GPD(loc=10.0, scale=2.0, shape=0.5).mean)
    14.0
    """

    def end_points(self, least: float, most: float) -> dict[str, tuple[float, float]]:
        return {"loc": (-np.inf, least)}

    def span(self) -> tuple[Array, Array]:
        return self.fixed.get("loc", -np.inf), self.end(1)

    def log_density(self, params: Params, row: Params) -> Array:
        z = standard(params, row)
        w, is_outside = straighten(z, params["shape"])
        return jnp.where(is_outside | (z < 0), -jnp.inf, -(1 + params["shape"]) * w - log_of(params, "scale"))

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        z = standard(params, row)
        w, is_outside = straighten(z, params["shape"])
        return outside_tails(tails_of_hazard(w), z, is_outside)

    def draw_standard(self, params: Params, key: Array, shape: tuple[int, ...]) -> Array:
        return bend(jax.random.exponential(key, shape), params["shape"])

    def expected(self, params: Params, row: Params) -> Array:
        return jnp.where(params["shape"] >= 1, jnp.inf, params["loc"] + params["scale"] / (1 - params["shape"]))

    def start(self, data: Dataset, fixed: Params) -> Params:
        glance, (least, most) = data.glance(), self.extremes(data.columns)
        loc = fixed.get("loc", least)
        values = np.array([loc, *(quantile(glance.columns["y"], glance.counts, p) for p in -np.expm1(-MATCHED[1:]))])
        scale, shape = match_quantiles(values, MATCHED, fixed)
        high = bend_on_host(np.log(10 * len(data)), shape) if shape < 0 else np.inf
        return {"loc": loc, "scale": max(scale, (most - loc) / high) or most - loc, "shape": shape}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.genpareto(params["shape"], params["loc"], params["scale"])

    def mode_of(self, params: Params) -> Array:
        if np.any(params["shape"] == -1):
            raise ModelError(f"{self} is uniform, so it has no single mode.")
        return np.where(params["shape"] > -1, params["loc"], self.end(1))
