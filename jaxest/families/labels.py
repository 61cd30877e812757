"""Responses that are labels. Formulas see each one as its position among the levels, or NaN if it is missing."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.table import Table, any_in_row, factorise, in_all_rows, quoted
from jaxest.errors import DataError, ModelError, name_rows
from jaxest.families.reader import Reader

if TYPE_CHECKING:
    from jaxest.families.labelled import Labelled


class LabelReader(Reader):
    levels: list[Any]

    def values(self, table: Table) -> np.ndarray:
        parts = [encode(column, self.levels, self.response.label) for column in self.response.columns(table).values()]
        return np.column_stack([part.reshape(table.n_rows, -1) for part in parts])

    def decode(self, drawn: np.ndarray) -> np.ndarray:
        return decode(drawn, self.levels)


class SeenLabelReader(LabelReader):
    """Nothing declares the levels, so they are the labels that occur."""

    family: "Labelled"

    def forget_absent(self, codes: np.ndarray) -> np.ndarray:
        """Drop the levels that only rows left out of the fit have, and number the others anew."""
        occurs = np.bincount(codes.astype(int), minlength=len(self.levels)) > 0
        if occurs.all():
            return codes
        self.levels = list(compress(self.levels, occurs))
        self.family = self.family.with_levels(self.levels, self.response.label)
        return (np.cumsum(occurs) - 1).astype(codes.dtype)[codes.astype(int)]

    def renumbered(self, data: Dataset, before: list[Any]) -> Dataset:
        """Rows that were read when the levels were `before`."""
        positions = {level: i for i, level in enumerate(self.levels)}
        old = data.columns["y"].astype(int)
        codes = np.array([positions.get(level, -1) for level in before])[old]
        if (is_forgotten := codes < 0).any():
            raise DataError(
                f"Found {before[old[is_forgotten][0]]!r} in {name_rows(in_all_rows(is_forgotten, data.kept))} of "
                f"{self.response.label}, but the levels are {quoted(self.levels)}."
            )
        return replace(data, columns={"y": codes})


def checked_levels(levels: Any) -> list[Any] | None:
    """A user's `levels=`, as a list of plain Python values."""
    if levels is None:
        return None
    import pandas as pd

    if isinstance(levels, Iterable) and not isinstance(levels, str | bytes | set | frozenset):
        listed = list(levels)
        if len(listed) > 1 and all(pd.api.types.is_scalar(v) or isinstance(v, pd.Interval) for v in listed):
            listed = pd.Index(listed).tolist()
            if len(set(listed)) == len(listed) and not any(map(pd.isna, listed)):
                return listed
    raise ModelError(f"`levels` must be a list of two or more different labels, none missing; got {levels!r}.")


def ordered_levels(column: Any) -> list[Any] | None:
    """All the levels of a pandas ordered categorical or a polars Enum, whether or not they occur."""
    dtype = getattr(column, "dtype", None)
    is_ordered = getattr(dtype, "ordered", type(dtype).__name__ == "Enum")
    return list(dtype.categories) if dtype is not None and is_ordered else None


def seen_levels(column: Any, where: str) -> list[Any]:
    """The labels that occur: sorted, or in a pandas categorical's own order."""
    levels = factorise(column, where)[1]
    # A missing cell turns a column of integers into floats.
    return [int(v) for v in levels] if all(isinstance(v, float) and v.is_integer() for v in levels) else levels


def are_numbers(levels: list[Any]) -> bool:
    return all(isinstance(level, numbers.Real) for level in levels)


def encode(labels: Any, levels: list[Any], where: str) -> np.ndarray:
    """Small integers shaped like `labels`, or floats if any is missing."""
    found, distinct = factorise(labels, where)
    positions = {level: i for i, level in enumerate(levels)}
    if unknown := [i for i, label in enumerate(distinct) if label not in positions]:
        rows = any_in_row(np.atleast_1d(found == unknown[0]))
        raise DataError(
            f"Found {distinct[unknown[0]]!r} in {name_rows(rows)} of {where}, but the levels are {quoted(levels)}."
        )
    codes = np.array([positions[label] for label in distinct], np.min_scalar_type(len(levels)))
    return np.asarray((np.append(codes.astype(float), np.nan) if (found < 0).any() else codes)[found])


def decode(codes: Any, levels: list[Any]) -> np.ndarray:
    is_uniform = are_numbers(levels) or all(isinstance(level, str) for level in levels)
    return np.array(levels, None if is_uniform else object)[np.asarray(codes, int)]
