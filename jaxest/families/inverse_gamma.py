"""The inverse gamma distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.families.formulas import log_of
from jaxest.families.gamma import GammaBased, log_standard_tails, ratio_statistics, shape_and_ratio
from jaxest.families.summed import Settle
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.special import log_gamma_kernel
from jaxest.numerics.trees import Array, Params


class InverseGamma(GammaBased):
    """The distribution of `scale` over a gamma variable of rate 1.

    Parameters
    ----------
    shape, scale : number, array, family or Linear, optional
        Estimated if left out, fixed if a number, given a prior if a family.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.InverseGamma(3, 4).mean, jx.InverseGamma(3, 4).mode)
    2.0 1.0
    """

    def __init__(self, shape: Any = None, scale: Any = None, *, y: Any = None) -> None:
        super().__init__({"shape": shape, "scale": scale}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"shape": Bounded(low=0.0), "scale": Bounded(low=0.0, unit=np.exp(center[0]))}

    def log_density(self, params: Params, row: Params) -> Array:
        y = jnp.where(row["y"] == 0, 1.0, row["y"])
        return jnp.where(row["y"] == 0, -jnp.inf, log_gamma_kernel(*_as_gamma(params, y)) - jnp.log(y))

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        above, below = log_standard_tails(*_as_gamma(params, row["y"]))
        return below, above

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        shape, scale = jnp.broadcast_arrays(params["shape"], params["scale"])
        return jnp.minimum(scale / jax.random.gamma(key, shape), np.finfo(float).max)

    def expected(self, params: Params, row: Params) -> Array:
        return jnp.where(params["shape"] > 1, params["scale"] / (params["shape"] - 1), jnp.inf)

    def statistics(self, rows: Params, origin: Array) -> Array:
        return ratio_statistics(jnp.exp(origin), rows["y"])

    def natural(self, params: Params, origin: Array) -> Array:
        at = jnp.exp(origin)
        return jnp.stack([self.log_density(params, {"y": at}), -params["scale"] / at, params["shape"] + 1])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        guess, ratio = shape_and_ratio(means)
        shape = settle("shape", guess)
        return {"shape": shape, "scale": settle("scale", shape * jnp.exp(origins) / ratio)}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.invgamma(params["shape"], scale=params["scale"])

    def mode_of(self, params: Params) -> Array:
        return params["scale"] / (params["shape"] + 1)


def _as_gamma(params: Params, y: Array) -> tuple[Array, Array, Array]:
    """The shape, and the gamma variable with its log."""
    return params["shape"], params["scale"] / y, log_of(params, "scale") - jnp.log(y)
