"""Whether a posterior with flat priors has a finite mass. One that has not is refused, with a prior to try."""

from typing import Any

import numpy as np

from jaxest.bayes.peaks import Peaks
from jaxest.bayes.priors import angles, coverage, names_of
from jaxest.errors import ModelError, listing
from jaxest.estimation.objective import Objective
from jaxest.estimation.problem import Problem
from jaxest.estimation.verdict import Verdict
from jaxest.models.coefficients import Coefficients
from jaxest.models.constraints import Bounded
from jaxest.models.covariance import CovarianceRoot, DiagonalRoot
from jaxest.models.space import Space
from jaxest.solvers.driver import Batch
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.lane import Code
from jaxest.solvers.newton import Newton

# Pairs of distances along one coordinate, in its errors. Nearer pairs serve where farther ones overflow.
LINEAR_RUNGS = np.array([(1e6, 1e8), (1e3, 1e4), (100, 300)])
LOG_RUNGS, WRITTEN_LOG_RUNGS = np.array([12.0, 16.0]), np.array([30.0, 40.0])
OUT_OF_REACH = 60.0  # a plateau this far below the peak of a user's model is taken for a clipped probability
PROFILE_RUNGS = np.array([14.0, 18.0])
MOST_PROFILED, WORTH_PROFILING = 8, 1e7  # coordinates, and the cost of a Hessian
LEVEL = (-0.05, 3.0)  # slopes of a log marginal density in a log coordinate; a steeper one is yet to reach the mass


def refuse_flat_components(problem: Problem) -> None:
    """A component may have no rows at all, and then its posterior is its prior."""
    model: Any = problem.binding.likelihood
    if model.latent and model.k > 1 and getattr(problem.model, "labels", None) is None:
        found = coverage(model)[0] & ~_is_confined(model.space) & ~model.space.mask([*model.shared, *angles(model)])
        if found.any():
            raise improper(problem, names_of(model.space, found), "a component may hold none of the rows")


def refuse_if_improper(problem: Problem, peaks: Peaks) -> None:
    flat, written = coverage(problem.binding.likelihood)
    model, space, verdict = peaks.objective.likelihood, peaks.objective.space, peaks.verdict
    if verdict.reason == "unbounded" and not (model.is_opaque or model.latent):
        raise ModelError(
            f"The posterior is improper: the model fits the rows exactly, so its density grows without bound in "
            f"{_listed(names_of(space, _moving(verdict, ['no_maximum'])))}. Give the width a prior that vanishes at "
            "0, such as jx.LogNormal(0, 1)."
        )
    unchecked = (flat | written) & ~_is_confined(space)
    if not unchecked.any():
        return
    # A user's density may be unbounded and yet integrable, and a boundary may be only the end of its support.
    faults = ["unidentified", "no_maximum"] * (verdict.reason != "unbounded") + ["boundary"] * (not model.is_opaque)
    if (found := unchecked & _moving(verdict, faults)).any():
        reason = "other values fit equally well" if verdict.converged else "the density keeps rising"
        raise improper(problem, names_of(space, found), f"{reason}, as under separation or collinearity")
    if (found := _plateaus(peaks, unchecked, written)).any():
        raise improper(problem, names_of(space, found), "far out the likelihood levels off above 0")
    if (found := _level_marginals(peaks, unchecked, 1.0)).any():
        raise improper(problem, names_of(space, found), "there are too few rows or groups to rule out huge values")
    if not peaks.is_regular and (found := _level_marginals(peaks, unchecked & written, -0.6)).any():
        raise improper(problem, names_of(space, found), "there is infinite mass near 0")


def improper(problem: Problem, names: list[str], reason: str) -> ModelError:
    space = problem.binding.likelihood.space
    examples = [_example(name, space, problem.binding.likelihood.is_opaque) for name in names[:3]]
    return ModelError(
        f"The posterior is improper, for want of a proper prior on {_listed(names)}: {reason}. "
        f"Give a prior that suits the problem, such as {' and '.join(examples)}."
    )


def _listed(names: list[str]) -> str:
    return listing([f"`{name}`" for name in names])


def _moving(verdict: Verdict, statuses: list[str]) -> np.ndarray:
    """The coordinates that the verdict's directions of these kinds move."""
    lengths = np.abs(np.vstack([0 * verdict.theta, *(own for s, own in verdict.directions.items() if s in statuses)]))
    return np.asarray((lengths > 1e-3 * lengths.max(axis=1, keepdims=True)).any(axis=0))


def _is_confined(space: Space) -> np.ndarray:
    """A flat prior between two bounds is proper."""
    return space.mask([name for name, c, _ in space.blocks() if all(np.isfinite(end).all() for end in c.bounds)])


def _plateaus(peaks: Peaks, unchecked: np.ndarray, written: np.ndarray) -> np.ndarray:
    """The coordinates along which the density falls more slowly than one over the distance."""
    objective, model, errors = peaks.objective, peaks.objective.likelihood, peaks.errors
    is_log, theta = objective.logarithmic, peaks.thetas[0]
    if not peaks.is_regular:  # off whatever spike the search has found
        theta, errors = theta + 0.1 * np.cos(np.arange(len(theta))), np.where(is_log, 1.0, np.abs(theta).clip(1))
    lowest = np.where(~is_log & model.is_opaque & (not model.latent), peaks.verdict.value - OUT_OF_REACH, -np.inf)
    log_rungs = np.where(written[:, None], WRITTEN_LOG_RUNGS, LOG_RUNGS) * (errors[:, None] / 2).clip(1)
    found = np.zeros(len(theta), bool)
    which, sides = np.repeat(np.flatnonzero(unchecked), 2), np.tile([-1.0, 1.0], unchecked.sum())
    may_diverge = ~is_log[which] | (sides > 0) | written[which]  # a flat prior has a finite mass next to a bound
    which, sides = which[may_diverge], sides[may_diverge]
    for rungs in LINEAR_RUNGS:
        if not len(which):
            break
        distances = np.where(is_log[which, None], log_rungs[which], errors[which, None] * rungs)
        values = _along_axes(objective, theta, which.repeat(2), (sides[:, None] * distances).ravel()).reshape(-1, 2)
        is_known = np.isfinite(values).all(axis=1)
        near, far = (np.where(is_known[:, None], values, 0.0) + np.log(distances)).T
        found[which[is_known & (far > near - 0.01) & (values[:, 1] > lowest[which])]] = True
        which, sides = which[~is_known & ~is_log[which]], sides[~is_known & ~is_log[which]]
    return found


def _along_axes(objective: Objective, theta: np.ndarray, which: np.ndarray, steps: np.ndarray) -> np.ndarray:
    values = []
    for start in range(0, len(which), 32):
        own, thetas = np.resize(np.arange(start, min(start + 32, len(which))), 32), np.tile(theta, (32, 1))
        thetas[np.arange(32), which[own]] += steps[own]
        values.append(values_at(objective, thetas))
    return np.concatenate(values)[: len(which)]


def _level_marginals(peaks: Peaks, unchecked: np.ndarray, reach: float) -> np.ndarray:
    """The log coordinates whose marginal density levels off, since the others spread out as fast as it falls."""
    objective, found = peaks.objective, np.zeros(len(unchecked), bool)
    suspects = np.flatnonzero(unchecked & objective.logarithmic & ((peaks.errors > 0.1) | (not peaks.is_regular)))
    is_small = len(suspects) <= MOST_PROFILED and objective.hessian_cost <= WORTH_PROFILING
    if is_small and not objective.likelihood.latent:
        for j in suspects.tolist():
            near, far = _log_marginals(objective, peaks.thetas[0], j, reach * PROFILE_RUNGS)
            found[j] = LEVEL[0] < (far - near) / np.ptp(reach * PROFILE_RUNGS) < (LEVEL[1] if reach > 0 else -LEVEL[0])
    return found


def _log_marginals(objective: Objective, theta: np.ndarray, j: int, rungs: np.ndarray) -> list[float]:
    """By Laplace's method over the other coordinates. NaN where they have no regular maximum."""
    moves = (np.arange(len(theta)) != j) & (objective.space.n_listed() == 0)
    start, marginals = theta[j], []
    for rung in rungs:
        batch = Batch(Newton())
        theta = np.where(np.arange(len(theta)) == j, start + rung, theta)
        batch.run(objective, batch.add(Newton().init(objective, theta[None], np.diag(1.0 * moves))), 100, 1e-6, 1)
        lanes, theta = batch.lanes, batch.lanes.theta[0]
        with np.errstate(all="ignore"):
            sign, log_determinant = np.linalg.slogdet(lanes.memory.information[0][moves][:, moves])
        is_sound = lanes.code[0] == Code.CONVERGED and sign > 0
        marginals.append(float(lanes.value[0] - log_determinant / 2) if is_sound else np.nan)
    return marginals


def _example(name: str, space: Space, is_custom: bool) -> str:
    """A wide prior on the data's own scale."""
    constraint, slot = space.constraints[name], name.rsplit(".", 1)[-1]
    if isinstance(constraint, Coefficients):
        spreads = (2.5 * np.max(part.unit, initial=0) for part in (constraint.slopes, constraint.intercept))
        slopes, reach = next(spreads), 4 * next(spreads) + np.max(np.abs(constraint.intercept.center))
        on_intercept = f", intercept_prior=jx.Normal(0, {reach:.2g})" * constraint.first_slope
        return f"{slot}=jx.Linear(..., prior=jx.Normal(0, {slopes or 1:.2g}){on_intercept})"
    if isinstance(constraint, CovarianceRoot | DiagonalRoot):
        d = constraint.shape[-1]
        prior = f"jx.InverseWishart({d + 2}, {np.mean(constraint.unit) ** 2:.2g} * np.eye({d}))"
    elif not isinstance(constraint, Bounded):
        prior = "jx.Normal(0, 5)"
    elif constraint.has_limit:
        prior = "jx.Gamma(2, 0.1)"
    elif constraint.low is not None and np.all(constraint.low == 0):
        prior = f"jx.HalfNormal({2.5 * np.max(constraint.unit):.2g})"
    else:
        prior = f"jx.Normal({np.mean(constraint.center):.4g}, {2.5 * np.max(constraint.unit):.2g})"
    return f"prior={prior} for `{name}`" if is_custom else f"{slot}={prior}"
