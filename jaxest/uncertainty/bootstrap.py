"""The bootstrap."""

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from jaxest.errors import FitWarning, ModelError, whole_number
from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.fit import Fit, frozen, normal_quantile
from jaxest.estimation.fits import tally
from jaxest.estimation.summary import scalar_cells
from jaxest.latent.alignment import align
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.numerics.trees import Params, concatenate, take
from jaxest.results import Report, Result
from jaxest.solvers.progress import Progress
from jaxest.uncertainty.checks import require_maximum
from jaxest.uncertainty.replicates import block_width, refit
from jaxest.uncertainty.resampling import ModelResampler, RowResampler
from jaxest.uncertainty.sequence_resampling import SequenceResampler

if TYPE_CHECKING:
    import pandas as pd

MOST_ENTRIES = 250_000_000  # replicates times the entries of `params`


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Result):
    """A fit's replicates.

    Attributes
    ----------
    params : dict
        Each parameter, with a leading axis of replicates. NaN where a replicate gave no sound estimate.
    status : array of str
        Each replicate's status.
    """

    params: Params
    status: np.ndarray
    _fit: Fit = field()

    @property
    def n_failed(self) -> int:
        """The replicates that lack an estimate of some parameter."""
        return int(np.count_nonzero(~np.isin(self.status, ["ok", "boundary"])))

    @property
    def se(self) -> Params:
        """The standard deviation over the replicates that have an estimate; infinite if any of those is."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            spreads = {name: np.nanstd(values, axis=0, ddof=1) for name, values in self.params.items()}
        fixed = self._fit._likelihood.space.fixed
        return {
            name: np.where(name in fixed, 0.0, np.where(np.isinf(values).any(axis=0), np.inf, spreads[name]))[()]
            for name, values in self.params.items()
        }

    def conf_int(self, level: float = 0.95) -> Params:
        """Percentile intervals, with (low, high) on a new last axis."""
        normal_quantile(level)
        huge = np.finfo(float).max / 4  # interpolating towards infinity would give NaN

        def of(values: np.ndarray) -> np.ndarray:
            ends = np.nanquantile(values.clip(-huge, huge), [0.5 - level / 2, 0.5 + level / 2], axis=0)
            return np.moveaxis(np.where(np.abs(ends) > 1e-20 * huge, np.copysign(np.inf, ends), ends), 0, -1)

        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return {name: of(values) for name, values in self.params.items()}

    def table(self, level: float = 0.95) -> "pd.DataFrame":
        """As `Fit.table`, with the bootstrap's errors and intervals."""
        return self._fit._table_of(self.se, self.conf_int(level))

    def _report(self) -> Report:
        cells, more = scalar_cells(self.table(), self._fit._scalars.labels, [])
        facts = {"Model": str(self._fit.model), "Status": tally(self.status)}
        notes = [more, "The intervals are percentiles of the replicates."]
        return Report(f"Bootstrap of {len(self.status):,} replicates", facts, cells, notes)


@as_fitted
def bootstrap(
    fit: Fit, n: int, kind: str = "rows", cluster: Any = None, seed: int = 0, *, progress: bool | str = "auto"
) -> Bootstrap:
    """Refit the model to `n` other data sets.

    Parameters
    ----------
    fit : Fit
    n : int
        The number of replicates.
    kind : "rows" or "parametric"
        Resample the rows, or draw new responses from the fitted model.
    cluster : str or array, optional
        A column's name, or a label for each row of the data. Whole clusters are then resampled.
    seed : int
    progress : bool or "auto"

    Examples
    --------
    >>> import jaxest as jx
    >>> fit = jx.fit_mle(jx.Bernoulli(), [1, 0], counts=[70, 30])
    >>> print(jx.bootstrap(fit, 1000).se["p"].round(2))
    0.05
    """
    require_maximum(fit, "bootstrap")
    n, seed = whole_number(n, "The number of replicates", 2), whole_number(seed, "`seed`", 0)
    if not isinstance(kind, str) or kind not in ("rows", "parametric"):
        raise ModelError(f"`kind` must be 'rows' or 'parametric', but is {kind!r}.")
    if kind == "parametric" and cluster is not None:
        raise ModelError("A parametric bootstrap draws rows independently. With `cluster`, use kind='rows'.")
    if n * (entries := sum(np.size(value) for value in fit.params.values())) > MOST_ENTRIES:
        raise ModelError(f"{n:,} replicates of {entries:,} values pass the limit of {MOST_ENTRIES:,} numbers.")
    resampler = SequenceResampler if fit._likelihood.sequential else RowResampler
    source = resampler(fit, cluster, seed) if kind == "rows" else ModelResampler(fit, seed)
    width, parts = block_width(fit, len(source.data), n), []
    with Progress(progress, "replicates") as bar:
        for first in range(0, n, width):
            parts.append(refit(fit, source.data, take(source.block(first, width), slice(n - first)), width))
            if bar.is_due:
                bar.show(min(first + width, n), n, "bootstrap")
    params, _, status = concatenate(parts)
    if fit._likelihood.latent:
        # The fit's own likelihood keeps the order of an `init`, which a replicate need not.
        mixture = cast(MixtureLikelihood, fit._problem.binding.likelihood).centred()
        params = align(mixture, params, fit.params, fit._observations.data)
    result = Bootstrap(frozen({name: params[name] for name in fit.params}), status.astype(str), fit)
    if result.n_failed:
        warnings.warn(
            f"{result.n_failed:,} of {n:,} replicates have no regular maximum ({tally(result.status)}). Their "
            "unsound estimates are NaN and are left out of `se` and `conf_int`, which may then be too narrow.",
            FitWarning,
            stacklevel=2,
        )
    return result
