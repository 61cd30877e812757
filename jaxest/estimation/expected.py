"""The function that an M step maximises. It needs only summed statistics, not the data."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.families.pseudo_data import pseudo_data
from jaxest.models.likelihood import SummedLikelihood
from jaxest.numerics.linalg import symmetric
from jaxest.numerics.trees import Array, pytree, select
from jaxest.solvers.lane import Code
from jaxest.solvers.newton import Newton

M_STEP_ITERATIONS = 30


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
        return gradient @ basis, symmetric(-curvatures @ basis), jacobian

    def maximise(self, theta: Array) -> Array:
        """The M step: closed forms where there are any, then Newton on the other parameters."""
        model, space = self.likelihood, self.likelihood.space
        if model.sequential:
            return cast(Any, model).maximise(self.statistics, theta, self._of_emissions)
        params, conjugate = space.constrain(theta), pseudo_data(model, self.statistics, self.origins)
        rest = {*model.numerical_slots, *space.with_prior} - {slot for pseudo in conjugate for slot in pseudo.slots}
        held = {name: params[name] for name in rest}
        estimates = model.m_step(self.statistics, self.origins, held)
        is_settled: Array = not rest
        for pseudo in conjugate:
            mode = pseudo.mode(model.m_step(self.statistics + pseudo.statistics, self.origins, held), self.statistics)
            if pseudo.counts is not None:  # Newton takes over if the mode is on an edge
                has_mode = jnp.all((self.statistics + pseudo.statistics)[..., pseudo.counts] > 0)
                mode = select(has_mode, mode, {slot: params[slot] for slot in mode})
                rest, is_settled = rest | set(mode), is_settled & has_mode
            estimates |= mode
        updated = jnp.where(space.mask(held), theta, space.unconstrain(estimates))
        return self._by_newton(updated, space.mask(rest), is_settled) if rest else updated

    def _of_emissions(self, statistics: Array, theta: Array) -> Array:
        return Expected(cast(Any, self.likelihood).mixture, statistics, self.origins).maximise(theta)

    def _by_newton(self, theta: Array, mask: np.ndarray, is_settled: Array) -> Array:
        """Improve the coordinates in `mask`."""
        logarithmic = self.likelihood.space.logarithmic()[mask]
        part = _Part(self, jnp.where(mask, 0.0, theta), np.eye(len(theta))[:, mask], logarithmic)
        lane = jax.tree.map(lambda leaf: leaf[0], Newton().init(part, np.zeros((1, mask.sum()))))
        most = jnp.where(is_settled, 0, M_STEP_ITERATIONS)
        lane = jax.lax.while_loop(
            lambda lane: (lane.code <= int(Code.RUNNING)) & (lane.n_iter < most),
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
        return self.expected.value_and_natural(theta)[0], *self.expected.curvature(theta, self.columns @ basis)[:2]
