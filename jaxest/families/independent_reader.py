"""Reading several columns, each with the reader of its own family."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.response import Response
from jaxest.data.table import Table, quoted
from jaxest.errors import DataError
from jaxest.families.family import Family
from jaxest.families.independent_groups import Item, qualified
from jaxest.families.reader import Reader
from jaxest.numerics.trees import Params

MANY_LEVELS = 50


@dataclass
class ItemsReader(Reader):
    """A row's "y" has an entry for each item, which is NaN if the answer is missing."""

    readers: dict[Hashable, Reader] = field(default_factory=dict)
    unnamed_width: int | None = None  # of the training data, if they were one array

    @property
    def axes(self) -> dict[str, list[list[Any] | None]]:
        return {qualified(name, s): axes for name, reader in self.readers.items() for s, axes in reader.axes.items()}

    def __call__(self, table: Table) -> tuple[Params, np.ndarray | None]:
        table = self._as_in_training(table)
        rows, presences = zip(*(reader(table) for reader in self.readers.values()), strict=True)
        known = {
            qualified(name, key): values
            for name, row in zip(self.readers, rows, strict=True)
            for key, values in row.items()
            if key != "y"
        }
        present = None if any(mask is None for mask in presences) else np.any(presences, axis=0)
        return {"y": np.stack([row["y"] for row in rows]).T, **known}, present

    def covariates(self, table: Table, present: np.ndarray | None) -> Params:
        """The answers too, since they tell what to expect of the missing ones."""
        return self(table)[0]

    def decode(self, drawn: np.ndarray) -> np.ndarray:
        columns = [
            reader.decode(column.astype(int) if reader.family.is_discrete else column)
            for reader, column in zip(self.readers.values(), drawn.T, strict=True)
        ]
        kinds = {column.dtype.kind for column in columns}
        is_uniform = len(kinds) == 1 or kinds <= set("iuf")
        return np.column_stack([column if is_uniform else column.astype(object) for column in columns])

    def _as_in_training(self, table: Table) -> Table:
        """Columns go by position if either these data or the training data have no names."""
        if table.columns is not None and self.unnamed_width is None:
            return table
        names = list(self.readers if self.unnamed_width is None else range(self.unnamed_width))
        table = table.by_column()
        if len(found := list(table.columns or ())) != len(names):
            raise DataError(f"The model was fitted to {len(names)} column(s), but these data have {len(found)}.")
        found = names if set(found) == set(names) and self.unnamed_width else found
        return Table({name: table.column(own) for name, own in zip(names, found, strict=True)})


def item_readers(
    described: Family | Mapping[Hashable, Family], table: Table, named: Sequence[Hashable]
) -> dict[Hashable, Reader]:
    """`table` has named columns."""
    are_unnamed = isinstance(described, Family) and described.y is None
    if isinstance(described, Family):
        others = [*named, *described.columns.values()]
        free = [name for name in table.columns or () if name not in others]
        if described.y is None and not free:
            raise DataError(f"No column is left for Independent to describe, besides {quoted(others)}.")
        names = Response.choose(table, free if described.y is None else described.y, ()).names
        described = dict.fromkeys(names or (), described)
    if len({str(name) for name in described}) < len(described):
        raise DataError(f"Two of the columns {quoted(described)} would give their parameters the same names.")
    readers = {}
    for name, family in described.items():
        own = copy.copy(family)
        own.y = [name]
        readers[name] = own.reader(table, ())
        if are_unnamed and len(levels := readers[name].levels or ()) > max(MANY_LEVELS, table.n_rows / 2):
            raise DataError(
                f"Column {name!r} has {len(levels):,} levels in {table.n_rows:,} rows, so it looks like an identifier "
                "or a measurement. Drop it, or name the items with `y=[...]` on the family."
            )
    return readers


def read_item(name: Hashable, column: int, reader: Reader, table: Table) -> Item:
    rows, present = reader(table)
    if not len(answered := Dataset(rows).keep(present)):
        raise DataError(f"Every row is missing a value of {reader.response.label}. Leave that column out.")
    return Item(name, column, reader.family, answered.glance())
