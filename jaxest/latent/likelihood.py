"""A mixture's E and M steps, as pure functions of one start.

The log-density of every component is linear in the same statistics T(x). So the scores of all
components are `natural @ T` and the new statistics are `responsibilities @ T.T`; under `vmap` the
starts become more rows of those two products, and share one T.

Expanding the square about one origin cancels when a component lies many of its own widths away.
`centred()` takes each component's statistics about its own location, at k times the cost of T.
"""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, in_blocks, rows_last, weighted_sum
from jaxest.families.independent_answers import unanswered_coordinates
from jaxest.families.linear_normal import LinearNormal
from jaxest.families.summed import SummedFamily
from jaxest.latent.base import LABEL, Latent, responsibilities, ruled_out
from jaxest.latent.general import with_covariates
from jaxest.latent.spikes import find_spikes
from jaxest.models.likelihood import SummedLikelihood
from jaxest.models.space import Space
from jaxest.numerics.trees import Array, Params, pytree, static

# Terms this large in a log-density of order 1 leave it ten digits.
LARGEST_TERMS = 1e6


@pytree
class MixtureLikelihood(Latent, SummedLikelihood):
    space: Space
    family: SummedFamily
    center: Array
    k: int = static()
    shared: tuple[str, ...] = static()
    exchangeable: bool = static()
    is_centred: bool = static(default=False)
    is_hard: bool = static(default=False)

    def width(self, lanes: int = 1) -> int:
        d = self.center.size
        return lanes * self.k * (2 * d + 1) if self.is_centred else lanes * self.k + self.family.n_statistics(d)

    @property
    def numerical_slots(self) -> list[str]:
        return [slot for slot in self.space.free if slot in self.family.rough_slots(self.shared)]

    @property
    def blur(self) -> float:
        return 3e-9 * isinstance(self.family, LinearNormal)  # sums of products keep half the covariates' digits

    @property
    def fewest_rows(self) -> float:
        return self.family.fewest_rows(self.center.size)

    @property
    def can_collapse(self) -> bool:
        return self.family.can_collapse(self.space.free)

    @property
    def is_discrete(self) -> bool:
        return self.family.is_discrete

    @property
    def sort_keys(self) -> list[str]:
        return [slot for slot in self.family.slots if slot not in self.shared]

    def centred(self) -> Self:
        return self if self.is_centred or not self.family.has_origin else replace(self, is_centred=True)

    def components(self, params: Params) -> Params:
        """Every slot with a leading axis k."""
        return {
            slot: jnp.broadcast_to(params[slot], (self.k, *params[slot].shape)) if slot in self.shared else params[slot]
            for slot in self.family.slots
        }

    def origins(self, params: Params) -> Array:
        if self.is_centred:
            return jax.vmap(self.family.origin_of)(self.components(params))
        return jnp.broadcast_to(self.center, (self.k, *self.center.shape))

    def natural(self, params: Params, origins: Array) -> Array:
        natural = jax.vmap(self.family.natural)(self.components(params), origins)
        return jnp.concatenate([natural[:, :1] + jnp.log(params["weights"])[:, None], natural[:, 1:]], axis=1)

    def log_joint(self, params: Params, row: Any) -> Array:
        return self.log_weights(params, row) + jax.vmap(self.family.log_density, (0, None))(
            self.components(params), row
        )

    def draw(self, params: Params, key: Array, row: Any) -> Array:
        which, key = jax.random.split(key)
        label = jax.random.categorical(which, self.log_weights(params, row))
        return self.family.draw({slot: value[label] for slot, value in self.components(params).items()}, key, row)

    def means(self, params: Params, row: Any) -> Array:
        return jax.vmap(self.family.expected, (0, None))(self.components(params), row)

    def scores_and_base(self, params: Params, chunk: Any) -> tuple[Array, Array]:
        """Their sum is `log_joint` as (k, rows). The base is the same for every component."""
        if self.is_centred:
            return jax.vmap(self.log_joint, (None, 0), 1)(params, chunk), 0.0
        rows = rows_last(chunk)
        scores = self.natural(params, self.origins(params)) @ self.family.statistics(rows, self.center)
        return scores + ruled_out(rows, self.k) if LABEL in rows else scores, self.family.log_base(rows)

    def memberships(self, params: Params, chunk: Any, weights: Array = 1.0) -> tuple[Array, Array]:
        scores, base = self.scores_and_base(params, chunk)
        logliks, memberships = self.share_out(scores, weights)
        return logliks + base, memberships

    def points(self, columns: Any) -> np.ndarray:
        features = np.asarray(self.family.features(columns))
        return (
            with_covariates(features, [columns["x loc"]]) if "x loc" in columns else features.reshape(len(features), -1)
        )

    def summed_statistics(self, chunk: Any, origins: Array, memberships: Array) -> Array:
        if self.is_centred:
            return jax.vmap(self.family.summed_statistics, (None, 0, 0))(rows_last(chunk), origins, memberships)
        return memberships @ self.family.statistics(rows_last(chunk), self.center).T

    def statistics_given(self, params: Params, chunk: Any, memberships: Array) -> Array:
        return self.summed_statistics(chunk, self.origins(params), memberships)

    def moments(self, params: Params, chunk: Any, memberships: Array) -> tuple[Array, Array]:
        """Given its component: each row's expected statistics as (k, statistics, rows), and their summed covariance."""
        return jax.vmap(self.family.statistics, (None, 0))(rows_last(chunk), self.origins(params)), jnp.zeros(())

    def e_step(self, params: Params, chunk: Any, weights: Array) -> tuple[Array, Array]:
        logliks, memberships = self.memberships(params, chunk, weights)
        return weighted_sum(logliks, weights), self.statistics_given(params, chunk, memberships)

    def m_step(self, statistics: Array, origins: Array, held: Params) -> Params:
        held = self.space.from_public(self.space.fixed) | held
        slots = self.family.estimate_components(held, statistics, origins, self.shared)
        weights = held.get("weights", statistics[:, 0] / statistics[:, 0].sum())
        return {"weights": weights} | {slot: v[0] if slot in self.shared else v for slot, v in slots.items()}

    def statistics_variance(self, params: Params, chunk: Any, weights: Array) -> Array:
        responsibilities = self.memberships(params, chunk)[1]
        own = self.moments(params, chunk, responsibilities)[0]
        expected = own * (responsibilities * jnp.sqrt(weights))[:, None]
        squares = jnp.einsum("kfn,kgn->kfg", expected, own * jnp.sqrt(weights))
        flat = expected.reshape(-1, expected.shape[-1])
        blocks = squares[:, :, None, :] * jnp.eye(self.k)[:, None, :, None]
        return blocks.reshape(len(flat), len(flat)) - flat @ flat.T

    def collapsed(self, params: Params) -> Array:
        return self.can_collapse and self.family.collapsed(self.components(params))

    def needs_centring(self, statistics: Array, natural: Array) -> Array:
        if self.centred() is self:
            return False
        return ~jnp.all(jnp.sum(jnp.abs(statistics * natural), axis=1) <= LARGEST_TERMS * statistics[:, 0])

    def spikes(self, public: Params, data: Dataset) -> list[int]:
        if self.k == 1 or not self.family.can_collapse([slot for slot in self.space.free if slot not in self.shared]):
            return []
        is_estimated = "weights" in self.space.free
        shares = public["weights"] if is_estimated else self._shares(public, data)
        # Counts below 1, such as proportions, still stand for rows that are there.
        return find_spikes(self.family, self._each_component(public), shares * max(data.n_obs, len(data)), data)

    def unanswered(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return unanswered_coordinates(self, theta, rows)

    def narrowest(self, public: Params, data: Dataset) -> int:
        if not self.can_collapse:
            return int(np.argmin(public["weights"]))
        return int(np.argmin([np.linalg.slogdet(self.family.spread(c))[1] for c in self._each_component(public)]))

    def _each_component(self, public: Params) -> list[Params]:
        slots = self.family.slots
        return [{s: public[s] if s in self.shared else public[s][j] for s in slots} for j in range(self.k)]

    def _shares(self, public: Params, data: Dataset) -> Array:
        blocks = (block for _, block in in_blocks(data.to_rows()))
        return sum(np.asarray(b.weights)[: b.used] @ responsibilities(self, public, b) for b in blocks) / data.n_obs
