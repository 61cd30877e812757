"""The data that a posterior has seen, kept so that more can be added to them."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.in_place import InPlace, in_place_if_large
from jaxest.data.source import source_of
from jaxest.data.table import Table, cells_of, is_name, numeric, quoted
from jaxest.errors import DataError
from jaxest.estimation.saving.rows import NEEDS_ROWS, Withheld
from jaxest.families.labels import ordered_levels


@dataclass(frozen=True)
class Batch:
    data: Any
    counts: Any
    earlier: tuple["Batch", ...]
    guard: Dataset  # which can tell whether arrays too large to copy have changed
    withheld: Withheld | None = None  # in place of the rows of a posterior that was loaded without them

    @classmethod
    def without_rows(cls, withheld: Withheld, counts: Any) -> "Batch":
        return cls(None, counts, (), Dataset(None), withheld)

    @property
    def absent(self) -> Withheld | None:
        """What stands for all the rows so far, if the first are not here."""
        if self.earlier and (first := self.earlier[0].withheld):
            return replace(first, trace=None)
        return self.withheld

    def require_rows(self) -> None:
        if self.absent:
            raise DataError(NEEDS_ROWS)

    @classmethod
    def of(cls, data: Any, counts: Any, earlier: "Batch | None" = None) -> "Batch":
        """A copy, since the caller may fill the same array with the next batch."""
        if counts is None and earlier and is_name(earlier.counts) and earlier.counts in (Table(data).columns or ()):
            counts = earlier.counts
        guard = Dataset(None)
        if source_of(data) is None:
            if all(type(array) is np.ndarray for array in (data.values() if isinstance(data, dict) else [data])):
                guard = in_place_if_large(Dataset(data))
            data, guard = (data, guard) if isinstance(guard, InPlace) else (_copied(data), Dataset(None))
        before = (*earlier.earlier, replace(earlier, earlier=())) if earlier else ()
        return cls(data, copy.deepcopy(counts), before, guard)

    def together(self, is_later: bool = False) -> tuple[Any, Any]:
        """The data and the counts of this batch and all those before it. If `is_later`, it too may have changed."""
        self.require_rows()
        batches = [*self.earlier, self]
        for batch in batches if is_later else self.earlier:
            with batch.guard.unchanged():
                pass
        if len(batches) == 1:
            return self.data, self.counts
        tables = [Table(batch.data) for batch in batches]
        each = [table.weights(batch.counts, "counts") for table, batch in zip(tables, batches, strict=True)]
        counts = None
        if any(own is not None for own in each):
            pairs = zip(tables, each, strict=True)
            counts = np.concatenate([np.ones(table.n_rows) if own is None else own for table, own in pairs])
        if all(isinstance(table.array, list) for table in tables):  # of rows, or of sequences
            return [item for batch in batches for item in batch.data], counts
        if tables[0].columns is None:
            if any(table.columns is not None for table in tables):
                raise DataError("The earlier data had no column names, but these have. Pass them in the same form.")
            return _joined([table.array for table in tables]), counts
        name = next((batch.counts for batch in batches if is_name(batch.counts)), None)
        names = [own for own in tables[0].columns if own != name]
        if lacking := [own for own in names if own not in (tables[-1].columns or ())]:
            raise DataError(f"The earlier data had the columns {quoted(lacking)}, which these lack.")
        columns = {own: _joined([table.column(own) for table in tables]) for own in names}
        return (columns, counts) if name is None else (columns | {name: counts}, name)


def _copied(data: Any) -> Any:
    Table(data)  # which refuses what is no data, and may not be copied
    return copy.deepcopy(data)


def _joined(parts: list[Any]) -> Any:
    """One column from several. The first one's order of levels is kept."""
    import pandas as pd

    dtype, ordered = getattr(parts[0], "dtype", None), ordered_levels(parts[0])
    if levels := ordered or (isinstance(dtype, pd.CategoricalDtype) and list(dtype.categories)):
        cells = np.concatenate([np.asarray(cells_of(part), object) for part in parts])
        levels = list(dict.fromkeys([*levels, *pd.unique(cells[~pd.isna(cells)])]))
        return pd.Categorical(cells, levels, bool(ordered))
    try:
        parts = [numeric(part, "") for part in parts]
    except DataError:  # labels
        parts = [np.asarray(cells_of(part), object) for part in parts]
    if len(widths := {part[:1].size for part in parts}) > 1:
        raise DataError(f"The batches have rows of different lengths: {sorted(widths)}.")
    return np.concatenate([part.reshape(len(part), *parts[0].shape[1:]) for part in parts])
