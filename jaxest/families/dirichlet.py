"""The Dirichlet distribution."""

from collections.abc import Collection
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.families.gamma import LARGEST_SHAPE
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.precision import EPS
from jaxest.numerics.special import log_gamma_density, log_gamma_peak
from jaxest.numerics.trees import Array, Params

SUM_TOLERANCE = 1e-6


class Dirichlet(SummedFamily):
    """The distribution of shares that sum to 1.

    Parameters
    ----------
    concentration : array, family or Linear, optional
        One positive number for each share: estimated if left out, fixed if an array, given a prior
        if a family.
    y : list of str, optional
        The response's columns.

    Examples
    --------
    >>> import jaxest as jx
    >>> jx.Dirichlet([2, 4]).mode.tolist()
    [0.25, 0.75]
    """

    support = (0.0, 1.0)
    support_text = "above 0 and sum to 1 in each row (divide rounded shares by their sum)"
    is_vector = True
    slot_axes: ClassVar[dict[str, int]] = {"concentration": 1}

    def __init__(self, concentration: Any = None, *, y: Any = None) -> None:
        super().__init__({"concentration": concentration}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"concentration": Bounded((len(center),), low=0.0)}

    def in_support(self, row: Params) -> Array:
        return (row["y"] > 0) & (_sums_to_one(row["y"]) & (row["y"].shape[-1] > 1))[..., None]

    def log_density(self, params: Params, row: Params) -> Array:
        # Independent gamma variables, given that their sum is 1.
        y, shapes = row["y"], params["concentration"]
        total = jnp.sum(shapes + jnp.zeros(y.shape[-1]), axis=-1, keepdims=True)
        value = jnp.sum(log_gamma_density(y, shapes, total, jnp.log(total)), axis=-1) - log_gamma_peak(total[..., 0])
        return jnp.where(_sums_to_one(y) | jnp.isnan(y).any(axis=-1), value, -jnp.inf)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        # With small concentrations a share can round to 0, which is outside the support.
        return jnp.maximum(jax.random.dirichlet(key, jnp.atleast_1d(params["concentration"])), np.finfo(float).tiny)

    def expected(self, params: Params, row: Params) -> Array:
        return params["concentration"] / jnp.sum(params["concentration"], axis=-1, keepdims=True)

    def n_statistics(self, d: int) -> int:
        return 1 + d

    def statistics(self, rows: Params, origin: Array) -> Array:
        y = rows["y"]
        return jnp.concatenate([jnp.ones_like(y[:1]), jnp.log(y / y.sum(axis=0) / _shares(origin)[:, None])])

    def natural(self, params: Params, origin: Array) -> Array:
        return jnp.concatenate([self.log_density(params, {"y": _shares(origin)})[None], params["concentration"] - 1])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        # Solves the likelihood equations with digamma(x) taken as log(x - 1/2).
        geometric = _shares(origins) * jnp.exp(means[:, 1:])
        shortfall = jnp.maximum(1 - geometric.sum(axis=1, keepdims=True), EPS)
        return {"concentration": settle("concentration", 0.5 + 0.5 * (origins.shape[1] - 1) * geometric / shortfall)}

    @property
    def pseudo_counts(self) -> Array:
        """As a prior: the count of each level that it is worth."""
        return self.fixed["concentration"] - 1

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        return self.slots

    def can_collapse(self, free: Collection[str]) -> bool:
        return "concentration" in free

    def collapsed(self, params: Params) -> Array:
        return jnp.any(jnp.min(params["concentration"], axis=-1) > LARGEST_SHAPE)

    def spread(self, params: Params) -> np.ndarray:
        # The constant gives it a width in the sum, in which the data have none, so that it is not singular.
        cov = self.scipy(params).cov()
        return cov + cov.diagonal().min()

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.dirichlet(params["concentration"])

    def cdf(self, x: Any) -> Array:
        raise ModelError("Dirichlet has no distribution function. Each share alone has a Beta distribution.")

    def mode_of(self, params: Params) -> Array:
        excess = params["concentration"] - 1
        if np.any(excess < 0) or not np.all(excess.any(axis=-1)):
            raise ModelError(f"{self} has no single mode.")
        return _shares(excess)


def _shares(parts: Array) -> Array:
    return parts / parts.sum(axis=-1, keepdims=True)


def _sums_to_one(y: Array) -> Array:
    return abs(y @ np.ones(y.shape[-1]) - 1) <= SUM_TOLERANCE
