"""A loaded fit's standard errors, which the file holds in terms of the public parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxest.estimation.settings import LARGEST_HESSIAN
from jaxest.estimation.standard_errors import StandardErrors
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import Params


@dataclass(frozen=True)
class StoredErrors(StandardErrors):
    """For a fit without its rows."""

    params: Params
    stated: dict[str, Any]

    @property
    def is_pending(self) -> bool:
        return bool(self.stated["is_at_maximum"])

    @property
    def absence(self) -> str:
        if self.stated["cov_root"] is not None:
            return ""
        is_large = self.objective.space.size > LARGEST_HESSIAN
        return super().absence if is_large else "The standard errors had not been computed when the fit was saved."

    @cached_property
    def examined(self) -> Verdict:
        if self.stated["cov_root"] is None:
            return super().examined  # which says what they need
        root, ridges = self.stated["whole_root"], self.stated["ridges"]
        root = self.stated["cov_root"] if root is None else root
        directions = {} if ridges is None else {"unidentified": self._in_theta(ridges).T}
        return replace(self.verdict, root=None if np.isnan(root).all() else self._in_theta(root), directions=directions)

    @cached_property
    def root(self) -> np.ndarray | None:
        return self.examined.root

    def sandwich_root(self, cluster: Any) -> np.ndarray | None:
        with self.observations.unchanged():
            return super().sandwich_root(cluster)

    @cached_property
    def cov_root(self) -> np.ndarray:
        return self.in_scalars(self.root) if self.stated["cov_root"] is None else self.stated["cov_root"]

    @property
    def _is_on_edge(self) -> np.ndarray:
        space = self.objective.space
        is_on = {n: (self.params[n] == c.bounds[0]) | (self.params[n] == c.bounds[1]) for n, c, _ in space.blocks()}
        return self.scalars.flatten(is_on, space.free) > 0

    def _in_theta(self, changes: np.ndarray) -> np.ndarray:
        """The directions, as columns, along which the scalars change by these rows."""
        slopes = self.scalars.along(np.eye(len(self.scalars.theta))).T
        # The search ended a hair from any edge, but the estimates are on it, where the least change is a vast step.
        changes = np.where(self._is_on_edge, 0.0, np.nan_to_num(changes))
        # Scalars and coordinates may each be in any units.
        rows = np.where(slopes.any(axis=1), np.abs(slopes).max(axis=1), 1.0)[:, None]
        columns = np.where(slopes.any(axis=0), np.abs(slopes / rows).max(axis=0), 1.0)
        return np.linalg.lstsq(slopes / rows / columns, changes.T / rows)[0] / columns[:, None]
