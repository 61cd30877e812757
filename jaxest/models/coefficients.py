"""A regression's coefficients: their coordinates and their prior."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.models.constraints import Bounded, Constraint
from jaxest.models.parameters import Prior
from jaxest.numerics.trees import Array, pytree


@pytree
class Coefficients(Constraint):
    """The last axis holds any intercept, then the slopes.

    The working intercept is the predictor at `center`, so covariates far from 0 cancel nothing.
    """

    intercept: Bounded  # its last axis has length 1 or 0
    slopes: Bounded
    center: Array
    slot: Constraint  # the values of what is regressed

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (*self.slopes.shape[:-1], self.first_slope + self.slopes.shape[-1])

    @property
    def first_slope(self) -> int:
        return self.intercept.shape[-1]

    @property
    def requirement(self) -> str:
        return f"an intercept that is {self.intercept.requirement} and slopes that are {self.slopes.requirement}"

    @property
    def bounds(self) -> tuple[Array, Array]:
        low, high = (self._joined(part.bounds[side] for part in (self.intercept, self.slopes)) for side in (0, 1))
        return low, high

    def constrain(self, theta: Array) -> Array:
        return jnp.concatenate([part.constrain(own) for part, own in self._parts(theta)], axis=-1)

    def unconstrain(self, value: Array) -> Array:
        return jnp.concatenate([part.unconstrain(own) for part, own in self._parts(value)], axis=-1)

    def log_jacobian(self, value: Array) -> Array:
        return sum(part.log_jacobian(own) for part, own in self._parts(value))

    def contains(self, value: np.ndarray) -> bool:
        return all(part.contains(own) for part, own in self._parts(value))

    def logarithmic(self) -> np.ndarray:
        return self._joined(part.logarithmic().any() for part in (self.intercept, self.slopes)).ravel()

    def reaches_edge(self, direction: np.ndarray) -> np.ndarray:
        return self._joined(p.reaches_edge(own.ravel()).reshape(p.shape) for p, own in self._parts(direction)).ravel()

    def has_arrived(self, theta: np.ndarray, direction: np.ndarray) -> bool:
        pairs = zip(self._parts(theta), self._parts(direction), strict=True)
        return all(part.has_arrived(at, towards) for (part, at), (_, towards) in pairs)

    def nearest_edge(self, value: np.ndarray) -> np.ndarray:
        return self._joined(part.nearest_edge(own) for part, own in self._parts(value))

    def is_edge(self, value: np.ndarray | None) -> bool:
        return self.slot.is_edge(value)

    def to_public(self, value: Array) -> Array:
        return self._moved(value, -self.center)

    def from_public(self, value: Array) -> Array:
        return self._moved(value, self.center)

    def stacked(self, k: int) -> Self:
        return replace(self, intercept=self.intercept.stacked(k), slopes=self.slopes.stacked(k))

    def covariates(self, x: Array) -> Array:
        """What the working coefficients multiply."""
        return jnp.concatenate([jnp.ones((*x.shape[:-1], self.first_slope)), x - self.center], axis=-1)

    def predictor(self, value: Array, x: Array) -> Array:
        (_, intercept), (_, slopes) = self._parts(value)
        return intercept.sum(axis=-1) + (x - self.center) @ slopes.T

    def _moved(self, value: Array, by: Array) -> Array:
        (_, intercept), (_, slopes) = self._parts(value)
        return jnp.concatenate([intercept + (slopes @ by)[..., None], slopes], axis=-1)

    def _parts(self, value: Array) -> tuple[tuple[Bounded, Array], tuple[Bounded, Array]]:
        value = value.reshape(self.shape)
        return (self.intercept, value[..., : self.first_slope]), (self.slopes, value[..., self.first_slope :])

    def _joined(self, halves: Iterator[Array]) -> np.ndarray:
        pairs = zip(halves, (self.intercept, self.slopes), strict=True)
        return np.concatenate([np.broadcast_to(half, part.shape) for half, part in pairs], axis=-1)


@pytree
class CoefficientPrior:
    """Separate priors on the intercept and on the slopes, of which `Coefficients` already has the ranges."""

    on_intercept: Prior | None
    on_slopes: Prior | None
    layout: Coefficients

    def span(self) -> tuple[Array, Array]:
        return self.layout.bounds

    def corner(self) -> tuple[Array, Array] | None:
        corners = [prior and prior.corner() for prior in (self.on_intercept, self.on_slopes)]
        if not any(corners):
            return None
        at, slope = (self.layout._joined(corner[i] if corner else 0.0 for corner in corners) for i in (0, 1))
        return at, slope

    def check_as_prior(self, name: str, shape: tuple[int, ...]) -> None:
        if self.on_intercept and not self.layout.first_slope:
            raise ModelError(f"`{name}` has an `intercept_prior`, but no intercept.")
        if self.on_intercept:
            self.on_intercept.check_as_prior(f"{name}'s intercept", shape[:-1])
        if self.on_slopes:
            self.on_slopes.check_as_prior(f"{name}'s slopes", self.layout.slopes.shape)

    def log_prior(self, value: Array) -> Array:
        of_intercept = self.on_intercept.log_prior(value[..., 0]) if self.on_intercept else 0.0
        return of_intercept + (
            self.on_slopes.log_prior(value[..., self.layout.first_slope :]) if self.on_slopes else 0.0
        )
