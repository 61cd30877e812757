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
    from scipy.optimize import linear_sum_assignment

    if not likelihood.exchangeable:
        return estimates
    glance = data.glance(ROWS)
    overlaps = np.asarray(_overlaps(likelihood, estimates, reference, glance.columns, glance.weights))
    unchanged = np.arange(likelihood.k)
    orders = np.array([linear_sum_assignment(-o)[1] if np.isfinite(o).all() else unchanged for o in overlaps])
    return concatenate([take(likelihood.permuted(take(estimates, i), order), None) for i, order in enumerate(orders)])


@jit
def _overlaps(likelihood: Latent, estimates: Params, reference: Params, rows: Params, weights: Array) -> Array:
    def claims(public: Params) -> Array:
        return likelihood.memberships(likelihood.space.from_public(public), rows, weights)[1] ** 0.5

    return jax.lax.map(lambda estimate: claims(reference) @ claims(estimate).T, estimates)
