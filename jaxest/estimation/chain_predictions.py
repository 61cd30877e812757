"""A fitted hidden Markov model's predictions: of states, of each step from those before it, and of steps to come."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxest.data.rows import Rows, Whole, each_row, to_rows, unpadded
from jaxest.data.sequences import EMITTED, SEEN, Sequences
from jaxest.data.table import Table, quoted
from jaxest.errors import ModelError, whole_number
from jaxest.estimation.predictions import OfRows, Predictor
from jaxest.latent.decoding import Forecast, forecast_states, likeliest_path, predictions, state_probabilities
from jaxest.latent.new_rows import for_new_rows
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params


class ChainPredictor(Predictor):
    def log_prob(self, table: Table) -> np.ndarray:
        logs = super().log_prob(table)
        if np.isneginf(logs).any():  # nothing follows a step that cannot happen
            logs[np.isnan(self.filtered(table)[:, 0])] = -np.inf
        return logs

    def predict(self, table: Table) -> np.ndarray:
        model, columns = self.likelihood, self.reading.covariates(table)
        means = _state_means(model, self.params, columns[EMITTED], len(columns[SEEN]))
        return predictions(for_new_rows(model, columns), self.params, Sequences(columns).to_rows(), means)

    def responsibilities(self, table: Table) -> np.ndarray:
        return self._by_row(table, state_probabilities)

    def classify(self, table: Table) -> np.ndarray:
        return self._by_row(table, likeliest_path)

    def as_chain(self, method: str) -> "ChainPredictor":
        return self

    def filtered(self, table: Table) -> np.ndarray:
        return self._by_row(table, partial(state_probabilities, kind="filtered"))

    def forecast(self, table: Table, steps: Any) -> Forecast:
        model, reading, public = self.likelihood, self.reading, self.params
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
            states if reading.holds_several(table) else states[0],
            partial(_state_means, model, public, future[EMITTED], n),
        )

    def _evaluate(self, function: OfRows, likelihood: Likelihood, columns: Any) -> np.ndarray:
        return function(likelihood, self.params, Sequences(columns).to_rows())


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
