"""What a model with known parameters says of each row of some data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxest.data.by_blocks import over_rows
from jaxest.data.rows import Rows, each_row, unpadded
from jaxest.data.table import Table
from jaxest.errors import ModelError
from jaxest.estimation.objective import row_logliks
from jaxest.latent.base import largest_share, likeliest_components, prior_shares, responsibilities
from jaxest.latent.new_rows import for_filling_in, for_new_rows
from jaxest.models.likelihood import Estimable, Likelihood
from jaxest.numerics.precision import host_jit, require_x64
from jaxest.numerics.trees import Array, Params

OfRows = Callable[[Any, Params, Rows], np.ndarray]


@dataclass(frozen=True)
class Predictor:
    """For independent rows. The methods are `Fit`'s."""

    model: Estimable
    likelihood: Any
    reading: Any
    params: Params

    def __post_init__(self) -> None:
        require_x64()

    def log_prob(self, table: Table) -> np.ndarray:
        return self._by_row(table, row_logliks)

    def predict(self, table: Table) -> np.ndarray:
        likelihood, columns, y = for_filling_in(self.likelihood, self.reading.covariates(table))
        means = self._evaluate(lambda *args: unpadded(_expected(*args), args[-1]), likelihood, columns)
        return means if y is None else np.where(np.isnan(y), means, y)

    def responsibilities(self, table: Table) -> np.ndarray:
        self._require_components()
        return self._by_row(table, responsibilities, prior_shares)

    def classify(self, table: Table) -> np.ndarray:
        self._require_components()
        return self._by_row(table, likeliest_components, lambda *args: largest_share(prior_shares(*args).T))

    def as_chain(self, method: str) -> Any:
        raise ModelError(f"`{method}` needs a jx.HMM, but the model is {self.model}.")

    def _require_components(self) -> None:
        if not self.likelihood.latent:
            raise ModelError(f"{self.model} has no components. Responsibilities need a jx.Mixture or a jx.HMM.")

    def _by_row(self, table: Table, function: OfRows, if_missing: OfRows | None = None) -> np.ndarray:
        columns, present = self.reading.rows(table)
        self.likelihood.check_rows(columns)
        likelihood = for_new_rows(self.likelihood, columns)
        values = self._evaluate(function, likelihood, columns)
        if present is not None:
            values[~present] = self._evaluate(if_missing, likelihood, columns)[~present] if if_missing else 0.0
        return values

    def _evaluate(self, function: OfRows, likelihood: Likelihood, columns: Any) -> np.ndarray:
        return over_rows(partial(function, likelihood, self.params), columns, likelihood.takes_lanes)


@host_jit
def _expected(likelihood: Likelihood, public: Params, rows: Rows) -> Array:
    params = likelihood.space.from_public(public)
    return each_row(jax.vmap(partial(likelihood.expected, params)), rows, likelihood.width())
