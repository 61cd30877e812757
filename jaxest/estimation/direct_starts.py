"""Starts for a model without latent variables, and the diagnosis when none of them is any use."""

import math
from typing import Any

import jax
import numpy as np

from jaxest.data.blame import NO_ROWS
from jaxest.data.dataset import Dataset
from jaxest.data.rows import in_blocks, is_real, widen
from jaxest.data.table import any_in_row
from jaxest.errors import DataError, ModelError
from jaxest.estimation.objective import Objective, SummedObjective, row_logliks
from jaxest.estimation.settings import MOST_RESTARTS
from jaxest.models.coefficients import CoefficientPrior
from jaxest.models.space import Space
from jaxest.numerics.precision import host_jit, jit
from jaxest.numerics.trees import Array, Params, to_host
from jaxest.solvers.driver import Batch
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.newton import Newton

CANDIDATES = 16  # random points that are screened for each scattered start


def complete(objective: Objective, given: np.ndarray, guess: Params, by_newton: bool) -> np.ndarray:
    """A start from coordinates with NaN where none was given. Newton fits those to the given ones."""
    missing = np.isnan(given)
    if not missing.any():
        return given
    theta = np.where(
        missing, _closed_form(objective) if objective.likelihood.summed else objective.space.guess(guess), given
    )
    if missing.all() or not by_newton:
        return theta
    batch = Batch(Newton())
    index = batch.add(Newton().init(objective, theta[None], np.diag(1.0 * missing)))
    batch.run(objective, index, 100, 1e-3, 1)
    return batch.lanes.theta[0]


def at_rival_priors(space: Space, theta: np.ndarray, least: float) -> np.ndarray:
    """The coordinates of the centres of the priors that `theta` is more than `least` below, and NaN for the rest."""
    if not space.priors:
        return np.full(len(theta), np.nan)
    values, centres = space.values_at(theta), {}
    for name, prior in space.priors.items():
        if (centre := prior_centre(prior, values[name])) is not None and space.constraints[name].contains(centre):
            centres[name] = centre
    gaps = to_host(_prior_gaps(space.priors, centres, values)) if centres else {}
    centres = {name: centre for name, centre in centres.items() if least < gaps[name] < np.inf}
    return np.where(space.mask(centres), space.guess(values | centres) if centres else theta, np.nan)


def prior_centre(prior: Any, value: np.ndarray) -> np.ndarray | None:
    """The mode, if it is inside the prior's range; `value` for any coefficients that have no prior."""
    if isinstance(prior, CoefficientPrior):
        parts = zip((prior.on_intercept, prior.on_slopes), np.split(value, [prior.layout.first_slope], -1), strict=True)
        centres = [(prior_centre(own, part) if own else None, part) for own, part in parts]
        return np.concatenate([part if centre is None else centre for centre, part in centres], -1)
    try:
        mode, (low, high) = np.broadcast_to(prior.mode, value.shape), prior.span()
    except ValueError:  # it has no single mode
        return None
    return mode if np.all((low < mode) & (mode < high)) else None


@jit
def _prior_gaps(priors: Params, centres: Params, values: Params) -> Params:
    return {name: priors[name].log_prior(centres[name]) - priors[name].log_prior(values[name]) for name in centres}


def each_listed(theta: np.ndarray, n_listed: np.ndarray) -> np.ndarray:
    """A copy of `theta` for each combination of the coordinates that pick from a list."""
    lengths = n_listed[n_listed > 0].tolist()
    if (count := math.prod(lengths)) > MOST_RESTARTS:
        raise ModelError(f"The Choice priors allow {count:,} combinations of values; the limit is {MOST_RESTARTS:,}.")
    thetas = np.tile(theta, (count, 1))
    thetas[:, n_listed > 0] = np.indices(lengths).reshape(len(lengths), count).T
    return thetas


def scatter(
    objective: Objective, data: Dataset, around: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Random starts, near `around` and at the data's own magnitudes, each the likeliest of several."""
    shape, is_log = (count * CANDIDATES, len(around)), objective.logarithmic
    sizes = rng.choice(_magnitudes(data.sample(256, rng)), shape) * np.exp(0.05 * rng.normal(size=shape))
    from_data = np.where(is_log, np.log(np.abs(sizes)).clip(-20, 20), sizes)
    spread = np.where(is_log, 1.0, np.maximum(np.abs(around), 1.0)) * np.exp(rng.uniform(-1.5, 1.5, (shape[0], 1)))
    is_far = rng.random(shape) < rng.choice([0.0, 0.5, 1.0], (shape[0], 1))
    candidates = np.where(is_far, from_data, around + spread * rng.normal(size=shape))
    values = np.nan_to_num(values_at(objective, candidates), nan=-np.inf, posinf=-np.inf)
    best = values.reshape(count, CANDIDATES).argmax(axis=1)
    return candidates.reshape(count, CANDIDATES, -1)[np.arange(count), best]


def why_not_finite(objective: Objective, data: Dataset, theta: np.ndarray) -> ValueError:
    bad = with_gaps = NO_ROWS
    for start, block in in_blocks(objective.rows):
        is_bad = ~np.isfinite(row_logliks(objective.likelihood, objective.space.values_at(theta), block))
        is_bad &= is_real(block)
        cells = jax.tree.leaves(block.columns)
        has_gap = np.any([any_in_row(~np.isfinite(np.asarray(column)[: block.used])) for column in cells], axis=0)
        bad = bad.plus(start + np.flatnonzero(is_bad))
        with_gaps = with_gaps.plus(start + np.flatnonzero(is_bad & has_gap))
    if data.kept is not None:
        bad, with_gaps = (rows._replace(first=np.flatnonzero(data.kept)[rows.first]) for rows in (bad, with_gaps))
    if not bad.total:
        return ModelError("The log prior is not finite at any start tried. Give an `init` at which it is.")
    if with_gaps.total:
        return DataError(
            f"The data hold NaN or infinite values in {with_gaps}, and the log-likelihood is not finite there. Drop "
            "those rows, or handle them in `loglik`."
        )
    remedy = "or the start is a poor one: give an `init` at which the log-likelihood is finite."
    if bad.total == len(data):
        return ModelError(f"The log-likelihood is not finite in any row. The model may be wrong, {remedy}")
    return DataError(f"The log-likelihood is not finite in {bad}. The values may be outside the support, {remedy}")


def _magnitudes(sample: Dataset) -> np.ndarray:
    """Numbers of the sizes that parameters tend to have: the data's values and spreads, and their inverses."""
    cells = np.column_stack([c.reshape(len(sample), -1) for c in jax.tree.leaves(widen(sample.columns))])
    cells = np.nan_to_num(cells.astype(float), posinf=0.0, neginf=0.0)
    levels, spans = np.quantile(cells, np.linspace(0, 1, 9), axis=0), np.ptp(cells, axis=0)
    sizes = np.r_[spans[spans > 0], spans[spans > 0] / 10, 1.0]
    beyond = np.r_[levels[-1] + 2 * spans, levels[0] - spans / 4]
    pool = np.r_[levels.ravel(), beyond, sizes, -sizes, 1 / sizes, -1 / sizes]
    return pool[pool != 0]


@host_jit
def _closed_form(objective: SummedObjective) -> Array:
    return objective.closed_form()
