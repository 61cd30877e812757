"""What a fitted hidden Markov model says of each step, and of the steps to come."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import Rows, each_row, to_rows, unpadded
from jaxest.data.sequences import GOES_ON, SEQUENCE, TIME, Sequences
from jaxest.errors import DataError, ModelError, name_rows
from jaxest.latent.arithmetic import LOGS
from jaxest.latent.chain import is_regressed, log_probabilities
from jaxest.latent.hidden import HiddenMarkov
from jaxest.latent.recursions import Smoothed
from jaxest.numerics.precision import host_jit
from jaxest.numerics.special import RULED_OUT
from jaxest.numerics.trees import Array, Params
from jaxest.results import Report, Result, figures, first_cells


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Result):
    """The steps after the end of a sequence. With several sequences, both have a leading axis over them.

    Attributes
    ----------
    states : array
        Each state's probability, as (steps, k).
    mean : array
        The expected response at each step, or its probability of each level.
    """

    states: np.ndarray
    _means: Callable[[], np.ndarray]

    @property
    def mean(self) -> np.ndarray:
        return _weighed(self.states, self._means())

    def table(self) -> Any:
        """A DataFrame of each state's probability, with a row for each step of each sequence."""
        import pandas as pd

        *sequences, steps, k = self.states.shape
        index = pd.RangeIndex(1, steps + 1, name="step")
        if sequences:
            index = pd.MultiIndex.from_product([range(sequences[0]), index], names=["sequence", "step"])
        return pd.DataFrame(self.states.reshape(-1, k), index, [f"state {j}" for j in range(k)])

    def _report(self) -> Report:
        shown, more = first_cells(self.table())
        return Report("Forecast", {}, figures(shown, ".4f"), [more])


def state_probabilities(model: HiddenMarkov, public: Params, rows: Rows, kind: str = "states") -> np.ndarray:
    """As (steps, k), given all of the sequence; or if `kind` says so, "filtered" or "predicted" from the past alone.

    A sequence that the model rules out has NaN, from the step that it cannot explain.
    """
    found = model.in_row_order(unpadded(_decode(model, public, rows, kind == "states"), rows), rows)
    if not (is_impossible := found["logliks"] < RULED_OUT).any():
        return found[kind]
    sequences = Sequences(model.in_row_order({key: rows.columns[key] for key in (SEQUENCE, TIME)}, rows))
    flags, lengths = is_impossible[sequences.order], sequences.lengths
    ends, so_far = np.cumsum(lengths), np.cumsum(flags)
    reach = {"states": np.repeat(so_far[ends - 1], lengths), "filtered": so_far, "predicted": so_far - flags}[kind]
    found[kind][sequences.order[reach > np.repeat((so_far - flags)[ends - lengths], lengths)]] = np.nan
    return found[kind]


def likeliest_path(model: HiddenMarkov, public: Params, rows: Rows) -> np.ndarray:
    states = state_probabilities(replace(model, is_hard=True), public, rows)
    if (is_undefined := np.isnan(states[:, 0])).any():
        raise DataError(f"No path explains {name_rows(is_undefined)}: the fit gives such a sequence probability 0.")
    return states.argmax(axis=1)


def predictions(model: HiddenMarkov, public: Params, rows: Rows, means: np.ndarray) -> np.ndarray:
    """Each step's expected response given the steps before it, from the `means` in each state."""
    return _weighed(state_probabilities(model, public, rows, "predicted"), means)


def forecast_states(model: HiddenMarkov, public: Params, past: Sequences, future: Any, steps: int) -> np.ndarray:
    """As (sequences, steps, k). `future` holds any covariates of the moves."""
    filtered = state_probabilities(model, public, past.to_rows(), "filtered")
    states, moves = [filtered[past.order[np.cumsum(past.lengths) - 1]]], [public["transition"]] * steps
    if is_regressed(model.space, "transition"):
        rows = to_rows({"transition": future["transition"]}, None)
        moves = unpadded(_moves(model, public, rows), rows)
    for matrix in moves:
        states.append(states[-1] @ matrix)
    return np.stack(states[1:], axis=1)


def stationary(public: Params) -> np.ndarray:
    """The share of time in each state in the long run. Where that depends on the first state, `initial` decides."""
    moves, initial = public["transition"], public["initial"]
    if moves.ndim > 2:
        raise ModelError("The transitions depend on covariates, so there is no one stationary distribution.")
    # Squaring subtracts nothing, so the rarest moves keep their digits. Staying half the time breaks any cycle.
    limit = (moves + np.eye(len(moves))) / 2
    for _ in range(128):
        limit = limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
    if initial.ndim > 1 and not np.allclose(limit, limit[0]):
        raise ModelError("The long run depends on the first state, and so on the covariates of `initial`.")
    return limit[0] if initial.ndim > 1 else initial @ limit


def _weighed(states: np.ndarray, means: np.ndarray) -> np.ndarray:
    """`means` is (steps, k, ...). A state that is ruled out adds nothing, even if its mean is infinite."""
    shares = states.reshape(*states.shape, *[1] * (means.ndim - 2))
    return np.sum(shares * np.where(shares == 0, 0.0, means), axis=states.ndim - 1)


@partial(host_jit, static_argnums=3)
def _decode(model: HiddenMarkov, public: Params, rows: Rows, is_smoothed: bool) -> Params:
    params = model.space.from_public(public)

    def of_piece(steps: Any, smoothed: Smoothed) -> Params:
        if is_smoothed:
            return {"logliks": smoothed.logliks, "states": smoothed.states.T}
        initial, moves = (
            jnp.exp(log_probabilities(model.space, name, params, steps)) for name in ("initial", "transition")
        )
        moved = jnp.sum(smoothed.before[:, None] * moves.reshape(model.k, model.k, -1), axis=0)
        predicted = jnp.where(steps[GOES_ON] > 0, moved, initial.reshape(model.k, -1))
        return {"logliks": smoothed.logliks, "filtered": smoothed.filtered.T, "predicted": predicted.T}

    return each_row(partial(model.sweep(params, LOGS).by_step, of_piece), rows, model.width())


@host_jit
def _moves(model: HiddenMarkov, public: Params, rows: Rows) -> Array:
    logs = partial(log_probabilities, model.space, "transition", model.space.from_public(public))
    return each_row(lambda chunk: jnp.exp(jnp.moveaxis(logs(chunk), -1, 0)), rows, model.k**2)
