"""Finding a collapsed component in a model that does not say what its components are.

A row's log-likelihood curves in a location by about 1 / variance of the component that holds the row. So the rows'
curvatures tell how narrow each location's component is, and how many rows it has.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import total, weighted_sum
from jaxest.estimation.objective import Objective
from jaxest.latent.spikes import well_populated
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, to_host

MOST_COMPARED = 9  # points
# How many times narrower than usual a component is, if it has closed in on a few chance rows; and if it has collapsed.
NARROW, COLLAPSED = 30.0, 1e3


class Bends(NamedTuple):
    """Along each coordinate."""

    slope: Array
    curvature: Array  # the sum of the rows' and the prior's, without their signs
    width: Array  # the distance over which one of the rows that it acts on changes much
    n_rows: Array  # that it acts on


class Sharpness:
    """The usual widths, as the medians over some points, and comparisons with them."""

    def __init__(self, objective: Objective, thetas: np.ndarray) -> None:
        widths = np.array([bends_at(objective, theta).width for theta in thetas[:MOST_COMPARED]])
        widths = np.ma.masked_invalid(widths.reshape(-1, objective.space.size))
        self.objective, self.widths = objective, np.ma.filled(np.ma.median(widths, axis=0), 0.0)
        self._spikes: dict[bytes, bool] = {}

    def collapsed(self, theta: np.ndarray) -> np.ndarray:
        """The locations of components that have next to no width left."""
        return self._narrower(bends_at(self.objective, theta), COLLAPSED)

    def is_spike(self, theta: np.ndarray) -> bool:
        if (key := theta.tobytes()) not in self._spikes:
            bends = bends_at(self.objective, theta)
            # Counts below 1, such as proportions, still stand for rows that are there.
            is_few = bends.n_rows * max(self.objective.n_rows / self.objective.n_obs, 1) < well_populated(1)
            is_spike = (self._narrower(bends, NARROW) & is_few) | self._narrower(bends, COLLAPSED**2)
            self._spikes[key] = bool(is_spike.any())
        return self._spikes[key]

    def _narrower(self, bends: Bends, times: float) -> np.ndarray:
        return (bends.width * times < self.widths) & ~self.objective.logarithmic


def bends_at(objective: Objective, theta: np.ndarray) -> Bends:
    return to_host(_bends(objective, theta))


@host_jit
def _bends(objective: Objective, theta: Array) -> Bends:
    likelihood = objective.likelihood

    def along(column: Array) -> Bends:
        def slope_and_curvature(f: Callable[[Array], Array]) -> tuple[Array, Array]:
            slope, curvature = jax.jvp(lambda at: jax.jvp(f, (at,), (column,))[1], (theta,), (column,))
            return slope, jnp.abs(curvature)

        def of_chunk(chunk: Any, weights: Array) -> Array:
            slopes, bends = slope_and_curvature(lambda t: likelihood.log_densities(objective.space.constrain(t), chunk))
            return weighted_sum(jnp.stack([slopes, bends, bends**2]), weights)

        slope, curvature, squares = total(of_chunk, objective.rows, likelihood.width(4))
        prior_slope, prior_curvature = slope_and_curvature(objective.log_prior)
        width = jnp.where(jnp.isfinite(squares), jnp.sqrt(curvature / squares), 0.0)  # a full collapse overflows
        return Bends(slope + prior_slope, curvature + prior_curvature, width, curvature**2 / squares)

    return jax.lax.map(lambda j: along(jax.nn.one_hot(j, len(theta), dtype=float)), jnp.arange(len(theta)))
