"""From the lanes of a race to one winner with a verdict. The same check follows every solver."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxest.estimation.certify import certify
from jaxest.estimation.certify_kinks import certify_kinks
from jaxest.estimation.chain_sample import window_information
from jaxest.estimation.large import finish_by_products, finish_if_regular, sample_information
from jaxest.estimation.nearby import FINISHING_STEPS, climb_from
from jaxest.estimation.objective import Objective
from jaxest.estimation.race import Race
from jaxest.estimation.settings import LARGEST_HESSIAN
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import take
from jaxest.solvers.evaluate import value_at

# Costs of one Hessian, in multiplications.
CHEAP = 2e9
AFFORDABLE = 1e11
AFFORDABLE_FOR_MIXTURES = 1e12  # where a sample could not settle the matter
ABSURD_GAIN = 1e10


def pick_winner(race: Race, width: int) -> tuple[int, Verdict]:
    """The best lane that has not collapsed."""
    while len(live := race.live()) or _revive_best_pruned(race, width):
        if not len(live):
            continue
        # A later lane must be better by more than rounding to displace one that has a verdict.
        level = live[race.values[live] >= race.values[live[0]] - race.settings.tol]
        lane = next((i for i in level if (v := race.entries[i].verdict) and v.status != "not_converged"), live[0])
        verdict = race.entries[lane].verdict = race.entries[lane].verdict or _judge(race, lane, width)
        race.lanes.theta[lane], race.lanes.value[lane] = verdict.theta, verdict.value
        if race.likelihood.latent and (_is_point(race, verdict) or race.is_spike(verdict.theta)):
            race.retire(lane, "degenerate")
        elif not verdict.is_clear and _all_others_collapsed(race, lane):
            race.retire(race.agreeing(lane), "not_converged")
        elif race.entries[lane].retired is None and not _is_displaced(race, lane):
            return int(lane), verdict
    lane = int(np.argmax(race.values))
    theta, status = race.lanes.theta[lane], race.entries[lane].retired or "not_converged"
    value = value_at(_soft(race.objective.careful()), theta)
    return lane, Verdict(status, theta, value, reason="" if status == "degenerate" else "non-finite")


def _is_point(race: Race, verdict: Verdict) -> bool:
    """Whether the finish has run a component down to one value."""
    model: Any = race.likelihood
    # Where EM has stopped, only rounding in a vanishing width can promise so much.
    if verdict.reason == "cap" and verdict.gain > ABSURD_GAIN and model.can_collapse and not race.settings.is_capped:
        return True
    may_have = model.summed and not verdict.converged
    return verdict.reason == "unbounded" or (may_have and bool(model.collapsed(model.space.constrain(verdict.theta))))


def _is_displaced(race: Race, lane: int) -> bool:
    """A verdict lowers a lane that had climbed on rounding errors, perhaps below one that has no verdict yet."""
    leader = race.live()[0]
    return race.entries[leader].verdict is None and race.values[leader] > race.values[lane] + race.settings.tol


def _all_others_collapsed(race: Race, lane: int) -> bool:
    """Then a lane that is stuck, on the saddle where components coincide, is not the story to tell."""
    if race.likelihood.unanswered(race.lanes.theta[lane], race.objective.rows).any():
        return False  # its ridge is an item that a class skips
    stuck, model = race.agreeing(lane), race.model_of(lane)
    others = [entry.retired for i, entry in enumerate(race.entries) if i not in stuck]
    if race.settings.is_capped or set(others) != {"degenerate"}:
        return False
    return not model.sequential or model.has_twins(race.params_of(lane), race.data)  # else the ridge is in the chain


def _revive_best_pruned(race: Race, width: int) -> bool:
    pruned = [i for i, entry in enumerate(race.entries) if entry.retired == "pruned" and entry.twin is None]
    if pruned:
        race.revive(max(pruned, key=race.values.__getitem__))
        race.climb(race.live(), race.settings.final_tol, width)
    return bool(pruned)


def _judge(race: Race, index: int, width: int) -> Verdict:
    settings, objective, lane = race.settings, _objective_of(race, index), take(race.lanes, index)
    budget = settings.iterations_left(lane.n_iter)
    if settings.is_rough:
        return certify_kinks(objective, lane, min(budget, FINISHING_STEPS), settings.tol, race.report)
    if settings.method == "newton":
        return certify(objective, lane.theta, budget, settings.tol, race.report, lane)
    if settings.method == "hard_em":
        value = value_at(_soft(objective), lane.theta)
        return replace(_by_own_estimate(race, index, "hard"), value=value)
    is_mixture = race.likelihood.latent and budget > 0
    if is_mixture and race.likelihood.kinked().any():
        return climb_from(objective, lane.theta.copy(), True)[0]
    if objective.hessian_cost > CHEAP:
        if budget == 0 and not lane.gain <= settings.tol:
            return _by_own_estimate(race, index, "")
        if verdict := _at_less_cost(race, index, width):
            return verdict
    budget = min(settings.iterations_left(race.lanes.n_iter[index]), FINISHING_STEPS)
    verdict = certify(objective, race.lanes.theta[index].copy(), budget, settings.tol, race.report)
    if is_mixture and race.likelihood.is_opaque and verdict.reason == "stall":  # perhaps on a kink
        return climb_from(objective, verdict.theta, False)[0]
    return verdict


def _at_less_cost(race: Race, index: int, width: int) -> Verdict | None:
    """A cheaper verdict than the full examination's, or None if that one is needed and affordable."""
    settings, objective, theta = race.settings, _objective_of(race, index), race.lanes.theta[index].copy()
    fits = objective.space.size <= LARGEST_HESSIAN
    if settings.method not in ("em", "plain_em"):
        budget = settings.iterations_left(race.lanes.n_iter[index])
        if fits and objective.hessian_cost <= AFFORDABLE:
            return finish_if_regular(objective, theta, settings.tol) if budget and not race.likelihood.latent else None
        return finish_by_products(objective, theta, budget, settings.tol, race.report)

    def go_on(factor: float) -> None:
        if not settings.is_textbook:
            race.climb(np.array([index]), race.lanes.gain[index] * factor, width, FINISHING_STEPS)

    if fits and race.likelihood.latent:
        if race.likelihood.sequential:
            gain_from = window_information(race, objective, index)
        else:
            gain_from = sample_information(objective, race.data, theta, race.certain, race.rng)
        for _ in range(3 if gain_from else 0):
            if gain_from and (gain := gain_from(race.lanes.memory.gradient[index])) <= settings.tol:
                return Verdict("ok", race.lanes.theta[index].copy(), race.lanes.value[index], gain)
            go_on(0.3 * settings.tol / gain)
        if objective.hessian_cost <= AFFORDABLE_FOR_MIXTURES:
            return None
    # EM's own estimate can miss a direction in which it creeps, so leave a wide margin.
    go_on(min(1.0, 1e-3 * settings.tol / max(race.lanes.gain[index], 1e-300)))
    return _by_own_estimate(race, index, "estimated" if race.likelihood.latent else "")


def _by_own_estimate(race: Race, index: int, reason: str) -> Verdict:
    lane = take(race.lanes._replace(memory=None), index)
    status, reason = ("ok", reason) if lane.gain <= race.settings.tol else ("not_converged", "cap")
    return Verdict(status, lane.theta.copy(), float(lane.value), float(lane.gain), reason)


def _objective_of(race: Race, index: int) -> Objective:
    return race.objective.careful() if race.batch.careful[index] else race.objective


def _soft(objective: Objective) -> Objective:
    """The mixture's own likelihood, where hard EM was climbing another."""
    if not objective.likelihood.latent:
        return objective
    return replace(objective, likelihood=replace(objective.likelihood, is_hard=False))  # type: ignore[type-var]
