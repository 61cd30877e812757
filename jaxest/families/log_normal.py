"""The log-normal distribution."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.families.normal import Normal
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Constraint
from jaxest.numerics.trees import Array, Params

OF_LOGS = Normal()


class LogNormal(SummedFamily):
    """The distribution of positive values whose log is normal.

    Parameters
    ----------
    loc, scale : number, array, family or Linear, optional
        The mean and the standard deviation of the log: estimated if left out, fixed if a number,
        given a prior if a family, regressed if a `Linear`.
    prior : joint prior, optional
        On both slots at once, as for `Normal`.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.LogNormal(0.0, 2.0).quantile(0.5))
    1.0
    """

    support = (0.0, np.inf)
    support_text = "positive"
    has_one_peak = True
    origin_slot = "loc"

    def __init__(self, loc: Any = None, scale: Any = None, *, prior: Any = None, y: Any = None) -> None:
        super().__init__({"loc": loc, "scale": scale}, y, prior=prior)

    def features(self, rows: Params) -> Array:
        return jnp.log(rows["y"]) if isinstance(rows["y"], jax.Array) else np.log(rows["y"], dtype=float)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return OF_LOGS.constraints(center, unit)

    def log_density(self, params: Params, row: Params) -> Array:
        is_zero = row["y"] == 0
        logs = jnp.log(jnp.where(is_zero, 1.0, row["y"]))
        return jnp.where(is_zero, -jnp.inf, OF_LOGS.log_density(params, {"y": logs}) - logs)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        return OF_LOGS.log_tails(params, {"y": jnp.log(row["y"])})

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return jnp.exp(OF_LOGS.draw(params, key, row))

    def expected(self, params: Params, row: Params) -> Array:
        return jnp.exp(params["loc"] + params["scale"] ** 2 / 2)

    def statistics(self, rows: Params, origin: Array) -> Array:
        return OF_LOGS.statistics({"y": jnp.log(rows["y"])}, origin)

    def natural(self, params: Params, origin: Array) -> Array:
        return OF_LOGS.natural(params, origin)

    def log_base(self, rows: Params) -> Array:
        return -jnp.log(rows["y"])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        return OF_LOGS.estimate(means, origins, settle)

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        return OF_LOGS.rough_slots(shared)

    def can_collapse(self, free: Collection[str]) -> bool:
        return OF_LOGS.can_collapse(free)

    def collapsed(self, params: Params) -> Array:
        # A log near 0 still carries the rounding of a value near 1.
        return OF_LOGS.collapsed(params | {"loc": 1 + jnp.abs(params["loc"])})

    def spread(self, params: Params) -> np.ndarray:
        return OF_LOGS.spread(params)

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.lognorm(params["scale"], scale=np.exp(params["loc"]))

    def mode_of(self, params: Params) -> Array:
        return np.exp(params["loc"] - params["scale"] ** 2)
