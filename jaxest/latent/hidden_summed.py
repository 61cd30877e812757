"""A hidden Markov model whose emission is linear in its statistics, and whose chain has no covariates.

Each state has a row of statistics: the mixture's, then how often a sequence opens in it, then its moves to each state.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from jaxest.data.rows import weighted_sum
from jaxest.data.sequences import EMITTED, OPENS, SEEN, WEIGHT
from jaxest.latent.arithmetic import floored_log
from jaxest.latent.chain import CHAIN, best_fit, coordinate_rows
from jaxest.latent.hidden import USUAL_COPIES, HiddenMarkov, weighted
from jaxest.latent.recursions import Smoothed, Terms
from jaxest.models.likelihood import SummedLikelihood
from jaxest.numerics.trees import Array, Params, pytree


@pytree
class SummedHiddenMarkov(HiddenMarkov, SummedLikelihood):
    @property
    def has_gaps(self) -> bool:  # type: ignore[override]
        return self.mixture.has_gaps

    @property
    def numerical_slots(self) -> list[str]:
        return self.mixture.numerical_slots

    def origins(self, params: Params) -> Array:
        return self.mixture.origins(self.emission_params(params))

    def natural(self, params: Params, origins: Array) -> Array:
        return _with_chain(self.mixture.natural(self.emission_params(params), origins), params)

    def natural_of_variance(self, params: Params, at: Params) -> Array:
        return _with_chain(self.mixture.natural_of_variance(*map(self.emission_params, (params, at))), params)

    def collapsed(self, params: Params) -> Array:
        return self.mixture.collapsed(self.emission_params(params))

    def needs_centring(self, statistics: Array, natural: Array) -> Array:
        return self.mixture.needs_centring(self._split(statistics)[0], self._split(natural)[0])

    def e_step(self, params: Params, chunk: Any, weights: Array) -> tuple[Array, Array]:
        emission = self.emission_params(params)

        def of_piece(rows: Any, smoothed: Smoothed) -> tuple[Array, Array]:
            emitted = self.mixture.statistics_given(emission, rows[EMITTED], _members(rows, smoothed))
            return weighted_sum(smoothed.logliks, rows[WEIGHT]), _with_counts(emitted, rows, smoothed)

        return self.sweep(params).summed(of_piece, weighted(chunk, weights))

    def m_step(self, statistics: Array, origins: Array, held: Params) -> Params:
        emitted, counts = self._split(statistics)
        slots = self.mixture.m_step(emitted, origins, held)
        return {name: slots[name] for name in slots if name != "weights"} | self._chain(counts, self.space.fixed | held)

    def maximise(self, statistics: Array, theta: Array, of_mixture: Callable[[Array, Array], Array]) -> Array:
        """The M step with any priors, from the mixture's: a function of its statistics and coordinates."""
        (emitted, counts), n = self._split(statistics), len(coordinate_rows(self.space))
        chain = self.space.unconstrain(self._chain(counts, self.space.constrain(theta)))[:n]
        return jnp.concatenate([chain, self.emission_part(of_mixture(emitted, jnp.pad(theta[n:], (self.k - 1, 0))))])

    def statistics_variance(self, params: Params, chunk: Any, weights: Array) -> Array:
        """How the expected statistics move when their coefficients do, plus what is unknown given the states."""
        emission, chunk, sweep = self.emission_params(params), weighted(chunk, weights), self.sweep(params)

        def tilted(tilt: Array, rows: Any) -> Terms:
            terms, (emitted, chain) = self.terms(params, rows), self._split(tilt)
            own = self.mixture.moments(emission, rows[EMITTED], jnp.zeros_like(terms.scores))[0]
            shift = jnp.einsum("kf,kfn->kn", emitted, own) * rows[SEEN] + chain["initial"][:, None] * rows[OPENS]
            return terms._replace(scores=terms.scores + shift, moves=terms.moves + chain["transition"])

        def of_piece(rows: Any, smoothed: Smoothed) -> tuple[Array, Array]:
            own, within = self.mixture.moments(emission, rows[EMITTED], members := _members(rows, smoothed))
            return _with_counts(jnp.einsum("kfn,kn->kf", own, members), rows, smoothed), within

        def expected(tilt: Array) -> tuple[Array, Array]:
            return replace(sweep, terms=lambda rows: tilted(tilt, rows)).summed(of_piece, chunk)

        shape = jax.eval_shape(self.natural, params, self.origins(params)).shape
        size = int(np.prod(shape))
        turns = -(-size // (2 * USUAL_COPIES))
        together = -(-size // turns)
        along = jax.vmap(lambda v: jax.jvp(expected, (jnp.zeros(shape),), (v,), has_aux=True)[1:], out_axes=(0, None))
        between, within = jax.lax.map(along, jnp.eye(turns * together, size).reshape(turns, together, *shape))
        variance = between.reshape(-1, size)[:size]
        if not self.has_gaps:
            return variance
        return variance + block_diag(*jnp.pad(within[0], [(0, 0), (0, self.k + 1), (0, self.k + 1)]))

    def _split(self, table: Array) -> tuple[Array, Params]:
        first = table.shape[1] - self.k - 1
        return table[:, :first], {"initial": table[:, first], "transition": table[:, first + 1 :]}

    def _chain(self, counts: Params, current: Params) -> Params:
        free = [name for name in CHAIN if name in self.space.free]
        return {name: best_fit(self.space, name, counts[name], current.get(name, 1 / self.k)) for name in free}


def _members(rows: Any, smoothed: Smoothed) -> Array:
    return smoothed.states * (rows[WEIGHT] * rows[SEEN])


def _with_counts(emitted: Array, rows: Any, smoothed: Smoothed) -> Array:
    return jnp.column_stack([emitted, smoothed.states @ (rows[WEIGHT] * rows[OPENS]), smoothed.moves])


def _with_chain(emitted: Array, params: Params) -> Array:
    return jnp.column_stack([emitted, *(floored_log(params[name]) for name in CHAIN)])
