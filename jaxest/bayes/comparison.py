"""Fits and posteriors side by side."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.bayes.posterior import Posterior
from jaxest.errors import FitWarning, ModelError
from jaxest.estimation.fit import Fit
from jaxest.uncertainty.comparison import how_rows_differ

if TYPE_CHECKING:
    import pandas as pd

CRITERIA = ("loglik", "aic", "bic")


def compare(*results: Fit | Posterior, **named: Fit | Posterior) -> "pd.DataFrame":
    """A table with a column for each result: its verdict and criteria, then each estimate and its error.

    A posterior gives its means and standard deviations, and its log evidence. Columns are numbered from 0, or take
    the names of keyword arguments.

    Examples
    --------
    >>> import jaxest as jx
    >>> coin, tosses = jx.Bernoulli(p=jx.Beta(2, 2)), [1, 0, 0, 0]
    >>> table = jx.compare(jx.fit_mle(coin, tosses), jx.fit_map(coin, tosses), jx.fit_posterior(coin, tosses))
    >>> [round(p, 4) for p in table.loc["p"]]
    [0.25, 0.3333, 0.375]
    """
    import pandas as pd

    every: dict[Any, Any] = {**dict(enumerate(results)), **named}
    if not every:
        raise ModelError("compare needs at least one fit, as in jx.compare(small, large).")
    for result in every.values():
        if not isinstance(result, Fit | Posterior):
            raise ModelError(
                f"compare takes the result of jx.fit_mle, jx.fit_map or jx.fit_posterior, but got "
                f"{type(result).__name__}."
            )
    first, *others = every.values()
    if difference := next(filter(None, (how_rows_differ(first, other) for other in others)), None):
        warnings.warn(f"{difference} Their loglik, AIC, BIC and evidence cannot be compared.", FitWarning, stacklevel=2)
    with_evidence = any(isinstance(result, Posterior) for result in every.values())
    columns = {label: _column(result, with_evidence) for label, result in every.items()}
    if len(columns) > 1 and len({column["model"] for column in columns.values()}) == 1:
        for column in columns.values():  # the same long text in each would make pandas hide the middle columns
            column["model"] = type(first.model).__name__
    rows = list(dict.fromkeys(row for column in columns.values() for row in column))
    return pd.DataFrame(columns, index=rows, dtype=object)


def _column(result: Fit | Posterior, with_evidence: bool) -> dict[str, Any]:
    if isinstance(result, Fit):
        estimator, table = "MLE" if result.log_posterior is None else "MAP", result._printable_table()
    else:
        estimator, table = "posterior", result.table().rename(columns={"mean": "estimate", "sd": "se"})
    column: dict[str, Any] = {"model": str(result.model), "estimator": estimator, "status": result.status}
    column |= {"n_obs": result.n_obs, "n_params": result._likelihood.space.size}
    column |= {fact: getattr(result, fact, None) for fact in [*CRITERIA, *["log_evidence"] * with_evidence]}
    for name, row in table.iterrows():
        name = f"params {name}" if name in column else name
        column |= {name: float(row["estimate"]), f"se({name})": row.get("se", np.nan)}
    return column
