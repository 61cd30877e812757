"""Student's t distribution."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.families.family import Family
from jaxest.families.formulas import log_of
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.incomplete import log_t_tails
from jaxest.numerics.special import log_t_density
from jaxest.numerics.trees import Array, Params

START_DF = 5.0
MEDIAN_DEVIATION = 0.727  # of the standard t with that many degrees of freedom


class TBased(Family):
    """The slots are `df`, `loc` and then a width."""

    location_slot = "loc"

    def standardise(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # With heavy tails the standard deviation measures only the farthest row.
        center = np.median(features, axis=0)
        distances = np.abs(features - center)
        typical, mean = np.median(distances, axis=0) / MEDIAN_DEVIATION, distances.mean(axis=0)
        return center, np.where(typical > 0, typical, np.where(mean > 0, mean, 1.0))

    def can_collapse(self, free: Collection[str]) -> bool:
        return self.slots[2] in free

    def mode_of(self, params: Params) -> Array:
        return params["loc"] + np.zeros(self.batch_shape() + (self._dimension(),) * self.is_vector)


class StudentT(TBased):
    """Student's t distribution, shifted and scaled.

    Parameters
    ----------
    df, loc, scale : number, array, family or Linear, optional
        Estimated if left out, fixed if a number, given a prior if a family. An infinite `df` gives the
        normal distribution, where a fit to data with lighter tails than that ends as "boundary".
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(round(jx.StudentT(df=1, loc=0, scale=2).cdf(2), 6))
    0.75
    """

    def __init__(self, *, df: Any = None, loc: Any = None, scale: Any = None, y: Any = None) -> None:
        super().__init__({"df": df, "loc": loc, "scale": scale}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {
            "df": Bounded(low=0.0, has_limit=True),
            "loc": Bounded(center=center[0], unit=unit[0]),
            "scale": Bounded(low=0.0, unit=unit[0]),
        }

    def log_density(self, params: Params, row: Params) -> Array:
        z = (row["y"] - params["loc"]) / params["scale"]
        return log_t_density(z**2, params["df"]) - log_of(params, "scale")

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        return log_t_tails((row["y"] - params["loc"]) / params["scale"], params["df"])

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        df, loc, scale = jnp.broadcast_arrays(params["df"], params["loc"], params["scale"])
        first, second = jax.random.split(key)
        return loc + scale * draw_stretch(first, df) * jax.random.normal(second, df.shape)

    def expected(self, params: Params, row: Params) -> Array:
        return jnp.where(params["df"] > 1, params["loc"], jnp.nan)

    def start(self, data: Dataset, fixed: Params) -> Params:
        center, unit = self.location_and_scale(data.glance())
        return {"df": START_DF, "loc": center, "scale": np.hypot(unit[0], center - fixed.get("loc", center))}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.t(params["df"], params["loc"], params["scale"])


def draw_stretch(key: Array, df: Array) -> Array:
    """The factor that turns a normal draw into a t."""
    return jnp.exp(0.5 * (jnp.log(df / 2) - jax.random.loggamma(key, df / 2)))
