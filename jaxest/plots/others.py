"""The pictures of results that are made of fits: a selection, a bootstrap, many fits, a test, and so on."""

from functools import partial
from typing import Any

import numpy as np

from jaxest.estimation.fits import Fits
from jaxest.latent.decoding import Forecast
from jaxest.plots.canvas import (
    ACCENT,
    DATA,
    INK,
    MAIN,
    Axes,
    Panel,
    Pictures,
    colour,
    label,
    legend,
    refuse_unused,
    show,
)
from jaxest.plots.empirical import histogram
from jaxest.plots.scalars import MOST_ESTIMATES, chosen, estimates, intervals, name_for_kind
from jaxest.results import draw
from jaxest.uncertainty.bootstrap import Bootstrap
from jaxest.uncertainty.delta import Derived
from jaxest.uncertainty.likelihood_ratio import LikelihoodRatio
from jaxest.uncertainty.selection import CRITERIA, Selection


@draw.register(Selection)
def _draw_selection(selection: Selection, kind: str | None, name: Any, ax: Any, data: Any, counts: Any) -> Any:
    refuse_unused("A selection's picture", name=name, data=data, counts=counts)

    def of(column: str) -> list[Panel]:
        return [partial(_criterion, selection, column)]

    return show({column: partial(of, column) for column in (*CRITERIA, "loglik")}, kind or selection.criterion, ax)


def _criterion(selection: Selection, column: str, ax: Axes) -> None:
    values, title = selection.table[column].astype(float), "log-likelihood" if column == "loglik" else column.upper()
    ax.plot(values.index, values.to_numpy(), "o-", color=MAIN, label=title)
    if len(doubtful := values.drop(selection._converged).dropna()):
        ax.plot(doubtful.index, doubtful.to_numpy(), "x", color=ACCENT, markersize=11, label="not converged")
    if selection._converged:
        title_of_best = f"best by {selection.criterion.upper()}: k = {selection.k}"
        ax.plot(
            selection.k, values[selection.k], "o", color=INK, markersize=13, markerfacecolor="none", label=title_of_best
        )
    ax.set_xticks(values.index[:: -(-len(values) // 20)])
    label(ax, "k", title)
    legend(ax)


@draw.register(Bootstrap)
def _draw_bootstrap(bootstrap: Bootstrap, kind: str | None, name: Any, ax: Any, data: Any, counts: Any) -> Any:
    refuse_unused("A bootstrap's picture", data=data, counts=counts)
    scalars = bootstrap._fit._scalars
    pictures: Pictures = {
        "histogram": lambda: [partial(_replicates, bootstrap, i) for i in chosen(scalars, name)],
        "estimates": lambda: [partial(estimates, bootstrap.table(), scalars, name, "estimate and 95% interval")],
    }
    kind, name = name_for_kind(pictures, scalars, kind, name, "histogram")
    return show(pictures, kind or "histogram", ax)


def _replicates(bootstrap: Bootstrap, index: int, ax: Axes) -> None:
    fit = bootstrap._fit
    owner, entry = fit._scalars.places[index]
    _histogram(bootstrap.params[owner][:, *entry], "replicates", ax)
    ax.axvline(fit.params[owner][entry], color=INK, label="estimate")
    ends = bootstrap.conf_int()[owner][entry]
    ax.vlines(
        ends[np.isfinite(ends)],
        0,
        1,
        colors=MAIN,
        linestyles="--",
        label="95% interval",
        transform=ax.get_xaxis_transform(),
    )
    label(ax, fit._scalars.labels[index], "density")
    legend(ax)


def _histogram(values: np.ndarray, noun: str, ax: Axes) -> None:
    finite = values[np.isfinite(values)]
    if len(finite):
        title = f"{len(finite):,}{f' of {len(values):,}' * (len(finite) < len(values))} {noun}"
        bars = histogram(finite, np.full(len(finite), 1 / len(finite)), len(finite))
        ax.stairs(*bars, fill=True, color=DATA, label=title)


@draw.register(Fits)
def _draw_fits(fits: Fits, kind: str | None, name: Any, ax: Any, data: Any, counts: Any) -> Any:
    refuse_unused("A picture of many fits", data=data, counts=counts)
    pictures: Pictures = {
        "estimates": lambda: [partial(_by_data_set, fits, i) for i in chosen(fits._scalars, name)],
        "histogram": lambda: [partial(_over_data_sets, fits, i) for i in chosen(fits._scalars, name)],
    }
    default = "estimates" if len(fits) <= MOST_ESTIMATES else "histogram"
    kind, name = name_for_kind(pictures, fits._scalars, kind, name, default)
    return show(pictures, kind or default, ax)


def _by_data_set(fits: Fits, index: int, ax: Axes) -> None:
    owner, entry = fits._scalars.places[index]
    values = np.where(fits.converged, fits.params[owner][:, *entry], np.nan)
    intervals(fits.keys, values, fits.conf_int()[owner][:, *entry], fits._scalars.labels[index], ax)


def _over_data_sets(fits: Fits, index: int, ax: Axes) -> None:
    owner, entry = fits._scalars.places[index]
    _histogram(np.where(fits.converged, fits.params[owner][:, *entry], np.nan), "fits", ax)
    label(ax, fits._scalars.labels[index], "density")
    legend(ax)


def _statistic(test: LikelihoodRatio, ax: Axes) -> None:
    from scipy.stats import chi2

    if test.replicates is None:
        x = np.linspace(0, max(chi2.isf(1e-3, test.df), 1.1 * test.statistic), 801)[1:]
        x = np.unique(np.r_[x, chi2.ppf(np.linspace(0.1, 0.999, 100), test.df)])
        ax.plot(x, chi2.pdf(x, test.df), color=MAIN, label=f"chi-square({test.df})")
        ax.fill_between(x, chi2.pdf(x, test.df), where=x >= test.statistic, color=ACCENT, alpha=0.25, linewidth=0)
        ax.set_ylim(0, 1.2 * chi2.pdf(x[x > chi2.ppf(0.2, test.df)], test.df).max())
    else:
        _histogram(test.replicates, "replicates", ax)
    ax.axvline(test.statistic, color=ACCENT, label=f"observed, p = {test.pvalue:.3g}")
    label(ax, "likelihood-ratio statistic under the small model", "density")
    legend(ax)


def _derived(derived: Derived, ax: Axes) -> None:
    table, x = derived.table(), f"estimate and {100 * derived.level:g}% interval"
    intervals(list(table.index), table.estimate.to_numpy(), table[["low", "high"]].to_numpy(), x, ax)


def _forecast(forecast: Forecast, ax: Axes) -> None:
    """Of the first sequence."""
    states = forecast.states.reshape(-1, *forecast.states.shape[-2:])
    for j, shares in enumerate(states[0].T):
        ax.plot(np.arange(len(shares)) + 1, shares, ".-", color=colour(j), label=f"state {j}")
    ax.set_ylim(0, 1.03)
    ax.xaxis.get_major_locator().set_params(integer=True)
    label(ax, "steps ahead", "probability", f"the first of {len(states):,} sequences" * (len(states) > 1))
    legend(ax)


def _draw_only(own: str, panel: Any, result: Any, kind: str | None, name: Any, ax: Any, data: Any, counts: Any) -> Any:
    refuse_unused(f"The picture {own!r}", name=name, data=data, counts=counts)
    return show({own: lambda: [partial(panel, result)]}, kind or own, ax)


draw.register(LikelihoodRatio, partial(_draw_only, "statistic", _statistic))
draw.register(Derived, partial(_draw_only, "estimates", _derived))
draw.register(Forecast, partial(_draw_only, "states", _forecast))
