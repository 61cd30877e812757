"""The Bernoulli distribution."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.table import Table
from jaxest.errors import DataError, ModelError
from jaxest.families.binomial import Binomial
from jaxest.families.formulas import log_complement, log_of
from jaxest.families.labels import LabelReader, checked_levels, decode, encode, ordered_levels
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
        super().__init__(p, 1, y=y)
        self.levels = checked_levels(levels)
        if self.levels and len(self.levels) != 2:
            raise ModelError(f"`levels` must be two different labels, failure then success; got {levels!r}.")

    def log_density(self, params: Params, row: Params) -> Array:
        y = row["y"]
        return y * log_of(params, "p", y == 0) + (1 - y) * log_complement(params, "p", y == 1)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        is_success = row["y"] == 1
        return log_complement(params, "p", is_success), jnp.where(is_success, -jnp.inf, log_of(params, "p"))

    def log_base(self, rows: Params) -> Array:
        return 0.0

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return jax.random.bernoulli(key, params["p"]).astype(int)

    def encode(self, x: Any) -> np.ndarray:
        return super().encode(x) if self.levels is None else encode(x, self.levels, "`x`").astype(float)

    def sample(self, n: int, *, seed: int) -> np.ndarray:
        return decode(super().sample(n, seed=seed), self.levels or [0, 1])

    def reader(self, table: Table, named: Sequence[str]) -> Reader:
        reader = _NumberReader.of(self, table, named)
        levels = self.levels or ordered_levels(next(iter(reader.response.columns(table).values())))
        return LabelReader(self, reader.response, levels=levels) if levels and len(levels) == 2 else reader

    def _settings_shown(self) -> list[str]:
        return [] if self.levels is None else [f"levels={self.levels!r}"]


class _NumberReader(Reader):
    def values(self, table: Table) -> np.ndarray:
        try:
            return super().values(table)
        except DataError as error:
            raise DataError(f"{error} For labels, give Bernoulli `levels=[failure, success]`.") from None
