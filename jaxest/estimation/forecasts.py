"""A fitted hidden Markov model's predictions: of each step from those before it, and of steps still to come."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxest.data.rows import Rows, Whole, each_row, to_rows, unpadded
from jaxest.data.sequences import EMITTED, SEEN, Sequences
from jaxest.data.table import Table, quoted
from jaxest.errors import ModelError, whole_number
from jaxest.latent.decoding import Forecast, forecast_states, predictions
from jaxest.latent.new_rows import for_new_rows
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params


def predict_steps(model: Any, reading: Any, public: Params, table: Table) -> np.ndarray:
    columns = reading.covariates(table)
    means = _state_means(model, public, columns[EMITTED], len(columns[SEEN]))
    return predictions(for_new_rows(model, columns), public, Sequences(columns).to_rows(), means)


def forecast(model: Any, reading: Any, public: Params, table: Table, steps: Any) -> Forecast:
    past = Sequences(reading.rows(table)[0])
    needed = [*reading.varying, *(reading.gates["transition"].variables if "transition" in reading.gates else ())]
    if hasattr(steps, "__len__"):
        n, future = (ahead := Table(steps)).n_rows, reading.future(ahead)
    elif needed:
        raise ModelError(
            f"The model reads {quoted(dict.fromkeys(needed))}, so `steps` must be a table of their values."
        )
    else:
        n, future = whole_number(steps, "`steps`", 1), {EMITTED: {}}
    states = forecast_states(for_new_rows(model, past.columns), public, past, future, n)
    return Forecast(
        states if reading.holds_several(table) else states[0], partial(_state_means, model, public, future[EMITTED], n)
    )


def _state_means(model: Any, public: Params, emitted: Any, n: int) -> np.ndarray:
    """As (steps, k, ...), before any of a step's own response is seen."""

    def covariates(columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        return {key: covariates(own) for key, own in columns.items() if key != "y"}

    rows = to_rows({EMITTED: covariates(emitted), "number": Whole(np.arange(n))}, None)
    return unpadded(_means(model, public, rows), rows)


@host_jit
def _means(model: Any, public: Params, rows: Rows) -> Array:
    return each_row(jax.vmap(partial(model.means, model.space.from_public(public))), rows, model.mixture.width())
