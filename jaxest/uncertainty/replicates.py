"""Refitting a model to many data sets, as lanes of one batch that start from its estimate.

A lane that reaches a plainly regular maximum is done. Any other gets a whole fit of its own, with a verdict.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import stacked_rows, without_room
from jaxest.data.sequences import stacked_tracks
from jaxest.errors import DataError, ModelError
from jaxest.estimation.fit import Fit
from jaxest.estimation.lanes import Own, Stack
from jaxest.estimation.race import objective_of
from jaxest.estimation.scalars import public_values_of_each
from jaxest.estimation.settings import NEWTON_BY_DEFAULT
from jaxest.numerics.trees import Params, power_of_two, put, take
from jaxest.solvers.em import AcceleratedEm
from jaxest.solvers.lane import Code, Lane, SteppedSolver
from jaxest.solvers.newton import POLISH, Newton
from jaxest.solvers.plain_newton import PlainNewton
from jaxest.uncertainty.resampling import Block

WIDEST, LARGEST_BLOCK = 128, 1024  # lanes
SLOW_BLOCK = 32  # of replicates that take long enough for progress to be worth showing
MOST_CELLS = 2**21  # lanes times rows
NEWTON_STEPS, EM_STEPS = 25, 200
LEFT_TO_GAIN = 1e-13
MOST_INFLATED = 1e3  # times the fit's own variance, in any direction


class Replicates(NamedTuple):
    params: Params  # NaN where a replicate gave no sound estimate
    loglik: np.ndarray
    status: np.ndarray


def block_width(fit: Fit, n_rows: int, n: int) -> int:
    cells = n_rows + fit.n_params**2
    most = LARGEST_BLOCK if _is_small_and_regular(fit) and not fit._likelihood.latent else SLOW_BLOCK
    most = most if n > WIDEST // 2 else min(most, power_of_two(n))  # so that the usual counts share one program
    return min(most, power_of_two(MOST_CELLS / cells / 2)) if fit._likelihood.takes_lanes else 1


def refit(fit: Fit, data: Dataset, block: Block, width: int, *, search: bool = False) -> Replicates:
    """`data` is what the block's data sets share. With `search`, a mixture gets its restarts again."""
    n = len(jax.tree.leaves(block)[0])
    params = {name: np.full((n, *np.shape(value)), np.nan) for name, value in fit.params.items()}
    found = Replicates(params, np.full(n, np.nan), np.full(n, "", object))
    if _is_small_and_regular(fit) and not (search and fit._likelihood.latent):
        _as_lanes(fit, data, block, width, found)
    for i in np.flatnonzero(found.status == ""):
        put(found, i, _alone(fit, dataset_of(fit, data, take(block, i)), search))
    return found


def _is_small_and_regular(fit: Fit) -> bool:
    is_smooth = not (fit._errors.verdict.is_rough or fit._likelihood.space.n_listed().any())
    is_smooth &= not len(fit._likelihood.corners(fit._scalars.theta))
    return is_smooth and fit.n_params <= NEWTON_BY_DEFAULT and fit._errors.examined.status == "ok"


def _as_lanes(fit: Fit, data: Dataset, block: Block, width: int, found: Replicates) -> None:
    likelihood, root, n = fit._likelihood, cast(np.ndarray, fit._errors.examined.root), len(found.status)
    objective = objective_of(likelihood, data)
    objective = replace(objective, rows=without_room(objective.rows))
    columns = data.columns if block.responses is None else fit._reading.with_drawn(data.columns, block.responses)
    changed = jax.tree.map(lambda new, old: None if new is old else new, columns, data.columns)
    stacked = stacked_tracks if likelihood.sequential else stacked_rows
    # A last, shorter block is filled up, so that it runs the same compiled programs.
    own = take(stacked(changed, block.counts, objective.rows)[:2], slice(None) if n == width else np.arange(width) % n)
    stack = Stack(objective, jax.device_put(Own(*own)), min(width, WIDEST))

    def climb(solver: SteppedSolver, index: np.ndarray, laps: list[int], tol: float, **options: Any) -> Lane:
        lanes = stack.climb(solver, index, thetas[index], laps, tol, **options)
        thetas[index], values[index] = lanes.theta, lanes.value
        return lanes

    thetas, values, every = np.tile(fit._scalars.theta, (n, 1)), np.zeros(n), np.arange(n)
    if likelihood.latent:
        climb(AcceleratedEm(), every, [EM_STEPS] * 2, 1e-3)
    lanes = climb(PlainNewton(root), every, [2, 3, NEWTON_STEPS], LEFT_TO_GAIN)
    is_done, variances = lanes.code == Code.CONVERGED, lanes.memory.variance
    if len(stalled := np.flatnonzero(lanes.code == Code.STALLED)):
        lanes = climb(Newton(), stalled, [NEWTON_STEPS] * 2, POLISH, basis=root)
        is_done[stalled] = (lanes.code == Code.CONVERGED) & (np.abs(lanes.memory.softening - 1) < 0.2)
        variances[stalled] = np.sum(lanes.memory.whiten**2, axis=(1, 2))
        is_done[stalled] &= lanes.memory.whiten.any(axis=2).sum(axis=1) == root.shape[1]
    is_done &= variances < len(root) + MOST_INFLATED
    params = public_values_of_each(likelihood, thetas)
    if likelihood.latent:
        for i in np.flatnonzero(is_done):
            is_done[i] = not likelihood.spikes(take(params, i), dataset_of(fit, data, take(block, i)))
    put(found, is_done, Replicates(take(params, is_done), values[is_done], np.array("ok")))


def dataset_of(fit: Fit, data: Dataset, own: Block) -> Dataset:
    if own.responses is None:
        return Dataset(data.columns, own.counts).keep()
    return Dataset(fit._reading.with_drawn(data.columns, own.responses))


def _alone(fit: Fit, data: Dataset, search: bool) -> Replicates:
    again = None
    for start in _starts(fit, search):
        # A start may be impossible for these rows, and so may any fit, as of one repeated value.
        with suppress(DataError, ModelError):
            again = fit._problem.on(data, method="auto", tol=None, max_iter=None, **start).solve()
            if not _is_lost(again):
                break
    if again is None or _is_lost(again):
        status = "no_maximum" if again is None else again.status
        return Replicates(dict.fromkeys(fit.params, np.nan), np.array(np.nan), np.array(status))
    verdict, scalars = again._errors.verdict, again._scalars
    is_unsound = np.zeros(len(scalars.names), bool)
    for status, is_concerned in scalars.concerned(verdict).items():
        is_unsound |= is_concerned & (status != "boundary")
    blanks = scalars.unflatten(np.where(is_unsound, np.nan, 0))
    params = {name: value + blanks[name] for name, value in again.params.items()}
    return Replicates(params, np.array(verdict.value), np.array(again.status))


def _starts(fit: Fit, search: bool) -> Iterator[dict[str, Any]]:
    """Options to try in turn: from the estimate, as the fit itself began, and with no `init`."""
    # A family has a start of its own, and its end points move with the data.
    if not search if fit._likelihood.latent else fit._problem.binding.start is None and fit.status == "ok":
        yield {"init": dict(fit._scalars.params), "restarts": None}
    yield {}
    if fit._problem.options.init is not None:
        yield {"init": None, "restarts": None}


def _is_lost(fit: Fit) -> bool:
    return fit._errors.verdict.root is None and not fit.converged
