"""Data that are not in memory, and are read a piece at a time."""

import math
import mmap
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from jaxest.data.memory import require_memory
from jaxest.data.rows import Feed
from jaxest.data.sizes import block_size
from jaxest.errors import DataError, ModelError

MOST_LOADED = 2**23  # cells; a source no larger is simply read into memory
MOST_LOADED_IF_NEEDED = 2**27  # for a model that must see all the rows at once
TAKEN_AT_ONCE = 64  # scattered rows, each of which maps the pages around it

T = TypeVar("T")


class NotRowwise(ModelError):
    """The model cannot be given its rows a piece at a time."""


class Source(ABC):
    """What it gives is ordinary data, such as a user could have passed."""

    is_sequential: ClassVar[bool] = False  # whether a row costs reading those before it
    is_sealed: ClassVar[bool] = False  # whether its rows cannot change unless `stamp` does
    maker: Any = None  # a pytree whose `make(numbers)` does the device's part of reading those rows

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, start: int, stop: int, made: Any = None) -> Any:
        """`made` is what `maker` gave for these rows, if it has been asked."""

    @abstractmethod
    def take(self, positions: np.ndarray) -> Any:
        """The positions are in order."""

    def join(self, parts: list[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {name: self.join([part[name] for part in parts]) for name in parts[0]}
        return np.concatenate(parts)

    def stamp(self) -> Hashable:
        """A quick sign of whether the rows have changed."""
        return None

    def narrowed(self, suffices: Callable[[Any], bool], rows: Any, index: int) -> "Source":
        """Without columns that cost time to read, as long as `suffices` holds for what is left of `rows[index]`."""
        return self

    def only(self, name: Hashable) -> "Source":
        """One that has this column, even if it was narrowed away."""
        return self

    def own_feed(self, prepare: Callable[[Any], Any], positions: np.ndarray) -> Feed | None:
        """A feed of what `prepare` makes of these data that needs no host, judging by the rows at `positions`."""
        return None

    @cached_property
    def width(self) -> int:
        """Cells in a row."""
        row = self.read(0, 1)
        return sum(
            math.prod(np.shape(column)) * max(len(getattr(column.dtype, "names", None) or ()), 1)
            for column in (row.values() if isinstance(row, dict) else [row])
        )

    @property
    def is_large(self) -> bool:
        return len(self) > 0 and len(self) * self.width > MOST_LOADED

    def spans(self, size: int = 0) -> Iterator[tuple[int, int]]:
        size = size or block_size(self.width)
        return ((start, min(start + size, len(self))) for start in range(0, len(self), size))

    def own_spans(self, size: int = 0) -> Iterator[tuple[int, int]]:
        """Those that this process holds."""
        return self.spans(size)

    def together(self, function: Callable[[], T]) -> list[T]:
        """The result in each of the processes that hold the rows."""
        return [function()]

    def load(self) -> Any:
        if not len(self):
            raise DataError("The data are empty: there are no rows.")
        subject = f"This call holds every row, so for {len(self):,} rows it"
        require_memory(2 * len(self) * self.width, subject, "Pass it a part of the data at a time.", DataError)
        return self.read(0, len(self))


class MappedSource(Source):
    """A memory map, or a dict of arrays of which some are."""

    def __init__(self, data: Any) -> None:
        self.data = dict(data) if isinstance(data, Mapping) else data
        self.arrays = _arrays(data)
        self.maps = [array for array in self.arrays if _is_mapped(array)]

    def __len__(self) -> int:
        return len(self.arrays[0])

    def read(self, start: int, stop: int, made: Any = None) -> Any:
        return self._rows(slice(start, stop))

    def take(self, positions: np.ndarray) -> Any:
        starts = range(0, len(positions), TAKEN_AT_ONCE)
        return self.join([self._rows(positions[start : start + TAKEN_AT_ONCE]) for start in starts])

    def stamp(self) -> Hashable:
        """Reading past the end of a file that has been cut short would kill the process."""
        return tuple(array._mmap.size() for array in self.maps)

    def _rows(self, index: Any) -> Any:
        # Pages once read count as this process's memory until they are given back. A private map would lose edits.
        for array in self.maps:
            if array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
                array._mmap.madvise(mmap.MADV_DONTNEED)
        if isinstance(self.data, dict):
            return {name: np.asarray(column[index]) for name, column in self.data.items()}
        return np.asarray(self.data[index])


def source_of(data: Any) -> Source | None:
    """None for data that are in memory."""
    if isinstance(data, Source):
        return data
    if isinstance(data, getattr(sys.modules.get("pyarrow.dataset"), "Dataset", ())):
        from jaxest.data.arrow import ArrowSource

        return ArrowSource(data)
    arrays = _arrays(data)
    if not any(map(_is_mapped, arrays)):
        return None
    are_plain = all(type(array) in (np.ndarray, np.memmap) and array.ndim for array in arrays)
    return MappedSource(data) if are_plain and len(set(map(len, arrays))) == 1 else None


def _arrays(data: Any) -> list[Any]:
    return list(data.values()) if isinstance(data, Mapping) else [data]


def _is_mapped(array: Any) -> bool:
    return isinstance(array, np.memmap) and getattr(array, "_mmap", None) is not None
