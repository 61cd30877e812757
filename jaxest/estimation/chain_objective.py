"""Objectives whose rows are tracks of time steps."""

from functools import cached_property
from itertools import combinations
from typing import Any, cast

import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import Rows, each_row, total, unpadded, weighted_sum
from jaxest.data.sequences import POSITION, WEIGHT, Sequences, in_step_order
from jaxest.errors import DataError, name_rows
from jaxest.estimation.numerical_em import NumericalEmObjective
from jaxest.estimation.objective import Objective, SummedObjective
from jaxest.estimation.observations import Observations
from jaxest.latent.hidden import weighted
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, pytree
from jaxest.solvers.evaluate import value_at

PASS_COST = 128  # of a tangent, for each step and each pair of states, in a matrix product's multiplications
COLUMNS = 16  # of scores, taken at once


class _OnTracks(Objective):
    @cached_property
    def n_rows(self) -> int:
        """The steps."""
        return int(np.asarray(self.rows.columns[POSITION]).max()) + 1

    @property
    def hessian_cost(self) -> float:
        model = cast(Any, self.likelihood)
        return self.n_rows * self.space.size * (PASS_COST * model.k**2 + model.mixture.width()) + self.space.size**3

    def score_products(self, theta: Array) -> tuple[Array, Array]:
        """Given the past, the steps' scores are uncorrelated, as those of independent rows are."""

        def of_chunk(chunk: Any, weights: Array) -> tuple[Array, Array]:
            weights = weighted(chunk, weights)[WEIGHT].ravel()
            scores = self.likelihood.scores(theta, jnp.eye(len(theta)), chunk).reshape(len(weights), -1)
            logliks = self.likelihood.log_densities(self.space.constrain(theta), chunk).ravel()
            return weighted_sum(jnp.abs(logliks), weights), (scores.T * weights) @ scores

        magnitude, products = total(of_chunk, self.rows, self.likelihood.width(len(theta)))
        return magnitude + jnp.abs(self.log_prior(theta)), products

    def possible_rows(self, theta: Array) -> Array:
        return super().possible_rows(theta).all(axis=1)


@pytree
class ChainObjective(_OnTracks, NumericalEmObjective):
    pass


@pytree
class SummedChainObjective(_OnTracks, SummedObjective):
    pass


def in_best_order(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """With states swapped for as long as that helps. Windows cannot tell which state a sequence must begin in."""
    model, value = cast(Any, objective.likelihood), value_at(objective, theta)
    orders = np.tile(np.arange(model.k), (model.k * (model.k - 1) // 2, 1))
    for order, pair in zip(orders, combinations(range(model.k), 2), strict=True):
        order[list(pair)] = pair[::-1]
    while len(orders):
        public = model.space.values_at(theta)
        trials = [model.space.guess(model.permuted(public, order)) for order in orders]
        values = np.nan_to_num([value_at(objective, trial) for trial in trials], nan=-np.inf)
        if not values.max() > value + 1e-3:
            break
        theta, value = trials[values.argmax()], values.max()
    return theta


def sequence_codes(rows: Observations, clusters: np.ndarray | None = None) -> np.ndarray:
    """Each step's sequence, numbered from 0. Any `clusters` are checked to hold whole sequences."""
    data = Sequences(rows.data.columns)
    codes = np.empty(len(data), int)
    codes[data.order] = np.repeat(np.arange(len(data.lengths)), data.lengths)
    if clusters is not None and (differs := clusters != clusters[data.order[data.ages == 0]][codes]).any():
        raise DataError(f"In an HMM a cluster holds whole sequences, but `cluster` changes at {name_rows(differs)}.")
    return codes


def sequence_scores(
    model: Any, theta: np.ndarray, along: np.ndarray, rows: Observations, cluster: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted scores of the clusters, else the sequences, else a lone one's steps; and how often each occurs."""
    from scipy import sparse

    data, codes = model.arranged(rows.data), sequence_codes(rows)
    units = rows.cluster_codes(cluster) if cluster is not None else codes if codes.any() else np.arange(len(data))
    counts = np.ones(units.max() + 1)
    if cluster is None:
        counts[units] = rows.counts
    sums = sparse.csr_array((data.weights / counts[units], (units, np.arange(len(data)))))
    blocks = np.pad(along, [(0, 0), (0, -along.shape[1] % COLUMNS)]).reshape(len(along), -1, COLUMNS).swapaxes(0, 1)
    tracks = data.to_rows()
    each = [
        sums @ in_step_order(unpadded(_scores(model.centred(), theta, own, tracks), tracks), tracks) for own in blocks
    ]
    return np.hstack(each)[:, : along.shape[1]], counts


@host_jit
def _scores(model: Any, theta: Array, along: Array, rows: Rows) -> Array:
    return each_row(lambda chunk: model.scores(theta, along, chunk), rows, model.width(COLUMNS))
