"""The gamma distribution."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.families.conjugate import PseudoData, stacked
from jaxest.families.formulas import log_of
from jaxest.families.gev import LOG_GAMMA_SERIES
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.elementary import polynomial, tails_of_hazard
from jaxest.numerics.incomplete import log_gamma_tails
from jaxest.numerics.precision import EPS
from jaxest.numerics.special import log_density_at_zero, log_gamma_density, log_gamma_peak, log_gap, refined_log
from jaxest.numerics.trees import Array, Params

TINY_SHAPE = 1e-4  # below this, an upper tail taken as the complement of the lower would lose its digits
LARGEST_SHAPE = 1e11  # beyond this a mixture's sums cannot tell a component from a point


class GammaBased(SummedFamily):
    """The response, or its reciprocal, has a gamma distribution. The features are its logs."""

    support = (0.0, np.inf)
    support_text = "above 0"
    has_one_peak = True

    def features(self, rows: Params) -> Array:
        return jnp.log(rows["y"]) if isinstance(rows["y"], jax.Array) else np.log(rows["y"], dtype=float)

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        return () if "shape" in self.fixed and not shared else self.slots

    def can_collapse(self, free: Collection[str]) -> bool:
        return all(slot in free for slot in self.slots)

    def collapsed(self, params: Params) -> Array:
        return jnp.any(params["shape"] > LARGEST_SHAPE)

    def spread(self, params: Params) -> np.ndarray:
        from scipy.special import polygamma

        return np.atleast_2d(polygamma(1, params["shape"]))


class Gamma(GammaBased):
    """The gamma distribution, with mean `shape / rate`.

    Parameters
    ----------
    shape, rate : number, array, family or Linear, optional
        Estimated if left out, fixed if a number, given a prior if a family.
    mean : number, array, family or Linear, optional
        Giving it switches to the slots `mean` and `shape`; `mean=None` does so and estimates it.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Gamma(3, 4).mode, jx.Gamma(mean=0.75, shape=3).mode)
    0.5 0.5
    """

    def __init__(self, shape: Any = None, rate: Any = None, *, mean: Any = ..., y: Any = None) -> None:
        if mean is not None and mean is not ... and rate is not None:
            raise ModelError("Gamma takes `rate` or `mean` beside `shape`, but not both.")
        in_mean_form = mean is not ... and rate is None
        super().__init__({"mean": mean, "shape": shape} if in_mean_form else {"shape": shape, "rate": rate}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        units = {"shape": 1.0, "rate": np.exp(-center[0]), "mean": np.exp(center[0])}
        return {slot: Bounded(low=0.0, unit=units[slot]) for slot in self.slots}

    def log_density(self, params: Params, row: Params) -> Array:
        shape = params["shape"]
        if "rate" in params:
            return log_gamma_density(row["y"], shape, *_rate(params))
        # Kept apart from the rate, through which the derivatives in a large shape would cancel.
        y, mean, log_mean = jnp.where(row["y"] == 0, 1.0, row["y"]), params["mean"], log_of(params, "mean")
        value = log_gamma_peak(shape) - shape * log_gap((y - mean) / mean, jnp.log(y) - log_mean) - jnp.log(y)
        return jnp.where(row["y"] == 0, log_density_at_zero(shape, -log_mean), value)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        rate, log_rate = _rate(params)
        return log_standard_tails(params["shape"], rate * row["y"], log_rate + jnp.log(row["y"]))

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        shape, rate = jnp.broadcast_arrays(params["shape"], _rate(params)[0])
        # With a small shape a draw can round to 0, which is outside the support.
        return jnp.maximum(jax.random.gamma(key, shape) / rate, np.finfo(float).tiny)

    def expected(self, params: Params, row: Params) -> Array:
        return params["mean"] if "mean" in params else params["shape"] / params["rate"]

    def statistics(self, rows: Params, origin: Array) -> Array:
        return ratio_statistics(rows["y"], jnp.exp(origin))

    def natural(self, params: Params, origin: Array) -> Array:
        at = jnp.exp(origin)
        return jnp.stack([self.log_density(params, {"y": at}), -_rate(params)[0] * at, params["shape"] - 1])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        guess, ratio = shape_and_ratio(means)
        shape, mean = settle("shape", guess), ratio * jnp.exp(origins)
        if "mean" in self.slots:
            return {"mean": settle("mean", mean), "shape": shape}
        return {"shape": shape, "rate": settle("rate", shape / mean)}

    def pseudo_data(self, priors: Mapping[str, Any], joint: Any, origins: Array) -> PseudoData | None:
        if not (isinstance(prior := priors.get("rate"), Gamma) and "shape" in self.fixed):
            return None
        events, exposure = prior.pseudo_counts
        rows = events / self.fixed["shape"]
        return PseudoData(("rate",), stacked(rows, exposure / jnp.exp(origins) - rows, 0.0), slice(1))

    @property
    def pseudo_counts(self) -> tuple[Array, Array]:
        """As a prior on a rate: the events and the exposure that it is worth."""
        return self.fixed["shape"] - 1, _rate(self.fixed)[0]

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.gamma(params["shape"], scale=self.expected(params, {}) / params["shape"])

    def mode_of(self, params: Params) -> Array:
        return np.maximum(params["shape"] - 1, 0) * self.expected(params, {}) / params["shape"]


def log_standard_tails(shape: Array, x: Array, log_x: Array) -> tuple[Array, Array]:
    """The tails at rate 1. They hold as the shape goes to 0, where heavy-tailed truncated data take it."""
    is_tiny = (shape < TINY_SHAPE) & (x < shape + 1) & (log_x > -jnp.inf)
    a, log_near = jnp.where(is_tiny, shape, TINY_SHAPE), jnp.where(is_tiny, log_x, 0.0)
    k = np.arange(1, 18).reshape(-1, *[1] * is_tiny.ndim)
    series = jnp.sum(jnp.exp(k * log_near) * ((-1.0) ** k / np.cumprod(k, axis=0)) / (a + k), axis=0)
    log_lower = a * (log_near + polynomial(-a, LOG_GAMMA_SERIES)) + jnp.log1p(a * series)
    below, above = log_gamma_tails(shape, x, log_x)
    return jnp.where(is_tiny, log_lower, below), jnp.where(is_tiny, tails_of_hazard(-log_lower)[0], above)


def ratio_statistics(top: Array, bottom: Array) -> Array:
    """1, the ratio less 1, and its log."""
    excess = (top - bottom) / bottom
    return jnp.stack([jnp.ones_like(excess), excess, refined_log(excess, jnp.log(top) - jnp.log(bottom))])


def shape_and_ratio(means: Array) -> tuple[Array, Array]:
    """From the means of `ratio_statistics`: the shape's estimate to within a few percent, and the mean ratio."""
    excess = jnp.maximum(means[:, 1], EPS - 1)
    gap = jnp.maximum(jnp.log1p(excess) - means[:, 2], EPS**2)
    return (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap), 1 + excess


def _rate(params: Params) -> tuple[Array, Array]:
    """The rate and its log."""
    if "rate" in params:
        return params["rate"], log_of(params, "rate")
    return params["shape"] / params["mean"], log_of(params, "shape") - log_of(params, "mean")
