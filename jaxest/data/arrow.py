"""A `pyarrow.dataset.Dataset` as a source."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from jaxest.data.row_index import without_stored_index
from jaxest.data.sizes import block_size
from jaxest.data.source import Source
from jaxest.errors import DataError

MOST_SCANS = 3  # under way at once, since XLA may interleave independent sums
BUFFER = 2**18  # bytes of each column that are read at once


class ArrowSource(Source):
    is_sequential = is_sealed = True

    def __init__(self, dataset: Any, names: list[str] | None = None, n_rows: int | None = None) -> None:
        self.dataset, self.names = dataset, without_stored_index(dataset.schema.names) if names is None else names
        self.n_rows = dataset.count_rows() if n_rows is None else n_rows
        self._scans: list[_Scan] = []

    def __len__(self) -> int:
        return self.n_rows

    def read(self, start: int, stop: int, made: Any = None) -> Any:
        behind = [scan for scan in self._scans if scan.position <= start]
        behind = behind or [_Scan(self._batches(self.names, block_size(self.width)))]
        scan = max(behind, key=lambda scan: scan.position)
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

    def only(self, name: Hashable) -> Source:
        return ArrowSource(self.dataset, [str(name)] if name in self.dataset.schema.names else None, self.n_rows)

    @cached_property
    def width(self) -> int:
        lists = [name for name in self.names if hasattr(self.dataset.schema.field(name).type, "value_field")]
        row = _Scan(self._batches(lists, 1024)).read(0, 1).to_pylist()[0] if lists else {}
        return sum(len(row.get(name) or [None]) for name in self.names)

    def _batches(self, names: list[str], size: int) -> Iterator[Any]:
        """A scan of the whole dataset would read gigabytes ahead, whatever it is told."""
        # Only these two private names give a filtered dataset's fragments.
        schema, condition = self.dataset.schema, self.dataset._scan_options.get("filter")
        for fragment in self.dataset._get_fragments(condition):
            if not isinstance(fragment, ds.ParquetFileFragment):
                yield from fragment.to_batches(schema, names, condition, size)
            elif condition is None:
                yield from _parquet_batches(fragment, pa.schema(map(schema.field, names)), size)
            else:
                for batch in _parquet_batches(fragment, schema, size):
                    yield from pa.table(batch).filter(condition).select(names).to_batches()


def _parquet_batches(fragment: Any, schema: Any, size: int) -> Iterator[Any]:
    """Page by page, where a scan would hold whole row groups. A folder's name may give a column, or nothing may."""
    known = ds.get_partition_keys(fragment.partition_expression)
    with pq.ParquetFile(fragment.open(), pre_buffer=False, buffer_size=BUFFER) as file:
        stored = [name for name in schema.names if name in file.schema_arrow.names]
        for batch in file.iter_batches(size, [group.id for group in fragment.row_groups], stored, use_threads=False):
            columns = [
                batch[name] if name in stored else pa.repeat(known.get(name), len(batch)) for name in schema.names
            ]
            yield pa.record_batch(list(map(_cast, columns, schema.types)), schema=schema)


def _cast(column: Any, kind: Any) -> Any:
    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(column.type):
        column = column.cast(kind.value_type).dictionary_encode()
    return column.cast(kind)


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


def _stamp(dataset: Any) -> Hashable:
    if isinstance(dataset, ds.FileSystemDataset):
        return tuple((info.size, info.mtime_ns) for info in dataset.filesystem.get_file_info(dataset.files))
    return tuple(map(_stamp, getattr(dataset, "children", ())))
