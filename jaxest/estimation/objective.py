"""A likelihood and its rows, as the functions of `theta` that solvers call."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, each_row, total, unpadded
from jaxest.models.likelihood import Likelihood, SummedLikelihood
from jaxest.models.space import Space
from jaxest.numerics.precision import EPS, jit
from jaxest.numerics.trees import Array, Params, pytree, static
from jaxest.solvers.em import EmStep
from jaxest.solvers.lane import Code, rounding
from jaxest.solvers.newton import Newton

M_STEP_ITERATIONS = 30
IMPOSSIBLE = -1e90  # families write a log-density of -inf as a number below this


@pytree
class Objective:
    """The log-likelihood plus any log prior, differentiated by JAX inside each chunk."""

    likelihood: Likelihood
    rows: Rows
    n_obs: Array
    lanes: int = static(default=1)
    # Forward mode is slower, but is immune to NaN in the branch that a `where` does not take.
    forward: bool = static(default=False)

    @staticmethod
    def of(likelihood: Likelihood, data: Dataset, capacity: int = 0) -> "Objective":
        kind = SummedObjective if likelihood.summed else Objective
        return kind(likelihood, data.to_rows(capacity=capacity), np.float64(data.n_obs))

    @property
    def space(self) -> Space:
        return self.likelihood.space

    @property
    def n_rows(self) -> int:
        return int(cast(int, self.rows.used))

    @property
    def logarithmic(self) -> np.ndarray:
        return self.space.logarithmic()

    @property
    def is_careful(self) -> bool:
        return self.forward

    @property
    def hessian_cost(self) -> float:
        """In multiplications, roughly."""
        return (
            self.n_rows * self.space.size * max(self.space.size, self.likelihood.width()) + self.space.size**3
        )

    def careful(self) -> "Objective":
        return replace(self, forward=True)

    def for_lanes(self, lanes: int) -> "Objective":
        return replace(self, lanes=lanes if self.likelihood.takes_lanes else 1)

    def log_prior(self, theta: Array) -> Array:
        return self.likelihood.log_prior(self.space.constrain(theta))

    def value(self, theta: Array) -> Array:
        return self._sum(lambda f: f(theta), 1)

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return self._sum(lambda f: self._value_and_gradient(f, theta), len(theta) if self.forward else 1)

    def derivatives(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        """The value, and the gradient and minus the Hessian along the columns of `basis`."""

        def of_chunk(f: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
            def along(column: Array) -> tuple[Array, Array, Array]:
                (value, gradient), (_, curvature) = jax.jvp(
                    partial(self._value_and_gradient, f), (theta,), (column,)
                )
                return value, gradient, curvature

            return jax.vmap(along, 1, (None, None, 0))(basis)

        value, gradient, curvatures = self._sum(of_chunk, len(theta) ** (1 + self.forward))
        return value, gradient @ basis, _symmetric(-curvatures @ basis)

    def _value_and_gradient(self, f: Callable[[Array], Array], theta: Array) -> tuple[Array, Array]:
        if self.forward:
            return jax.vmap(lambda v: jax.jvp(f, (theta,), (v,)), out_axes=(None, 0))(jnp.eye(len(theta)))
        return jax.value_and_grad(f)(theta)

    def _sum(self, evaluate: Callable[[Callable[[Array], Array]], Any], tangents: int) -> Any:
        """`evaluate(f)` for f each chunk's log-likelihood and for f the log prior, added up."""

        def of_chunk(chunk: Any, weights: Array) -> Any:
            return evaluate(
                lambda theta: self.likelihood.chunk_loglik(self.space.constrain(theta), chunk, weights)
            )

        sums = total(of_chunk, self.rows, self.likelihood.width(self.lanes * tangents))
        return jax.tree.map(jnp.add, sums, evaluate(self.log_prior))


@pytree
class SummedObjective(Objective):
    """For a model that is linear in its statistics: one pass sums them, and the rest needs no data."""

    likelihood: SummedLikelihood

    @property
    def is_careful(self) -> bool:
        return jax.tree.structure(self.likelihood) == jax.tree.structure(self.likelihood.centred())

    @property
    def hessian_cost(self) -> float:
        return super().hessian_cost if self.likelihood.latent else self.space.size**3

    def careful(self) -> "SummedObjective":
        return replace(self, likelihood=self.likelihood.centred())

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return Objective.value_and_gradient(self.careful(), theta)

    def em_step(self, theta: Array) -> EmStep:
        model, params = self.likelihood, self.space.constrain(theta)
        loglik, statistics = total(partial(model.e_step, params), self.rows, model.width(self.lanes))
        expected = Expected(model, statistics, model.origins(params))
        gradient, natural = jax.grad(expected.value_and_natural, has_aux=True)(theta)
        value = _finite_or_impossible(loglik) + model.log_prior(params)
        noise = rounding(value) + 4 * EPS * jnp.sum(jnp.abs(statistics * natural))
        flags = map(jnp.asarray, (model.collapsed(params), model.needs_centring(statistics, natural)))
        return EmStep(value, gradient, expected.maximise(theta) - theta, noise, *flags)

    def derivatives(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        value, gradient, complete, missing = self.informations(theta, basis)
        return value, gradient, complete - missing

    def informations(self, theta: Array, basis: Array) -> tuple[Array, Array, Array, Array]:
        """The value and gradient, and Louis's complete and missing information, whose difference is observed."""
        model, params = self.likelihood.centred(), self.space.constrain(theta)

        def of_chunk(chunk: Any, weights: Array) -> Any:
            return *model.e_step(params, chunk, weights), model.statistics_variance(params, chunk, weights)

        width = model.width(self.lanes) + self.lanes * len(theta) * model.latent
        loglik, statistics, variance = total(of_chunk, self.rows, width)
        expected = Expected(model, statistics, model.origins(params))
        gradient, complete, jacobian = expected.curvature(theta, basis)
        missing = (
            jnp.zeros_like(complete) if variance is None else _symmetric(jacobian @ variance @ jacobian.T)
        )
        return _finite_or_impossible(loglik) + model.log_prior(params), gradient, complete, missing


@pytree
class Expected:
    """EM's Q: the complete-data log posterior given summed statistics, up to a constant."""

    likelihood: SummedLikelihood
    statistics: Array
    origins: Array

    def value_and_natural(self, theta: Array) -> tuple[Array, Array]:
        params = self.likelihood.space.constrain(theta)
        natural = self.likelihood.natural(params, self.origins)
        return jnp.sum(self.statistics * natural) + self.likelihood.log_prior(params), natural

    def curvature(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        """Along the basis: the gradient, minus the Hessian, and the natural parameters' derivatives."""

        def along(column: Array) -> tuple[Array, Array, Array]:
            (gradient, _), (curvature, change) = jax.jvp(
                jax.grad(self.value_and_natural, has_aux=True), (theta,), (column,)
            )
            return gradient, curvature, change.ravel()

        gradient, curvatures, jacobian = jax.vmap(along, 1, (None, 0, 0))(basis)
        return gradient @ basis, _symmetric(-curvatures @ basis), jacobian

    def maximise(self, theta: Array) -> Array:
        """The M step: closed forms where there are any, then Newton on the other parameters."""
        model, space = self.likelihood, self.likelihood.space
        params = space.constrain(theta)
        rest = {*model.numerical_slots, *space.priors}
        updated = space.unconstrain(
            model.m_step(self.statistics, self.origins, {name: params[name] for name in rest})
        )
        if not rest:
            return updated
        mask = space.mask(rest)
        part = _Part(
            self, jnp.where(mask, 0.0, updated), np.eye(len(theta))[:, mask], space.logarithmic()[mask]
        )
        lane = jax.tree.map(lambda leaf: leaf[0], Newton().init(part, np.zeros((1, mask.sum()))))
        lane = jax.lax.while_loop(
            lambda lane: (lane.code <= int(Code.RUNNING)) & (lane.n_iter < M_STEP_ITERATIONS),
            lambda lane: Newton().step(part, lane, 1e-6)._replace(n_iter=lane.n_iter + 1),
            lane._replace(theta=theta[mask]),
        )
        return part.base + part.columns @ lane.theta


class _Part:
    """Q as a function of some coordinates, for Newton."""

    is_careful = True

    def __init__(self, expected: Expected, base: Array, columns: np.ndarray, logarithmic: np.ndarray) -> None:
        self.expected, self.base, self.columns, self.logarithmic = expected, base, columns, logarithmic

    def derivatives(self, part: Array, basis: Array) -> tuple[Array, Array, Array]:
        theta = self.base + self.columns @ part
        return self.expected.value_and_natural(theta)[0], *self.expected.curvature(
            theta, self.columns @ basis
        )[:2]


def values_at(objective: Objective, thetas: np.ndarray) -> np.ndarray:
    """The objective at each of many points."""
    objective = objective.for_lanes(min(len(thetas), 32))
    lanes = objective.lanes
    blocks = np.resize(thetas, (-(-len(thetas) // lanes), lanes, thetas.shape[1]))
    return np.concatenate([_values(objective, block) for block in blocks])[: len(thetas)]


def row_logliks(likelihood: Likelihood, public: Params, rows: Rows) -> np.ndarray:
    return unpadded(_row_logliks(likelihood, public, rows), rows)


@jit
def _values(objective: Objective, thetas: Array) -> Array:
    return jax.vmap(objective.value)(thetas)


@jit
def _row_logliks(likelihood: Likelihood, public: Params, rows: Rows) -> Array:
    params = likelihood.space.from_public(public)
    return _finite_or_impossible(
        each_row(partial(likelihood.log_densities, params), rows, likelihood.width())
    )


def _finite_or_impossible(loglik: Array) -> Array:
    return jnp.where(loglik < IMPOSSIBLE, -jnp.inf, loglik)


def _symmetric(matrix: Array) -> Array:
    return 0.5 * (matrix + matrix.T)
