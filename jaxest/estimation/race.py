"""A fit's starts as a race: on a sample of the rows at first, with those that fall behind retired."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.estimation.objective import Objective, row_logliks
from jaxest.estimation.settings import Settings
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.trees import put, take
from jaxest.solvers.driver import Batch
from jaxest.solvers.lane import Code, Lane
from jaxest.solvers.progress import Progress

FIRST_MILESTONE = 16  # iterations; lanes are regrouped and pruned here, and at each doubling
SAME_OPTIMUM = 0.01  # in log-likelihood
SIGMAS = 3.0  # how far behind, in sampling errors, a start may be and stay in


@dataclass
class Entry:
    """What is known of a lane beyond its solver's state."""

    start: int  # several lanes may climb from one start
    kind: str
    rows: int = 0  # that it last ran on
    retired: str | None = None  # the status that it left with
    twin: int | None = None  # a lane that reached the same optimum, and went on in its place


class Race:
    def __init__(self, likelihood: Likelihood, data: Dataset, settings: Settings, progress: Progress) -> None:
        self.likelihood, self.data, self.settings, self.progress = likelihood, data, settings, progress
        self.rng = np.random.default_rng(settings.seed)
        self.batch = Batch(settings.solver, self.report)
        self.entries: list[Entry] = []
        self.sample = data
        self.certain = np.zeros(0, int)  # rows that every sample must include
        self.stage = ""
        self._sample_objective: Objective | None = None

    @cached_property
    def whole(self) -> Objective:
        return Objective.of(self.likelihood, self.data)

    @property
    def objective(self) -> Objective:
        return self._sample_objective or self.whole

    @property
    def lanes(self) -> Lane:
        return self.batch.lanes

    @property
    def n_starts(self) -> int:
        return max((entry.start + 1 for entry in self.entries), default=0)

    @property
    def unit(self) -> float:
        """How many times a sample's weights inflate differences in its own log-likelihood."""
        return 1.0 if self.sample is self.data else self.data.n_obs / len(self.sample)

    @property
    def closeness(self) -> float:
        """Lanes this close in value are taken to be at the same optimum."""
        return SAME_OPTIMUM * (1 if self.sample is self.data else 10 * self.unit)

    def live(self) -> np.ndarray:
        """The lanes not retired, best first."""
        index = np.array([i for i, entry in enumerate(self.entries) if entry.retired is None], int)
        return index[np.argsort(-self.values[index], kind="stable")]

    @property
    def values(self) -> np.ndarray:
        return (
            np.zeros(0)
            if self.lanes is None
            else np.where(np.isfinite(self.lanes.value), self.lanes.value, -np.inf)
        )

    def enter(
        self, thetas: np.ndarray, kinds: list[str], start: int | None = None, **options: Any
    ) -> np.ndarray:
        """Add lanes: each a start of its own, unless all climb from the existing `start`."""
        first = self.n_starts
        self.entries += [Entry(first + i if start is None else start, kind) for i, kind in enumerate(kinds)]
        return self.batch.add(self.settings.solver.init(self.objective, thetas, **options))

    def climb(self, index: np.ndarray, tol: float, width: int, most: int | None = None) -> None:
        """Run lanes until they stop, or for about `most` more iterations."""
        if not len(index):
            return
        cap = self.settings.max_iter
        cap = cap if most is None else min(cap, int(self.lanes.n_iter[index].max()) + most)
        self.stage = f"on {len(self.sample):,} rows"
        for i in index:
            self.entries[i].rows = len(self.sample)
        until = FIRST_MILESTONE
        while len(index):
            before = self.values
            self.batch.run(
                self.objective, index, min(until, cap), -1.0 if self.settings.runs_out else tol, width
            )
            self._retire_failures(index)
            index = index[self.lanes.code[index] == Code.RUNNING]
            if until >= cap or not len(index):
                return
            if self.settings.method == "em":
                index = self._prune_slow(index, before)
            put(self.lanes, index, self.settings.solver.retune(self.objective, take(self.lanes, index)))
            until *= 2

    def move_to(self, size: int, width: int, capacity: int = 0) -> None:
        """Go on with a sample of `size` rows, or with all of them."""
        live = self.live()
        self.sample = self.data.sample(size, self.rng, self.certain)
        is_whole = self.sample is self.data
        self._sample_objective = None if is_whole else Objective.of(self.likelihood, self.sample, capacity)
        if not len(live):
            return
        before = self.lanes.value[live[0]]
        self.lanes.code[live] = Code.FRESH
        self.batch.run(self.objective, live, 0, -1.0, width)
        # Retired lanes keep their distance from the leader, so that all values stay comparable.
        if np.isfinite(shift := self.lanes.value[live[0]] - before):
            self.lanes.value[np.setdiff1d(np.arange(len(self.entries)), live)] += shift

    def retire(self, index: Any, status: str) -> None:
        for i in np.atleast_1d(index):
            self.entries[i].retired = status

    def revive(self) -> bool:
        """When no lane is left, bring back the best pruned one."""
        pruned = [
            i for i, entry in enumerate(self.entries) if entry.retired == "pruned" and entry.twin is None
        ]
        if pruned:
            best = max(pruned, key=self.values.__getitem__)
            self.entries[best].retired, self.lanes.code[best] = None, Code.FRESH
        return bool(pruned)

    def merge_twins(self) -> None:
        kept = None
        for i in self.live():
            if kept is not None and self.values[kept] - self.values[i] < self.closeness:
                self.entries[i] = replace(self.entries[i], retired="pruned", twin=kept)
            else:
                kept = i

    def prune_beyond_noise(self, keep: int) -> None:
        """Retire the lanes that trail the leader by more than the sample could be wrong."""
        self.merge_twins()
        live = self.live()
        self.retire(live[keep:], "pruned")
        if len(live) < 2:
            return
        weights, leading = self.sample.weights, self.row_logliks(live[0], self.sample)
        for i in live[1:keep]:
            differences = leading - self.row_logliks(i, self.sample)
            noise = np.linalg.norm(weights * (differences - np.average(differences, weights=weights)))
            if self.values[live[0]] - self.values[i] > SIGMAS * (noise + self.unit):
                self.retire(i, "pruned")

    def set_aside_spikes(self) -> None:
        """Only all the rows can show that a component is small."""
        if self.sample is not self.data:
            return
        checked, is_spike = np.inf, False
        for i in self.live():
            if checked - self.values[i] > 1e-3 * SAME_OPTIMUM:
                checked, is_spike = self.values[i], self.is_spike(self.lanes.theta[i])
            if is_spike:
                self.retire(i, "degenerate")

    def is_spike(self, theta: np.ndarray) -> bool:
        return self.likelihood.latent and bool(
            self.likelihood.spikes(self.likelihood.space.values_at(theta), self.data)
        )

    def agreeing(self, lane: int) -> list[int]:
        """The lanes that reached the same optimum as this one, itself included."""
        values, rows = self.values, self.entries[lane].rows

        def agrees(i: int) -> bool:
            entry = self.entries[i]
            if entry.twin is not None:
                return agrees(entry.twin)
            return i == lane or (
                entry.retired is None
                and entry.rows == rows
                and abs(values[i] - values[lane]) < self.closeness
            )

        return [i for i in range(len(self.entries)) if agrees(i)]

    def model_of(self, lane: int) -> Likelihood:
        return self.likelihood.centred() if self.batch.careful[lane] else self.likelihood

    def row_logliks(self, lane: int, data: Dataset) -> np.ndarray:
        return row_logliks(
            self.model_of(lane), self.likelihood.space.values_at(self.lanes.theta[lane]), data.columns
        )

    def report(self) -> None:
        if self.progress.wanted:
            running = np.flatnonzero(self.lanes.code <= Code.RUNNING)
            busy = {self.entries[i].start for i in running if self.entries[i].retired is None}
            self.progress.show(self.n_starts - len(busy), self.settings.restarts or self.n_starts, self.stage)

    def _retire_failures(self, index: np.ndarray) -> None:
        codes = self.lanes.code[index]
        self.retire(
            index[codes == Code.COLLAPSED], "degenerate" if self.likelihood.latent else "not_converged"
        )
        self.retire(index[codes == Code.NON_FINITE], "not_converged")

    def _prune_slow(self, running: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Retire lanes that, at many times their recent pace, would not catch a start that has finished."""
        finished = [i for i in self.live() if self.lanes.code[i] == Code.CONVERGED]
        leader = next(
            (i for i in finished if self.sample is not self.data or not self.is_spike(self.lanes.theta[i])),
            None,
        )
        if leader is None:
            return running
        values = self.values
        is_behind = (
            values[leader] - values[running] > 20 * (values[running] - before[running]) + 5 * self.unit
        )
        self.retire(running[is_behind], "pruned")
        return running[~is_behind]
