"""The multinomial distribution."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.table import Table
from jaxest.errors import DataError, ModelError
from jaxest.families.categorical import Counted, PivotedSimplex
from jaxest.families.formulas import log_of, whole_among
from jaxest.families.reader import Reader
from jaxest.models.constraints import Constraint
from jaxest.numerics.special import log_count, log_poisson_peak, poisson_deviance
from jaxest.numerics.trees import Array, Params


class Multinomial(Counted):
    """How often each of several levels came up. Each row holds the counts, and their totals may differ.

    Parameters
    ----------
    probs : array, family or Linear, optional
        Each level's probability: estimated if left out, fixed if an array, given a prior if a `Dirichlet`.
        `Linear` gives multinomial regression, with a row of coefficients for each column after the first.
    trials : int or str, optional
        Each row's total, or the column that holds it. A fit does not need it. With it, a fit
        predicts counts; without it, probabilities.
    y : list of str, optional
        The response's columns.

    Examples
    --------
    >>> import jaxest as jx
    >>> jx.Multinomial([0.25, 0.25, 0.5], trials=8).mean.tolist()
    [2.0, 2.0, 4.0]
    """

    is_vector = True
    support = (0.0, np.inf)
    support_text = "whole numbers from 0 up, which sum to `trials` if that is given"

    def __init__(self, probs: Any = None, trials: Any = None, *, y: Any = None) -> None:
        is_count = np.ndim(trials) == 0 and np.asarray(trials).dtype.kind in "iuf" and trials >= 1 and trials % 1 == 0
        if not (is_count or trials is None or isinstance(trials, str)):
            raise ModelError(f"`trials` must be a positive whole number or a column name, but is {trials!r}.")
        self.trials = int(trials) if is_count else trials
        known = {} if trials is None else {"trials": float(trials) if is_count else trials}
        super().__init__({"probs": probs}, y, bool(known), known=known)

    @property
    def has_trials(self) -> bool:
        return bool(self.option)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"probs": PivotedSimplex(center.shape, center.argmax())}

    def reader(self, table: Table, named: Sequence[Any]) -> Reader:
        return _CountReader.of(self, table, named)

    def in_support(self, row: Params) -> Array:
        inside = super().in_support(row)
        return inside & (row["y"].sum(axis=-1) == self.known(row, "trials"))[..., None] if self.has_trials else inside

    def stand_in(self, row: Params, d: int) -> Array:
        return np.multiply.outer(self._trials(row), np.arange(d) == 0)

    def check_known(self, key: str, values: np.ndarray) -> tuple[np.ndarray, str]:
        return whole_among(np.isfinite(values) & (values >= 0), values), "whole numbers of trials"

    def log_density(self, params: Params, row: Params) -> Array:
        counts, total = row["y"], row["y"].sum(axis=-1, keepdims=True)
        log_means = log_count(total) + log_of(params, "probs", counts == 0)
        return _log_peak(counts) - jnp.sum(poisson_deviance(counts, total * params["probs"], log_means), axis=-1)

    def log_base(self, rows: Params) -> Array:
        counts = rows["y"]
        spread = counts * jnp.log1p((counts.sum(axis=0) - counts) / jnp.maximum(counts, 1.0))
        return _log_peak(counts.T) + spread.sum(axis=0)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        trials = row["y"].sum(axis=-1) if "y" in row else self._trials(row)
        return jax.random.multinomial(key, trials, params["probs"]).astype(int)

    def expected(self, params: Params, row: Params) -> Array:
        return params["probs"] * jnp.asarray(self._trials(row))[..., None] if self.has_trials else params["probs"]

    def features(self, rows: Params) -> Array:
        trials = rows["y"].sum(axis=-1, keepdims=True)
        return rows["y"] / (trials + (trials == 0))

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.concatenate([jnp.ones_like(rows["y"][:1]), rows["y"]])

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.multinomial(self._trials({}), params["probs"])

    @property
    def mean(self) -> Array:
        self._values()
        self._trials({})
        return super().mean

    def cdf(self, x: Any) -> Array:
        raise ModelError("Multinomial has no cdf. Each of its counts is a Binomial, which has one.")

    def mode_of(self, params: Params) -> Array:
        return np.apply_along_axis(_likeliest_counts, -1, params["probs"], int(self._trials({})))

    def _trials(self, row: Params) -> Array:
        if not self.has_trials:
            raise ModelError("Multinomial needs `trials=` for this, since there are no rows to take the totals from.")
        return self.known(row, "trials")

    def _settings_shown(self) -> list[str]:
        return [f"trials={self.trials!r}"] * self.has_trials


class _CountReader(Reader):
    def values(self, table: Table) -> np.ndarray:
        counts, names = super().values(table), self.response.names or ()
        if counts.shape[1] == 1:
            raise DataError(
                f"Multinomial needs a column of counts for each level, but got one: {self.response.label}. "
                "For a column of labels, use Categorical; for one set of counts, pass [counts]."
            )
        if self.width is None:
            if not (counts > 0).any() and (counts == 0).any():
                raise DataError(f"The data are empty: every count in {self.response.label} is 0.")
            self.levels = list(names if len(names) == counts.shape[1] else range(counts.shape[1]))
        return counts


def _log_peak(counts: Array) -> Array:
    """The log-density when the probabilities are the counts' own shares."""
    return jnp.sum(log_poisson_peak(counts), axis=-1) - log_poisson_peak(counts.sum(axis=-1))


def _likeliest_counts(probs: np.ndarray, trials: int) -> np.ndarray:
    """No count at the mode is below its mean rounded down; each trial left goes where it gains most."""
    counts = np.floor(trials * probs / probs.sum()).astype(int)
    for _ in range(trials - counts.sum()):
        counts[np.argmax(probs / (counts + 1))] += 1
    return counts
