"""A Markov chain's `initial` and `transition`: probabilities, or coefficients of log odds against state 0."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.latent.arithmetic import LEAST_MOVE, floored_log
from jaxest.latent.base import permuted_odds
from jaxest.models.coefficients import Coefficients
from jaxest.models.links import LINKS
from jaxest.models.partly_fixed import PartlyFixed
from jaxest.models.space import Space
from jaxest.numerics.trees import Array, Params

CHAIN = ("initial", "transition")  # also the keys, in a step, of their covariates


def is_regressed(space: Space, name: str) -> bool:
    return isinstance(space.constraints[name], Coefficients)


def log_probabilities(space: Space, name: str, params: Params, rows: Any) -> Array:
    """Shaped like the probabilities; with a last axis of rows if they are regressed."""
    if not is_regressed(space, name):
        return floored_log(params[name])
    layout, own = cast(Coefficients, space.constraints[name]), rows[name]
    covariates = layout.covariates(own["x loc"])
    eta = jnp.moveaxis(params[name] @ covariates.T + own.get("offset loc", 0.0), -1, 0)
    return jnp.moveaxis(LINKS["softmax"].forms(eta)["log "], 0, -1)


def best_fit(space: Space, name: str, counts: Array, current: Array) -> Array:
    """The M step, for `space.unconstrain`. A row that nothing is known of stays as it is."""
    if name in space.priors:
        counts = jnp.maximum(counts + cast(Any, space.priors[name]).pseudo_counts, 0.0)
    counts = counts * space.constraints[name].scalars()
    sums = counts.sum(axis=-1, keepdims=True)
    return jnp.where(sums > 0, counts / sums, current)


def as_value(space: Space, name: str, probabilities: np.ndarray) -> np.ndarray:
    """The public value that gives these probabilities, as nearly as an intercept can."""
    if not is_regressed(space, name):
        return probabilities
    layout = cast(Coefficients, space.constraints[name])
    value = np.zeros(layout.shape)
    value[..., : layout.first_slope] = np.log(probabilities[..., 1:] / probabilities[..., :1])[..., None]
    return value


def permuted_chain(public: Params, order: Array, xp: Any) -> Params:
    initial, rows = public["initial"], public["transition"][order]
    return {
        "initial": initial[order] if initial.ndim == 1 else permuted_odds(initial, order, xp),
        "transition": rows[:, order] if rows.ndim == 2 else permuted_odds(rows, order, xp),
    }


def coordinate_rows(space: Space) -> np.ndarray:
    """For each of the chain's coordinates: 0 if it is of `initial`, and else 1 + the state that it leads from."""
    sizes = [space.constraints["initial"].size * ("initial" in space.free)]
    if "transition" in space.free:
        own = space.constraints["transition"]
        is_even = not isinstance(own, PartlyFixed)
        sizes += (
            [own.size // own.shape[0]] * own.shape[0] if is_even else np.maximum(own.scalars().sum(1) - 1, 0).tolist()
        )
    return np.repeat(np.arange(len(sizes)), sizes)


def has_forbidden_moves(space: Space) -> bool:
    """Whether the model itself makes a move impossible, or all but."""
    known = _known(space, "transition")
    return known is not None and bool((known < LEAST_MOVE).any())


def treats_states_alike(space: Space) -> bool:
    """Whether no fixed value or prior of the chain tells the states apart."""
    for name in CHAIN:
        if is_regressed(space, name) and name in space.priors:  # it singles out state 0
            return False
        for values in jax.tree.leaves([_known(space, name), space.priors.get(name)]):
            values = np.broadcast_to(values, space.constraints[name].shape)
            is_diagonal = np.eye(len(values), dtype=bool) if values.ndim == 2 else np.ones(len(values), bool)
            if any(len(np.unique(values[part].round(14))) > 1 for part in (is_diagonal, ~is_diagonal)):
                return False
    return True


def _known(space: Space, name: str) -> np.ndarray | None:
    """The fixed entries, with NaN for the others."""
    constraint = space.constraints[name]
    if isinstance(constraint, PartlyFixed):
        return np.where(constraint.scalars(), np.nan, constraint.known)
    return space.fixed.get(name)
