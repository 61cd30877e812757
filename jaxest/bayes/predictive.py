"""A likelihood at many values of its parameters, row by row."""

from typing import Any

import jax
import numpy as np
from jax.scipy.special import logsumexp

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, Whole, each_row, n_rows, to_rows, unpadded
from jaxest.estimation.draws import draw_responses
from jaxest.estimation.objective import finite_or_impossible
from jaxest.latent.new_rows import for_new_rows
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, Params, take

LANES, BLOCKS = 32, 16  # values in one batch, and batches in one call


def log_mean_density(likelihood: Likelihood, values: Params, shares: np.ndarray, columns: Any) -> np.ndarray:
    """Each row's density, averaged over the values."""
    likelihood, rows = _ready(likelihood, columns)
    log_shares = np.log(np.pad(shares, (0, -len(shares) % (LANES * BLOCKS))).clip(1e-320))
    log_shares[len(shares) :] = -np.inf
    shape = (-1, BLOCKS, LANES)
    calls = zip(
        np.resize(np.arange(len(shares)), len(log_shares)).reshape(shape), log_shares.reshape(shape), strict=True
    )
    so_far = np.full(n_rows(columns), -np.inf)
    for index, own in calls:
        part = _log_sum(likelihood, {name: v[index] for name, v in values.items()}, own, rows)
        with np.errstate(invalid="ignore"):  # a row with a missing covariate has no density
            so_far = np.logaddexp(so_far, likelihood.in_row_order(unpadded(part, rows), rows))
    return so_far


def pointwise(likelihood: Likelihood, values: Params, columns: Any) -> np.ndarray:
    """Each row's log-likelihood at each of the values, as (values, rows)."""
    (likelihood, rows), n = _ready(likelihood, columns), n_rows(values)
    logliks = np.empty((n, n_rows(columns)))
    for index in np.resize(np.arange(n), (-(-n // LANES), LANES)):
        part = _at_each(likelihood, {name: v[index] for name, v in values.items()}, rows)
        logliks[index] = likelihood.in_row_order(unpadded(part, rows), rows).T
    return logliks


def draw_each(likelihood: Likelihood, values: Params, key: Array, columns: Any) -> Any:
    """A response for each row, from that row's own values. The steps of a sequence all have the first."""
    if likelihood.sequential:
        return draw_responses(likelihood, likelihood.space.fixed | take(values, 0), key, columns)
    numbered = to_rows((Whole(np.arange(n_rows(values))), values, columns), None)
    return unpadded(_draw_each(likelihood, key, numbered), numbered)


def _ready(likelihood: Likelihood, columns: Any) -> tuple[Likelihood, Rows]:
    return for_new_rows(likelihood, columns).centred(), likelihood.arranged(Dataset(columns)).to_rows()


def _working(likelihood: Likelihood, free: Params) -> Params:
    return likelihood.space.from_public(likelihood.space.fixed | free)


def _logliks(likelihood: Likelihood, values: Params, chunk: Any) -> Array:
    def at(free: Params) -> Array:
        return finite_or_impossible(likelihood.log_densities(_working(likelihood, free), chunk))

    return jax.numpy.moveaxis(jax.vmap(at)(values) if likelihood.takes_lanes else jax.lax.map(at, values), 0, -1)


@jit
def _at_each(likelihood: Likelihood, values: Params, rows: Rows) -> Array:
    return each_row(lambda chunk: _logliks(likelihood, values, chunk), rows, likelihood.width(LANES), light=False)


@jit
def _log_sum(likelihood: Likelihood, blocks: Params, log_shares: Array, rows: Rows) -> Array:
    def of_chunk(chunk: Any) -> Array:
        def of_block(block: tuple[Params, Array]) -> Array:
            return logsumexp(_logliks(likelihood, block[0], chunk) + block[1], axis=-1)

        return logsumexp(jax.lax.map(of_block, (blocks, log_shares)), axis=0)

    return each_row(of_chunk, rows, likelihood.width(LANES), light=False)


@jit
def _draw_each(likelihood: Likelihood, key: Array, numbered: Rows) -> Array:
    def draw(i: Array, free: Params, row: Any) -> Array:
        return likelihood.draw(_working(likelihood, free), jax.random.fold_in(key, i), row)

    return each_row(lambda chunk: jax.vmap(draw)(*chunk), numbered, likelihood.width())
