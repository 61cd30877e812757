"""The result of `fit_many`."""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.errors import DataError
from jaxest.estimation.data_sets import DataSets
from jaxest.estimation.fit import Fit, normal_quantile
from jaxest.estimation.scalars import Scalars
from jaxest.estimation.summary import counted
from jaxest.estimation.verdict import CONVERGED
from jaxest.models.likelihood import Estimable
from jaxest.numerics.trees import Params
from jaxest.results import Report, Result, figures, first_cells

if TYPE_CHECKING:
    import pandas as pd

SHOWN = 20  # data sets in a summary


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Result):
    """One model's fits to many data sets. Every array has a leading axis over them.

    `fits[i]` is the `Fit` of the data set in position `i`. If that one could not be fitted at all, it raises the
    error that `fit_mle` would.

    Attributes
    ----------
    params, se : dict
        As a `Fit` has them; NaN for a data set that could not be fitted.
    loglik, n_obs : array
    log_posterior : array or None
    status, message : array of str
    keys : list
        Each data set's label under `by`, or else its position.

    Examples
    --------
    >>> import jaxest as jx
    >>> fits = jx.fit_many(jx.Normal(), {"site": list("aabb"), "y": [1, 3, 10, 20]}, by="site")
    >>> print(fits.keys, fits.params["loc"].round(6))
    ['a', 'b'] [ 2. 15.]
    """

    model: Estimable
    params: Params
    se: Params
    loglik: np.ndarray
    log_posterior: np.ndarray | None
    n_obs: np.ndarray
    status: np.ndarray
    message: np.ndarray
    keys: list[Any]
    _by: tuple[Any, ...] = field()
    _sets: DataSets = field()
    _is_lane: np.ndarray = field()

    def __len__(self) -> int:
        return len(self.status)

    def __getitem__(self, position: int) -> Fit:
        if not hasattr(position, "__index__"):
            raise TypeError(f"Fits are numbered by position. For a label, use fits[fits.keys.index({position!r})].")
        i = range(len(self))[operator.index(position)]
        problem = self._sets.problem_of(i, with_source=True)
        likelihood = problem.binding.likelihood
        if not self._sets.are_pooled:  # and so were read again
            if not np.isclose((fit := problem.solve()).loglik, self.loglik[i], rtol=1e-12, atol=1e-9):
                raise DataError("The data have changed since they were fitted. Fit them again.")
            return fit
        if not self._is_lane[i] or likelihood.has_one_peak or (likelihood.summed and not likelihood.latent):
            return problem.solve()
        # A search of its own might end at another maximum than the lane's.
        options = problem.options._replace(init={name: value[i] for name, value in self.params.items()}, restarts=None)
        fit = replace(problem, options=options).solve()
        return replace(fit, _problem=replace(fit._problem, options=problem.options))

    def __iter__(self) -> Iterator[Fit]:
        return (self[i] for i in range(len(self)))

    @property
    def converged(self) -> np.ndarray:
        return np.isin(self.status, CONVERGED)

    @property
    def n_params(self) -> int:
        return self._scalars.likelihood.space.size

    @property
    def levels(self) -> list[Any] | None:
        """As `Fit.levels`; the same for every data set."""
        return self._sets.problem.binding.reading.levels

    @property
    def terms(self) -> dict[str, list[str]]:
        """As `Fit.terms`; the same for every data set."""
        return self._sets.problem.binding.reading.terms

    @property
    def aic(self) -> np.ndarray | None:
        return self._penalised(2.0)

    @property
    def bic(self) -> np.ndarray | None:
        return self._penalised(np.log(np.where(self.n_obs > 0, self.n_obs, np.nan)))

    def conf_int(self, level: float = 0.95) -> Params:
        """Wald intervals, cut off at each parameter's bounds, with (low, high) on a new last axis."""
        z, constraints = normal_quantile(level), self._scalars.likelihood.space.constraints
        ends = {name: [value + side * self.se[name] for side in (-z, z)] for name, value in self.params.items()}
        intervals = {name: np.stack(np.clip(pair, *constraints[name].bounds), -1) for name, pair in ends.items()}
        if self._scalars.likelihood.has_cliffs:  # an end point's bound is set by each data set's own rows
            for i in np.flatnonzero(np.isfinite(self.loglik)).tolist():
                own = self._sets.problem_of(i).binding.likelihood.space.constraints
                for name, pair in ends.items():
                    intervals[name][i] = np.stack([np.clip(end[i], *own[name].bounds) for end in pair], -1)
        return intervals

    def table(self) -> "pd.DataFrame":
        """A row for each data set: its status, size and log-likelihood, and each estimated scalar with its error."""
        import pandas as pd

        columns = [("status", self.status), ("n_obs", self.n_obs), ("loglik", self.loglik)]
        for label, estimates, se in zip(
            self._scalars.labels, *map(self._by_scalar, (self.params, self.se)), strict=True
        ):
            columns += [(label, estimates), (f"se({label})", se)]
        if len(self._by) > 1:
            index = pd.MultiIndex.from_tuples(self.keys, names=self._by)
        else:
            index = pd.Index(self.keys, name=self._by[0] if self._by else None, tupleize_cols=False)
        return pd.concat([pd.Series(values, index, name=label) for label, values in columns], axis=1)

    def _report(self) -> Report:
        shown, more = first_cells(self.table(), SHOWN)
        facts = {"Model": str(self.model), "Status": tally(self.status)}
        title = counted(len(self), "maximum-likelihood fit" if self.log_posterior is None else "MAP fit")
        return Report(title, facts, figures(shown, ".6g"), [more])

    @property
    def _scalars(self) -> Scalars:
        binding = self._sets.problem.binding
        return Scalars(binding.likelihood, np.zeros(0), binding.reading.axes)

    def _by_scalar(self, values: Params) -> np.ndarray:
        """Stacked values as (estimated scalars, data sets)."""
        return np.array([values[name][:, *at] for name, at in self._scalars.places])

    def _penalised(self, per_parameter: Any) -> np.ndarray | None:
        is_likelihood = self.log_posterior is None and self._sets.problem.sampling is None
        return per_parameter * self.n_params - 2 * self.loglik if is_likelihood else None


def tally(status: np.ndarray) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(status.tolist()).most_common())
