"""The Bernoulli distribution."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxest.data.table import Table
from jaxest.errors import DataError, ModelError, name_rows
from jaxest.families.binomial import Binomial
from jaxest.families.reader import Reader
from jaxest.numerics.trees import Array, Params


class Bernoulli(Binomial):
    """One trial that succeeds or fails.

    Parameters
    ----------
    p : number or family, optional
        The chance of success: estimated if left out, fixed if a number, given a prior if a family.
    levels : pair of labels, optional
        Failure, then success. Not needed for 0 and 1, booleans, or an ordered categorical.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> coin = jx.Bernoulli(p=jx.Beta(3, 3), levels=["tails", "heads"])
    >>> print(round(jx.fit_map(coin, ["heads"] * 2 + ["tails"] * 8).params["p"] * 14, 6))
    4.0
    """

    support_text = "0 or 1 (for other labels, give `levels=[failure, success]`)"

    def __init__(self, p: Any = None, *, levels: Sequence[Any] | None = None, y: Any = None) -> None:
        if levels is not None and (isinstance(levels, str | set) or len(levels) != 2 or len(set(levels)) != 2):
            raise ModelError(f"`levels` must be two different labels, failure then success; got {levels!r}.")
        super().__init__(p, 1, y=y)
        self.levels = None if levels is None else list(levels)

    def log_base(self, rows: Params) -> Array:
        return 0.0

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return jax.random.bernoulli(key, params["p"]).astype(int)

    def encode(self, x: Any) -> np.ndarray:
        return super().encode(x) if self.levels is None else _codes(_cells(x), self.levels, "`x`")

    def reader(self, table: Table, named: Sequence[str]) -> Reader:
        reader = LabelReader.of(self, table, named)
        dtype = getattr(next(iter(reader.response.columns(table).values())), "dtype", None)
        reader.levels = self.levels or _ordered_levels(dtype)
        return reader

    def _settings_shown(self) -> list[str]:
        return [] if self.levels is None else [f"levels={self.levels!r}"]


class LabelReader(Reader):
    def values(self, table: Table) -> np.ndarray:
        if self.levels is None:
            try:
                return super().values(table)
            except DataError as error:
                raise DataError(f"{error} For labels, give Bernoulli `levels=[failure, success]`.") from None
        cells = np.column_stack([_cells(column) for column in self.response.columns(table).values()])
        return _codes(cells, self.levels, self.response.label)


def _cells(labels: Any) -> np.ndarray:
    return np.ma.asarray(labels, dtype=object).filled(np.nan)


def _codes(cells: np.ndarray, levels: list[Any], where: str) -> np.ndarray:
    import pandas as pd

    codes = pd.Index(levels, dtype=object).get_indexer(cells.ravel()).reshape(cells.shape)
    if (unknown := (codes < 0) & ~pd.isna(cells)).any():
        raise DataError(f"Found {cells[unknown][0]!r} in {name_rows(unknown)} of {where}, but the levels are {levels}.")
    return np.where(codes < 0, np.nan, codes)


def _ordered_levels(dtype: Any) -> list[Any] | None:
    """The two levels of a pandas ordered categorical or a polars Enum."""
    is_ordered = getattr(dtype, "ordered", type(dtype).__name__ == "Enum")
    return list(dtype.categories) if is_ordered and len(dtype.categories) == 2 else None
