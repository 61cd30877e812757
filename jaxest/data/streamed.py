"""A `Dataset` whose rows stay in their source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxest.data.dataset import GLANCE, Dataset
from jaxest.data.feed import HostFeed, as_block, specimen
from jaxest.data.pieces import Pieces
from jaxest.data.rows import Feed, Rows, cells_in_row, needs_every_row
from jaxest.errors import DataError
from jaxest.numerics.trees import concatenate, power_of_two, take

MOST_MERGED = 2**22  # cells in the distinct rows


@dataclass
class Stream:
    """What one pass over a source has found. Positions count its rows, whether or not they are used."""

    pieces: Pieces | None  # None in a copy, which must not take the whole source with it
    n_read: int
    n_used: int
    n_obs: float
    scale: float  # of the weights, so that sampling weights have a mean of 1
    pool: Dataset  # an even sample, with weights in proportion if the rows have any
    pool_positions: np.ndarray
    digest: Dataset  # a small sample, and the rows with each label, extreme and pattern of gaps
    own_feed: Feed | None
    failure: BaseException | None = None  # in a call from compiled code, which hides its type
    taken: tuple[np.ndarray, Dataset] | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pieces": None, "pool": self.digest, "failure": None}

    @property
    def readable(self) -> Pieces:
        if self.pieces is None:
            raise DataError("A copied or unpickled fit cannot read data that were too large to copy. Refit.")
        return self.pieces

    def __iter__(self) -> Iterator[Dataset]:
        return (self.scaled(piece.data) for piece in self.readable if len(piece.data))

    def fetch(self, start: int, size: int, made: Any) -> tuple[Any, np.ndarray]:
        try:
            pieces = self.readable
            data = self.scaled((pieces.take(np.array([start])) if size == 1 else pieces.again(start, made)).data)
        except BaseException as error:
            self.failure = error
            raise
        if not len(data):
            return as_block(take(self.digest.columns, slice(1)), np.zeros(1), None, size)
        return as_block(data.columns, data.counts, data.kept, size)

    def take(self, positions: np.ndarray) -> Dataset:
        """Rows that are used. One search asks for the same ones many times."""
        if self.taken is None or not np.isin(positions, self.taken[0]).all():
            self.taken = positions, self.scaled(self.readable.take(positions).data)
        known, data = self.taken
        return Dataset(*take((data.columns, data.counts), np.searchsorted(known, positions)))

    def scaled(self, data: Dataset) -> Dataset:
        return data if data.counts is None else Dataset(data.columns, data.counts * self.scale, data.kept)


class Streamed(Dataset):
    """Nothing here is as long as the data. What would have to be is refused."""

    stream: Stream

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def __repr__(self) -> str:
        return f"Streamed({len(self):,} rows)"

    def __len__(self) -> int:
        return self.stream.n_used

    @property
    def columns(self) -> Any:
        raise needs_every_row(len(self))

    @property
    def counts(self) -> Any:
        raise needs_every_row(len(self))

    @property
    def n_obs(self) -> float:
        return self.stream.n_obs

    @property
    def largest_sample(self) -> int:
        return len(self.stream.pool)

    def digest(self) -> Dataset:
        return self.stream.digest

    def outline(self) -> Dataset:
        return _Outline(self.stream)

    def to_rows(self, differentiable: bool = False, **options: Any) -> Rows:
        stream, pieces = self.stream, self.stream.readable
        source, length = pieces.source, -(-stream.n_read // pieces.size) * pieces.size if differentiable else 0
        feed = stream.own_feed or HostFeed.of(stream.fetch, 0, 0, source.is_sequential, source.maker)
        used = None if differentiable else np.int64(stream.n_read)
        feed = feed.sized(pieces.size, length)
        return Rows(specimen(stream.digest.columns), None, used, feed=feed, place=feed.placement())

    def glance(self, size: int = GLANCE) -> Dataset:
        return self.stream.pool.glance(size)

    def sample(self, size: int, rng: np.random.Generator, certain: np.ndarray | None = None) -> Dataset:
        """Always in memory, and so no larger than `largest_sample`."""
        pool, certain = self.stream.pool, np.zeros(0, int) if certain is None else np.unique(certain)
        numbers = Dataset(np.arange(len(pool)), pool.counts).keep(~np.isin(self.stream.pool_positions, certain))
        drawn = numbers.sample(max(size - len(certain), 1), rng)
        parts = [self.stream.take(certain)] if len(certain) else []
        left = self.n_obs - sum(part.n_obs for part in parts)
        parts.append(Dataset(take(pool.columns, drawn.columns), drawn.weights * (left / drawn.n_obs)))
        return _joined(parts)

    def spread_over(self, n: int) -> Any:
        parts = []
        for part in self.stream:
            parts.append(part)
            if sum(part.n_obs for part in parts) >= n:
                break
        return _joined(parts).spread_over(n)

    def merge_repeats(self) -> Dataset:
        """Itself, if too many rows are distinct."""
        pieces = self.stream.readable
        found = pieces.source.together(lambda: _merged(replace(self.stream, pieces=pieces.own)))
        if any(parts is None for parts in found):
            return self
        return _joined([part for parts in found for part in parts or ()]).merge_repeats()

    def distinct_rows(self, enough: int) -> int:
        return self.digest().distinct_rows(enough)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        self.stream.readable.check_rows()
        with self.plain_errors():
            yield

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        self.stream.failure = None
        try:
            yield
        except Exception:
            if self.stream.failure is None:
                raise
            raise self.stream.failure from None
        finally:
            if self.stream.pieces:
                self.stream.pieces.raise_deferred()


class _Outline(Streamed):
    @property
    def columns(self) -> Any:
        return self.digest().columns

    @property
    def counts(self) -> Any:
        return self.digest().counts


def _merged(stream: Stream) -> list[Dataset] | None:
    parts: list[Dataset] = []
    for part in stream:
        parts.append(part.merge_repeats())
        if power_of_two(sum(map(len, parts))) > 2 * power_of_two(len(parts[0])):
            parts = [_joined(parts).merge_repeats()]
            if len(parts[0]) * cells_in_row(parts[0].columns) > MOST_MERGED:
                return None
    return parts


def _joined(parts: list[Dataset]) -> Dataset:
    return Dataset(*concatenate([(part.columns, part.weights) for part in parts]))
