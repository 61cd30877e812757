"""Many data sets of one layout as lanes of one batch. Bootstrap replicates and `fit_many` both run this way."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxest.estimation.objective import Objective
from jaxest.numerics.trees import Array, pytree, take
from jaxest.solvers.driver import Batch
from jaxest.solvers.lane import Lane, SteppedSolver

_ONE_AT_A_TIME = threading.Lock()  # batched LAPACK calls that run at once can deadlock; see `numerics.linalg`


class Own(NamedTuple):
    """What each data set has of its own, with a leading axis over them. What is None, they share."""

    columns: Any
    weights: Array | None
    likelihood: list[Array] | None = None  # its leaves, which hold the location and scale of its coordinates

    def objective(self, shared: Objective, i: Array) -> Objective:
        """That of one data set, under a trace."""
        mine, rows = take(self, i), shared.rows
        columns, weights = jax.tree.map(
            lambda own, common: common if own is None else own,
            (mine.columns, mine.weights),
            (rows.columns, rows.weights),
            is_leaf=lambda leaf: leaf is None,
        )
        likelihood = shared.likelihood
        if mine.likelihood is not None:
            likelihood = jax.tree.unflatten(jax.tree.structure(likelihood), mine.likelihood)
        return replace(shared, likelihood=likelihood, rows=rows._replace(columns=columns, weights=weights))


@pytree
class _OnOwnRows(SteppedSolver):
    """A lane's memory also holds the number of its data set, so regrouping lanes moves no rows."""

    solver: SteppedSolver
    own: Own
    has_history = False
    is_small = False  # whatever one data set's size

    def init(self, objective: Any, thetas: np.ndarray, sets: Any = None, **options: Any) -> Lane:
        lanes = self.solver.init(objective, thetas, **options)
        return lanes._replace(memory=(lanes.memory, sets))

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        memory, i = lane.memory
        lane = self.solver.step(self.own.objective(objective, i), lane._replace(memory=memory), tol)
        return lane._replace(memory=(lane.memory, i))


class Stack(NamedTuple):
    objective: Objective  # of what the data sets share
    own: Own  # on the device
    width: int  # lanes in one compiled batch

    def call(self, function: Callable[..., Array], *args: Any, calls_lapack: bool) -> np.ndarray:
        """On the host, a compiled `function(objective, own, *args)`."""
        with _ONE_AT_A_TIME if calls_lapack else nullcontext():
            return np.array(function(self.objective, self.own, *args))

    def climb(
        self,
        solver: SteppedSolver,
        sets: np.ndarray,
        thetas: np.ndarray,
        laps: list[int],
        tol: float,
        *,
        calls_lapack: bool = True,
        **options: Any,
    ) -> Lane:
        """A lane from each of `thetas`, on the data set that `sets` numbers, until the last of `laps` iterations."""
        batch = Batch(on_own := _OnOwnRows(solver, self.own), keeps_history=False)
        lanes = batch.add(on_own.init(self.objective, thetas, sets, **options))
        with _ONE_AT_A_TIME if calls_lapack else nullcontext():
            for until in laps:  # lanes are regrouped between laps, and those that asked for it get careful arithmetic
                batch.run(self.objective, lanes, until, tol, self.width)
        return cast(Lane, batch.lanes._replace(memory=batch.lanes.memory[0]))
