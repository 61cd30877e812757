"""The course of a NUTS run: where chains start, how long they warm up, and when they sample again."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxest.bayes.diagnostics import diagnose
from jaxest.bayes.nuts import ROUND, UNKNOWN, Chain, Iteration, Metric, advance, averaged_steps, new_tuner
from jaxest.bayes.peaks import Peaks
from jaxest.bayes.points import Points, listed_names, values_of
from jaxest.bayes.scatter import upper_root
from jaxest.bayes.target import Target, on_statistics
from jaxest.bayes.whitening import DENSE, correction, is_slight
from jaxest.errors import ModelError
from jaxest.estimation.objective import Objective
from jaxest.estimation.problem import Problem
from jaxest.estimation.summarised import SummarisedObjective
from jaxest.numerics.threads import in_threads
from jaxest.numerics.trees import concatenate, take, to_host
from jaxest.solvers.progress import Progress

# Iterations after each of which the metric is estimated anew. Warm-up ends early once that changes little.
WINDOWS, LAST_WINDOW = np.array([50, 50, 100, 200, 500]), 60
FEWEST_WINDOWS = 4  # without a peak to start from
ACCEPTANCES = (0.8, 0.95, 0.99)  # each is tried if the one before diverges
OVERDISPERSION = 1.5
WORTH_THREADS = 256  # rows
ROWS_IN_A_ROUND = 2e6  # so that a round on large data is short


class Plan(NamedTuple):
    chains: int
    draws: int
    warmup: int | None
    target_accept: float | None


def _target(peaks: Peaks, plan: Plan) -> Target:
    objective = on_statistics(peaks)
    in_pairs = _is_heavy(objective) and plan.chains % 2 == 0
    return Target.of(replace(objective.for_lanes(2 if in_pairs else plan.chains), is_light=True))


def _is_heavy(objective: Objective) -> bool:
    """Whether batches of chains gain from a thread each. XLA runs one mostly on one core."""
    rows = objective.rows
    is_on_one_cpu = not (rows.place.memory or rows.place.devices or rows.feed) and objective.likelihood.takes_lanes
    return is_on_one_cpu and not isinstance(objective, SummarisedObjective) and objective.n_rows >= WORTH_THREADS


def sample(problem: Problem, peaks: Peaks, plan: Plan, rng: np.random.Generator, bar: Progress) -> Points:
    target = _target(peaks, plan)
    run = _Run(target, peaks, plan, rng, bar)
    acceptances = ACCEPTANCES if plan.target_accept is None else (plan.target_accept,)
    run.warm_up(acceptances[0])
    for acceptance in acceptances:
        run.settle(acceptance)
        if seen := run.draw(may_give_up=acceptance != acceptances[-1]):
            break
    assert seen
    seen = jax.tree.map(lambda part: part.swapaxes(0, 1), seen)
    thetas = target.completed(run.metric.position(seen.z.reshape(-1, seen.z.shape[-1])), rng)
    likelihood = peaks.objective.likelihood
    reference = peaks.thetas[0] if peaks.is_regular else thetas[seen.potential.argmin()]
    values = values_of(problem, likelihood, thetas, reference)
    return Points(values, None, listed_names(likelihood), None, diagnose(problem, values, seen, len(peaks.thetas)))


class _Run:
    def __init__(self, target: Target, peaks: Peaks, plan: Plan, rng: np.random.Generator, bar: Progress) -> None:
        self.target, self.plan, self.bar, self.has_peak = target, plan, bar, peaks.is_regular
        scale = 1.0 if plan.warmup is None else plan.warmup / (WINDOWS.sum() + LAST_WINDOW)
        self.windows = (scale * WINDOWS).astype(int)
        self.last_window = LAST_WINDOW if plan.warmup is None else plan.warmup - self.windows.sum()
        self.round = int(np.clip(ROWS_IN_A_ROUND / peaks.objective.n_rows, 1, ROUND))
        self.done = self.kept = 0
        own = list(target.continuous)
        root = np.eye(min(len(own), DENSE)) if peaks.root is None else upper_root(peaks.root[own].T).T
        self.metric = Metric(peaks.thetas[0, own], root if len(own) <= DENSE else peaks.errors[own])
        offsets = np.resize(peaks.thetas[:, own] - self.metric.center, (plan.chains, len(own)))
        self._start(offsets / self.metric.root if len(own) > DENSE else np.linalg.solve(root, offsets.T).T, rng)

    def _start(self, centres: np.ndarray, rng: np.random.Generator) -> None:
        """Spread about the peaks, or nearer to them where the density ends or falls off a cliff."""
        n, size = centres.shape
        steps, keys = np.full(n, (1.0 if self.has_peak else 0.1) / size**0.25), rng.integers(2**32, size=(n, 2))

        def evaluated(z: np.ndarray) -> Chain:
            blank = Chain(z, np.full(n, UNKNOWN), 0 * z, steps, new_tuner(steps), keys.astype(np.uint32))
            return self._advance(blank, 0, 1, 0.0)[0]

        highest = np.minimum(evaluated(centres).potential + 20 * size + 100, UNKNOWN)
        starts, is_far = centres.copy(), np.ones(n, bool)
        for shrunk in OVERDISPERSION * 0.7 ** np.arange(80):
            starts[is_far] = (centres + shrunk * rng.normal(size=centres.shape))[is_far]
            self.chains = evaluated(starts)
            if not (is_far := self.chains.potential >= highest).any():
                return
        raise ModelError("The log posterior or its gradient is not finite near its peak. Give another `init`.")

    def warm_up(self, acceptance: float) -> None:
        fewest = len(WINDOWS) if self.plan.warmup is not None else 1 if self.has_peak else FEWEST_WINDOWS
        for n_done, length in enumerate(self.windows, 1):
            if not length:
                continue
            seen = take(self._iterate(length, acceptance), slice(length // 5, None))
            change = correction(seen.z, seen.gradient, self.metric.root.ndim == 2)
            is_settled = is_slight(change)
            if not (is_settled and n_done == 1):  # the peak's own curvature has no noise
                self._rewhiten(change)
            if is_settled and n_done >= fewest:
                return

    def settle(self, acceptance: float) -> None:
        """Tune the steps for the metric as it stands, and then hold them."""
        if self.last_window:
            self.chains = self.chains._replace(tuner=new_tuner(self.chains.step))
            self._iterate(self.last_window * (1 if acceptance <= ACCEPTANCES[0] else 2), acceptance)
            self.chains = self.chains._replace(step=averaged_steps(self.chains))

    def draw(self, may_give_up: bool) -> Iteration | None:
        blocks = []
        for start in range(0, self.plan.draws, ROUND):
            self.kept = start
            blocks.append(self._iterate(min(ROUND, self.plan.draws - start), 0.0)._replace(gradient=None))
            if may_give_up and blocks[-1].diverging.any():
                return None
        return concatenate(blocks)

    def _rewhiten(self, change: np.ndarray) -> None:
        chains, root = self.chains, self.metric.root
        center = self.metric.position(chains.z.mean(axis=0))
        z = chains.z - chains.z.mean(axis=0)
        z, root = (z / change, root * change) if root.ndim == 1 else (np.linalg.solve(change, z.T).T, root @ change)
        steps = np.full(len(z), 0.5 / z.shape[1] ** 0.25)
        gradient = Metric(center, change).slope(chains.gradient)
        self.metric = Metric(center, root)
        self.chains = chains._replace(z=z, gradient=gradient, step=steps, tuner=new_tuner(steps))

    def _advance(self, chains: Chain, first: int, count: int, acceptance: float) -> tuple[Chain, Iteration]:
        def of_batch(start: int) -> tuple[Chain, Iteration]:
            own = take(chains, slice(start, start + width))
            return to_host(advance(self.target, self.metric, own, first, count, acceptance))

        width = self.target.objective.lanes if _is_heavy(self.target.objective) else self.plan.chains
        each = in_threads if first else map  # the first call compiles
        moved, seen = zip(*each(of_batch, range(0, self.plan.chains, width)), strict=True)
        return concatenate(list(moved)), jax.tree.map(lambda *parts: np.hstack(parts), *seen)

    def _iterate(self, count: int, acceptance: float) -> Iteration:
        parts = []
        for start in range(0, count, self.round):
            length = min(self.round, int(count) - start)
            self.chains, seen = self._advance(self.chains, self.done + 1, length, acceptance)
            parts.append(take(seen, slice(length)))
            self.done += length
            if self.bar.is_due:
                self.bar.show(self.kept, self.plan.draws, "warming up" if acceptance else "sampling")
        return concatenate(parts)
