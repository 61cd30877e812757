"""A mixture of vectors whose missing cells are integrated out.

Each component completes a row in its own way, so the statistics are always about its own location.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag

from jaxest.data.rows import weighted_sum
from jaxest.families.gaps import Completed
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.numerics.trees import Array, Params, pytree, static


@pytree
class IncompleteMixtureLikelihood(MixtureLikelihood):
    family: Any  # a MultivariateNormal that is ready for the gaps
    is_centred: bool = static(default=True)
    has_gaps = True

    def width(self, lanes: int = 1) -> int:
        return lanes * self.k * self.family.gaps.width

    def memberships(self, params: Params, chunk: Any, weights: Array = 1.0) -> tuple[Array, Array]:
        return self._complete(params, chunk, weights)[1:]

    def e_step(self, params: Params, chunk: Any, weights: Array) -> tuple[Array, Array]:
        rows, logliks, memberships = self._complete(params, chunk, weights)
        return weighted_sum(logliks, weights), jax.vmap(self.family.expected_sums)(rows, memberships)

    def statistics_variance(self, params: Params, chunk: Any, weights: Array) -> Array:
        rows, _, responsibilities = self._complete(params, chunk, 1.0)
        memberships = responsibilities * weights
        means, within = jax.vmap(self.family.moments)(rows, memberships)
        squares = within + (means * memberships[:, None]) @ means.mT
        flat = (means * (responsibilities * jnp.sqrt(weights))[:, None]).reshape(-1, len(weights))
        return block_diag(*squares) - flat @ flat.T

    def _complete(self, params: Params, chunk: Any, weights: Array) -> tuple[Completed, Array, Array]:
        """The rows as each component completes them, and what `memberships` gives."""
        rows = jax.vmap(self.family.complete, (0, None))(self.components(params), chunk["y"])
        log_weights = jax.vmap(self.log_weights, (None, 0), 1)(params, chunk)
        return rows, *self.share_out(log_weights + rows.log_density, weights)
