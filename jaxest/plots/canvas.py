"""Choosing a picture, finding it axes, and writing on them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxest.errors import ModelError, listing
from jaxest.results import printable

Axes = Any
Panel = Callable[[Axes], None]
Pictures = Mapping[str | None, Callable[[], list[Panel]]]  # by kind; None is the default

DATA, POINTS, INK, MAIN, ACCENT = "#c9ced6", "#7d8694", "#222831", "C0", "C3"
PANEL_SIZE, LONE_SIZE = (4.4, 3.3), (7.5, 4.0)  # inches
MOST_IN_LEGEND, LONGEST_LABEL = 12, 40


def show(pictures: Pictures, kind: str | None, ax: Any) -> Any:
    if not isinstance(kind, str | None) or kind not in pictures:
        raise ModelError(f"`kind` must be one of {listing([repr(k) for k in pictures if k], 20)}, but is {kind!r}.")
    try:
        import matplotlib.axes
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Install it with: pip install 'jaxest[plot]'") from error
    if ax is None:
        return _in_new_figure(pictures[kind]())
    axes = np.ravel(np.array(ax, object))
    if not (len(axes) and all(isinstance(one, matplotlib.axes.Axes) for one in axes)):
        raise ModelError(f"`ax` must be matplotlib Axes, or a sequence of them, but is {type(ax).__name__}.")
    for panel, one in zip(pictures[kind](), axes, strict=False):
        panel(one)
    return ax


def _in_new_figure(panels: list[Panel]) -> Axes:
    from matplotlib import pyplot

    columns = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    size = LONE_SIZE if len(panels) == 1 else (PANEL_SIZE[0] * columns, PANEL_SIZE[1] * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    try:
        for i, panel in enumerate(panels):
            ax = figure.add_subplot(rows, columns, i + 1)
            ax.spines[["top", "right"]].set_visible(False)
            panel(ax)
    except BaseException:  # or a notebook would show half a picture under the error
        pyplot.close(figure)
        raise
    return figure.axes[0]


def refuse_unused(subject: str, **options: Any) -> None:
    if given := [f"`{name}`" for name, value in options.items() if value is not None]:
        raise ModelError(f"{subject} takes no {' or '.join(given)}.")


def colour(j: int) -> str:
    return f"C{j}"


def label(ax: Axes, x: Any, y: Any, title: str = "") -> None:
    """Users' names are text, never mathematics."""
    for write, text in ((ax.set_xlabel, x), (ax.set_ylabel, y)):
        write(printable(text, 2 * LONGEST_LABEL), parse_math=False)
    if title:
        ax.set_title(title, parse_math=False, fontsize="medium")


def ticks(axis: Any, labels: Sequence[Any], most: int = 60) -> None:
    """At 0, 1, 2 and so on; only some of them, if they are many."""
    at = range(0, len(labels), -(-len(labels) // most))
    texts = [printable(labels[i], LONGEST_LABEL) for i in at]
    is_crowded = axis.axis_name == "x" and len(texts) * (max(map(len, texts)) + 1) > 56
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis.set_ticks(at, texts, parse_math=False, **slant, **({"fontsize": "x-small"} if len(at) > 24 else {}))


def legend(ax: Axes, **options: Any) -> None:
    """No label may begin with a user's text, since matplotlib leaves out those that begin with an underscore."""
    handles, labels = (found[:MOST_IN_LEGEND] for found in ax.get_legend_handles_labels())
    if handles:
        texts = [printable(text, LONGEST_LABEL + 20) for text in labels]
        for text in ax.legend(
            handles, texts, edgecolor="none", framealpha=0.85, fontsize="small", **options
        ).get_texts():
            text.set_parse_math(False)


def as_list(name: Any) -> list[Any]:
    return list(name) if isinstance(name, Iterable) and not isinstance(name, str) else [name]
