"""The categorical distribution."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jaxest.families.conjugate import PseudoData
from jaxest.families.dirichlet import Dirichlet
from jaxest.families.formulas import log_of
from jaxest.families.labelled import Labelled, pick
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Constraint, Simplex
from jaxest.numerics.special import LOG_ZERO
from jaxest.numerics.trees import Array, Params, pytree


@pytree
class PivotedSimplex(Simplex):
    """Log ratios to the entry at `pivot`. Were that one to vanish, ratios to others that do would look like a ridge."""

    pivot: Array

    def constrain(self, theta: Array) -> Array:
        return super().constrain(theta)[..., (np.arange(self.shape[-1]) - self.pivot - 1) % self.shape[-1]]

    def unconstrain(self, value: Array) -> Array:
        return super().unconstrain(value[..., (np.arange(self.shape[-1]) + self.pivot + 1) % self.shape[-1]])


class Counted(SummedFamily):
    """The one slot is `probs`, and the statistics are the count of each level."""

    is_discrete = True
    slot_axes: ClassVar[dict[str, int]] = {"probs": 1}

    def standardise(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return features.mean(axis=0), np.ones(features.shape[1])

    def n_statistics(self, d: int) -> int:
        return 1 + d

    def natural(self, params: Params, origin: Array) -> Array:
        return jnp.concatenate([jnp.zeros(1), jnp.maximum(log_of(params, "probs"), LOG_ZERO)])

    def pseudo_data(self, priors: Mapping[str, Any], joint: Any, origins: Array) -> PseudoData | None:
        if not isinstance(prior := priors.get("probs"), Dirichlet):
            return None
        # The size only divides the counts, and 1 more keeps that of an empty component from 0.
        counts = prior.pseudo_counts + jnp.zeros_like(origins)
        return PseudoData(("probs",), jnp.concatenate([jnp.ones_like(counts[..., :1]), counts], -1), slice(1, None))

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        return {"probs": settle("probs", means[:, 1:], lambda counts: counts / counts.sum(axis=-1, keepdims=True))}


class Categorical(Labelled, Counted):
    """One of several labels, in no particular order.

    Parameters
    ----------
    probs : array, family or Linear, optional
        Each level's probability: estimated if left out, fixed if an array, given a prior if a `Dirichlet`.
        `Linear` gives multinomial regression, with a row of coefficients for each level after the first.
    levels : list of labels, optional
        By default those of an ordered categorical, or else the labels that occur, sorted. Without data
        they are 0, 1, 2 and so on. A level that never occurs gets probability 0.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Categorical([0.2, 0.5, 0.3], levels=["bus", "car", "train"]).mode)
    car
    """

    vector_slot = "probs"

    def __init__(self, probs: Any = None, *, levels: Any = None, y: Any = None) -> None:
        super().__init__({"probs": probs}, levels, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"probs": PivotedSimplex(self.vector_shape(center), center.argmax())}

    def log_density(self, params: Params, row: Params) -> Array:
        return pick(log_of(params, "probs"), row["y"])

    def expected(self, params: Params, row: Params) -> Array:
        return params["probs"]

    def features(self, rows: Params) -> Array:
        return 1.0 * (rows["y"][..., None] == np.arange(self.n_levels))

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.concatenate([jnp.ones_like(rows["y"])[None], self.features(rows).T])
