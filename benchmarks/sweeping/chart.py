"""The sweep as a picture: a line for each case, and a dot for each size."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sweeping.comparison import Comparison

COLOURS = ("#e69f00", "#009e73", "#0060a8", "#cc79a7", "#444444")  # told apart with any colour vision
MARKERS = {"": "o", "> ": ">", "< ": "<"}


def draw_chart(results: dict[str, dict[int, Comparison]], sizes: list[int], path: Path) -> None:
    figure = Figure(figsize=(8, 1.4 + 0.16 * len(results)), layout="constrained")
    axes = figure.subplots()
    colours = {rows: COLOURS[index % len(COLOURS)] for index, rows in enumerate(sizes)}
    for line, by_rows in enumerate(results.values()):
        for rows, result in by_rows.items():
            if result.ratio:
                axes.plot(result.ratio, line, MARKERS[result.bound], color=colours[rows], markersize=5, alpha=0.9)

    axes.axvline(1, color="black", linewidth=1, zorder=1)
    axes.set(xscale="log", ylim=(len(results) - 0.5, -0.5), xlabel="Fastest peer's time / jaxest's, warm")
    axes.set_yticks(range(len(results)), list(results), fontsize=7.5)
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.tick_params(axis="x", which="both", top=True)
    axes.tick_params(axis="x", labeltop=True)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.grid(color="0.92", linewidth=0.6)
    keys = [(f"{rows:,} rows", "o", colours[rows]) for rows in sizes] + [("at least (peer stopped)", ">", "0.4")]
    handles = [Line2D([], [], label=text, marker=marker, color=colour, linestyle="") for text, marker, colour in keys]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
