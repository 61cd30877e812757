"""The few rows that show all that a model learns from a whole data set: its labels, extremes and gaps."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jaxest.data.table import Table, cells_of, numeric
from jaxest.errors import DataError

MOST_VALUES = 10_001  # of one column: more than it may have levels
MOST_CODES = 1024  # of a column that a model has read, whose labels are already known
MOST_PATTERNS = 256  # of each number of missing cells: more than a normal distribution tabulates


class Witnesses:
    def __init__(self) -> None:
        self._least: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}  # values by column, and their rows
        self._firsts: dict[Hashable, dict[Any, int]] = defaultdict(dict)  # the row in which each value first occurs
        self._crowded: set[Hashable] = set()  # those with too many values to be labels

    def rows(self, with_crowded: bool = False) -> np.ndarray:
        firsts = [list(rows.values()) for key, rows in self._firsts.items() if with_crowded or key not in self._crowded]
        least = [rows[rows >= 0] for _, rows in self._least.values()]
        return np.unique(np.concatenate([[], *firsts, *least]).astype(int))

    def add(self, rows: np.ndarray) -> None:
        """The first that come are enough."""
        self._firsts["added"] = self._firsts["added"] or dict(enumerate(rows.tolist()))

    def see_table(self, group: str, table: Table, positions: np.ndarray) -> None:
        """Columns as the user holds them, before any model has read them."""
        for name in table.columns or [None]:
            column = table.array if table.columns is None else table.column(name)
            key = group, name
            values = cells_of(column)
            if values.dtype.kind not in "biuf":
                try:
                    self._see_labels(key, values, positions)
                    continue
                except TypeError:  # each cell is itself a row
                    pass
            try:
                values = numeric(column, "")
            except DataError:
                continue
            cells = self._see_numbers(key, values, positions)
            for j, own in enumerate(cells):
                self._see_values((key, j), own, positions, MOST_VALUES)
            if values.dtype.kind == "f":
                self._see_least((key, "fraction"), np.where(np.floor(cells) < cells, 0.0, np.inf), positions)

    def see_columns(self, columns: Any, positions: np.ndarray) -> None:
        """The rows used, as a model has read them."""
        leaves = dict(enumerate(jax.tree.leaves(columns)))
        single = {key: leaf for key, leaf in leaves.items() if leaf.ndim == 1}
        for key, leaf in leaves.items():
            self._see_numbers(key, leaf, positions)
        for key, leaf in single.items():
            self._see_values(key, leaf, positions, MOST_CODES)
            # As the least of the times that are not censored.
            if len(single) > 1 and not (is_set := leaf != 0).all() and is_set.any():
                for other, values in single.items():
                    self._see_numbers((other, "where", key), values[is_set], positions[is_set])

    def _see_numbers(self, key: Hashable, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns them as (cells, rows)."""
        cells = np.ascontiguousarray(values.reshape(len(values), -1).T, float)
        if (gaps := np.isnan(cells)).any():
            self._see_gaps(key, gaps.T, positions)
        # Zeros may be a point mass of their own, so the extremes are those of the other values, and a zero.
        if (skipped := gaps | (cells == 0)).any():
            self._see_least((key, "zero"), np.where(cells == 0, 0.0, np.inf), positions)
        for sign, signed in ((1, cells), (-1, -cells)):
            self._see_least((key, sign), np.where(skipped, np.inf, signed) if skipped.any() else signed, positions)
        return cells

    def _see_least(self, key: Hashable, cells: np.ndarray, positions: np.ndarray) -> None:
        at = cells.argmin(axis=1)
        values = cells[np.arange(len(cells)), at]
        least, rows = self._least.get(key, (np.inf, -1))
        self._least[key] = np.minimum(values, least), np.where(values < least, positions[at], rows)

    def _see_gaps(self, key: Hashable, gaps: np.ndarray, positions: np.ndarray) -> None:
        self._see_least((key, "gap"), np.where(gaps.T, 0.0, np.inf), positions)
        sizes = gaps.sum(axis=1)
        for size in np.unique(sizes).tolist():
            if len(seen := self._firsts[key, "gaps", size]) < MOST_PATTERNS:
                packed = np.ascontiguousarray(np.packbits(gaps[sizes == size], axis=1))
                patterns, firsts = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)
                rows = positions[sizes == size][firsts[:MOST_PATTERNS]]
                for pattern, row in zip(patterns[:MOST_PATTERNS].tolist(), rows.tolist(), strict=True):
                    seen.setdefault(pattern, row)

    def _see_labels(self, key: Hashable, labels: Any, positions: np.ndarray) -> None:
        import pandas as pd

        for j, own in enumerate([labels] if labels.ndim == 1 else labels.reshape(len(labels), -1).T):
            self._see_values((key, j), own, positions, MOST_VALUES)
            self._see_least((key, j, "gap"), np.where(pd.isna(own), 0.0, np.inf)[None], positions)

    def _see_values(self, key: Hashable, values: Any, positions: np.ndarray, most: int) -> None:
        import pandas as pd

        if key in self._crowded:
            return
        codes, distinct = pd.factorize(values)
        # Codes are given in order of first occurrence.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))[:most]
        seen = self._firsts[key]
        for value, row in zip(distinct[:most].tolist(), positions[firsts].tolist(), strict=True):
            seen.setdefault(value, row)
        if len(seen) >= most:
            self._crowded.add(key)
