"""Drawing a hidden Markov model's states."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import Rows, Whole, each_row, to_rows
from jaxest.data.sequences import Sequences
from jaxest.latent.chain import CHAIN, log_probabilities
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params, take


def draw_states(model: Any, public: Params, key: Array, columns: Any, first: int) -> np.ndarray:
    """A state for each step. The chance that decides it depends on the step's number, counted from `first`."""
    sequences = Sequences(columns)
    order = sequences.order
    steps = take({name: columns[name] for name in CHAIN if name in columns}, order)
    rows = to_rows((Whole(first + order), Whole(sequences.ages == 0), steps), None)
    states = np.empty(len(order), np.int32)
    states[order] = np.asarray(_walk(model, public, jax.random.split(key)[0], rows))[: len(order)]
    return states


@host_jit
def _walk(model: Any, public: Params, key: Array, rows: Rows) -> Array:
    params, k = model.space.from_public(public), model.k

    def destinations(chunk: Any) -> Array:
        """From each state, as (steps, k)."""
        numbers, opens, steps = chunk
        initial, moves = (log_probabilities(model.space, name, params, steps) for name in CHAIN)
        sums = jnp.exp(jnp.where(opens, initial.reshape(k, -1), moves.reshape(k, k, -1))).cumsum(axis=1)
        chances = jax.vmap(lambda i: jax.random.uniform(jax.random.fold_in(key, i)))(numbers)
        return jnp.sum(sums[:, :-1] <= chances * sums[:, -1:], axis=1, dtype=np.int32).T

    # With a narrower type, jaxlib 0.10 narrows the step number too.
    return jax.lax.scan(lambda state, to: (to[state],) * 2, np.int32(0), each_row(destinations, rows, k * k))[1]
