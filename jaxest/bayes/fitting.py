"""`fit_posterior`."""

import math
from typing import Any

import numpy as np

from jaxest.bayes.batches import Batch
from jaxest.bayes.inference import METHODS, Inquiry
from jaxest.bayes.posterior import Posterior
from jaxest.bayes.sampling import Plan
from jaxest.data.placement import Placement
from jaxest.errors import ModelError, whole_number
from jaxest.estimation.settings import Options
from jaxest.models.likelihood import Estimable


def fit_posterior(
    model: Estimable,
    data: Any,
    method: str = "auto",
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    *,
    counts: Any = None,
    init: Any = None,
    warmup: int | None = None,
    target_accept: float | None = None,
    progress: bool | str = "auto",
    devices: Any = None,
) -> Posterior:
    """The distribution of the parameters given the data.

    A parameter without a prior is flat as it is declared. If that makes the posterior improper, a `ModelError`
    suggests a prior.

    Parameters
    ----------
    model : family, Mixture, HMM or Model
    data, counts, devices
        As for `fit_mle`.
    method : str
        "exact", "grid", "laplace" or "nuts". "auto" is exact where the priors allow, and else NUTS.
    chains, draws : int
        The shape of `Posterior.draws`, whatever the method.
    seed : int
    init : dict or list of dicts, optional
        Where the search for the posterior's peak starts.
    warmup : int, optional
        NUTS's iterations before it keeps any. By default from 110 to 960, as the posterior's shape requires.
    target_accept : float, optional
        The mean acceptance that NUTS's steps are tuned to. By default 0.8, and more if trajectories diverge.
    progress : bool or "auto"
        "auto" shows a bar on long work, on a terminal.

    Returns
    -------
    Posterior

    Examples
    --------
    >>> import jaxest as jx
    >>> jx.fit_posterior(jx.Bernoulli(p=jx.Beta(3, 3)), [1, 0, 0, 0, 0, 1, 0, 0, 0, 0]).exact
    Beta(a=5, b=11)
    """
    if not (isinstance(method, str) and method in ("auto", *METHODS)):
        raise ModelError(f"`method` must be one of {['auto', *METHODS]}, but is {method!r}.")
    is_number = isinstance(target_accept, float | np.floating) and math.isfinite(target_accept)
    if target_accept is not None and not (is_number and 0 < target_accept < 1):
        raise ModelError(f"`target_accept` must be between 0 and 1, as in 0.9, but is {target_accept!r}.")
    warmup = None if warmup is None else whole_number(warmup, "`warmup`", 0)
    plan = Plan(whole_number(chains, "`chains`", 1), whole_number(draws, "`draws`", 1), warmup, target_accept)
    options = Options(init=init, seed=whole_number(seed, "`seed`", 0))
    inquiry = Inquiry(model, method, plan, options, progress, Placement.of(devices, None))
    return Posterior.of(inquiry, Batch.of(data, counts))
