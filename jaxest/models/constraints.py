"""Maps between a parameter's set of values and unconstrained coordinates.

Solvers move in the coordinates. Models compute with a *working* form of the value, which is the
public one except for a covariance kept as its root. Any leading axes of `shape` are a batch.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.numerics.trees import Array, pytree, static

# Beyond this, a probability would round to exactly 0 or 1, where densities have no derivative.
LARGEST_LOGIT = 33.0
NEAR_THE_EDGE = 12.0  # a logit
SMALL_REFERENCE = 4.0  # a log ratio to it
AS_INFINITE = 1e40  # what formulas are given for an infinite value


class Constraint(ABC):
    shape: tuple[int, ...]  # of the public value

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return math.prod(self.shape)

    @property
    def n_listed(self) -> int:
        """The length of the list that each coordinate picks from, or 0."""
        return 0

    @property
    @abstractmethod
    def requirement(self) -> str:
        """What a value must be, in words."""

    @abstractmethod
    def constrain(self, theta: Array) -> Array:
        """A flat vector of coordinates to the working form."""

    @abstractmethod
    def unconstrain(self, value: Array) -> Array:
        """The working form to coordinates, in any shape."""

    @abstractmethod
    def contains(self, value: np.ndarray) -> bool:
        """Whether a public value is allowed."""

    @abstractmethod
    def logarithmic(self) -> np.ndarray:
        """Which coordinates are logs or logits, so that a step of 1 is moderate in any units."""

    @abstractmethod
    def log_jacobian(self, value: Array) -> Array:
        """At a public value: the log of the volume of public values that a unit of the coordinates covers."""

    def reaches_edge(self, direction: np.ndarray) -> np.ndarray:
        """For each coordinate, whether going on for ever in `direction` ends at a finite value."""
        return self.logarithmic() & (direction < 0)

    def has_arrived(self, theta: np.ndarray, direction: np.ndarray) -> bool:
        """Whether the value is already all but at the edge that `direction` leads to, where units allow telling."""
        return True

    def chart(self, theta: np.ndarray) -> np.ndarray:
        """A matrix, its own inverse, to coordinates in which each edge near `theta` moves only one."""
        return np.eye(self.size)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The least and the most that each entry of the public value can be."""
        return -np.inf, np.inf

    def may_be_at_edge(self, value: np.ndarray) -> np.ndarray:
        """False for the entries of a public value that are plainly inside, whatever the units."""
        return np.ones(self.shape, bool)

    def nearest_edge(self, value: np.ndarray) -> np.ndarray:
        return value

    def is_edge(self, value: np.ndarray | None) -> bool:
        """Whether a public value is on an edge that is itself allowed; for None, whether there is such an edge."""
        return False

    def to_public(self, value: Array) -> Array:
        return value

    def from_public(self, value: Array) -> Array:
        return value

    def scalars(self) -> np.ndarray:
        """The entries of the public value that a table lists."""
        return np.ones(self.shape, bool)

    def mirror(self, listed: np.ndarray) -> np.ndarray:
        """Copy the entries in `scalars()` to those that always equal them."""
        return listed

    def stacked(self, k: int) -> Self:
        return replace(self, shape=(k, *self.shape))  # type: ignore[type-var]


@pytree
class Bounded(Constraint):
    """Each entry lies between `low` and `high`; None leaves that side open-ended."""

    shape: tuple[int, ...] = static(default=())
    low: Array | None = None
    high: Array | None = None
    center: Array = 0.0  # with `unit`, brings the coordinates to the data's location and scale
    unit: Array = 1.0
    closed: bool = static(default=False)  # whether the bounds themselves are allowed
    has_limit: bool = static(default=False)  # whether infinity is allowed, as the limit that gives a simpler model

    @property
    def bounds(self) -> tuple[Array, Array]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    @property
    def requirement(self) -> str:
        if self.low is None:
            return "finite" if self.high is None else f"below {self.high}"
        if self.high is None:
            return f"at least {self.low}" if self.closed else f"above {self.low}"
        return f"between {self.low} and {self.high}"

    def within(self, low: float, high: float) -> "Bounded":
        """The part of this set that lies between `low` and `high`."""
        low, high = np.maximum(self.bounds[0], low), np.minimum(self.bounds[1], high)
        return replace(self, low=None if np.isinf(low).all() else low, high=None if np.isinf(high).all() else high)

    def constrain(self, theta: Array) -> Array:
        theta = theta.reshape(self.shape)
        if self.low is None:
            return self.center + self.unit * theta if self.high is None else self.high - self.unit * jnp.exp(theta)
        if self.high is None:
            return self.low + self.unit * jnp.exp(theta)
        # Not jax.nn.sigmoid: its derivative, p (1 - p), has lost its digits by the time p is near 1.
        return self.low + (self.high - self.low) / (1 + jnp.exp(-theta))

    def unconstrain(self, value: Array) -> Array:
        if self.low is None and self.high is None:
            return (value - self.center) / self.unit
        if self.low is not None and self.high is not None:
            return jnp.clip(jnp.log((value - self.low) / (self.high - value)), -LARGEST_LOGIT, LARGEST_LOGIT)
        theta = jnp.log((self.high - value if self.low is None else value - self.low) / self.unit)
        return jnp.where(theta == -jnp.inf, -LARGEST_LOGIT, theta) if self.closed else theta

    def log_jacobian(self, value: Array) -> Array:
        if self.low is None:
            slopes = jnp.broadcast_to(self.unit, self.shape) if self.high is None else self.high - value
        else:
            slopes = (value - self.low) * (1.0 if self.high is None else (self.high - value) / (self.high - self.low))
        return jnp.sum(jnp.log(slopes))

    def contains(self, value: np.ndarray) -> bool:
        low, high = self.bounds
        inside = (value >= low) & (value <= high) if self.closed else (value > low) & (value < high)
        return bool(np.all((inside & np.isfinite(value)) | (self.has_limit & (value == np.inf))))

    def is_edge(self, value: np.ndarray | None) -> bool:
        low, high = self.bounds
        if value is None:  # a parameter that may be 0 is taken to be so when it is left out
            return self.has_limit or (self.closed and bool(np.any((low >= 0) | (high <= 0))))
        return bool(np.any((value == low) | (value == high)))

    def from_public(self, value: Array) -> Array:
        return jnp.minimum(value, AS_INFINITE) if self.has_limit else value

    def logarithmic(self) -> np.ndarray:
        return np.full(self.size, self.low is not None or self.high is not None)

    def reaches_edge(self, direction: np.ndarray) -> np.ndarray:
        return super().reaches_edge(direction) | (self.low is not None and (self.high is not None or self.has_limit))

    def has_arrived(self, theta: np.ndarray, direction: np.ndarray) -> bool:
        is_far_out = (theta * np.sign(direction) > NEAR_THE_EDGE) | (direction == 0)
        return self.low is None or self.high is None or bool(is_far_out.all())

    def nearest_edge(self, value: Array) -> Array:
        low, high = self.bounds
        if self.has_limit and self.high is None:
            return np.where(value - low > self.unit, np.inf, low)
        return np.where(value - low < high - value, low, high) if self.logarithmic().all() else value


@pytree
class Simplex(Constraint):
    """The last axis is non-negative and sums to 1. Coordinates are log ratios to the last entry."""

    shape: tuple[int, ...] = static()
    requirement = "non-negative and sum to 1"
    bounds = (0.0, 1.0)

    @property
    def size(self) -> int:
        return math.prod(self.shape[:-1]) * (self.shape[-1] - 1)

    def constrain(self, theta: Array) -> Array:
        ratios = theta.reshape(*self.shape[:-1], self.shape[-1] - 1)
        return jax.nn.softmax(jnp.concatenate([ratios, jnp.zeros((*self.shape[:-1], 1))], axis=-1))

    def unconstrain(self, value: Array) -> Array:
        logs = jnp.maximum(jnp.log(value), -LARGEST_LOGIT)
        return logs[..., :-1] - logs[..., -1:]

    def log_jacobian(self, value: Array) -> Array:
        return jnp.sum(jnp.log(value))

    def contains(self, value: np.ndarray) -> bool:
        return bool(np.all(value >= 0) and np.allclose(value.sum(axis=-1), 1, rtol=0, atol=1e-6))

    def logarithmic(self) -> np.ndarray:
        return np.ones(self.size, bool)

    def reaches_edge(self, direction: np.ndarray) -> np.ndarray:
        return self.logarithmic()

    def has_arrived(self, theta: np.ndarray, direction: np.ndarray) -> bool:
        # The last entry can vanish too, so rates are taken against the largest.
        logs, rates = (np.pad(v.reshape(-1, self.shape[-1] - 1), [(0, 0), (0, 1)]) for v in (theta, direction))
        is_moving = np.abs(rates - np.take_along_axis(rates, logs.argmax(axis=1, keepdims=True), 1)) > 0.01
        return bool((logs < logs.max(axis=1, keepdims=True) - NEAR_THE_EDGE)[is_moving].all())

    def chart(self, theta: np.ndarray) -> np.ndarray:
        """Where the last entry is small, ratios are taken to the largest."""
        matrix, length = np.eye(self.size), self.shape[-1] - 1
        for start in range(0, self.size if length > 1 else 0, max(length, 1)):
            own = slice(start, start + length)
            if theta[own].max() > SMALL_REFERENCE:
                matrix[own, start + theta[own].argmax()] = -1.0
        return matrix

    def may_be_at_edge(self, value: np.ndarray) -> np.ndarray:
        is_tiny = value < np.exp(-NEAR_THE_EDGE)
        return is_tiny | (is_tiny.sum(axis=-1, keepdims=True) == self.shape[-1] - 1)

    def nearest_edge(self, value: Array) -> Array:
        return np.round(value)

    def is_edge(self, value: np.ndarray | None) -> bool:
        return value is not None and not value.all()


@pytree
class Ordered(Constraint):
    """The last axis increases. Coordinates are the first entry and the logs of the gaps."""

    shape: tuple[int, ...] = static()
    requirement = "finite and strictly increasing"

    def constrain(self, theta: Array) -> Array:
        theta = theta.reshape(self.shape)
        return jnp.cumsum(jnp.concatenate([theta[..., :1], jnp.exp(theta[..., 1:])], axis=-1), axis=-1)

    def unconstrain(self, value: Array) -> Array:
        return jnp.concatenate([value[..., :1], jnp.log(jnp.diff(value, axis=-1))], axis=-1)

    def log_jacobian(self, value: Array) -> Array:
        # Each coordinate depends on one gap, and this tangent widens every gap by 1.
        return -jnp.sum(jnp.log(jax.jvp(self.unconstrain, (value,), (jnp.ones(self.shape).cumsum(axis=-1),))[1]))

    def contains(self, value: np.ndarray) -> bool:
        return bool(np.isfinite(value).all() and (np.diff(value, axis=-1) > 0).all())

    def logarithmic(self) -> np.ndarray:
        return np.broadcast_to(np.arange(self.shape[-1]) > 0, self.shape).ravel()
