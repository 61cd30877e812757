"""A family's rows in full: what its reader gives, with the covariates of its regressions."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.design import Columns, Design
from jaxest.data.left_out import LeftOut
from jaxest.data.rows import Whole
from jaxest.data.table import Table
from jaxest.errors import DataError
from jaxest.families.labels import SeenLabelReader
from jaxest.models.likelihood import Reading
from jaxest.numerics.trees import Array, Params

if TYPE_CHECKING:
    from jaxest.families.family import Family


class FamilyReading(Reading):
    def __init__(self, family: "Family", table: Table, named: Sequence[Hashable]) -> None:
        self.designs: dict[str, Design] = {}  # by their keys in a row
        self.keys: dict[str, str] = {}  # of each slot's covariates; slots with the same terms share them
        same: dict[Hashable, str] = {}
        for slot, linear in family.regressed.items():
            is_implied = slot in family.has_own_intercept
            self.keys[slot] = key = same.setdefault((linear.terms, linear.intercept, is_implied), f"x {slot}")
            self.designs[key] = linear.design(is_implied, table.columns or ())
            if linear.offset is not None:
                table.numbers(linear.offset)
                self.designs[f"offset {slot}"] = Design([linear.offset], False)
        variables = [name for design in self.designs.values() for name in design.variables]
        for name in variables:
            table.column(name)
        # The first also knows the labels that only rows left out of the fit have.
        self.reader = self._first_reader = family.reader(table, [*named, *variables])

    @property
    def response(self) -> str | None:
        return self.reader.response.label if self.reader.response.names else None

    @property
    def levels(self) -> list[Any] | None:
        return self.reader.levels

    @property
    def terms(self) -> dict[str, list[str]]:
        designs = {slot: self.designs[key] for slot, key in self.keys.items()}
        return {slot: ["Intercept"] * d.has_intercept + list(d.names or ()) for slot, d in designs.items()}

    @property
    def axes(self) -> dict[str, list[list[Any] | None]]:
        terms, levels = self.terms, self.levels
        axes = self.reader.axes
        axes |= {slot: [names] for slot, names in terms.items()}
        if levels and "probs" in terms:
            axes["probs"] = [levels[1:], terms["probs"]]
        return axes

    def training_rows(self, table: Table, counts: np.ndarray | None) -> Dataset:
        data, columns = self._usable(table, counts, left_out := LeftOut())
        left_out.warn()
        if len(data) == 0:
            others = f" or of {left_out.with_gaps}" if left_out.with_gaps else ""
            lacking = f"a value of {self.reader.response.label}{others}"
            raise DataError(f"The data are empty: every row is missing {lacking}, or has count 0.")
        if self.designs and data.kept is not None and isinstance(self._first_reader, SeenLabelReader):
            self.reader = copy.copy(self._first_reader)
            data = replace(data, columns={"y": self.reader.forget_absent(data.columns["y"])})
        if data.counts is not None:
            for key, design in self.designs.items():
                design.learn_counts(columns[key], data.kept, data.counts)
        return replace(data, columns=data.columns | self._matrices(columns, data.kept, len(data)))

    def used_rows(self, table: Table, counts: np.ndarray | None, left_out: LeftOut) -> Dataset:
        """As `training_rows`, for more of the same data: nothing is learnt, and there may be no rows."""
        for design in self.designs.values():
            design.require_rowwise()
        data, columns = self._usable(table, counts, left_out)
        if len(data) == 0:
            return data
        if self.reader is not self._first_reader and isinstance(self.reader, SeenLabelReader):
            data = self.reader.renumbered(data, self._first_reader.levels or [])
        return replace(data, columns=data.columns | self._matrices(columns, data.kept, len(data)))

    def rows(self, table: Table) -> tuple[Params, np.ndarray | None]:
        row, present = self.reader(table)
        return row | self._new_covariates(table), present

    def covariates(self, table: Table) -> Params:
        columns = self.reader.covariates(table, None) | self._new_covariates(table)
        return columns or {"number": Whole(np.arange(table.n_rows))}  # so that there is a column, whatever the model

    def decode(self, drawn: np.ndarray) -> np.ndarray:
        return self.reader.decode(drawn)

    def named(self, columns: Any) -> dict[Hashable, np.ndarray]:
        return {self._response_name: columns["y"]}

    def censored(self, columns: Any) -> Array:
        return self.reader.family.is_censored(columns)

    def name_drawn(self, drawn: Any) -> dict[Hashable, np.ndarray]:
        return {self._response_name: drawn}

    def with_drawn(self, columns: Any, drawn: dict[Hashable, np.ndarray]) -> Params:
        return columns | self.reader.family.as_observed(
            drawn.get(self._response_name, next(iter(drawn.values()))), columns
        )

    @property
    def _response_name(self) -> Hashable:
        names = self.reader.response.names
        return names[0] if names and len(names) == 1 else names

    def _usable(self, table: Table, counts: np.ndarray | None, left_out: LeftOut) -> tuple[Dataset, dict[str, Columns]]:
        """The responses of the rows that have all they need, and each design's columns for every row."""
        row, present = self._first_reader(table)
        columns, gaps = self._variables(table)
        if gaps:
            is_complete = ~np.any(list(gaps.values()), axis=0)
            is_lost = ~is_complete & (True if present is None else present) & (True if counts is None else counts > 0)
            left_out.add(int(is_lost.sum()), (name for own in columns.values() for name in own), gaps)
            present = is_complete if present is None else present & is_complete
        return Dataset(row, counts).keep(present), columns

    def _variables(self, table: Table) -> tuple[dict[str, Columns], dict[Hashable, np.ndarray]]:
        """The columns of each design, and the gaps in them."""
        columns = {key: design.read(table) for key, design in self.designs.items()}
        return columns, {name: rows for key, d in self.designs.items() for name, rows in d.gaps(columns[key]).items()}

    def _matrices(self, columns: dict[str, Columns], kept: np.ndarray | None, n_rows: int) -> Params:
        matrices = {key: design.matrix(columns[key], kept, n_rows) for key, design in self.designs.items()}
        return {key: matrix[:, 0] if key.startswith("offset") else matrix for key, matrix in matrices.items()}

    def _new_covariates(self, table: Table) -> Params:
        """A row with a missing covariate gets NaN."""
        columns, gaps = self._variables(table)
        if not gaps:
            return self._matrices(columns, None, table.n_rows)
        kept = ~np.any(list(gaps.values()), axis=0)
        shapes = {key: () if key.startswith("offset") else (len(d.names or ()),) for key, d in self.designs.items()}
        spread = {key: np.full((table.n_rows, *shape), np.nan) for key, shape in shapes.items()}
        for key, matrix in self._matrices(columns, kept, int(kept.sum())).items() if kept.any() else ():
            spread[key][kept] = matrix
        return spread
