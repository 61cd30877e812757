"""From the lanes of a race to one winner with a verdict. The same check follows every solver."""

from dataclasses import replace

import numpy as np

from jaxest.estimation.certify import certify
from jaxest.estimation.large import check_on_sample, finish_by_products
from jaxest.estimation.objective import Objective, values_at
from jaxest.estimation.race import Race
from jaxest.estimation.settings import LARGEST_HESSIAN
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import take

# Costs of one Hessian, in multiplications.
CHEAP = 2e9
AFFORDABLE = 1e11
AFFORDABLE_FOR_EM = 1e12  # where nothing else can settle the matter
FINISHING_STEPS = 200


def pick_winner(race: Race, tol: float, width: int, judged: dict[int, Verdict]) -> tuple[int, Verdict]:
    """The best lane that has not collapsed. `judged` keeps verdicts from one call to the next."""
    while len(race.live()) or race.revive():
        race.climb(race.live()[:1], tol, width)
        if not len(live := race.live()):
            continue
        lane = int(live[0])
        if lane in judged:
            return lane, judged[lane]
        verdict = judged[lane] = judge(race, lane)
        race.lanes.value[lane] = verdict.value
        if race.likelihood.latent and (verdict.reason == "unbounded" or race.is_spike(verdict.theta)):
            race.lanes.theta[lane] = verdict.theta
            race.retire(race.agreeing(lane), "degenerate")
        else:
            return lane, verdict
    return _best_failure(race)


def judge(race: Race, index: int) -> Verdict:
    settings, lane = race.settings, take(race.lanes, index)
    objective = race.whole.careful() if race.batch.careful[index] else race.whole
    budget = 0 if settings.is_textbook else settings.max_iter - int(lane.n_iter)
    race.stage = "checking the best"
    if settings.method == "newton":
        return certify(objective, lane.theta, budget, settings.tol, race.report, lane)
    as_it_stands = Verdict("not_converged", lane.theta, float(lane.value), float(lane.gain), "cap")
    if settings.method == "hard_em":
        soft = Objective(replace(race.model_of(index), is_hard=False), objective.rows, objective.n_obs)  # type: ignore[type-var]
        as_it_stands = replace(as_it_stands, value=float(values_at(soft, lane.theta[None])[0]))
        return (
            replace(as_it_stands, status="ok", reason="hard") if lane.gain <= settings.tol else as_it_stands
        )
    if budget == 0 and objective.hessian_cost > CHEAP and not lane.gain <= settings.tol:
        return as_it_stands
    budget = min(budget, FINISHING_STEPS)

    is_em = settings.method in ("em", "plain_em")
    fits = objective.space.size <= LARGEST_HESSIAN
    if is_em and fits and race.likelihood.latent and objective.hessian_cost > CHEAP:
        gain = check_on_sample(objective, race.data, lane.theta, lane.memory.gradient, race.certain, race.rng)
        if gain is not None and gain <= settings.tol:
            return replace(as_it_stands, status="ok", gain=gain, reason="")
    affordable = AFFORDABLE_FOR_EM if is_em and race.likelihood.latent else AFFORDABLE
    if fits and objective.hessian_cost <= (CHEAP if is_em and not race.likelihood.latent else affordable):
        return certify(objective, lane.theta, budget, settings.tol, race.report)
    if is_em:
        return (
            replace(as_it_stands, status="ok", reason="estimated")
            if lane.gain <= settings.tol
            else as_it_stands
        )
    return finish_by_products(objective, lane.theta, budget, settings.tol, race.report)


def _best_failure(race: Race) -> tuple[int, Verdict]:
    lane = int(np.argmax(race.values))
    theta, status = race.lanes.theta[lane], race.entries[lane].retired or "not_converged"
    value = float(values_at(race.whole.careful(), theta[None])[0])
    return lane, Verdict(status, theta, value, reason="" if status == "degenerate" else "non-finite")
