"""Rows on the device, and the one sum over them. Nothing else in the package knows about chunks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.numerics.trees import Array, concatenate, power_of_two, take, to_host

LARGEST_CHUNK = 4096
SMALLEST_CHUNK = 16
SCRATCH = 2**20  # numbers that the work on one chunk may hold: 8 MB, which stays in a CPU's cache


class Rows(NamedTuple):
    """A pytree of columns, padded with a real row at weight 0 so that derivatives stay finite.

    The arrays' length is a bucket and `used` is an argument, so nearby row counts share one program
    and the padding costs no time. With `used` None every row is visited, in a loop that
    reverse-mode differentiation can pass through.
    """

    columns: Any
    weights: Array
    used: Array | None


def to_rows(
    columns: Any, weights: np.ndarray | None, *, differentiable: bool = False, capacity: int = 0
) -> Rows:
    n = n_rows(columns)
    filled = min(power_of_two(max(n, SMALLEST_CHUNK)), -(-n // LARGEST_CHUNK) * LARGEST_CHUNK)
    length = filled if differentiable else _bucket(max(filled, capacity))

    def place(values: np.ndarray, padding: Any) -> jax.Array:
        # Widening a small array saves compiling once for each dtype; a large one is widened by chunk.
        is_small = length * values[:1].size <= SCRATCH and values.dtype.kind == "f"
        buffer = _aligned_zeros((length, *values.shape[1:]), np.dtype(float) if is_small else values.dtype)
        buffer[:n], buffer[n:filled] = values, padding
        return jax.device_put(buffer)

    if weights is None:
        weights = np.ones(n, np.float16)
    placed = jax.tree.map(lambda values: place(values, values[0]), columns)
    return Rows(placed, place(weights, 0), None if differentiable else np.int64(n))


def total(summand: Callable[[Any, Array], Any], rows: Rows, width: int) -> Any:
    """The sum over chunks of `summand(chunk, weights)`, a pytree.

    `width` is roughly how many numbers the summand holds per row, over all lanes. It sets the size
    of a chunk, so memory does not grow with lanes times rows. Differentiate inside the summand.
    """
    length = len(rows.weights)
    size = chunk_size(length, width)

    def of_chunk(i: Array) -> Any:
        chunk, weights = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, i * size, size), rows[:2])
        return summand(widen(chunk), weights.astype(float))

    if size == length:
        return of_chunk(0)
    # Under jit the summand is traced once, for both its shapes and the loop.
    of_chunk = jax.jit(jax.checkpoint(of_chunk) if rows.used is None else of_chunk)
    count = length // size if rows.used is None else (rows.used + size - 1) // size
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_chunk, np.int64(0)))
    return jax.lax.fori_loop(
        np.int64(0), count, lambda i, sums: jax.tree.map(jnp.add, sums, of_chunk(i)), zero
    )


def weighted_sum(values: Array, weights: Array) -> Array:
    """The mask keeps a value of -inf at weight 0 from giving NaN."""
    return jnp.sum(jnp.where(weights > 0, values, 0.0) * weights, axis=-1)


def each_row(function: Callable[[Any], Any], columns: Any, width: int) -> Any:
    """`function(chunk)`, which is jitted and returns a value per row, over host columns."""
    n = n_rows(columns)
    size = min(power_of_two(n), power_of_two(max(SCRATCH // width, SMALLEST_CHUNK)))
    results = []
    for start in range(0, n, size):
        index = (
            slice(start, start + size)
            if start + size <= n
            else np.arange(start, start + size).clip(max=n - 1)
        )
        results.append(function(widen(take(columns, index))))
        jax.block_until_ready(results[-2:-1])  # one chunk runs while the next is prepared, and no more
    return take(concatenate(to_host(results)), slice(n))


def widen(chunk: Any) -> Any:
    """Columns reach a model as float64, but for those it has asked to keep whole (`Whole`)."""
    return jax.tree.map(
        lambda a: a.values if isinstance(a, Whole) else a.astype(float),
        chunk,
        is_leaf=lambda a: isinstance(a, Whole),
    )


class Whole(NamedTuple):
    """Marks an integer or boolean column that a model indexes or masks with."""

    values: Array


def n_rows(columns: Any) -> int:
    return len(jax.tree.leaves(columns)[0])


def chunk_size(length: int, width: int) -> int:
    fitting = power_of_two(max(SCRATCH // width, SMALLEST_CHUNK * 4))
    # A small bucket is cut in four, so that at most a quarter of it is wasted on padding.
    return min(fitting, LARGEST_CHUNK, max(length // 4, 128), length)


def _bucket(length: int) -> int:
    """A power of two; for large data, where the padding costs device memory, an eighth of the way to one."""
    coarse = power_of_two(length)
    step = coarse if coarse <= 2**20 else coarse // 16
    return -(-length // step) * step


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On the CPU, JAX adopts memory that starts on a 64-byte boundary and copies any other."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
