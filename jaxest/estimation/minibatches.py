"""`batch_size=`: the random rows that an optax optimiser steps on, and when it has got as far as their noise allows.

The host deals a deck of batches at a time from all the rows, so a step costs a batch wherever those are kept.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import cells_in_row, stacked_rows, without_room
from jaxest.data.sizes import SMALLEST_CHUNK
from jaxest.data.streamed import Stream, Streamed
from jaxest.estimation.objective import Objective
from jaxest.numerics.trees import Array, power_of_two, pytree, take
from jaxest.solvers.driver import Batch
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.lane import Code

DECK_CELLS, LONGEST_DECK = 2**22, 1024  # and batches
MONITORED = 8192  # rows
FEWEST_STEPS = 256
LEVEL = 1e-4  # a gain per observation, over the last third or more of a lane's steps


@pytree
class Deck:
    """An objective for each of some batches, which have one shape and stand for all the rows."""

    first: Objective
    columns: Any  # with a leading axis over the batches

    @property
    def lanes(self) -> int:
        return self.first.lanes

    @property
    def n_rows(self) -> int:
        return self.first.n_rows

    def careful(self) -> "Deck":
        return replace(self, first=self.first.careful())

    def for_lanes(self, lanes: int) -> "Deck":
        return replace(self, first=self.first.for_lanes(lanes))

    def log_prior(self, theta: Array) -> Array:
        return self.first.log_prior(theta)

    def at(self, step: Array) -> Objective:
        columns = jax.tree.map(lambda column: column[step % len(column)], self.columns)
        return replace(self.first, rows=self.first.rows._replace(columns=columns))


class Minibatches:
    def __init__(self, objective_on: Callable[[Dataset], Objective], data: Dataset, size: int, seed: int) -> None:
        self.objective_on, self.data, self.size, self.seed = objective_on, data, size, seed
        cells = max(size, SMALLEST_CHUNK) * cells_in_row(data.digest().columns)
        self.length = min(power_of_two(DECK_CELLS / 2 / cells), LONGEST_DECK)
        self.marks: dict[int, tuple[int, float]] = {}  # each lane's iteration and value when it was last monitored
        self._dealt: tuple[int, Deck] | None = None
        self._read: tuple[int, Dataset, np.ndarray | None] | None = None

    @cached_property
    def monitor(self) -> Objective:
        """On one sample, by which coordinates are scaled and progress is judged."""
        return self.objective_on(self.data.sample(MONITORED, np.random.default_rng(self.seed)))

    def run(self, batch: Batch, index: np.ndarray, until: int, tol: float, width: int) -> None:
        """As `batch.run`. Lanes that have stopped gaining stall, and are left to the finish on all the rows."""
        lanes, end = batch.lanes, -1
        while end < until and len(index := index[lanes.code[index] <= Code.RUNNING]):
            number = int(lanes.n_iter[index].min()) // self.length
            end = min((number + 1) * self.length, until)
            batch.run(self._deck(number), index, end, tol, width)
        for i in index[lanes.code[index] == Code.RUNNING] if tol >= 0 else ():
            step, before = self.marks.get(i, (0, -np.inf))
            if lanes.n_iter[i] >= max(1.5 * step, FEWEST_STEPS // 2):
                self.marks[i] = lanes.n_iter[i], (value := values_at(self.monitor, lanes.theta[i, None])[0])
                if value <= before + LEVEL * self.data.n_obs:
                    lanes.code[i] = Code.STALLED

    def _deck(self, number: int) -> Deck:
        if self._dealt is None or self._dealt[0] != number:
            columns = self._draw(number)
            first = self.objective_on(Dataset(take(columns, 0), np.full(self.size, self.data.n_obs / self.size)))
            first = replace(first, rows=without_room(first.rows))
            self._dealt = number, Deck(first, jax.device_put(stacked_rows(columns, None, first.rows).columns))
        return self._dealt[1]

    def _draw(self, number: int) -> Any:
        """Rows with replacement, in proportion to their counts."""
        data, ends = self._drawn_from(number)
        rng, shape = np.random.default_rng([self.seed, 1, number]), (self.length, self.size)
        if ends is None:
            return take(data.columns, rng.integers(len(data), size=shape))
        return take(data.columns, np.searchsorted(ends, ends[-1] * rng.random(shape)))

    def _drawn_from(self, number: int) -> tuple[Dataset, np.ndarray | None]:
        """Rows in memory, with the running total of any counts."""
        data, dealt, turn = self.data, self.length * self.size, 0
        if isinstance(data, Streamed):
            # Where scattered rows cost a pass, they serve until the steps have used a pass's worth.
            is_costly = data.stream.readable.source.is_sequential
            turn, dealt = (
                (number * dealt // len(data), max(dealt, data.largest_sample)) if is_costly else (number, dealt)
            )
        if self._read is None or self._read[0] != turn:
            if isinstance(data, Streamed):
                data = _scattered(data.stream, max(dealt, MONITORED), np.random.default_rng([self.seed, 2, turn]))
            self._read = turn, data, None if data.counts is None else np.cumsum(data.counts)
        return self._read[1:]


def _scattered(stream: Stream, size: int, rng: np.random.Generator) -> Dataset:
    positions = np.sort(rng.choice(stream.n_read, min(size, stream.n_read), replace=False))
    data = stream.readable.take(positions).data
    return data if len(data) else stream.pool  # nearly every row is left out
