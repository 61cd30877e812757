"""What the families that shift and stretch one standard shape have in common."""

from abc import abstractmethod
from collections.abc import Collection

import jax.numpy as jnp
import numpy as np

from jaxest.families.family import Family
from jaxest.families.quantiles import quantile, typical_size
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.trees import Array, Params


class LocationScale(Family):
    """The first slots are `loc` and `scale`."""

    location_slot = "loc"

    @abstractmethod
    def draw_standard(self, params: Params, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws at location 0 and scale 1."""

    def standardise(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # With heavy tails, a standard deviation would measure only the farthest row.
        center = quantile(features[:, 0], None, 0.5)
        return np.array([center]), np.array([typical_size(features[:, 0] - center)])

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"loc": Bounded(center=center[0], unit=unit[0]), "scale": Bounded(low=0.0, unit=unit[0])}

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return params["loc"] + params["scale"] * self.draw_standard(params, key, shape_of(params))

    def can_collapse(self, free: Collection[str]) -> bool:
        return "scale" in free

    def mode_of(self, params: Params) -> Array:
        return params["loc"] + np.zeros(shape_of(params))


def standard(params: Params, row: Params) -> Array:
    return (row["y"] - params["loc"]) / params["scale"]


def shape_of(params: Params) -> tuple[int, ...]:
    """The shape that scalar slots broadcast to."""
    return jnp.broadcast_shapes(*map(jnp.shape, params.values()))
