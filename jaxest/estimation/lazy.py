"""Simulated data that are drawn again whenever they are read, and never stored."""

import copy
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.blame import Blame
from jaxest.data.dataset import Dataset
from jaxest.data.memory import require_memory
from jaxest.data.rows import Feed, Rows, cells_in_row, to_rows, widen
from jaxest.data.sizes import block_size
from jaxest.data.source import Source
from jaxest.data.table import Table, own_copy
from jaxest.errors import DataError, ModelError
from jaxest.estimation.unseen import Unseen
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import jit, require_x64
from jaxest.numerics.trees import Array, Params, concatenate, pytree, static, take

MOST_ROWS = 2**32  # a row's number goes into its key as 32 bits
DRAWN_AT_ONCE = 4096


@pytree
class Maker:
    likelihood: Likelihood
    public: Params
    key: Array
    cycle: Rows  # the covariates, which repeat
    limits: tuple[Array, Array] | None

    def place(self, numbers: Array) -> Array:
        """Of these rows' covariates."""
        return numbers % self.cycle.used

    def make(self, numbers: Array) -> Any:
        """The responses of these rows, as they would be recorded."""
        params = self.likelihood.space.from_public(self.public)

        def draw(number: Array) -> Any:
            row = widen(take(self.cycle.columns, self.place(number)))
            return self.likelihood.draw(params, jax.random.fold_in(self.key, number), row)

        drawn = jax.lax.map(draw, numbers, batch_size=min(DRAWN_AT_ONCE, len(numbers)))
        return drawn if self.limits is None else drawn.clip(*self.limits)


class LazyData(Source):
    """What `jx.simulate(..., lazy=True)` returns. Any model can be fitted to it, and a slice of it is ordinary data."""

    is_sealed = True

    def __init__(self, unseen: Unseen, n: int, key: Array) -> None:
        if n > MOST_ROWS:
            raise ModelError(f"`n` is {n:,}, but a simulation has at most {MOST_ROWS:,} rows.")
        if type(unseen.data) is not Dataset:
            raise ModelError("A lazy simulation needs a model whose rows are independent. Leave out `lazy=True`.")
        self.unseen, self.n = unseen, n
        self.maker = Maker(
            unseen.likelihood, copy.deepcopy(unseen.params), key, unseen.data.to_rows(), unseen.outline.limits
        )
        table = Table(unseen.covariates) if unseen.covariates else None
        self.covariates = {name: own_copy(table.column(name)) for name in unseen.covariates} if table else {}
        self.read(0, min(n, max(len(unseen.data), 1024)))  # parameters that give no distribution are refused now

    def __len__(self) -> int:
        return self.n

    def __repr__(self) -> str:
        return f"<{self.n:,} simulated rows, drawn as they are read>"

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            rows = range(self.n)[index]
            require_memory(2 * len(rows) * self.width, f"{len(rows):,} rows", "Take a shorter slice.", DataError)
            return self.take(np.arange(rows.start, rows.stop, rows.step)) if rows else _at(self.read(0, 1), slice(0))
        if not isinstance(index, int | np.integer):
            raise DataError(f"Lazy data take a slice or a row's number, as in data[:1000]; got {index!r}.")
        return _at(self.take(np.array([range(self.n)[operator.index(index)]])), 0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Otherwise NumPy would ask for the rows one at a time."""
        if isinstance(self.read(0, 1), dict):
            raise DataError("These lazy data have named columns. Take a slice, as in data[:1000], for a dict of them.")
        return np.asarray(self[:], dtype)

    def read(self, start: int, stop: int, made: Any = None) -> Any:
        positions = np.arange(start, stop)
        return self.take(positions) if made is None else self._as_data(made, positions)

    def take(self, positions: np.ndarray) -> Any:
        return self._as_data(self._drawn(positions), positions)

    def join(self, parts: list[Any]) -> Any:
        if hasattr(parts[0], "_concat_same_type"):  # a pandas array
            return parts[0]._concat_same_type(parts)
        return super().join(parts)

    def own_feed(self, prepare: Callable[[Any], Any], positions: np.ndarray) -> Feed | None:
        """There is one if each column that the model reads is either the draw itself, or does not depend on it."""
        drawn, m = self._drawn(positions), len(self.unseen.data)
        moved = jax.tree.map(partial(np.roll, shift=1, axis=0), drawn)
        try:
            read = [prepare(self._as_data(values, positions)) for values in (drawn, moved)]
        except DataError:
            return None
        origins = []
        for before, after in zip(*(jax.tree.leaves(data.columns) for data in read), strict=True):
            pairs = enumerate(zip(jax.tree.leaves(drawn), jax.tree.leaves(moved), strict=True))
            origins.append(next((j for j, (a, b) in pairs if _are_same(before, a) and _are_same(after, b)), None))
            if origins[-1] is None and not _are_same(before, after):
                return None
        cycle = jax.tree.leaves(prepare(self.read(0, m)).columns)
        others = [column if origin is None else None for column, origin in zip(cycle, origins, strict=True)]
        rows = to_rows([np.zeros(m, bool), *others], None)
        return _DrawnFeed(0, 0, False, self.maker, rows.columns[1:], np.int64(self.n), tuple(origins))

    def _drawn(self, positions: np.ndarray) -> Any:
        require_x64()
        size = min(block_size(cells_in_row(self.unseen.data.columns)), 4 * DRAWN_AT_ONCE)
        parts = [positions[start : start + size] for start in range(0, len(positions), size)]
        drawn = [_make(self.maker, np.pad(part, (0, size - len(part)), "edge")) for part in parts]
        return take(concatenate(drawn), slice(len(positions)))

    def _as_data(self, drawn: Any, positions: np.ndarray) -> Any:
        covariates = _at(self.covariates, positions % len(self.unseen.data)) if self.covariates else {}
        try:
            return self.unseen.as_data(drawn, covariates)
        except ModelError as error:
            blame = Blame.of(error)
            raise blame._replace(first=positions[blame.first]).in_place_of(error) from None


@pytree
class _DrawnFeed(Feed):
    maker: Maker
    cycle: list[Any]  # the columns that do not depend on the draws
    n_rows: Array
    origins: tuple[int | None, ...] = static()  # for each of the others, the part of the draw that it is

    def block(self, like: Any, start: Array, size: int) -> tuple[Any, Array]:
        numbers = start + jnp.arange(size)
        weights, numbers = (numbers < self.n_rows).astype(float), jnp.minimum(numbers, self.n_rows - 1)
        drawn, (forms, structure) = jax.tree.leaves(self.maker.make(numbers)), jax.tree.flatten(like)
        columns = [
            (cycle[self.maker.place(numbers)] if origin is None else drawn[origin])
            .reshape(size, *form.shape[1:])
            .astype(form.dtype)
            for form, cycle, origin in zip(forms, self.cycle, self.origins, strict=True)
        ]
        return jax.tree.unflatten(structure, columns), weights


@jit
def _make(maker: Maker, numbers: Array) -> Any:
    return maker.make(numbers)


def _at(data: Any, index: Any) -> Any:
    return {name: column[index] for name, column in data.items()} if isinstance(data, dict) else data[index]


def _are_same(a: np.ndarray, b: np.ndarray) -> bool:
    return a.size == b.size and np.array_equal(a, b.reshape(a.shape), equal_nan=True)
