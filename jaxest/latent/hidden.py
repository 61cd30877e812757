"""A hidden Markov model's likelihood: a mixture of emissions whose memberships come from the forward-backward passes.

A row of a chunk is a track of whole sequences. The mixture has weights of its own, which are always given as 1.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, total, weighted_sum
from jaxest.data.sequences import EMITTED, GOES_ON, OPENS, SEEN, WEIGHT, Sequences, in_step_order
from jaxest.errors import ModelError
from jaxest.latent.arithmetic import LIKELIEST, LOGS, SCALED, Arithmetic
from jaxest.latent.base import LABEL, Latent, responsibilities
from jaxest.latent.chain import CHAIN, coordinate_rows, log_probabilities, permuted_chain
from jaxest.latent.paths import draw_states
from jaxest.latent.recursions import Smoothed, Sweep, Terms
from jaxest.models.space import Space
from jaxest.numerics.precision import host_jit
from jaxest.numerics.special import LOG_ZERO
from jaxest.numerics.trees import Array, Params, power_of_two, pytree, static, take

AT_ONCE = 2**20  # steps, times states, times starts or tangents
USUAL_COPIES, FEWEST_STEPS = 32, 512
TWINS = 0.02  # the most by which their shares of any observation differ
USUAL_TRACK = 256  # steps; a longer one is taken in pieces


@pytree
class HiddenMarkov(Latent):
    """With a numerical M step. `SummedHiddenMarkov` has the formulas."""

    space: Space  # the chain's parameters, and then the mixture's but for its weights
    mixture: Any
    k: int = static()
    exchangeable: bool = static()
    needs_logs: bool = static()
    is_lone: Array = False  # whether the data are one sequence
    is_hard: bool = static(default=False)
    is_forward: bool = static(default=False)  # whether the emission is differentiated in forward mode
    sequential = True
    membership_names = CHAIN

    @property
    def shared(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.mixture.shared

    @property
    def is_opaque(self) -> bool:  # type: ignore[override]
        return self.mixture.is_opaque

    @property
    def is_thorough(self) -> bool:
        return self.mixture.is_thorough

    @property
    def is_small(self) -> bool:
        return self.space.is_small and self.mixture.is_small

    @property
    def takes_lanes(self) -> bool:
        return self.mixture.takes_lanes

    @property
    def has_prior(self) -> bool:
        return super().has_prior or self.mixture.has_prior

    @property
    def blur(self) -> float:
        return self.mixture.blur

    @property
    def fewest_rows(self) -> float:
        return self.mixture.fewest_rows

    @property
    def can_collapse(self) -> bool:
        return self.mixture.can_collapse

    @property
    def is_discrete(self) -> bool:
        return self.mixture.is_discrete

    @property
    def sort_keys(self) -> list[str]:
        return self.mixture.sort_keys

    def width(self, lanes: int = 1) -> int:
        return USUAL_TRACK * (8 * lanes * self.k + self.mixture.width(lanes))

    def for_method(self, method: str) -> Self:
        return replace(super().for_method(method), mixture=replace(self.mixture.for_method(method), is_hard=False))

    def centred(self) -> Self:
        mixture = self.mixture.centred()
        is_same = mixture is self.mixture and self.is_forward == self.is_opaque
        return self if is_same else replace(self, mixture=mixture, is_forward=self.is_opaque)

    # Parameters

    def emission_params(self, params: Params) -> Params:
        return {name: value for name, value in params.items() if name not in CHAIN} | {"weights": np.ones(self.k)}

    def emission_part(self, coordinates: Array) -> Array:
        """Of something that has an entry for each of the mixture's coordinates."""
        return coordinates[..., self.k - 1 :]

    def log_prior(self, params: Params) -> Array:
        return self.space.log_prior(params) + self.mixture.components_prior(self.emission_params(params))

    def check_rows(self, columns: Any) -> None:
        self.mixture.check_rows(columns[EMITTED])

    def kinked(self) -> np.ndarray:
        return np.r_[np.zeros(len(coordinate_rows(self.space)), bool), self.emission_part(self.mixture.kinked())]

    def owners(self) -> np.ndarray:
        return np.r_[self.k + coordinate_rows(self.space), self.emission_part(self.mixture.owners())]

    def permuted(self, public: Params, order: Array, xp: Any = np) -> Params:
        return public | {slot: public[slot][order] for slot in self.sort_keys} | permuted_chain(public, order, xp)

    def corners(self, theta: np.ndarray) -> np.ndarray:
        if not self._starts_in_a_corner:
            return super().corners(theta)
        states, is_own = np.eye(self.k)[self.space.constraints["initial"].scalars()], self.space.mask(["initial"])
        return np.array([np.where(is_own, self.space.guess({"initial": state}), theta) for state in states])

    def corner_gains(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        # From an even start, the first state's probabilities are in proportion to the likelihood given each.
        public = self.space.values_at(theta)
        openings = np.asarray(_counts(self, public | {"initial": np.full(self.k, 1 / self.k)}, rows))[1]
        each = np.array([self.space.values_at(corner)["initial"] for corner in self.corners(theta)])
        return openings.sum() * np.log(each @ openings / (public["initial"] @ openings))

    def in_corner(self, public: Params) -> Params:
        if not self._starts_in_a_corner:
            return public
        own, value = self.space.constraints["initial"], public["initial"]
        return (
            public | {"initial": own.nearest_edge(value)} if own.may_be_at_edge(value)[own.scalars()].all() else public
        )

    @property
    def _starts_in_a_corner(self) -> bool:
        """One sequence's likelihood is linear in `initial`."""
        is_plain = "initial" in self.space.free and len(self.space.constraints["initial"].shape) == 1
        return bool(self.is_lone) and is_plain and "initial" not in self.space.with_prior

    # Sums over tracks

    def terms(self, params: Params, rows: Any) -> Terms:
        scores, base = self.mixture.scores_and_base(self.emission_params(params), rows[EMITTED])
        initial = log_probabilities(self.space, "initial", params, rows).reshape(self.k, -1)
        is_seen = rows[SEEN] > 0
        scores = jnp.where(is_seen, jnp.where(scores < LOG_ZERO, LOG_ZERO, scores), 0.0)
        scores += jnp.where(rows[OPENS] > 0, initial, 0.0)
        moves = log_probabilities(self.space, "transition", params, rows)
        return Terms(scores, moves, rows[GOES_ON] > 0, rows[WEIGHT], jnp.where(is_seen, base, 0.0))

    def sweep(self, params: Params, arithmetic: Arithmetic | None = None, copies: int = USUAL_COPIES) -> Sweep:
        """By default in the quickest arithmetic that is exact wherever a solver may end."""
        arithmetic = LIKELIEST if self.is_hard else arithmetic or (LOGS if self.needs_logs else SCALED)
        at_once = power_of_two(max(AT_ONCE / self.k / max(copies, USUAL_COPIES), FEWEST_STEPS))
        return Sweep(arithmetic, self.k, at_once, partial(self.terms, params))

    def chunk_loglik(self, params: Params, chunk: Any, weights: Array) -> Array:
        return _chunk_loglik(self, params, weighted(chunk, weights))

    def log_densities(self, params: Params, chunk: Any) -> Array:
        """Of each step given those before it, as (tracks, steps)."""
        return self.sweep(params, LOGS).by_step(lambda _, smoothed: smoothed.logliks, chunk)

    def log_density(self, params: Params, row: Any) -> Array:
        """Of one track."""
        return self.chunk_loglik(params, take(row, None), jnp.ones(1))

    def scores(self, theta: Array, along: Array, chunk: Any) -> Array:
        """As (tracks, steps, columns)."""
        return super().scores(theta, along, chunk).swapaxes(1, 2)

    def sum_expected(
        self, at: Params, chunk: Any, weights: Array, evaluate: Callable[..., Any], arithmetic: Arithmetic | None = None
    ) -> Any:
        def of_piece(rows: Any, smoothed: Smoothed) -> Any:
            before, loglik = self.terms(at, rows), weighted_sum(smoothed.logliks, rows[WEIGHT])

            def expected(params: Params) -> Array:
                terms = self.terms(params, rows)
                of_states = jnp.sum((terms.scores - before.scores) * smoothed.states, axis=0) + terms.base - before.base
                return loglik + of_states @ terms.weights + jnp.sum((terms.moves - before.moves) * smoothed.moves)

            return evaluate(expected)

        return self.sweep(at, arithmetic, self.space.size).summed(of_piece, weighted(chunk, weights))

    # Steps on the host

    def arranged(self, data: Dataset) -> Sequences:
        return data if isinstance(data, Sequences) else Sequences(data.columns, data.counts, data.kept)

    def in_row_order(self, values: Any, rows: Rows) -> Any:
        return in_step_order(values, rows)

    def points(self, columns: Any) -> np.ndarray:
        return self.mixture.points(columns[EMITTED])

    def spikes(self, public: Params, data: Dataset) -> list[int]:
        return self.mixture.spikes(*self._as_mixture(public, data)) if self.can_collapse else []

    def narrowest(self, public: Params, data: Dataset) -> int:
        return self.mixture.narrowest(*self._as_mixture(public, data))

    def has_twins(self, public: Params, data: Dataset) -> bool:
        """Whether two states emit all but alike."""
        rows = self.arranged(data).emitted.glance().to_rows()
        shares = responsibilities(self.mixture, self.emission_params(public), rows).T
        return any(np.abs(a - b).max() < TWINS for a, b in combinations(shares, 2))

    def _as_mixture(self, public: Params, data: Dataset) -> tuple[Params, Dataset]:
        """With each state's share of the observations as its weight."""
        sequences = self.arranged(data)
        sizes = np.asarray(_counts(self, public, sequences.to_rows()))[0]
        shares = sizes / sizes.sum() if np.isfinite(sizes).all() else np.full(self.k, 1 / self.k)
        return self.emission_params(public) | {"weights": shares}, sequences.emitted

    # One step alone

    def log_joint(self, params: Params, row: Any) -> Array:
        """As if every state were as likely, which is enough to match one fit's states with another's."""
        return jnp.where(row[SEEN] > 0, self.mixture.log_joint(self.emission_params(params), row[EMITTED]), 0.0)

    def memberships(self, params: Params, chunk: Any, weights: Array = 1.0) -> tuple[Array, Array]:
        return self.share_out(jax.vmap(self.log_joint, (None, 0), 1)(params, chunk), weights)

    def with_hidden(self, public: Params, key: Array, columns: Any, first: int = 0) -> Any:
        return columns if LABEL in columns else columns | {LABEL: draw_states(self, public, key, columns, first)}

    def draw(self, params: Params, key: Array, row: Any) -> Array:
        if LABEL not in row:
            raise ModelError("An HMM's steps depend on each other, so they cannot be drawn one at a time, or lazily.")
        return self.mixture.draw(self.emission_params(params), key, row[EMITTED] | {LABEL: row[LABEL]})

    def means(self, params: Params, row: Any) -> Array:
        return self.mixture.means(self.emission_params(params), row[EMITTED])


def weighted(chunk: Any, weights: Array) -> Any:
    """With the tracks' weights in those of their steps."""
    return chunk | {WEIGHT: chunk[WEIGHT] * weights[:, None]}


@jax.custom_jvp
def _chunk_loglik(model: HiddenMarkov, params: Params, chunk: Any) -> Array:
    return model.sweep(params, LOGS).summed(lambda rows, smoothed: weighted_sum(smoothed.logliks, rows[WEIGHT]), chunk)


@partial(_chunk_loglik.defjvp, symbolic_zeros=True)
def _by_fishers_identity(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The gradient is that of EM's Q, so reverse mode never goes through the loops, and stores none of them."""
    model, params, chunk = primals
    moving = {name: t for name, t in tangents[1].items() if not isinstance(t, jax.custom_derivatives.SymbolicZero)}

    def value_and_gradient(expected: Callable[[Params], Array]) -> tuple[Array, Params]:
        differentiate = jax.jacfwd if model.is_forward else jax.grad
        return expected(params), differentiate(lambda own: expected(params | own))({n: params[n] for n in moving})

    value, gradient = model.sum_expected(params, chunk, jnp.ones(len(chunk[WEIGHT])), value_and_gradient, LOGS)
    return value, sum((jnp.sum(gradient[name] * moving[name]) for name in moving), jnp.zeros(()))


@host_jit
def _counts(model: HiddenMarkov, public: Params, rows: Rows) -> Array:
    """For each state: its observations, and the sequences that open in it."""
    sweep = model.sweep(model.space.from_public(public))

    def of_piece(steps: Any, smoothed: Smoothed) -> Array:
        return (jnp.stack([steps[SEEN], steps[OPENS]]) * steps[WEIGHT]) @ smoothed.states.T

    return total(lambda chunk, weights: sweep.summed(of_piece, weighted(chunk, weights)), rows, model.width())
