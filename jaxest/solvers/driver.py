"""The one loop: the host drives rounds of jitted steps over a batch of lanes.

Between rounds the host is in charge, which gives progress and a prompt Ctrl-C. Rounds are timed,
but lanes are regrouped only at fixed iteration counts, so results do not depend on the clock.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxest.data.placement import AXIS, SHARED, SPLIT, Placement
from jaxest.numerics.precision import host_jit, is_small, jit
from jaxest.numerics.trees import Array, concatenate, power_of_two, put, select, take, to_host
from jaxest.solvers.journal import Run
from jaxest.solvers.lane import Code, HostSolver, Lane, Solver, SteppedSolver

LONGEST_ROUND = 64  # steps
ROUND_SECONDS = 0.2
FIRST_ROUND = 2  # steps; also every round's, where processes must agree and so cannot go by their clocks
FEW_ROWS = 2**14  # for each device; with no more, the devices share out the lanes instead
WIDER = 4  # times as many lanes may run at once on an accelerator
MOST_RECORDED = 100  # coordinates; beyond this the history keeps only the log-likelihood


class Trace(NamedTuple):
    """Lanes' states after each step."""

    moved: Array
    n_iter: Array
    value: Array
    loglik: Array
    theta: Array


class Batch:
    """Lanes on the host, and the history of their climbs."""

    def __init__(self, solver: Solver, on_round: Callable[[], None] = lambda: None, keeps_history: bool = True) -> None:
        self.solver, self.on_round, self.keeps_history = solver, on_round, keeps_history
        self.has_collapsed: Callable[[np.ndarray], bool] = lambda theta: False  # and so is not worth more care
        self.lanes: Any = None
        self.careful = np.zeros(0, bool)
        self.rounds: list[tuple[np.ndarray, int, Trace]] = []
        self._climbs: dict[int, Iterator[Lane]] = {}  # of a host solver, paused

    def __len__(self) -> int:
        return len(self.careful)

    def add(self, lanes: Lane) -> np.ndarray:
        self.lanes = lanes if self.lanes is None else concatenate([self.lanes, lanes])
        self.careful = np.append(self.careful, np.zeros(len(lanes.value), bool))
        return np.arange(len(self) - len(lanes.value), len(self))

    def run(self, objective: Any, index: np.ndarray, until: int, tol: float, width: int) -> None:
        """Step the lanes in `index`, `width` at a time, until each stops or has done `until` iterations."""
        if isinstance(self.solver, HostSolver):
            for lane in index:
                self._run_on_host(self.solver, objective, lane, until, tol)
            return
        for careful in (False, True):
            if not len(chosen := self._active(index[self.careful[index] == careful], until)):
                continue
            chosen = self.run_as(objective.careful() if careful else objective, chosen, until, tol, width)
            for i in chosen[self.lanes.code[chosen] == Code.IMPRECISE]:
                self.careful[i] = not self.has_collapsed(self.lanes.theta[i])
                self.lanes.code[i] = Code.FRESH if self.careful[i] else Code.COLLAPSED

    def run_as(self, objective: Any, index: np.ndarray, until: int, tol: float, width: int) -> np.ndarray:
        """As `run`, with this very objective for every lane. Returns those that were stepped."""
        index, place = self._active(index, until), _place(objective)
        if place.memory and width > 1:
            width = int(np.clip(power_of_two(len(index)), width, WIDER * width))
        is_few = place.count > 1 and not objective.rows.feed and objective.n_rows <= FEW_ROWS * place.count
        groups = place.count if is_few and objective.for_lanes(width).lanes > 1 else 1
        objective = objective.for_lanes(-(-width // groups))
        steps = LONGEST_ROUND if is_small(self.solver, objective) else FIRST_ROUND
        for start in range(0, len(index), size := groups * objective.lanes):
            steps = self._run_block(objective, index[start : start + size], until, tol, groups, steps)
        return index

    def switch(self, solver: Solver, objective: Any) -> None:
        """Go on from where the lanes are, with another solver."""
        self.solver, self._climbs = solver, {}
        self.lanes = solver.init(objective, self.lanes.theta)._replace(value=self.lanes.value, n_iter=self.lanes.n_iter)

    def history(self, lane: int) -> list[tuple[int, Trace]]:
        """One lane's steps, in pieces, each with the number of rows that it ran on."""
        pieces = []
        for block, n_rows, trace in self.rounds:
            for column in np.flatnonzero(block == lane):
                pieces.append((n_rows, take(trace, (trace.moved[:, column], column))))
        return pieces

    def _active(self, index: np.ndarray, until: int) -> np.ndarray:
        return index[_is_active(self.lanes, until)[index]]

    def _run_on_host(self, solver: HostSolver, objective: Any, i: int, until: int, tol: float) -> None:
        lanes, steps = self.lanes, []
        while _is_active(take(lanes._replace(memory=None), i), until):
            is_fresh = lanes.code[i] == Code.FRESH
            if is_fresh or i not in self._climbs:
                self._climbs[i] = solver.climb(objective, lanes.theta[i].copy(), tol)
            lane = next(self._climbs[i])._replace(n_iter=lanes.n_iter[i] + (not is_fresh))
            put(lanes if lane.memory else lanes._replace(memory=None), i, lane)
            if lane.code != Code.RUNNING:
                del self._climbs[i]
                lanes.code[i] = Code.RUNNING if tol < 0 and lane.code == Code.CONVERGED else lane.code
            steps.append(trace_of(objective, lane.n_iter, lane.value, lane.theta))
            self.on_round()
        if steps and self.keeps_history:
            self.rounds.append((np.array([i]), objective.n_rows, take(concatenate(steps), np.s_[:, None])))

    def _run_block(self, objective: Any, block: np.ndarray, until: int, tol: float, groups: int, steps: int) -> int:
        """Each of several `groups` of lanes has a device of its own. Takes and returns the length of a round."""
        lanes, place = take(self.lanes, block[np.arange(groups * objective.lanes) % len(block)]), _place(objective)
        lanes.code[len(block) :] = Code.STALLED  # padding
        run = Run(self, block, lanes, until, tol)  # which a checkpoint may have taken some or all of the way
        self.rounds += [(block, objective.n_rows, Trace(*trace)) for trace in run.traces]
        lanes, is_active = run.lanes, _is_active(run.lanes, until).any()
        run_round = _round_on_each if groups > 1 else _round
        while is_active:
            started = time.perf_counter()
            lanes, trace, done, is_active = run_round(self.solver, objective, lanes, steps, until, float(tol))
            if place.memory:  # one wait for all of them
                trace, done, is_active = jax.device_get((trace, done, is_active))
            if place.devices:  # lanes that were left on them would be of another type, and compile again
                lanes = jax.device_get(lanes)
            done, elapsed = int(done), time.perf_counter() - started
            if self.keeps_history:
                self.rounds.append((block, objective.n_rows, Trace(*(np.asarray(a)[:done].copy() for a in trace))))
            run.write(lanes, [trace for _, _, trace in self.rounds[-1:]])
            if not place.is_joint:
                steps = min(max(int(ROUND_SECONDS * done / elapsed), 1), LONGEST_ROUND)
            self.on_round()
        put(self.lanes, block, take(to_host(lanes), slice(len(block))))
        return steps


def trace_of(objective: Any, n_iter: int, value: float, theta: np.ndarray) -> Trace:
    """One step that the host took."""
    loglik = value - (float(_log_prior(objective, theta)) if objective.has_prior else 0.0)
    return Trace(*(np.array([part]) for part in (True, n_iter, value, loglik, theta[: _recorded(len(theta))])))


def _place(objective: Any) -> Placement:
    """Minibatches have no one set of rows."""
    return objective.rows.place if hasattr(objective, "rows") else Placement.current().alone


def _is_active(lanes: Lane, until: Array) -> Array:
    return (lanes.code == int(Code.FRESH)) | ((lanes.code == int(Code.RUNNING)) & (lanes.n_iter < until))


def _recorded(size: int) -> int:
    return size if size <= MOST_RECORDED else 0


@host_jit
def _log_prior(objective: Any, theta: Array) -> Array:
    return objective.log_prior(theta)


@jit
def _round_on_each(solver: SteppedSolver, objective: Any, lanes: Lane, *limits: Array) -> tuple[Any, ...]:
    """Each device has all the rows and some of the lanes, so none waits for another until the round ends."""
    place = objective.rows.place

    def of_own(lanes: Lane, solver: SteppedSolver, objective: Any, limits: Any) -> tuple[Any, ...]:
        objective = replace(objective, rows=objective.rows._replace(place=place.alone))
        lanes, trace, done, is_active = _steps(solver, objective, lanes, *limits)
        return lanes, trace, done[None], is_active[None]

    by_lane = (SPLIT, PartitionSpec(None, AXIS), SPLIT, SPLIT)
    on_each = place.on_each(of_own, (SPLIT, SHARED, SHARED, SHARED), by_lane)
    lanes, trace, done, is_active = on_each(lanes, solver, objective, limits)
    return lanes, trace, done.max(), is_active.any()


def _over_lanes(function: Callable[[Lane], Any], lanes: Lane) -> Any:
    """`vmap`, in less time to trace: it batches one flat program, or nothing if there is one lane."""
    if len(lanes.theta) == 1:
        return take(function(take(lanes, 0)), None)
    return jax.vmap(jax.jit(function))(lanes)


def _steps(
    solver: SteppedSolver, objective: Any, lanes: Lane, steps: Array, until: Array, tol: Array
) -> tuple[Lane, Trace, Array, Array]:
    width, size = lanes.theta.shape
    recorded = _recorded(size)

    def advance(lane: Lane) -> tuple[Lane, Trace]:
        moved = _is_active(lane, until)
        counted = lane.n_iter + (lane.code != int(Code.FRESH))
        lane = select(moved, solver.step(objective, lane, tol)._replace(n_iter=counted), lane)
        loglik = lane.value - objective.log_prior(lane.theta)
        return lane, Trace(moved, lane.n_iter, lane.value, loglik, lane.theta[:recorded])

    def body(carry: tuple[Lane, Trace, Array]) -> tuple[Lane, Trace, Array]:
        lanes, trace, i = carry
        lanes, latest = _over_lanes(advance, lanes)
        return (
            lanes,
            jax.tree.map(lambda a, row: jax.lax.dynamic_update_index_in_dim(a, row, i, 0), trace, latest),
            i + 1,
        )

    shape = (LONGEST_ROUND if solver.has_history else 1, width)
    empty = Trace(
        np.zeros(shape, bool), np.zeros(shape, int), np.zeros(shape), np.zeros(shape), jnp.zeros((*shape, recorded))
    )
    lanes, trace, done = jax.lax.while_loop(
        lambda carry: (carry[2] < steps) & _is_active(carry[0], until).any(), body, (lanes, empty, np.int64(0))
    )
    return lanes, trace, done, _is_active(lanes, until).any()


# A race over many starts takes enough steps to repay some optimising, however few the rows.
_of_one, _of_several = host_jit(_steps), host_jit(_steps, level=1)


def _round(solver: Solver, objective: Any, lanes: Lane, *limits: Array) -> tuple[Lane, Trace, Array, Array]:
    return (_of_one if len(lanes.theta) == 1 else _of_several)(solver, objective, lanes, *limits)
