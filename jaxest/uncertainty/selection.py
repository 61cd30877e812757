"""Choosing the number of components."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from jaxest.errors import DataError, FitWarning, ModelError, listing, whole_number
from jaxest.estimation.fit import Fit
from jaxest.estimation.fitting import fit_mle
from jaxest.estimation.verdict import STATUSES
from jaxest.latent.base import Latent, responsibilities
from jaxest.models.likelihood import Estimable
from jaxest.results import Report, Result, figures, first_cells
from jaxest.solvers.progress import Progress
from jaxest.uncertainty.comparison import how_rows_differ
from jaxest.uncertainty.splitting import from_splits, has_collapsed, leeway, n_components

if TYPE_CHECKING:
    import pandas as pd

CRITERIA = ("aic", "bic", "sabic", "icl")
MEASURES = ("loglik", "n_params", *CRITERIA, "entropy", "smallest")


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """Fits with different numbers of components.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each k: `loglik`, `n_params`, `aic`, `bic`, `sabic`, `icl`, `entropy`, `smallest`, `agreed`,
        `starts` and `status`.
    fits : dict
        The `Fit` for each k.
    criterion : str
        The column that decides `k` and `best`.
    """

    table: "pd.DataFrame"
    fits: dict[int, Fit]
    criterion: str

    @property
    def k(self) -> int:
        """Of the fits that converged, the one with the lowest criterion."""
        if not (converged := self._converged):
            raise ModelError(
                f"No fit converged, so none is best. At the smallest k: {self.fits[min(self.fits)].message}"
            )
        return int(self.table.loc[converged, self.criterion].idxmin())

    @property
    def best(self) -> Fit:
        """The fit with the lowest criterion, among those that converged."""
        return self.fits[self.k]

    def _report(self) -> Report:
        shown, more = first_cells(self.table)
        choice = f"Best by {self.criterion.upper()}: k = {self.k}" if self._converged else "No fit converged."
        facts = {"Model": str(self.best.model)} if self._converged else {}
        return Report(choice, facts, figures(shown, ".3f"), [more])

    @property
    def _converged(self) -> list[int]:
        return [k for k, fit in self.fits.items() if fit.converged]


def select(
    make_model: Callable[[int], Estimable], ks: Iterable[int], data: Any, *, criterion: str = "bic", **options: Any
) -> Selection:
    """Fit a model for each number of components by maximum likelihood, and choose among them.

    Parameters
    ----------
    make_model : callable
        `make_model(k)` returns the model with `k` components.
    ks : iterable of int
    data : array, list, dict of arrays, or table
    criterion : str
        "bic", "aic", "sabic" (BIC adjusted for sample size) or "icl".
    **options
        Those of `fit_mle`, but for `init` and `sampling_weights`.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import numpy as np
    >>> import jaxest as jx
    >>> rng = np.random.default_rng(0)
    >>> x = np.r_[rng.normal(0, 1, 300), rng.normal(10, 1, 100)]
    >>> jx.select(lambda k: jx.Mixture(jx.Normal(), k), [1, 2], x).k
    2
    """
    import pandas as pd

    ks = _checked(make_model, ks, criterion, options)
    fits: dict[int, Fit] = {}
    with _held_warnings() as notes, Progress(options.get("progress", "auto"), "models") as bar:
        for k in ks:
            # The first fit has a bar of its own. After that, one bar counts the models.
            if fits and bar.is_due:
                bar.show(len(fits), len(ks), f"k = {k}")
                options["progress"] = False
            fit = fit_mle(make_model(k), data, **options)
            if fits and (difference := how_rows_differ(fits[ks[0]], fit)):
                raise DataError(f"{difference} The models for k = {ks[0]} and {k} must read the same rows.")
            sound = [other for other in fits.values() if not has_collapsed(other) and np.isfinite(other.loglik)]
            fits[k] = _no_lower(fit, max(sound, key=lambda other: other.loglik)) if sound else fit
    if doubtful := [f"k = {k} is {fit.status}" for k, fit in fits.items() if fit.status not in ("ok", "boundary")]:
        notes.append(f"The fit for {listing(doubtful)}. See `.fits[k].message`.")
    if notes:
        warnings.warn(" ".join(notes), FitWarning, stacklevel=2)
    table = pd.DataFrame([_row(fit) for fit in fits.values()], pd.Index(ks, name="k"))
    return Selection(table, fits, criterion)


def _checked(make_model: Any, ks: Any, criterion: Any, options: dict[str, Any]) -> list[int]:
    if not callable(make_model):
        raise ModelError("`make_model` must be a function of k, as in lambda k: jx.Mixture(jx.Normal(), k).")
    if criterion not in CRITERIA:
        raise ModelError(f"`criterion` must be one of {list(CRITERIA)}, but is {criterion!r}.")
    if options.get("init") is not None:
        raise ModelError("select takes no `init`, since a start suits only one k.")
    if options.get("sampling_weights") is not None:
        raise ModelError("With `sampling_weights` there is no AIC or BIC to select by.")
    if not isinstance(ks, Iterable) or not (ordered := sorted({whole_number(k, "Each of `ks`", 1) for k in ks})):
        raise ModelError(f"`ks` must list the numbers of components to try, as in range(1, 6), but is {ks!r}.")
    return ordered


@contextmanager
def _held_warnings() -> Iterator[list[str]]:
    """Afterwards, the list holds each distinct `FitWarning` that is not about a status. Others are passed on."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        yield notes
    for warning in caught:
        text = str(warning.message)
        if not issubclass(warning.category, FitWarning):
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        elif text.partition(":")[0] not in STATUSES and text not in notes:
            notes.append(text)


def _no_lower(fit: Fit, small: Fit) -> Fit:
    """`fit`, or a better one that starts from `small`."""
    if n_components(fit) <= n_components(small):
        return fit
    least = small.loglik - leeway(small.loglik)
    if has_collapsed(fit) or not fit.loglik >= least:
        problem = replace(fit._problem.on(fit._observations.data), table=fit._observations.table)
        better = from_splits(problem, fit, small, small.params, small.loglik)
        fit = better if better and (better.converged or not has_collapsed(fit)) else fit
    # Where a component more gains nothing, the two searches end at the same maximum but for their last digits.
    return replace(fit, loglik=small.loglik) if least <= fit.loglik < small.loglik else fit


def _row(fit: Fit) -> dict[str, Any]:
    measures = dict.fromkeys(MEASURES, np.nan) | {"n_params": fit.n_params}
    if not has_collapsed(fit):
        measures |= _measures(fit)
    starts = fit.restarts
    return measures | {"agreed": int(starts.agrees.sum()), "starts": len(starts), "status": fit.status}


def _measures(fit: Fit) -> dict[str, Any]:
    k, entropy, smallest, doubt = n_components(fit), np.nan, 1.0, 0.0
    if k > 1:
        entropy, sizes = 1.0, np.zeros(k)
        for part, counts in fit._observations.parts():
            shares = responsibilities(cast(Latent, fit._likelihood), fit.params, part.to_rows())
            entropy += np.sum(counts @ (shares * np.log(np.maximum(shares, 1e-300)))) / (fit.n_obs * np.log(k))
            sizes, doubt = sizes + counts @ shares, doubt - counts @ np.log(shares.max(axis=1))
        smallest = sizes.min() / fit.n_obs
    return {
        "loglik": fit.loglik,
        "aic": fit.aic,
        "bic": fit.bic,
        "sabic": fit.n_params * np.log((fit.n_obs + 2) / 24) - 2 * fit.loglik,
        "icl": cast(float, fit.bic) + 2 * doubt,
        "entropy": entropy,
        "smallest": smallest,
    }
