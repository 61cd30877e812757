"""Blocks of rows that compiled code fetches from the host."""

import secrets
import weakref
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import Feed
from jaxest.errors import DataError
from jaxest.numerics.precision import callback
from jaxest.numerics.trees import Array, pytree

Fetch = Callable[[int, int, Any], tuple[Any, np.ndarray]]  # (start, size, what the maker made) -> columns, weights

_FETCHES: dict[int, Fetch] = {}  # each is here for as long as its handle lives


@pytree
class HostFeed(Feed):
    """The function to call is named by an argument, so that other data compile nothing."""

    handle: Array
    maker: Any

    @classmethod
    def of(cls, fetch: Fetch, size: int, length: int, is_sequential: bool = False, maker: Any = None) -> "HostFeed":
        handle = np.array([secrets.randbits(31), secrets.randbits(31)], np.int32)
        _FETCHES[_key(handle)] = fetch
        weakref.finalize(handle, _FETCHES.pop, _key(handle))
        return cls(size, length, is_sequential, handle, maker)

    def block(self, like: Any, start: Array, size: int) -> tuple[Any, Array]:
        shapes = jax.tree.map(lambda column: jax.ShapeDtypeStruct((size, *column.shape[1:]), column.dtype), like)
        made = self.maker and self.maker.make(start + jnp.arange(size))
        return callback(
            partial(_fetch, size), (shapes, jax.ShapeDtypeStruct((size,), np.float64)), self.handle, start, made
        )

    @property
    def fetch(self) -> Fetch:
        return _FETCHES[_key(self.handle)]

    def __reduce__(self) -> tuple[Any, ...]:
        return HostFeed.of, (self.fetch, self.size, self.length, self.is_sequential, self.maker)


def as_block(columns: Any, weights: np.ndarray | None, kept: np.ndarray | None, size: int) -> tuple[Any, np.ndarray]:
    """`size` rows: these where `kept` says, and the first again at weight 0 in every other place."""
    n = len(jax.tree.leaves(columns)[0])
    weights = np.ones(n) if weights is None else weights
    if n == size:
        return columns, weights
    places = np.arange(n) if kept is None else np.flatnonzero(kept)
    index, spread = np.zeros(size, int), np.zeros(size)
    index[places], spread[places] = np.arange(n), weights
    return jax.tree.map(lambda column: column[index], columns), spread


def specimen(columns: Any) -> Any:
    """One row, which has NaN in each cell where any of these has."""

    def of(column: np.ndarray) -> np.ndarray:
        row = column[:1].copy()
        with np.errstate(all="ignore"):
            if column.dtype.kind == "f" and np.isnan(column.sum()):
                row[np.isnan(column.min(axis=0, keepdims=True))] = np.nan
        return row

    return jax.tree.map(of, columns)


def checksum(arrays: Any) -> int:
    value = 0
    for array in jax.tree.leaves(arrays):
        value = zlib.crc32(np.ravel(array, "K").data, value)
    return value


def changed() -> DataError:
    return DataError("The data have changed since they were first read, and are too large to have been copied. Refit.")


def _key(handle: Array) -> int:
    high, low = np.asarray(handle).tolist()
    return int(high << 31 | low)


def _fetch(size: int, handle: Array, start: Array, made: Any) -> tuple[Any, np.ndarray]:
    return _FETCHES[_key(handle)](int(np.asarray(start)), size, jax.tree.map(np.asarray, made))
