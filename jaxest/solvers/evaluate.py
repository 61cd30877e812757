"""An objective's functions, compiled, for work that the host leads."""

from typing import Any

import jax
import numpy as np

from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array
from jaxest.solvers.journal import remembered


def values_at(objective: Any, thetas: np.ndarray) -> np.ndarray:
    """The objective at each of many points."""
    objective = objective.for_lanes(min(len(thetas), 32))
    lanes = objective.lanes
    blocks = np.resize(thetas, (-(-len(thetas) // lanes), lanes, thetas.shape[1]))
    return np.concatenate([_evaluate(objective, _values, block) for block in blocks])[: len(thetas)]


def value_at(objective: Any, theta: np.ndarray) -> float:
    return float(values_at(objective, theta[None])[0])


def gradient_at(objective: Any, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """The value and the gradient."""
    return _with_care(_value_and_gradient, objective, theta)


def derivatives_at(objective: Any, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The value, the gradient and minus the Hessian."""
    return _with_care(_derivatives, objective, theta, np.eye(len(theta)))


def score_products_at(objective: Any, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """Over the rows: the sum of the log-likelihood's magnitudes, and of its gradient's outer products."""
    return _evaluate(objective, _score_products, theta)


def _evaluate(objective: Any, function: Any, *args: Array) -> Any:
    return remembered(lambda: objective.evaluate(function, *args), function.__name__, *args)


def _with_care(function: Any, objective: Any, *args: Array) -> Any:
    value, *rest = _evaluate(objective, function, *args)
    if np.isfinite(value) and not objective.is_careful and not all(np.isfinite(part).all() for part in rest):
        return _with_care(function, objective.careful(), *args)
    return float(value), *rest


@host_jit
def _values(objective: Any, thetas: Array) -> Array:
    return jax.vmap(objective.value)(thetas)


@host_jit
def _value_and_gradient(objective: Any, theta: Array) -> tuple[Array, Array]:
    return objective.value_and_gradient(theta)


@host_jit
def _derivatives(objective: Any, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
    return objective.derivatives(theta, basis)


@host_jit
def _score_products(objective: Any, theta: Array) -> tuple[Array, Array]:
    return objective.score_products(theta)
