"""Giving many estimates of one mixture the same labelling."""

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.latent.base import Latent
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, Params, concatenate, take

ROWS = 512


def align(likelihood: Latent, estimates: Params, reference: Params, data: Dataset) -> Params:
    """Order the components in each of the stacked `estimates` so that they claim the same rows as the reference's."""
    if not likelihood.exchangeable:
        return estimates
    orders = orders_like(likelihood, estimates, reference, data)
    return concatenate([take(likelihood.permuted(take(estimates, i), order), None) for i, order in enumerate(orders)])


def orders_like(likelihood: Latent, estimates: Params, reference: Params, data: Dataset) -> np.ndarray:
    """For each of the stacked `estimates`, which of its components stands for each of the reference's."""
    from scipy.optimize import linear_sum_assignment

    unchanged = np.arange(likelihood.k)
    if not likelihood.exchangeable:
        return np.tile(unchanged, (len(jax.tree.leaves(estimates)[0]), 1))
    glance = data.glance(ROWS)
    overlaps = np.asarray(_overlaps(likelihood, estimates, reference, glance.columns, glance.weights))
    return np.array([linear_sum_assignment(-o)[1] if np.isfinite(o).all() else unchanged for o in overlaps])


@jit
def _overlaps(likelihood: Latent, estimates: Params, reference: Params, rows: Params, weights: Array) -> Array:
    def claims(public: Params) -> Array:
        return likelihood.memberships(likelihood.space.from_public(public), rows, weights)[1] ** 0.5

    return jax.lax.map(lambda estimate: claims(reference) @ claims(estimate).T, estimates)
