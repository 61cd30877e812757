"""The binomial distribution."""

from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.table import Table, numeric
from jaxest.errors import DataError, ModelError, name_rows
from jaxest.families.family import Family
from jaxest.families.formulas import Settle
from jaxest.families.reader import Reader
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.special import LOG_ZERO, log_choose
from jaxest.numerics.trees import Array, Params


class Binomial(Family):
    """The number of successes in a known number of trials.

    Parameters
    ----------
    p : number or family, optional
        The chance of success: estimated if left out, fixed if a number, given a prior if a family.
    trials : int or str
        The number of trials, or the column that holds it.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(round(jx.fit_mle(jx.Binomial(trials=100), [70]).params["p"], 6))
    0.7
    """

    support = (0.0, np.inf)
    support_text = "whole numbers from 0 to the number of trials"
    is_discrete = True

    def __init__(self, p: Any = None, trials: Any = None, *, y: Any = None) -> None:
        is_number = np.ndim(trials) == 0 and np.asarray(trials).dtype.kind in "iuf"
        is_count = is_number and trials >= 1 and trials % 1 == 0
        if not (is_count or isinstance(trials, str)):
            raise ModelError(f"Binomial needs `trials=`, a positive whole number or a column name; got {trials!r}.")
        super().__init__({"p": p}, y)
        self.trials = int(trials) if is_count else trials

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"p": Bounded(low=0.0, high=1.0, closed=True)}

    def in_support(self, row: Params) -> Array:
        return (row["y"] >= 0) & (row["y"] <= row["trials"]) & (row["y"] % 1 == 0)

    def log_density(self, params: Params, row: Params) -> Array:
        successes, failures = row["y"], row["trials"] - row["y"]
        wins = successes * jnp.log(jnp.where(successes == 0, 1.0, params["p"]))
        losses = failures * jnp.log1p(-jnp.where(failures == 0, 0.0, params["p"]))
        return wins + losses + self.log_base(row)

    def log_base(self, rows: Params) -> Array:
        return log_choose(rows["trials"], rows["y"])

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return jax.random.binomial(key, row["trials"], params["p"]).astype(int)

    def features(self, rows: Params) -> np.ndarray:
        return rows["y"] / np.maximum(rows["trials"], 1)

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.stack([jnp.ones_like(rows["y"]), rows["y"], rows["trials"] - rows["y"]])

    def natural(self, params: Params, origin: Array) -> Array:
        return jnp.maximum(jnp.stack([0.0, jnp.log(params["p"]), jnp.log1p(-params["p"])]), LOG_ZERO)

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        return {"p": settle("p", means[:, 1] / (means[:, 1] + means[:, 2]))}

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        return shared

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.binom(int(self._constant_trials()), params["p"])

    def mode_of(self, params: Params) -> Array:
        trials = self._constant_trials()
        return np.minimum(np.floor((trials + 1) * params["p"]), trials)

    def reader(self, table: Table, named: Sequence[str]) -> Reader:
        return TrialsReader.of(self, table, [*named, self.trials] if isinstance(self.trials, str) else named)

    def complete_row(self, y: Array) -> Params:
        return {"y": y, "trials": self._constant_trials()}

    def _constant_trials(self) -> float:
        if isinstance(self.trials, str):
            raise ModelError(f"This needs a number of trials, but `trials` is the column {self.trials!r}.")
        return float(self.trials)

    def _settings_shown(self) -> list[str]:
        return [f"trials={self.trials!r}"]


class TrialsReader(Reader):
    family: Binomial

    def covariates(self, table: Table, present: np.ndarray | None) -> Params:
        name = self.family.trials
        if not isinstance(name, str):
            return {"trials": np.broadcast_to(float(name), table.n_rows)}
        trials = numeric(table.column(name), f"Column {name!r}")
        if trials.size != table.n_rows:
            raise DataError(f"Column {name!r} has shape {trials.shape}, but must hold one number of trials per row.")
        trials = trials.ravel()
        bad = ~(np.isfinite(trials) & (trials >= 0) & (np.floor(trials) == trials))
        if (bad := bad if present is None else bad & present).any():
            raise DataError(f"Column {name!r} must hold whole numbers of trials, but does not in {name_rows(bad)}.")
        return {"trials": trials}
