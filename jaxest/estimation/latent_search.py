"""The search over a mixture's optima: waves of starts, raced on growing samples."""

from typing import cast

import numpy as np

from jaxest.estimation.certify import POLISH
from jaxest.estimation.finish import pick_winner
from jaxest.estimation.objective import row_logliks
from jaxest.estimation.race import Race
from jaxest.estimation.verdict import Verdict
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.latent.starts import MixtureStarts
from jaxest.numerics.trees import power_of_two
from jaxest.solvers.lane import Code

WIDEST = 16  # lanes in one compiled batch
SMALLEST_SAMPLE = 8192
LARGEST_SAMPLE = 16  # times the first
RACING_GAIN = 1e-4  # enough to rank starts by
RACING_STEPS = 128  # on a sample; on all of a small data set, eight times as many
FINALISTS = 4
FEWEST_AGREEING = 4
FEWEST_BY_DEFAULT, MOST_BY_DEFAULT = 96, 384  # starts; a third as many when the rows must be sampled


def search_latent(race: Race) -> tuple[int, Verdict]:
    return _Search(race).run()


class _Search:
    def __init__(self, race: Race) -> None:
        self.race, self.settings = race, race.settings
        self.model = cast(MixtureLikelihood, race.likelihood)
        self.wanted = self.settings.restarts or (1 if self.model.k == 1 else None)
        rows_to_fit = self.model.k * max(self.model.family.fewest_rows(self.model.center.size), 4)
        self.seeding_size = power_of_two(max(2048, 4 * rows_to_fit))
        self.first_size = max(SMALLEST_SAMPLE, power_of_two(16 * rows_to_fit))
        is_large = len(race.data) > 2 * self.first_size
        self.samples = is_large and self.settings.may_subsample and not self.settings.inits
        self.capacity = min(LARGEST_SAMPLE * self.first_size, power_of_two(len(race.data) / 4))
        self.in_waves = not self.settings.is_textbook and (self.wanted or 4) - len(self.settings.inits) >= 4
        wave = WIDEST if self.wanted is None else self.wanted / 4 if self.in_waves else self.wanted
        self.width = min(WIDEST, power_of_two(wave)) if self.settings.method != "newton" else 1
        self.n_fresh = 0
        self.starts = self._new_starts()

    def run(self) -> tuple[int, Verdict]:
        race = self.race
        final_tol = POLISH if self.settings.method == "newton" else self.settings.tol / 100
        if self.samples:
            self._sample_around(self.model, self.starts.pooled())
        if inits := self.settings.inits:
            race.enter(np.array([self.starts.complete(init) for init in inits]), ["init"] * len(inits))
        if self.settings.is_textbook:
            self._enter_fresh((self.wanted or WIDEST) - race.n_starts)
            race.climb(race.live(), final_tol, self.width)
        else:
            self._waves()
        width = 1 if self.samples else self.width
        if self.samples:
            self._grow_samples()
            race.move_to(len(race.data), width)
        if not self.settings.is_textbook:
            live = race.live()
            contenders = live[
                race.values[live] > race.values[live[:1]].sum() - (np.inf if self.samples else 0.5)
            ]
            self._resume(contenders[:WIDEST], final_tol, width)
        race.set_aside_spikes()
        return pick_winner(race, final_tol, width, {})

    def _waves(self) -> None:
        """Fresh starts, then moves from the best while they help, then fresh ones again."""
        race = self.race
        first = 2 * WIDEST // (1 + self.samples) if self.wanted is None else self.wanted
        self._enter_fresh(
            (first if self.wanted is None or not self.in_waves else -(-first // 2)) - race.n_starts
        )
        self._run_wave(race.live())
        if self.samples and len(live := race.live()):
            race.merge_twins()
            self._sample_around(race.model_of(live[0]), race.lanes.theta[live[0]])
            self._run_wave(race.live())
        since_better = 0
        while size := self._next_wave_size(since_better):
            live = race.live()
            best = race.values[live[0]] if len(live) else -np.inf
            if len(live) and since_better % 3 < 2 and self.model.k > 1:
                params = self.model.space.values_at(race.lanes.theta[live[0]])
                misfit = -race.row_logliks(live[0], self.starts.sample)
                index = race.enter(*self.starts.near(race.model_of(live[0]), params, misfit, size))
            else:
                index = self._enter_fresh(size)
            self._run_wave(index)
            since_better = 0 if (race.values[race.live()] > best + race.closeness).any() else since_better + 1

    def _next_wave_size(self, since_better: int) -> int:
        race = self.race
        if self.wanted is not None:
            return min(max(self.width, 2), self.wanted - race.n_starts)
        fewest, most = (n // (3 if self.samples else 1) for n in (FEWEST_BY_DEFAULT, MOST_BY_DEFAULT))
        live = race.live()
        agreeing = len(race.agreeing(live[0])) if len(live) else 0
        is_unanimous = agreeing >= 0.75 * race.n_starts
        is_settled = (
            since_better >= (1 if is_unanimous or self.samples else 3) and agreeing >= FEWEST_AGREEING
        )
        return (
            0
            if race.n_starts >= most or (is_settled and (is_unanimous or race.n_starts >= fewest))
            else WIDEST
        )

    def _run_wave(self, index: np.ndarray) -> None:
        race = self.race
        tol = RACING_GAIN * (30 * race.unit if self.samples else 1)
        race.climb(index, tol, self.width, RACING_STEPS * (1 if self.samples else 8))
        race.set_aside_spikes()

    def _grow_samples(self) -> None:
        race, size = self.race, self.first_size
        race.prune_beyond_noise(WIDEST)
        while (size := 4 * size) <= self.capacity and len(race.live()) > 1:
            race.move_to(size, self.width, self.capacity)
            self._run_wave(race.live())
            race.prune_beyond_noise(self.width)
        race.retire(race.live()[FINALISTS:], "pruned")
        # A component may collapse on a sample only because the sample missed most of its rows.
        if not len(race.live()):
            race.move_to(len(race.data), 1)
            retries = np.argsort(-race.values)[:FINALISTS]
            for i in retries:
                race.entries[i].retired, race.lanes.code[i] = None, Code.FRESH

    def _resume(self, index: np.ndarray, tol: float, width: int) -> None:
        codes = self.race.lanes.code
        codes[index] = np.where(codes[index] == Code.CONVERGED, Code.RUNNING, codes[index])
        self.race.climb(index, tol, width)

    def _sample_around(self, model: MixtureLikelihood, theta: np.ndarray) -> None:
        """Sample anew, making sure of the rows that this fit explains worst: a rare component would be among them."""
        race, count = self.race, self.seeding_size // 8
        logliks = row_logliks(model, model.space.values_at(theta), race.data.columns)
        race.certain = np.union1d(race.certain, np.argpartition(logliks, count)[:count])
        race.move_to(self.first_size, self.width, self.capacity)
        self.starts = self._new_starts()

    def _new_starts(self) -> MixtureStarts:
        race = self.race
        return MixtureStarts(
            self.model, race.data.sample(self.seeding_size, race.rng, race.certain), race.rng
        )

    def _enter_fresh(self, count: int) -> np.ndarray:
        if count <= 0:
            return np.zeros(0, int)
        self.n_fresh += count
        return self.race.enter(*self.starts.fresh(self.n_fresh - count, count))
