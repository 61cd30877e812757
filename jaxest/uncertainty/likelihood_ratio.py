"""The likelihood-ratio test of nested fits."""

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import DataError, FitWarning, ModelError, whole_number
from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.fit import Fit
from jaxest.estimation.summary import counted
from jaxest.numerics.trees import take
from jaxest.results import Report, Result
from jaxest.solvers.progress import Progress
from jaxest.uncertainty.checks import require_maximum
from jaxest.uncertainty.comparison import how_rows_differ
from jaxest.uncertainty.replicates import Replicates, block_width, dataset_of, refit
from jaxest.uncertainty.resampling import Block, ModelResampler, one_row_each
from jaxest.uncertainty.splitting import from_splits, n_components

if TYPE_CHECKING:
    import pandas as pd

LEEWAY = 1e-3  # statistics this close are equal, as far as two searches can tell


@dataclass(frozen=True, repr=False)
class LikelihoodRatio(Result):
    """`statistic` is twice the gain in log-likelihood. Bootstrap replicates that failed are left out of `pvalue`."""

    statistic: float
    df: int
    pvalue: float
    n_replicates: int = 0
    n_failed: int = 0
    replicates: np.ndarray | None = field(default=None, compare=False)  # their statistics; NaN if one failed

    def table(self) -> "pd.DataFrame":
        """One row: `statistic`, `df`, `pvalue`, `n_replicates` and `n_failed`."""
        import pandas as pd

        return pd.DataFrame([{name: value for name, value in vars(self).items() if name != "replicates"}])

    def _report(self) -> Report:
        source = counted(self.n_replicates, "bootstrap replicate") if self.n_replicates else "chi-square"
        facts = {
            "Test": f"statistic {self.statistic:,.4f}, {counted(self.df, 'degree')} of freedom",
            "p-value": f"{self.pvalue:.4g}, from {source}"
            + f", of which {self.n_failed:,} failed" * bool(self.n_failed),
        }
        return Report("Likelihood-ratio test", facts)


@as_fitted
def lr_test(
    small: Fit, large: Fit, bootstrap: int = 0, *, seed: int = 0, progress: bool | str = "auto"
) -> LikelihoodRatio:
    """Test a model against a larger one that contains it.

    Parameters
    ----------
    small, large : Fit
        Maximum-likelihood fits of the same rows.
    bootstrap : int
        With 0, the p-value is chi-square's. Otherwise this many data sets are drawn from `small`, and it is
        (b + 1) / (B + 1) where b of B have a statistic as large. That is required where the small model is on an
        edge of the large one, as with k components against k + 1, or Poisson against negative binomial.
    seed : int
    progress : bool or "auto"

    Examples
    --------
    >>> import jaxest as jx
    >>> x = [1.0, 3.0, 3.0, 1.0]
    >>> test = jx.lr_test(jx.fit_mle(jx.Normal(loc=0.0), x), jx.fit_mle(jx.Normal(), x))
    >>> print(round(test.statistic, 4), test.df, round(test.pvalue, 4))
    6.4378 1 0.0112
    """
    from scipy.special import chdtrc

    for fit in (small, large):
        require_maximum(fit, "lr_test")
        if fit.aic is None:
            raise ModelError("lr_test needs maximum-likelihood fits without sampling weights. For those, use jx.delta.")
    if difference := how_rows_differ(small, large):
        raise DataError(f"{difference} Fit both models to the same rows.")
    statistic, df = 2 * (large.loglik - small.loglik), large.n_params - small.n_params
    if df <= 0:
        raise ModelError(
            f"The small model comes first, but these have {small.n_params} and {large.n_params} parameters."
        )
    if statistic < -LEEWAY:
        raise ModelError(
            f"The large model's log-likelihood is lower by {-statistic / 2:.3g}. It does not contain the small one, "
            "or it needs more `restarts`. For models that are not nested, use jx.compare."
        )
    statistic = max(statistic, 0.0)
    if whole_number(bootstrap, "`bootstrap`", 0):
        others = _statistics_under(small, large, int(bootstrap), whole_number(seed, "`seed`", 0), progress)
        if n_failed := int(np.isnan(others).sum()):
            warnings.warn(
                f"{n_failed:,} of {bootstrap:,} replicates failed and are left out.", FitWarning, stacklevel=2
            )
        pvalue = (np.count_nonzero(others >= statistic - LEEWAY) + 1) / (bootstrap - n_failed + 1)
        return LikelihoodRatio(statistic, df, float(pvalue), int(bootstrap), n_failed, others)
    if reason := _why_not_chi_square(small, large):
        raise ModelError(f"The statistic, {statistic:.4g}, is not chi-square, since {reason}. Pass `bootstrap=199`.")
    return LikelihoodRatio(statistic, df, float(chdtrc(df, statistic)))


def _why_not_chi_square(small: Fit, large: Fit) -> str | None:
    inner, outer = small._likelihood, large._likelihood
    if n_components(small) != n_components(large):
        return "the numbers of components differ"
    added = [name for name in outer.space.free if name not in inner.space.free]
    if on_edge := [f"`{name}`" for name in added if outer.space.constraints[name].is_edge(inner.space.fixed.get(name))]:
        return f"the small model has {' or '.join(on_edge)} on the edge of its values"
    return next((f"a fit's status is {fit.status!r}" for fit in (large, small) if fit.status != "ok"), None)


def _statistics_under(small: Fit, large: Fit, n: int, seed: int, progress: bool | str) -> np.ndarray:
    source, rows = ModelResampler(small, seed), one_row_each(large)
    names = _matching_names(small._reading.named(source.data.columns), large._reading.named(rows.columns))
    width, statistics = min(block_width(fit, len(rows), n) for fit in (small, large)), []
    with Progress(progress, "replicates") as bar:
        for first in range(0, n, width):
            block = take(source.block(first, width), slice(n - first))
            renamed = Block(None, {names.get(name, name): drawn for name, drawn in (block.responses or {}).items()})
            null = refit(small, source.data, block, width, search=True)
            alternative = refit(large, rows, renamed, width, search=True)
            if n_components(large) > n_components(small):
                for i in np.flatnonzero(np.isfinite(null.loglik) & ~(alternative.loglik >= null.loglik - LEEWAY / 2)):
                    data = dataset_of(large, rows, take(renamed, i))
                    alternative.loglik[i] = _loglik_from_splits(small, large, data, take(null, i))
            statistics.append(2 * (alternative.loglik - null.loglik))
            if bar.is_due:
                bar.show(min(first + width, n), n, "bootstrap")
    return np.concatenate(statistics)


def _loglik_from_splits(small: Fit, large: Fit, data: Dataset, null: Replicates) -> float:
    """For a replicate whose larger fit collapsed or came out lower. It holds the small model, so is no worse."""
    params = {name: np.where(np.isnan(value), small.params[name], value) for name, value in null.params.items()}
    try:
        problem = large._problem.on(data, method="auto", tol=None, max_iter=None)
    except (DataError, ModelError):
        return np.nan
    fit = from_splits(problem, large, small, params, float(null.loglik))
    return max(fit.loglik if fit else -np.inf, float(null.loglik))


def _matching_names(ours: dict[Any, np.ndarray], theirs: dict[Any, np.ndarray]) -> dict[Any, Any]:
    """For the columns that the large fit has under another name, that name."""
    equal = [(a, b) for a in ours for b in theirs if np.array_equal(ours[a], theirs[b], equal_nan=True)]
    if any((name, name) not in equal for name in ours if name in theirs):
        raise DataError("A bootstrap needs both fits to have their rows in the same order.")
    return {a: b for a, b in equal if a not in theirs}
