"""The search for a model without latent variables: one climb, and more only if that one goes badly."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxest.estimation.creep import with_creep_as_runaway
from jaxest.estimation.direct_starts import at_rival_priors, complete, each_listed, scatter, why_not_finite
from jaxest.estimation.finish import pick_winner
from jaxest.estimation.kinks import solver_for_roughness
from jaxest.estimation.own_search import OwnSearch
from jaxest.estimation.poles import pole_at
from jaxest.estimation.race import Race
from jaxest.estimation.refine import refine
from jaxest.estimation.settings import EM_METHODS, Settings
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import Params, power_of_two
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.lane import Code
from jaxest.solvers.newton import SADDLE, STYLES

WIDEST = 8  # lanes in one compiled batch
SMALLEST_SAMPLE, SMALLEST_FOR_OPAQUE, SMALLEST_WITH_CLIFFS = 1024, 4096, 8192
HARD_CLIMB = 40  # iterations; a longer one may have wandered past a better maximum
ROUGH_LAP = 256  # iterations
EXTRA_STARTS = 16
CONFLICT = 3.0  # how far a log prior is below its top
WORTH_RETRYING = 1e8  # the most that a Hessian may cost, in multiplications, for unasked climbs


def search_direct(race: Race, declared: Mapping[str, Any], guess: Params) -> tuple[int, Verdict]:
    """`declared` holds the starting values that are part of the model."""
    settings, space = race.settings, race.likelihood.space
    fewest = SMALLEST_FOR_OPAQUE if race.likelihood.is_opaque else SMALLEST_SAMPLE
    fewest = SMALLEST_WITH_CLIFFS if race.likelihood.has_cliffs else fewest  # which a few extreme rows decide
    size = power_of_two(max(fewest, 64 * space.size, len(race.data) / 40))
    size = min(size, power_of_two(race.data.largest_sample / 1.5))
    is_own_em = race.likelihood.has_own_steps and settings.method in EM_METHODS
    needs_all_rows = race.likelihood.summed or space.n_listed().any() or (is_own_em and settings.inits) or race.saved
    if settings.may_subsample and not needs_all_rows and len(race.data) > 4 * size:
        race.move_to(size, settings.final_tol, 1)
    inits = [{**declared, **init} for init in settings.inits or [{}]]
    starts = np.array(
        [complete(race.objective, space.locate(init), guess, settings.method == "newton") for init in inits]
    )
    search = _Search(race, bool(declared))
    lane, verdict = search.by_own_steps(starts) if is_own_em else search.run(starts)
    if verdict.is_clear and not is_own_em and not (settings.restarts or declared):
        lane, verdict = search.from_the_priors(lane, verdict)
    if race.on_sample:
        lane, verdict = search.on_all_rows(lane, verdict)
    if not np.isfinite(verdict.value):
        raise why_not_finite(race.whole, race.data, starts[0])
    return lane, with_creep_as_runaway(race, lane, verdict)


class _Search:
    def __init__(self, race: Race, has_declared_start: bool) -> None:
        self.race, self.has_declared_start = race, has_declared_start
        self.is_cheap = race.objective.hessian_cost <= WORTH_RETRYING
        self.origins: list[np.ndarray] = []  # of each lane

    @property
    def settings(self) -> Settings:
        return self.race.settings

    def run(self, starts: np.ndarray) -> tuple[int, Verdict]:
        race, settings = self.race, self.settings
        kinds = ["init" if settings.inits else "default"] * len(starts)
        if (more := (settings.restarts or 1) - len(starts)) > 0:
            starts, kinds = np.r_[starts, self._scatter(starts[0], more)], kinds + ["scattered"] * more
        if (n_listed := race.likelihood.space.n_listed()).any():
            starts = each_listed(starts[0], n_listed)
            kinds = ["listed"] * len(starts)
        lane, verdict = self._climb(starts, kinds, min(WIDEST, power_of_two(len(starts))) if self.is_cheap else 1)
        settings = self.settings
        if settings.is_textbook or race.likelihood.summed or n_listed.any() or self._is_final(verdict):
            return lane, verdict
        was_hard = not verdict.is_clear or race.lanes.n_iter[lane] > HARD_CLIMB
        if was_hard and self.is_cheap and settings.method == "newton" and np.isfinite(verdict.value):
            entry, styles = race.entries[lane], STYLES[1:]
            again = np.tile(self.origins[lane], (len(styles), 1))
            lane, verdict = self._climb(again, [entry.kind] * len(styles), 1, start=entry.start, styles=styles)
        is_poor = not np.isfinite(verdict.value) or (
            self.is_cheap and (not verdict.is_clear or self._may_have_others())
        )
        if is_poor and settings.restarts is None and not (verdict.reason == "cap" and settings.is_capped):
            lane, verdict = self._climb(self._scatter(starts[0], EXTRA_STARTS), ["scattered"] * EXTRA_STARTS, 1)
        return lane, verdict

    def from_the_priors(self, lane: int, verdict: Verdict) -> tuple[int, Verdict]:
        """Where a prior and the data conflict there may be a peak near each, and the first climb was from the data."""
        race, settings = self.race, self.settings
        if settings.method != "newton" or settings.is_textbook or race.likelihood.space.n_listed().any():
            return lane, verdict
        least = CONFLICT if self.is_cheap else max(CONFLICT, race.data.n_obs / 100)
        given = at_rival_priors(race.likelihood.space, verdict.theta, least)
        if np.isnan(given).all():
            return lane, verdict
        start = complete(race.objective, given, race.likelihood.space.values_at(verdict.theta), True)
        return self._climb(start[None], ["prior"], 1)

    def by_own_steps(self, starts: np.ndarray) -> tuple[int, Verdict]:
        own = OwnSearch(self.race, starts, self.has_declared_start)
        if collapse := own.run():
            return collapse
        lane, verdict = self._finish(np.zeros(0, int), own.width)
        own.check_maximum(verdict)
        return lane, verdict

    def on_all_rows(self, lane: int, verdict: Verdict) -> tuple[int, Verdict]:
        race = self.race
        if verdict.status == "ok":
            race.prune_beyond_noise(WIDEST)
            is_plain = len(live := race.live()) == 1 and verdict.root is not None and not verdict.is_rough
            may_refine = is_plain and not self.settings.is_capped
            if may_refine and (refined := refine(race.whole, verdict, self.settings.tol, race.report)):
                race.land(live[0], refined)
                return live[0], refined
        if verdict.status != "ok" or not self._suits_all_rows(lane):
            # A sample can have a runaway that the whole data do not, and that is no place to start from.
            race.retire(race.live(), "pruned")
            race.revive(lane)
            race.lanes.theta[lane], race.lanes.n_iter[lane] = self.origins[lane], 0
        race.move_to(len(race.data), self.settings.final_tol, 1, HARD_CLIMB)
        return self._finish(race.live(), 1)

    def _suits_all_rows(self, lane: int) -> bool:
        """A sample's optimum may leave next to no density for an outlier that the sample missed."""
        there, at_origin = values_at(self.race.whole, np.array([self.race.lanes.theta[lane], self.origins[lane]]))
        return bool(there >= at_origin - 100 * self.race.unit * len(self.origins[lane]))

    def _is_final(self, verdict: Verdict) -> bool:
        """Whether other starts would only find the same ridge, runaway or kink."""
        if self.settings.is_rough:
            return verdict.is_clear or verdict.is_on_kink or verdict.reason == "unbounded"
        is_concave = self.settings.method == "newton" and self.race.lanes.memory.convexity.min() >= SADDLE
        return is_concave and verdict.root is not None and not self.race.likelihood.is_opaque

    def _may_have_others(self) -> bool:
        """Whether a climb from no particular start has shown that the objective is not concave."""
        is_blind = self.settings.method == "newton" and not self.settings.inits and not self.has_declared_start
        is_tiny = self.race.objective.hessian_cost <= WORTH_RETRYING / 100
        return (
            is_blind
            and is_tiny
            and not self.race.likelihood.has_one_peak
            and self.race.lanes.memory.convexity.min() < SADDLE
        )

    def _scatter(self, around: np.ndarray, count: int) -> np.ndarray:
        return scatter(self.race.objective, self.race.sample, around, count, self.race.rng)

    def _climb(self, starts: np.ndarray, kinds: list[str], width: int, **options: Any) -> tuple[int, Verdict]:
        self.origins += list(starts)
        index = self.race.enter(starts, kinds, **options)
        self.race.climb(index, self.settings.final_tol, width, HARD_CLIMB)
        return self._finish(index, width)

    def _finish(self, index: np.ndarray, width: int) -> tuple[int, Verdict]:
        """Newton's method creeps or stops at a kink, so a climb that is long or ends badly is checked for one."""
        race = self.race
        if len(live := race.live()) and self.settings.method == "newton" and race.lanes.code[live[0]] == Code.RUNNING:
            index = race.live() if self._switch_if_rough(race.lanes.theta[live[0]]) else index
        self._run_out(index, width)
        lane, verdict = self._best(width)
        is_doubtful = not verdict.is_clear and np.isfinite(verdict.value)
        if is_doubtful and self._switch_if_rough(verdict.theta, verdict.root is not None):
            self._run_out(race.live(), width)
            return self._best(width)
        return lane, verdict

    def _run_out(self, index: np.ndarray, width: int) -> None:
        """Cutting planes would creep towards a pole for ever, so they are checked for one now and then."""
        race, settings = self.race, self.settings
        while len(index := index[race.lanes.code[index] <= Code.RUNNING]):
            race.climb(index, settings.final_tol, width, ROUGH_LAP if settings.is_rough else None)
            index = index[(race.lanes.code[index] == Code.RUNNING) & (race.lanes.n_iter[index] < settings.max_iter)]
            for lane in index:
                if pole_at(race.objective, race.lanes.theta[lane], race.lanes.value[lane]):
                    race.lanes.code[lane] = Code.STALLED

    def _switch_if_rough(self, theta: np.ndarray, is_level: bool = False) -> bool:
        if self.settings.is_rough or self.settings.is_textbook:
            return False
        if found := solver_for_roughness(self.race.objective, theta, is_level):
            if self.settings.method == "em":  # whose many starts would be slow to finish one by one
                self.race.prune_beyond_noise(WIDEST)
            self.race.switch(*found)
        return found is not None

    def _best(self, width: int) -> tuple[int, Verdict]:
        """Prefer a regular maximum to a density that blew up on a few rows. One that fits most rows stands."""
        race = self.race
        lane, verdict = highest = pick_winner(race, width)
        spikes = []
        while verdict.reason == "unbounded" and len(race.live()) > 1:
            spikes.append(lane)
            race.retire(lane, "no_maximum")
            lane, verdict = pick_winner(race, width)
        if spikes and (not verdict.converged or self._typical_lead(spikes[0], lane) > 5):
            for spike in spikes:
                race.entries[spike].retired = None
            return highest
        return lane, verdict

    def _typical_lead(self, lane: int, other: int) -> float:
        rows = self.race.resident()[1]
        return float(np.median(self.race.row_logliks(lane, rows) - self.race.row_logliks(other, rows)))
