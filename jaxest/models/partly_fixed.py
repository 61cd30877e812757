"""Probabilities of which some are known."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from jaxest.errors import shown
from jaxest.models.constraints import Constraint, Simplex
from jaxest.numerics.trees import Array, pytree, static


@pytree
class PartlyFixed(Constraint):
    """Each row sums to 1. Its free entries, of which it has none or several, are a simplex over what is left."""

    known: Array  # 0 where an entry is free
    free: tuple[tuple[int, ...], ...] = static()  # the columns, in each row
    bounds = (0.0, 1.0)

    @classmethod
    def of(cls, values: np.ndarray) -> "PartlyFixed":
        """NaN marks the free entries. One that its row's sum decides is not free."""
        is_free = np.isnan(values)
        left = np.maximum(1 - np.nansum(values, axis=-1, keepdims=True), 0.0)
        left = left * (left > 1e-12)
        is_decided = (is_free.sum(axis=-1, keepdims=True) == 1) | (left == 0)
        known = np.where(is_free, left * is_decided, values)
        rows = np.atleast_2d(is_free & ~is_decided)
        return cls(known, tuple(tuple(np.flatnonzero(row).tolist()) for row in rows))

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.known.shape

    @property
    def size(self) -> int:
        return sum(len(columns) - 1 for columns in self.free if columns)

    @property
    def requirement(self) -> str:
        return f"non-negative, sum to 1 and agree with {shown(np.where(self.scalars(), np.nan, self.known))}"

    def constrain(self, theta: Array) -> Array:
        shares = jnp.concatenate([simplex.constrain(theta[at]) for simplex, at, _ in self._rows()])
        places = np.flatnonzero(self.scalars())
        return self.known + self._left * jnp.zeros(self.known.size).at[places].set(shares).reshape(self.shape)

    def unconstrain(self, value: Array) -> Array:
        return jnp.concatenate([simplex.unconstrain(value.ravel()[places]) for simplex, _, places in self._rows()])

    def log_jacobian(self, value: Array) -> Array:
        return sum(jnp.log(own := value.ravel()[places]).sum() - jnp.log(own.sum()) for _, _, places in self._rows())

    def contains(self, value: np.ndarray) -> bool:
        agrees = self.scalars() | np.isclose(value, self.known, rtol=0, atol=1e-9)
        return Simplex(self.shape).contains(value) and bool(agrees.all())

    def logarithmic(self) -> np.ndarray:
        return np.ones(self.size, bool)

    def reaches_edge(self, direction: np.ndarray) -> np.ndarray:
        return self.logarithmic()

    def has_arrived(self, theta: np.ndarray, direction: np.ndarray) -> bool:
        return all(simplex.has_arrived(theta[at], direction[at]) for simplex, at, _ in self._rows())

    def chart(self, theta: np.ndarray) -> np.ndarray:
        matrix = np.eye(self.size)
        for simplex, at, _ in self._rows():
            matrix[at, at] = simplex.chart(theta[at])
        return matrix

    def may_be_at_edge(self, value: np.ndarray) -> np.ndarray:
        return Simplex(self.shape).may_be_at_edge(self._shares(value)) & self.scalars()

    def nearest_edge(self, value: np.ndarray) -> np.ndarray:
        return self.known + self._left * np.round(self._shares(value))

    def is_edge(self, value: np.ndarray | None) -> bool:
        return value is not None and not value[self.scalars()].all()

    def scalars(self) -> np.ndarray:
        return np.array([np.isin(np.arange(self.shape[-1]), columns) for columns in self.free]).reshape(self.shape)

    @property
    def _left(self) -> Array:
        return 1 - self.known.sum(axis=-1, keepdims=True)

    def _shares(self, value: np.ndarray) -> np.ndarray:
        return value * self.scalars() / np.maximum(self._left, 1e-300)

    def _rows(self) -> Iterator[tuple[Simplex, slice, np.ndarray]]:
        """Each row's simplex, with its place among the coordinates and in the flat value."""
        start = 0
        for i, columns in enumerate(self.free):
            if columns:
                yield (
                    Simplex((len(columns),)),
                    slice(start, start + len(columns) - 1),
                    np.add(columns, i * self.shape[-1]),
                )
                start += len(columns) - 1
