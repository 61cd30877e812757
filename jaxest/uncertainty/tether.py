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
    position: Array  # in the flattened parameter
    bounds: tuple[Array | None, Array | None]
    target: Array  # like `slack`, on the scale of `unbounded`
    slack: Array
    others: JointPrior | None  # the model's own joint prior
    name: str = static()

    @property
    def slots(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.name, *(self.others.slots if self.others else ())]))

    def unbounded(self, value: Array, xp: Any = np) -> Array:
        """The scalar, its log or its logit."""
        low, high = self.bounds
        if low is None and high is None:
            return value
        return (0.0 if low is None else xp.log(value - low)) - (0.0 if high is None else xp.log(high - value))

    def pull(self, value: Array, xp: Any = np) -> Array:
        return -0.5 * ((self.unbounded(value, xp) - self.target) / self.slack) ** 2

    def log_joint(self, public: Params) -> Array:
        own = self.others.log_joint(public) if self.others else 0.0
        return own + self.pull(public[self.name].ravel()[self.position], jnp)
