"""What the normal families have in common."""

from collections.abc import Collection

import jax.numpy as jnp

from jaxest.families.summed import SummedFamily
from jaxest.numerics.precision import EPS
from jaxest.numerics.trees import Array, Params


class Gaussian(SummedFamily):
    """The slots are `loc` and then a width."""

    origin_slot = location_slot = "loc"

    def expected(self, params: Params, row: Params) -> Array:
        return params["loc"]

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        # A shared mean is weighted by precisions, which themselves depend on it.
        return {"loc"} & set(shared)

    def can_collapse(self, free: Collection[str]) -> bool:
        return self.slots[1] in free

    def mode_of(self, params: Params) -> Array:
        return self.mean


def rounding_floor(mean: Array) -> Array:
    """What subtracting `mean**2` may lose. Adding it keeps a variance positive, and it vanishes as
    the origin of the statistics reaches the mean."""
    return 16 * EPS * mean**2


def is_point(sd: Array, loc: Array) -> Array:
    return jnp.any(sd <= 16 * EPS * jnp.abs(loc))
