"""EM, plain or accelerated.

EM's step is the gradient preconditioned by the complete-data information. The acceleration is
L-BFGS with that preconditioner, which needs only the steps and gradients already computed and
always points uphill. A step that lowers the objective is dropped, so the climb stays monotone.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.numerics.trees import Array, pytree, select
from jaxest.solvers.lane import Code, Lane, SteppedSolver, all_finite, first_code, fresh_lanes, rounding

PAIRS = 8
FIRST_RADIUS = 0.1
LEAST_FALL = 1e-6  # in the objective; an M step's own rounding may cost less
PLAIN_STEPS = 3  # early steps are too far from quadratic to learn curvature from


class EmStep(NamedTuple):
    """What an objective's `em_step(theta)` returns."""

    value: Array
    gradient: Array
    move: Array  # the M step's coordinates less `theta`
    rounding: Array  # in `value`
    collapsed: Array
    imprecise: Array
    beyond_care: Array = False  # whether it is known that careful arithmetic would fail too


def _verdict_on(found: EmStep, objective: Any) -> tuple[Array, Array]:
    """Whether EM can go on from here, and whether it can only with careful arithmetic."""
    is_sound = all_finite(found.value, found.gradient, found.move) & ~found.collapsed
    care_may_help = jnp.logical_not(objective.is_careful | found.beyond_care)
    return is_sound & ~found.imprecise, (found.imprecise | ~is_sound) & care_may_help


class PlainMemory(NamedTuple):
    gradient: Array
    move: Array
    slope: Array  # the gradient along `move`


@pytree
class PlainEm(SteppedSolver):
    def init(self, objective: Any, thetas: np.ndarray) -> Lane:
        return fresh_lanes(thetas, PlainMemory(np.zeros_like(thetas), np.zeros_like(thetas), np.zeros(len(thetas))))

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        is_fresh = lane.code == int(Code.FRESH)
        theta = lane.theta + jnp.where(is_fresh, 0.0, lane.memory.move)
        found = objective.em_step(theta)
        is_sound, needs_care = _verdict_on(found, objective)
        slope = jnp.abs(found.gradient @ found.move)
        # Steps shrink geometrically, so what is left is the sum of a series.
        rate = jnp.where(is_fresh, 1.0, jnp.sqrt(slope / lane.memory.slope))
        gain = 0.5 * slope / jnp.maximum(1 - jnp.nan_to_num(rate, nan=1.0), 1e-6)
        code = first_code((needs_care, Code.IMPRECISE), (~is_sound, Code.COLLAPSED), (gain <= tol, Code.CONVERGED))
        theta, value = select(jnp.isfinite(found.value), (theta, found.value), (lane.theta, lane.value))
        return lane._replace(
            theta=theta, value=value, gain=gain, code=code, memory=PlainMemory(found.gradient, found.move, slope)
        )


class Memory(NamedTuple):
    gradient: Array
    move: Array
    extra: Array  # what the next step adds to EM's own
    pairs: Array  # (PAIRS, 3, size), newest first: a step, and the fall over it in the gradient and in `move`
    radius: Array  # the most that `extra` may change a coordinate by
    failures: Array


@pytree
class AcceleratedEm(SteppedSolver):
    def init(self, objective: Any, thetas: np.ndarray) -> Lane:
        n, size = thetas.shape
        gradient, move, extra = np.zeros((3, n, size))
        pairs, radius = np.zeros((n, PAIRS, 3, size)), np.full(n, FIRST_RADIUS)
        return fresh_lanes(thetas, Memory(gradient, move, extra, pairs, radius, np.zeros(n, int)))

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        old: Memory = lane.memory
        is_fresh = lane.code == int(Code.FRESH)
        step = jnp.where(is_fresh, 0.0, old.move + old.extra)
        found = objective.em_step(lane.theta + step)
        is_sound, needs_care = _verdict_on(found, objective)
        tried = jnp.max(jnp.abs(old.extra))
        is_plain = is_fresh | (tried == 0)
        accept = is_plain | (is_sound & (found.value >= lane.value - found.rounding))

        pair = jnp.stack([step, old.gradient - found.gradient, old.move - found.move])
        is_learning = ~is_fresh & (lane.n_iter >= PLAIN_STEPS)
        is_concave = (pair[0] @ pair[1] > 0) & (pair[1] @ pair[2] > 0)
        pairs = jnp.concatenate([pair[None], old.pairs[:-1]]) * is_concave
        pairs = jnp.where(is_learning & accept, pairs, old.pairs * (accept | (old.failures == 0)))
        gradient, move = select(accept, (found.gradient, found.move), (old.gradient, old.move))

        direction = _two_loop(pairs, gradient, move)
        slope = jnp.abs(gradient @ move)
        gain = 0.5 * jnp.maximum(gradient @ direction, slope)
        # Where the objective curves upwards, as it does leaving a saddle, go on and go further.
        extra = jnp.where(is_learning & accept & ~is_concave, 2 * step, direction - move)
        extra = jnp.where(accept, extra, old.extra * (old.failures == 0))
        radius = jnp.where(
            accept, jnp.clip(2 * tried, old.radius, 2.0), jnp.where(old.failures == 0, 0.3 * tried, old.radius)
        )
        extra = extra * jnp.minimum(1.0, radius / jnp.maximum(jnp.max(jnp.abs(extra)), 1e-300))
        extra = jnp.where(gradient @ extra > -slope, extra, 0.0)

        code = first_code(
            (accept & needs_care, Code.IMPRECISE),
            (accept & ~is_sound, Code.COLLAPSED),
            (accept & (gain <= tol), Code.CONVERGED),
        )
        is_kept = accept & jnp.isfinite(found.value)
        theta, value = select(is_kept, (lane.theta + step, found.value), (lane.theta, lane.value))
        memory = Memory(
            gradient,
            move,
            extra,
            jnp.nan_to_num(pairs) * (is_sound | ~accept),
            radius,
            jnp.where(accept, 0, old.failures + 1),
        )
        return lane._replace(theta=theta, value=value, gain=gain, code=code, memory=memory)


@pytree
class CheckedEm(SteppedSolver):
    """For steps that may be wrong. A lane stalls where its step would lead down, with minus the fall as its `gain`."""

    solver: SteppedSolver

    def init(self, objective: Any, thetas: np.ndarray) -> Lane:
        return self.solver.init(objective, thetas)

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        after = self.solver.step(objective, lane, tol)
        rise = after.value - lane.value
        has_fallen = (lane.code != int(Code.FRESH)) & (-rise > LEAST_FALL + 16 * rounding(lane.value))
        return select(has_fallen, lane._replace(gain=rise, code=np.int64(Code.STALLED)), after)


def _two_loop(pairs: Array, gradient: Array, move: Array) -> Array:
    """L-BFGS's recursion. The preconditioner is never formed: `move` is its product with the gradient."""
    curvatures = jnp.sum(pairs[:, 0] * pairs[:, 1], axis=1)
    weights = jnp.where(curvatures > 0, 1 / curvatures, 0.0)

    def backwards(carry: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        pair, weight = item
        alpha = weight * jnp.sum(pair[0] * carry[0])
        return carry - alpha * pair[1:], alpha

    def forwards(direction: Array, item: tuple[Array, Array, Array]) -> tuple[Array, None]:
        pair, weight, alpha = item
        return direction + (alpha - weight * jnp.sum(pair[1] * direction)) * pair[0], None

    carry, alphas = jax.lax.scan(backwards, jnp.stack([gradient, move]), (pairs, weights))
    return jax.lax.scan(forwards, carry[1], (pairs, weights, alphas), reverse=True)[0]
