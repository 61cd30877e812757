"""EM for a mixture whose components have no closed-form M step. Newton's method climbs Q in its place."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import Rows, total, weighted_sum
from jaxest.estimation.objective import Objective, derivatives_along
from jaxest.latent.base import ruled_out
from jaxest.latent.general import GeneralMixture
from jaxest.numerics.linalg import symmetric
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, pytree, select, take
from jaxest.solvers.em import EmStep
from jaxest.solvers.lane import Code, Lane, rounding
from jaxest.solvers.newton import POLISH, Newton

M_STEP_ITERATIONS = 40
ENOUGH = 0.1  # the share of an M step's gain that it may leave


@pytree
class NumericalEmObjective(Objective):
    likelihood: GeneralMixture

    def careful(self) -> Objective:
        return replace(self, forward=True, likelihood=self.likelihood.centred())

    def em_step(self, theta: Array) -> EmStep:
        share = 0.0 if self.likelihood.is_thorough else ENOUGH
        first, last = _climb(self._expected(theta), theta, M_STEP_ITERATIONS, share)
        is_sound, needs_care = first.code != int(Code.NON_FINITE), last.code == int(Code.IMPRECISE)
        return EmStep(
            first.value, first.memory.gradient, last.theta - theta, rounding(first.value), ~is_sound, needs_care
        )

    def informations(self, theta: Array, basis: Array) -> tuple[Array, Array, Array, Array]:
        """The value and gradient, and the complete and the missing information."""
        value, gradient, complete = self._expected(theta).derivatives(theta, basis)
        return value, gradient, complete, complete - self.derivatives(theta, basis)[2]

    def _expected(self, theta: Array) -> "_Expected":
        return self.as_kind(_Expected, at=theta)


@pytree
class _Expected(Objective):
    """Q, plus the constant that makes it the objective at `at`. Without `at`, each row brings its memberships."""

    likelihood: GeneralMixture
    at: Array | None = None

    def derivatives(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        # No term of Q has two components' own coordinates in it, so one tangent serves one of each.
        owners = self.likelihood.owners()
        ranks = np.array([np.count_nonzero(owners[:i] == owner) for i, owner in enumerate(owners)])
        is_shared = owners < 0
        colours = np.where(is_shared, ranks, ranks + is_shared.sum())
        seeds = np.eye(colours.max() + 1)[colours]

        def along_seeds(function: Any) -> tuple[Array, Array, Array]:
            return derivatives_along(partial(self._value_and_gradient, function), theta, seeds)

        width = self.likelihood.width(self.lanes * seeds.shape[1] * (len(theta) if self.forward else 1))
        sums = total(partial(self._of_chunk, along_seeds), self.rows, width)
        value, gradient, curvatures = jax.tree.map(jnp.add, sums, along_seeds(self.log_prior))
        rows = curvatures[colours]
        hessian = jnp.where(is_shared[:, None], rows, jnp.where(is_shared, rows.T, rows * (owners[:, None] == owners)))
        return value, gradient @ basis, symmetric(-basis.T @ hessian @ basis)

    def _of_chunk(self, evaluate: Callable[..., Any], chunk: Any, weights: Array) -> Any:
        """`evaluate(Q)`, for Q as a function of `theta`."""
        model, constrain = self.likelihood, self.space.constrain
        if self.at is not None:
            return model.sum_expected(constrain(self.at), chunk, weights, lambda q: evaluate(lambda t: q(constrain(t))))
        rows, members = chunk[0], chunk[1].T * weights * jnp.exp(ruled_out(chunk[0], model.k))
        return evaluate(lambda theta: weighted_sum(model.scores_by_component(constrain(theta), rows), members).sum())


def fit_memberships(model: GeneralMixture, rows: Rows, theta: np.ndarray, steps: int) -> np.ndarray:
    """Towards the M step from `theta`. `rows` holds a sample's columns and their memberships."""
    objective = _Expected(model, rows, np.float64(0))
    lane = _fit_memberships(objective, theta, steps)
    if lane.code == Code.IMPRECISE:
        lane = _fit_memberships(objective.careful(), theta, steps)
    return np.asarray(lane.theta)


@host_jit
def _fit_memberships(objective: _Expected, theta: Array, steps: Array) -> Lane:
    return _climb(objective, theta, steps, 1e-4)[1]._replace(memory=None)


def _climb(objective: _Expected, theta: Array, steps: Array, share: float) -> tuple[Lane, Lane]:
    """The lane at the start, and once all but `share` of the gain has been had."""
    lane = take(Newton().init(objective, np.zeros((1, len(theta)))), 0)._replace(theta=theta)

    def is_unfinished(lanes: tuple[Lane, Lane]) -> Array:
        first, lane = lanes
        is_enough = (lane.value > first.value) & (lane.gain <= share * (lane.value - first.value))
        return (lane.code <= int(Code.RUNNING)) & (lane.n_iter < steps) & ~is_enough

    def advance(lanes: tuple[Lane, Lane]) -> tuple[Lane, Lane]:
        first, lane = lanes
        moved = Newton().step(objective, lane, POLISH)._replace(n_iter=lane.n_iter + 1)
        return select(lane.n_iter == 0, moved, first), moved

    return jax.lax.while_loop(is_unfinished, advance, (lane, lane))
