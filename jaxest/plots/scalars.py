"""Choosing scalars by name, and drawing estimates with their intervals."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxest.errors import ModelError
from jaxest.estimation.scalars import Scalars
from jaxest.plots.canvas import MAIN, POINTS, Axes, as_list, label, ticks

MOST_PANELS, MOST_ESTIMATES = 6, 40


def chosen(scalars: Scalars, name: Any, most: int = MOST_PANELS) -> list[int]:
    """The positions of the scalars that `name` lists, or that belong to parameters it lists; by default, the first."""
    owners = [owner for owner, _ in scalars.places]
    if name is None:
        found = list(range(len(owners)))[:most]
    else:
        each = ([i for i, owner in enumerate(owners) if owner == one] or [scalars.find(one)] for one in as_list(name))
        found = [i for positions in each for i in positions][: 4 * most]
    if not found:
        raise ModelError("There is no estimated parameter to draw.")
    return found


def name_for_kind(kinds: Collection[Any], scalars: Scalars, kind: str | None, name: Any, meant: str) -> tuple[Any, Any]:
    """A parameter's name, in the kind's place or with no kind, asks for the picture that is `meant`."""
    if kind is None:
        return (None if name is None else meant), name
    if name is None and kind not in kinds and str(kind).partition("[")[0] in scalars.likelihood.space.names:
        return meant, kind
    return kind, name


def intervals(labels: Sequence[Any], middle: np.ndarray, ends: np.ndarray, x: str, ax: Axes) -> None:
    """One above another. `ends` has (low, high) on its last axis."""
    at = np.arange(min(len(labels), MOST_ESTIMATES))
    ends = np.where(np.isfinite(ends[at]), ends[at], np.nan)
    ax.hlines(at, *ends.T, color=MAIN, linewidth=1.5)
    ax.plot(middle[at], at, "o", color=MAIN, markersize=5 if len(at) < 20 else 3, label="estimate")
    if (ends < 0).any() and (ends > 0).any():
        ax.axvline(0, color=POINTS, linewidth=0.8, zorder=0)
    ticks(ax.yaxis, labels[: len(at)])
    ax.set_ylim(len(at) - 0.5, -0.5)
    ax.grid(axis="y", linewidth=0.4, alpha=0.5)
    label(ax, x, "", f"the first {len(at)} of {len(labels):,}" * (len(at) < len(labels)))


def estimates(table: Any, scalars: Scalars, name: Any, x: str, ax: Axes) -> None:
    """From a result's table, without its fixed rows."""
    labels = [scalars.labels[i] for i in chosen(scalars, name, len(scalars.labels))]
    rows = table[~table.index.duplicated()].reindex(labels, columns=[table.columns[0], "low", "high"]).to_numpy(float)
    intervals(labels, rows[:, 0], rows[:, 1:], x, ax)
