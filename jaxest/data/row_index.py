"""Rows are matched by position. This refuses the inputs for which a pandas index would match them otherwise."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from jaxest.errors import DataError


def index_of(values: Any) -> Any:
    """That of a pandas table or series, and else None."""
    return values.index if hasattr(values, "iloc") else None


def without_stored_index(names: Iterable[Any]) -> list[Any]:
    """Column names, without those under which Arrow and Parquet keep a pandas index that has no name."""
    return [name for name in names if not str(name).startswith("__index_level_")]


def shared_index(columns: Mapping[Hashable, Any]) -> Any:
    """That of the first series among the columns."""
    index = None
    for name, column in columns.items():
        if index is None:
            index = index_of(column)
        else:
            refuse_reordered(column, index, f"Column {name!r}")
    return index


def refuse_reordered(values: Any, index: Any, label: str) -> None:
    """Either reading is common: one of the two was sorted, or was made afresh from an array in the other's order.

    An index with other labels cannot be meant to match rows, so it is no cause for doubt.
    """
    own = index_of(values)
    if own is None or index is None or len(own) != len(index) or own.equals(index):
        return
    if own.nlevels == index.nlevels and own.isin(index).all() and index.isin(own).all():
        raise DataError(
            f"{label}: the index has the labels of the data's in another order, so it is not clear which rows go "
            "together. To match them by label, use `.reindex(data.index)`; by position, `.to_numpy()`."
        )
