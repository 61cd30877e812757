"""What sets components apart: ellipses, class profiles, and states along a series."""

from typing import Any

import numpy as np

from jaxest.data.sequences import SEQUENCE
from jaxest.errors import ModelError
from jaxest.families.bernoulli import Bernoulli
from jaxest.families.labelled import Labelled
from jaxest.families.multinomial import Multinomial
from jaxest.plots.canvas import DATA, INK, Axes, as_list, colour, label, legend, ticks
from jaxest.plots.regressions import MOST_POINTS, scatter
from jaxest.plots.view import MOST_AVERAGED, View

COVERED = 0.95  # of a component, by its ellipse
MOST_STEPS, MOST_FEATURES = 2000, 100
COMPARABLE = 20  # columns share an axis if none's spread is this many times less than the range of them all


def has_ellipses(view: View) -> bool:
    return (
        view.table.shape[1] > 1 and not view.covariates and all("cov" in getattr(f, "slots", ()) for f in view.families)
    )


def ellipses(view: View, name: Any, ax: Axes) -> None:
    view.require(has_ellipses(view), "ellipses", "multivariate normal or t components without covariates")
    pair = [0, 1] if name is None else [view.column(column) for column in as_list(name)]
    if len(set(pair)) != 2 or len(pair) != 2:
        raise ModelError(f"For ellipses, `name` must list two of the response's columns, but is {name!r}.")
    rows = view.some(MOST_POINTS)[0]
    scatter(
        view,
        ax,
        view.table[:, pair[0]],
        view.table[:, pair[1]],
        rows[np.isfinite(view.table[rows][:, pair]).all(axis=1)],
    )
    turn = np.linspace(0, 2 * np.pi, 200)
    for j, title in enumerate(view.component_names() if view.k > 1 else ["model"]):
        loc, cov = _slot(view, j, "loc", 1)[pair], _slot(view, j, "cov", 2)[np.ix_(pair, pair)]
        variances, directions = np.linalg.eigh(cov)
        root = directions * np.sqrt(variances.clip(0) * _squared_radius(float(_slot(view, j, "df", 0))))
        ax.plot(*(loc[:, None] + root @ [np.cos(turn), np.sin(turn)]), color=colour(j), linewidth=1.8, label=title)
        ax.plot(*loc, "+", color=INK)
    label(ax, *(view.column_names[j] for j in pair))
    legend(ax)


def _slot(view: View, j: int, slot: str, rank: int) -> np.ndarray:
    """One component's value. A normal is a t whose `df` is infinite."""
    value = np.asarray(view.params.get(f"{j}.{slot}", view.params.get(slot, np.inf)))
    return value[j] if value.ndim > rank else value


def _squared_radius(df: float) -> float:
    gap = -2 * np.log1p(-COVERED)
    return float(df * np.expm1(gap / df) if np.isfinite(df) else gap)


def has_classes(view: View) -> bool:
    return view.all_have("is_vector")


def classes(view: View, ax: Axes) -> None:
    """Each class's mean of each column, or probability of each level, over the data's own."""
    view.require(has_classes(view), "classes", "a response of several columns")
    rows, weights = view.some(MOST_AVERAGED)
    names, places, cells, are_shares = zip(*_features(view), strict=True)
    means = np.tensordot(weights, view.in_rows("mean", rows), 1)
    if isinstance(view.families[0], Multinomial):
        means /= means.sum(axis=1, keepdims=True)
    means = means[:, list(places)]
    observed = np.ma.masked_invalid(np.column_stack(cells))
    overall = np.ma.average(observed, 0, view.weights)
    spread = np.sqrt(np.ma.average((observed - overall) ** 2, 0, view.weights))
    measure = "probability" if all(are_shares) else "mean"
    if measure == "mean" and view.k > 1 and (any(are_shares) or np.ptp(means) > COMPARABLE * spread.min()):
        measure, means = "standard deviations from the data's mean", (means - overall) / spread
    else:
        ax.bar(range(len(names)), np.ma.filled(overall, np.nan), 0.7, color=DATA, alpha=0.7, label="all the data")
    for j, title in enumerate(view.component_names("class") if view.k > 1 else ["model"]):
        ax.plot(np.ma.filled(means[j], np.nan), "o-" if view.k > 1 else "o", color=colour(j), markersize=5, label=title)
    if measure == "probability" and view.has_items:
        ax.set_ylim(0, 1.03)
    ticks(ax.xaxis, names)
    label(ax, "", measure, f"the first {MOST_FEATURES}" * (len(names) == MOST_FEATURES))
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))


def _features(view: View) -> list[tuple[str, int, np.ndarray, bool]]:
    """Each one's name, its place among the model's means, its value in each row, and whether that is a share."""
    if not view.has_items:
        are_counts = isinstance(view.families[0], Multinomial)  # which are drawn as shares of their total
        table = view.table / (view.weights @ view.table.sum(axis=1) if are_counts else 1.0)
        return [(name, j, table[:, j], are_counts) for j, name in enumerate(view.column_names[:MOST_FEATURES])]
    features: list[tuple[str, int, np.ndarray, bool]] = []
    place = 0
    for j, (name, reader) in enumerate(view.parts[0][0].reader.readers.items()):
        y, levels, is_labelled = view.table[:, j], reader.levels, isinstance(reader.family, Labelled)
        if levels is None:
            features.append((str(name), place, y, isinstance(reader.family, Bernoulli)))
        for i, level in list(enumerate(levels or ()))[len(levels or ()) == 2 :]:  # of two, the second says it all
            features.append((f"{name} = {level}", place + i * is_labelled, np.where(np.isnan(y), y, y == i), True))
        place += len(levels) if is_labelled else 1
        if len(features) >= MOST_FEATURES:
            break
    return features[:MOST_FEATURES]


def states(view: View, name: Any, ax: Axes) -> None:
    """The series, on bands in the colours of the likeliest path."""
    view.require(view.steps is not None, "states", "a jx.HMM")
    assert view.steps is not None
    j = 0 if name is None else view.column(name)
    path, sequence = view.path[:MOST_STEPS], view.steps.columns[SEQUENCE][:MOST_STEPS]
    y = np.full(len(view.steps), np.nan)
    y[view.seen] = view.table[:, j]
    begins = np.flatnonzero(np.r_[True, np.diff(path) != 0])
    runs = np.column_stack([begins - 0.5, np.diff(np.r_[begins, len(path)])])
    for state in range(view.k):
        style = {"color": colour(state), "alpha": 0.25, "linewidth": 0, "label": f"state {state}"}
        ax.broken_barh(runs[path[begins] == state], (0, 1), transform=ax.get_xaxis_transform(), **style)
    breaks = np.flatnonzero(np.diff(sequence)) + 1
    ax.vlines(
        breaks - 0.5, 0, 1, transform=ax.get_xaxis_transform(), color="white", linewidth=min(3, 60 / (len(breaks) + 1))
    )
    levels = view.reading.levels[j] if view.has_items and view.reading.levels else view.reading.levels
    steps, values = (np.insert(part[: len(path)], breaks, np.nan) for part in (np.arange(len(y), dtype=float), y))
    ax.plot(steps, values, "." if levels else ".-", color=INK, linewidth=0.6, markersize=3 if levels else 1.5)
    if levels:
        ticks(ax.yaxis, levels)
    ax.set_xlim(-0.5, len(path) - 0.5)
    label(ax, "step", view.column_names[j], f"the first {len(path):,} of {view.n_rows:,}" * (len(path) < view.n_rows))
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
