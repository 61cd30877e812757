"""The normal distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.families.formulas import log_of
from jaxest.families.gaussian import Gaussian, is_point, rounding_floor
from jaxest.families.summed import Settle
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.tails import log_normal_tails
from jaxest.numerics.trees import Array, Params


class Normal(Gaussian):
    """The normal distribution.

    Parameters
    ----------
    loc, scale : number, array or family, optional
        The mean and the standard deviation: estimated if left out, fixed if a number, given a prior
        if a family.
    prior : NormalInverseGamma, optional
        A joint prior on both slots.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> fit = jx.fit_mle(jx.Normal(), [1.0, 3.0, 3.0, 1.0])
    >>> print(round(fit.params["loc"], 6), round(fit.params["scale"], 6))
    2.0 1.0
    """

    has_one_peak = True

    def __init__(self, loc: Any = None, scale: Any = None, *, prior: Any = None, y: Any = None) -> None:
        super().__init__({"loc": loc, "scale": scale}, y, prior=prior)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"loc": Bounded(center=center[0], unit=unit[0]), "scale": Bounded(low=0.0, unit=unit[0])}

    def log_density(self, params: Params, row: Params) -> Array:
        z = (row["y"] - params["loc"]) / params["scale"]
        return -0.5 * z**2 - log_of(params, "scale") - LOG_ROOT_TWO_PI

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        return log_normal_tails((row["y"] - params["loc"]) / params["scale"])

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        shape = jnp.broadcast_shapes(params["loc"].shape, params["scale"].shape)
        return params["loc"] + params["scale"] * jax.random.normal(key, shape)

    def statistics(self, rows: Params, origin: Array) -> Array:
        z = rows["y"] - origin
        return jnp.stack([jnp.ones_like(z), z, z**2])

    def scatter_statistics(self, scatter: Array) -> Array:
        return jnp.pad(scatter[0], (2, 0))

    def natural(self, params: Params, origin: Array) -> Array:
        precision = params["scale"] ** -2
        at_origin = self.log_density(params, {"y": origin})
        return jnp.stack([at_origin, (params["loc"] - origin) * precision, -0.5 * precision])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        mean, square = means[:, 1], means[:, 2]
        loc = settle("loc", origins + mean)
        variance = square - mean**2 + (loc - origins - mean) ** 2 + rounding_floor(mean)
        return {"loc": loc, "scale": settle("scale", variance, jnp.sqrt)}

    def collapsed(self, params: Params) -> Array:
        return is_point(params["scale"], params["loc"])

    def spread(self, params: Params) -> np.ndarray:
        return np.atleast_2d(params["scale"] ** 2)

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.norm(params["loc"], params["scale"])
