"""A family that is linear in its statistics, with those summed once, so that the climb reads no rows."""

from dataclasses import fields
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxest.data.rows import total
from jaxest.estimation.expected import Expected
from jaxest.estimation.objective import Objective, SummedObjective, finite_or_impossible
from jaxest.numerics.precision import EPS, jit
from jaxest.numerics.trees import Array, pytree
from jaxest.solvers.lane import rounding


@pytree
class SummarisedObjective(SummedObjective):
    statistics: Array = None
    origins: Array = None
    base: Array = None  # the part of the log-likelihood that no parameter bears on

    @classmethod
    def of(cls, objective: SummedObjective) -> Objective:
        """`objective` itself if the statistics would cancel, as they do for very narrow densities."""
        summary, is_precise = _summarise(objective)
        own = {field.name: getattr(objective, field.name) for field in fields(objective)}
        return cls(**own, **summary) if is_precise else objective

    def closed_form(self) -> Array:
        return self.space.start_from(self.likelihood.m_step(self.statistics, self.origins, {}))

    def value(self, theta: Array) -> Array:
        return finite_or_impossible(self._expected.value_and_natural(theta)[0] + self.base)

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.value)(theta)

    def derivatives(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        return self.value(theta), *self._expected.curvature(theta, basis)[:2]

    @property
    def _expected(self) -> Expected:
        return Expected(self.likelihood, self.statistics, self.origins)


@jit
def _summarise(objective: SummedObjective) -> tuple[dict[str, Any], Array]:
    model, space = objective.likelihood, objective.space
    origins = model.origins(space.constrain(jnp.zeros(space.size)))
    statistics, base = total(partial(model.summarise, origins), objective.rows, model.width())
    terms = statistics * model.natural(
        space.constrain(space.start_from(model.m_step(statistics, origins, {}))), origins
    )
    noise = 4 * EPS * (jnp.sum(jnp.abs(terms)) + jnp.abs(base))
    is_precise = noise < rounding(jnp.abs(jnp.sum(terms) + base) + objective.n_obs)
    return {"statistics": statistics, "origins": origins, "base": base}, is_precise
