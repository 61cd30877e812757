"""The covariates of `initial` or of `transition`, which only some steps need."""

from collections.abc import Hashable

import numpy as np

from jaxest.data.grouping import rows_of
from jaxest.data.table import Table, any_in_row
from jaxest.errors import DataError
from jaxest.families.regression import regress
from jaxest.latent.reading import Covariates
from jaxest.models.constraints import Simplex
from jaxest.models.linear import Linear
from jaxest.models.parameters import Parameter
from jaxest.numerics.trees import Params


class Gate:
    """A step that does not need its covariates, or lacks them, gets their means."""

    def __init__(self, name: str, linear: Linear, table: Table) -> None:
        self.name, self.linear, self.covariates = name, linear, Covariates(linear, table)
        self.variables = self.covariates.variables
        self.typical: Params = {}

    @property
    def terms(self) -> list[str]:
        return self.covariates.reading.terms["loc"]

    def gaps(self, table: Table, times: np.ndarray) -> dict[Hashable, np.ndarray]:
        return {name: rows & self._needs(times) for name, rows in self.covariates.gaps(table).items()}

    def learn(self, table: Table, times: np.ndarray, counts: np.ndarray | None, k: int, use_priors: bool) -> Parameter:
        """From the training steps: the design, and the coefficients of one vector of probabilities."""
        is_used = self._needs(times) & ~np.any([*self.gaps(table, times).values()], axis=0)
        if not (weights := is_used * (1.0 if counts is None else counts)).any():
            raise DataError(f"No step has the covariates that `{self.name}` is regressed on.")
        rows = self.covariates.training_rows(table, weights)
        self.typical = {key: weights[weights > 0] @ values / weights.sum() for key, values in rows.columns.items()}
        x, has_intercept = rows.glance().columns["x loc"], self.covariates.reading.designs["x loc"].has_intercept
        return regress(self.name, self.linear, Simplex((k,)), "x loc", x, has_intercept, use_priors)[0]

    def rows(self, table: Table, times: np.ndarray, is_counted: np.ndarray | bool = True) -> tuple[Params, np.ndarray]:
        """The columns, and the steps that lack what they need. The others are not read, so may hold any level."""
        needed, lack = np.flatnonzero(self._needs(times) & is_counted), np.zeros(len(times), bool)
        columns = {key: np.broadcast_to(v, (len(times), *v.shape)).copy() for key, v in self.typical.items()}
        if len(needed) and self.variables:
            own = Table(rows_of(Table({name: table.column(name) for name in self.variables}), needed))
            for key, values in self.covariates.rows(own).items():
                columns[key][needed] = np.where(np.isnan(values), self.typical[key], values)
                lack[needed] |= any_in_row(np.isnan(values)) if values.size else False
        return columns, lack

    def _needs(self, times: np.ndarray) -> np.ndarray:
        return (times == 0) == (self.name == "initial")
