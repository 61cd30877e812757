"""What the normal families have in common."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp

from jaxest.families.conjugate import PseudoData
from jaxest.families.inverse_wishart import InverseWishart
from jaxest.families.joint_priors import NormalAndSpread
from jaxest.families.summed import SummedFamily
from jaxest.numerics.precision import EPS
from jaxest.numerics.trees import Array, Params


class Gaussian(SummedFamily):
    """The slots are `loc` and then a width."""

    origin_slot = location_slot = "loc"

    @abstractmethod
    def scatter_statistics(self, scatter: Array) -> Array:
        """What a matrix of squares and products adds to the statistics."""

    def pseudo_data(self, priors: Mapping[str, Any], joint: Any, origins: Array) -> PseudoData | None:
        if isinstance(prior := priors.get("cov"), InverseWishart):
            return PseudoData(("cov",), self.scatter_statistics(prior.scale), narrowing=prior.df + len(prior.scale) + 1)
        if not isinstance(joint, NormalAndSpread):
            return None
        df, scale = joint.wishart()
        offsets = (joint.loc - origins).reshape(-1, *joint.loc.shape)
        at_centre = self.statistics({"y": offsets.T}, jnp.zeros_like(joint.loc)).T
        at_centre = at_centre if origins.ndim > joint.loc.ndim else at_centre[0]
        statistics = joint.count * at_centre + self.scatter_statistics(scale)
        return PseudoData(self.slots, statistics, narrowing=df + len(scale) + 2 - joint.count)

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
