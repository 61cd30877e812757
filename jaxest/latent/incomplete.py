"""A mixture of vectors whose missing cells are integrated out.

Each component completes a row in its own way, so the statistics are always about its own location.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from jaxest.data.rows import weighted_sum
from jaxest.families.gaps import Completed
from jaxest.families.multivariate_normal import MultivariateNormal
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.trees import Array, Params, pytree, static


@pytree
class IncompleteMixtureLikelihood(MixtureLikelihood):
    family: Any  # a MultivariateNormal that is ready for the gaps
    is_centred: bool = static(default=True)
    has_gaps = True

    def width(self, lanes: int = 1) -> int:
        return lanes * self.k * self.family.gaps.width

    def log_joint(self, params: Params, row: Any) -> Array:
        if "log densities" in row:
            return jnp.log(params["weights"]) + row["log densities"]
        return super().log_joint(params, row)

    def expected(self, params: Params, row: Any) -> Array:
        mean = super().expected(params, row)
        return jnp.where(jnp.isnan(row["y"]), mean, row["y"]) if "y" in row else mean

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
        return rows, *super().memberships(params, chunk | {"log densities": rows.log_density.T}, weights)


def for_new_rows(likelihood: Likelihood, columns: Any, *, even_if_whole: bool = False) -> Likelihood:
    """The same model, made ready for the gaps in these rows."""

    def takes_gaps(node: Any) -> bool:
        return isinstance(node, MultivariateNormal)

    # The space is left out, since a normal there is a prior.
    parts = {name: part for name, part in vars(likelihood).items() if name != "space"}
    if not any(map(takes_gaps, jax.tree.leaves(parts, takes_gaps))):
        return likelihood
    # Unlike components each have their own copy of the response.
    y = next((own["y"] for own in [columns, *columns.values()] if isinstance(own, dict) and "y" in own), None)
    if y is None or not (even_if_whole or np.isnan(y).any()):
        return likelihood
    ready = jax.tree.map(lambda n: n.for_gaps(y) if takes_gaps(n) else n, parts, is_leaf=takes_gaps)
    if type(likelihood) is MixtureLikelihood:
        return IncompleteMixtureLikelihood(space=likelihood.space, **ready | {"is_centred": True})
    return replace(likelihood, **ready)  # type: ignore[type-var]
