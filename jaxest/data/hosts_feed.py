"""Sums over the rows of several processes, in which each device reads only its own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.feed import HostFeed, as_block, specimen
from jaxest.data.hosts import HostsPieces, T, agreed, spans_within, together
from jaxest.data.in_place import most_copied
from jaxest.data.placement import AXIS, SHARED, SPLIT, Placement
from jaxest.data.rows import Rows, cells_in_row
from jaxest.data.streamed import Stream
from jaxest.numerics.trees import Array, concatenate, pytree, static, take


@pytree
class HostsFeed(HostFeed):
    """Its handle names a fetch that all the processes must make together, and so never from compiled code."""

    own_handle: Array  # names the fetch of this process's own rows
    own: Rows  # with a leading axis over all the devices
    bounds: Array  # (devices, 3): where each one's rows start and end among all, and where its `own` counts from
    edges: Array  # of the processes' rows
    place: Placement = static()

    def placement(self) -> Placement:
        return self.place

    def blocks(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        return self._fetched(self.edges)

    def by_process(self, function: Callable[[Iterator[tuple[int, Rows]]], T], rows: Rows) -> list[T]:
        own = replace(self, handle=self.own_handle)
        return together(lambda: function(own._fetched(self.edges[jax.process_index() :][:2])))

    def on_each_device(self, function: Callable[[Rows], Any], rows: Rows) -> Any:
        def of_own(own: Rows) -> Any:
            return function(take(own, 0)._replace(place=rows.place.alone))

        return self.place.on_each(of_own, SPLIT, SHARED)(self.own)

    def block(self, like: Any, start: Array, size: int) -> tuple[Any, Array]:
        """Of one row, from the device that has it."""
        assert size == 1

        def of_own(own: Rows, bounds: Array, index: Array) -> Any:
            own, (first, last, origin) = take((own, bounds), 0)
            is_holder = (first <= index) & (index < last)
            at = jnp.where(is_holder, index - origin, 0)
            row = own.feed.block(own.columns, at, 1) if own.feed else take(own[:2], at[None])
            return jax.tree.map(lambda a: jax.lax.psum(jnp.where(is_holder, a, 0), AXIS).astype(a.dtype), row)

        return self.place.on_each(of_own, (SPLIT, SPLIT, SHARED), SHARED)(self.own, self.bounds, jnp.asarray(start))

    def _fetched(self, edges: np.ndarray) -> Iterator[tuple[int, Rows]]:
        for start, stop in spans_within(edges, self.size):
            yield start, Rows(*self.fetch(start - int(edges[0]), self.size, None), np.int64(stop - start))


def hosts_feed(stream: Stream) -> HostsFeed:
    """The rows are put on the devices if there is room, and else each fetches its own on every pass."""
    pieces, local = cast(HostsPieces, stream.pieces), Placement.for_rows()
    source, size, like = pieces.source, pieces.size, specimen(stream.digest.columns)
    place = replace(local, devices=local.everywhere)
    share = -(-int(np.diff(source.edges).max()) // (size * local.count)) * size
    is_resident = agreed(lambda: 8 * share * local.count * (cells_in_row(like) + 1) <= most_copied(), "device memory")
    step = source.last if source.own.is_sequential and not is_resident else share
    ends = np.minimum(step * np.arange(local.count + 1), len(source.own))
    fetch = _never_failing(replace(stream, pieces=pieces.own), pieces)
    whole, feed = HostFeed.of(replace(stream).fetch, 0, 0), HostFeed.of(fetch, size, 0, False, source.own.maker)

    def rows_of(start: int, end: int) -> Rows:
        if not is_resident:
            return Rows(like, None, np.int64(end if start < end else 0), np.int64(start), feed)
        starts = (at if at < end else len(source.own) for at in range(start, start + share, size))
        return Rows(*concatenate([fetch(at, size, None) for at in starts]), np.int64(end - start))

    def spread(own: Any) -> Any:
        """`own(start, end)` is for one device, and is let go before the next is made."""
        placed = [
            jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf)[None], own(*ends[i : i + 2].tolist())), device)
            for i, device in enumerate(local.devices)
        ]
        agreed(lambda: [leaf.shape for leaf in jax.tree.leaves(placed[0])], "kind of data source")
        join = jax.make_array_from_single_device_arrays
        return jax.tree.map(lambda *parts: join((place.count, *parts[0].shape[1:]), place.sharding, parts), *placed)

    own = spread(rows_of)
    bounds = spread(lambda start, end: source.first + np.array([start, end, start * is_resident]))
    pieces.raise_deferred()
    return HostsFeed(0, 0, False, whole.handle, None, feed.handle, own, bounds, source.edges, place)


def _never_failing(own: Stream, pieces: HostsPieces) -> Callable[[int, int, Any], tuple[Any, np.ndarray]]:
    """The other processes would wait for ever in the sum, so an error is kept until they can all hear of it."""

    def fetch(start: int, size: int, made: Any) -> tuple[Any, np.ndarray]:
        try:
            if start < len(pieces.own.source):
                return own.fetch(start, size, made)
        except Exception as error:
            pieces.deferred = error
        return as_block(take(own.digest.columns, slice(1)), np.zeros(1), None, size)

    return fetch
