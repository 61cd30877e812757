"""Binding a model to a source as if all its rows were in memory.

The model is bound to a digest: an even sample, plus witnesses to whatever the sample has missed. One pass then reads
every row as that model does. A row that it cannot read joins the digest, where the model learns from it or refuses it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jaxest.data.blame import NO_ROWS, Blame, are_alike
from jaxest.data.dataset import Dataset
from jaxest.data.hosts import HostsPieces, HostsSource
from jaxest.data.hosts_feed import hosts_feed
from jaxest.data.left_out import LeftOut
from jaxest.data.pieces import Piece, Pieces, UsedRows, Weighing, as_floats
from jaxest.data.rows import cells_in_row
from jaxest.data.sizes import block_size
from jaxest.data.source import NotRowwise, Source
from jaxest.data.streamed import Stream, Streamed
from jaxest.data.table import Table
from jaxest.data.witnesses import Witnesses
from jaxest.errors import DataError, ModelError
from jaxest.numerics.trees import concatenate, take

# The most rows, and the most cells.
DIGEST = (2**14, 2**23)
POOL = (2**19, 2**23)

T = TypeVar("T")


class Bound(NamedTuple, Generic[T]):
    """A model bound to a table in memory."""

    binding: T
    data: Dataset
    used_rows: UsedRows  # reads other tables as it read that one


def survey(source: Source, weighing: Weighing, bind: Callable[..., Bound[T]]) -> tuple[T, Streamed, float | None]:
    """`bind(table, counts=, sampling_weights=)`. The last result is the sampling weights' own weighted mean."""
    digest = _Digest(source, weighing, bind)
    try:
        found = _Pass(digest, stops_early=True)
    except NotRowwise:
        raise
    except (DataError, ModelError):  # perhaps only for want of a level
        found = None
    if found is None or found.error:
        found = _with_witnesses(digest)
    digest.add(found.witnessed, found.pieces.source)
    try:
        bound = digest.bind()
    except DataError as error:
        raise digest.about_all_rows(error) from None
    found.left_out.warn()
    return bound.binding, Streamed(found.as_stream(bound, digest.positions)), found.mean_sampling


def _with_witnesses(digest: "_Digest[Any]") -> "_Pass":
    witnesses = _raw_witnesses(digest.source, digest.weighing)
    digest.add(witnesses.rows())
    while True:
        try:
            found = _Pass(digest, stops_early=False)
        except DataError as error:
            raise digest.about_all_rows(error) from None
        if found.error is None:
            return found
        if not digest.add(np.r_[found.suspects, witnesses.rows(with_crowded=True)]):
            raise found.error


def _raw_witnesses(source: Source, weighing: Weighing) -> Witnesses:
    """Among all the rows, and among those that have any weight."""
    witnesses = Witnesses()
    for start, stop in source.spans():
        table, positions, options = (
            Table(source.read(start, stop)),
            np.arange(start, stop),
            weighing.at(np.s_[start:stop]),
        )
        witnesses.see_table("all", table, positions)
        try:
            weights = table.weighing(**options, may_be_empty=True)[0]
        except DataError as error:
            witnesses.add(start + Blame.of(error).first)
            continue
        if weights is not None and weights.any():
            witnesses.see_table("weighted", table.keep(weights > 0), positions[weights > 0])
    return witnesses


class _Digest(Generic[T]):
    def __init__(self, source: Source, weighing: Weighing, bind: Callable[..., Bound[T]]) -> None:
        self.source, self.weighing, self._bind = source, weighing, bind
        self.positions = _spread(len(source), _most_rows(DIGEST, source.width), np.random.default_rng(0))
        self.rows = source.take(self.positions)

    def add(self, positions: np.ndarray, source: Source | None = None) -> bool:
        """Whether any is new. `source` is the same one with fewer columns."""
        self.source = self.source if source is None else source
        if is_new := not np.isin(positions, self.positions).all():
            self.positions = np.union1d(self.positions, positions)
            self.rows = self.source.take(self.positions)
        return is_new

    def bind(self) -> Bound[T]:
        return self._bind(Table(self.rows), **self.weighing.at(self.positions))

    def about_all_rows(self, error: DataError) -> DataError:
        """Each piece is put in front of the digest, which has the labels, so that the same check fails again."""
        own, blame, first_error = Blame.of(error), NO_ROWS, error
        for start, stop in self.source.spans() if own.total else ():
            rows = self.source.join([self.source.read(start, stop), self.rows])
            try:
                self._bind(Table(rows), **self.weighing.at(np.r_[start:stop, self.positions]))
            except DataError as again:
                if are_alike(error, again) and (found := Blame.of(again)).total > own.total:
                    first_error = first_error if blame.total else again
                    blame = blame.plus(start + found.first[found.first < stop - start], found.total - own.total)
        if blame.total:
            return blame.in_place_of(first_error)
        return DataError(str(error).replace(f"({len(self.positions)},", f"({len(self.source)},"))


class _Pass:
    """Over every row, as the model that is bound to the digest reads it."""

    def __init__(self, digest: _Digest[Any], stops_early: bool) -> None:
        bound = digest.bind()
        self.pieces = pieces = _pieces(digest, bound)
        self.witnesses, self.left_out, self.rng = Witnesses(), LeftOut(), np.random.default_rng(1)
        self.n_used, self.sums = 0, np.zeros(3)  # of counts, and of counts times sampling weights and their squares
        self.has_sampling = digest.weighing.given["sampling_weights"] is not None
        self.error: DataError | None = None
        self.suspects = np.zeros(0, int)
        self.pooled: list[Any] = []
        likely_used = len(pieces.source) * len(bound.data) / len(digest.positions)
        self.share = _most_rows(POOL, cells_in_row(bound.data.columns)) / likely_used
        first, *others = pieces.source.together(lambda: self._read_own(stops_early))
        vars(self).update(first)
        self.witnessed = np.concatenate([found["witnesses"].rows() for found in (first, *others)])
        for found in others:
            self.left_out.merge(found["left_out"])
            self.n_used, self.sums = self.n_used + found["n_used"], self.sums + found["sums"]
            self.pooled += found["pooled"]
            self.error, self.suspects = self.error or found["error"], np.r_[self.suspects, found["suspects"]]

    def _read_own(self, stops_early: bool) -> dict[str, Any]:
        """What is found in the rows that this process holds."""
        for start, stop in self.pieces.source.own_spans(self.pieces.size):
            try:
                self._include(self.pieces.first(start, self.left_out), np.arange(start, stop))
            except DataError as error:
                blame = Blame.of(error)
                self.suspects = np.r_[self.suspects, start + blame.first]
                self.error = self.error or blame._replace(first=start + blame.first).in_place_of(error)
                if stops_early:
                    break
        return {name: value for name, value in vars(self).items() if name != "pieces"}

    @property
    def scale(self) -> float:
        return float(self.sums[0] / self.sums[1])

    @property
    def mean_sampling(self) -> float | None:
        return float(self.scale * self.sums[2] / self.sums[1]) if self.has_sampling else None

    def as_stream(self, bound: Bound[Any], positions: np.ndarray) -> Stream:
        pieces, (pool_positions, *pool) = self.pieces, concatenate(self.pooled)
        source, counts = pieces.source, bound.data.counts
        digest = Dataset(as_floats(bound.data.columns), None if counts is None else counts * self.scale)
        is_plain = counts is None and self.n_used == len(source)
        feed = source.own_feed(lambda raw: pieces.prepare(raw, None).data, positions) if is_plain else None
        n_obs = self.n_used if counts is None else float(self.sums[0])
        stream = Stream(
            pieces, len(source), self.n_used, n_obs, self.scale, Dataset(*pool), pool_positions, digest, feed
        )
        return replace(stream, own_feed=hosts_feed(stream)) if isinstance(pieces, HostsPieces) else stream

    def _include(self, piece: Piece, positions: np.ndarray) -> None:
        if not len(data := piece.data):
            return
        positions, sampling = piece.among(positions), 1.0 if piece.sampling is None else piece.sampling
        self.n_used += len(data)
        self.sums += [np.sum(data.weights * sampling**power) for power in (-1, 0, 1)]
        self.witnesses.see_columns(data.columns, positions)
        # Pieces give to the pool by their size, so that it is as even when the rows are sorted.
        size = int(self.share * len(data) + self.rng.random()) or int(not self.pooled or data.counts is not None)
        if data.counts is None:
            index, counts = _spread(len(data), size, self.rng), None
        else:
            drawn = Dataset(np.arange(len(data)), data.counts).sample(size, self.rng)
            index, counts = drawn.columns, drawn.counts
        self.pooled.append((positions[index], take(data.columns, index), counts))


def _pieces(digest: _Digest[Any], bound: Bound[Any]) -> Pieces:
    size = block_size(cells_in_row(bound.data.columns))
    if isinstance(digest.source, HostsSource):
        return HostsPieces(digest.source, digest.weighing, bound.used_rows, size)
    whole = Pieces(digest.source, digest.weighing, bound.used_rows, size)
    used = 0 if bound.data.kept is None else int(bound.data.kept.argmax())

    def suffices(row: Any) -> bool:
        try:
            columns = whole.prepare(row, digest.positions[used : used + 1]).data.columns
        except DataError:
            return False
        return bool(jax.tree.structure(columns) == jax.tree.structure(bound.data.columns))  # type: ignore[operator]

    return Pieces(digest.source.narrowed(suffices, digest.rows, used), digest.weighing, bound.used_rows, size)


def _most_rows(limits: tuple[int, int], width: int) -> int:
    return max(min(limits[0], limits[1] // width), 64)


def _spread(n: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """One position at random from each of `size` equal stretches, so that neither a trend nor a cycle is missed."""
    if size >= n or not size:
        return np.arange(min(n, size))
    edges = np.linspace(0, n, size + 1).astype(int)
    return rng.integers(edges[:-1], edges[1:])
