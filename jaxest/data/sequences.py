"""Time steps that belong to sequences. On the host a row is a step; on the device it is a track of whole sequences."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.placement import Placement
from jaxest.data.rows import Rows, place_padded, unpadded
from jaxest.data.tracks import pack, track_length
from jaxest.numerics.trees import power_of_two, take

# Keys in a step. EMITTED holds the emission's own row, and TIME counts from the start of the sequence.
EMITTED, SEEN, SEQUENCE, TIME = "emitted", "seen", "sequence", "time"
# A track's steps also have these. One that neither goes on nor opens a sequence is padding, or begins a window.
GOES_ON, OPENS, WEIGHT, POSITION = "goes on", "opens", "weight", "position"
FEWEST_WHOLE, WINDOWS, SHORTEST_WINDOW, LONGEST_WINDOW = 16, 64, 32, 128  # in a sample


@dataclass(frozen=True)
class Sequences(Dataset):
    """The steps are in the user's order. Steps that are repeated belong to a copy of their sequence."""

    is_sample: bool = False  # of windows, which may begin in the middle of a sequence

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        codes, times = self.columns[SEQUENCE], self.columns[TIME]
        order, is_new = np.arange(len(codes)), np.diff(codes) != 0
        if not ((np.diff(codes) > 0) | (~is_new & (np.diff(times) > 0))).all():
            order = np.lexsort((times, codes))
            is_repeat = np.r_[False, (np.diff(codes[order]) == 0) & (np.diff(times[order]) == 0)]
            copies = np.arange(len(order)) - np.maximum.accumulate(np.arange(len(order)) * ~is_repeat)
            again = np.argsort(copies, kind="stable")
            order = order[again]
            is_new = (np.diff(codes[order]) != 0) | (np.diff(copies[again]) != 0)
        return order, np.diff(np.flatnonzero(np.r_[True, is_new, True]))

    @property
    def order(self) -> np.ndarray:
        """The steps, one sequence after another."""
        return self._sorted[0]

    @property
    def lengths(self) -> np.ndarray:
        return self._sorted[1]

    @property
    def ages(self) -> np.ndarray:
        """For each step in `order`, how many of its sequence come before it."""
        return np.arange(len(self)) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    @cached_property
    def emitted(self) -> Dataset:
        """The steps that have an observation, as the emission's rows."""
        return Dataset(self.columns[EMITTED], self.counts).keep(self.columns[SEEN] > 0)

    def to_rows(self, *, differentiable: bool = False, capacity: int = 0, **options: Any) -> Rows:
        """With a `capacity` in steps, samples of different sizes have one shape."""
        length = power_of_two(max(self.lengths.max(), LONGEST_WINDOW))
        rows = self._placed(self._positions(length, capacity)) if capacity else self._rows
        return rows._replace(used=None) if differentiable else rows

    def spread_over(self, n: int) -> Any:
        """The columns of one sequence of `n` steps: these, one sequence after another, and then again."""
        return take(self.columns, np.resize(self.order, n)) | {SEQUENCE: np.zeros(n, int), TIME: np.arange(n)}

    def is_cut_for(self, size: int) -> bool:
        """Whether a sample of this size would hold too few whole sequences."""
        return self.lengths.max() > size // FEWEST_WHOLE

    def sample(self, size: int, rng: np.random.Generator, certain: np.ndarray | None = None) -> "Sequences":
        """Windows of about `size` steps in all. Those with the most steps in `certain` are always included."""
        if size >= len(self.emitted):
            return self
        window = np.clip(size // WINDOWS, SHORTEST_WINDOW, LONGEST_WINDOW) if self.is_cut_for(size) else len(self)
        begins = self.ages % window == 0
        windows = np.empty(len(self), int)
        windows[self.order] = np.cumsum(begins) - 1
        seen = np.bincount(windows, self.columns[SEEN])
        count, useful = max(int(size / seen[seen > 0].mean()), 1), np.flatnonzero(seen)
        wanted = np.bincount(windows[[] if certain is None else certain], minlength=len(seen))[useful]
        sure = np.argsort(-wanted, kind="stable")[: min(count // 4, np.count_nonzero(wanted))]
        chosen = Dataset(useful, take(self.counts, self.order[begins][useful])).sample(count, rng, sure)
        weights = np.zeros(len(seen))
        weights[chosen.columns] = chosen.weights
        steps = self.order[weights[windows[self.order]] > 0]
        return Sequences(take(self.columns, steps) | {SEQUENCE: windows[steps]}, weights[windows[steps]], None, True)

    @cached_property
    def _copies(self) -> dict[Placement, Rows]:
        return {}

    @property
    def _rows(self) -> Rows:
        """Kept, since a search asks for them again at each check for a collapse."""
        if (where := Placement.for_rows()) not in self._copies:
            self._copies[where] = self._placed(self._positions(track_length(self.lengths), 0))
        return self._copies[where]

    def _positions(self, length: int, capacity: int) -> np.ndarray:
        """The step at each place of each track, and -1 for padding."""
        places = np.repeat(pack(self.lengths, length), self.lengths) + self.ages
        positions = np.full(power_of_two(max(places.max() + 1, capacity) / length) * length, -1)
        positions[places] = self.order
        return positions.reshape(-1, length)

    def _placed(self, positions: np.ndarray) -> Rows:
        is_real, goes_on = positions >= 0, np.zeros(len(self), bool)
        goes_on[self.order] = self.ages > 0
        opens = self.columns[TIME] == 0 if self.is_sample else ~goes_on
        own = {SEEN: self.columns[SEEN] > 0, GOES_ON: goes_on, OPENS: opens, WEIGHT: self.weights}
        columns = take(self.columns, positions) | {key: values[positions] * is_real for key, values in own.items()}
        is_used = is_real.any(axis=1)
        return place_padded(columns | {POSITION: positions}, 1.0 * is_used, int(is_used.sum()))


def stacked_tracks(columns: Any, weights: np.ndarray | None, like: Rows) -> Rows:
    """As `stacked_rows`, for steps that are packed as `like` is."""
    positions = np.asarray(like.columns[POSITION])
    packed = dict.fromkeys(like.columns) | jax.tree.map(lambda values: values[:, positions], columns)
    packed[WEIGHT] = None if weights is None else weights[:, positions] * (positions >= 0)
    return Rows(packed, None, None)


def in_step_order(values: Any, rows: Rows) -> Any:
    """On the host: values for each place of each track, as values for each of the user's steps."""
    positions = unpadded(rows.columns[POSITION], rows).ravel()
    places = np.empty(positions.max() + 1, int)
    places[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    return jax.tree.map(lambda leaf: np.asarray(leaf).reshape(-1, *leaf.shape[2:])[places], values)
