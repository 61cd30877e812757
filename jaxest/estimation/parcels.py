"""Data sets of about one size, side by side on the device, each with coordinates that suit its location and scale."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import DataError, ModelError
from jaxest.estimation.data_sets import DataSets
from jaxest.estimation.lanes import Own, Stack
from jaxest.estimation.objective import Objective
from jaxest.estimation.race import objective_of
from jaxest.estimation.scalars import public_values
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, Params, power_of_two, take

# Rows that a lane has room for. Each length is one compiled program, and only the chunks in use are visited.
LENGTHS = np.array([64, 256, 1024, 4096, 16384])
# Lanes and numbers in a batch, whose work then stays in one core's cache, and batches in a parcel.
WIDEST, BATCH_CELLS, BATCHES = 256, 2**17, 8
SIGNATURE_ROWS, FRAME_ROWS = 16, 1024


class Frame(NamedTuple):
    """Coordinates and a start, which data sets of about one location and scale share."""

    likelihood: Likelihood
    start: np.ndarray


class Found(NamedTuple):
    """What is kept of fits, with a leading axis over them."""

    params: Params
    se: Params
    loglik: np.ndarray
    value: np.ndarray  # with any log prior


@dataclass(frozen=True)
class Parcel:
    sets: DataSets
    index: np.ndarray  # of its data sets; lanes number them by their place here
    frames: list[Frame]
    frame_of: np.ndarray
    length: int
    width: int
    room: int  # for data sets; the compiled programs depend on it

    @property
    def likelihood(self) -> Likelihood:
        return self.frames[0].likelihood

    @property
    def starts(self) -> np.ndarray:
        return np.array([frame.start for frame in self.frames])[self.frame_of]

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.sets.sizes[self.index]

    def side_by_side(self, values: np.ndarray, firsts: np.ndarray | None = None) -> np.ndarray:
        """One column as (room, length, ...). A data set is padded with its own last row."""
        firsts = self.sets.ends[self.index] - self.sizes if firsts is None else firsts
        n, least, most = len(self.index), self.sizes.min(), self.sizes.max()
        laid = np.empty(
            (self.room, self.length, *values.shape[1:]), float if values.dtype.kind == "f" else values.dtype
        )
        windows = np.moveaxis(np.lib.stride_tricks.sliding_window_view(values, least, 0), -1, 1)
        laid[:n, :least] = windows[firsts]
        laid[:n, least:most] = values[firsts[:, None] + np.minimum(np.arange(least, most), self.sizes[:, None] - 1)]
        laid[:n, most:] = laid[:n, most - 1, None]
        laid[n:] = 0
        return laid

    @cached_property
    def weights(self) -> np.ndarray:
        is_real = np.arange(self.length) < np.pad(self.sizes, (0, self.room - len(self.sizes)))[:, None]
        return is_real if (counts := self.sets.rows.counts) is None else is_real * self.side_by_side(counts)

    @cached_property
    def stack(self) -> Stack:
        shared = objective_of(self.likelihood, self.sets.data(slice(1)), self.length)
        shared = replace(shared, rows=shared.rows._replace(used=np.int64(self.sizes.max())))
        leaves = None
        if has_own_frames(self.sets):
            each = zip(*(jax.tree.leaves(frame.likelihood) for frame in self.frames), strict=True)
            leaves = take([np.array(leaf) for leaf in each], np.resize(self.frame_of, self.room))
        own = Own(jax.tree.map(self.side_by_side, self.sets.rows.columns), self.weights, leaves)
        return Stack(shared, jax.device_put(own), self.width)

    def found(self, places: np.ndarray, thetas: np.ndarray, values: np.ndarray, roots: np.ndarray) -> Found:
        """At most one result for each data set. `root @ root.T` is the covariance of a `theta`."""
        padded = (np.resize(part, (self.room, *part.shape[1:])) for part in (places, thetas, roots))
        results = _report(self.stack.objective, self.stack.own, *padded)
        params, se, log_priors = take(jax.tree.map(np.asarray, results), slice(len(places)))
        return Found(params, se, values - log_priors, values)


def has_own_frames(sets: DataSets) -> bool:
    """A user's model has the same coordinates for any data."""
    binding = sets.problem.binding
    return binding.again is not None and not binding.likelihood.is_opaque


def parcels(sets: DataSets, index: np.ndarray, alone: np.ndarray, init: dict[str, Any]) -> Iterator[Parcel]:
    """Those of the data sets in `index` that can be lanes. The ones marked `alone` share their frame with no other."""
    frames, frame_of = _frames(sets, index, alone, init)
    layouts: dict[Any, int] = {None: -1}
    layout_of = [layouts.setdefault(frame and jax.tree.structure(frame.likelihood), len(layouts)) for frame in frames]
    sizes, layout = sets.sizes[index], np.array(layout_of)[frame_of]
    kinds = np.where(layout < 0, -1, layout * len(LENGTHS) + np.searchsorted(LENGTHS, sizes))
    for kind in np.unique(kinds[kinds >= 0]):
        places = np.flatnonzero(kinds == kind)
        places, length = places[np.argsort(sizes[places], kind="stable")], int(LENGTHS[kind % len(LENGTHS)])
        width = _width(sets.problem.binding.likelihood, length)
        room = width if sets.problem.binding.likelihood.latent else BATCHES * width
        for own in np.split(places, range(room, len(places), room)):
            used, own_frame = np.unique(frame_of[own], return_inverse=True)
            yield Parcel(sets, index[own], [frames[j] for j in used], own_frame, length, width, room)


def _width(likelihood: Likelihood, length: int) -> int:
    numbers = length * likelihood.width() + likelihood.space.size**2
    numbers += 0 if likelihood.is_opaque else sum(np.size(leaf) for leaf in jax.tree.leaves(likelihood))
    return min(WIDEST, power_of_two(BATCH_CELLS / numbers))


def _frames(sets: DataSets, index: np.ndarray, alone: np.ndarray, init: dict[str, Any]) -> tuple[list[Any], np.ndarray]:
    """The frames, with None where the rows allow none, and each data set's."""
    if sets.problem.binding.again is None and sets.problem.binding.start is None:
        return [_frame(sets, index[:1], init)], np.zeros(len(index), int)
    signatures = np.column_stack([_signatures(sets, index), np.where(alone, index, -1)])
    order = np.lexsort(signatures.T)
    is_new = np.r_[True, (np.diff(signatures[order], axis=0) != 0).any(axis=1)]
    frame_of = np.empty(len(index), int)
    frame_of[order] = np.cumsum(is_new) - 1
    return [_frame(sets, index[own], init) for own in np.split(order, np.flatnonzero(is_new)[1:])], frame_of


def _frame(sets: DataSets, members: np.ndarray, init: dict[str, Any]) -> Frame | None:
    rows = sets.span(members[0]) if len(members) == 1 else _spread_rows(sets, members).ravel()
    with suppress(DataError, ModelError), np.errstate(all="ignore"):
        binding = sets.problem.binding.on(sets.data(rows))
        space = binding.likelihood.space
        given, guess = space.locate(init), space.guess(binding.start(binding.data) if binding.start else {})
        return Frame(binding.likelihood, np.where(np.isnan(given), guess, given))
    return None


def _spread_rows(sets: DataSets, members: np.ndarray, each: int = 0) -> np.ndarray:
    """`each` evenly spaced rows of every member; by default, about `FRAME_ROWS` in all."""
    if not each:
        members = members[:: -(-len(members) * SIGNATURE_ROWS // FRAME_ROWS)]
        each = FRAME_ROWS // len(members)
    sizes = sets.sizes[members, None]
    return sets.ends[members, None] - sizes + (2 * np.arange(each) + 1) * sizes // (2 * each)


def _signatures(sets: DataSets, index: np.ndarray) -> np.ndarray:
    """Equal for data sets in which every column has about the same location and scale."""
    binding = sets.problem.binding
    cells = take(sets.rows.columns, _spread_rows(sets, index, SIGNATURE_ROWS).ravel())
    leaves, responses = jax.tree.leaves(cells), list(binding.reading.named(cells).values())
    # Only a single response's start needs to be close. A closed form, or a coefficient, allows far more.
    is_close = [
        any(leaf is y for y in responses) and leaf.ndim == 1 and not binding.likelihood.summed for leaf in leaves
    ]
    parts = [
        _bins(leaf, *((3.0, 2.0) if close else (100.0, 30.0))) for leaf, close in zip(leaves, is_close, strict=True)
    ]
    return np.column_stack(parts)


def _bins(values: np.ndarray, ratio: float, reach: float) -> np.ndarray:
    """Each data set's spread in steps of `ratio`, and its middle in steps of `reach` spreads."""
    cells = values.reshape(len(values) // SIGNATURE_ROWS, SIGNATURE_ROWS, -1).transpose(0, 2, 1)
    cells = np.sort(np.nan_to_num(cells.astype(float, order="C"), posinf=0.0, neginf=0.0))
    quarter = SIGNATURE_ROWS // 4
    middle, inner = cells[..., 2 * quarter], cells[..., -quarter - 1] - cells[..., quarter]
    spread = np.where(inner > 0, inner, cells[..., -1] - cells[..., 0])
    usual = np.median(spread, axis=0)
    usual = np.where(usual > 0, usual, 1.0)
    with np.errstate(all="ignore"):
        steps = np.round(np.log(np.where(spread > 0, spread / usual, 1.0)) / np.log(ratio))
        return np.column_stack([steps, np.round((middle - np.median(middle, axis=0)) / (reach * usual * ratio**steps))])


@jit
def _report(shared: Objective, own: Own, places: Array, thetas: Array, roots: Array) -> tuple[Params, Params, Array]:
    def of_one(i: Array, theta: Array, root: Array) -> tuple[Params, Params, Array]:
        objective = own.objective(shared, i)
        params, along = jax.linearize(lambda theta: public_values(objective.likelihood, theta), theta)
        se = jax.tree.map(lambda changes: jnp.linalg.norm(changes, axis=0), jax.vmap(along, 1)(root))
        return params, se, objective.log_prior(theta)

    return jax.vmap(of_one)(places, thetas, roots)
