"""A fit's starts as a race: on a sample of the rows at first, with those that fall behind retired."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows
from jaxest.estimation.chain_objective import ChainObjective, SummedChainObjective
from jaxest.estimation.linear_objective import LinearObjective
from jaxest.estimation.minibatches import Minibatches
from jaxest.estimation.numerical_em import NumericalEmObjective
from jaxest.estimation.objective import Objective, SummedObjective, row_logliks, worst_rows
from jaxest.estimation.own_em import OwnEmObjective
from jaxest.estimation.settings import MOST_ITERATIONS, Settings
from jaxest.estimation.summarised import SummarisedObjective
from jaxest.estimation.verdict import Verdict
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.trees import Params, put, take
from jaxest.solvers.driver import Batch
from jaxest.solvers.evaluate import value_at
from jaxest.solvers.first_order import FirstOrder, Stochastic
from jaxest.solvers.journal import remembered
from jaxest.solvers.lane import Code, Lane, Solver
from jaxest.solvers.progress import Progress

LAP = 8  # iterations, at the least; after each lap, lanes are pruned and regrouped
SAME_OPTIMUM = 0.01  # in log-likelihood
SIGMAS = 3.0  # how far behind, in sampling errors, a start may be and stay in
# A lane is dropped if this many more laps like its last would leave it behind: on all rows, and on a sample.
PACE = (20, 5)
WORTH_SUMMARISING = 8192  # rows
RESIDENT = 2**16  # rows that stand for streamed ones


def objective_of(likelihood: Likelihood, data: Dataset, capacity: int = 0) -> Objective:
    """The fastest kind that the likelihood has declared itself fit for."""
    declared: list[tuple[bool, type[Objective]]] = [
        (likelihood.sequential, SummedChainObjective if likelihood.summed else ChainObjective),
        (likelihood.summed, SummedObjective),
        (likelihood.latent, NumericalEmObjective),
        (likelihood.linear, LinearObjective),
        (likelihood.has_own_steps, OwnEmObjective),
    ]
    kind = next((kind for is_fit, kind in declared if is_fit), Objective)
    return kind(likelihood, likelihood.arranged(data).to_rows(capacity=capacity), np.float64(data.n_obs))


@dataclass
class Entry:
    """What is known of a lane beyond its solver's state."""

    start: int  # several lanes may climb from one start
    kind: str
    rows: int = 0  # that it last ran on
    retired: str | None = None  # the status that it left with
    twin: int | None = None  # a lane that reached the same optimum, and went on in its place
    verdict: Verdict | None = None  # on the current rows


class Race:
    def __init__(self, likelihood: Likelihood, data: Dataset, settings: Settings, progress: Progress) -> None:
        self.minibatches: Minibatches | None = None
        if settings.batch_size and settings.batch_size < len(data):
            self.minibatches = Minibatches(partial(objective_of, likelihood), data, settings.batch_size, settings.seed)
            settings = replace(settings, solver=Stochastic(cast(FirstOrder, settings.solver).optimiser))
        self.likelihood, self.data, self.settings, self.progress = likelihood, data, settings, progress
        self.rng = np.random.default_rng(settings.seed)
        # A cycle would keep the rows in memory until the next garbage collection.
        self.batch = Batch(settings.solver, partial(Race.report, weakref.proxy(self)))
        if settings.prunes and likelihood.latent:
            self.batch.has_collapsed = partial(Race.is_spike, weakref.proxy(self))
        self.entries: list[Entry] = []
        self.sample = data
        self.certain = np.zeros(0, int)  # rows that every sample must include
        self.spike_test: Callable[[np.ndarray], bool] | None = None  # for a model that cannot name its own spikes
        self.saved: list[tuple[np.ndarray, int, str]] = []  # a checkpoint's lanes, to replace the next starts
        self._sample_objective: Objective | None = None
        self._spikes: dict[bytes, bool] = {}  # by point, since each wave asks about all the earlier ones
        self.report()

    @cached_property
    def whole(self) -> Objective:
        objective = objective_of(self.likelihood, self.data)
        is_summable = self.likelihood.summed and not (self.likelihood.latent or self.likelihood.has_gaps)
        is_summable &= len(self.data) > WORTH_SUMMARISING
        return SummarisedObjective.of(cast(SummedObjective, objective)) if is_summable else objective

    @property
    def objective(self) -> Objective:
        return self._sample_objective or self.whole

    @property
    def tuning(self) -> Objective:
        """What the solver takes its scales from."""
        return self.minibatches.monitor if self.minibatches else self.objective

    @property
    def on_sample(self) -> bool:
        return self.sample is not self.data

    @property
    def lanes(self) -> Lane:
        return self.batch.lanes

    @property
    def values(self) -> np.ndarray:
        return np.where(np.isfinite(self.lanes.value), self.lanes.value, -np.inf)

    @property
    def n_starts(self) -> int:
        return max((entry.start + 1 for entry in self.entries), default=0)

    @property
    def unit(self) -> float:
        """How many times a sample's weights inflate differences in its own log-likelihood."""
        return self.data.n_obs / len(self.sample) if self.on_sample else 1.0

    @property
    def closeness(self) -> float:
        """Lanes this close in value are taken to be at the same optimum."""
        return SAME_OPTIMUM * (30 * self.unit if self.on_sample else 1)

    def live(self) -> np.ndarray:
        """The lanes not retired, best first."""
        index = np.array([i for i, entry in enumerate(self.entries) if entry.retired is None], int)
        return index[np.argsort(-self.values[index], kind="stable")] if len(index) else index

    def enter(self, thetas: np.ndarray, kinds: list[str], start: int | None = None, **options: Any) -> np.ndarray:
        """Add lanes: each a start of its own, unless all climb from the existing `start`."""
        first, thetas, kinds, done = self.n_starts, thetas.copy(), list(kinds), np.zeros(len(thetas), int)
        for i in range(min(len(thetas), len(self.saved)) if start is None else 0):
            thetas[i], done[i], kinds[i] = self.saved.pop(0)
        lanes = self.settings.solver.init(self.tuning, thetas, **options)._replace(n_iter=done)
        self.entries += [Entry(first + i if start is None else start, kind) for i, kind in enumerate(kinds)]
        return self.batch.add(lanes)

    def climb(self, index: np.ndarray, tol: float, width: int, most: int | None = None, prunes: bool = True) -> None:
        """Run lanes until they stop, or for about `most` more iterations. Those that had converged go on to `tol`."""
        if not len(index):
            return
        lanes, cap = self.lanes, self.settings.max_iter
        lanes.code[index[(lanes.code[index] == Code.CONVERGED) & (lanes.gain[index] > tol)]] = Code.RUNNING
        for i in index:
            self.entries[i].rows = len(self.sample)
        cap = cap if most is None else min(cap, int(lanes.n_iter[index].max()) + most)
        until = first = int(lanes.n_iter[index].min())
        run = partial(self.minibatches.run, self.batch) if self.minibatches else partial(self.batch.run, self.objective)
        moving = index[lanes.code[index] <= Code.RUNNING]
        while len(index):
            done = lanes.n_iter.copy()
            before = np.where(lanes.code == Code.FRESH, -np.inf, self.values)
            until += max(LAP, (until - first) // 2) if self.settings.prunes else max(2 * LAP, until - first)
            run(index, min(until, cap), -1.0 if self.settings.runs_out else tol, width)
            self._retire_failures(index)
            index = index[(lanes.code[index] == Code.RUNNING) & (lanes.n_iter[index] < cap)]
            if len(index) and prunes and self.settings.prunes:
                index = self._prune_slow(index, np.where(lanes.n_iter > done, before, -np.inf))
            if len(index):
                put(lanes, index, self.settings.solver.retune(self.tuning, take(lanes, index)))
        for i in moving if self.minibatches else ():  # a batch's value is too noisy to rank lanes by
            lanes.value[i] = value_at(self.objective, lanes.theta[i])

    def move_to(self, size: int, tol: float, width: int, most: int | None = None, capacity: int = 0) -> None:
        """Go on with a sample of `size` rows, or with all of them, and climb there."""
        live = self.live()
        self.sample = self.data if size == len(self.data) else self.data.sample(size, self.rng, self.certain)
        self._sample_objective = objective_of(self.likelihood, self.sample, capacity) if self.on_sample else None
        if not len(live):
            return
        before = self.lanes.value[live[0]]
        for i in live:
            self.lanes.code[i], self.entries[i].verdict, self.batch.careful[i] = Code.FRESH, None, False
        self.climb(live, tol, width, most)
        self._shift_retired(live, self.lanes.value[live[0]], before)

    def land(self, lane: int, verdict: Verdict) -> None:
        """Take the only live lane from its sample to a verdict that was reached on all the rows."""
        self._shift_retired(np.array([lane]), verdict.value, self.lanes.value[lane])
        self.sample, self._sample_objective, self.entries[lane].rows = self.data, None, len(self.data)

    def switch(self, method: str, solver: Solver) -> None:
        """Go on with another solver. Every lane must climb again."""
        cap = self.settings.max_iter if self.settings.is_capped else MOST_ITERATIONS
        self.settings = replace(self.settings, method=method, solver=solver, max_iter=cap)
        self.minibatches = None
        self.batch.switch(solver, self.objective)
        for entry in self.entries:
            entry.verdict = None

    def retire(self, index: Any, status: str) -> None:
        for i in np.atleast_1d(index):
            self.entries[i].retired = status

    def revive(self, index: Any) -> None:
        for i in np.atleast_1d(index):
            self.entries[i].retired, self.lanes.code[i] = None, Code.FRESH

    def prune_beyond_noise(self, keep: int) -> None:
        """Retire repeats of an optimum, and lanes that trail the leader by more than the sample could be wrong."""
        values = self.values
        distinct: list[int] = []
        for i in self.live():
            if distinct and values[distinct[-1]] - values[i] < self.closeness:
                self.entries[i].retired, self.entries[i].twin = "pruned", distinct[-1]
            else:
                distinct.append(i)
        self.retire(np.array(distinct[keep:], int), "pruned")
        if len(distinct) < 2:
            return
        sample, rows = self.resident()
        weights, leading = sample.weights, self.row_logliks(distinct[0], rows)
        for i in distinct[1:keep]:
            differences = leading - self.row_logliks(i, rows)
            noise = np.linalg.norm(weights * (differences - np.average(differences, weights=weights)))
            noise *= np.sqrt(len(sample) / len(self.sample))
            if values[distinct[0]] - values[i] > SIGMAS * (noise + self.unit):
                self.retire(i, "pruned")

    def set_aside_spikes(self) -> None:
        values, checked, is_spike = self.values, np.inf, False
        for i in self.live():
            if checked - values[i] > 0.1 * SAME_OPTIMUM:
                checked, is_spike = values[i], self.is_spike(self.lanes.theta[i])
            if is_spike:
                self.retire(i, "degenerate")

    def is_spike(self, theta: np.ndarray) -> bool:
        """Only all the rows can show that a component is small, so on a sample nothing is one."""
        if self.spike_test:
            return self.spike_test(theta)
        if self.on_sample or not self.likelihood.latent:
            return False
        if (key := theta.tobytes()) not in self._spikes:
            self._spikes[key] = bool(
                self.likelihood.spikes(self.likelihood.space.values_at(theta), self.data.outline())
            )
        return self._spikes[key]

    def stand_in(self, lane: int) -> int:
        """The lane itself, or the one that went on in its place."""
        while (twin := self.entries[lane].twin) is not None:
            lane = twin
        return lane

    def agreeing(self, lane: int) -> list[int]:
        """The lanes that reached the same optimum as this one, itself included."""
        values = self.values
        same = {lane, *(i for i in self.live() if values[lane] - self.closeness < values[i])}
        return [i for i in range(len(self.entries)) if self.stand_in(i) in same]

    def model_of(self, lane: int) -> Any:
        return self.likelihood.centred() if self.batch.careful[lane] else self.likelihood

    def params_of(self, lane: int) -> Params:
        return self.likelihood.space.values_at(self.lanes.theta[lane])

    def row_logliks(self, lane: int, rows: Rows) -> np.ndarray:
        return row_logliks(self.model_of(lane), self.params_of(lane), rows)

    def resident(self) -> tuple[Dataset, Rows]:
        """The current rows, or a sample of them if they are too many to have a value each."""
        if self.objective.rows.feed is None:
            return self.sample, self.objective.rows
        sample = self.sample.sample(min(RESIDENT, len(self.sample) - 1), np.random.default_rng(self.settings.seed))
        return sample, sample.to_rows()

    def insist_on_worst(self, model: Likelihood, params: Params, count: int) -> None:
        """From now on, every sample includes the `count` rows that this fit explains worst."""
        worst = remembered(lambda: worst_rows(model, params, self.whole.rows, count), "worst", params, count)
        self.certain = np.union1d(self.certain, worst)

    def report(self) -> None:
        if self.progress.is_due:
            running = np.flatnonzero(self.lanes.code <= Code.RUNNING) if self.entries else np.zeros(0, int)
            busy = {self.entries[i].start for i in running if self.entries[i].retired is None}
            total = self.settings.restarts or max(self.n_starts, 1)
            self.progress.show(self.n_starts - len(busy), total, f"on {len(self.sample):,} rows")

    def _shift_retired(self, live: np.ndarray, after: float, before: float) -> None:
        """Retired lanes keep their distance from the old leader, so that all values stay comparable."""
        if np.isfinite(after) and np.isfinite(before):
            self.lanes.value[np.setdiff1d(np.arange(len(self.entries)), live)] += after - before

    def _retire_failures(self, index: np.ndarray) -> None:
        codes = self.lanes.code[index]
        self.retire(index[codes == Code.COLLAPSED], "degenerate" if self.likelihood.latent else "not_converged")
        self.retire(index[codes == Code.NON_FINITE], "not_converged")

    def _prune_slow(self, running: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Retire lanes too slow to catch one that has finished soundly, and return the others."""
        finished = (i for i in self.live() if self.lanes.code[i] == Code.CONVERGED)
        leader = next((i for i in finished if not self.is_spike(self.lanes.theta[i])), None)
        if leader is None:
            return running
        values = self.values
        reach = values[running] + PACE[self.on_sample] * (values[running] - before[running]) + 5 * self.unit
        self.retire(running[reach < values[leader]], "pruned")
        return running[reach >= values[leader]]
