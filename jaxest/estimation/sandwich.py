"""The sandwich covariance, which holds even where the model does not."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, each_row, to_rows, unpadded
from jaxest.estimation.observations import Observations
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, power_of_two, take

BLOCK = 2**22  # scores held at once


def score_variance(
    likelihood: Likelihood, theta: np.ndarray, along: np.ndarray, rows: Observations, clusters: np.ndarray | None
) -> np.ndarray:
    """The sum of the outer products of the rows' scores, or of the clusters', along these columns."""
    from scipy import sparse

    data, size = rows.data, along.shape[1]
    if clusters is None:
        weights = data.weights**2 / rows.counts
        blocks = _scores_by_block(likelihood, theta, along, data, np.arange(len(data)))
        return sum(((scores.T * weights[index]) @ scores for index, scores in blocks), np.zeros((size, size)))
    order = np.argsort(clusters, kind="stable")
    variance, carried, last = np.zeros((size, size)), np.zeros(size), -1
    for index, scores in _scores_by_block(likelihood, theta, along, data, order):
        codes = clusters[index]
        # The last cluster of a block may go on in the next, so its sum is carried over.
        local = np.cumsum(np.diff(codes, prepend=last) > 0)
        sums = sparse.csr_array((data.weights[index], (local, np.arange(len(index))))) @ scores
        sums[0] += carried
        variance += sums[:-1].T @ sums[:-1]
        carried, last = sums[-1], codes[-1]
    return variance + np.outer(carried, carried)


def _scores_by_block(
    likelihood: Likelihood, theta: np.ndarray, along: np.ndarray, data: Dataset, order: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    size = min(power_of_two(BLOCK / along.shape[1]), len(data))
    for start in range(0, len(data), size):
        index = order[start : start + size]
        rows = to_rows(take(data.columns, index), None, capacity=size)
        yield index, unpadded(_scores(likelihood.centred(), theta, along, rows), rows)


@jit
def _scores(likelihood: Likelihood, theta: Array, along: Array, rows: Rows) -> Array:
    scores = partial(likelihood.scores, theta, along)
    return each_row(scores, rows, likelihood.width(along.shape[1]), light=False)
