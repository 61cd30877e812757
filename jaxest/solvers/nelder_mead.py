"""SciPy's Nelder-Mead, which uses no derivatives."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxest.solvers.evaluate import value_at
from jaxest.solvers.lane import Code, HostSolver, Lane, rounding, standing

LAP = 64  # iterations between returns to the driver


class NelderMead(HostSolver):
    """A simplex can flatten short of the maximum, so it is made anew until that gains nothing."""

    def climb(self, objective: Any, theta: np.ndarray, tol: float) -> Iterator[Lane]:
        from scipy.optimize import minimize

        def loss(theta: np.ndarray) -> float:
            return -np.nan_to_num(value_at(objective, theta), nan=-np.inf, neginf=-np.inf)

        def record(intermediate_result: Any) -> None:  # SciPy goes by this name
            path.append(standing(intermediate_result.x.copy(), -intermediate_result.fun))

        path: list[Lane] = []
        value = -loss(theta)
        yield standing(theta, value, code=Code.RUNNING if np.isfinite(value) else Code.NON_FINITE)
        while True:
            before, is_flat = value, False
            sizes = np.where(objective.logarithmic | (theta == 0), 0.5, 0.1 * np.abs(theta))
            simplex = np.r_[theta[None], theta + np.diag(sizes)]
            while not is_flat:
                path.clear()
                accuracy = {"fatol": max(tol, rounding(value)), "xatol": np.inf}
                with np.errstate(invalid="ignore"):
                    result = minimize(
                        loss,
                        theta,
                        method="Nelder-Mead",
                        callback=record,
                        options={"initial_simplex": simplex, "maxiter": LAP, "adaptive": len(theta) > 4, **accuracy},
                    )
                simplex, theta, value, is_flat = result.final_simplex[0], result.x, -result.fun, result.success
                yield from path
            if not value - before > max(tol, rounding(value)):
                yield standing(theta, value, 0.0, Code.CONVERGED)
                return
