"""The verdict on a point that a solver has reached."""

from dataclasses import dataclass, field

import numpy as np

from jaxest.solvers.driver import Trace

# Where several apply, the last wins.
STATUSES = ("ok", "boundary", "unidentified", "no_maximum", "degenerate", "not_converged")
CONVERGED = STATUSES[:3]


@dataclass(frozen=True)
class Verdict:
    status: str
    theta: np.ndarray
    value: float
    gain: float = np.nan  # the estimate of what is still to be had
    reason: str = ""  # a key of `messages.REASONS`, where the status alone does not say it
    root: np.ndarray | None = None  # `root @ root.T` is the covariance of `theta`, if it was computed
    # By status, the directions that it is about, as rows long enough to dwarf a standard error.
    directions: dict[str, np.ndarray] = field(default_factory=dict)
    steps: list[tuple[int, Trace]] = field(default_factory=list)  # those that the finish added
    edges: np.ndarray | None = None  # those of the boundary's directions that end on a constraint's own edge
    is_rough: bool = False  # whether it took a solver for kinks and cliffs
    is_on_kink: bool = False  # of the rows' likelihood: the Hessian then says nothing, and `root` is from the scores

    @property
    def is_clear(self) -> bool:
        """Whether there is nothing to warn of."""
        return self.status in ("ok", "boundary")

    @property
    def converged(self) -> bool:
        return self.status in CONVERGED
