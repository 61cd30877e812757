"""A regression's covariates as a matrix. What is learnt from the training rows is applied to new ones."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxest.data.table import Table, any_in_row, numeric, rows_kept
from jaxest.errors import DataError, name_rows

Columns = dict[Any, Any]


class Design:
    """Numeric columns, side by side. `FormulaDesign` does the same for a formula."""

    def __init__(self, variables: Sequence[Hashable], has_intercept: bool) -> None:
        self.variables, self.has_intercept = list(variables), has_intercept
        self.names: list[str] | None = None  # of the matrix's columns, once the training rows have been read
        self.shapes: dict[Hashable, tuple[int, ...]] = {}  # of one row of each numeric column

    def learnt(self) -> dict[str, Any]:
        """What the training rows have taught it, as plain values."""
        return {"columns": self.variables, "shapes": self.shapes, "terms": self.names}

    def recall(self, learnt: dict[str, Any]) -> None:
        """In place of reading training rows."""
        self.shapes, self.names = dict(learnt["shapes"]), list(learnt["terms"])

    def read(self, table: Table) -> Columns:
        return {name: self._column(table, name) for name in self.variables}

    def gaps(self, columns: Columns) -> dict[Hashable, np.ndarray]:
        """For each column with missing cells, the rows that have them."""
        return {name: rows for name, values in columns.items() if (rows := _missing_rows(name, values)) is not None}

    def learn_counts(self, columns: Columns, kept: np.ndarray | None, counts: np.ndarray) -> None:
        """Before the first `matrix`: how often each of the rows in `kept` occurs."""

    def require_rowwise(self) -> None:
        """Refuse terms that would have to see all the rows at once."""

    def matrix(self, columns: Columns, kept: np.ndarray | None, n_rows: int) -> np.ndarray:
        """The rows in `kept`, with no column for the intercept."""
        parts = [rows_kept(columns[name], kept) for name in self.variables]
        self.names = [
            str(name) if part.ndim == 1 else f"{name}[{j}]"
            for name, part in zip(self.variables, parts, strict=True)
            for j in range(part[0].size)
        ]
        return side_by_side(parts, n_rows)

    def _column(self, table: Table, name: Hashable) -> Any:
        column = table.column(name)
        try:
            values = numeric(column, f"Column {name!r}")
        except DataError as error:
            raise DataError(f"{error} If it holds labels, write {as_factor(name)} in a formula.") from None
        if values.ndim > 2:
            raise DataError(f"Column {name!r} has shape {values.shape}, but a covariate has one or two axes.")
        shape = self.shapes.setdefault(name, values.shape[1:])
        if values[0].size != math.prod(shape):
            raise DataError(f"Column {name!r} has shape {values.shape}, but the fit needs {(len(values), *shape)}.")
        return values.reshape(len(values), *shape)


def as_factor(name: Hashable) -> str:
    return f"C({name})" if str(name).isidentifier() else f"C(`{name}`)"


def side_by_side(parts: list[np.ndarray], n_rows: int) -> np.ndarray:
    if len(parts) < 2:
        return parts[0].reshape(n_rows, -1) if parts else np.zeros((n_rows, 0))
    # Column by column, so that each copy is contiguous.
    matrix = np.empty((sum(part[0].size for part in parts), n_rows))
    return np.concatenate([part.reshape(n_rows, -1).T for part in parts], out=matrix).T


def _missing_rows(name: Hashable, values: Any) -> np.ndarray | None:
    if not isinstance(values, np.ndarray):
        rows = values.isna()
    else:
        with np.errstate(all="ignore"):
            if values.dtype.kind != "f" or np.isfinite(values.sum()):
                return None
        if (infinite := any_in_row(np.isinf(values))).any():
            raise DataError(
                f"Column {name!r} is infinite in {name_rows(infinite)}. Remove them, or mark them missing with NaN."
            )
        rows = any_in_row(np.isnan(values))
    return rows if rows.any() else None
