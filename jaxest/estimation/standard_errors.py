"""Standard errors, computed on first use if the verdict did not need the Hessian."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxest.errors import ModelError
from jaxest.estimation.certify import certify
from jaxest.estimation.kinks import secant_information
from jaxest.estimation.objective import Objective
from jaxest.estimation.observations import Observations
from jaxest.estimation.sandwich import score_variance
from jaxest.estimation.scalars import Scalars
from jaxest.estimation.settings import LARGEST_HESSIAN
from jaxest.estimation.verdict import Verdict

WORTH_PRINTING = 3e11  # multiplications that a summary may spend on a Hessian


@dataclass(frozen=True)
class StandardErrors:
    """A root of a covariance is a matrix `root` in `theta` for which `root @ root.T` is that covariance."""

    objective: Objective
    scalars: Scalars
    verdict: Verdict
    observations: Observations

    @property
    def is_pending(self) -> bool:
        return self.verdict.root is None and self.verdict.status == "ok" and self.verdict.reason != "hard"

    @property
    def absence(self) -> str:
        """Why a summary shows no errors, if it does not."""
        if not self.is_pending or "examined" in vars(self):
            return ""
        if self.objective.space.size > LARGEST_HESSIAN:
            return f"Standard errors are computed for up to {LARGEST_HESSIAN:,} parameters."
        return "Standard errors take a while here: ask for `.se`." * bool(self.objective.hessian_cost > WORTH_PRINTING)

    @cached_property
    @jax.enable_x64(True)  # as it was during the fit, even one with dtype="float32"
    def examined(self) -> Verdict:
        """The verdict, with the root that the information gives wherever there is one."""
        if not self.is_pending:
            return self.verdict
        if (size := self.objective.space.size) > LARGEST_HESSIAN:
            raise ModelError(f"Standard errors take up to {LARGEST_HESSIAN:,} parameters; this model has {size:,}.")
        with self.observations.unchanged():
            return certify(self.objective, self.verdict.theta, 0, max(1e-2, 10 * self.verdict.gain), lambda: None)

    @cached_property
    def root(self) -> np.ndarray | None:
        return self.examined.root if self.observations.sampling is None else self.sandwich_root(None)

    @cached_property
    def se(self) -> np.ndarray:
        return np.linalg.norm(self.cov_root, axis=0)

    @property
    def cov(self) -> np.ndarray:
        return self.cov_root.T @ self.cov_root

    @jax.enable_x64(True)
    def sandwich_root(self, cluster: Any) -> np.ndarray | None:
        verdict = self.examined
        if verdict.root is None or not verdict.root.size:
            return None
        filling = score_variance(self.objective.likelihood, verdict.theta, verdict.root, self.observations, cluster)
        variances, directions = np.linalg.eigh(filling)
        inner = directions * np.sqrt(np.maximum(variances, 0))
        if verdict.is_on_kink:
            with self.observations.unchanged():
                inner = np.linalg.lstsq(secant_information(self.objective, verdict.theta, verdict.root), inner)[0]
        return verdict.root @ inner

    @jax.enable_x64(True)
    def in_scalars(self, root: np.ndarray | None) -> np.ndarray:
        """A matrix with a column for each scalar, whose columns' products are their covariances."""
        if root is None or not root.size:
            return np.full((1, len(self.scalars.names)), np.nan)
        factor, own = self.scalars.along(root.T), self.examined.root
        # As a `Choice` is. A sandwich's own root cannot tell, since it is 0 where the scores do not vary.
        is_held = ~(factor if own is None or root is own else self.scalars.along(own.T)).any(axis=0)
        return np.where(np.any([is_held, *self.scalars.concerned(self.examined).values()], axis=0), np.nan, factor)

    @cached_property
    def cov_root(self) -> np.ndarray:
        """In the scalars, as `in_scalars` gives it."""
        return self.in_scalars(self.root)
