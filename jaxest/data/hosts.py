"""The rows of several processes as one source, in the order of the processes.

Every process makes the same calls in the same order and gets the same results, errors included. So whatever a model
learns from the rows it learns alike in all of them, and none is left waiting for another.
"""

import pickle
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxest.data.left_out import LeftOut
from jaxest.data.pieces import Piece, Pieces, UsedRows, Weighing
from jaxest.data.sizes import block_size
from jaxest.data.source import Source, source_of
from jaxest.data.table import Table, is_name, own_copy
from jaxest.errors import DataError, ModelError
from jaxest.numerics.trees import power_of_two

T = TypeVar("T")


def together(function: Callable[[], T]) -> list[T]:
    """The result in each process. If it raises in any, it raises in all."""
    failure = None
    try:
        message = pickle.dumps((function(), None))
    except Exception as error:
        kind = next((kind for kind in (DataError, ModelError) if isinstance(error, kind)), RuntimeError)
        text = repr(error) if kind is RuntimeError else error
        failure, message = error, pickle.dumps((None, kind(f"In process {jax.process_index()}: {text}")))
    longest = multihost_utils.process_allgather(np.array(len(message))).max()
    padded = np.frombuffer(message.ljust(power_of_two(max(longest, 4096)), b"\0"), np.uint8)
    outcomes = [pickle.loads(each.tobytes()) for each in multihost_utils.process_allgather(padded)]
    if errors := [error for _, error in outcomes if error]:
        raise errors[0] from failure
    return [result for result, _ in outcomes]


def agreed(function: Callable[[], T], subject: str, error: type[ValueError] = DataError) -> T:
    first, *others = together(function)
    for i, other in enumerate(others, 1):
        if other != first:
            raise error(f"Every process must have the same {subject}, but 0 has {first} and {i} has {other}.")
    return first


def from_all(data: Any, counts: Any, sampling_weights: Any) -> tuple[Any, ...]:
    """From each process's own, those of them all: ordinary data if they are small, and else a source."""
    given = {"counts": counts, "sampling_weights": sampling_weights}
    agreed(lambda: [v if v is None or is_name(v) else "an array" for v in given.values()], "kind of weights")
    arrays = {option: v for option, v in given.items() if v is not None and not is_name(v)}
    if any(together(lambda: isinstance(data, list | tuple))):  # perhaps of sequences, each with one count
        data = [row for rows in together(lambda: list(data)) for row in rows]
        return data, *(given | {o: np.concatenate(together(partial(np.ravel, v))) for o, v in arrays.items()}).values()
    source = HostsSource(data)
    together(lambda: given.update(Weighing.of(len(source.own), **given).given))
    return source, *(given | {option: HostsSource(given[option].ravel()) for option in arrays}).values()


class HostsSource(Source):
    def __init__(self, data: Any) -> None:
        def open_own() -> int:
            self.own = _InMemory(data) if (source := source_of(data)) is None else source
            return len(self.own)

        self.edges = np.cumsum([0, *together(open_own)])
        self.first, self.last = self.edges[jax.process_index() :][:2].tolist()
        agreed(lambda: _layout(_plain(self.own.read(0, 1))), "columns")
        self.width = max(together(lambda: self.own.width))

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitem__(self, index: Any) -> Any:
        """For a single array, at positions in any order."""
        if isinstance(index, slice):
            return self.read(*index.indices(len(self))[:2])
        positions, order = np.unique(index, return_inverse=True)
        return self.take(positions)[order]

    def read(self, start: int, stop: int, made: Any = None) -> Any:
        start, stop = max(start, self.first) - self.first, min(stop, self.last) - self.first
        return self._from_holders(start < stop, lambda: self.own.read(start, stop))

    def take(self, positions: np.ndarray) -> Any:
        own = positions[(positions >= self.first) & (positions < self.last)] - self.first
        return self._from_holders(len(own) > 0, lambda: self.own.take(own))

    def join(self, parts: list[Any]) -> Any:
        import pandas as pd

        if isinstance(parts[0], dict):
            return super().join(parts)
        if all(isinstance(part, pd.Categorical) for part in parts) and len({part.dtype for part in parts}) > 1:
            if any(part.ordered for part in parts):
                raise DataError("An ordered categorical must have the same levels in every process.")
            return pd.api.types.union_categoricals(parts, sort_categories=True)
        if all(isinstance(part, np.ndarray) for part in parts):
            are_alike = len({part.dtype.kind in "US" for part in parts}) == 1  # or NaN would become text
            return np.concatenate(parts, dtype=None if are_alike else object)
        return pd.concat(map(pd.Series, parts)).array

    def spans(self, size: int = 0) -> Iterator[tuple[int, int]]:
        return spans_within(self.edges, size or block_size(self.width))

    def own_spans(self, size: int = 0) -> Iterator[tuple[int, int]]:
        return spans_within(np.array([self.first, self.last]), size or block_size(self.width))

    def together(self, function: Callable[[], T]) -> list[T]:
        return together(function)

    def _from_holders(self, is_holder: bool, read: Callable[[], Any]) -> Any:
        return self.join([part for part in together(lambda: _plain(read()) if is_holder else None) if part is not None])


def spans_within(edges: np.ndarray, size: int) -> Iterator[tuple[int, int]]:
    """None has rows of two processes."""
    for first, last in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        yield from ((start, min(start + size, last)) for start in range(first, last, size))


class HostsPieces(Pieces):
    """The first pass and the sums read only `own`. For anything else a piece is sent to every process in turn."""

    source: HostsSource

    def __init__(self, source: HostsSource, weighing: Weighing, used_rows: UsedRows, size: int) -> None:
        super().__init__(source, weighing, used_rows, size)
        given = {option: v.own.data if isinstance(v, HostsSource) else v for option, v in weighing.given.items()}  # type: ignore[attr-defined]
        self._own = Pieces(source.own, Weighing(given), used_rows, size)
        self.deferred: Exception | None = None

    @property
    def own(self) -> Pieces:
        return self._own

    def first(self, start: int, left_out: LeftOut) -> Piece:
        return self.own.first(start - self.source.first, left_out)

    def again(self, start: int, made: Any = None) -> Piece:
        first, last = self.source.first, self.source.last
        found = together(lambda: self.own.again(start - first) if first <= start < last else None)
        return next(piece for piece in found if piece)

    def check_rows(self) -> None:
        together(self.own.check_rows)

    def raise_deferred(self) -> None:
        def raise_own() -> None:
            if error := self.deferred:
                self.deferred = None
                raise error

        together(raise_own)


class _InMemory(Source):
    def __init__(self, data: Any) -> None:
        self.data, self.n_rows = _plain(data), Table(data).n_rows

    def __len__(self) -> int:
        return self.n_rows

    def read(self, start: int, stop: int, made: Any = None) -> Any:
        return self.take(slice(start, stop))

    def take(self, positions: Any) -> Any:
        data = self.data
        return {name: column[positions] for name, column in data.items()} if isinstance(data, dict) else data[positions]


def _plain(data: Any) -> Any:
    """An array or a dict of them, whatever kind of table a process has."""
    table = Table(data)
    if table.columns is None:
        return own_copy(table.array, copy=False)
    return {name: own_copy(table.column(name), copy=False) for name in table.columns}


def _layout(rows: Any) -> Hashable:
    return tuple((name, np.shape(v)[1:]) for name, v in rows.items()) if isinstance(rows, dict) else rows.shape[1:]
