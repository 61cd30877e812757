"""Whatever the user passed as data, seen as one array or as named columns."""

import numbers
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxest.data.row_index import index_of, refuse_reordered, shared_index, without_stored_index
from jaxest.data.source import MappedSource, source_of
from jaxest.errors import DataError, listing, name_rows


class Table:
    """Columns are converted when they are asked for, so the ones a model ignores may hold anything."""

    def __init__(self, data: Any) -> None:
        if (source := source_of(data)) is not None and not isinstance(source, MappedSource):
            data = source.load()
        data = collected(data)
        self.columns = _named_columns(data)
        self.array = _decoded(data) if self.columns is None else None
        if self.columns is None:
            self.n_rows = _length(data, "The data")
        else:
            lengths = {name: _length(column, f"Column {name!r}") for name, column in self.columns.items()}
            if len(set(lengths.values())) > 1:
                sizes = listing([f"{name!r} has {length}" for name, length in lengths.items()])
                raise DataError(f"The columns differ in length: {sizes} rows. Rows are the first axis.")
            self.n_rows = next(iter(lengths.values()), 0)
        if self.n_rows == 0:
            raise DataError("The data are empty: there are no rows.")
        self.index = shared_index(data) if isinstance(data, Mapping) else index_of(data)

    def column(self, name: Hashable) -> Any:
        if self.columns is None:
            raise DataError(f"Column {name!r} was asked for, but the data have no column names. Pass a table.")
        if (own := self.own_name(name)) not in self.columns:
            raise DataError(f"There is no column {name!r}. The columns are {quoted(self.columns)}.")
        return _decoded(self.columns[own])

    def own_name(self, name: Hashable) -> Hashable:
        """Text also names the column that prints as it does: "2" for 2, or an accent that is encoded otherwise."""
        if not isinstance(name, str) or name in (self.columns or ()):
            return name
        printed = {unicodedata.normalize("NFC", str(own)): own for own in self.columns or ()}
        return printed.get(unicodedata.normalize("NFC", name), name)

    def per_row(self, given: Any, label: str) -> Any:
        """An option that is a column's name, or has a value for each row, as a column."""
        if is_name(given):
            return self.column(given)
        refuse_reordered(given, self.index, label)
        return _decoded(given)

    def by_column(self) -> "Table":
        """The same data with named columns. Those of an array are 0, 1, 2 and so on."""
        if self.columns is not None:
            return self
        cells = cells_of(self.array)
        if cells.ndim > 2 or cells.size == 0:
            raise DataError(f"The data have shape {cells.shape}; expected (rows, columns).")
        return Table({0: cells} if cells.ndim == 1 else dict(enumerate(np.ascontiguousarray(cells.T))))

    def keep(self, mask: np.ndarray | None) -> "Table":
        """Only the rows in `mask`."""
        if mask is None:
            return self
        if self.columns is None:
            return Table(cells_of(self.array)[mask])
        return Table({name: cells_of(self.column(name))[mask] for name in self.columns})

    def numbers(self, name: Hashable) -> np.ndarray:
        """A column that holds one number in each row."""
        values = numeric(self.column(name), f"Column {name!r}")
        if values.size != self.n_rows:
            raise DataError(f"Column {name!r} has shape {values.shape}, but must hold one number for each row.")
        return values.ravel()

    def weighing(
        self, counts: Any, sampling_weights: Any, may_be_empty: bool = False
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The product of the two, and the sampling weights alone."""
        weights = self.weights(counts, "counts", may_be_empty)
        if (sampling := self.weights(sampling_weights, "sampling_weights", may_be_empty)) is not None:
            weights = sampling if weights is None else weights * sampling
            if not (may_be_empty or np.any(weights)):
                raise DataError("The data are empty: every row has count 0 or sampling weight 0.")
        return weights, sampling

    def weights(self, given: Any, option: str, may_be_empty: bool = False) -> np.ndarray | None:
        """An option such as `counts=`, which is an array or a column name, as checked floats."""
        if given is None:
            return None
        label = f"`{option}`" + (f" (column {given!r})" if is_name(given) else "")
        values = numeric(self.per_row(given, label), label)
        if values.shape not in [(self.n_rows,), (self.n_rows, 1)]:
            raise DataError(f"{label} has shape {values.shape}; it needs one number for each of {self.n_rows} rows.")
        values = values.ravel().astype(float)
        if (bad := ~np.isfinite(values) | (values < 0)).any():
            raise DataError(f"{label} is negative, infinite or missing in {name_rows(bad)}.")
        if not (may_be_empty or values.any()):
            raise DataError(f"The data are empty: {label} is 0 in every row.")
        return values


def collected(data: Any) -> Any:
    """A polars LazyFrame as a table."""
    return data.collect() if type(data).__name__ == "LazyFrame" else data


def is_name(value: Any) -> bool:
    return isinstance(value, str | int | np.integer)


def quoted(names: Iterable[Hashable]) -> str:
    return listing([repr(name) for name in names], most=20)


def any_in_row(mask: np.ndarray) -> np.ndarray:
    return np.asarray(mask.reshape(len(mask), -1).any(axis=1))


def rows_kept(values: Any, kept: np.ndarray | None) -> Any:
    return values if kept is None else values[kept]


def in_all_rows(mask: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
    """A mask over the rows in `kept`, as a mask over all of them."""
    if kept is None:
        return mask
    spread = np.zeros_like(kept)
    spread[kept] = mask
    return spread


def numeric(column: Any, label: str) -> np.ndarray:
    """A boolean, integer or float array, with NaN for empty cells. Arrays are not copied or widened."""
    if isinstance(column, list | tuple) and column and isinstance(column[0], np.ma.MaskedArray):
        column = np.ma.array(column)
    if isinstance(column, np.ma.MaskedArray):
        column = np.ma.filled(column.astype(float if column.dtype.kind in "biuf" else object), np.nan)
    try:
        values = np.asarray(_unlisted(_decoded(column)))
        values = _stacked(values) if values.dtype == object and values.ndim == 1 else values
    except ValueError as error:
        raise DataError(f"{label} has rows of different lengths.") from error
    if values.dtype.kind in "OUS":
        return _from_objects(np.asarray(column, dtype=object) if values.dtype != object else values, label)
    if values.dtype.kind not in "biuf" and values.dtype.name != "bfloat16":
        raise DataError(f"{label} has type {values.dtype}, but real numbers are needed. Convert it first.")
    is_plain = values.dtype.isnative and values.dtype.itemsize <= 8 and values.dtype.kind != "V"
    return values if is_plain else values.astype(float)


def cells_of(column: Any) -> Any:
    """A column that may hold labels, as a NumPy or pandas array."""
    import pandas as pd

    if isinstance(column, np.ma.MaskedArray):
        return np.ma.filled(column.astype(object), np.nan)
    if isinstance(column, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return column
    # NumPy would turn a list's numbers and NaN into text if it also holds text.
    return np.asarray(column, None if hasattr(column, "__array__") else object)


def own_copy(column: Any, copy: bool = True) -> Any:
    """A NumPy array, or a pandas one where NumPy would lose the order of the levels or the empty cells."""
    import pandas as pd

    if type(getattr(column, "dtype", None)).__name__ == "Enum":
        return pd.Categorical(np.asarray(column), list(column.dtype.categories), ordered=True)
    if isinstance(getattr(column, "dtype", None), pd.api.extensions.ExtensionDtype):
        return pd.array(column, copy=copy)
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind in "biuf":
        return numeric(column, "")
    values = np.array(column, copy=copy or None)
    return values if values.dtype.kind in "biuf" else np.array(cells_of(column), copy=copy or None)


def factorise(labels: Any, where: str) -> tuple[np.ndarray, list[Any]]:
    """Each cell's position among the distinct labels, which is -1 where it is missing, and those labels."""
    import pandas as pd

    labels = cells_of(labels)
    try:
        found, distinct = pd.factorize(labels.ravel() if isinstance(labels, np.ndarray) else labels, sort=True)
    except TypeError:
        raise DataError(f"Each row of {where} must hold one label, such as a string or a number.") from None
    distinct = pd.Index(distinct) if distinct.dtype.kind in "mM" else distinct  # NumPy would list them as integers
    return found.reshape(labels.shape), [v.item() if isinstance(v, np.generic) else v for v in distinct.tolist()]


def _from_objects(cells: np.ndarray, label: str) -> np.ndarray:
    import pandas as pd

    def is_real(cell: object) -> bool:
        return isinstance(cell, numbers.Number | np.bool_) and not isinstance(cell, complex)

    empty = pd.isna(cells)
    if (bad := ~(empty | np.vectorize(is_real, otypes=[bool])(cells))).any():
        raise DataError(f"{label} holds {cells[bad][0]!r} where a number belongs, in {name_rows(any_in_row(bad))}.")
    return np.where(empty, np.nan, cells).astype(float)


def _stacked(cells: np.ndarray) -> np.ndarray:
    """Cells that each hold a row of numbers as one array. An empty cell is a row of NaN."""
    import pandas as pd

    empty = pd.isna(cells)
    if empty.all() or not (shape := np.shape(cells[empty.argmin()])):
        return cells
    blank = np.full(shape, np.nan)
    return np.array([blank if is_empty else np.asarray(cell) for cell, is_empty in zip(cells, empty, strict=True)])


def _unlisted(column: Any) -> Any:
    """An Arrow column of equally long lists as a matrix, without a Python object for each row."""
    if not hasattr(getattr(column, "type", None), "value_field") or column.null_count:
        return column
    lists = column.combine_chunks() if hasattr(column, "chunks") else column
    if np.ptp(np.asarray(lists.value_lengths())):
        return column
    cells = np.asarray(_unlisted(lists.flatten()))
    return cells.reshape(len(column), -1, *cells.shape[1:]) if cells.dtype.kind in "biuf" and cells.size else column


def _decoded(column: Any) -> Any:
    """Arrow's dictionary type as a pandas categorical. NumPy would lose its order and fill its empty cells."""
    if type(getattr(column, "dtype", None)).__name__ in ("Int128", "UInt128"):  # polars', which NumPy lacks
        return column.cast(float)
    in_pandas = getattr(getattr(column, "dtype", None), "pyarrow_dtype", None)
    if not hasattr(in_pandas or getattr(column, "type", None), "index_type"):
        return column
    labels = (getattr(column, "array", column).__arrow_array__() if in_pandas else column).to_pandas()
    return labels if labels.cat.ordered else labels.cat.reorder_categories(labels.cat.categories.sort_values())


def _named_columns(data: Any) -> dict[Hashable, Any] | None:
    if isinstance(data, Mapping):
        return dict(data)
    if isinstance(data, np.ndarray):
        names = data.dtype.names
    elif not hasattr(data, "__len__"):
        return None
    else:
        names = getattr(data, "column_names", getattr(data, "columns", None))
    if names is None:
        return None
    names = without_stored_index(names)
    if len(set(names)) < len(names):
        repeated = {name for name in names if names.count(name) > 1}
        raise DataError(f"More than one column is named {quoted(repeated)}. Give each its own name.")
    return {name: data[name] for name in names}


def _length(column: Any, label: str) -> int:
    is_sequence = hasattr(column, "__len__") and hasattr(column, "__getitem__") and getattr(column, "ndim", 1) > 0
    if not is_sequence or isinstance(column, str | bytes | Mapping) or hasattr(column, "toarray"):
        raise DataError(
            f"{label} must be a dense array, list, dict or table with rows on the first axis; "
            f"got {type(column).__name__}."
        )
    return len(column)
