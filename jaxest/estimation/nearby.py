"""One climb to a verdict, for an objective whose maximum is near a known point."""

import numpy as np

from jaxest.estimation.certify import certify
from jaxest.estimation.certify_kinks import certify_kinks
from jaxest.estimation.direct_starts import each_listed
from jaxest.estimation.kinks import declared_solver, solver_for_roughness
from jaxest.estimation.objective import Objective
from jaxest.estimation.settings import MOST_ITERATIONS, default_tol
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import take
from jaxest.solvers.cutting_planes import CuttingPlanes
from jaxest.solvers.driver import Batch
from jaxest.solvers.newton import POLISH

FINISHING_STEPS = 200


def climb_from(objective: Objective, start: np.ndarray, is_rough: bool) -> list[Verdict]:
    """A verdict for each combination of listed values, the best first.

    `is_rough` says that there were kinks or cliffs at the known point.
    """
    verdicts = [_climb(objective, theta, is_rough) for theta in each_listed(start, objective.space.n_listed())]
    return sorted(verdicts, key=lambda verdict: -np.nan_to_num(verdict.value, nan=-np.inf))


def _climb(objective: Objective, start: np.ndarray, is_rough: bool) -> Verdict:
    tol = default_tol(float(objective.n_obs))
    if is_rough:
        _, solver = declared_solver(objective.likelihood) or ("", CuttingPlanes())
    else:
        verdict = certify(objective, start, FINISHING_STEPS, tol, lambda: None)
        if verdict.is_clear or not (found := solver_for_roughness(objective, verdict.theta, verdict.root is not None)):
            return verdict
        start, solver = verdict.theta, found[1]
    batch = Batch(solver, keeps_history=False)
    batch.run(objective, batch.add(solver.init(objective, start[None])), MOST_ITERATIONS, POLISH, 1)
    return certify_kinks(objective, take(batch.lanes, 0), FINISHING_STEPS, tol, lambda: None)
