"""The result of a fit."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxest.data.table import Table
from jaxest.errors import ModelError, whole_number
from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.chain_predictions import ChainPredictor
from jaxest.estimation.draws import draw_responses
from jaxest.estimation.named import Named
from jaxest.estimation.objective import Objective
from jaxest.estimation.observations import Observations
from jaxest.estimation.predictions import Predictor
from jaxest.estimation.record import Record
from jaxest.estimation.scalars import Scalars
from jaxest.estimation.standard_errors import StandardErrors
from jaxest.estimation.summary import summarise
from jaxest.estimation.verdict import CONVERGED
from jaxest.latent.decoding import Forecast, stationary
from jaxest.models.likelihood import Estimable, Likelihood, Reading
from jaxest.numerics.precision import require_x64
from jaxest.numerics.trees import Params
from jaxest.results import Report

if TYPE_CHECKING:
    import os

    import pandas as pd

    from jaxest.estimation.problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Named):
    """Estimates, their errors, and the verdict on them.

    Attributes
    ----------
    params : dict
        The estimates, fixed slots included, as NumPy values.
    loglik : float
        The total log-likelihood, with all constants.
    log_posterior : float or None
        For a MAP fit, `loglik` plus the log prior.
    n_params, n_obs, n_iter : int
        Free parameters, the total count of rows used, and the winning start's iterations.
    status : str
        "ok", "boundary", "unidentified", "no_maximum", "degenerate" or "not_converged".
    message : str
        What the status means here, and what to do.
    flagged : list of str
        The scalar parameters that the status is about.
    method : str
        The solver that was used.

    Examples
    --------
    >>> import jaxest as jx
    >>> fit = jx.fit_mle(jx.Bernoulli(), [1, 0], counts=[70, 30])
    >>> print(fit.status, round(fit.params["p"], 4), round(fit.se["p"], 4))
    ok 0.7 0.0458
    """

    model: Estimable
    params: Params
    loglik: float
    log_posterior: float | None
    n_params: int
    n_obs: float
    n_iter: int
    status: str
    message: str
    flagged: list[str]
    method: str
    _scalars: Scalars = field()
    _errors: StandardErrors = field()
    _record: Record = field()
    _objective: Objective = field()  # holds its own copy of the rows
    _observations: Observations = field()
    _problem: "Problem" = field()  # without its rows

    @property
    def converged(self) -> bool:
        return self.status in CONVERGED

    @property
    def aic(self) -> float | None:
        """Akaike's criterion; lower is better. None for a MAP fit, and with sampling weights."""
        return self._penalised(2.0)

    @property
    def bic(self) -> float | None:
        """Schwarz's criterion; lower is better. None for a MAP fit, and with sampling weights."""
        return self._penalised(float(np.log(self.n_obs)))

    @property
    def names(self) -> list[str]:
        """The estimated scalars, in the order of `cov`'s rows."""
        return list(self._scalars.names)

    @cached_property
    def se(self) -> Params:
        """Standard errors shaped like `params`: 0 if fixed, NaN if flagged. With sampling weights, the sandwich's."""
        return frozen(self._scalars.unflatten(self._errors.se))

    @property
    def cov(self) -> np.ndarray:
        """The covariance of the scalars in `names`."""
        return self._errors.cov

    @property
    def restarts(self) -> "pd.DataFrame":
        """One row per start: its kind, log-likelihood, status, and the rows that it last ran on."""
        return self._record.restarts()

    @property
    @as_fitted
    def history(self) -> "pd.DataFrame":
        """The winning start's log-likelihood and, for small models, parameters, from iteration 0."""
        return self._record.history(self._scalars, self.log_posterior is not None)

    def conf_int(self, level: float = 0.95) -> Params:
        """Wald intervals, cut off at each parameter's bounds, with (low, high) on a new last axis."""
        z = normal_quantile(level)
        constraints = self._likelihood.space.constraints
        return {
            name: np.stack([np.clip(value + side * self.se[name], *constraints[name].bounds) for side in (-z, z)], -1)
            for name, value in self.params.items()
        }

    def table(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each scalar parameter: `estimate`, `se`, and the interval's `low` and `high`."""
        return self._table_of(self.se, self.conf_int(level))

    def _report(self) -> Report:
        return summarise(self, self._printable_table(), self._errors.absence)

    @as_fitted
    def log_prob(self, data: Any) -> np.ndarray:
        """Each row's log-likelihood at the estimates; 0 where the response is missing.

        In an HMM it is given the earlier steps, so a sequence's add up to its log-likelihood.
        """
        return self._predictor.log_prob(Table(data))

    @as_fitted
    def predict(self, data: Any) -> np.ndarray:
        """Each row's expected response, or its probability of each level; NaN where a covariate is missing.

        A `MultivariateNormal`, or a mixture of them, keeps a row's observed cells and gives the others their
        conditional means. An HMM predicts each step from those before it.
        """
        return self._predictor.predict(Table(data))

    @as_fitted
    def responsibilities(self, data: Any) -> np.ndarray:
        """Each row's probability of each component, as (rows, k); the weights where the response is missing.

        In an HMM these are the states' probabilities given the whole sequence.
        """
        return self._predictor.responsibilities(Table(data))

    @as_fitted
    def classify(self, data: Any) -> np.ndarray:
        """Each row's likeliest component, or -1 if it lacks a covariate; in an HMM, its state on the likeliest path."""
        return self._predictor.classify(Table(data))

    @as_fitted
    def filtered(self, data: Any) -> np.ndarray:
        """In an HMM, each step's probability of each state given it and the steps before it, as (rows, k)."""
        return self._predictor.as_chain("filtered").filtered(Table(data))

    @as_fitted
    def forecast(self, data: Any, steps: Any) -> Forecast:
        """In an HMM, the `states` and the `mean` response after the end of each sequence in `data`.

        `steps` is how many, or a table with a row of covariates for each.
        """
        return self._predictor.as_chain("forecast").forecast(Table(data), steps)

    @as_fitted
    def stationary(self) -> np.ndarray:
        """In an HMM, the share of time in each state in the long run."""
        return stationary(self._predictor.as_chain("stationary").params)

    @as_fitted
    def sample(self, n: int, *, seed: int) -> np.ndarray:
        """`n` responses from the fitted model. Covariates are those of the rows used, in order and repeating.

        An HMM gives one sequence of `n` steps.
        """
        require_x64()
        columns = self._likelihood.arranged(self._observations.to_draw_on).spread_over(whole_number(n, "`n`", 1))
        key = jax.random.PRNGKey(whole_number(seed, "`seed`", 0))
        return self._reading.decode(draw_responses(self._likelihood, self.params, key, columns))

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write the fit, without its rows, to one .npz file that `jx.load` opens."""
        from jaxest.estimation.saving.fits import save_fit

        save_fit(self, path)

    @property
    def _likelihood(self) -> Likelihood:
        return self._scalars.likelihood

    @property
    def _reading(self) -> Reading:
        return self._observations.reading

    @property
    def _predictor(self) -> Predictor:
        kind = ChainPredictor if self._likelihood.sequential else Predictor
        return kind(self.model, self._likelihood, self._reading, self.params)

    def _penalised(self, per_parameter: float) -> float | None:
        is_likelihood = self.log_posterior is None and self._observations.sampling is None
        return per_parameter * self.n_params - 2 * self.loglik if is_likelihood else None

    def _printable_table(self) -> "pd.DataFrame":
        """Without errors, if they would take long."""
        return self._tabulate({"estimate": self.params}) if self._errors.absence else self.table()

    def _table_of(self, se: Params, intervals: Params) -> "pd.DataFrame":
        low, high = ({name: ends[..., side] for name, ends in intervals.items()} for side in (0, 1))
        return self._tabulate({"estimate": self.params, "se": se, "low": low, "high": high})

    def _tabulate(self, columns: dict[str, Params]) -> "pd.DataFrame":
        import pandas as pd

        names = list(self.params)
        flat = {label: self._scalars.flatten(values, names) for label, values in columns.items()}
        return pd.DataFrame(flat, index=self._scalars.names_of(names, labelled=True))


def normal_quantile(level: float) -> float:
    """How many standard errors an interval of this level reaches each way."""
    if not (isinstance(level, int | float | np.number) and 0 < level < 1):
        raise ModelError(f"`level` must be between 0 and 1, as in 0.95, but is {level!r}.")
    return NormalDist().inv_cdf(0.5 + float(level) / 2)


def frozen(values: Params) -> Params:
    """Read-only arrays, and NumPy scalars in place of 0-d ones."""
    for value in values.values():
        value.flags.writeable = False
    return {name: value[()] for name, value in values.items()}
