"""The search over a mixture's optima: waves of starts, raced on growing samples."""

from functools import partial
from typing import Any, cast

import numpy as np

from jaxest.data.rows import Rows
from jaxest.estimation.direct_starts import why_not_finite
from jaxest.estimation.finish import pick_winner
from jaxest.estimation.numerical_em import fit_memberships
from jaxest.estimation.race import Race
from jaxest.estimation.verdict import Verdict
from jaxest.latent.base import Latent
from jaxest.latent.starts import MixtureStarts, summed_m_step
from jaxest.numerics.special import RULED_OUT
from jaxest.numerics.trees import Params, power_of_two
from jaxest.solvers.evaluate import value_at

WIDEST = 16  # lanes in one compiled batch
SMALLEST_SAMPLE = 8192
LARGEST_SAMPLE = 16  # times the first
RACING_GAIN = 1e-4  # enough to rank starts by
RACING_STEPS = 1024
STEPS_ON_A_SAMPLE = 96
FINALISTS = 4  # lanes that may go on from a sample to all the rows
CONTENDING = 0.5  # lanes this close to the leader are finished before one is chosen
FEWEST_AGREEING = 6
# The fewest and the most starts by default. Small data have the most local optima, and cost the least.
SMALL_DATA = 2048
DEFAULT_STARTS = {"small": (160, 512), "medium": (64, 192), "sampled": (32, 96)}
MOST_WHILE_IMPROVING = 1024
STARTING_STEPS, POOLED_STEPS = 12, 200  # of a numerical M step


class _NumericalMStep:
    """Each climb is from the components fitted to all the rows, which the first call finds."""

    def __init__(self, model: Any, guess: Params) -> None:
        self.model, self.pooled, self.is_pooled = model, model.space.guess(guess), False

    def __call__(self, rows: Rows, held: Params) -> np.ndarray:
        if not self.is_pooled:
            everywhere = rows._replace(columns=(rows.columns[0], np.ones(rows.columns[1].shape)))
            self.pooled, self.is_pooled = fit_memberships(self.model, everywhere, self.pooled, POOLED_STEPS), True
        return fit_memberships(self.model, rows, self.pooled, STARTING_STEPS)


class LatentSearch:
    """`guess` is where a numerical M step first starts from."""

    kind_of_starts: Any = MixtureStarts

    def __init__(self, race: Race, guess: Params) -> None:
        self.race, self.settings, self.guess = race, race.settings, guess
        self.model = cast(Latent, race.likelihood)
        mixture = self._mixture
        self.m_step = partial(summed_m_step, mixture.centred()) if mixture.summed else _NumericalMStep(mixture, guess)
        rows_to_fit = self.model.k * max(self.model.fewest_rows, 8)
        self.seeding_size = power_of_two(max(2048, 3 * rows_to_fit))
        self.first_size = max(SMALLEST_SAMPLE, power_of_two(12 * rows_to_fit))
        self.capacity = min(LARGEST_SAMPLE * self.first_size, power_of_two(len(race.data) / 4))
        self.samples = self._may_sample()

        self.wanted = self.settings.restarts or (1 if self.model.k == 1 else None)
        if self.settings.is_textbook or (self.wanted or WIDEST) < 4:
            self.first_wave = self.wanted = self.wanted or WIDEST
            self.width = min(WIDEST, power_of_two(self.wanted))
        else:
            self.first_wave = -(-(self.wanted or (2 if self.samples else 4) * WIDEST) // 2)
            self.width = min(WIDEST, power_of_two(self.first_wave / 2))
        if self.settings.method == "newton":  # each lane holds a Hessian
            self.width = 1
        self.n_fresh = 0

    def best(self) -> tuple[int, Verdict]:
        return pick_winner(self.race, self.climb())

    def climb(self) -> int:
        """The search without its verdict. Returns the width of its last batch."""
        race, width = self.race, self._run()
        # If every start has failed and the plainest one has no likelihood either, the fault is in the rows.
        is_lost = not (race.values[race.live()] > RULED_OUT).any()
        if is_lost and not value_at(race.whole, theta := self.model.space.guess(self.guess)) > RULED_OUT:
            self._refuse_rows(theta)
        return width

    @property
    def _mixture(self) -> Any:
        return self.model

    def _may_sample(self) -> bool:
        return len(self.race.data) > 2 * self.first_size and self.settings.may_subsample and not self.settings.inits

    def _refuse_rows(self, theta: np.ndarray) -> None:
        raise why_not_finite(self.race.whole, self.race.data, theta)

    def _run(self) -> int:
        race, tol = self.race, self.settings.final_tol
        self.starts = self._new_starts()
        if self.samples:
            self._sample_around(self.model, self.model.space.values_at(self.starts.pooled()))
        if inits := self.settings.inits:
            race.enter(np.array([self.starts.complete(init) for init in inits]), ["init"] * len(inits))
        self._enter_fresh(self.first_wave - race.n_starts)
        if self.settings.is_textbook:
            race.climb(race.live(), tol, self.width)
        else:
            self._run_waves()
        if self.samples:
            self._grow_samples()
            race.move_to(len(race.data), tol, 1)
        elif not self.settings.is_textbook and len(live := race.live()):
            race.climb(live[race.values[live] > race.values[live[0]] - CONTENDING][:WIDEST], tol, self.width)
        race.set_aside_spikes()
        return 1 if self.samples else self.width

    def _run_waves(self) -> None:
        """After the first starts, moves from the best while they help, with fresh starts in between."""
        race = self.race
        self._climb(race.live())
        if self.samples and self._next_wave_size(0) and len(race.live()):
            race.prune_beyond_noise(self.width)
            leader = race.live()[0]
            self._sample_around(race.model_of(leader), race.params_of(leader))
        since_better = 0
        while size := self._next_wave_size(since_better):
            live = race.live()
            best = race.values[live].max(initial=-np.inf)
            if len(live) and since_better % 3 < 2 and self.model.k > 1:
                index = race.enter(*self._near(live[0], size))
            else:
                index = self._enter_fresh(size)
            self._climb(index)
            is_better = race.values[race.live()].max(initial=-np.inf) > best + race.closeness
            since_better = 0 if is_better else since_better + 1

    def _next_wave_size(self, since_better: int) -> int:
        race = self.race
        if self.wanted is not None:
            return min(max(self.width, self.first_wave // 4), self.wanted - race.n_starts)
        size = "sampled" if self.samples else "small" if len(race.data) <= SMALL_DATA else "medium"
        fewest, most = DEFAULT_STARTS[size]
        agreeing = len(race.agreeing(live[0])) if len(live := race.live()) else 0
        is_unanimous = since_better >= 1 and agreeing >= 0.75 * race.n_starts
        is_settled = since_better >= (1 if self.samples else 3) and agreeing >= FEWEST_AGREEING
        is_done = (
            is_unanimous
            or (is_settled and race.n_starts >= fewest)
            or race.n_starts >= (most if since_better >= 3 else MOST_WHILE_IMPROVING)
        )
        return 0 if is_done else self.width * (WIDEST if self.width == 1 else 1)

    def _climb(self, index: np.ndarray) -> None:
        if self.samples:
            self.race.climb(index, self._racing_gain(self.first_size), self.width, STEPS_ON_A_SAMPLE)
        else:
            self.race.climb(index, RACING_GAIN, self.width, RACING_STEPS)
            self.race.set_aside_spikes()

    def _racing_gain(self, size: int) -> float:
        """On a sample, far less than its own noise and no finer."""
        return 200 * RACING_GAIN * self.race.data.n_obs / size

    def _move_to_sample(self, size: int) -> None:
        self.race.move_to(size, self._racing_gain(size), self.width, STEPS_ON_A_SAMPLE // 3, self.capacity)

    def _grow_samples(self) -> None:
        race, size = self.race, self.first_size
        race.prune_beyond_noise(WIDEST)
        while (size := 4 * size) <= self.capacity and len(race.live()) > 1:
            self._move_to_sample(size)
            race.prune_beyond_noise(self.width)
        splits = self._best_split() if len(race.live()) > 1 and self.model.k > 2 else []
        rivals = [lane for lane in race.live() if lane not in splits]
        race.retire(np.array(rivals[FINALISTS - len(splits) :], int), "pruned")
        if not len(race.live()):  # a component may have collapsed only because the sample missed its rows
            race.revive(np.argsort(-race.values)[:FINALISTS])

    def _best_split(self) -> list[int]:
        """Rivals that the largest sample cannot part differ in a component that does little.

        Its best use may be to part two close clusters, which the first sample could not tell from one. A sample
        flatters tiny components, so the best such split goes on to all the rows whatever its rank.
        """
        race, leader = self.race, self.race.live()[0]
        index = race.enter(*self._near(leader, self.width, splits_each=True), start=race.entries[leader].start)
        race.climb(index, self._racing_gain(len(race.sample)), self.width, STEPS_ON_A_SAMPLE // 3, prunes=False)
        ranked = [int(lane) for lane in race.live() if lane in index]
        race.retire(np.array(ranked[1:], int), "pruned")
        return ranked[:1]

    def _near(self, lane: int, count: int, splits_each: bool = False) -> tuple[np.ndarray, list[str]]:
        misfit = -self.race.row_logliks(lane, self.starts.rows)
        return self.starts.near(self.race.model_of(lane), self.race.params_of(lane), misfit, count, splits_each)

    def _sample_around(self, model: Latent, params: Params) -> None:
        """Sample anew, with all the rows that this fit explains worst: a rare component would be among them."""
        self.race.insist_on_worst(model, params, self.seeding_size // 8)
        self._move_to_sample(self.first_size)
        self.starts = self._new_starts()

    def _new_starts(self) -> MixtureStarts:
        race = self.race
        sample = race.data.sample(self.seeding_size, race.rng, race.certain)
        return self.kind_of_starts(self.model, sample, race.rng, self.m_step)

    def _enter_fresh(self, count: int) -> np.ndarray:
        if count <= 0:
            return np.zeros(0, int)
        self.n_fresh += count
        return self.race.enter(*self.starts.fresh(self.n_fresh - count, count))
