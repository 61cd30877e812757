"""The uniform distribution."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import ModelError
from jaxest.families.family import Family
from jaxest.families.location_scale import shape_of
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.trees import Array, Params


class Uniform(Family):
    """The uniform distribution, with both ends included.

    An estimated end is the least or the greatest datum, so the fit has status "boundary" and no
    standard error. As a prior it confines a parameter to its range.

    Parameters
    ----------
    low, high : number, array, family or Linear, optional
        The ends: estimated if left out, fixed if a number, given a prior if a family, regressed if a `Linear`.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Uniform(2, 6).cdf(3))
    0.25
    """

    def __init__(self, low: Any = None, high: Any = None, *, y: Any = None) -> None:
        super().__init__({"low": low, "high": high}, y)
        if all(isinstance(end, np.ndarray) for end in self.given.values()):
            self.batch_shape()
            if np.any(self.fixed["low"] >= self.fixed["high"]):
                raise ModelError(f"Uniform's `low` must be below its `high`, but got {self}.")

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {slot: Bounded(center=center[0], unit=unit[0]) for slot in self.slots}

    def end_points(self, least: float, most: float) -> dict[str, tuple[float, float]]:
        return {"low": (-np.inf, least), "high": (most, np.inf)}

    def span(self) -> tuple[Array, Array]:
        return self.fixed.get("low", -np.inf), self.fixed.get("high", np.inf)

    def log_density(self, params: Params, row: Params) -> Array:
        y, low, high = row["y"], params["low"], params["high"]
        is_outside = (y < low) | (y > high) | (high <= low)
        inside = -jnp.log(jnp.where(high <= low, 1.0, high - low))
        return jnp.where(is_outside, -jnp.inf, jnp.where(jnp.isnan(y), jnp.nan, inside))

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        below, above = row["y"] - params["low"], params["high"] - row["y"]
        is_low, is_outside = below < above, (below <= 0) | (above <= 0)
        share = jnp.where(is_outside, 0.5, jnp.where(is_low, below, above) / jnp.where(is_outside, 1.0, below + above))
        smaller, larger = jnp.where(is_outside, -jnp.inf, jnp.log(share)), jnp.where(is_outside, 0.0, jnp.log1p(-share))
        return jnp.where(is_low, smaller, larger), jnp.where(is_low, larger, smaller)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        drawn = jax.random.uniform(key, shape_of(params), float, params["low"], params["high"])
        return jnp.where(params["low"] < params["high"], drawn, jnp.nan)

    def expected(self, params: Params, row: Params) -> Array:
        return (params["low"] + params["high"]) / 2

    def start(self, data: Dataset, fixed: Params) -> Params:
        return dict(zip(self.slots, self.extremes(data.columns), strict=True))

    def can_collapse(self, free: Collection[str]) -> bool:
        return "low" in free and "high" in free

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.uniform(params["low"], params["high"] - params["low"])

    def mode_of(self, params: Params) -> Array:
        raise ModelError(f"{self} has no single mode.")
