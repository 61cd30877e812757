"""The mathematics that each family supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Protocol

import jax.numpy as jnp
import numpy as np

from jaxest.models.constraints import Constraint
from jaxest.numerics.trees import Array, Params


class Settle(Protocol):
    def __call__(self, slot: str, estimates: Array, finish: Callable[[Array], Array] = ...) -> Array:
        """The slot's value in each component, given each component's own estimate.

        That is the fixed value if there is one. Otherwise it is `finish(estimates)`, after averaging
        the estimates by component size if the slot is shared.
        """


class Formulas(ABC):
    """Pure functions of working parameters. A `row` is a dict that holds the response as "y"."""

    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    support_text: ClassVar[str] = "finite"
    is_vector: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    slot_axes: ClassVar[dict[str, int]] = {}  # the rank of each slot that is not a scalar

    @abstractmethod
    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        """Each slot's set of values, for data of about this location and scale."""

    @abstractmethod
    def log_density(self, params: Params, row: Params) -> Array:
        """Inside the support; broadcasts over leading axes."""

    @abstractmethod
    def draw(self, params: Params, key: Array, row: Params) -> Array:
        """One draw; broadcasts over the parameters' leading axes."""

    @abstractmethod
    def statistics(self, rows: Params, origin: Array) -> Array:
        """Sufficient statistics as (features, rows), the first being 1. `rows` has rows on its last axis."""

    @abstractmethod
    def natural(self, params: Params, origin: Array) -> Array:
        """Coefficients for which `natural @ statistics + log_base` is the log-density."""

    @abstractmethod
    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        """Parameters from mean statistics, both with a leading axis of components."""

    @abstractmethod
    def scipy(self, params: Params) -> Any:
        """The same distribution from `scipy.stats`, for its mean, cdf and quantiles. `params` are public."""

    @abstractmethod
    def mode_of(self, params: Params) -> Array:
        """`params` are public."""

    # What a family may redefine.

    def n_statistics(self, d: int) -> int:
        return 3

    def summed_statistics(self, rows: Params, origin: Array, weights: Array) -> Array:
        return jnp.sum(self.statistics(rows, origin) * weights, axis=-1)

    def features(self, rows: Params) -> np.ndarray:
        """Host rows as points, of which near ones are likely to share a component."""
        return rows["y"]

    def log_base(self, rows: Params) -> Array:
        return 0.0

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        """The slots for which `estimate` is only a guess, to be improved numerically."""
        return ()

    def in_support(self, row: Params) -> Array:
        return (row["y"] > self.support[0]) & (row["y"] < self.support[1])

    def can_collapse(self, free: Collection[str]) -> bool:
        """Whether estimating these slots lets the density narrow without limit."""
        return False

    def collapsed(self, params: Params) -> Array:
        """Whether the density is as narrow as float64 can tell."""
        return False

    def spread(self, params: Params) -> np.ndarray:
        """The response's covariance matrix. `params` are public."""
        return np.atleast_2d(self.scipy(params).var())

    def fewest_rows(self, d: int) -> float:
        """A mixture component with a free width and fewer rows than this is a spike on chance points."""
        return 2.5

    def needs_full_rank(self) -> bool:
        return False
