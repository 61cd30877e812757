"""`fit_mle` and `fit_map`."""

import re
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxest.data.hosts import agreed, from_all
from jaxest.data.placement import Placement
from jaxest.data.source import Source, source_of
from jaxest.data.table import Table, is_name
from jaxest.errors import FitWarning, ModelError
from jaxest.estimation.checkpoint import Checkpoint
from jaxest.estimation.fit import Fit
from jaxest.estimation.joint_checkpoint import open_checkpoint
from jaxest.estimation.observations import with_sampling_weights
from jaxest.estimation.problem import Problem
from jaxest.estimation.settings import Options
from jaxest.estimation.streaming import bind_source
from jaxest.models.likelihood import Binding, Estimable, Request
from jaxest.numerics.precision import require_x64
from jaxest.solvers.first_order import in_batches


def fit_mle(
    model: Estimable,
    data: Any,
    *,
    counts: Any = None,
    sampling_weights: Any = None,
    init: Any = None,
    restarts: int | None = None,
    method: Any = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    progress: bool | str = "auto",
    devices: Any = None,
    dtype: Any = None,
    checkpoint: Any = None,
    batch_size: int | None = None,
) -> Fit:
    """The maximum-likelihood estimate. Any priors in the model are ignored.

    Parameters
    ----------
    model : family, Mixture or Model
    data : array, list, dict of arrays, or pandas or polars table or series
        Rows are the first axis. A NumPy memory map, a dict of them, a `pyarrow.dataset.Dataset` and a lazy
        simulation are read a piece at a time, so they may be larger than memory.
    counts : array or str, optional
        How many times each row occurs, or the column that says so.
    sampling_weights : array or str, optional
        How many of the population each row stands for, or the column that says so. Errors are then the sandwich's.
    init : dict or list of dicts, optional
        Starting values. Parameters may be left out.
    restarts : int, optional
        The number of starts. By default one for each `init`; without `init`, many for a mixture and
        one for other models, and then more while the result is in doubt.
    method : str or optax optimiser
        "auto", "newton", "lbfgs", "nelder_mead", "em", "plain_em" or "hard_em".
    tol : float, optional
        The most total log-likelihood that may be left to gain. By default 1e-6, rising to 1e-4
        at a million observations. With 0, exactly `max_iter` iterations are run.
    max_iter : int, optional
        The most iterations for each start.
    seed : int
        Decides the starts and the subsamples.
    progress : bool or "auto"
        "auto" shows a bar on long work, on a terminal.
    devices : "all", int or list of JAX devices, optional
        Those that share the work; by default one. If they belong to several processes, each process makes this
        call with its own rows, and all get the fit to all the rows.
    dtype : "float64" or "float32", optional
        With "float32", the climb's arithmetic on rows is float32. Sums, the last steps and errors stay float64.
    checkpoint : str or path, optional
        A file that the search is saved to as it goes. If it exists, the same call goes on from it.
    batch_size : int, optional
        With an optax optimiser, the number of random rows in each step.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import jaxest as jx
    >>> print(round(jx.fit_mle(jx.Bernoulli(), [1, 0, 0, 0, 0, 1, 0, 0, 0, 0]).params["p"], 6))
    0.2
    """
    options = Options(init, restarts, in_batches(method, batch_size), tol, max_iter, seed)
    with Placement.of(devices, dtype).in_use():
        saved = open_checkpoint(checkpoint)
        return _fit(pose(model, data, counts, sampling_weights, options, use_priors=False), progress, saved)


def fit_map(
    model: Estimable,
    data: Any,
    *,
    counts: Any = None,
    sampling_weights: Any = None,
    init: Any = None,
    restarts: int | None = None,
    method: Any = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    progress: bool | str = "auto",
    devices: Any = None,
    dtype: Any = None,
    checkpoint: Any = None,
    batch_size: int | None = None,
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
    options = Options(init, restarts, in_batches(method, batch_size), tol, max_iter, seed)
    with Placement.of(devices, dtype).in_use():
        saved = open_checkpoint(checkpoint)
        return _fit(pose(model, data, counts, sampling_weights, options, use_priors=True), progress, saved)


def pose(
    model: Estimable, data: Any, counts: Any, sampling_weights: Any, options: Options | None, *, use_priors: bool
) -> Problem:
    """Read and check the data. Without `options` nothing is to be fitted, so any data that have a density will do."""
    require_x64()
    if not isinstance(model, Estimable):
        raise ModelError(f"The model must be a family, a jx.Mixture or a jx.Model, as in jx.Normal(); got {model!r}.")
    if use_priors and not model.has_prior:
        raise ModelError(f"{model} has no prior. Give it one, as in jx.Bernoulli(p=jx.Beta(2, 2)), or use fit_mle.")
    if Placement.current().everywhere:
        agreed(lambda: _described(model, options), "model and options", ModelError)
        data, counts, sampling_weights = from_all(data, counts, sampling_weights)
    named = {key: v for key, v in {"counts": counts, "sampling_weights": sampling_weights}.items() if is_name(v)}
    bind = partial(_bind, model, Request(None, list(named.values()), use_priors, options is not None))
    if (source := source_of(data)) is not None and (streamed := bind_source(bind, source, counts, sampling_weights)):
        table, (binding, sampling) = None, streamed
    else:
        counts, sampling_weights = (v.load() if isinstance(v, Source) else v for v in (counts, sampling_weights))
        binding, sampling = bind(table := model.read(data), counts, sampling_weights)
    binding.likelihood.check_rows(binding.data.digest().columns)
    return Problem(model, binding, use_priors, options or Options(), sampling, table, weighing=named)


def _described(model: Estimable, options: Options | None) -> str:
    """As processes that are to run in step must agree on them. An optimiser's text holds its address."""
    return re.sub(r" at 0x\w+", "", f"{model}, {options}, float32={Placement.current().is_narrow}")


def _bind(
    model: Estimable, request: Request, table: Table, counts: Any, sampling_weights: Any
) -> tuple[Binding, np.ndarray | None]:
    weights, sampling = table.weighing(counts, sampling_weights)
    binding = model.bind(table, replace(request, counts=weights))
    if sampling is None:
        return binding, None
    rows, sampling = with_sampling_weights(binding.data, sampling)
    return replace(binding, data=rows), sampling


def _fit(problem: Problem, progress: bool | str, checkpoint: Checkpoint | None) -> Fit:
    if problem.binding.likelihood.space.size == 0 and not problem.binding.likelihood.sequential:
        raise ModelError(f"{problem.model} has nothing to estimate. For its log-likelihood, use jx.log_likelihood.")
    fit = problem.solve(progress, checkpoint)
    if fit.status not in ("ok", "boundary"):
        warnings.warn(f"{fit.status}: {fit.message}", FitWarning, stacklevel=3)
    return fit
