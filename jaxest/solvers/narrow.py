"""`dtype="float32"`: each lane climbs in float32 until rounding would tell, and then goes on in float64.

So no lane stops, fails or is judged on a float32 value, and `tol` means what it always does.
"""

from typing import Any

import numpy as np

from jaxest.numerics.narrowing import EPS32
from jaxest.numerics.trees import take
from jaxest.solvers.driver import Batch
from jaxest.solvers.lane import Code, HostSolver

LAST_GAIN = 8 * EPS32  # for each observation; float32 cannot tell whether a smaller one has been made
MOST_ERROR = 1e-3  # in a log-likelihood, for each observation


class NarrowBatch(Batch):
    def __init__(self, empty: Batch, max_iter: int) -> None:
        super().__init__(empty.solver, empty.on_round)
        self.max_iter = max_iter
        self.suits: bool | None = None  # whether float32 keeps enough of this model's digits, once that is known
        self.narrow = np.zeros(0, int)  # the lanes that are part of the way up in float32

    def run(self, objective: Any, index: np.ndarray, until: int, tol: float, width: int) -> None:
        lanes = self.lanes
        may_narrow = hasattr(objective, "narrowed") and not isinstance(self.solver, HostSolver)
        if may_narrow and len(index) and self._suits(objective, index, width):
            is_new = lanes.code[index] == Code.FRESH
            is_on_its_way = (lanes.code[index] == Code.RUNNING) & np.isin(index, self.narrow)
            chosen = index[(is_new | is_on_its_way) & ~self.careful[index]]
            starts, rough = lanes.theta[chosen], tol if tol < 0 else max(tol, LAST_GAIN * float(objective.n_obs))
            self.run_as(objective.narrowed(), chosen, until, rough, width)
            has_failed = lanes.code[chosen] > Code.CONVERGED
            has_stopped = (lanes.code[chosen] > Code.RUNNING) | (lanes.n_iter[chosen] >= self.max_iter)
            lanes.theta[chosen[has_failed]], lanes.code[chosen[has_stopped]] = starts[has_failed], Code.FRESH
            self.narrow = np.union1d(np.setdiff1d(self.narrow, index), chosen[~has_stopped])
            index = np.setdiff1d(index, self.narrow)
        super().run(objective, index, until, tol, width)

    def _suits(self, objective: Any, index: np.ndarray, width: int) -> bool:
        """Judged by evaluating the first few lanes both ways."""
        if self.suits is None:
            values = []
            for version in (objective, objective.narrowed()):
                trial = Batch(self.solver, keeps_history=False)
                trial.run_as(version, trial.add(take(self.lanes, index[:width])), 0, 0.0, width)
                values.append(trial.lanes.value)
            exact, rounded = (own[np.isfinite(values[0])] for own in values)
            self.suits = bool((np.abs(rounded - exact) <= MOST_ERROR * objective.n_obs + LAST_GAIN * abs(exact)).all())
        return self.suits
