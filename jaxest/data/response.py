"""Which of a table's columns a built-in model describes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxest.data.table import Table, numeric, quoted
from jaxest.errors import DataError


@dataclass(frozen=True)
class Response:
    """Chosen once, from the training data, so that new data are read the same way in any column order."""

    names: tuple[Hashable, ...] | None  # None when the data are one array

    @classmethod
    def choose(cls, table: Table, y: Any, otherwise_named: Sequence[Hashable]) -> "Response":
        if y is not None:
            is_one = not np.ndim(y) or (isinstance(y, tuple) and y in list(table.columns or ()))  # of a MultiIndex
            names = (y,) if is_one else tuple(y)
            for name in names:
                table.column(name)
            return cls(names)
        if table.columns is None:
            return cls(None)
        taken = {table.own_name(name) for name in otherwise_named}
        candidates = tuple(name for name in table.columns if name not in taken)
        if otherwise_named and len(candidates) != 1:
            raise DataError(
                f"The response is ambiguous: the candidates are {quoted(candidates) or 'none'}. "
                "Name it with `y=` on the family."
            )
        return cls(candidates)

    @property
    def label(self) -> str:
        if self.names is None:
            return "the data"
        return f"column{'s' * (len(self.names) > 1)} {quoted(self.names)}"

    def label_of(self, index: int, width: int) -> str:
        """What to call one of the response's `width` columns."""
        if self.names is not None and len(self.names) == width:
            return f"column {self.names[index]!r}"
        return self.label if width == 1 else f"column {index} of {self.label}"

    def columns(self, table: Table) -> dict[str, Any]:
        """The raw columns, by label."""
        if table.columns is None:
            return {"The data": table.array}
        return {f"Column {name!r}": table.column(name) for name in self.names or table.columns}

    def matrix(self, table: Table) -> np.ndarray:
        """The response as (rows, columns)."""
        parts = [numeric(column, label) for label, column in self.columns(table).items()]
        for part in parts:
            if part.ndim > 2 or part.size == 0:
                raise DataError(f"The response, {self.label}, has shape {part.shape}; expected (rows, columns).")
        return parts[0].reshape(table.n_rows, -1) if len(parts) == 1 else np.column_stack(parts)
