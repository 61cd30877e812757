"""A mixture's rows: each kind of component's, with any covariates of the weights and any known components."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.table import Table, is_name, quoted, rows_kept
from jaxest.errors import DataError
from jaxest.families.labels import encode, ordered_levels, seen_levels
from jaxest.families.normal import Normal
from jaxest.families.reading import FamilyReading
from jaxest.latent.base import LABEL
from jaxest.latent.general import GATE
from jaxest.models.likelihood import Reading
from jaxest.models.linear import Linear
from jaxest.numerics.trees import Array, take

BLANK = " "  # a column of zeros, so that a regression without a response can be read as a family's is


class Covariates:
    """Those of one `Linear`, as "x loc" and "offset loc"."""

    def __init__(self, linear: Linear, table: Table) -> None:
        self.reading = FamilyReading(Normal(linear, 1.0, y=BLANK), _with_blank(table), ())
        self.variables = [name for design in self.reading.designs.values() for name in design.variables]

    def gaps(self, table: Table) -> dict[Hashable, np.ndarray]:
        """For each column with missing cells, the rows that have them."""
        return {name: rows for d in self.reading.designs.values() for name, rows in d.gaps(d.read(table)).items()}

    def training_rows(self, table: Table, counts: np.ndarray | None) -> Dataset:
        data = self.reading.training_rows(_with_blank(table), counts)
        return Dataset(_without_response(data.columns), None, data.kept)

    def rows(self, table: Table) -> Any:
        return _without_response(self.reading.rows(_with_blank(table))[0])


class Labels:
    """Positions from 0 stand for themselves. Other labels go to the first components, in order."""

    def __init__(self, given: Any, table: Table, k: int) -> None:
        self.name = given if is_name(given) else None
        self.where = "`labels`" if self.name is None else f"column {given!r}"
        column = table.per_row(given, self.where)
        if np.shape(column) not in [(table.n_rows,), (table.n_rows, 1)]:
            raise DataError(f"{self.where} has shape {np.shape(column)}; it needs one label for each of the rows.")
        seen = ordered_levels(column) or seen_levels(column, self.where)
        self.levels = list(range(k)) if set(seen) <= set(range(k)) else seen
        if len(self.levels) > k:
            raise DataError(f"There are {k} components, but {len(seen)} labels in {self.where}: {quoted(seen)}.")
        self.training = self._codes(column)

    def rows(self, table: Table) -> dict[str, np.ndarray]:
        """New data need not have the column."""
        return {LABEL: self._codes(table.column(self.name))} if self.name in (table.columns or ()) else {}

    def _codes(self, column: Any) -> np.ndarray:
        return encode(column, self.levels, self.where).astype(float).ravel()


@dataclass(frozen=True)
class MixtureReading(Reading):
    parts: list[tuple[Reading, str, str | None]]  # each with its slots' prefix, and its key in a row
    gate: Covariates | None
    labels: Labels | None
    k: int

    @property
    def response(self) -> str | None:
        return self._first.response

    @property
    def levels(self) -> list[Any] | None:
        return self._first.levels

    @property
    def terms(self) -> dict[str, list[str]]:
        own = {prefix + slot: names for reading, prefix, _ in self.parts for slot, names in reading.terms.items()}
        return own | ({"weights": self.gate.reading.terms["loc"]} if self.gate else {})

    @property
    def axes(self) -> dict[str, list[list[Any] | None]]:
        own = {prefix + slot: axes for reading, prefix, _ in self.parts for slot, axes in reading.axes.items()}
        return own | ({"weights": [list(range(1, self.k)), self.terms["weights"]]} if self.gate else {})

    def training_rows(self, each: list[Dataset], gate: Dataset | None, counts: np.ndarray | None) -> Dataset:
        """The rows that all of them kept."""
        masks = [data.kept for data in [*each, gate] if data is not None and data.kept is not None]
        kept = np.all(masks, axis=0) if masks else None
        if kept is not None and not kept.any():
            raise DataError("The data are empty: no row has all that every component needs.")

        def common(data: Dataset) -> Any:
            is_all = kept is None or len(data) == np.count_nonzero(kept)
            return data.columns if is_all else take(data.columns, rows_kept(kept, data.kept))

        columns = self._joined([common(data) for data in each]) | ({GATE: common(gate)} if gate else {})
        columns |= {LABEL: rows_kept(self.labels.training, kept)} if self.labels else {}
        return Dataset(columns, None if counts is None else rows_kept(counts, kept), kept)

    def rows(self, table: Table) -> tuple[Any, np.ndarray | None]:
        each, present = zip(*(reading.rows(table) for reading, _, _ in self.parts), strict=True)
        return self._joined(list(each)) | self._extras(table), next((m for m in present if m is not None), None)

    def covariates(self, table: Table) -> Any:
        return self._joined([reading.covariates(table) for reading, _, _ in self.parts]) | self._extras(table)

    def named(self, columns: Any) -> dict[Hashable, np.ndarray]:
        return self._first.named(self._split(columns)[0])

    def censored(self, columns: Any) -> Array | None:
        return self._first.censored(self._split(columns)[0])

    def decode(self, drawn: np.ndarray) -> np.ndarray:
        return self._first.decode(drawn)

    def name_drawn(self, drawn: Any) -> dict[Hashable, np.ndarray]:
        return self._first.name_drawn(drawn)

    def with_drawn(self, columns: Any, drawn: dict[Hashable, np.ndarray]) -> Any:
        pairs = zip(self.parts, self._split(columns), strict=True)
        return columns | self._joined([reading.with_drawn(own, drawn) for (reading, _, _), own in pairs])

    @property
    def _first(self) -> Reading:
        return self.parts[0][0]

    def _extras(self, table: Table) -> dict[str, Any]:
        return ({GATE: self.gate.rows(table)} if self.gate else {}) | (self.labels.rows(table) if self.labels else {})

    def _joined(self, each: list[Any]) -> dict[Any, Any]:
        keys = [key for _, _, key in self.parts]
        return each[0] if keys == [None] else dict(zip(keys, each, strict=True))

    def _split(self, columns: Any) -> list[Any]:
        return [columns if key is None else columns[key] for _, _, key in self.parts]


def _with_blank(table: Table) -> Table:
    if table.columns is None:
        raise DataError("A regression needs named columns, but the data have none. Pass a table.")
    return Table(table.columns | {BLANK: np.zeros(table.n_rows, np.int8)})


def _without_response(columns: dict[str, Any]) -> dict[str, Any]:
    return {key: values for key, values in columns.items() if key != "y"}
