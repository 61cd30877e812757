"""Proximal Newton, for a smooth objective less `slopes @ abs(theta)`. It gives exact zeros."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxest.solvers.evaluate import derivatives_at
from jaxest.solvers.lane import Code, HostSolver, Lane, rounding, standing
from jaxest.solvers.newton import LONGEST_LOG_STEP, own_scale

LEAST_DAMPING, MOST_DAMPING = 1e-10, 1e12
INNER_ITERATIONS, SIGN_GUESSES = 1000, 8


@dataclass(frozen=True, eq=False)
class ProximalNewton(HostSolver):
    """The objective includes the penalty, and gives it no slope at 0."""

    slopes: np.ndarray

    def climb(self, objective: Any, theta: np.ndarray, tol: float) -> Iterator[Lane]:
        value, gradient, information = derivatives_at(objective, theta)
        is_sound = np.isfinite(value + gradient.sum() + information.sum())
        yield standing(theta, value, code=Code.RUNNING if is_sound else Code.NON_FINITE)
        damping, gain = LEAST_DAMPING, np.inf
        while damping < MOST_DAMPING:
            scale = own_scale(information, np.eye(len(theta)), theta, np)
            matrix, damping = _made_positive(information / scale / scale[:, None], damping)
            smooth = gradient + self.slopes * np.sign(theta)
            trial, promise = _penalised_maximum(matrix, smooth / scale, theta * scale, self.slopes / scale)
            trial, gain = trial / scale, promise * (1 + damping)
            found = derivatives_at(objective, trial)
            is_short = np.abs((trial - theta) * objective.logarithmic).max() <= LONGEST_LOG_STEP
            is_sound = np.isfinite(found[0] + found[1].sum() + found[2].sum())
            if is_short and is_sound and found[0] - value >= 0.1 * promise - rounding(value):
                theta, (value, gradient, information), damping = trial, found, max(damping / 10, LEAST_DAMPING)
            else:
                damping = max(10 * damping, 1e-4)
            if gain <= max(tol, rounding(value)):
                yield standing(theta, value, 0.0, Code.CONVERGED)
                return
            yield standing(theta, value, gain)
        yield standing(theta, value, gain, Code.STALLED)


def _made_positive(matrix: np.ndarray, damping: float) -> tuple[np.ndarray, float]:
    from scipy.linalg.lapack import dpotrf

    while dpotrf(damped := matrix + damping * np.eye(len(matrix)))[1]:
        damping = max(4 * damping, 1e-6)
    return damped, damping


def _penalised_maximum(
    matrix: np.ndarray, gradient: np.ndarray, at: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, float]:
    """The best point of the quadratic model about `at`, and its gain.

    The coordinates without a penalty are solved for exactly.
    """
    has, lacks = slopes > 0, slopes == 0
    follow = np.linalg.solve(matrix[np.ix_(lacks, lacks)], np.c_[gradient[lacks], matrix[np.ix_(lacks, has)]])
    coupling = matrix[np.ix_(has, lacks)] @ follow
    reduced, pull = matrix[np.ix_(has, has)] - coupling[:, 1:], gradient[has] - coupling[:, 0]
    best, problem = at.copy(), (reduced, pull, at[has], slopes[has])
    best[has] = found if (found := _by_signs(*problem)) is not None else _by_descent(*problem)
    move, penalty = (best - at)[has], slopes @ (np.abs(best) - np.abs(at))
    best[lacks] += follow[:, 0] - follow[:, 1:] @ move
    return best, 0.5 * gradient[lacks] @ follow[:, 0] + (pull - 0.5 * reduced @ move) @ move - penalty


def _by_signs(matrix: np.ndarray, pull: np.ndarray, at: np.ndarray, slopes: np.ndarray) -> np.ndarray | None:
    """Given the signs the maximum is one linear solve, which gives the next guess. None if the guesses go round."""
    point, signs = at, None
    for _ in range(SIGN_GUESSES):
        force = np.diag(matrix) * point + pull - matrix @ (point - at)
        if np.array_equal(signs, signs := np.sign(force) * (np.abs(force) > slopes)):  # type: ignore[arg-type]
            return point
        on, point = signs != 0, np.zeros(len(at))
        left = (pull - slopes * signs + matrix @ (at * ~on))[on]
        point[on] = at[on] + np.linalg.solve(matrix[np.ix_(on, on)], left)
    return None


def _by_descent(matrix: np.ndarray, pull: np.ndarray, at: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Each coordinate is the difference of two bounded ones."""
    from scipy.optimize import Bounds, minimize

    parts, prices = np.r_[at, -at].clip(0), np.tile(slopes, 2)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        move = np.subtract(*np.split(change, 2))
        left = pull - matrix @ move
        return prices @ change - 0.5 * (pull + left) @ move, prices + np.r_[-left, left]

    options = {"maxiter": INNER_ITERATIONS, "ftol": 0.0, "gtol": 1e-8}
    result = minimize(loss, 0 * parts, jac=True, method="L-BFGS-B", bounds=Bounds(-parts, np.inf), options=options)
    return np.subtract(*np.split(parts + result.x, 2))
