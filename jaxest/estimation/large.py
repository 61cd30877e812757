"""Verdicts for fits in which the exact Hessian would cost more than the fit did."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.estimation.objective import Objective, SummedObjective
from jaxest.estimation.race import objective_of
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, power_of_two
from jaxest.solvers.evaluate import derivatives_at, gradient_at, values_at
from jaxest.solvers.first_order import equilibrate, information_times
from jaxest.solvers.lane import rounding

MOST_NEWTON_STEPS = 50
MOST_PRODUCTS = 2000
LEAST_PIVOT = 1e-3  # in the factor of a Hessian with a unit diagonal


def sample_information(
    objective: Objective, data: Dataset, theta: np.ndarray, certain: np.ndarray, rng: np.random.Generator
) -> Callable[[np.ndarray], float] | None:
    """A function from a mixture's gradient to its Newton decrement, by the Hessian of a sample.

    None unless the sample shows, beyond its own noise, that the maximum is regular.
    """
    size = power_of_two(max(8 * len(theta), 4096))
    while size <= min(len(data) // 3, data.largest_sample):
        sample = objective_of(objective.likelihood, data.sample(size, rng, certain[: size // 2]))
        complete, missing = map(np.asarray, _informations(sample, theta))
        scale = np.sqrt(np.abs(np.diag(complete))) + 1e-300
        complete, observed = (matrix / scale / scale[:, None] for matrix in (complete, complete - missing))
        # In every direction, the share of the complete information that is observed must exceed the noise.
        noise = 4 * np.sqrt(objective.likelihood.k / size)  # type: ignore[attr-defined]
        if _is_positive(complete) and _is_positive(observed - noise * complete):
            return partial(_decrement, observed, scale)
        size *= 4
    return None


def finish_if_regular(objective: Objective, theta: np.ndarray, tol: float) -> Verdict | None:
    """One Hessian and one factorisation. None unless they show a maximum that is plainly regular."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    value, gradient, information = derivatives_at(objective, theta)
    scale = np.sqrt(np.abs(np.diag(information))) + 1e-300
    factor, is_singular = dpotrf(information / scale / scale[:, None])
    if is_singular or not np.diag(factor).min() > LEAST_PIVOT:
        return None
    root = dtrtri(factor)[0] / scale[:, None]
    slopes = gradient @ root
    # A step of one standard error, in a direction that has some of every other, loses a half if nothing runs away.
    ways = np.random.default_rng(0).normal(size=(2, len(theta)))
    ways = ways / np.linalg.norm(ways, axis=1, keepdims=True) @ root.T
    falls = value - values_at(objective, theta + np.r_[ways, -ways])
    if not ((gain := 0.5 * float(slopes @ slopes)) <= tol and (np.abs(falls - 0.5) < 0.1).all()):
        return None
    return Verdict("ok", theta + root @ slopes, value + gain, 0.0, root=root)


def finish_by_products(
    objective: Objective, theta: np.ndarray, budget: int, tol: float, on_round: Callable[[], None]
) -> Verdict:
    """Newton's method with each step solved by conjugate gradients, so the Hessian is never formed."""
    from scipy.sparse.linalg import LinearOperator, cg

    scale = equilibrate(objective, theta)

    def times(at: np.ndarray, vector: np.ndarray) -> np.ndarray:
        on_round()
        return np.asarray(information_times(objective, at, vector[None]))[0]

    value, gradient = gradient_at(objective, theta)
    for taken in range(MOST_NEWTON_STEPS):
        operator = LinearOperator(
            (len(theta),) * 2, lambda v, at=theta: times(at, v.ravel() / scale) / scale, dtype=float
        )
        with np.errstate(all="ignore"):
            solution, failed = cg(operator, gradient / scale, rtol=1e-5, atol=1e-10, maxiter=MOST_PRODUCTS)
        step = solution / scale
        gain = 0.5 * float(gradient @ step)
        if not gain >= 0:
            break
        if gain <= tol and not failed:
            if gain > 1e-14 and step @ times(theta + step, step) < 0.8 * 2 * gain:  # the curvature fades: a runaway
                runaway = step * (np.abs(step) > 1e-3 * np.abs(theta).clip(1 / scale))
                return Verdict("no_maximum", theta, float(value), gain, directions={"no_maximum": runaway[None]})
            return Verdict("ok", theta, float(value), gain, "estimated")
        if taken >= budget:
            return Verdict("not_converged", theta, float(value), gain, "cap")
        for length in 0.25 ** np.arange(10):
            trial = gradient_at(objective, theta + length * step)
            if trial[0] >= value - rounding(value) and np.isfinite(trial[1]).all():
                theta, (value, gradient) = theta + length * step, trial
                break
        else:
            break
    return Verdict("not_converged", theta, float(value), abs(gain), "stall")


def _decrement(scaled_information: np.ndarray, scale: np.ndarray, gradient: np.ndarray) -> float:
    return 0.5 * float(gradient / scale @ np.linalg.solve(scaled_information, gradient / scale))


def _is_positive(matrix: np.ndarray) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix)).all())
    except np.linalg.LinAlgError:
        return False


@jit
def _informations(objective: SummedObjective, theta: Array) -> tuple[Array, Array]:
    return objective.informations(theta, np.eye(len(theta)))[2:]
