"""`reg_covar` as a likelihood that the engine can climb.

Adding r to every variance is the exact M step for the mean log-density of a row that is blurred by noise of
variance r. That is the normal's log-density less r / 2 times the trace of the precision, which is bounded above.
"""

import jax.numpy as jnp
import numpy as np

from jaxest.families.multivariate_normal import MultivariateNormal
from jaxest.families.summed import Settle
from jaxest.numerics.linalg import invert_lower
from jaxest.numerics.trees import Array, Params


class BlurredNormal(MultivariateNormal):
    def __init__(self, structure: str, blur: float, least: np.ndarray) -> None:
        """A component has collapsed if, without the blur, a column's variance is below its `least`, where not 0."""
        super().__init__(structure=structure)
        self.constants = {"blur": np.float64(blur), "floor": np.where(least > 0, blur + least, 0.0)}

    def log_density(self, params: Params, row: Params) -> Array:
        inverse = invert_lower(params["cov"]) if self.is_full else jnp.ones_like(params["loc"]) / params["cov"]
        return super().log_density(params, row) - 0.5 * self.constants["blur"] * jnp.sum(inverse**2)

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        noise = self.scatter_statistics(self.constants["blur"] * jnp.eye(origins.shape[1]))
        return super().estimate(means + noise, origins, settle)

    def collapsed(self, params: Params) -> Array:
        """The blur bounds the density of a component on one value of a rounded column, but that is still no cluster."""
        squares = params["cov"] ** 2
        variances = squares.sum(axis=-1) if self.is_full else squares
        return super().collapsed(params) | jnp.any(variances < self.constants["floor"])
