"""Checked columns on the host, with their counts: what is subsampled and then placed on the device."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxest.data.rows import Rows, n_rows, to_rows, widen
from jaxest.numerics.trees import take

GLANCE = 4096  # rows that are enough to tell the data's location and scale


@dataclass(frozen=True)
class Dataset:
    columns: Any  # a pytree of NumPy arrays, rows first
    counts: np.ndarray | None = None
    kept: np.ndarray | None = None  # which of the user's rows these are, if some were left out

    def __len__(self) -> int:
        return n_rows(self.columns)

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.counts is None else self.counts

    @property
    def n_obs(self) -> float:
        return len(self) if self.counts is None else float(self.counts.sum())

    @property
    def largest_sample(self) -> int:
        return len(self)

    def digest(self) -> "Dataset":
        """Rows in memory that include every label, extreme and pattern of gaps: here, all of them."""
        return self

    def outline(self) -> "Dataset":
        """These data, for code that sums over them and looks at `columns` only for what `digest` can tell."""
        return self

    def unchanged(self) -> AbstractContextManager[None]:
        """Around any reading after the fit. Data that were too large to copy are refused if they have changed."""
        return nullcontext()

    def plain_errors(self) -> AbstractContextManager[None]:
        """Around compiled code that may read from a source, and would hide the type of an error in that."""
        return nullcontext()

    def to_rows(self, **options: Any) -> Rows:
        return to_rows(self.columns, self.counts, **options)

    def keep(self, mask: np.ndarray | None = None) -> "Dataset":
        """The rows in `mask` whose count is not 0."""
        if self.counts is not None:
            mask = self.counts > 0 if mask is None else mask & (self.counts > 0)
        if mask is None or mask.all():
            return self
        return Dataset(take(self.columns, mask), take(self.counts, mask), mask)

    def glance(self, size: int = GLANCE) -> "Dataset":
        """Up to `size` evenly spaced rows, as floats."""
        every = slice(None, None, -(-len(self) // size))
        return Dataset(widen(take(self.columns, every)), take(self.counts, every))

    def spread_over(self, n: int) -> Any:
        """The columns of `n` rows: these in order, each as often as its count, and then again."""
        ends = np.cumsum(self.weights)
        return take(self.columns, np.searchsorted(ends, (np.arange(n) + 0.5) % ends[-1]))

    def merge_repeats(self) -> "Dataset":
        """Each distinct row once, with its total count."""
        keys, structure = jax.tree.flatten(self.columns)
        if any(key.ndim > 1 for key in keys):
            keys = [_row_numbers(keys)]
        elif len(keys) == 1 and _are_positions(keys[0]):  # counting is quicker than sorting
            totals = np.bincount(keys[0].astype(np.intp, copy=False), self.counts)
            seen = np.flatnonzero(totals)
            return Dataset(jax.tree.unflatten(structure, [seen.astype(keys[0].dtype)]), totals[seen].astype(float))
        order = np.lexsort(keys) if len(keys) > 1 else np.argsort(keys[0])
        differs = np.any([column[1:] != column[:-1] for column in take(keys, order)], axis=0)
        first = np.flatnonzero(np.r_[True, differs])
        return Dataset(take(self.columns, order[first]), np.add.reduceat(self.weights[order], first))

    def sample(self, size: int, rng: np.random.Generator, certain: np.ndarray | None = None) -> "Dataset":
        """At most `size` rows, weighted so that their sums estimate the whole data's.

        The rows in `certain` are always included, each standing only for itself.
        """
        if size >= len(self):
            return self
        certain = np.zeros(0, int) if certain is None else np.unique(certain)
        drawn = size - len(certain)
        if self.counts is None:
            # One from each of equal stretches of the other rows, which needs no pass over them.
            edges = np.arange(drawn + 1) * (len(self) - len(certain)) // max(drawn, 1)
            ranks = rng.integers(edges[:-1], edges[1:])
            others = ranks + np.searchsorted(certain - np.arange(len(certain)), ranks, "right")
            share, own = np.diff(edges).astype(float), np.ones(len(certain))
        else:
            # In proportion to the counts, or a few heavy rows would be missed.
            picks = rng.choice(len(self), drawn, p=self.counts / self.counts.sum())
            others, times = np.unique(picks[~np.isin(picks, certain)], return_counts=True)
            share, own = times.astype(float), self.counts[certain]
        weights = np.r_[own, share * (self.n_obs - own.sum()) / max(share.sum(), 1)]
        return Dataset(take(self.columns, np.r_[certain, others]), weights)

    def distinct_rows(self, enough: int) -> int:
        """The number of distinct rows, counted no further than `enough`."""
        seen: set[bytes] = set()
        start, size = 0, 2 * enough
        while start < len(self) and len(seen) < enough:
            block = jax.tree.leaves(take(self.columns, slice(start, start + size)))
            cells = np.column_stack([column.reshape(len(column), -1) for column in block]) + 0.0
            changes = np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)]
            seen.update(row.tobytes() for row in np.unique(cells[changes], axis=0))
            start, size = start + size, min(4 * size, max(2**16, size))
        return min(len(seen), enough)


def as_count(total: float) -> float:
    """An integer, if only rounding keeps it from being one."""
    return round(total) if abs(total - round(total)) <= 1e-12 * total else total


def _are_positions(values: np.ndarray) -> bool:
    is_within = values.min() >= 0 and values.max() < len(values)
    return bool(is_within and (values.dtype.kind != "f" or (values == np.floor(values)).all()))


def _row_numbers(columns: list[np.ndarray]) -> np.ndarray:
    """Equal for equal rows, with NaN as a value like any other."""
    import pandas as pd

    numbers, most = np.zeros(len(columns[0]), np.int64), 1
    for cells in (cells for column in columns for cells in column.reshape(len(column), -1).T):
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        if most * len(distinct) >= 2**63:
            numbers, most = pd.factorize(numbers)[0], len(numbers)
        numbers, most = numbers * len(distinct) + codes, most * len(distinct)
    return numbers
