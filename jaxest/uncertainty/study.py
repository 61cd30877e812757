"""`study`: how an estimator fares on data drawn from known parameters."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.grouping import rows_of
from jaxest.data.table import Table
from jaxest.errors import DataError, FitWarning, ModelError, whole_number
from jaxest.estimation.data_sets import DataSets, SeparateDataSets
from jaxest.estimation.fit import normal_quantile
from jaxest.estimation.fits import Fits
from jaxest.estimation.fitting import pose
from jaxest.estimation.many import fit_each, uses_priors
from jaxest.estimation.problem import Problem
from jaxest.estimation.settings import Options
from jaxest.estimation.simulation import draw_rows
from jaxest.estimation.unseen import Unseen, bind_unseen
from jaxest.latent.alignment import orders_like
from jaxest.latent.base import Latent
from jaxest.models.likelihood import Estimable
from jaxest.numerics.trees import Params, put, take
from jaxest.solvers.progress import Progress
from jaxest.uncertainty.tallies import Tallies

if TYPE_CHECKING:
    import pandas as pd

BLOCK_CELLS = 2**21  # of data, or of estimates, held at once
SLOW_BLOCK = 256  # replicates of a mixture, so that progress shows
MOST_ROWS = 2**32  # in all replicates; a row's number is part of its seed
MOST_TRIED = 32  # replicates that may be refused before any has been read


def study(
    model: Estimable,
    params: Mapping[str, Any],
    n: int,
    replicates: int,
    seed: int = 0,
    *,
    estimator: str = "mle",
    covariates: Any = None,
    level: float = 0.95,
    init: Any = None,
    restarts: int | None = None,
    progress: bool | str = "auto",
) -> "pd.DataFrame":
    """Fit the model to many data sets drawn from it, and compare the estimates with the truth.

    Parameters
    ----------
    model, params, n, seed, covariates
        As in `simulate`. Every replicate has the same covariates.
    replicates : int
    estimator : "mle" or "map"
    level : float
        Of the Wald intervals.
    init, restarts, progress
        As in `fit_mle`.

    Returns
    -------
    pandas.DataFrame
        A row for each estimated scalar: `truth`, `mean`, `bias`, `rmse` and `coverage`; their Monte Carlo errors
        `bias_se`, `rmse_se` and `coverage_se`; `sd` and `mean_se`; and the counts `no_interval` and `failures`.
        A replicate fails if its status is neither "ok" nor "boundary", and is then left out of the other columns.
        An estimate on an edge has no interval, and covers only if it equals the truth.

    Examples
    --------
    >>> import jaxest as jx
    >>> table = jx.study(jx.Normal(), {"loc": 0.0, "scale": 1.0}, n=5, replicates=4000)
    >>> print(table.bias["scale"].round(1), table.failures["scale"])
    -0.2 0
    """
    n, replicates = whole_number(n, "`n`", 1), whole_number(replicates, "`replicates`", 2)
    seed, use_priors = whole_number(seed, "`seed`", 0), uses_priors(estimator)
    normal_quantile(level)
    if n * replicates > MOST_ROWS:
        raise ModelError(f"{replicates:,} replicates of {n:,} rows pass the limit of {MOST_ROWS:,} rows in all.")
    source = _Replicates(bind_unseen(model, params, n, covariates), n, seed)
    problem = source.pose(model, Options(init, restarts, seed=seed), use_priors)
    truth, tallies, statuses = source.unseen.params, Tallies(), Counter[str]()
    cells = max(n * source.cells_in_row, sum(value.size for value in truth.values()))
    width = min(max(BLOCK_CELLS // cells, 1), SLOW_BLOCK if problem.binding.likelihood.latent else replicates)
    with Progress(progress, "replicates") as bar:
        for first in range(0, replicates, width):
            sets = source.block(problem, first, min(width, replicates - first))
            fits = _aligned(fit_each(sets, Progress(False), range(len(sets))), truth, problem.binding.data)
            true = fits._by_scalar(take(truth, None))
            is_sound = np.isin(fits.status, ["ok", "boundary"])
            parts = fits.params, fits.se, fits.conf_int(level)
            tallies.add(true, *(fits._by_scalar(part)[:, is_sound] for part in parts))
            statuses.update(fits.status.tolist())
            if bar.is_due:
                bar.show(first + len(sets), replicates, "study")
    if tallies.count < replicates:
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        warnings.warn(
            f"{replicates - tallies.count:,} of {replicates:,} replicates have no regular maximum ({counts}). They "
            "are counted in `failures`, and the other columns describe only the rest.",
            FitWarning,
            stacklevel=2,
        )
    return _table(fits._scalars.labels, true[:, 0], tallies, statuses)


class _Replicates:
    """Replicate `r` is the rows from `r * n` of one long simulation."""

    def __init__(self, unseen: Unseen, n: int, seed: int) -> None:
        self.unseen, self.n, self.seed = unseen, n, seed
        self.cells_in_row = sum(leaf[0].size for leaf in jax.tree.leaves(unseen.data.columns))

    def pose(self, model: Estimable, options: Options, use_priors: bool) -> Problem:
        """On one replicate, so that a formula learns from the covariates what it did for the truth."""
        for first in range(MOST_TRIED):
            try:
                return pose(model, self._data(first, 1), None, None, options, use_priors=use_priors)
            except DataError as error:
                refusal = error
        raise DataError(f"None of the first {MOST_TRIED} replicates can be fitted. {refusal}")

    def block(self, problem: Problem, first: int, count: int) -> DataSets:
        binding, ends = problem.binding, self.n * np.arange(1, count + 1)
        if binding.likelihood.sequential:
            return SeparateDataSets(problem, ends, {}, pose_one=lambda i: self._pose_one(problem, first + i))
        columns = binding.reading.rows(Table(self._data(first, count)))[0]
        if isinstance(columns, dict):  # a mixture's labels may have come with the model, and not from a column
            rest = {key: column for key, column in binding.data.columns.items() if key not in columns}
            columns |= take(rest, np.tile(np.arange(self.n), count))
        pooled = replace(problem, binding=replace(binding, data=Dataset(columns)), table=None)
        return DataSets(pooled, ends, {})

    def _pose_one(self, like: Problem, replicate: int) -> Problem:
        """Rows that depend on one another cannot be cut from one long simulation, so each replicate has a seed."""
        seed = int(np.random.default_rng([self.seed, replicate]).integers(2**63))
        data = self.unseen.as_data(draw_rows(self.unseen, seed, 0, self.n), self.unseen.covariates, with_levels=True)
        return pose(like.model, data, None, None, like.options, use_priors=like.use_priors)

    def _data(self, first: int, count: int) -> Any:
        covariates = self.unseen.covariates
        covariates = covariates and rows_of(Table(covariates), np.tile(np.arange(self.n), count))
        drawn = draw_rows(self.unseen, self.seed, first * self.n, count * self.n)
        return self.unseen.as_data(drawn, covariates, with_levels=True)


def _aligned(fits: Fits, truth: Params, rows: Dataset) -> Fits:
    """With each mixture's components in the order of the true ones that claim the same rows."""
    if not fits._scalars.likelihood.latent:
        return fits
    mixture = cast(Latent, fits._scalars.likelihood).centred()
    orders = orders_like(mixture, fits.params, truth, rows)
    params, se = jax.tree.map(np.array, (fits.params, fits.se))
    has_log_odds = bool(fits.terms.keys() - {*mixture.sort_keys, *mixture.shared})
    for i in np.flatnonzero((orders != np.arange(mixture.k)).any(axis=1)).tolist():
        own, errors = (mixture.permuted(take(values, i), orders[i]) for values in (params, se))
        if has_log_odds and orders[i, 0]:  # against another component, they have other errors
            errors = fits._sets.problem_of(i, init=own, restarts=None).solve().se
        put((params, se), i, (own, errors))
    return replace(fits, params=params, se=se)


def _table(labels: list[str], truth: np.ndarray, tallies: Tallies, statuses: Counter[str]) -> "pd.DataFrame":
    import pandas as pd

    columns = tallies.columns()
    columns = {"truth": truth, "mean": truth + columns["bias"], **columns, "failures": statuses.total() - tallies.count}
    table = pd.DataFrame(columns, index=labels)
    table.attrs["status"] = dict(statuses)
    return table
