"""The three arithmetics in which a chain's recursions run. States are on the first axis and tracks on the last."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp

from jaxest.numerics.special import LOG_ZERO
from jaxest.numerics.trees import Array

MOST_UNROLLED = 8  # states; up to here XLA fuses a step into one loop, but only if the sums are written out
LEAST_MOVE = 1e-60


def fold(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """Over the first axis, with `jnp.add` or `jnp.maximum`."""
    return reduce(combine, list(values)) if len(values) <= MOST_UNROLLED else combine.reduce(values)  # type: ignore[attr-defined]


def floored_log(probabilities: Array) -> Array:
    """Finite at 0, as are its derivatives."""
    is_zero = probabilities == 0
    return jnp.where(is_zero, LOG_ZERO, jnp.log(jnp.where(is_zero, 1.0, probabilities)))


class Arithmetic(ABC):
    """`before` is a belief about the last step's state, in any scale, and `moves` is (from, to, tracks or 1)."""

    @abstractmethod
    def of_log(self, logs: Array) -> Array: ...

    @abstractmethod
    def to_log(self, values: Array) -> Array: ...

    @abstractmethod
    def total(self, values: Array) -> Array: ...

    @abstractmethod
    def shares(self, values: Array) -> Array:
        """As plain probabilities."""

    @abstractmethod
    def advance(self, before: Array, moves: Array, goes_on: Array, emitted: Array) -> Array:
        """The next belief, whose total is the step's density given the past.

        With a further axis after the first, for the state that a block was entered from, only its ratios mean anything.
        """

    @abstractmethod
    def pairs(self, before: Array, moves: Array, later: Array) -> Array:
        """The probability of each move, from that of the state moved to. Both are plain."""

    def retreat(self, before: Array, moves: Array, later: Array) -> Array:
        """The probability of the state moved from."""
        return fold(jnp.add, self.pairs(before, moves, later).swapaxes(0, 1))

    def of_moves(self, logs: Array) -> Array:
        return self.of_log(logs)


class Scaled(Arithmetic):
    """Probabilities, rescaled at each step. It is exact only where no move is impossible.

    Then every state regains `LEAST_MOVE` of the belief at each step, beside which whatever underflows is nothing.
    No maximum has a move that rare and yet needed, so the floor moves none.
    """

    def of_log(self, logs: Array) -> Array:
        return jnp.exp(logs)

    def of_moves(self, logs: Array) -> Array:
        return jnp.maximum(jnp.exp(logs), LEAST_MOVE)

    def to_log(self, values: Array) -> Array:
        return floored_log(values)

    def total(self, values: Array) -> Array:
        return fold(jnp.add, values)

    def shares(self, values: Array) -> Array:
        return values / self.total(values)

    def advance(self, before: Array, moves: Array, goes_on: Array, emitted: Array) -> Array:
        whole = self.total(before)
        scale = whole[0] if before.ndim == 3 else whole
        return jnp.where(goes_on, self._reached(before, moves), whole) * (_beside(emitted / scale, before))

    def pairs(self, before: Array, moves: Array, later: Array) -> Array:
        return before[:, None] * moves * (later / self._reached(before, moves))

    def retreat(self, before: Array, moves: Array, later: Array) -> Array:
        return before * self._reached(later / self._reached(before, moves), moves.swapaxes(0, 1))

    def _reached(self, before: Array, moves: Array) -> Array:
        if len(before) > MOST_UNROLLED:
            return jnp.tensordot(moves[..., 0], before, (0, 0))
        return reduce(jnp.add, [own * _beside(row, before) for own, row in zip(before, moves, strict=True)])


class Logs(Arithmetic):
    """Nothing underflows, at the cost of an exponential for each move."""

    def of_log(self, logs: Array) -> Array:
        return logs

    def to_log(self, values: Array) -> Array:
        return values

    def total(self, values: Array) -> Array:
        top = fold(jnp.maximum, values)
        return top + jnp.log(fold(jnp.add, jnp.exp(values - top)))

    def shares(self, values: Array) -> Array:
        odds = jnp.exp(values - fold(jnp.maximum, values))
        return odds / fold(jnp.add, odds)

    def advance(self, before: Array, moves: Array, goes_on: Array, emitted: Array) -> Array:
        moves = jnp.where(goes_on, moves, 0.0)
        if before.ndim == 3:
            return self.total(before[:, None] + moves[:, :, None]) + emitted[:, None]
        return self.total((before - self.total(before))[:, None] + moves) + emitted

    def pairs(self, before: Array, moves: Array, later: Array) -> Array:
        return self.shares(before[:, None] + moves) * later


class Likeliest(Logs):
    """Viterbi's: only the best path counts, and it has probability 1."""

    def total(self, values: Array) -> Array:
        return fold(jnp.maximum, values)

    def shares(self, values: Array) -> Array:
        return 1.0 * (values.argmax(axis=0) == jnp.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1)))


def _beside(values: Array, before: Array) -> Array:
    """(states, tracks), shaped to combine with `before`."""
    return values[:, None] if before.ndim == 3 else values


SCALED, LOGS, LIKELIEST = Scaled(), Logs(), Likeliest()
