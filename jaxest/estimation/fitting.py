"""`fit_mle` and `fit_map`, and the densities that they maximise."""

import warnings
from dataclasses import replace
from typing import Any, cast

import numpy as np

from jaxest.data.table import Table, is_name
from jaxest.errors import FitWarning, ModelError
from jaxest.estimation.direct_search import search_direct
from jaxest.estimation.fit import Fit, frozen
from jaxest.estimation.latent_search import search_latent
from jaxest.estimation.messages import message
from jaxest.estimation.race import Race
from jaxest.estimation.record import Record
from jaxest.estimation.scalars import Scalars
from jaxest.estimation.settings import Settings
from jaxest.estimation.standard_errors import StandardErrors
from jaxest.estimation.verdict import Verdict
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.models.likelihood import Binding, Estimable, Likelihood, Request
from jaxest.numerics.precision import jit, require_x64
from jaxest.numerics.trees import Array
from jaxest.solvers.progress import Progress


def fit_mle(
    model: Estimable,
    data: Any,
    *,
    counts: Any = None,
    init: Any = None,
    restarts: int | None = None,
    method: Any = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    progress: bool | str = "auto",
) -> Fit:
    """The maximum-likelihood estimate. Any priors in the model are ignored.

    Parameters
    ----------
    model : family, Mixture or Model
    data : array, list, dict of arrays, or pandas or polars table or series
        Rows are the first axis.
    counts : array or str, optional
        How many times each row occurs, or the column that says so.
    init : dict or list of dicts, optional
        Starting values. Parameters may be left out.
    restarts : int, optional
        The number of starts. By default one for each `init`; without `init`, many for a mixture and
        one for other models, and then more while the result is in doubt.
    method : str or optax optimiser
        "auto", "newton", "lbfgs", "em", "plain_em" or "hard_em".
    tol : float, optional
        The most total log-likelihood that may be left to gain. By default 1e-6, rising to 1e-4
        at a million observations. With 0, exactly `max_iter` iterations are run.
    max_iter : int, optional
        The most iterations for each start.
    seed : int
        Decides the starts and the subsamples.
    progress : bool or "auto"
        "auto" shows a bar on long work, on a terminal.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import jaxest as jx
    >>> print(round(jx.fit_mle(jx.Bernoulli(), [1, 0, 0, 0, 0, 1, 0, 0, 0, 0]).params["p"], 6))
    0.2
    """
    return _fit(model, data, counts, False, progress, init, restarts, method, tol, max_iter, seed)


def fit_map(
    model: Estimable,
    data: Any,
    *,
    counts: Any = None,
    init: Any = None,
    restarts: int | None = None,
    method: Any = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    progress: bool | str = "auto",
) -> Fit:
    """The posterior's mode in the parameters as declared, with no Jacobian.

    The arguments are those of `fit_mle`. The model needs at least one prior; parameters without one
    are flat.

    Examples
    --------
    >>> import jaxest as jx
    >>> coin = jx.Bernoulli(p=jx.Beta(3, 3))
    >>> print(round(jx.fit_map(coin, [1, 0, 0, 0, 0, 1, 0, 0, 0, 0]).params["p"] * 14, 6))
    4.0
    """
    return _fit(model, data, counts, True, progress, init, restarts, method, tol, max_iter, seed)


def bind(model: Estimable, data: Any, counts: Any, *, use_priors: bool, fitting: bool) -> Binding:
    require_x64()
    if not isinstance(model, Estimable):
        raise ModelError(f"The model must be a family, a jx.Mixture or a jx.Model, as in jx.Normal(); got {model!r}.")
    if use_priors and not model.has_prior:
        raise ModelError(f"{model} has no prior. Give it one, as in jx.Bernoulli(p=jx.Beta(2, 2)), or use fit_mle.")
    table = Table(data)
    return model.bind(table, Request(table.counts(counts), [counts] if is_name(counts) else [], use_priors, fitting))


def _fit(model: Estimable, data: Any, counts: Any, use_priors: bool, progress: bool | str, *options: Any) -> Fit:
    if progress not in ("auto", True, False):
        raise ModelError(f"`progress` must be True, False or 'auto', but is {progress!r}.")
    binding = bind(model, data, counts, use_priors=use_priors, fitting=True)
    likelihood = binding.likelihood
    if likelihood.space.size == 0:
        raise ModelError(f"{model} has nothing to estimate. For its log-likelihood, use jx.log_likelihood.")
    settings = Settings.of(likelihood, binding.data.n_obs, *options)
    rows = binding.data.merge_repeats() if binding.discrete else binding.data
    if settings.method == "hard_em":
        likelihood = replace(cast(MixtureLikelihood, likelihood), is_hard=True)
    with Progress(progress) as bar:
        race = Race(likelihood, rows, settings, bar)
        lane, verdict = (
            search_latent(race)
            if likelihood.latent
            else search_direct(race, model.init, binding.start(rows) if binding.start else {})
        )
    fit = _assemble(model, binding, race, lane, verdict, use_priors)
    if not verdict.is_clear:
        warnings.warn(f"{fit.status}: {fit.message}", FitWarning, stacklevel=3)
    return fit


def _assemble(model: Estimable, binding: Binding, race: Race, lane: int, verdict: Verdict, use_priors: bool) -> Fit:
    likelihood = binding.likelihood.centred() if race.batch.careful[lane] else binding.likelihood
    if likelihood.latent and race.entries[lane].kind == "init":
        likelihood = replace(cast(MixtureLikelihood, likelihood), exchangeable=False)
    race.lanes.theta[lane], race.lanes.value[lane] = verdict.theta, verdict.value
    log_priors = np.array([_log_prior(likelihood, t) if use_priors else 0.0 for t in race.lanes.theta])
    record = Record.of(race, lane, verdict, log_priors)

    scalars = Scalars(likelihood, verdict.theta)
    concerned = scalars.concerned(verdict)
    params = scalars.at_edges(concerned["boundary"]) if verdict.status == "boundary" else scalars.params
    flagged = [scalars.names[i] for i in np.flatnonzero(concerned.get(verdict.status, []))]
    if verdict.status == "degenerate":
        flagged = cast(MixtureLikelihood, likelihood).blame(params, race.data, scalars.names)
    objective = replace(race.whole, likelihood=likelihood)
    n_obs = binding.data.n_obs
    return Fit(
        model=model,
        params=frozen(params),
        loglik=float(verdict.value - log_priors[lane]),
        log_posterior=float(verdict.value) if use_priors else None,
        n_params=likelihood.space.size,
        n_obs=int(n_obs) if n_obs % 1 == 0 else n_obs,
        n_iter=int(record.climb.n_iter[-1]),
        status=verdict.status,
        message=message(verdict, flagged),
        flagged=flagged,
        method=race.settings.method,
        _scalars=scalars,
        _errors=StandardErrors(objective, scalars, verdict),
        _record=record,
        _objective=objective,
        _reading=binding.reading,
    )


@jit
def _log_prior(likelihood: Likelihood, theta: Array) -> Array:
    return likelihood.log_prior(likelihood.space.constrain(theta))
