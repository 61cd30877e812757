"""Newton's method with no damping, for many lanes that start close to regular maxima. Its steps are the cheapest."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxest.numerics.linalg import cholesky, invert_lower
from jaxest.numerics.trees import Array, pytree, select
from jaxest.solvers.lane import Code, Lane, SteppedSolver, first_code, fresh_lanes, rounding

CLOSE = 1e-5  # a gain from which the last step is taken unchecked, if the gains are falling quadratically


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
        theta = lane.theta + lane.memory.step
        value, gradient, information = objective.derivatives(theta, self.basis)
        whiten = invert_lower(cholesky(information))
        slopes = whiten @ gradient
        gain, memory = 0.5 * slopes @ slopes, Memory(self.basis @ (slopes @ whiten), jnp.sum(whiten**2))
        is_better = jnp.isfinite(value) & (value >= lane.value - rounding(value))
        is_sound = is_better & jnp.isfinite(gain)
        # Each gain is a constant times the square of the one before, except on the way to infinity.
        is_quadratic = (gain < 0.01 * lane.gain) & (gain**3 <= tol * lane.gain**2) & (lane.code != int(Code.FRESH))
        is_done = (gain < CLOSE) & (is_quadratic | (gain < 1e-20))
        theta, value = select(is_done, (theta + memory.step, value + gain), (theta, value))
        halved = lane._replace(memory=lane.memory._replace(step=lane.memory.step / 2))
        moved = select(is_sound, lane._replace(theta=theta, value=value, gain=gain, memory=memory), halved)
        is_stuck = ~is_sound & (is_better | (lane.code == int(Code.FRESH)))
        return moved._replace(code=first_code((is_stuck, Code.STALLED), (is_sound & is_done, Code.CONVERGED)))
