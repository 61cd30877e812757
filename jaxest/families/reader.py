"""Reading a family's rows from a table, and checking them against its support."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.data.response import Response
from jaxest.data.table import Table, any_in_row
from jaxest.errors import DataError, name_rows, shown
from jaxest.models.space import refuse_if_huge
from jaxest.numerics.trees import Params

if TYPE_CHECKING:
    from jaxest.families.family import Family

WIDE = 1000  # columns


@dataclass
class Reader:
    family: "Family"
    response: Response
    width: int | None = None  # the number of response columns, once the training data have been read
    levels: list[Any] | None = None  # the labels that the response's codes stand for

    @classmethod
    def of(cls, family: "Family", table: Table, named: Sequence[str]) -> "Reader":
        return cls(family, Response.choose(table, family.y, [*named, *family.columns.values()]))

    @property
    def axes(self) -> dict[str, list[list[Any] | None]]:
        """For some slots, labels for their entries."""
        return {"probs": [self.levels]} if self.levels and "probs" in self.family.slots else {}

    def __call__(self, table: Table) -> tuple[Params, np.ndarray | None]:
        """The rows, and which of them have a response (None if all do)."""
        y = self.values(table)
        self._check_width(y)
        present = self._present(y)
        row = {"y": y if self.family.is_vector else y[:, 0], **self.covariates(table, present)}
        if np.isfinite(self.family.support).any() or self.family.inner:
            with np.errstate(invalid="ignore"):
                inside = self.family.in_support(row)
            if not inside.all() and (outside := any_in_row(~inside) & (True if present is None else present)).any():
                raise DataError(
                    f"{type(self.family).__name__} needs values that are {self.family.support_text}, but found "
                    f"{shown(row['y'][outside][0])} in {name_rows(outside)} of {self.response.label}."
                )
        return row, present

    def values(self, table: Table) -> np.ndarray:
        return self.response.matrix(table)

    def covariates(self, table: Table, present: np.ndarray | None) -> Params:
        """The columns that the family's formulas take as known."""
        known = {}
        for key, name in self.known_columns().items():
            known[key] = table.numbers(name)
            is_allowed, requirement = self.family.check_known(key, known[key])
            if (bad := ~is_allowed if present is None else ~is_allowed & present).any():
                raise DataError(f"Column {name!r} must hold {requirement}, but does not in {name_rows(bad)}.")
        return known

    def known_columns(self) -> Mapping[str, Hashable]:
        return self.family.columns

    def decode(self, drawn: np.ndarray) -> np.ndarray:
        """Drawn responses, as the user would write them."""
        return drawn

    def _check_width(self, y: np.ndarray) -> None:
        width = y.shape[1]
        if self.width not in (None, width):
            raise DataError(f"The model was fitted to {self.width} response column(s), but these data have {width}.")
        if width > 1 and not self.family.is_vector:
            raise DataError(
                f"{type(self.family).__name__} describes one column, but got {width}: {self.response.label}. "
                "Pass one column or name it with `y=`; for real vectors, use MultivariateNormal."
            )
        if self.width is None and width > WIDE:  # before any work on the cells
            refuse_if_huge(self.family.constraints(np.zeros(width), np.ones(width)).values())
        self.width = width

    def _present(self, y: np.ndarray) -> np.ndarray | None:
        with np.errstate(all="ignore"):
            if y.dtype.kind != "f" or np.isfinite(y.sum()):
                return None
        if (infinite := np.isinf(y)).any():
            column = int(infinite.any(axis=0).argmax())
            where = f"{name_rows(infinite[:, column])} of {self.response.label_of(column, y.shape[1])}"
            raise DataError(f"There are infinite values in {where}. Remove them, or mark them missing with NaN.")
        empty = np.isnan(y)
        present = ~empty.all(axis=1)
        if (partial := empty.any(axis=1) & present).any():
            raise DataError(
                f"Some cells, but not all, are missing in {name_rows(partial)} of {self.response.label}. "
                f"{type(self.family).__name__} needs whole rows: drop these or fill them in."
            )
        return present
