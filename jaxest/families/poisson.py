"""The Poisson distribution."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.families.conjugate import PseudoData, stacked
from jaxest.families.formulas import log_of
from jaxest.families.gamma import Gamma
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.incomplete import log_gamma_tails
from jaxest.numerics.special import LOG_ZERO, log_count, log_poisson_peak, poisson_deviance
from jaxest.numerics.trees import Array, Params

LARGE_RATE = 1000.0


class Poisson(SummedFamily):
    """A count whose variance equals its mean.

    Parameters
    ----------
    rate : number, array, family or Linear, optional
        The mean: estimated if left out, fixed if a number, given a prior if a family.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Poisson(2.0).log_prob(0))
    -2.0
    """

    support = (0.0, np.inf)
    support_text = "whole numbers from 0 up"
    is_discrete = True
    origin_slot = "rate"  # lets a mixture of huge counts turn to `log_density`, whose terms do not cancel

    def __init__(self, rate: Any = None, *, y: Any = None) -> None:
        super().__init__({"rate": rate}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"rate": count_mean(center, unit)}

    def log_density(self, params: Params, row: Params) -> Array:
        y = row["y"]
        return log_poisson_peak(y) - poisson_deviance(y, params["rate"], log_of(params, "rate", y == 0))

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        above, below = log_gamma_tails(row["y"] + 1.0, params["rate"], log_of(params, "rate"))
        return below, above

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return draw_poisson(key, params["rate"])

    def expected(self, params: Params, row: Params) -> Array:
        return params["rate"]

    def n_statistics(self, d: int) -> int:
        return 2

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.stack([jnp.ones_like(rows["y"]), rows["y"]])

    def log_base(self, rows: Params) -> Array:
        y = rows["y"]
        return log_poisson_peak(y) + y * (1 - log_count(y))

    def natural(self, params: Params, origin: Array) -> Array:
        return jnp.stack([-params["rate"], jnp.maximum(log_of(params, "rate"), LOG_ZERO)])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        return {"rate": settle("rate", means[:, 1])}

    def pseudo_data(self, priors: Mapping[str, Any], joint: Any, origins: Array) -> PseudoData | None:
        if not isinstance(prior := priors.get("rate"), Gamma):
            return None
        events, exposure = prior.pseudo_counts
        return PseudoData(("rate",), stacked(exposure, events), slice(1, 2))

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.poisson(params["rate"])

    def mode_of(self, params: Params) -> Array:
        return np.floor(params["rate"])


def count_mean(center: np.ndarray, unit: np.ndarray) -> Bounded:
    return Bounded(low=0.0, unit=np.hypot(center[0], unit[0]), closed=True)


def draw_poisson(key: Array, rate: Array) -> Array:
    """JAX's sampler works in float32, so a large rate gets the quantile's expansion about the normal's."""
    first, second = jax.random.split(key)
    z, sd = jax.random.normal(first, jnp.shape(rate)), jnp.sqrt(jnp.maximum(rate, LARGE_RATE))
    correction = (2 + z**2) / 6 - z * (2 + z**2) / (72 * sd) + (3 * z**4 + 7 * z**2 - 16) / (810 * sd**2)
    small = jax.random.poisson(second, jnp.minimum(rate, LARGE_RATE))
    return jnp.where(rate > LARGE_RATE, jnp.floor(rate + sd * z + correction).astype(int), small)
