"""EM by a user's own steps. The value and the gradient are those of the log-likelihood, which keeps them honest."""

from functools import partial

import jax.numpy as jnp

from jaxest.data.rows import total
from jaxest.estimation.objective import Objective
from jaxest.models.constraints import LARGEST_LOGIT, Constraint
from jaxest.models.custom import OwnEmLikelihood
from jaxest.numerics.trees import Array, Params, pytree
from jaxest.solvers.em import EmStep
from jaxest.solvers.lane import all_finite, rounding

OVERSHOOT = 1e-12  # of a bound, put down to rounding


@pytree
class OwnEmObjective(Objective):
    likelihood: OwnEmLikelihood

    def updates(self, theta: Array) -> Params:
        """What `m_step` returns."""
        steps, params = self.likelihood.steps, self.space.constrain(theta)
        width = self.lanes * (steps.values_per_row // 4 + 1)
        return steps.m_step(total(partial(steps.statistics, params), self.rows, width), params)

    def em_step(self, theta: Array) -> EmStep:
        value, gradient = self.value_and_gradient(theta)
        updates = self.updates(theta)
        after = self.space.unconstrain({n: _rounded_in(v, self.space.constraints[n]) for n, v in updates.items()})
        # An edge has no coordinate, so go as near to it as makes no difference.
        after = jnp.where(after == -jnp.inf, jnp.minimum(theta, -LARGEST_LOGIT), after)
        move = jnp.where(self.space.mask(updates), after - theta, 0.0)
        no = jnp.asarray(False)
        return EmStep(value, gradient, move, rounding(value), no, no, ~all_finite(value, move))


def _rounded_in(value: Array, constraint: Constraint) -> Array:
    inside = jnp.clip(value, *constraint.bounds)
    return jnp.where(jnp.abs(value - inside) <= OVERSHOOT * jnp.maximum(jnp.abs(inside), 1), inside, value)
