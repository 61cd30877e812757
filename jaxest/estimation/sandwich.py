"""The sandwich covariance, which holds even where the model does not."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.memory import require_memory
from jaxest.data.rows import Rows, cells_in_row, each_row, to_rows, total, unpadded
from jaxest.data.sizes import block_size
from jaxest.errors import DataError
from jaxest.estimation.chain_objective import sequence_scores
from jaxest.estimation.observations import Observations, StreamedObservations
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import host_jit
from jaxest.numerics.threads import in_threads
from jaxest.numerics.trees import Array, power_of_two, take, to_host

BLOCK = 2**22  # scores held at once


def score_variance(
    likelihood: Likelihood, theta: np.ndarray, along: np.ndarray, rows: Observations, cluster: Any
) -> np.ndarray:
    """The variance of the summed scores along these columns, from the spread of the rows' or the clusters'."""
    if cluster is None and not likelihood.sequential:
        sums = (_sums_over_rows(likelihood, theta, along, *part) for part in rows.parts())
    else:
        units = _unit_scores(likelihood, theta, along, rows, cluster)
        sums = (((scores.T * counts) @ scores, counts @ scores, counts.sum()) for scores, counts in units)
    products, summed, n_units = reduce(partial(jax.tree.map, np.add), sums)
    return products - np.outer(summed, summed) / n_units  # under a prior, the scores do not add up to 0


def _sums_over_rows(
    likelihood: Likelihood, theta: np.ndarray, along: np.ndarray, data: Dataset, counts: np.ndarray
) -> Any:
    def of_block(start: int) -> Any:
        columns, weights, own = take((data.columns, all_weights, counts), slice(start, start + size))
        rows = to_rows((columns, weights / own), own, capacity=size)
        return to_host(_score_sums(likelihood.centred(), theta, along, rows))

    size, all_weights = min(block_size(cells_in_row(data.columns)), len(data)), data.weights
    others = (in_threads if likelihood.takes_lanes else map)(of_block, range(size, len(data), size))
    return reduce(partial(jax.tree.map, np.add), others, of_block(0))


def _unit_scores(
    likelihood: Likelihood, theta: np.ndarray, along: np.ndarray, rows: Observations, cluster: Any
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In blocks: the weighted scores of the independent units, and how often each occurs."""
    from scipy import sparse

    if likelihood.sequential:
        yield sequence_scores(likelihood, theta, along, rows, cluster)
        return
    if isinstance(rows, StreamedObservations):
        yield (sums := _cluster_sums(likelihood, theta, along, rows, cluster)), np.ones(len(sums))
        return
    data, clusters = rows.data, rows.cluster_codes(cluster)
    weights, carried, last = data.weights, np.zeros(along.shape[1]), 0
    for index, scores in _scores_by_block(likelihood, theta, along, data, np.argsort(clusters, kind="stable")):
        # The last cluster of a block may go on in the next, so its sum is carried over.
        sums = sparse.csr_array((weights[index], (clusters[index] - last, np.arange(len(index))))) @ scores
        sums[0] += carried
        yield sums[:-1], np.ones(len(sums) - 1)
        carried, last = sums[-1], clusters[index[-1]]
    yield carried[None], np.ones(1)


def _cluster_sums(
    likelihood: Likelihood, theta: np.ndarray, along: np.ndarray, rows: StreamedObservations, cluster: Any
) -> np.ndarray:
    """Rows that cannot be sorted leave every cluster's sum open until the end."""
    sums, n_clusters = np.zeros((0, along.shape[1])), 0
    for data, codes in rows.clustered(cluster):
        if (n_clusters := max(n_clusters, codes.max() + 1)) > len(sums):
            require_memory(3 * n_clusters * along.shape[1], f"{n_clusters:,} clusters", "Use fewer.", DataError)
            sums = np.pad(sums, [(0, max(n_clusters - len(sums), len(sums) // 2)), (0, 0)])
        for index, scores in _scores_by_block(likelihood, theta, along, data, np.arange(len(data))):
            np.add.at(sums, codes[index], scores * data.weights[index, None])
    return sums[:n_clusters]


def _scores_by_block(
    likelihood: Likelihood, theta: np.ndarray, along: np.ndarray, data: Dataset, order: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    size = min(power_of_two(BLOCK / along.shape[1]), len(data))
    for start in range(0, len(data), size):
        index = order[start : start + size]
        rows = to_rows(take(data.columns, index), None, capacity=size)
        yield index, unpadded(_scores(likelihood.centred(), theta, along, rows), rows)


@host_jit
def _score_sums(likelihood: Likelihood, theta: Array, along: Array, rows: Rows) -> tuple[Array, Array, Array]:
    """`rows` holds the columns and the sampling weights."""

    def of_chunk(chunk: Any, counts: Array) -> tuple[Array, Array, Array]:
        scores = likelihood.scores(theta, along, chunk[0]).T * chunk[1]
        return (scores * counts) @ scores.T, scores @ counts, counts.sum()

    return total(of_chunk, rows, likelihood.width(along.shape[1]))


@host_jit
def _scores(likelihood: Likelihood, theta: Array, along: Array, rows: Rows) -> Array:
    scores = partial(likelihood.scores, theta, along)
    return each_row(scores, rows, likelihood.width(along.shape[1]), light=False)
