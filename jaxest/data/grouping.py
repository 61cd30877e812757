"""The ways of giving many data sets, each brought to one table with a data set's number for every row."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxest.data.row_index import refuse_reordered
from jaxest.data.table import Table, collected, factorise, is_name, numeric, quoted
from jaxest.errors import DataError, name_rows

FORMS = "a list of data sets, arrays with one more leading axis, or a table with `by=` naming its groups"


@dataclass(frozen=True)
class Grouping:
    table: Table
    codes: np.ndarray
    keys: Sequence[Any]  # one for each data set, which may have no rows
    names: tuple[Hashable, ...] = ()  # of the columns that the keys came from
    indexes: Mapping[int, Any] = field(default_factory=dict)  # pandas' own, of listed data sets

    @cached_property
    def order(self) -> np.ndarray | None:
        """The rows by data set; None if they are so already."""
        if (self.codes[1:] >= self.codes[:-1]).all():
            return None
        return np.argsort(self.codes.astype(np.min_scalar_type(len(self.keys))), kind="stable")

    @cached_property
    def ends(self) -> np.ndarray:
        if self.order is None:
            return np.searchsorted(self.codes, np.arange(len(self.keys), dtype=self.codes.dtype), "right")
        return np.cumsum(np.bincount(self.codes, minlength=len(self.keys)))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    def rows_in(self, sets: np.ndarray | list[int]) -> np.ndarray:
        """Their positions in the table."""
        sizes = self.sizes[sets]
        places = np.repeat(self.ends[sets] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        return places if self.order is None else self.order[places]


def group(data: Any, by: Any) -> Grouping:
    if hasattr(data, "agg") and not hasattr(data, "shape"):
        raise DataError("These data are already grouped. Pass the table itself, and its group's column as `by=`.")
    if by is not None:
        return _by_labels(Table(data), by)
    if isinstance(data, list | tuple):
        return _of_list([collected(own) for own in data])
    table = Table(data)
    columns: dict[Any, Any] = {None: table.array} if table.columns is None else table.columns
    if any(isinstance(column, list | tuple) for column in columns.values()):  # whose lengths may differ
        return _of_list([{name: column[i] for name, column in columns.items()} for i in range(table.n_rows)])
    shapes = {np.shape(column)[:2] for column in columns.values()}
    if table.columns is not None and not isinstance(data, Mapping | np.ndarray):
        raise DataError(f"The data are one table. Many fits need {FORMS}.")
    if len(shapes) > 1 or len(shape := shapes.pop()) < 2:
        found = quoted(np.shape(column) for column in columns.values())
        raise DataError(
            f"The data have shape {found}, but need to start with (data sets, rows). Many fits need {FORMS}."
        )
    flat = {name: _flattened(column) for name, column in columns.items()}
    return _in_turn(flat.get(None, flat), np.full(shape[0], shape[1]))


def beside(grouping: Grouping, given: Any, is_by_labels: bool) -> Any:
    """An option with a value for each row, such as `counts=`, laid out as the data were, for the one table."""
    if given is None or is_name(given):
        return given
    if is_by_labels:
        return grouping.table.per_row(given, "The counts or weights")
    if not hasattr(given, "__len__") or [np.size(part) for part in given] != grouping.sizes.tolist():
        raise DataError("Counts or weights must name a column, or hold an array for each data set, as long as it is.")
    for i, part in enumerate(given):
        refuse_reordered(part, grouping.indexes.get(i), f"The counts or weights of data set {i}")
    return np.concatenate([numeric(part, "Counts or weights").ravel() for part in given if np.size(part)])


def rows_of(table: Table, rows: np.ndarray) -> Any:
    """Some of a table's rows, as data."""
    if table.columns is None:
        return _some(table.array, rows)
    return {name: _some(table.column(name), rows) for name in table.columns}


def _some(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, list | tuple):
        return [column[i] for i in rows]
    if isinstance(column, np.memmap):
        return np.asarray(column)[rows]
    if hasattr(column, "iloc"):
        return column.iloc[rows]
    return column.take(rows) if hasattr(column, "to_pylist") else column[rows]


def _flattened(column: Any) -> Any:
    column = np.asanyarray(column)
    return column.reshape(column.shape[0] * column.shape[1], *column.shape[2:])


def _in_turn(data: Any, sizes: np.ndarray) -> Grouping:
    return Grouping(Table(data), np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), range(len(sizes)))


def _by_labels(table: Table, by: Any) -> Grouping:
    """`by` is a column's name, a list of names, or a label for each row."""
    is_names = isinstance(by, list | tuple) and len(by) > 0 and all(is_name(name) for name in by)
    is_names = is_names and (len(by) != table.n_rows or all(name in (table.columns or ()) for name in by))
    names = (by,) if is_name(by) else tuple(by) if is_names else ()
    labels = [table.column(name) for name in names] or [table.per_row(by, "`by`")]
    if any(np.shape(column) not in [(table.n_rows,), (table.n_rows, 1)] for column in labels):
        raise DataError(f"`by` must name columns of labels, or hold a label for each of the {table.n_rows:,} rows.")
    codes, keys = zip(*(factorise(column, "`by`") for column in labels), strict=True)
    codes = tuple(own.ravel() for own in codes)
    if (is_missing := np.min(codes, axis=0) < 0).any():
        raise DataError(f"`by` is missing in {name_rows(is_missing)}. Drop those rows, or give them a label.")
    if len(labels) == 1:
        return Grouping(table, codes[0], keys[0], names)
    shape = [len(own) for own in keys]
    seen, joint = np.unique(np.ravel_multi_index(codes, shape), return_inverse=True)
    each = [[own[j] for j in at] for own, at in zip(keys, np.unravel_index(seen, shape), strict=True)]
    return Grouping(table, joint, list(zip(*each, strict=True)), names)


def _of_list(sets: Sequence[Any]) -> Grouping:
    tables = {i: _table(data, i) for i, data in enumerate(sets) if not _is_empty(data)}
    if not tables:
        raise DataError("The data are empty: no data set has any rows.")
    sizes = np.zeros(len(sets), int)
    sizes[list(tables)] = [table.n_rows for table in tables.values()]
    first, *_ = tables.items()
    names = first[1].columns
    for i, table in tables.items():
        if (names is None) != (table.columns is None) or set(names or ()) != set(table.columns or ()):
            ours, theirs = (quoted(own or ()) or "no column names" for own in (table.columns, names))
            raise DataError(f"Data set {i} has {ours}, but data set {first[0]} has {theirs}. They must be alike.")
    if names is None:
        joined = _end_to_end([table.array for table in tables.values()])
    else:
        joined = {name: _end_to_end([table.column(name) for table in tables.values()]) for name in names}
    return replace(_in_turn(joined, sizes), indexes={i: table.index for i, table in tables.items()})


def _is_empty(data: Any) -> bool:
    if isinstance(data, Mapping):
        return all(map(_is_empty, data.values()))
    return hasattr(data, "__len__") and getattr(data, "ndim", 1) > 0 and len(data) == 0


def _table(data: Any, i: int) -> Table:
    try:
        return Table(data)
    except DataError as error:
        raise DataError(f"In data set {i}: {error} Many fits need {FORMS}.") from None


def _end_to_end(parts: list[Any]) -> Any:
    """One column from its parts, keeping any order that its labels have."""
    dtypes = {getattr(part, "dtype", None) for part in parts if not isinstance(part, np.ndarray)}
    if any(hasattr(dtype, "categories") for dtype in dtypes):
        return _labels_end_to_end(parts)
    arrays = [part if isinstance(part, np.ndarray) else _as_array(part) for part in parts]
    if len(shapes := {array.shape[1:] for array in arrays}) > 1:
        raise DataError(f"The data sets' rows must all have one shape, but have {quoted(sorted(shapes))}.")
    if len({array.dtype.kind in "US" for array in arrays}) > 1:  # NumPy would turn the numbers into text
        arrays = [array.astype(object) for array in arrays]
    is_masked = any(isinstance(array, np.ma.MaskedArray) for array in arrays)
    return (np.ma.concatenate if is_masked else np.concatenate)(arrays)


def _as_array(part: Any) -> np.ndarray:
    try:
        array = np.asarray(part)
    except ValueError:
        raise DataError("A data set has rows of different lengths.") from None
    return np.asarray(part, object) if array.dtype.kind in "US" else array


def _labels_end_to_end(parts: list[Any]) -> Any:
    """Labels keep their declared order where the parts agree on it, and are otherwise sorted."""
    import pandas as pd

    cells = np.concatenate([np.asarray(part, object) for part in parts])
    dtypes: list[Any] = [getattr(part, "dtype", None) for part in parts]
    orders = {
        tuple(dtype.categories) if type(dtype).__name__ in ("CategoricalDtype", "Enum") else None for dtype in dtypes
    }
    if len(orders) > 1 or None in orders:
        if any(getattr(dtype, "ordered", False) for dtype in dtypes):
            raise DataError("An ordered column must list the same levels in every data set.")
        return pd.Categorical(cells)
    return pd.Categorical(cells, list(orders.pop() or ()), ordered=getattr(dtypes[0], "ordered", True))
