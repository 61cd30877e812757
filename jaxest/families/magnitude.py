"""What the families of sizes and durations have in common."""

from collections.abc import Collection

import numpy as np

from jaxest.families.family import Family
from jaxest.families.quantiles import typical_size
from jaxest.numerics.trees import Array, Params


class Magnitude(Family):
    """The origin is at 0, so the data's unit is their size and not their spread.

    Unless a family says otherwise its density is finite and highest at 0, which may then be observed.
    """

    support = (0.0, np.inf)
    support_text = "at least 0"

    def in_support(self, row: Params) -> Array:
        return (row["y"] >= 0) & (row["y"] < np.inf)

    def standardise(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = np.array([typical_size(features[:, 0])])
        return size, size

    def can_collapse_on(self, rows: Params, free: Collection[str]) -> bool:
        return bool(free) and not rows["y"].any()

    def mode_of(self, params: Params) -> Array:
        return np.zeros(self.batch_shape())
