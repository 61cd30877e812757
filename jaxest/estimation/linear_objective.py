"""The Hessian of a model with linear predictors, as `X.T @ (w * X)` with each row's `w` from autodiff."""

from functools import partial
from itertools import combinations_with_replacement, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import total, weighted_sum
from jaxest.estimation.objective import Objective, derivatives_along
from jaxest.models.likelihood import LinearLikelihood
from jaxest.numerics.linalg import symmetric
from jaxest.numerics.trees import Array, Params, pytree

MOST_TABULATED = 4096  # products of covariates in a row


@pytree
class LinearObjective(Objective):
    """Sums are taken in `theta` with the working coefficients in place of their coordinates."""

    likelihood: LinearLikelihood

    def resolving(self) -> Objective:
        # Rotating a finished Hessian cannot bring back what rounding has taken from it.
        return self.as_kind(Objective)

    def careful(self) -> Objective:
        return self.resolving().careful()

    def derivatives(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        model = self.likelihood
        at = self._flat(theta)
        width = model.width(self.lanes) * self.lanes
        value, gradient, hessian = total(partial(self._of_chunk, theta), self.rows, width)

        def local(theta: Array) -> Array:
            """Has the objective's value and first two derivatives at this point."""
            change = self._flat(theta) - at
            return value + gradient @ change + 0.5 * change @ hessian @ change + self.log_prior(theta)

        value, slopes, curvatures = derivatives_along(jax.value_and_grad(local), theta, basis)
        return value, slopes @ basis, symmetric(-curvatures @ basis)

    def _places(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Where in `theta` each regressed slot is, and where the others are."""
        space, regressed = self.space, self.likelihood.regressed
        return [np.flatnonzero(space.mask([slot])) for slot in regressed], np.flatnonzero(~space.mask(regressed))

    def _flat(self, theta: Array) -> Array:
        params = self.space.constrain(theta)
        return jnp.concatenate(
            [*(params[slot].ravel() for slot in self.likelihood.regressed), theta[self._places()[1]]]
        )

    def _of_chunk(self, theta: Array, chunk: Any, weights: Array) -> tuple[Array, Array, Array]:
        model, slots, others = self.likelihood, self.likelihood.regressed, self._places()[1]
        predictors = model.predictors(self.space.constrain(theta), chunk)
        sizes = [predictors[slot][0].size for slot in slots]
        etas = jnp.concatenate([predictors[slot].reshape(len(weights), -1).T for slot in slots])  # (predictors, rows)
        m = len(etas)

        def loglik(etas: Array, rest: Array) -> Array:
            parts = jnp.split(etas, np.cumsum(sizes)[:-1])
            given: Params = {s: part.T.reshape(predictors[s].shape) for s, part in zip(slots, parts, strict=True)}
            params = self.space.constrain(theta.at[others].set(rest))
            return weighted_sum(jax.vmap(model.log_density_given, (None, 0, 0))(params, given, chunk), weights)

        def along(direction: Array) -> Any:
            # Rows are independent, so moving one predictor in all of them gives each row's own curvature.
            tangents = jnp.broadcast_to(direction[:m, None], etas.shape), direction[m:]
            first, (_, second) = jax.jvp(jax.value_and_grad(loglik, (0, 1)), (etas, theta[others]), tangents)
            return first, second

        (value, (scores, of_rest)), (by_row, among_rest) = jax.vmap(along, out_axes=(None, 0))(jnp.eye(m + len(others)))
        xs, starts = [model.covariates(slot, chunk) for slot in slots], np.cumsum([0, *sizes])
        spans = [slice(a, b) for a, b in pairwise(starts)]
        blocks: dict[tuple[int, int], Array] = {}
        for i, j in combinations_with_replacement(range(len(slots)), 2):
            block = _weighted_products(xs[i], by_row[spans[i], spans[j]], xs[j], self.lanes)
            blocks[j, i], blocks[i, j] = block.T, block
        with_rest = [
            (by_row[m:, span] @ x).reshape(len(others), x.shape[1] * size)
            for span, x, size in zip(spans, xs, sizes, strict=True)
        ]
        hessian = jnp.block(
            [[*(blocks[i, j] for j in range(len(slots))), with_rest[i].T] for i in range(len(slots))]
            + [[*with_rest, among_rest[m:]]]
        )
        gradient = jnp.concatenate([*((scores[span] @ x).ravel() for span, x in zip(spans, xs, strict=True)), of_rest])
        return value, gradient, hessian


def _weighted_products(left: Array, weights: Array, right: Array, lanes: int) -> Array:
    """For `weights` as (a, b, rows): the matrix whose block (a, b) is `left.T @ (weights[a, b] * right)`."""
    (a, b, n), cells = weights.shape, left.shape[1] * right.shape[1]
    if cells <= min(lanes * right.shape[1], MOST_TABULATED):  # one table of products then serves every lane
        sums = weights @ (left[:, :, None] * right[:, None, :]).reshape(n, cells)
        return sums.reshape(a, b, left.shape[1], -1).swapaxes(1, 2).reshape(a * left.shape[1], -1)

    def of_row(weights: Array) -> Array:
        return left.T @ (weights.T[:, :, None] * right[:, None, :]).reshape(len(right), -1)

    return of_row(weights[0]) if len(weights) == 1 else jnp.concatenate(jax.lax.map(of_row, weights))
