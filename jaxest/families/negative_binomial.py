"""The negative binomial distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.families.family import Family
from jaxest.families.formulas import log_of
from jaxest.families.poisson import Poisson, count_mean, draw_poisson
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.incomplete import log_beta_tails
from jaxest.numerics.special import log_poisson_peak, negative_binomial_deviance, stirling_error
from jaxest.numerics.trees import Array, Params, pytree


@pytree
class Size(Bounded):
    """A size of 0 is no model. Zero-truncated counts can lead there with the mean, in a ratio that must be kept."""

    def reaches_edge(self, direction: np.ndarray) -> np.ndarray:
        return super().reaches_edge(direction) & ((direction >= 0) | np.any(self.bounds[0] > 0))


class NegativeBinomial(Family):
    """A count whose variance is `mean + mean**2 / size`.

    Parameters
    ----------
    mean, size : number, array, family or Linear, optional
        Estimated if left out, fixed if a number, given a prior if a family. An infinite `size` gives
        the Poisson distribution, where a fit to counts that vary less than that ends as "boundary".
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(round(jx.NegativeBinomial(mean=3.0, size=1.0).cdf(0), 6))
    0.25
    """

    support, support_text = Poisson.support, Poisson.support_text
    is_discrete = has_one_peak = True

    def __init__(self, mean: Any = None, size: Any = None, *, y: Any = None) -> None:
        super().__init__({"mean": mean, "size": size}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"mean": count_mean(center, unit), "size": Size(low=0.0, has_limit=True)}

    def log_density(self, params: Params, row: Params) -> Array:
        y, size = row["y"], params["size"]
        peak = log_poisson_peak(y) + (stirling_error(y + size) - stirling_error(size) - 0.5 * jnp.log1p(y / size))
        # At 0 these terms cancel, but their rounding would swamp the tiny P(Y > 0) of a zero-truncated count.
        peak = jnp.where(y == 0, 0.0, peak)
        return peak - negative_binomial_deviance(y, size, params["mean"], log_of(params, "mean", y == 0))

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        size, odds = params["size"], params["mean"] / params["size"]
        log_stop = -jnp.log1p(odds)
        log_go = log_of(params, "mean") - log_of(params, "size") + log_stop
        above, below = log_beta_tails(row["y"] + 1.0, size, odds / (1 + odds), 1 / (1 + odds), log_go, log_stop)
        return below, above

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        first, second = jax.random.split(key)
        mean, size = jnp.broadcast_arrays(params["mean"], params["size"])
        return draw_poisson(second, mean * (jax.random.gamma(first, size) / size))

    def expected(self, params: Params, row: Params) -> Array:
        return params["mean"]

    def start(self, data: Dataset, fixed: Params) -> Params:
        y = np.asarray(data.columns["y"], float)
        if not (mean := np.average(y, weights=data.weights)):
            return {"mean": 0.0, "size": 1.0}
        # The variance beyond a Poisson count's, of which a little is assumed so that the climb starts on a slope.
        extra = max(np.average((y - mean) ** 2, weights=data.weights) - mean, 0.05 * mean)
        return {"mean": mean, "size": mean**2 / extra}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        mean, size = params["mean"], params["size"]
        if np.all(size > 1e9 * mean):
            return stats.poisson(mean + np.zeros_like(size))
        # scipy takes a probability, which is rounded as it nears 1: so match the mean to what is left of it.
        p = 1 / (1 + np.maximum(mean / size, 1e-9))
        return stats.nbinom(np.maximum(mean * p / (1 - p), 1e-300), p)

    def mode_of(self, params: Params) -> Array:
        return np.floor(params["mean"] * np.maximum(1 - 1 / params["size"], 0))
