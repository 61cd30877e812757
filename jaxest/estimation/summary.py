"""A fit as text."""

import textwrap
from collections import Counter
from typing import TYPE_CHECKING

from jaxest.estimation.settings import METHOD_NAMES

if TYPE_CHECKING:
    import pandas as pd

    from jaxest.estimation.fit import Fit

MOST_ROWS = 60


def summarise(fit: "Fit", table: "pd.DataFrame", estimated: list[str], footnote: str) -> str:
    is_map = fit.log_posterior is not None
    scores = {"log-likelihood": fit.loglik} | (
        {"log posterior": fit.log_posterior} if is_map else {"AIC": fit.aic, "BIC": fit.bic}
    )
    facts = {
        "Model": str(fit.model),
        "Data": _count(fit.n_obs, "observation") + (f" of {fit.response}" if fit.response else ""),
        "Status": f"{fit.status}. {fit.message}",
        "Fit": ", ".join(
            [*(f"{label} {value:,.3f}" for label, value in scores.items()), _count(fit.n_params, "parameter")]
        ),
        "Search": f"{METHOD_NAMES[fit.method]}, {_count(fit.n_iter, 'iteration')}{_starts(fit.restarts)}",
    }
    lines = ["MAP estimate" if is_map else "Maximum-likelihood estimate"]
    lines += [
        textwrap.fill(text, 100, initial_indent=f"{label:<8}", subsequent_indent=" " * 8)
        for label, text in facts.items()
    ]
    notes = [footnote, "The prior was ignored; fit_map uses it." * (fit.model.has_prior and not is_map)]
    return "\n".join([*lines, "", _estimates(table, estimated, fit.flagged), *filter(None, notes)])


def _estimates(table: "pd.DataFrame", estimated: list[str], flagged: list[str]) -> str:
    import numpy as np

    shown = table.iloc[:MOST_ROWS]
    # Enough digits to show each estimate to a hundredth of its error.
    with np.errstate(all="ignore"):
        ratio = np.abs(shown["estimate"] / shown.get("se", np.nan)).to_numpy()
        digits = np.nan_to_num(np.log10(ratio) + 3.5, nan=6, posinf=6).clip(4, 15).astype(int)
    text = shown.apply(
        lambda column: [
            f"{v:#.{3 if column.name == 'se' else d}g}".rstrip(".")
            for v, d in zip(column, digits, strict=True)
        ]
    )
    text = text.replace("nan", "-").rename(columns={"se": "std. error", "low": "95% low", "high": "95% high"})
    text.loc[~text.index.isin(estimated), text.columns[1:]] = ""
    text[""] = np.where(
        text.index.isin(flagged), "flagged", np.where(text.index.isin(estimated), "", "fixed")
    )
    lines = [line.rstrip() for line in text.to_string().splitlines()]
    return "\n".join(
        lines
        + [f"... and {len(table) - MOST_ROWS:,} more, in `.params` and `.table()`"] * (len(table) > MOST_ROWS)
    )


def _starts(restarts: "pd.DataFrame") -> str:
    if len(restarts) == 1:
        return ""
    others = Counter(restarts.status[~restarts.agrees])
    fates = {
        "ok": "ended at a lower maximum",
        "pruned": "were dropped when behind",
        "degenerate": "collapsed and were set aside",
    }
    parts = [f"{restarts.agrees.sum()} of {len(restarts)} starts reached this optimum"]
    parts += [f"{others.pop(status)} {fate}" for status, fate in fates.items() if status in others]
    parts += [f"{others.total()} did not converge"] * bool(others)
    return "; " + ", ".join(parts)


def _count(n: float, noun: str) -> str:
    return f"{n:,.12g} {noun}{'s' * (n != 1)}"
