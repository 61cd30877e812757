"""Refitting a mixture from one with fewer components, so that it cannot come out lower."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from jaxest.errors import ModelError
from jaxest.estimation.fit import Fit
from jaxest.estimation.problem import Problem
from jaxest.numerics.trees import Params

NUDGES = (0.3, 0.1, 0.01)  # that part the copies of a component, in the coordinates of the data's own scale
# The weight of a component that is added where none can be copied: to climb from, and to change nothing.
ADDED, NEGLIGIBLE = 0.1, 1e-13
UNMOVED = {"max_iter": 0, "method": "plain_em"}


def n_components(fit: Fit) -> int:
    return cast(Any, fit._likelihood).k if fit._likelihood.latent else 1


def has_collapsed(fit: Fit) -> bool:
    """If so, its log-likelihood is as high as the search cared to go, and means nothing."""
    return fit.status == "degenerate" or fit._errors.verdict.reason == "unbounded"


def from_splits(problem: Problem, large: Fit, small: Fit, params: Params, loglik: float) -> Fit | None:
    """A fit of `problem` that reaches `loglik`, which `small`'s model has at `params`; None if it cannot.

    `problem` has `large`'s model. If no climb ends that high without collapsing, the fit is the split as it stands.
    """
    space, rng = large._likelihood.space, np.random.default_rng(problem.options.seed)
    thetas = [space.guess(_split(large, small, params, j, ADDED)) for j in range(n_components(small))]
    weights = np.atleast_1d(params.get("weights", 1.0))
    exact = _split(large, small, params, int(weights.argmax()) if weights.ndim == 1 else 0)
    nudged = [space.values_at(theta + nudge * rng.normal(size=space.size)) for theta in thetas for nudge in NUDGES]

    def solve(inits: list[Params], **options: Any) -> Fit:
        inits = [{name: init[name] for name in space.free} for init in inits]
        return replace(problem, options=problem.options._replace(init=inits, restarts=None, **options)).solve()

    for inits, options in ((nudged, {}), ([exact], {}), ([exact], UNMOVED)):
        try:
            fit = solve(inits, **options)
        except ModelError:  # the large model does not allow the small one's values
            continue
        if (options is UNMOVED or not has_collapsed(fit)) and fit.loglik >= loglik - leeway(loglik):
            # An `init` keeps its order, but this one was not the user's.
            ordered = {name: np.asarray(value) for name, value in large._likelihood.relabel(fit.params).items()}
            if any((ordered[name] != fit.params[name]).any() for name in ordered):
                fit = replace(solve([ordered], **options), _record=fit._record)
            return replace(fit, _problem=large._problem)
    return None


def leeway(loglik: float) -> float:
    """Two log-likelihoods this close are equal, as far as a search can tell."""
    return 1e-7 + 1e-12 * abs(loglik)


def _split(large: Fit, small: Fit, params: Params, j: int, added: float = NEGLIGIBLE) -> Params:
    """The large model's parameters, at which it is the small one with component `j` in several copies."""
    k, more = n_components(small), n_components(large) - n_components(small)
    source, split = np.r_[np.arange(k), np.full(more, j)], dict(large.params)
    is_copied = True
    of_components = cast(Any, large._likelihood).membership_names
    for name in [name for name in large._likelihood.space.free if name not in of_components]:
        value, shape = np.asarray(params.get(name, split[name])), np.shape(split[name])
        is_copied &= name in params  # among unlike components, a new one has names of its own
        if name in cast(Any, large._likelihood).shared or value.shape == shape:
            split[name] = value if value.shape == shape else split[name]
        elif value.size == k * np.prod(shape[1:]):
            split[name] = value.reshape(k, *shape[1:])[source]
    shares = 1 / np.bincount(source)[source] if is_copied else np.r_[np.ones(k), np.full(more, added)]
    if not large._likelihood.sequential:
        return split | {
            "weights": _shared_out(params["weights"] if k > 1 else np.ones(1), split["weights"], source, shares)
        }
    own = params if k > 1 else {"initial": np.ones(1), "transition": np.ones((1, 1))}
    rows = [_shared_out(own["transition"][j], split["transition"][0], source, shares) for j in source]
    return split | {
        "initial": _shared_out(own["initial"], split["initial"], source, shares),
        "transition": np.array(rows),
    }


def _shared_out(weights: np.ndarray, like: np.ndarray, source: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The small model's probabilities of its components, as the large one's of their copies."""
    if like.ndim == 1:
        weights = weights[source] * shares if weights.ndim == 1 else like
        return weights / weights.sum()
    # Coefficients of log odds against the first component, intercept first.
    odds = np.zeros((source.max() + 1, like.shape[1]))
    if weights.ndim == 1:
        odds[:, 0] = np.log(np.maximum(weights, NEGLIGIBLE))
    elif weights.shape == odds[1:].shape:
        odds[1:] = weights
    odds = odds[source]
    odds[:, 0] += np.log(shares)
    return odds[1:] - odds[0]
