"""A prior on a finite list of values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError, shown, whole_number
from jaxest.families.values import short
from jaxest.models.parameters import as_numbers
from jaxest.numerics.trees import Array


@jax.tree_util.register_pytree_node_class
class Choice:
    """A prior that allows only the listed values. `fit_map` tries each of them.

    Parameters
    ----------
    values : array
        Numbers, which apply to each entry of a parameter; or whole values of a vector or matrix, along the first axis.
    probs : array, optional
        In proportion to the values' probabilities. By default they are equal.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Choice([0.2, 0.5, 0.8], [1, 2, 1]).log_prob(0.5).round(4))
    -0.6931
    """

    def __init__(self, values: Any, probs: Any = None) -> None:
        values = as_numbers(values, "Choice's `values`")
        if not values.ndim or not values.size or not np.isfinite(values).all():
            raise ModelError(f"Choice's `values` must be a list of finite values, but are {shown(values)}.")
        probs = np.ones(len(values)) if probs is None else as_numbers(probs, "Choice's `probs`")
        if probs.shape != values.shape[:1] or not (np.isfinite(probs).all() and (probs >= 0).all() and probs.any()):
            raise ModelError(
                f"Choice's `probs` must be {len(values)} numbers of at least 0, not all 0, but are {shown(probs)}."
            )
        self.values, which = np.unique(values[probs > 0], axis=0, return_inverse=True)
        self.probs = np.bincount(which.ravel(), probs[probs > 0]) / probs.sum()

    def tree_flatten(self) -> tuple[tuple[Array, Array], None]:
        return (self.values, self.probs), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Array, Array]) -> "Choice":
        choice = object.__new__(cls)
        choice.values, choice.probs = children
        return choice

    def __repr__(self) -> str:
        if self.values.size > 6:
            return f"Choice(<{len(self.values)} values>)"
        return f"Choice({self.values.tolist()}{f', probs={short(self.probs)}' * bool(np.ptp(self.probs))})"

    def log_prob(self, x: Any) -> Array:
        return np.asarray(self._log_probs(as_numbers(x, "`x`")))[()]

    def sample(self, n: int, *, seed: int) -> np.ndarray:
        rng = np.random.default_rng(whole_number(seed, "`seed`", 0))
        return rng.choice(self.values, whole_number(n, "`n`", 0), p=self.probs)

    @property
    def mean(self) -> Array:
        return np.tensordot(self.probs, self.values, 1)[()]

    @property
    def mode(self) -> Array:
        return self.values[self.probs.argmax()]

    def cdf(self, x: Any) -> Array:
        return np.r_[0, self.probs.cumsum()][np.searchsorted(self._numbers(), x, side="right")]

    def quantile(self, q: Any) -> Array:
        return np.quantile(self._numbers(), q, weights=self.probs, method="inverted_cdf")

    def listed_values(self) -> np.ndarray:
        return self.values

    def span(self) -> tuple[Array, Array]:
        return self.values.min(axis=0), self.values.max(axis=0)

    def corner(self) -> None:
        return None

    def check_as_prior(self, name: str, shape: tuple[int, ...]) -> None:
        if self.values.ndim > 1 and self.values.shape[1:] != shape:
            raise ModelError(f"The prior on `{name}` lists values of shape {self.values.shape[1:]}, not {shape}.")

    def log_prior(self, value: Array) -> Array:
        return jnp.sum(self._log_probs(value))

    def _log_probs(self, x: Array) -> Array:
        own = tuple(range(1 - self.values.ndim, 0))
        gaps = jnp.abs(jnp.expand_dims(x, -self.values.ndim) - self.values).max(axis=own)
        # A covariance comes back from its root with rounding.
        is_listed = gaps.min(axis=-1) <= 1e-12 * jnp.abs(x).max(axis=own)
        return jnp.where(is_listed, jnp.log(jnp.asarray(self.probs))[gaps.argmin(axis=-1)], -jnp.inf)

    def _numbers(self) -> np.ndarray:
        if self.values.ndim > 1:
            raise ModelError("This Choice has no quantiles, since its values are not single numbers.")
        return self.values
