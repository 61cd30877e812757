"""A family that is linear in its statistics, with those summed once, so that the climb reads no rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxest.data.rows import total
from jaxest.estimation.expected import Expected
from jaxest.estimation.objective import Objective, SummedObjective, finite_or_impossible
from jaxest.numerics.precision import EPS, jit
from jaxest.numerics.trees import Array, pytree, to_host
from jaxest.solvers.lane import rounding


@pytree
class SummarisedObjective(SummedObjective):
    statistics: Array = None
    base: Array = None  # the part of the log-likelihood that no parameter bears on

    @classmethod
    def of(cls, objective: SummedObjective) -> Objective:
        """`objective` itself if the statistics would cancel, as they do for very narrow densities."""
        statistics, base = objective.evaluate(_summarise)
        summarised = objective.as_kind(cls, statistics=statistics, base=base)
        return summarised if _is_precise(summarised) else objective

    def evaluate(self, function: Callable[..., Any], *args: Array) -> Any:
        return to_host(function(self, *args))

    def closed_form(self) -> Array:
        return self.space.start_from(self.likelihood.m_step(self.statistics, _origins(self), {}))

    def value(self, theta: Array) -> Array:
        return finite_or_impossible(self._expected.value_and_natural(theta)[0] + self.base)

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.value)(theta)

    def derivatives(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        return self.value(theta), *self._expected.curvature(theta, basis)[:2]

    @property
    def _expected(self) -> Expected:
        return Expected(self.likelihood, self.statistics, _origins(self))


def _origins(objective: SummedObjective) -> Array:
    return objective.likelihood.origins(objective.space.constrain(jnp.zeros(objective.space.size)))


@jit
def _summarise(objective: SummedObjective) -> tuple[Array, Array]:
    model = objective.likelihood
    return total(partial(model.summarise, _origins(objective)), objective.rows, model.width())


@jit
def _is_precise(objective: SummarisedObjective) -> Array:
    terms = objective.statistics * objective._expected.value_and_natural(objective.closed_form())[1]
    noise = 4 * EPS * (jnp.sum(jnp.abs(terms)) + jnp.abs(objective.base))
    return noise < rounding(jnp.abs(jnp.sum(terms) + objective.base) + objective.n_obs)
