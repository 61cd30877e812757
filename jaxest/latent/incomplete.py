"""A mixture of vectors whose missing cells are integrated out.

Each component completes a row in its own way, so the statistics are always about its own location.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, total, weighted_sum
from jaxest.families.gaps import Completed
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.latent.spikes import find_spikes
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params, pytree, static, to_host


@pytree
class IncompleteMixtureLikelihood(MixtureLikelihood):
    family: Any  # a MultivariateNormal that is ready for the gaps
    is_centred: bool = static(default=True)
    has_gaps = True

    def width(self, lanes: int = 1) -> int:
        return lanes * self.k * self.family.gaps.width

    def memberships(self, params: Params, chunk: Any, weights: Array = 1.0) -> tuple[Array, Array]:
        return self._complete(params, chunk, weights)[1:]

    def scores_and_base(self, params: Params, chunk: Any) -> tuple[Array, Array]:
        return self._scores(params, chunk, self._rows(params, chunk)), 0.0

    def statistics_given(self, params: Params, chunk: Any, memberships: Array) -> Array:
        return jax.vmap(self.family.expected_sums)(self._rows(params, chunk), memberships)

    def moments(self, params: Params, chunk: Any, memberships: Array) -> tuple[Array, Array]:
        return jax.vmap(self.family.moments)(self.components(params), self._rows(params, chunk), memberships)

    def e_step(self, params: Params, chunk: Any, weights: Array) -> tuple[Array, Array]:
        rows, logliks, memberships = self._complete(params, chunk, weights)
        return weighted_sum(logliks, weights), jax.vmap(self.family.expected_sums)(rows, memberships)

    def statistics_variance(self, params: Params, chunk: Any, weights: Array) -> Array:
        rows, _, responsibilities = self._complete(params, chunk, 1.0)
        memberships = responsibilities * weights
        means, within = jax.vmap(self.family.moments)(self.components(params), rows, memberships)
        squares = within + (means * memberships[:, None]) @ means.mT
        flat = (means * (responsibilities * jnp.sqrt(weights))[:, None]).reshape(-1, len(weights))
        return block_diag(*squares) - flat @ flat.T

    def natural_of_variance(self, params: Params, at: Params) -> Array:
        natural = jax.vmap(self.family.natural_of_moments)(self.components(params), self.components(at))
        return natural.at[:, 0].add(jnp.log(params["weights"]))

    def spikes(self, public: Params, data: Dataset) -> list[int]:
        """A large component can be thin by chance too, in a direction that few of its rows are seen in."""
        if (spikes := super().spikes(public, data)) or "cov" not in set(self.space.free) - set(self.shared):
            return spikes
        components, fewest = self._each_component(public), np.full(self.k, self.fewest_rows)
        if self.k == 1 or not find_spikes(self.family, components, fewest, data):
            return []
        sizes, hidden = to_host(_sizes_and_hidden(self, public, data.to_rows()))
        unseen = np.linalg.eigvals(np.linalg.solve(public["cov"], hidden)).real.max(axis=1)
        seen = (sizes - unseen) * max(len(data) / data.n_obs, 1)
        return find_spikes(self.family, components, np.maximum(seen, fewest), data)

    def _complete(self, params: Params, chunk: Any, weights: Array) -> tuple[Completed, Array, Array]:
        """The rows as each component completes them, and what `memberships` gives."""
        rows = self._rows(params, chunk)
        return rows, *self.share_out(self._scores(params, chunk, rows), weights)

    def _rows(self, params: Params, chunk: Any) -> Completed:
        return jax.vmap(self.family.complete, (0, None))(self.components(params), chunk["y"])

    def _scores(self, params: Params, chunk: Any, rows: Completed) -> Array:
        return jax.vmap(self.log_weights, (None, 0), 1)(params, chunk) + rows.log_density


@host_jit
def _sizes_and_hidden(model: IncompleteMixtureLikelihood, public: Params, rows: Rows) -> tuple[Array, Array]:
    params = model.space.from_public(public)

    def of_chunk(chunk: Any, weights: Array) -> tuple[Array, Array]:
        completed, _, memberships = model._complete(params, chunk, weights)
        return memberships.sum(axis=1), jax.vmap(model.family.hidden_scatter)(completed, memberships)

    return total(of_chunk, rows, model.width())
