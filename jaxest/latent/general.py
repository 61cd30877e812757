"""A mixture of any likelihoods, alike or not, with weights that may depend on covariates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, total, weighted_sum
from jaxest.families.likelihood import FamilyLikelihood
from jaxest.latent.base import Latent, ruled_out
from jaxest.latent.spikes import well_populated
from jaxest.models.coefficients import Coefficients
from jaxest.models.likelihood import Likelihood
from jaxest.models.links import LINKS
from jaxest.models.space import Space
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params, pytree, static, take

GATE = "covariates of the weights"  # the key in a row
MOST_FEATURES = 64
# By how much a component's mean log-density exceeds the others' when it is 10 times as narrow, and when it is a point.
NARROW, POINT = 2.3, 20.0


@pytree
class Part:
    """One kind of component, `count` times over. Its own likelihood has nothing fixed, and only a joint prior."""

    likelihood: Likelihood
    count: int = static()
    prefix: str = static()  # of its slots' names; with one, they have no axis over components
    key: str | None = static()  # of its columns in a row, unless they are the row's own

    def rows(self, rows: Any) -> Any:
        return rows if self.key is None else rows[self.key]

    @property
    def family(self) -> Any:
        return self.likelihood.family if isinstance(self.likelihood, FamilyLikelihood) else None


@pytree
class GeneralMixture(Latent):
    space: Space
    parts: tuple[Part, ...]
    k: int = static()
    shared: tuple[str, ...] = static()
    exchangeable: bool = static()
    is_hard: bool = static(default=False)
    is_thorough: bool = static(default=False)  # whether an M step goes all the way, as the textbook's does

    def width(self, lanes: int = 1) -> int:
        return sum(part.count * part.likelihood.width(lanes) for part in self.parts)

    def for_method(self, method: str) -> Self:
        return replace(super().for_method(method), is_thorough=method in ("plain_em", "hard_em"))

    @property
    def is_opaque(self) -> bool:  # type: ignore[override]
        return any(part.likelihood.is_opaque for part in self.parts)

    @property
    def takes_lanes(self) -> bool:
        return all(part.likelihood.takes_lanes for part in self.parts)

    @property
    def is_small(self) -> bool:
        return super().is_small and all(part.likelihood.is_small for part in self.parts)

    def check_rows(self, columns: Any) -> None:
        for part in self.parts:
            part.likelihood.check_rows(part.rows(columns))

    @property
    def has_prior(self) -> bool:
        return super().has_prior or any(part.likelihood.has_prior for part in self.parts)

    @property
    def is_discrete(self) -> bool:
        return any(part.family is None or part.family.is_discrete for part in self.parts)

    @property
    def can_collapse(self) -> bool:
        return any(self._can_collapse(part) for part in self.parts)

    @property
    def fewest_rows(self) -> float:
        return max(self._fewest_rows(part) for part in self.parts)

    @property
    def sort_keys(self) -> list[str]:
        part = self.parts[0]
        own = [] if part.prefix else [slot for slot in part.likelihood.space.names if slot not in self.shared]
        return sorted(own, key=lambda slot: slot != "loc")

    def kinked(self) -> np.ndarray:
        return self.space.mask([p.prefix + slot for p in self.parts if p.family for slot in p.family.kinked_slots])

    def owners(self) -> np.ndarray:
        """For each coordinate, the component that it belongs to: k for the weights, and -1 if it is shared."""
        unlike = {p.prefix + slot: j for j, p in enumerate(self.parts) if p.prefix for slot in p.likelihood.space.names}
        whole = unlike | dict.fromkeys(self.shared, -1) | {"weights": self.k}
        return np.concatenate(
            [
                np.full(c.size, whole[name]) if name in whole else np.repeat(np.arange(self.k), c.size // self.k)
                for name, c, _ in self.space.blocks()
            ]
        )

    def log_prior(self, params: Params) -> Array:
        return super().log_prior(params) + self.components_prior(params)

    def components_prior(self, params: Params) -> Array:
        return self._each(params, {}, lambda own, p, _: own.log_prior(p)).sum()

    def log_weights(self, params: Params, row: Any) -> Array:
        if GATE not in row:
            return super().log_weights(params, row)
        eta = cast(Coefficients, self.space.constraints["weights"]).predictor(params["weights"], row[GATE]["x loc"])
        return LINKS["softmax"].forms(eta + row[GATE].get("offset loc", 0.0))["log "] + ruled_out(row, self.k)

    def log_joint(self, params: Params, row: Any) -> Array:
        return self.log_weights(params, row) + self._each(params, row, lambda own, p, row: own.log_density(p, row))

    def scores_by_component(self, params: Params, chunk: Any) -> Array:
        """`log_joint` as (k, rows)."""
        return jax.vmap(self.log_weights, (None, 0), 1)(params, chunk) + self.own_log_densities(params, chunk)

    def scores_and_base(self, params: Params, chunk: Any) -> tuple[Array, Array]:
        return self.scores_by_component(params, chunk), 0.0

    def sum_expected(self, at: Params, chunk: Any, weights: Array, evaluate: Callable[..., Any]) -> Any:
        """`evaluate(Q)` for the chunk's Q: a function of the parameters, which is the log-likelihood `at` these."""
        before = self.scores_by_component(at, chunk)
        logliks, members = self.share_out(before, weights)
        loglik = weighted_sum(logliks, weights)
        return evaluate(lambda p: loglik + weighted_sum(self.scores_by_component(p, chunk) - before, members).sum())

    def own_log_densities(self, params: Params, chunk: Any) -> Array:
        return self._each(params, chunk, lambda own, p, chunk: own.log_densities(p, chunk))

    def memberships(self, params: Params, chunk: Any, weights: Array = 1.0) -> tuple[Array, Array]:
        return self.share_out(self.scores_by_component(params, chunk), weights)

    def draw(self, params: Params, key: Array, row: Any) -> Array:
        which, key = jax.random.split(key)
        draws = self._each(params, row, lambda own, p, row: own.draw(p, key, row))
        return take(draws, jax.random.categorical(which, self.log_weights(params, row)))

    def means(self, params: Params, row: Any) -> Array:
        return self._each(params, row, lambda own, p, row: own.expected(p, row))

    def points(self, columns: Any) -> np.ndarray:
        part = self.parts[0]
        if part.family is None:
            return _as_points(jax.tree.leaves(part.rows(columns)))
        rows = part.rows(columns)
        with np.errstate(all="ignore"):
            features = part.family.features(rows)
        return with_covariates(features, [rows[key] for key in rows if key.startswith("x ")])

    def spikes(self, public: Params, data: Dataset) -> list[int]:
        if self.k == 1 or not self.can_collapse:
            return []
        sizes, excesses = self._sizes_and_excesses(public, data)
        found = []
        for j, part in enumerate(kind for kind in self.parts for _ in range(kind.count)):
            # A user's model may be of counts, for which a small and certain class is no fault.
            doubt = NARROW * part.likelihood.is_opaque
            is_tiny = sizes[j] < self._fewest_rows(part) and (not doubt or excesses[j] > doubt)
            is_narrow = excesses[j] > (NARROW + doubt if sizes[j] < well_populated(1) else POINT)
            found += [j] * bool(self._can_collapse(part) and (is_tiny or is_narrow))
        return found

    def narrowest(self, public: Params, data: Dataset) -> int:
        return int(np.nan_to_num(self._sizes_and_excesses(public, data)[1], nan=np.inf).argmax())

    def _sizes_and_excesses(self, public: Params, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        counts, logliks = map(np.asarray, _by_component(self, public, data.to_rows()))
        with np.errstate(all="ignore"):
            excesses = logliks / counts - (logliks.sum() - logliks) / (counts.sum() - counts)
        return counts * max(1.0, len(data) / data.n_obs), excesses

    def _own_slots(self, part: Part) -> list[str]:
        names = part.likelihood.space.names
        return [slot for slot in names if part.prefix + slot in self.space.free and slot not in self.shared]

    def _can_collapse(self, part: Part) -> bool:
        own = self._own_slots(part)
        return bool(own) if part.family is None else part.family.can_collapse(own)

    def _fewest_rows(self, part: Part) -> float:
        constraints = part.likelihood.space.constraints
        return sum(constraints[slot].size for slot in self._own_slots(part)) + 0.5

    def _each(self, params: Params, rows: Any, function: Callable[[Likelihood, Params, Any], Any]) -> Any:
        """`function(likelihood, params, rows)` of every component, stacked."""
        results = []
        for part in self.parts:
            own = {slot: params[part.prefix + slot] for slot in part.likelihood.space.names}
            whole = own if part.prefix else {slot: own[slot] for slot in self.shared}
            stacked = {slot: value for slot, value in own.items() if slot not in whole}

            def of_one(stacked: Params, part: Part = part, whole: Params = whole) -> Any:
                return function(part.likelihood, whole | stacked, rows and part.rows(rows))

            if part.likelihood.takes_lanes:
                results.append(jax.vmap(of_one, axis_size=part.count)(stacked))
            else:
                results += [take(of_one(take(stacked, j)), None) for j in range(part.count)]
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *results)


def _as_points(columns: list[np.ndarray]) -> np.ndarray:
    cells = np.column_stack([np.reshape(column, (len(column), -1)) for column in columns]).astype(float)
    return np.nan_to_num(cells[:, :MOST_FEATURES], posinf=0.0, neginf=0.0)


def with_covariates(features: np.ndarray, covariates: list[np.ndarray]) -> np.ndarray:
    """The response is repeated, so that it counts for about as much as the covariates do."""
    return _as_points([features] * min(sum(x.shape[1] for x in covariates) or 1, 8) + covariates)


@host_jit
def _by_component(model: GeneralMixture, public: Params, rows: Rows) -> tuple[Array, Array]:
    """Each component's count of rows, and the sum of its own log-densities over them."""
    params = model.space.from_public(public)

    def of_chunk(chunk: Any, weights: Array) -> tuple[Array, Array]:
        members = model.memberships(params, chunk, weights)[1]
        return members.sum(axis=1), weighted_sum(model.own_log_densities(params, chunk), members)

    return total(of_chunk, rows, model.width())
