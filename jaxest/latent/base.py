"""What every mixture's likelihood has, whether its M step is a formula or a search."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, each_row, unpadded
from jaxest.models.coefficients import Coefficients
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params

LABEL = "known component"  # the key in a row; NaN where it is not known


class Latent(Likelihood):
    k: int
    shared: tuple[str, ...]
    exchangeable: bool  # whether components are reported in sorted order
    is_hard: bool  # gives each row wholly to its likeliest component
    latent = True
    membership_names: ClassVar[tuple[str, ...]] = ("weights",)  # the parameters that belong to no one component

    @abstractmethod
    def log_joint(self, params: Params, row: Any) -> Array:
        """The log of each component's weight times its density at one row."""

    @abstractmethod
    def memberships(self, params: Params, chunk: Any, weights: Array = 1.0) -> tuple[Array, Array]:
        """Each row's log-likelihood, and the responsibilities times `weights` as (k, rows)."""

    @abstractmethod
    def means(self, params: Params, row: Any) -> Array:
        """Each component's expected response in one row."""

    @abstractmethod
    def points(self, columns: Any) -> np.ndarray:
        """On the host: the rows as points, of which near ones are likely to share a component."""

    @property
    @abstractmethod
    def fewest_rows(self) -> float:
        """That a component needs to be fitted."""

    @property
    @abstractmethod
    def can_collapse(self) -> bool: ...

    @property
    @abstractmethod
    def is_discrete(self) -> bool: ...

    @property
    @abstractmethod
    def sort_keys(self) -> list[str]:
        """The slots that have a value for each component, the location first."""

    @abstractmethod
    def narrowest(self, public: Params, data: Dataset) -> int: ...

    def components_prior(self, params: Params) -> Array:
        """The part of the log prior that the components hold, and the space does not."""
        return 0.0

    def hidden_odds(self) -> np.ndarray:
        regressed = [name for name, constraint, _ in self.space.blocks() if isinstance(constraint, Coefficients)]
        return self.space.mask(set(regressed) & set(self.membership_names))

    def for_method(self, method: str) -> Self:
        return replace(self, is_hard=method == "hard_em")  # type: ignore[type-var]

    def log_weights(self, params: Params, row: Any) -> Array:
        """For one row, before its response is seen."""
        return jnp.log(params["weights"]) + ruled_out(row, self.k)

    def log_density(self, params: Params, row: Any) -> Array:
        return logsumexp(self.log_joint(params, row))

    def log_densities(self, params: Params, chunk: Any) -> Array:
        return self.memberships(params, chunk)[0]

    def shares(self, params: Params, row: Any) -> Array:
        """Each component's probability, given any cells of the response that the row holds."""
        return jax.nn.softmax(self.log_joint(params, row) if "y" in row else self.log_weights(params, row))

    def expected(self, params: Params, row: Any) -> Array:
        return jnp.tensordot(self.shares(params, row), self.means(params, row), 1)

    def share_out(self, scores: Array, weights: Array) -> tuple[Array, Array]:
        """`memberships`, from `log_joint` as (k, rows)."""
        top = scores.max(axis=0)
        if self.is_hard:
            return top, (scores.argmax(axis=0) == jnp.arange(self.k)[:, None]) * weights
        # A maximum's derivative looks for an equal value, and finds none if XLA computes the scores twice, differently.
        top = jax.lax.stop_gradient(top)
        odds = jnp.exp(scores - top)
        norm = odds.sum(axis=0)
        return top + jnp.log(norm), odds * (weights / norm)

    def relabel(self, public: Params) -> Params:
        if not self.exchangeable:
            return public
        keys = [public[slot].reshape(self.k, -1)[:, 0] for slot in self.sort_keys]
        keys += [public["weights"]] if np.ndim(public.get("weights", 1.0)) == 1 else []
        return self.permuted(public, jnp.lexsort(keys[::-1]), jnp) if keys else public

    def permuted(self, public: Params, order: Array, xp: Any = np) -> Params:
        weights = public["weights"]
        weights = permuted_odds(weights, order, xp) if weights.ndim > 1 else weights[order]
        return public | {slot: public[slot][order] for slot in self.sort_keys} | {"weights": weights}

    def blame(self, public: Params, data: Dataset, places: list[tuple[str, tuple[int, ...]]]) -> list[bool]:
        """Which scalars, each given as a parameter and an index, belong to the components that have collapsed."""
        culprits = self.spikes(public, data) or [self.narrowest(public, data)]

        def is_to_blame(name: str, index: tuple[int, ...]) -> bool:
            if name in self.sort_keys or (name == "weights" and len(index) == 1):
                return index[0] in culprits
            return name in self.shared or name.split(".")[0] in map(str, culprits)

        return [is_to_blame(*place) for place in places]


def permuted_odds(coefficients: Array, order: Array, xp: Any) -> Array:
    """Of log odds against the first component, with the others on the last axis but one."""
    every = xp.concatenate([0 * coefficients[..., :1, :], coefficients], axis=-2)[..., order, :]
    return every[..., 1:, :] - every[..., :1, :]


def ruled_out(rows: Any, k: int) -> Array:
    """-inf for the components that a known label excludes, and else 0, as (k,) or (k, rows)."""
    if LABEL not in rows:
        return 0.0
    label = rows[LABEL]
    return jnp.where(jnp.isnan(label) | (label == np.arange(k).reshape(k, *[1] * label.ndim)), 0.0, -jnp.inf)


def responsibilities(likelihood: Latent, public: Params, rows: Rows) -> np.ndarray:
    """Each row's probability of each component, as (rows, k)."""
    return unpadded(_responsibilities(likelihood, public, rows), rows)


def likeliest_components(likelihood: Latent, public: Params, rows: Rows) -> np.ndarray:
    return unpadded(_likeliest(likelihood, public, rows), rows)


def largest_share(shares: Array) -> Array:
    """The position along the first axis, or -1 where the shares are NaN, as for a missing covariate."""
    xp = shares.__array_namespace__()
    return xp.where(xp.isnan(shares[0]), -1, shares.argmax(axis=0))


def prior_shares(likelihood: Latent, public: Params, rows: Rows) -> np.ndarray:
    """As `responsibilities`, without reading the response."""
    return unpadded(_prior_shares(likelihood, public, rows), rows)


@host_jit
def _responsibilities(likelihood: Latent, public: Params, rows: Rows) -> Array:
    params = likelihood.space.from_public(public)
    return each_row(lambda chunk: likelihood.memberships(params, chunk)[1].T, rows, likelihood.width())


@host_jit
def _likeliest(likelihood: Latent, public: Params, rows: Rows) -> Array:
    params = likelihood.space.from_public(public)
    return each_row(lambda chunk: largest_share(likelihood.memberships(params, chunk)[1]), rows, likelihood.width())


@host_jit
def _prior_shares(likelihood: Latent, public: Params, rows: Rows) -> Array:
    params = likelihood.space.from_public(public)
    return each_row(jax.vmap(lambda row: jax.nn.softmax(likelihood.log_weights(params, row))), rows, likelihood.k)
