"""What the families of labels have in common: levels that may come from the data."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.response import Response
from jaxest.data.table import Table, quoted
from jaxest.errors import DataError, ModelError
from jaxest.families.family import Family
from jaxest.families.labels import (
    LabelReader,
    SeenLabelReader,
    are_numbers,
    checked_levels,
    decode,
    encode,
    ordered_levels,
    seen_levels,
)
from jaxest.families.reader import Reader
from jaxest.numerics.precision import require_x64
from jaxest.numerics.trees import Array, Params

FEW_LEVELS = 32  # up to here a mask is faster than a gather, whose derivative is a scatter
MOST_LEVELS = 2_000


class Form(NamedTuple):
    n_levels: int  # 0 until the data have been read, unless the model tells
    variant: Hashable


class Labelled(Family):
    """The response is one of a few levels, and `expected` gives the probability of each."""

    option: Form
    is_discrete = True
    support = (0.0, np.inf)
    vector_slot: str  # the one whose length depends on the number of levels
    entries_short = 0  # how many fewer entries it has than there are levels

    def __init__(self, given: dict[str, Any], levels: Any, y: Any, variant: Hashable = None) -> None:
        self.levels = checked_levels(levels)
        super().__init__(given, y, Form(len(self.levels or ()), variant))
        if length := self._length_given():
            self.option = Form(self.n_levels or length + self.entries_short, variant)

    @property
    def n_levels(self) -> int:
        return self.option.n_levels

    def vector_shape(self, center: np.ndarray) -> tuple[int]:
        """Before the levels are known, `center` has the length of any fixed value."""
        return (self.n_levels - self.entries_short if self.n_levels else len(center),)

    def in_support(self, row: Params) -> Array:
        return super().in_support(row) & (row["y"] < self.n_levels)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return jax.random.categorical(key, jnp.log(self.expected(params, row)))

    def reader(self, table: Table, named: Sequence[Any]) -> Reader:
        response = Response.choose(table, self.y, named)
        column, *others = response.columns(table).values()
        if others or np.prod(getattr(column, "shape", ())[1:]) > 1:
            raise DataError(
                f"{type(self).__name__} describes one column of labels, but got several: {response.label}. "
                "Pass one column or name it with `y=`; for rows of counts, use Multinomial."
            )
        declared = self.levels or ordered_levels(column)
        levels = declared or self.levels_from(seen_levels(column, response.label))
        if self.n_levels not in (0, len(levels)) and levels:
            raise DataError(
                f"`{self.vector_slot}` is for {self.n_levels} levels, but found {len(levels)} in {response.label}: "
                f"{quoted(levels)}. List all of them with `levels=`."
            )
        kind = LabelReader if declared or self.n_levels else SeenLabelReader
        return kind(self.with_levels(levels, response.label), response, levels=levels)

    def with_levels(self, levels: list[Any], where: str) -> Self:
        self._check_count(levels, where)
        sized = copy.copy(self)
        sized.levels, sized.option = levels, self.option._replace(n_levels=len(levels))
        return sized

    def levels_from(self, seen: list[Any]) -> list[Any]:
        """The levels, when nothing declares them. A model that has more than occur numbers its own from 0."""
        positions = list(range(self.n_levels))
        return positions if len(seen) < self.n_levels and set(seen) <= set(positions) else seen

    def encode(self, x: Any) -> np.ndarray:
        return super().encode(x) if self.levels is None else encode(x, self.levels, "`x`").astype(float)

    def sample(self, n: int, *, seed: int) -> np.ndarray:
        return self._decode(super().sample(n, seed=seed))

    @property
    def mean(self) -> Array:
        probabilities, levels = self._probabilities(self._values()), self._decode(np.arange(self.n_levels))
        if not are_numbers(levels.tolist()):
            raise ModelError(f"{self} has no mean, since its levels are not numbers.")
        return probabilities @ levels

    def mode_of(self, params: Params) -> Array:
        return self._decode(self._probabilities(params).argmax(axis=-1))

    def scipy(self, params: Params) -> Any:
        """The distribution of a level's position."""
        from scipy import stats

        if (probabilities := self._probabilities(params)).ndim > 1:
            raise ModelError(f"{self} is a batch of distributions, but a cdf or a quantile needs a single one.")
        return stats.rv_discrete(values=(np.arange(self.n_levels), probabilities))()

    def cdf(self, x: Any) -> Array:
        return super().cdf(self.encode(x))

    def quantile(self, q: Any) -> Array:
        if np.isnan(positions := super().quantile(q)).any():
            raise ModelError(f"`q` must be between 0 and 1, but is {q!r}.")
        return self._decode(positions)

    def _probabilities(self, params: Params) -> np.ndarray:
        require_x64()
        return np.asarray(self.expected(params, {}))

    def _decode(self, positions: Array) -> np.ndarray:
        return decode(positions, self.levels or list(range(self.n_levels)))

    def _length_given(self) -> int:
        """The length of `vector_slot`, if its fixed value or its prior has one."""
        value = self.given[self.vector_slot]
        if self.vector_slot not in self.fixed:
            return value._dimension() if isinstance(value, Family) and value.is_vector else 0
        if not np.ndim(value):
            raise ModelError(f"{type(self).__name__}'s `{self.vector_slot}` must be a list, but is {value}.")
        return np.shape(value)[-1]

    def _check_count(self, levels: list[Any], where: str) -> None:
        if not levels:
            raise DataError(f"The data are empty: every row is missing a value of {where}.")
        if not self.levels and any(level in (np.inf, -np.inf) for level in levels):
            raise DataError(f"There are infinite values in {where}. Remove them, or mark them missing with NaN.")
        if len(levels) == 1:
            raise DataError(f"Every value of {where} is {levels[0]!r}. List the other levels with `levels=`.")
        if len(levels) > MOST_LEVELS and not self.n_levels:
            raise DataError(
                f"Found {len(levels):,} levels in {where}. If these are measurements, bin them or use a continuous "
                f"family. For more than {MOST_LEVELS:,} levels, list them with `levels=`."
            )

    def _settings_shown(self) -> list[str]:
        return [] if self.levels is None else [f"levels=[{quoted(self.levels)}]"]


def pick(values: Array, positions: Array) -> Array:
    """One entry of the last axis of `values` for each position, or NaN for a missing one. Leading axes broadcast."""
    k, positions = values.shape[-1], jnp.asarray(positions)
    if k <= FEW_LEVELS:
        picked = jnp.sum(jnp.where(positions[..., None] == np.arange(k), values, 0.0), axis=-1)
    else:
        picked = jnp.vectorize(lambda row, at: row[at], signature="(k),()->()")(values, positions.astype(int))
    return jnp.where(jnp.isnan(positions), jnp.nan, picked)
