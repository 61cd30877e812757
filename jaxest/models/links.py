"""Links between a linear predictor and a slot's value."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from jaxest.numerics.tails import log_logistic_tails, log_normal_tails, log_survival_tails
from jaxest.numerics.trees import Array


class Link(NamedTuple):
    span: tuple[float, float]  # the values that it can give
    # The value, under "", and any of its "log " and "log 1-" that the predictor gives without rounding.
    forms: Callable[[Array], dict[str, Array]]
    predictor: Callable[[np.ndarray], np.ndarray]  # from a value, on the host


def _probability(value: Array, tails: tuple[Array, Array]) -> dict[str, Array]:
    return {"": value, "log ": tails[0], "log 1-": tails[1]}


def _softmax(eta: Array) -> dict[str, Array]:
    logs = jax.nn.log_softmax(jnp.concatenate([jnp.zeros_like(eta[..., :1]), eta], axis=-1))
    return {"": jnp.exp(logs), "log ": logs}


def _probit(p: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(p)


LINKS = {
    "identity": Link((-np.inf, np.inf), lambda eta: {"": eta}, lambda value: value),
    "log": Link((0.0, np.inf), lambda eta: {"": jnp.exp(eta), "log ": eta}, np.log),
    "logit": Link(
        (0.0, 1.0),
        lambda eta: _probability(jax.nn.sigmoid(eta), log_logistic_tails(eta)),
        lambda p: np.log(p / (1 - p)),
    ),
    "probit": Link((0.0, 1.0), lambda eta: _probability(ndtr(eta), log_normal_tails(eta)), _probit),
    "cloglog": Link(
        (0.0, 1.0),
        lambda eta: _probability(-jnp.expm1(-jnp.exp(eta)), log_survival_tails(eta)),
        lambda p: np.log(-np.log1p(-p)),
    ),
    "inverse": Link((-np.inf, np.inf), lambda eta: {"": 1 / eta}, lambda value: 1 / value),
    "softmax": Link((0.0, 1.0), _softmax, lambda p: np.log(p[1:] / p[0])),
}
