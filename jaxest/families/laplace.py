"""The Laplace distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.families.formulas import log_of
from jaxest.families.location_scale import LocationScale, standard
from jaxest.families.quantiles import quantile
from jaxest.numerics.elementary import LOG_TWO, both_tails
from jaxest.numerics.trees import Array, Params


class Laplace(LocationScale):
    """The Laplace, or double exponential, distribution. As a prior on slopes it gives the lasso.

    Parameters
    ----------
    loc, scale : number, array, family or Linear, optional
        The median and the mean distance from it: estimated if left out, fixed if a number, given a
        prior if a family, regressed if a `Linear`.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Laplace(1.0, 0.5).log_prob(3.0).round(6))
    -4.0
    """

    kinked_slots = ("loc",)

    def __init__(self, loc: Any = None, scale: Any = None, *, y: Any = None) -> None:
        super().__init__({"loc": loc, "scale": scale}, y)

    def log_density(self, params: Params, row: Params) -> Array:
        z = standard(params, row)
        # Not abs, whose slope at 0 is 1: a row on the corner must pull neither way.
        return -z * jnp.sign(z) - log_of(params, "scale") - LOG_TWO

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        z = standard(params, row)
        return both_tails(jnp.where(z < 0, z, -z) - LOG_TWO, z < 0)

    def corner(self) -> tuple[Array, Array]:
        return self.fixed["loc"], 1 / self.fixed["scale"]

    def draw_standard(self, params: Params, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.laplace(key, shape)

    def expected(self, params: Params, row: Params) -> Array:
        return params["loc"]

    def start(self, data: Dataset, fixed: Params) -> Params:
        y = np.asarray(data.columns["y"], float)
        loc = fixed["loc"] if "loc" in fixed else quantile(y, data.counts, 0.5)
        if "scale" in fixed:
            return {"loc": loc}
        distances = y - loc
        return {"loc": loc, "scale": np.average(np.abs(distances, out=distances), weights=data.counts)}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.laplace(params["loc"], params["scale"])
