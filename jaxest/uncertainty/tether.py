"""A prior that pulls one scalar towards a target, on which every solver and fast path already works.

The best point under a tether is also the best among all that share its value of the scalar, so it lies
exactly on the profile, however slack the tether.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.models.parameters import JointPrior
from jaxest.numerics.trees import Array, Params, pytree, static


@pytree
class Tether:
    """Which scalar it holds is an argument, so one compiled program profiles them all."""

    position: Array  # in the slots, flattened and joined
    bounds: Array  # low and high, which may be infinite
    target: Array  # like `slack`, on the scale of `unbounded`
    slack: Array
    others: JointPrior | None  # the model's own joint prior
    slots: tuple[str, ...] = static()

    def scalar(self, public: Params, xp: Any = np) -> Array:
        return xp.concatenate([xp.ravel(public[name]) for name in self.slots])[self.position]

    def unbounded(self, value: Array, xp: Any = np) -> Array:
        """The scalar, its log or its logit."""
        is_bounded = xp.isfinite(self.bounds)
        logs = xp.log(xp.where(is_bounded, (value - self.bounds) * np.array([1, -1]), 1.0))
        return xp.where(is_bounded.any(), logs[0] - logs[1], value)

    def pull(self, value: Array, xp: Any = np) -> Array:
        return -0.5 * ((self.unbounded(value, xp) - self.target) / self.slack) ** 2

    def log_joint(self, public: Params) -> Array:
        own = self.others.log_joint(public) if self.others else 0.0
        return own + self.pull(self.scalar(public, jnp), jnp)
