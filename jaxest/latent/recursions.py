"""The forward and backward passes over a chunk of tracks, a cache's worth of steps at a time.

A step of an XLA loop costs a microsecond however little it does, so it should serve many tracks at once. Where
there are few, each is cut into blocks that run side by side, and are joined by their k x k transfer matrices.
The backward pass needs only the forward one's beliefs, and is in plain probabilities in every arithmetic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.latent.arithmetic import LIKELIEST, LOGS, Arithmetic, floored_log
from jaxest.numerics.trees import Array, power_of_two

WORTH_CUTTING, LONGEST_BLOCK = 256, 128  # steps
LOOP_COST = 1024  # of a loop's step, in multiplications for each start; a transfer matrix takes k**3 for each track
FEWEST_TRACKS = 8  # that run together, if there are so many


class Terms(NamedTuple):
    """The logs whose sum along a path is its log-density. Steps are on the last axis."""

    scores: Array  # (k, steps): of the emission, and of the state itself where a sequence opens
    moves: Array  # into each step, as (from, to) or (from, to, steps)
    goes_on: Array  # whether a step has a move into it
    weights: Array
    base: Array = 0.0  # what all of a step's states share


class Smoothed(NamedTuple):
    logliks: Array  # of each step, given those before it
    before: Array  # (k, steps): the previous step's `filtered`
    filtered: Array
    states: Array  # given the whole sequence
    moves: Array  # expected counts, with the weights, shaped as in `Terms`


@dataclass(frozen=True)
class Sweep:
    arithmetic: Arithmetic
    k: int
    at_once: int  # steps
    terms: Callable[[Any], Terms]  # of any steps, given as rows

    def summed(self, summand: Callable[[Any, Smoothed], Any], chunk: Any) -> Any:
        """Of `summand(rows, smoothed)` over pieces of the chunk, whose columns are (tracks, steps, ...)."""
        return jax.tree.map(lambda parts: parts.sum(axis=(0, 1)), self._over_pieces(summand, chunk))

    def by_step(self, function: Callable[[Any, Smoothed], Any], chunk: Any) -> Any:
        """For a function whose values have rows first. They come back as (tracks, steps, ...)."""
        shape, (_, _, length, together) = jax.tree.leaves(chunk)[0].shape[:2], self._pieces(chunk)

        def joined(parts: Array) -> Array:
            parts = parts.reshape(len(parts), -1, length, together, *(own := parts.shape[3:]))
            return jnp.moveaxis(parts, 3, 1).reshape(*shape, *own)

        return jax.tree.map(joined, self._over_pieces(function, chunk))

    def _pieces(self, chunk: Any) -> tuple[int, int, int, int]:
        """The blocks that a track is cut into, the pieces that each takes in turn, and a piece's steps and tracks."""
        tracks, length = jax.tree.leaves(chunk)[0].shape[:2]
        blocks = 1
        # Blocks might break ties differently, and so not make one path.
        if length > WORTH_CUTTING and tracks * self.k**3 < LOOP_COST and self.arithmetic is not LIKELIEST:
            blocks = length // _divisor(length, min(power_of_two(length**0.5), LONGEST_BLOCK))
        tracks, length = tracks * blocks, length // blocks
        together = _divisor(tracks, max(self.at_once // length, FEWEST_TRACKS))
        is_too_long = length * together > 4 * self.at_once and blocks == 1
        turns = length // _divisor(length, self.at_once // together) if is_too_long else 1
        return blocks, turns, length // turns, together

    def _over_pieces(self, function: Callable[[Any, Smoothed], Any], chunk: Any) -> Any:
        blocks, turns, length, together = self._pieces(chunk)
        count = len(jax.tree.leaves(chunk)[0]) * blocks // together

        def cut(column: Array) -> Array:
            column = column.reshape(count, together, turns, length, *(own := column.shape[2:]))
            return jnp.moveaxis(column, 1, 3).reshape(count, turns, length * together, *own)

        groups = jax.tree.map(cut, chunk)
        ends = self._joined(groups, blocks, together) if blocks > 1 else None
        return _map(lambda group: self._in_turn(function, group[0], group[1], together), (groups, ends), count)

    def _joined(self, groups: Any, blocks: int, together: int) -> tuple[Array, Array]:
        """For each block, the belief before it and the probabilities at its last step, as (groups, k, together)."""
        k, arithmetic = self.k, self.arithmetic

        def transfer(rows: Any) -> Array:
            identity = arithmetic.of_log(floored_log(jnp.eye(k)))[..., None] + jnp.zeros(together)
            steps = _Steps.of(arithmetic, self.terms(jax.tree.map(lambda column: column[0], rows)), together)
            return arithmetic.to_log(steps.forward(identity)[0])

        count = len(jax.tree.leaves(groups)[0])
        matrices = _map(transfer, groups, count).transpose(2, 1, 0, 3).reshape(k, k, -1, blocks)
        tracks = matrices.shape[2]
        ones = jnp.ones(blocks * tracks)
        terms = Terms(jnp.zeros((k, blocks * tracks)), matrices.swapaxes(2, 3).reshape(k, k, -1), ones > 0, ones)
        steps = _Steps.of(LOGS, terms, tracks)
        last, beliefs = steps.forward(jnp.zeros((k, tracks)))
        states = steps.backward(beliefs, LOGS.shares(last))[1]
        entering = arithmetic.of_log(beliefs - beliefs.max(axis=1, keepdims=True))
        return jax.tree.map(
            lambda a: a.transpose(1, 2, 0).reshape(k, count, together).swapaxes(0, 1), (entering, states)
        )

    def _in_turn(self, function: Callable[[Any, Smoothed], Any], pieces: Any, ends: Any, together: int) -> Any:
        """The pieces follow each other in time. Only the beliefs between them are kept from the first pass."""
        arithmetic, turns = self.arithmetic, len(jax.tree.leaves(pieces)[0])
        entering, leaving = ends or (arithmetic.of_log(jnp.zeros((self.k, together))), None)

        def forward(belief: Array, rows: Any) -> tuple[Array, Array]:
            return _Steps.of(arithmetic, self.terms(rows), together).forward(belief)[0], belief

        def backward(later: Array | None, piece: Any) -> tuple[Array, Any]:
            earlier, smoothed = _Steps.of(arithmetic, self.terms(piece[0]), together).smooth(piece[1], later)
            return earlier, function(piece[0], smoothed)

        if turns == 1:
            return _map(lambda rows: backward(leaving, (rows, entering))[1], pieces, 1)
        last, beliefs = jax.lax.scan(forward, entering, pieces)
        return jax.lax.scan(backward, arithmetic.shares(last), (pieces, beliefs), reverse=True)[1]


class _Steps(NamedTuple):
    """Terms in an arithmetic, with time first and tracks last."""

    arithmetic: Arithmetic
    emitted: Array  # at most 1
    taken_out: Array  # of the scores
    moves: Array
    goes_on: Array
    weights: Array  # of the moves

    @classmethod
    def of(cls, arithmetic: Arithmetic, terms: Terms, tracks: int) -> "_Steps":
        def by_time(values: Array) -> Array:
            return jnp.moveaxis(values.reshape(*values.shape[:-1], -1, tracks), -2, 0)

        top = jax.lax.stop_gradient(terms.scores.max(axis=0))  # written out, XLA would redo it for each state
        moves = arithmetic.of_moves(terms.moves[..., None] if terms.moves.ndim == 2 else by_time(terms.moves))
        emitted, weights = by_time(arithmetic.of_log(terms.scores - top)), by_time(terms.weights * terms.goes_on)
        return cls(arithmetic, emitted, top + terms.base, moves, by_time(terms.goes_on), weights)

    @property
    def own_moves(self) -> Array | None:
        """If each step has its own."""
        return self.moves if self.moves.ndim == 4 else None

    def forward(self, entering: Array) -> tuple[Array, Array]:
        """The last belief, and the one before each step."""

        def advance(before: Array, step: Any) -> tuple[Array, Array]:
            moves, goes_on, emitted = step
            return self.arithmetic.advance(before, self.moves if moves is None else moves, goes_on, emitted), before

        return jax.lax.scan(advance, entering, (self.own_moves, self.goes_on, self.emitted))

    def backward(self, beliefs: Array, leaving: Array) -> tuple[Array, Array, Array]:
        """The probabilities before the first step and at each, and the expected moves."""

        def retreat(carry: Any, step: Any) -> tuple[Any, Any]:
            (later, counts), (before, moves, goes_on, weights) = carry, step
            step = before, self.moves if moves is None else moves, later
            earlier = jnp.where(goes_on, self.arithmetic.retreat(*step), self.arithmetic.shares(before))
            pairs = self.arithmetic.pairs(*step) * weights
            return ((earlier, counts + pairs), (later, None)) if moves is None else ((earlier, counts), (later, pairs))

        steps, none = (beliefs, self.own_moves, self.goes_on, self.weights), jnp.zeros((len(leaving), *leaving.shape))
        (earlier, counts), (states, own) = jax.lax.scan(retreat, (leaving, none), steps, reverse=True)
        return earlier, states, counts.sum(axis=-1) if own is None else _by_row(own)

    def smooth(self, entering: Array, leaving: Array | None) -> tuple[Array, Smoothed]:
        arithmetic, tracks = self.arithmetic, entering.shape[-1]
        last, beliefs = self.forward(entering)
        earlier, states, moves = self.backward(beliefs, arithmetic.shares(last) if leaving is None else leaving)

        def after(function: Callable[[Array], Array]) -> Array:
            return jnp.concatenate([function(_by_row(beliefs))[..., tracks:], function(last)], axis=-1)

        logliks = arithmetic.to_log(after(arithmetic.total)) + self.taken_out
        before = arithmetic.shares(_by_row(beliefs))
        return earlier, Smoothed(logliks, before, after(arithmetic.shares), _by_row(states), moves)


def _by_row(values: Array) -> Array:
    """From (time, ..., tracks) to (..., steps)."""
    return jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1)


def _map(function: Callable[[Any], Any], items: Any, count: int) -> Any:
    if count > 1:
        return jax.lax.map(function, items)
    return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda leaf: leaf[0], items)))


def _divisor(number: int, most: int) -> int:
    """The largest up to `most`."""
    trials = np.arange(1, min(number, most) + 1)
    return int(trials[number % trials == 0].max(initial=1))
