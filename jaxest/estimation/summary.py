"""A fit as a report."""

import math
from collections import Counter
from typing import TYPE_CHECKING

from jaxest.estimation.settings import METHOD_NAMES
from jaxest.results import Report, first_cells

if TYPE_CHECKING:
    import pandas as pd

    from jaxest.estimation.fit import Fit

HEADINGS = {"se": "std. error", "low": "95% low", "high": "95% high"}
HEADINGS |= {"rhat": "R-hat", "ess": "bulk ESS", "ess_tail": "tail ESS"}
FORMATS = {"se": "#.3g", "sd": "#.3g", "rhat": ".3f", "ess": ".0f", "ess_tail": ".0f"}


def summarise(fit: "Fit", table: "pd.DataFrame", footnote: str) -> Report:
    is_map = fit.log_posterior is not None
    offered = {"log-likelihood": fit.loglik, "log posterior": fit.log_posterior, "AIC": fit.aic, "BIC": fit.bic}
    scores = {label: value for label, value in offered.items() if value is not None}
    facts = {
        "Model": str(fit.model),
        "Data": counted(fit.n_obs, "observation") + (f" of {fit.response}" if fit.response else ""),
        "Status": f"{fit.status}. {fit.message}",
        "Fit": ", ".join(
            [*(f"{label} {value:,.3f}" for label, value in scores.items()), counted(fit.n_params, "parameter")]
        ),
        "Search": f"{METHOD_NAMES[fit.method]}, {counted(fit.n_iter, 'iteration')}{_starts(fit.restarts)}",
    }
    notes = [footnote, "The prior was ignored; fit_map uses it." * (fit.model.has_prior and not is_map)]
    notes += ["The rows have sampling weights, so the errors are the sandwich's."] * (
        fit._observations.sampling is not None
    )
    labels = dict(zip(fit.names, fit._scalars.labels, strict=True))
    cells, more = scalar_cells(table, list(labels.values()), [labels[name] for name in fit.flagged])
    return Report("MAP estimate" if is_map else "Maximum-likelihood estimate", facts, cells, [more, *notes])


def scalar_cells(table: "pd.DataFrame", estimated: list[str], flagged: list[str]) -> tuple["pd.DataFrame", str]:
    """The first rows as text, and a note on the rest."""
    import pandas as pd

    notes = dict.fromkeys(estimated, "") | dict.fromkeys(flagged, "flagged")
    shown, more = first_cells(table)
    rows = [_row(values, notes.get(name, "fixed")) for name, values in shown.iterrows()]
    return pd.DataFrame(rows, shown.index).rename(columns=HEADINGS), more


def _row(values: "pd.Series", note: str) -> dict[str, str]:
    """An estimate gets enough digits to show it to a hundredth of its error."""
    error, size = values.get("se", values.get("sd", math.nan)), abs(values.iloc[0])
    digits = min(max(int(math.log10(size / error) + 3.5), 4), 15) if 0 < error < math.inf and 0 < size < math.inf else 6

    def cell(column: str, value: float) -> str:
        if note == "fixed" and column != "estimate":
            return ""
        return "-" if math.isnan(value) else format(value, FORMATS.get(column, f"#.{digits}g")).rstrip(".")

    return {column: cell(column, value) for column, value in values.items()} | {"": note}


def _starts(restarts: "pd.DataFrame") -> str:
    if len(restarts) == 1:
        return ""
    others = Counter(restarts.status[~restarts.agrees])
    fates = {"ok": "ended at a lower maximum", "pruned": "fell behind", "degenerate": "set aside as collapsed"}
    parts = [f"{restarts.agrees.sum()} of {len(restarts)} starts reached this optimum"]
    parts += [f"{others.pop(status)} {fate}" for status, fate in fates.items() if status in others]
    parts += [f"{others.total()} did not converge"] * bool(others)
    return "; " + ", ".join(parts)


def counted(n: float, noun: str) -> str:
    return f"{n:,.12g} {noun}{'s' * (n != 1)}"
