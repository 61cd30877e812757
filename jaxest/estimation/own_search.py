"""The search for a model with its own E and M steps: waves of starts, and a watch on what the steps do."""

import numpy as np

from jaxest.estimation.direct_starts import scatter, why_not_finite
from jaxest.estimation.latent_search import CONTENDING, FEWEST_AGREEING, FINALISTS, RACING_GAIN, RACING_STEPS
from jaxest.estimation.own_faults import dead_end, false_fixed_point, lowering
from jaxest.estimation.race import LAP, Race
from jaxest.estimation.sharpness import Sharpness, bends_at
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import power_of_two
from jaxest.solvers.driver import Batch
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.lane import Code

WIDEST = 8  # lanes in one compiled batch
WAVE = 32  # starts
MOST_STARTS = 384
QUIET_WAVES = 3  # that must find nothing better, unless nearly all starts agree
VANISHED = 20.0  # a fall in a log coordinate
FEWEST_COMPARED = 4  # lanes that can show what a component's usual width is


class OwnSearch:
    def __init__(self, race: Race, given: np.ndarray, has_declared_start: bool) -> None:
        self.race, self.given, self.settings = race, given, race.settings
        by_default = (1 if has_declared_start else WAVE) if self.settings.is_textbook else None
        self.wanted = self.settings.restarts or by_default
        self.width = min(WIDEST, power_of_two(self.wanted or WIDEST))
        self.early = given  # where the first lanes stood after one step, which brings them to the data's scale

    def run(self) -> tuple[int, Verdict] | None:
        """Leave a sound lane in the lead, on all the rows. If every start has collapsed, say so instead."""
        race, tol = self.race, self.settings.final_tol
        self._first_wave()
        if self.settings.is_textbook:
            race.climb(race.live(), tol, self.width)
        else:
            self._run_waves()
        if race.on_sample:
            race.prune_beyond_noise(FINALISTS)
            self.width, race.spike_test = 1, None
            race.move_to(len(race.data), tol, self.width)
        for lane in race.live():
            if race.entries[lane].kind == "init" and race.lanes.code[lane] == Code.STALLED:
                self._vet(lane)
        while len(live := race.live()):
            if not self.settings.is_textbook:
                race.climb(live[race.values[live] > race.values[live[0]] - CONTENDING][:WIDEST], tol, self.width)
            if len(live := race.live()) and self._vet(live[0]):
                self._retire_fallen(live[1:])
                return None
        return self._without_survivors()

    def check_maximum(self, verdict: Verdict) -> None:
        """Acceleration follows the true gradient, so it can reach a maximum that the steps themselves would leave."""
        if not verdict.converged or self.settings.is_textbook:
            return
        batch, objective = Batch(self.settings.solver, keeps_history=False), self.race.objective
        batch.run(objective, batch.add(batch.solver.init(objective, verdict.theta[None])), 1, -1.0, self.width)
        if batch.lanes.code[0] == Code.STALLED:
            raise lowering(objective, verdict.theta, -batch.lanes.gain[0])

    def _first_wave(self) -> None:
        race = self.race
        race.enter(self.given, ["init" if self.settings.inits else "default"] * len(self.given))
        size = self.wanted or WAVE
        self._enter_scattered((size if self.settings.is_textbook else min(size, WAVE)) - len(self.given))
        race.climb(race.live(), self.settings.final_tol, self.width, 1)
        self.early = race.lanes.theta[live if len(live := race.live()) else slice(None)].copy()
        if len(live) >= FEWEST_COMPARED:
            race.climb(live, self.settings.final_tol, self.width, LAP - 1)
            if len(live := np.sort(race.live())) >= FEWEST_COMPARED:
                race.spike_test = Sharpness(race.objective, race.lanes.theta[live]).is_spike

    def _run_waves(self) -> None:
        race, quiet = self.race, 0
        self._climb(race.live())
        while size := self._next_wave_size(quiet):
            best = race.values[race.live()].max(initial=-np.inf)
            n_near = 3 * size // 4 if len(race.live()) else 0
            self._climb(np.r_[self._enter_near(n_near), self._enter_scattered(size - n_near)])
            quiet = 0 if race.values[race.live()].max(initial=-np.inf) > best + race.closeness else quiet + 1

    def _next_wave_size(self, quiet: int) -> int:
        race = self.race
        if self.wanted:
            return min(WAVE, self.wanted - race.n_starts)
        agreeing = len(race.agreeing(live[0])) if len(live := race.live()) else 0
        is_unanimous = agreeing >= 0.75 * race.n_starts and quiet >= 1
        is_settled = agreeing >= FEWEST_AGREEING and quiet >= QUIET_WAVES
        return 0 if is_unanimous or is_settled or race.n_starts >= MOST_STARTS else WAVE

    def _climb(self, index: np.ndarray) -> None:
        race = self.race
        race.climb(index, RACING_GAIN * race.unit, self.width, RACING_STEPS)
        while len(live := race.live()) and race.is_spike(race.lanes.theta[live[0]]):
            race.retire(live[0], "degenerate")

    def _enter_scattered(self, count: int) -> np.ndarray:
        race = self.race
        if count <= 0:
            return np.zeros(0, int)
        return race.enter(scatter(race.objective, race.sample, self.given[0], count, race.rng), ["scattered"] * count)

    def _enter_near(self, count: int) -> np.ndarray:
        """Starts that shift some coordinates of the best lanes, each by a few of its own component's widths."""
        race, rng, is_log = self.race, self.race.rng, self.race.objective.logarithmic
        if count <= 0:
            return np.zeros(0, int)
        live = race.live()
        bases = race.lanes.theta[[live[0], live[0], *rng.choice(live[: -(-len(live) // 2)], 2)]]
        widths = np.nan_to_num([bends_at(race.objective, theta).width for theta in bases], posinf=0.0)
        which, shape = np.arange(count) % len(bases), (count, len(is_log))
        spreads = np.where(is_log, 0.7, widths[which] * np.exp(rng.uniform(-0.5, 2.5, (count, 1))))
        is_shifted = rng.random(shape) < rng.choice([0.4, 1.0], (count, 1))
        return race.enter(bases[which] + is_shifted * spreads * rng.normal(size=shape), ["shifted"] * count)

    def _vet(self, lane: int) -> bool:
        """Whether the lane is sound. Steps may go wrong as a component collapses; anywhere else that is an error."""
        race, lanes, fault = self.race, self.race.lanes, None
        theta = lanes.theta[lane]
        if lanes.code[lane] == Code.STALLED:
            fault = lowering(race.objective, theta, -lanes.gain[lane])
        elif lanes.code[lane] == Code.CONVERGED:
            fault = false_fixed_point(race.objective, theta, lanes.value[lane], lanes.gain[lane])
        if race.is_spike(theta) or (fault and self._collapsed(lane).any()):
            race.retire(lane, "degenerate")
        elif fault:
            raise fault
        return race.entries[lane].retired is None

    def _retire_fallen(self, index: np.ndarray) -> None:
        self.race.retire(index[self.race.lanes.code[index] == Code.STALLED], "not_converged")

    def _collapsed(self, lane: int) -> np.ndarray:
        """The coordinates that show it: a narrow component's location, or a log that rises on towards its edge."""
        objective, theta = self.race.objective, self.race.lanes.theta[lane]
        is_falling = objective.logarithmic & (bends_at(objective, theta).slope < -0.1)
        found = np.zeros(len(theta), bool)
        for before in [self.early, self.given] if self.settings.inits else [self.early]:  # one step can be enough
            found |= is_falling & (theta < np.median(before, axis=0) - VANISHED)
            found |= Sharpness(objective, before).collapsed(theta)
        return found

    def _without_survivors(self) -> tuple[int, Verdict]:
        race = self.race
        lane = int(np.argmax(race.values))
        theta = race.lanes.theta[lane].copy()
        if not np.isfinite(value := float(values_at(race.objective, theta[None])[0])):
            raise why_not_finite(race.whole, race.data, self.given[0])
        if not (collapsed := self._collapsed(lane)).any():
            raise dead_end(race.objective, theta)
        return lane, Verdict(
            "no_maximum", theta, value, np.inf, "unbounded", None, {"no_maximum": 1.0 * collapsed[None]}
        )
