"""A source's rows as a model reads them, a piece at a time."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.feed import changed, checksum
from jaxest.data.left_out import LeftOut
from jaxest.data.rows import Whole
from jaxest.data.source import Source
from jaxest.data.table import Table, is_name, numeric, rows_kept
from jaxest.errors import DataError
from jaxest.numerics.trees import take

UsedRows = Callable[[Table, np.ndarray | None, LeftOut], Dataset]  # from a table and its rows' weights


@dataclass(frozen=True)
class Weighing:
    """`counts=` and `sampling_weights=`: each None, a column's name, or an array over all the rows."""

    given: dict[str, Any]

    @classmethod
    def of(cls, n_rows: int, **given: Any) -> "Weighing":
        for option, values in given.items():
            if values is not None and not is_name(values) and not isinstance(values, Source):
                given[option] = values = numeric(values, f"`{option}`")
                if values.shape not in [(n_rows,), (n_rows, 1)]:
                    raise DataError(
                        f"`{option}` has shape {values.shape}; it needs one number for each of {n_rows} rows."
                    )
        return cls(given)

    def at(self, index: Any) -> dict[str, Any]:
        """The same options, for some of the rows."""
        return {option: v if v is None or is_name(v) else v[index] for option, v in self.given.items()}


class Piece(NamedTuple):
    """The rows used, out of some that were read."""

    data: Dataset  # its counts include the sampling weights
    sampling: np.ndarray | None

    def among(self, positions: np.ndarray) -> np.ndarray:
        return rows_kept(positions, self.data.kept)


class Pieces:
    def __init__(self, source: Source, weighing: Weighing, used_rows: UsedRows, size: int) -> None:
        self.source, self.weighing, self.used_rows, self.size = source, weighing, used_rows, size
        self.first_stamp = source.stamp()
        self._checksums: dict[int, int] = {}  # of each piece, when it was first read
        self._lock = threading.Lock()  # formulaic changes the process's warning filters

    def __iter__(self) -> Iterator[Piece]:
        return (self.again(start) for start, _ in self.source.spans(self.size))

    @property
    def own(self) -> "Pieces":
        """Those that this process holds."""
        return self

    def prepare(self, raw: Any, index: Any, left_out: LeftOut | None = None) -> Piece:
        """`raw` is the source's rows at `index`."""
        table = Table(raw)
        weights, sampling = table.weighing(**self.weighing.at(index), may_be_empty=True)
        data = self.used_rows(table, weights, left_out or LeftOut())
        data = Dataset(as_floats(data.columns), data.counts, data.kept)
        return Piece(data, None if sampling is None else rows_kept(sampling, data.kept))

    def first(self, start: int, left_out: LeftOut) -> Piece:
        piece = self._read(start, None, left_out)
        self._checksums[start] = self._checksum(piece)
        return piece

    def again(self, start: int, made: Any = None) -> Piece:
        self.check_stamp()
        try:
            piece = self._read(start, made, None)
        except DataError:
            raise changed() from None
        if self._checksum(piece) != self._checksums[start]:
            raise changed()
        return piece

    def take(self, positions: np.ndarray) -> Piece:
        with self._lock:
            return self.prepare(self.source.take(positions), positions)

    def check_stamp(self) -> None:
        if self.source.stamp() != self.first_stamp:
            raise changed()

    def check_rows(self) -> None:
        self.check_stamp()
        if not self.source.is_sealed:
            for _ in self:  # each is checked as it is read
                pass

    def raise_deferred(self) -> None:
        """Any error in reading that could not be raised when it happened."""

    def _read(self, start: int, made: Any, left_out: LeftOut | None) -> Piece:
        stop = min(start + self.size, len(self.source))
        with self._lock:
            raw = self.source.read(start, stop, take(made, slice(stop - start)))
            return self.prepare(raw, slice(start, stop), left_out)

    def _checksum(self, piece: Piece) -> int:
        """Rows that the device makes may differ in their last digit from one program to another."""
        return checksum((None if self.source.maker else piece.data.columns, piece.data.counts, piece.data.kept))


def as_floats(columns: Any) -> Any:
    """One type for every piece, though only some have empty cells. Unlike `widen`, it keeps the mark `Whole`."""
    return jax.tree.map(
        lambda a: a if isinstance(a, Whole) else a.astype(float, copy=False),
        columns,
        is_leaf=lambda a: isinstance(a, Whole),
    )
