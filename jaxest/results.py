"""What every result can do: show itself as text, as HTML and as a picture."""

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS, MOST_COLUMNS = 60, 12
LONGEST_CELL, LONGEST_FACT = 100, 1000  # characters
LEFT = 'style="text-align: left; vertical-align: top"'


@dataclass(frozen=True)
class Report:
    """The facts of a result, which its text and its HTML both show."""

    title: str
    facts: dict[str, str]
    cells: "pd.DataFrame | None" = None  # of text
    notes: Sequence[str] = ()

    def text(self) -> str:
        lines = [self.title]
        for label, fact in self.facts.items():
            fact = printable(fact, LONGEST_FACT)
            lines.append(textwrap.fill(fact, 100, initial_indent=f"{label:<8}", subsequent_indent=" " * 8))
        if self.cells is not None:
            lines += ["", *(line.rstrip() for line in self._printable_cells().to_string().splitlines())]
        return "\n".join(lines + self._printable_notes())

    def html(self) -> str:
        facts = "".join(
            f"<tr><th {LEFT}>{label}</th><td {LEFT}>{html.escape(printable(fact, LONGEST_FACT))}</td></tr>"
            for label, fact in self.facts.items()
        )
        table = "" if self.cells is None else self._printable_cells().to_html(border=0, escape=True)
        notes = "".join(f"<div>{html.escape(note)}</div>" for note in self._printable_notes())
        # The classes keep a notebook from reading dollar signs as mathematics.
        opening = f'<div class="tex2jax_ignore mathjax_ignore"><strong>{html.escape(self.title)}</strong>'
        return f"{opening}<table>{facts}</table>{table}{notes}</div>"

    def _printable_cells(self) -> "pd.DataFrame":
        assert self.cells is not None
        cells = self.cells.map(printable).rename(columns=printable)
        cells.index = [printable(label) for label in self.cells.index.to_flat_index()]
        names = [printable(name) for name in self.cells.index.names if name is not None]
        return cells.rename_axis(columns=", ".join(names) or None)

    def _printable_notes(self) -> list[str]:
        return [printable(note, LONGEST_FACT) for note in self.notes if note]


class Result(ABC):
    @abstractmethod
    def _report(self) -> Report: ...

    def summary(self) -> str:
        """The result as text. A notebook shows the same facts as HTML."""
        return self._report().text()

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self._report().html()

    def plot(self, kind: Any = None, name: Any = None, *, ax: Any = None, data: Any = None, counts: Any = None) -> Any:
        """Draw the result with matplotlib.

        Parameters
        ----------
        kind : str, optional
            Which picture; by default, the ones that suit the model. A fit has "density", "qq", "survival",
            "response", "ellipses", "classes", "states", "restarts", "profile" and "estimates". A parameter's name
            may stand here, and so may the axes.
        name : str or list, optional
            The parameters or scalars to show; for "ellipses" and "states", the response's columns.
        ax : Axes or sequence of them, optional
            Where to draw, as many panels as there are axes. By default, in a new figure.
        data, counts : optional
            Rows to draw in place of the fitted ones, and their counts.

        Returns
        -------
        Axes
            `ax` if it was given, and else the new figure's first.

        Examples
        --------
        >>> import jaxest as jx
        >>> from matplotlib.figure import Figure
        >>> fit = jx.fit_mle(jx.Bernoulli(), [1, 0], counts=[70, 30])
        >>> fit.plot("estimates", ax=Figure().subplots()).get_xlabel()
        'estimate and 95% interval'
        """
        if ax is None and not isinstance(kind, str | None):
            kind, ax = None, kind
        return draw(self, kind, name, ax, data, counts)


@singledispatch
def draw(result: Any, kind: str | None, name: Any, ax: Any, data: Any, counts: Any) -> Any:
    """`jaxest.plots`, which may import every kind of result, registers how."""
    raise NotImplementedError(type(result).__name__)


def printable(value: Any, most: int = LONGEST_CELL) -> str:
    """On one line, with nothing that a terminal would obey. Both ends of a long text are kept."""
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    if len(text) > most:
        text = f"{text[: most - most // 3 - 3]}...{text[-(most // 3) :]}"
    return "".join(c if c.isprintable() else " " for c in text)


def first_cells(table: "pd.DataFrame", most_rows: int = MOST_ROWS) -> tuple["pd.DataFrame", str]:
    """As much of a table as is shown, and a note on the rest."""
    extra = {"rows": len(table) - most_rows, "columns": table.shape[1] - MOST_COLUMNS}
    more = " and ".join(f"{n:,} more {noun}" for noun, n in extra.items() if n > 0)
    return table.iloc[:most_rows, :MOST_COLUMNS], more and f"... and {more}, in the full table"


def figures(table: "pd.DataFrame", form: str) -> "pd.DataFrame":
    """Each cell as text, with a dash for NaN."""
    return table.map(lambda v: ("-" if v != v else format(v, form)) if isinstance(v, float) else str(v))
