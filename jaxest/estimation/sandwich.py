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
    """The variance of the summed scores along these columns, from the spread of the rows' or the clusters'."""
    size = along.shape[1]
    products, total, n_units = np.zeros((size, size)), np.zeros(size), 0.0
    for scores, counts in _unit_scores(likelihood, theta, along, rows, clusters):
        products += (scores.T * counts) @ scores
        total, n_units = total + counts @ scores, n_units + counts.sum()
    return products - np.outer(total, total) / n_units  # under a prior, the scores do not add up to 0


def _unit_scores(
    likelihood: Likelihood, theta: np.ndarray, along: np.ndarray, rows: Observations, clusters: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In blocks: the weighted scores of the independent units, and how often each occurs."""
    from scipy import sparse

    if clusters is None:
        for data, counts in rows.parts():
            sampling = data.weights / counts
            for index, scores in _scores_by_block(likelihood, theta, along, data, np.arange(len(data))):
                yield scores * sampling[index, None], counts[index]
        return
    data = rows.data
    weights, carried, last = data.weights, np.zeros(along.shape[1]), 0
    for index, scores in _scores_by_block(likelihood, theta, along, data, np.argsort(clusters, kind="stable")):
        # The last cluster of a block may go on in the next, so its sum is carried over.
        sums = sparse.csr_array((weights[index], (clusters[index] - last, np.arange(len(index))))) @ scores
        sums[0] += carried
        yield sums[:-1], np.ones(len(sums) - 1)
        carried, last = sums[-1], clusters[index[-1]]
    yield carried[None], np.ones(1)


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
