"""Standard errors, computed on first use if the verdict did not need the Hessian."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxest.errors import ModelError
from jaxest.estimation.certify import certify
from jaxest.estimation.objective import Objective
from jaxest.estimation.scalars import Scalars
from jaxest.estimation.settings import LARGEST_HESSIAN
from jaxest.estimation.verdict import Verdict

WORTH_PRINTING = 3e11  # multiplications that a summary may spend on a Hessian


@dataclass(frozen=True)
class StandardErrors:
    objective: Objective
    scalars: Scalars
    verdict: Verdict

    @property
    def is_pending(self) -> bool:
        return self.verdict.root is None and self.verdict.status == "ok" and self.verdict.reason != "hard"

    @property
    def absence(self) -> str:
        """Why a summary shows no errors, if it does not."""
        if not self.is_pending or "_factor" in vars(self):
            return ""
        if self.objective.space.size > LARGEST_HESSIAN:
            return f"Standard errors are computed for up to {LARGEST_HESSIAN:,} parameters."
        return "Standard errors take a while here: ask for `.se`." * bool(self.objective.hessian_cost > WORTH_PRINTING)

    @cached_property
    def se(self) -> np.ndarray:
        return np.linalg.norm(self._factor, axis=0)

    @property
    def cov(self) -> np.ndarray:
        return self._factor.T @ self._factor

    @cached_property
    def _factor(self) -> np.ndarray:
        verdict = self.verdict
        if self.is_pending:
            if (size := self.objective.space.size) > LARGEST_HESSIAN:
                raise ModelError(f"Standard errors take up to {LARGEST_HESSIAN:,} parameters; this model has {size:,}.")
            verdict = certify(self.objective, verdict.theta, 0, max(1e-2, 10 * verdict.gain), lambda: None)
        if verdict.root is None or not verdict.root.size:
            return np.full((1, len(self.scalars.names)), np.nan)
        is_flagged = np.any(
            [np.zeros(len(self.scalars.names), bool), *self.scalars.concerned(verdict).values()], axis=0
        )
        return np.where(is_flagged, np.nan, self.scalars.along(verdict.root.T))
