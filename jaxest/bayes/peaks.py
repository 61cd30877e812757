"""Where the posterior's mass is: the peaks of its density in `theta`, found by the searches that fits use."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from jaxest.bayes.priors import angles, with_jacobian
from jaxest.estimation.certify import certify
from jaxest.estimation.direct_search import WORTH_RETRYING, search_direct
from jaxest.estimation.nearby import FINISHING_STEPS
from jaxest.estimation.objective import Objective
from jaxest.estimation.problem import Problem, latent_search
from jaxest.estimation.race import Race
from jaxest.estimation.settings import NEWTON_BY_DEFAULT
from jaxest.estimation.verdict import Verdict
from jaxest.latent.base import Latent
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.lane import Code
from jaxest.solvers.progress import Progress

LARGEST_ROOT = 1000  # coordinates for which a Hessian is worth having
SCOUTS = 8  # further climbs, which look for other peaks
RIVALS, RIVAL_GAP = 4, 12.0  # the most other optima to examine, and how far below the best they may be
ROWS_FOR_EACH = 30  # parameter, from which the data outweigh the usual priors
NEGLIGIBLE_SHARE = 0.02
SAME_PEAK = 3.0  # standard deviations
STRAYED, RUN_AWAY = 2.5, 15.0  # distances in a log coordinate
WELL_KNOWN = 0.15  # an error in one


@dataclass(frozen=True)
class Peaks:
    objective: Objective  # with the Jacobian
    verdict: Verdict  # on the peak with the most mass
    thetas: np.ndarray  # that peak and any that rival it; or, if there is no peak, somewhere to start
    root: np.ndarray | None  # of the covariance of `theta` at that peak

    @property
    def is_regular(self) -> bool:
        return self.root is not None

    @property
    def errors(self) -> np.ndarray:
        """Each coordinate's spread, or a guess at it."""
        return np.ones(self.thetas.shape[1]) if self.root is None else np.linalg.norm(self.root, axis=1)


def find_peaks(problem: Problem, bar: Progress) -> Peaks:
    objective, verdict, others = (_of_latent if problem.binding.likelihood.latent else _of_direct)(problem, bar)
    if verdict.status == "ok" and verdict.root is None and objective.space.size <= LARGEST_ROOT:
        verdict = _examined(objective, verdict.theta)
    if objective.likelihood.is_opaque and (tamed := _without_funnels(problem, objective, verdict)):
        return Peaks(objective, tamed, tamed.theta[None], None)
    if not _is_regular(objective, verdict):
        theta = np.nan_to_num(verdict.theta, posinf=0.0, neginf=0.0)
        theta = np.where(objective.logarithmic & (np.abs(theta) > RUN_AWAY), 0.0, theta)
        return Peaks(objective, verdict, theta[None], None)
    found, n_examined = [verdict], 0
    for theta in others:
        if n_examined < RIVALS and not any(_is_near(theta, peak) for peak in found):
            rival, n_examined = _examined(objective, theta), n_examined + 1
            if _is_regular(objective, rival) and not any(_is_near(rival.theta, peak) for peak in found):
                found.append(rival)
    found.sort(key=log_mass, reverse=True)
    kept = [peak.theta for peak in found if log_mass(peak) > log_mass(found[0]) + np.log(NEGLIGIBLE_SHARE)]
    return Peaks(objective, found[0], np.array(kept), found[0].root)


def log_mass(peak: Verdict) -> float:
    """Under the normal density that matches a peak."""
    lengths = np.linalg.svd(cast(np.ndarray, peak.root), compute_uv=False)
    return float(peak.value + np.log(np.sqrt(2 * np.pi) * lengths[lengths > 0]).sum())


def _without_funnels(problem: Problem, objective: Objective, verdict: Verdict) -> Verdict | None:
    """A hierarchical model's density may be highest where its scale is extreme, though there is no mass there.

    If so: the verdict on the other coordinates, with such scales held where the search started.
    """
    start = np.nan_to_num(objective.space.locate(problem.model.init))
    held = objective.logarithmic & ~(np.abs(verdict.theta - start) < STRAYED)
    if _is_regular(objective, verdict):
        root = cast(np.ndarray, verdict.root)
        held &= np.linalg.norm(root, axis=1) > WELL_KNOWN
        if held.any():
            z = np.random.default_rng(0).normal(size=(32, root.shape[1]))
            falls = np.nan_to_num(verdict.value - values_at(objective, verdict.theta + z @ root.T), nan=np.inf)
            held &= np.median(falls) > 2 * len(start)  # four times a normal's
    if not held.any() or len(start) > LARGEST_ROOT:
        return None
    theta = np.where(held | ~objective.logarithmic, start, verdict.theta)
    tamed = certify(objective, theta, FINISHING_STEPS, 1e-4, lambda: None, held=held)
    return tamed if np.isfinite(tamed.value) else None


def _of_direct(problem: Problem, bar: Progress) -> tuple[Objective, Verdict, np.ndarray]:
    own = problem.binding.likelihood
    # A user's M step knows nothing of the Jacobian.
    method = "auto" if not own.has_own_steps else "newton" if own.space.size <= NEWTON_BY_DEFAULT else "lbfgs"
    race, guess = problem.race(with_jacobian(own, {}), bar, method=method)
    lane, verdict = search_direct(race, problem.model.init, guess)
    objective = race.whole.careful() if race.batch.careful[lane] else race.whole
    may_have_others = verdict.status == "ok" and (own.is_opaque or not (own.summed or own.linear))
    is_cheap = race.settings.method == "newton" and objective.hessian_cost <= WORTH_RETRYING
    if may_have_others and is_cheap and not own.space.n_listed().any():
        starts = np.abs(verdict.theta).clip(1) * race.rng.uniform(-2, 2, (SCOUTS, own.space.size))
        race.climb(race.enter(starts, ["scattered"] * SCOUTS), race.settings.final_tol, 1, FINISHING_STEPS)
    return objective, verdict, race.lanes.theta[_contenders(race, verdict)]


def _of_latent(problem: Problem, bar: Progress) -> tuple[Objective, Verdict, np.ndarray]:
    """EM's closed forms are for the density without the Jacobian, so Newton goes on from its optima."""
    own = climbed = cast(Latent, problem.binding.likelihood)
    if own.exchangeable and problem.binding.data.n_obs >= ROWS_FOR_EACH * own.space.size:
        # Such priors move the optima only a little, and without them more of the M step is a formula.
        climbed = replace(own, space=replace(own.space, priors={}))  # type: ignore[type-var]
    race, guess = problem.race(climbed, bar, method="auto")
    latent_search(race, guess).climb()
    best = live[0] if len(live := race.live()) else int(race.values.argmax())
    verdict = Verdict("degenerate", race.lanes.theta[best], race.values[best])
    lanes = _contenders(race, verdict)
    if own.exchangeable:  # one optimum has as many labellings
        lanes = lanes[np.diff(race.values[lanes], prepend=verdict.value) < -10 * race.closeness]
    thetas = race.lanes.theta[[best, *lanes]]
    near = own.space.values_at(verdict.theta) if angles(own) else {}
    likelihood = with_jacobian(own.centred() if race.batch.careful[best] else own, near)
    if near:
        thetas = np.array([likelihood.space.guess(own.space.values_at(theta)) for theta in thetas])
    objective = replace(race.whole, likelihood=likelihood)
    if not len(live) or own.space.size > LARGEST_ROOT:
        return objective, replace(verdict, theta=thetas[0]), thetas[1:]
    return objective, _examined(objective, thetas[0]), thetas[1:]


def _contenders(race: Race, verdict: Verdict) -> np.ndarray:
    live = race.live()
    return live[(race.lanes.code[live] == Code.CONVERGED) & (race.values[live] > verdict.value - RIVAL_GAP)]


def _examined(objective: Objective, theta: np.ndarray) -> Verdict:
    return certify(objective, theta.copy(), FINISHING_STEPS, 1e-4, lambda: None)


def _is_regular(objective: Objective, verdict: Verdict) -> bool:
    if verdict.status != "ok" or verdict.root is None or not np.isfinite(verdict.root).all():
        return False
    return np.count_nonzero(verdict.root.any(axis=0)) == np.count_nonzero(objective.space.n_listed() == 0)


def _is_near(theta: np.ndarray, peak: Verdict) -> bool:
    root = cast(np.ndarray, peak.root)
    errors = np.linalg.norm(root, axis=1)
    moves = errors > 0  # as a listed value does not
    steps = np.linalg.lstsq(root[moves] / errors[moves, None], (theta - peak.theta)[moves] / errors[moves])[0]
    return bool(np.linalg.norm(steps) < SAME_PEAK)
