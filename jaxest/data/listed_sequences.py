"""A list of sequences as one table of their steps."""

from itertools import islice
from typing import Any

import numpy as np

from jaxest.data.table import Table, cells_of, collected, is_name, quoted
from jaxest.errors import DataError


class JoinedTable(Table):
    """The sequences one after another. An option such as `counts=` may have a number for each sequence."""

    def __init__(self, sequences: list[Any]) -> None:
        self.lengths = np.array([_length(sequence, i) for i, sequence in enumerate(sequences)])
        if not self.lengths.any():
            raise DataError("The data are empty: no sequence has any steps.")
        parts = [sequence for sequence, length in zip(sequences, self.lengths, strict=True) if length]
        if not any(map(_is_table, parts)):
            super().__init__(_joined(parts, "The sequences"))
            return
        tables = [Table(part) for part in parts]
        names = list(tables[0].columns or ())
        if any(set(table.columns or ()) != set(names) for table in tables):
            raise DataError(f"The sequences must all have the same columns. The first has {quoted(names) or 'none'}.")
        super().__init__(
            {name: _joined([table.column(name) for table in tables], f"Column {name!r}") for name in names}
        )

    def weights(self, given: Any, option: str, may_be_empty: bool = False) -> np.ndarray | None:
        is_by_sequence = not (given is None or is_name(given)) and np.shape(given)[:1] == self.lengths.shape
        by_step = np.repeat(given, self.lengths, axis=0) if is_by_sequence else given
        return super().weights(by_step, option, may_be_empty)


def as_steps(table: Table, has_vectors: bool) -> Table:
    """A `JoinedTable` if the data are a list of sequences. `has_vectors` says whether a step is a vector."""
    data = table.array
    if data is None or isinstance(table, JoinedTable):
        return table
    if (rank := getattr(data, "ndim", 1)) > 1:
        return JoinedTable(list(np.asanyarray(data))) if rank == 3 else table
    first = collected(next(iter(data)))
    if not _is_table(first):
        shape = np.shape(cells_of(first)) if _is_sized(first) else ()
        is_row = len(shape) == 1 and has_vectors and all(_is_sized(row) and len(row) == len(first) > 0 for row in data)
        if not shape or is_row:
            return table
    return JoinedTable([first, *map(collected, islice(data, 1, None))])


def _is_table(sequence: Any) -> bool:
    is_records = isinstance(sequence, np.ndarray) and sequence.dtype.names is not None
    return is_records or isinstance(sequence, dict) or hasattr(sequence, "columns")


def _is_sized(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _length(sequence: Any, position: int) -> int:
    if not _is_sized(sequence):
        raise DataError(f"Item {position} of the list of sequences is {sequence!r}, where an array of steps belongs.")
    return len(next(iter(sequence.values()), ())) if isinstance(sequence, dict) else len(sequence)


def _joined(parts: list[Any], label: str) -> Any:
    import pandas as pd

    if all(isinstance(part, pd.Series) for part in parts):
        return pd.concat(parts, ignore_index=True)
    if all(isinstance(part, list | tuple) for part in parts):
        return [step for part in parts for step in part]
    arrays = [np.asarray(cells_of(part)) for part in parts]
    if len(shapes := {array.shape[1:] for array in arrays}) > 1:
        raise DataError(f"{label} must have steps of one shape, but these have {quoted(sorted(shapes))}.")
    is_mixed = len({array.dtype.kind in "biuf" for array in arrays}) > 1
    return np.concatenate(arrays, dtype=object if is_mixed else None)
