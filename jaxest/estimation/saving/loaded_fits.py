"""From a file's contents to a `Fit`, without its rows or with them."""

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import FitWarning
from jaxest.estimation.fit import Fit, frozen
from jaxest.estimation.fitting import pose
from jaxest.estimation.objective import Objective
from jaxest.estimation.observations import Observations
from jaxest.estimation.problem import Problem
from jaxest.estimation.record import Record
from jaxest.estimation.saving.fits import FACTS
from jaxest.estimation.saving.results import Opened
from jaxest.estimation.saving.rows import require_same_rows
from jaxest.estimation.saving.stored_errors import StoredErrors
from jaxest.estimation.scalars import Scalars
from jaxest.estimation.settings import Options
from jaxest.estimation.verdict import Verdict
from jaxest.models.likelihood import Likelihood
from jaxest.solvers.driver import Trace

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class _StoredRecord(Record):
    params: np.ndarray  # the estimated scalars at each entry of `climb`, if they were kept

    @classmethod
    def of_file(cls, contents: dict[str, Any]) -> "_StoredRecord":
        steps = contents["history"]
        n, value = len(steps["iteration"]), steps.get("log_posterior", steps["loglik"])
        climb = Trace(np.ones(n, bool), steps["iteration"], value, steps["loglik"], np.zeros((n, 0)))
        return cls(contents["restarts"], climb, steps["rows"], contents.get("climbs", {}), params=steps["params"])

    def history(self, scalars: Scalars, with_prior: bool) -> "pd.DataFrame":
        import pandas as pd

        table = super().history(scalars, with_prior)
        if not self.params.size:
            return table
        return pd.concat([table, pd.DataFrame(self.params, table.index, scalars.names)], axis=1)


def fit_without_rows(contents: dict[str, Any], file: Opened) -> Fit:
    params = {name: np.array(value) for name, value in contents["params"].items()}
    likelihood, stated = _within_ends(file.binding.likelihood, contents["ends"]), contents["errors"]
    scalars = Scalars(likelihood, likelihood.space.guess(params), file.binding.reading.axes)
    value = contents["log_posterior"] if contents["uses_priors"] else contents["loglik"]
    verdict = Verdict(contents["status"], scalars.theta, value, reason=stated["reason"])
    objective = Objective(likelihood, None, contents["n_obs"])  # type: ignore[arg-type]
    binding, options = replace(file.binding, data=Dataset(None)), Options(**contents["options"])
    return Fit(
        model=file.model,
        params=frozen(params),
        n_obs=contents["n_obs"],
        **{name: contents[name] for name in FACTS},
        _scalars=scalars,
        _errors=StoredErrors(objective, scalars, verdict, file.rows, params, stated),
        _record=_StoredRecord.of_file(contents),
        _objective=objective,
        _observations=file.rows,
        _problem=Problem(file.model, binding, contents["uses_priors"], options, weighing=contents["weighing"]),
    )


def fit_with_rows(contents: dict[str, Any], file: Opened, fit: Fit, data: Any, weighing: dict[str, Any]) -> Fit:
    """A search from the estimates stops at once, and leaves what profiles and resamples start from."""
    options, counts, sampling = fit._problem.options, weighing.get("counts"), weighing.get("sampling_weights")
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the fit gave them
        problem = pose(fit.model, data, counts, sampling, options, use_priors=contents["uses_priors"])
    rows = Observations.of(problem.binding.data, None, problem.sampling, problem.binding.reading, problem.table)
    require_same_rows(contents, rows, problem.binding, file.binding)
    rowless = replace(problem, binding=replace(problem.binding, data=Dataset(None)), sampling=None, table=None)
    if not contents["errors"]["is_at_maximum"]:  # so there is nothing to start from
        return replace(fit, _observations=rows, _problem=rowless)
    start = {"init": dict(fit.params), "restarts": None, "method": "auto", "tol": None, "max_iter": None}
    again = replace(problem, options=options._replace(**start)).solve()
    if (cov_root := contents["errors"]["cov_root"]) is not None:
        vars(again._errors)["cov_root"] = cov_root
    inner = {name: getattr(again, name) for name in ("_scalars", "_errors", "_objective", "_observations")}
    return replace(fit, **inner, _problem=rowless)


def _within_ends(likelihood: Likelihood, ends: dict[str, Any]) -> Likelihood:
    constraints: dict[str, Any] = likelihood.space.constraints
    narrowed = {name: replace(constraints[name].within(*own), closed=True) for name, own in ends.items()}
    return replace(likelihood, space=replace(likelihood.space, constraints=constraints | narrowed))  # type: ignore[type-var]
