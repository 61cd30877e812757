"""A parameter that takes one of a list of values."""

import math

import jax.numpy as jnp
import numpy as np

from jaxest.models.constraints import Constraint
from jaxest.numerics.trees import Array, pytree


@pytree
class Listed(Constraint):
    """A coordinate is a position in the list, so it has no slope, and a search must try each."""

    among: Constraint  # what the values would otherwise be
    values: Array  # numbers for each entry, or whole values along the first axis
    requirement = "one of the values that its prior lists"

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.among.shape

    @property
    def size(self) -> int:
        return math.prod(self._entries)

    @property
    def n_listed(self) -> int:
        return len(self.values)

    def constrain(self, theta: Array) -> Array:
        positions = jnp.round(theta).astype(int).clip(0, self.n_listed - 1).reshape(self._entries)
        return self.from_public(jnp.asarray(self.values)[positions])

    def unconstrain(self, value: Array) -> Array:
        return self._gaps(self.to_public(value)).argmin(axis=-1).astype(float)

    def log_jacobian(self, value: Array) -> Array:
        return 0.0

    def contains(self, value: np.ndarray) -> bool:
        return bool((self._gaps(value).min(axis=-1) == 0).all())

    def logarithmic(self) -> np.ndarray:
        return np.zeros(self.size, bool)

    def to_public(self, value: Array) -> Array:
        return self.among.to_public(value)

    def from_public(self, value: Array) -> Array:
        return self.among.from_public(value)

    def scalars(self) -> np.ndarray:
        return self.among.scalars()

    def mirror(self, listed: np.ndarray) -> np.ndarray:
        return self.among.mirror(listed)

    @property
    def _entries(self) -> tuple[int, ...]:
        return self.shape if self.values.ndim == 1 else ()

    def _gaps(self, value: Array) -> Array:
        return abs(value.reshape(*self._entries, 1, -1) - self.values.reshape(self.n_listed, -1)).max(axis=-1)
