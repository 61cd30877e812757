"""What every method's answer can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.trees import Params


@dataclass(frozen=True)
class Checks:
    """Whether an approximation can be trusted, and the figures that say so."""

    status: str = "ok"
    message: str = "Computed exactly."
    flagged: list[str] = field(default_factory=list)
    by_scalar: dict[str, np.ndarray] = field(default_factory=dict)  # in the order of `Scalars.names`
    by_draw: dict[str, np.ndarray] = field(default_factory=dict)  # (chain, draw), under ArviZ's names
    efficiency: float | None = None


class Belief(ABC):
    """A distribution of the free parameters' public values."""

    log_evidence: float | None
    checks = Checks()

    @property
    def exact(self) -> Any:
        """The same distribution as one that users know, if there is one."""
        return None

    @property
    def mode(self) -> Params | None:
        """None if it takes a search."""
        return None

    @abstractmethod
    def moments(self) -> tuple[Params, Params]:
        """Means and standard deviations."""

    @abstractmethod
    def quantile(self, q: float) -> Params: ...

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> Params:
        """Independent values, along a new first axis."""

    def chains(self, n: int, rng: np.random.Generator) -> Params:
        """The draws to report, one chain after another."""
        return self.draw(n, rng)

    @abstractmethod
    def log_predictive(self, likelihood: Likelihood, columns: Any) -> np.ndarray:
        """Of each row alone."""

    @abstractmethod
    def stated(self) -> dict[str, Any]:
        """All that defines it beside the model, as a saved file holds it."""

    def updated(self, data: Dataset) -> "Belief | None":
        """After more rows; None if that needs the earlier ones too."""
        return None
