"""A parcel's climbs to maxima that are plainly regular. Anything else is left to a whole fit, with its verdict."""

from typing import NamedTuple

import jax
import numpy as np

from jaxest.estimation.lanes import Own
from jaxest.estimation.objective import Objective, SummedObjective
from jaxest.estimation.parcels import Parcel
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, put
from jaxest.solvers.lane import Code
from jaxest.solvers.newton import SADDLE, Newton
from jaxest.solvers.plain_newton import SettledNewton

PLAIN_LAPS, DAMPED_LAPS = [3, 4, 6, 10, 20], [8, 20, 40, 40]
LEFT_TO_GAIN = 1e-11
NEAR_THE_TOP = 1e-3  # a gain
# Well inside what the verdict calls regular: a log's error, and how far collinearity inflates a variance.
LARGEST_LOG_ERROR, MOST_INFLATED = 20.0, 1e6


class Tops(NamedTuple):
    theta: np.ndarray
    value: np.ndarray
    root: np.ndarray  # `root @ root.T` is the covariance of `theta`
    is_regular: np.ndarray
    is_lost: np.ndarray  # whether it is nowhere near a maximum, so that another start may help
    was_concave: np.ndarray  # all the way, with no step that overshot


def climb(parcel: Parcel, places: np.ndarray, thetas: np.ndarray) -> Tops:
    """By plain Newton, with damped steps first for the lanes on which that fails."""
    tops = _settle(parcel, places, thetas)
    if len(lost := np.flatnonzero(tops.is_lost)):
        lanes = parcel.stack.climb(Newton(), places[lost], thetas[lost], DAMPED_LAPS, NEAR_THE_TOP)
        again = _settle(parcel, places[lost], lanes.theta)
        put(tops, lost, again._replace(was_concave=lanes.memory.convexity >= SADDLE))
    return tops


def first_thetas(parcel: Parcel, has_init: bool) -> np.ndarray:
    if has_init or not parcel.likelihood.summed:
        return parcel.starts
    return np.array(_closed_forms(parcel.stack.objective, parcel.stack.own))[: len(parcel.index)]


def _settle(parcel: Parcel, places: np.ndarray, thetas: np.ndarray) -> Tops:
    lanes = parcel.stack.climb(SettledNewton(), places, thetas, PLAIN_LAPS, LEFT_TO_GAIN, calls_lapack=False)
    root, is_log = lanes.memory.root, parcel.stack.objective.logarithmic
    with np.errstate(all="ignore"):
        variances = np.sum(root**2, axis=2)
        is_regular = (lanes.code == Code.CONVERGED) & (variances[:, is_log] < LARGEST_LOG_ERROR**2).all(axis=1)
        is_regular &= (variances * lanes.memory.curvatures < MOST_INFLATED).all(axis=1)
    is_lost = ~(lanes.gain < NEAR_THE_TOP)
    return Tops(lanes.theta, lanes.value, root, is_regular, is_lost, ~is_lost & (lanes.memory.steps > lanes.n_iter))


@jit
def _closed_forms(shared: Objective, own: Own) -> Array:
    def of_one(i: Array) -> Array:
        objective: SummedObjective = own.objective(shared, i)  # type: ignore[assignment]
        return objective.closed_form()

    return jax.vmap(of_one)(np.arange(len(jax.tree.leaves(own)[0])))
