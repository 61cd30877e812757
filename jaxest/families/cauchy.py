"""The Cauchy distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.families.formulas import log_of
from jaxest.families.location_scale import LocationScale, standard
from jaxest.families.quantiles import quantile, typical_size
from jaxest.numerics.elementary import both_tails
from jaxest.numerics.trees import Array, Params

LOG_PI = float(np.log(np.pi))
FAR = 1e8  # beyond this the tail is 1 / (pi z), to rounding


class Cauchy(LocationScale):
    """The Cauchy distribution. It has no mean, so `mean` and predictions are NaN.

    Parameters
    ----------
    loc, scale : number, array, family or Linear, optional
        The median and half the interquartile range: estimated if left out, fixed if a number, given a
        prior if a family, regressed if a `Linear`.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Cauchy(1.0, 2.0).cdf(3.0).round(6))
    0.75
    """

    def __init__(self, loc: Any = None, scale: Any = None, *, y: Any = None) -> None:
        super().__init__({"loc": loc, "scale": scale}, y)

    def log_density(self, params: Params, row: Params) -> Array:
        return log_cauchy(standard(params, row)) - log_of(params, "scale")

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        z = standard(params, row)
        return both_tails(log_cauchy_tail(jnp.where(z < 0, -z, z)), z < 0)

    def draw_standard(self, params: Params, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.cauchy(key, shape)

    def expected(self, params: Params, row: Params) -> Array:
        return params["loc"] * jnp.nan

    def start(self, data: Dataset, fixed: Params) -> Params:
        glance = data.glance()
        loc = fixed.get("loc", quantile(glance.columns["y"], glance.counts, 0.5))
        return {"loc": loc, "scale": typical_size(glance.columns["y"] - loc, glance.counts)}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.cauchy(params["loc"], params["scale"])


def log_cauchy(z: Array) -> Array:
    """The standard log-density. Any `shrink` gives the same function; this one keeps the square from overflowing."""
    shrink = 1 / jnp.maximum(jnp.abs(jax.lax.stop_gradient(z)), 1.0)
    return 2 * jnp.log(shrink) - jnp.log(shrink**2 + (shrink * z) ** 2) - LOG_PI


def log_cauchy_tail(z: Array) -> Array:
    """The log of the standard upper tail, for z >= 0."""
    is_far = z > FAR
    logs = jnp.log(jnp.where(is_far, z, jnp.arctan2(1.0, jnp.where(is_far, 1.0, z))))
    return jnp.where(is_far, -logs, logs) - LOG_PI
