"""A `pyarrow.dataset.Dataset` as a source."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.dataset as ds  # type: ignore[import-untyped]

from jaxest.data.rows import block_size
from jaxest.data.source import Source
from jaxest.errors import DataError

MOST_SCANS = 3  # under way at once, since XLA may interleave independent sums


class ArrowSource(Source):
    is_sequential = is_sealed = True

    def __init__(self, dataset: Any, names: list[str] | None = None, n_rows: int | None = None) -> None:
        self.dataset, self.names = dataset, _data_columns(dataset.schema) if names is None else names
        self.n_rows = dataset.count_rows() if n_rows is None else n_rows
        self._scans: list[_Scan] = []

    def __len__(self) -> int:
        return self.n_rows

    def read(self, start: int, stop: int, made: Any = None) -> Any:
        behind = [scan for scan in self._scans if scan.position <= start]
        scan = max(behind, key=lambda scan: scan.position) if behind else _Scan(self._batches(block_size(self.width)))
        self._scans = [other for other in self._scans if other is not scan][1 - MOST_SCANS :]
        rows = scan.read(start, stop)
        self._scans += [scan] * (stop < len(self))
        return rows

    def take(self, positions: np.ndarray) -> Any:
        parts = []
        for start, stop in self.spans():
            if len(within := positions[slice(*np.searchsorted(positions, [start, stop]))]):
                parts.append(self.read(start, stop).take(within - start))
        self._scans = []
        return self.join(parts)

    def join(self, parts: list[Any]) -> Any:
        return pa.concat_tables(parts)

    def stamp(self) -> Hashable:
        return _stamp(self.dataset)

    def narrowed(self, suffices: Callable[[Any], bool], rows: Any, index: int) -> Source:
        example = rows.slice(index, 1)
        for name in rows.column_names:
            if suffices(fewer := example.drop_columns(name)):
                example = fewer
        return ArrowSource(self.dataset, example.column_names, self.n_rows)

    @cached_property
    def width(self) -> int:
        row = _Scan(self._batches(1024)).read(0, 1).to_pylist()[0]
        return sum(len(cell) if isinstance(cell, list) else 1 for cell in row.values())

    def _batches(self, size: int) -> Iterator[Any]:
        """By default Arrow reads whole row groups, and several files, ahead of what is asked for."""
        options = {}
        if isinstance(getattr(self.dataset, "format", None), ds.ParquetFileFormat):
            own = self.dataset.format.default_fragment_scan_options
            own.pre_buffer, own.use_buffered_stream, own.buffer_size = False, True, 2**20
            options["fragment_scan_options"] = own
        return self.dataset.to_batches(
            columns=self.names, batch_size=size, batch_readahead=0, fragment_readahead=0, use_threads=False, **options
        )


class _Scan:
    """One pass over the batches, which keeps the rows last asked for."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self.batches, self.position = batches, 0
        self.held: list[Any] = []

    def read(self, start: int, stop: int) -> Any:
        while True:
            while self.held and self.position + len(self.held[0]) <= start:
                self.position += len(self.held.pop(0))
            if self.position + sum(map(len, self.held)) >= stop:
                return pa.Table.from_batches(self.held).slice(start - self.position, stop - start)
            if (batch := next(self.batches, None)) is None:
                raise DataError("The data have changed: they have fewer rows than when they were opened.")
            self.held.append(batch)


def _data_columns(schema: Any) -> list[str]:
    """Without the one in which pandas stores an index that has no name."""
    return [name for name in schema.names if not name.startswith("__index_level_")]


def _stamp(dataset: Any) -> Hashable:
    if isinstance(dataset, ds.FileSystemDataset):
        return tuple((info.size, info.mtime_ns) for info in dataset.filesystem.get_file_info(dataset.files))
    return tuple(map(_stamp, getattr(dataset, "children", ())))
