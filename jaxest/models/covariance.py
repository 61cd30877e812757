"""Constraints for covariance matrices."""

import math

import jax.numpy as jnp
import numpy as np

from jaxest.models.constraints import Constraint
from jaxest.numerics.linalg import cholesky, from_lower
from jaxest.numerics.trees import Array, pytree, static


@pytree
class CovarianceRoot(Constraint):
    """A positive-definite matrix, worked with as its lower Cholesky factor.

    Coordinates are the factor's entries, each row in its own `unit`, with logs on the diagonal.
    """

    shape: tuple[int, ...] = static()
    unit: Array = 1.0
    requirement = "symmetric and positive definite"

    @property
    def size(self) -> int:
        return math.prod(self.shape[:-1]) * (self.shape[-1] + 1) // 2

    def constrain(self, theta: Array) -> Array:
        d = self.shape[-1]
        entries = from_lower(theta.reshape(*self.shape[:-2], -1), d)
        diagonal = np.eye(d, dtype=bool)
        root = jnp.where(diagonal, jnp.exp(jnp.where(diagonal, entries, 0.0)), entries * np.tri(d))
        return root * jnp.reshape(self.unit, (-1, 1))

    def unconstrain(self, value: Array) -> Array:
        i, j = np.tril_indices(self.shape[-1])
        entries = (value / jnp.reshape(self.unit, (-1, 1)))[..., i, j]
        return jnp.where(i == j, jnp.log(jnp.where(i == j, entries, 1.0)), entries)

    def log_jacobian(self, value: Array) -> Array:
        row, diagonal = np.arange(self.shape[-1]), jnp.diagonal(cholesky(value), axis1=-2, axis2=-1)
        return jnp.sum(np.log(2) + (len(row) + 1 - row) * jnp.log(diagonal) + row * jnp.log(self.unit))

    def contains(self, value: np.ndarray) -> bool:
        variances = np.diagonal(value, axis1=-2, axis2=-1)
        if not (np.isfinite(value).all() and (variances > 0).all()):
            return False
        correlation = value / np.sqrt(variances[..., None]) / np.sqrt(variances[..., None, :])
        return np.allclose(correlation, correlation.mT) and bool((np.linalg.eigvalsh(correlation) > 0).all())

    def logarithmic(self) -> np.ndarray:
        return np.broadcast_to(np.eye(self.shape[-1], dtype=bool), self.shape)[self.scalars()]

    def to_public(self, value: Array) -> Array:
        return value @ value.mT

    def from_public(self, value: Array) -> Array:
        return cholesky(value)

    def scalars(self) -> np.ndarray:
        return np.broadcast_to(np.tri(self.shape[-1], dtype=bool), self.shape)

    def mirror(self, listed: np.ndarray) -> np.ndarray:
        return np.where(self.scalars(), listed, listed.mT)

    @property
    def bounds(self) -> tuple[Array, Array]:
        return np.where(np.eye(self.shape[-1]), 0.0, -np.inf), np.inf


@pytree
class Covariance(CovarianceRoot):
    """A positive-definite matrix, worked with as itself."""

    def constrain(self, theta: Array) -> Array:
        return super().to_public(super().constrain(theta))

    def unconstrain(self, value: Array) -> Array:
        return super().unconstrain(super().from_public(value))

    def to_public(self, value: Array) -> Array:
        return value

    def from_public(self, value: Array) -> Array:
        return value


@pytree
class DiagonalRoot(Constraint):
    """A diagonal covariance, worked with as standard deviations: one for each `unit`."""

    shape: tuple[int, ...] = static()
    unit: Array  # of length d, or of length 1 when all variances are equal
    bounds = (0.0, np.inf)

    @property
    def size(self) -> int:
        return math.prod(self.shape[:-2]) * len(self.unit)

    @property
    def requirement(self) -> str:
        return f"diagonal, with {'equal ' * (len(self.unit) == 1)}positive variances"

    def constrain(self, theta: Array) -> Array:
        return self.unit * jnp.exp(theta.reshape(*self.shape[:-2], len(self.unit)))

    def unconstrain(self, value: Array) -> Array:
        return jnp.log(value / self.unit)

    def log_jacobian(self, value: Array) -> Array:
        return jnp.sum(jnp.log(2 * self.from_public(value) ** 2))

    def contains(self, value: np.ndarray) -> bool:
        variances = np.diagonal(value, axis1=-2, axis2=-1)[..., : len(self.unit)]
        expected = variances[..., None] * np.eye(self.shape[-1])
        return bool(np.isfinite(value).all() and (variances > 0).all() and np.allclose(value, expected, atol=0))

    def logarithmic(self) -> np.ndarray:
        return np.ones(self.size, bool)

    def to_public(self, value: Array) -> Array:
        return value[..., None] ** 2 * np.eye(self.shape[-1])

    def from_public(self, value: Array) -> Array:
        return jnp.sqrt(jnp.diagonal(value, axis1=-2, axis2=-1)[..., : len(self.unit)])

    def scalars(self) -> np.ndarray:
        d = self.shape[-1]
        return np.broadcast_to(np.diag(np.arange(d) < len(self.unit)), self.shape)

    def mirror(self, listed: np.ndarray) -> np.ndarray:
        return listed if len(self.unit) > 1 else np.where(np.eye(self.shape[-1]), listed[..., :1, :1], 0.0)
