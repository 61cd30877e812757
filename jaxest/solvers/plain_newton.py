"""Newton's method with no damping, for many lanes that start close to regular maxima. Its steps are the cheapest."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxest.numerics.linalg import cholesky, invert_lower
from jaxest.numerics.trees import Array, pytree, select
from jaxest.solvers.lane import Code, Lane, SteppedSolver, first_code, fresh_lanes, rounding

CLOSE = 1e-5  # a gain from which the last step is taken unchecked, if the gains are falling quadratically
SETTLED = 0.1  # the change in a variance over the last step. On the way to an edge or to infinity it is e - 1
LONGEST_LOG_STEP = 2.0


class Memory(NamedTuple):
    step: Array  # the next, in `theta`
    variance: Array  # summed over the basis


@pytree
class PlainNewton(SteppedSolver):
    """A step that loses is halved. A lane stalls at its last good point where the objective is not concave."""

    basis: Array

    def init(self, objective: Any, thetas: np.ndarray) -> Lane:
        return fresh_lanes(thetas, Memory(np.zeros_like(thetas), np.zeros(len(thetas))))

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        trial, _, whiten = _try(objective, lane, self.basis)
        gain = trial.gain
        # Each gain is a constant times the square of the one before, except on the way to infinity.
        is_quadratic = (gain < 0.01 * lane.gain) & (gain**3 <= tol * lane.gain**2) & (lane.code != int(Code.FRESH))
        is_done = (gain < CLOSE) & (is_quadratic | (gain < 1e-20))
        return _go_on(lane, trial._replace(memory=Memory(self.basis @ trial.memory, jnp.sum(whiten**2))), is_done)


class SettledMemory(NamedTuple):
    step: Array
    root: Array  # `root @ root.T` is the inverse of the information
    curvatures: Array  # the information's diagonal
    steps: Array  # the trials that were kept, the start included


@pytree
class SettledNewton(SteppedSolver):
    """As `PlainNewton`, but it ends only where it has seen less than `tol` to gain, so its errors can be reported."""

    def init(self, objective: Any, thetas: np.ndarray) -> Lane:
        step, curvatures = np.zeros((2, *thetas.shape))
        root = np.zeros((*thetas.shape, thetas.shape[1]))
        return fresh_lanes(thetas, SettledMemory(step, root, curvatures, np.zeros(len(thetas), int)))

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        trial, information, whiten = _try(objective, lane, np.eye(len(lane.theta)))
        before, variances = jnp.sum(lane.memory.root**2, axis=1), jnp.sum(whiten**2, axis=0)
        is_done = (trial.gain <= tol) & jnp.all(jnp.abs(variances - before) < SETTLED * before)
        longest = jnp.max(jnp.abs(trial.memory) * objective.logarithmic)
        step = trial.memory / jnp.maximum(longest / LONGEST_LOG_STEP, 1.0)
        memory = SettledMemory(step, whiten.T, jnp.diag(information), lane.memory.steps + 1)
        return _go_on(lane, trial._replace(memory=memory), is_done)


def _try(objective: Any, lane: Lane, basis: Array) -> tuple[Lane, Array, Array]:
    """The lane after its step, with the next step in the basis as its memory; the information; its inverse root."""
    theta = lane.theta + lane.memory.step
    value, gradient, information = objective.derivatives(theta, basis)
    whiten = invert_lower(cholesky(information))
    slopes = whiten @ gradient
    trial = lane._replace(theta=theta, value=value, gain=0.5 * slopes @ slopes, memory=slopes @ whiten)
    return trial, information, whiten


def _go_on(lane: Lane, trial: Lane, is_done: Array) -> Lane:
    """A trial whose gain is too small to show in the rounded value is judged by that gain."""
    has_risen = (trial.value >= lane.value - rounding(trial.value)) | (trial.gain < jnp.minimum(lane.gain, 1e-9))
    is_better = jnp.isfinite(trial.value) & has_risen & (trial.value >= lane.value - CLOSE - rounding(trial.value))
    is_sound = is_better & jnp.isfinite(trial.gain)
    finished = trial._replace(theta=trial.theta + trial.memory.step, value=trial.value + trial.gain)
    halved = lane._replace(memory=lane.memory._replace(step=lane.memory.step / 2))
    moved = select(is_sound, select(is_done, finished, trial), halved)
    is_stuck = ~is_sound & (is_better | (lane.code == int(Code.FRESH)))
    return moved._replace(code=first_code((is_stuck, Code.STALLED), (is_sound & is_done, Code.CONVERGED)))
