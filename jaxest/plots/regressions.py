"""A response beside what its covariates predict."""

import numpy as np

from jaxest.plots.canvas import ACCENT, INK, MAIN, POINTS, Axes, colour, label, legend
from jaxest.plots.distributions import has_levels
from jaxest.plots.empirical import binned_means
from jaxest.plots.view import View

MOST_AVERAGED, MOST_POINTS = 10_000, 2000


def has_response(view: View) -> bool:
    """A mean may be infinite, or have no value."""
    if not (view.is_scalar and view.covariates) or None in view.families:
        return False
    return bool(np.isfinite(view.in_rows("mean", view.some(MOST_POINTS)[0])).all())


def response(view: View, ax: Axes) -> None:
    """Against the covariate if there is just one, and else against the fitted mean."""
    view.require(has_response(view), "response", "one column whose mean is finite and depends on covariates")
    rows, weights = view.some(MOST_AVERAGED)
    means = view.in_rows("mean", rows).reshape(len(rows), view.k, -1)
    fitted = np.einsum("rkl,rk->rl", means, view.shares[rows])
    if fitted.shape[1] > 1:
        _calibration(view, ax, fitted, view.y[rows], weights)
    elif lone := _lone_covariate(view):
        x = lone[1][rows]
        _observations(view, ax, lone[1], rows, weights)
        order = np.argsort(x)
        for j, name in enumerate(view.component_names() if view.k > 1 else ["fitted mean"]):
            ax.plot(x[order], means[order, j, 0], color=colour(j), linewidth=2, label=name)
        label(ax, lone[0], _response_name(view))
    else:
        x = np.full(len(view.rows), np.nan)
        x[rows] = fitted[:, 0]
        _observations(view, ax, x, rows, weights)
        _diagonal(ax, fitted)
        label(ax, "fitted mean", _response_name(view))
    legend(ax)


def scatter(view: View, ax: Axes, x: np.ndarray, y: np.ndarray, rows: np.ndarray, **style: object) -> None:
    """In their components' colours, with areas that grow with their counts."""
    counts = view.rows.weights[rows]
    sizes = np.clip(400 / np.sqrt(len(view.rows)), 5, 24) * np.clip(counts / np.median(view.rows.weights), 0.2, 20)
    colours = [colour(j) for j in view.classes[rows]] if view.k > 1 else POINTS
    ax.scatter(x[rows], y[rows], sizes, **{"c": colours, "alpha": 0.5, "linewidths": 0} | style)


def _observations(view: View, ax: Axes, x: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    shown = rows[:: -(-len(rows) // MOST_POINTS)]
    is_exact = np.equal(*view.ranges)[shown]
    scatter(view, ax, x, view.y, shown[is_exact], label=None if view.k > 1 else "data")
    if not is_exact.all():
        scatter(view, ax, x, view.y, shown[~is_exact], c=ACCENT, marker="+", linewidths=0.8, label="censored")
    elif view.is_discrete and view.k == 1:  # whose points hide each other
        ax.plot(
            *binned_means(x[rows], view.y[rows], weights), "o", color=INK, markersize=4, label="binned means", zorder=3
        )


def _calibration(view: View, ax: Axes, fitted: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
    for j, level in enumerate(view.reading.levels):
        points = binned_means(fitted[:, j], y == j, weights, 8)
        ax.plot(*points, "o-", color=colour(j), markersize=4, linewidth=1, label=f"level {level}")
    ax.plot([0, fitted.max()], [0, fitted.max()], color=INK, linewidth=0.8, zorder=1)
    label(ax, "fitted probability", "observed share")


def _diagonal(ax: Axes, fitted: np.ndarray) -> None:
    ends = [fitted.min(), fitted.max()]
    ax.plot(ends, ends, color=MAIN, linewidth=2, label="fitted mean")


def _lone_covariate(view: View) -> tuple[str, np.ndarray] | None:
    terms = {term for part, _, _ in view.parts for names in part.terms.values() for term in names} - {"Intercept"}
    columns = list(view.covariates.values())
    if len(terms) == 1 and all(column.shape[1:] == (1,) for column in columns):
        return terms.pop(), columns[0][:, 0]
    return None


def _response_name(view: View) -> str:
    name = view.column_names[0]
    return f"{name} = {view.reading.levels[1]}" if has_levels(view) and view.reading.levels else name
