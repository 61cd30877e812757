"""Arrays in memory that are too large to copy to the device, and are read where they lie."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.feed import HostFeed, as_block, changed, checksum, specimen
from jaxest.data.placement import Placement
from jaxest.data.rows import Rows, cells_in_row
from jaxest.data.sizes import block_size, bucket
from jaxest.numerics.trees import take

MOST_COPIED = 2**29  # bytes, to devices that use the host's memory


@dataclass(frozen=True)
class InPlace(Dataset):
    """The arrays may be the user's own, so a checksum stands in for a copy."""

    first_checksum: int = 0

    def to_rows(self, differentiable: bool = False, **options: Any) -> Rows:
        if differentiable:  # those are for a function that the user keeps
            return super().to_rows(differentiable=True)
        feed = HostFeed.of(self._fetch, self._block_size, bucket(-(-len(self) // self._block_size) * self._block_size))
        return Rows(self._specimen, None, np.int64(len(self)), feed=feed, place=feed.placement())

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        if _checksum(self) != self.first_checksum:
            raise changed()
        yield

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling may lay the arrays out anew, which changes their checksum."""
        with self.unchanged():
            return _of, (self.columns, self.counts, self.kept)

    @cached_property
    def _specimen(self) -> Any:
        return specimen(self.columns)

    @cached_property
    def _block_size(self) -> int:
        return block_size(cells_in_row(self.columns))

    def _fetch(self, start: int, size: int, made: None) -> tuple[Any, np.ndarray]:
        columns, counts = take((self.columns, self.counts), slice(start, start + size))
        return as_block(columns, counts, None, size)


def most_copied() -> float:
    """The bytes of rows that this process's devices may hold. An accelerator keeps most of its memory for work."""
    place = Placement.current()
    return place.count * place.memory / 3 or MOST_COPIED


def in_place_if_large(data: Dataset) -> Dataset:
    if type(data) is not Dataset or sum(column.nbytes for column in jax.tree.leaves(data.columns)) <= most_copied():
        return data
    return _of(data.columns, data.counts, data.kept)


def _of(columns: Any, counts: np.ndarray | None, kept: np.ndarray | None) -> InPlace:
    return InPlace(columns, counts, kept, _checksum(Dataset(columns)))


def _checksum(data: Dataset) -> int:
    """By blocks, since rows that are not contiguous are copied first."""
    size = block_size(cells_in_row(data.columns))
    sums = [checksum(take(data.columns, slice(start, start + size))) for start in range(0, len(data), size)]
    return checksum(np.array(sums))
