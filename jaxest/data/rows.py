"""Rows on the device, and the one sum over them. No other layer knows about chunks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.memory import gigabytes
from jaxest.data.placement import AXIS, ONE_CPU, SHARED, SPLIT, Placement
from jaxest.data.sizes import (
    LARGEST_CHUNK,
    SCRATCH,
    SMALL_CELLS,
    SMALL_ROWS,
    SMALLEST_CHUNK,
    bucket,
    chunk_size,
    even_length,
    roomy_bucket,
)
from jaxest.errors import DataError
from jaxest.numerics import threads
from jaxest.numerics.narrowing import in_float32
from jaxest.numerics.trees import Array, power_of_two, pytree, static, take, to_host

# The stretches that threads take do not depend on the number of cores, so neither does the rounding.
WORTH_THREADS, STRETCH, MOST_STRETCHES = 2**17, 2**19, 16
WORTH_ALIGNING = 2**16  # bytes

T = TypeVar("T")


@pytree
class Feed:
    """Gives rows that are not kept on the device, a block at a time."""

    size: int = static()  # of a block
    length: int = static()  # of an array with a value for each row, or 0 if there must be none
    is_sequential: bool = static()  # whether blocks must be asked for in order

    def block(self, like: Any, start: Array, size: int) -> tuple[Any, Array]:
        """Columns with the form of `like`, and weights. A row that is not used is a real one at weight 0."""
        raise NotImplementedError

    def sized(self, size: int, length: int) -> "Feed":
        return replace(self, size=size, length=length)

    def blocks(self, rows: "Rows") -> Iterator[tuple[int, "Rows"]]:
        """On the host: each block, and where it starts."""
        n = int(cast(int, rows.used))
        for start in range(0, n, self.size):
            columns, weights = _block(rows, np.int64(start))
            yield start, Rows(columns, weights, np.int64(min(self.size, n - start)))

    def by_process(self, function: Callable[[Iterator[tuple[int, "Rows"]]], T], rows: "Rows") -> list[T]:
        """On the host: `function` of the blocks that each process holds."""
        return [function(self.blocks(rows))]

    def placement(self) -> Placement:
        """Rows that must be read in order cannot be read by several devices."""
        return Placement.for_rows().alone if self.is_sequential else Placement.for_rows()

    def on_each_device(self, function: Callable[["Rows"], Any], rows: "Rows") -> Any:
        """`function` of each device's own stretch of the blocks. Its result must be the same on all."""

        def of_own(rows: Rows) -> Any:
            n, number = cast(Array, rows.used), jax.lax.axis_index(AXIS)
            n_blocks = (n + self.size - 1) // self.size
            start, end = (n_blocks * i // rows.place.count * self.size for i in (number, number + 1))
            return function(rows._replace(skipped=start, used=jnp.minimum(end, n), place=rows.place.alone))

        return rows.place.on_each(of_own, SHARED, SHARED)(rows)


class Rows(NamedTuple):
    """A pytree of columns, padded with a real row at weight 0 so that derivatives stay finite.

    The arrays' length is a bucket and `used` is an argument, so nearby row counts share one program
    and the padding costs no time. With `used` None every row is visited, in a loop that
    reverse-mode differentiation can pass through.

    With a `feed` there are no weights, and `columns` is one row that shows their form and which cells have gaps.

    On several devices, each holds an equal stretch of the arrays.
    """

    columns: Any
    weights: Array
    used: Array | None
    skipped: Array | None = None  # rows at the start that are not visited
    feed: Feed | None = None
    place: Placement = ONE_CPU

    @property
    def is_small(self) -> bool:
        """Whether these are few rows for the CPU, and not under a trace."""
        if type(self.weights) is not np.ndarray or self.used is None or self.place != ONE_CPU:
            return False
        return len(self.weights) <= SMALL_ROWS and sum(a.size for a in jax.tree.leaves(self.columns)) <= SMALL_CELLS


def to_rows(columns: Any, weights: np.ndarray | None, *, differentiable: bool = False, capacity: int = 0) -> Rows:
    n, where = n_rows(columns), Placement.for_rows()
    filled = min(power_of_two(max(n, SMALLEST_CHUNK, capacity)), -(-n // LARGEST_CHUNK) * LARGEST_CHUNK)
    least, cells = max(filled, capacity), cells_in_row(columns)
    length = filled if differentiable else roomy_bucket(least, cells) if where == ONE_CPU else bucket(least)
    # A compiled call on the CPU reads an aligned NumPy array in place, so `device_put` would only cost time.
    stays = where == ONE_CPU and not differentiable
    if where.count > 1:
        length = even_length(max(n, capacity, SMALLEST_CHUNK), where.count)
    filled = max(filled, min(length, 2 * SMALLEST_CHUNK)) if where == ONE_CPU else length  # as far as chunks reach

    def place(values: np.ndarray, padding: Any) -> Array:
        # Widening a small array saves compiling once for each dtype; a large one is widened by chunk.
        is_widened = length * values[:1].size <= SCRATCH and values.dtype.kind == "f"
        buffer = _aligned_zeros((length, *values.shape[1:]), np.dtype(float) if is_widened else values.dtype)
        buffer[:n], buffer[n:filled] = values, padding
        return buffer if stays else where.put(buffer)

    if weights is None:
        weights = np.broadcast_to(np.float16(1), n)
    placed = jax.tree.map(lambda values: place(values, values[0]), columns)
    return Rows(placed, place(weights, 0), None if differentiable else np.int64(n), place=where)


def place_padded(columns: Any, weights: Array, used: int) -> Rows:
    """For a few large rows, whose number is a bucket already and whose padding has weight 0."""
    where = Placement.for_rows()
    columns, weights = _evened(columns, weights, where.count, np)
    rows = Rows(columns, weights, np.int64(used), place=where)
    return rows if rows.is_small else rows._replace(columns=where.put(columns), weights=where.put(weights))


def without_room(rows: Rows) -> Rows:
    """In the least bucket that holds them, for rows that many others are to be padded like."""
    if type(rows.weights) is not np.ndarray:
        return rows
    columns, weights = take(rows[:2], slice(bucket(max(int(cast(int, rows.used)), SMALLEST_CHUNK))))
    return rows._replace(columns=columns, weights=weights)


def stacked_rows(columns: Any, weights: np.ndarray | None, like: Rows) -> Rows:
    """Columns and weights with a leading axis over data sets, padded as `like` is. What is None stays so."""
    length = len(like.weights)

    def padded(values: np.ndarray, mode: Any) -> np.ndarray:
        return np.pad(values, [(0, 0), (0, length - values.shape[1]), *[(0, 0)] * (values.ndim - 2)], mode)

    own_weights = None if weights is None else padded(weights, "constant")
    return Rows(jax.tree.map(lambda values: padded(values, "edge"), columns), own_weights, None)


def total(summand: Callable[[Any, Array], Any], rows: Rows, width: int, *, light: bool = False) -> Any:
    """The sum over chunks of `summand(chunk, weights)`, a pytree.

    `width` is roughly how many numbers the summand holds per row, over all lanes. It sets the size
    of a chunk, so memory does not grow with lanes times rows. Differentiate inside the summand.
    `light` work is one start's, with no derivatives.
    """
    if rows.place.count > 1:
        return _on_each_device(lambda own: jax.lax.psum(total(summand, own, width, light=light), AXIS), rows, SHARED)
    if rows.place.is_narrow:  # each chunk's sum is added to the others in float64
        summand = partial(in_float32, summand)
    return _over_chunks(
        summand, rows, _chunk_size(rows, width, light), jnp.zeros_like, lambda sums, part, _: sums + part
    )


def in_threads(function: Callable[[Rows], Any], rows: Rows) -> Any:
    """On the host, `function(rows)` for a compiled function that is a `total` plus a constant.

    XLA runs a loop over chunks mostly on one core, so stretches of the rows go to threads of their own.
    """
    n = int(cast(int, rows.used))
    if n < WORTH_THREADS or rows.place.devices or rows.place.memory or (rows.feed and rows.feed.is_sequential):
        return to_host(function(rows))

    def of_stretch(ends: tuple[int, int]) -> Any:
        return to_host(function(rows._replace(skipped=np.int64(ends[0]), used=np.int64(ends[1]))))

    n_parts = min(max(power_of_two(n / STRETCH), 2), MOST_STRETCHES)
    step = rows.feed.size if rows.feed else LARGEST_CHUNK
    starts = [n * i // n_parts // step * step for i in range(n_parts)]
    constant = next(threads.in_threads(of_stretch, [(0, 0)]))  # which also compiles
    with np.errstate(all="ignore"):
        parts = threads.in_threads(of_stretch, pairwise([*starts, n]))
        return jax.tree.map(lambda own, *sums: sum(sums) - (n_parts - 1) * own, constant, *parts)


def each_row(function: Callable[[Any], Any], rows: Rows, width: int, *, light: bool = True) -> Any:
    """`function(chunk)`, which gives a value per row, for all rows. `unpadded` brings it to the host."""
    if not (length := rows.feed.length if rows.feed else len(rows.weights)):
        raise needs_every_row(None)
    if rows.place.count > 1 and not rows.feed:
        values = _on_each_device(lambda own: each_row(function, own, width, light=light), rows, SPLIT)
        return take(values, slice(length))

    def blank(part: Any) -> Array:
        return jnp.zeros((length, *part.shape[1:]), part.dtype)

    write = partial(jax.lax.dynamic_update_slice_in_dim, axis=0)
    return _over_chunks(lambda chunk, _: function(chunk), rows, _chunk_size(rows, width, light), blank, write)


def unpadded(values: Any, rows: Rows) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[: rows.used].copy(), values)


def in_blocks(rows: Rows) -> Iterator[tuple[int, Rows]]:
    """On the host: parts small enough for `each_row`, and where each starts."""
    return rows.feed.blocks(rows) if rows.feed else iter([(0, rows)])


def is_real(block: Rows) -> np.ndarray:
    """On the host: which rows are not stand-ins for those left out."""
    return np.asarray(block.weights)[: block.used] > 0


def row_at(rows: Rows, index: Array) -> Any:
    return widen(take(rows.feed.block(rows.columns, index, 1)[0], 0) if rows.feed else take(rows.columns, index))


def needs_every_row(n: int | None) -> DataError:
    size = f" (for {n:,} rows, {gigabytes(n)} a column)" if n else ""
    return DataError(
        f"This needs every row in memory{size}, but these data are read a piece at a time. Load them, or a part of "
        "them, and fit that."
    )


@jax.jit
def _block(rows: Rows, start: Array) -> tuple[Any, Array]:
    feed = cast(Feed, rows.feed)
    return feed.block(rows.columns, start, feed.size)


def _on_each_device(function: Callable[[Rows], Any], rows: Rows, out_specs: Any) -> Any:
    if rows.feed:
        return rows.feed.on_each_device(function, rows)

    def of_own(arrays: tuple[Any, Array], used: Array | None) -> Any:
        share = len(arrays[1])
        used = None if used is None else jnp.clip(used - share * jax.lax.axis_index(AXIS).astype(int), 0, share)
        return function(Rows(*arrays, used, place=rows.place.alone))

    arrays = _evened(rows.columns, rows.weights, rows.place.count, jnp)  # a lane may have brought rows of its own
    return rows.place.on_each(of_own, (SPLIT, SHARED), out_specs)(arrays, rows.used)


def _evened(columns: Any, weights: Array, count: int, xp: Any) -> tuple[Any, Array]:
    """Padded, if `count` devices cannot share them as they are."""
    if (n := len(weights)) % count == 0:
        return columns, weights
    length = even_length(n, count)
    return take(jax.tree.map(xp.asarray, columns), xp.arange(length) % n), xp.pad(weights, (0, length - n))


def _over_chunks(
    function: Callable[[Any, Array], Any],
    rows: Rows,
    size: int,
    begin: Callable[[Any], Array],
    include: Callable[[Array, Array, Array], Array],
) -> Any:
    if rows.feed:
        return _over_blocks(function, rows, size, begin, include)
    length = len(rows.weights)
    of_chunk: Callable[[Array], Any] = partial(_of_chunk, function, size, rows[:2])
    if size == length:
        return of_chunk(0)
    # Under jit the function is traced once, for both its shapes and the loop.
    of_chunk = jax.jit(_saving_nothing(of_chunk, rows))

    body = _including(of_chunk, include, 0, size)
    count = length // size if rows.used is None else (rows.used + size - 1) // size
    first = np.int64(0) if rows.skipped is None else rows.skipped // size
    return jax.lax.fori_loop(first, count, body, jax.tree.map(begin, jax.eval_shape(of_chunk, np.int64(0))))


def _over_blocks(
    function: Callable[[Any, Array], Any],
    rows: Rows,
    size: int,
    begin: Callable[[Any], Array],
    include: Callable[[Array, Array, Array], Array],
) -> Any:
    feed, of_chunk = cast(Feed, rows.feed), jax.jit(_saving_nothing(partial(_of_chunk, function, size), rows))
    end = feed.length if rows.used is None else rows.used

    def of_block(b: Array, so_far: Any) -> Any:
        start = b * feed.size
        body = _including(partial(of_chunk, feed.block(rows.columns, start, feed.size)), include, start, size)
        filled = feed.size if rows.used is None else jnp.minimum(feed.size, end - start)
        return jax.lax.fori_loop(np.int64(0), (filled + size - 1) // size, body, so_far)

    shapes = jax.eval_shape(lambda i: of_chunk(feed.block(rows.columns, i, feed.size), i), np.int64(0))
    first = np.int64(0) if rows.skipped is None else rows.skipped // feed.size
    step = _saving_nothing(of_block, rows)
    return jax.lax.fori_loop(first, (end + feed.size - 1) // feed.size, step, jax.tree.map(begin, shapes))


def _including(
    of_chunk: Callable[[Array], Any], include: Callable[[Array, Array, Array], Array], start: Array, size: int
) -> Callable[[Array, Any], Any]:
    """The body of a loop over the chunks from row `start`."""
    return lambda i, so_far: jax.tree.map(
        lambda whole, part: include(whole, part, start + i * size), so_far, of_chunk(i)
    )


def _saving_nothing(function: Callable[..., Any], rows: Rows) -> Callable[..., Any]:
    """Reverse mode would otherwise keep something of every row."""
    return jax.checkpoint(function) if rows.used is None else function


def _of_chunk(function: Callable[[Any, Array], Any], size: int, block: tuple[Any, Array], i: Array) -> Any:
    chunk, weights = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, i * size, size), block)
    return function(widen(chunk), weights.astype(float))


def weighted_sum(values: Array, weights: Array) -> Array:
    """The mask keeps a value of -inf at weight 0 from giving NaN."""
    return jnp.sum(jnp.where(weights > 0, values, 0.0) * weights, axis=-1)


def widen(chunk: Any) -> Any:
    """Columns reach a model as float64, but for those it has asked to keep whole (`Whole`)."""
    return jax.tree.map(
        lambda a: a.values if isinstance(a, Whole) else a.astype(float), chunk, is_leaf=lambda a: isinstance(a, Whole)
    )


class Whole(NamedTuple):
    """Marks an integer or boolean column that a model indexes or masks with."""

    values: Array


def rows_last(chunk: Any) -> Any:
    return jax.tree.map(lambda column: column.T, chunk)


def n_rows(columns: Any) -> int:
    return len(jax.tree.leaves(columns)[0])


def cells_in_row(columns: Any) -> int:
    return sum(math.prod(column.shape[1:]) for column in jax.tree.leaves(columns))


def _chunk_size(rows: Rows, width: int, light: bool) -> int:
    return chunk_size(rows.feed.size if rows.feed else len(rows.weights), rows.place, width, light)


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On the CPU, JAX adopts memory that starts on a 64-byte boundary and copies any other."""
    if (size := math.prod(shape) * dtype.itemsize) <= WORTH_ALIGNING:
        return np.zeros(shape, dtype)
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
