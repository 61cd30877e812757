"""Damped Newton, scaled by the Hessian's diagonal so that units do not matter.

Derivatives are taken along the columns of a `basis`. A zero column holds a coordinate still, and a
rotated basis resolves directions that are too nearly collinear to tell apart in the original one.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxest.numerics.linalg import eigh
from jaxest.numerics.trees import Array, pytree, select
from jaxest.solvers.lane import Code, Lane, SteppedSolver, all_finite, first_code, fresh_lanes, rounding

POLISH = 1e-9  # the gain that Newton is run to; a runaway shows only at a gain this small
RESOLVED = 1e-11  # scaled curvatures below this are left to a change of basis
LEVEL = 1e-5  # a scaled slope
LONGEST_MEMORY = 1e4  # the most by which a coordinate's remembered scale may exceed its own
SADDLE = -1e-6
LONGEST_LOG_STEP = 5.0
END_GAME = 1e-3  # a gain below which the gradient, not the rounded value, judges a step
MOST_FAILURES = 40

# The first damping, and how much of its scale a coordinate keeps from step to step. The first style is
# the quickest on easy problems; from a far start on a hard one, each finds maxima that others miss.
STYLES = np.array(
    [(0.0, 0.5), (1.0, 0.9), (100.0, 0.0), (1.0, 0.0), (100.0, 1.0), (0.01, 0.9), (10.0, 0.9), (0.1, 1.0), (1e4, 0.7)]
)


class Memory(NamedTuple):
    basis: Array
    style: Array
    gradient: Array
    information: Array  # minus the Hessian
    scale: Array
    move: Array  # the next step to try, in the basis
    promise: Array  # what it should gain
    damping: Array
    stretch: Array
    failures: Array
    whiten: Array  # takes a gradient to a vector whose squared length is twice the gain
    convexity: Array  # the most negative scaled curvature met on the way
    softening: Array  # curvature along the last step, after it over before it
    persistence: Array  # the next step over the last, along the last


@pytree
class Newton(SteppedSolver):
    """The objective gives `derivatives(theta, basis)`, `logarithmic` and `is_careful`."""

    def init(self, objective: Any, thetas: np.ndarray, basis: Array = None, styles: Array = STYLES[0]) -> Lane:
        n, size = thetas.shape
        bases = np.broadcast_to(np.eye(size) if basis is None else basis, (n, size, size)).copy()

        shapes = dict.fromkeys(["information", "whiten"], (size, size)) | dict.fromkeys(
            ["gradient", "scale", "move"], (size,)
        )
        memory = Memory(**{name: np.zeros((n, *shapes.get(name, ()))) for name in Memory._fields})
        memory = memory._replace(basis=bases, style=np.broadcast_to(styles, (n, 2)).copy())
        return fresh_lanes(thetas, memory)

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        old: Memory = lane.memory
        is_fresh = lane.code == int(Code.FRESH)
        move = jnp.where(is_fresh, 0.0, old.move)
        theta = lane.theta + old.basis @ move
        value, gradient, information = objective.derivatives(theta, old.basis)

        rise = value - lane.value
        nearer = 0.5 * jnp.sum((old.whiten @ gradient) ** 2) < 0.5 * lane.gain
        is_better = (rise > 0) | ((lane.gain < END_GAME) & (rise > -END_GAME) & nearer)
        is_level = (lane.gain <= tol) & (rise >= -rounding(value))
        is_wanted = jnp.isfinite(value) & (is_fresh | is_better | is_level)
        is_blocked = ~all_finite(value, gradient, information)
        accept = is_wanted & ~is_blocked

        quality = jnp.where(lane.gain < END_GAME, 1.0, rise / old.promise)
        new = old._replace(
            gradient=gradient,
            information=information,
            softening=jnp.where(is_fresh, 1.0, (move @ information @ move) / (move @ old.information @ move)),
            scale=jnp.where(is_fresh | (lane.gain < END_GAME), 0.0, old.scale * old.style[1]),
            damping=jnp.where(
                is_fresh,
                old.style[0],
                old.damping * jnp.where(quality > 0.75, 0.2, jnp.where(quality < 0.25, 2.0, 1.0)),
            ),
            # Far out on an exponential, Newton gains one e-fold a step; longer steps get there sooner.
            stretch=jnp.where(~is_fresh & (quality > 1.15) & (lane.gain > 1), 2 * old.stretch, 1.0),
            failures=jnp.zeros_like(old.failures),
        )
        memory = select(accept, new, old._replace(stretch=jnp.ones(()), failures=old.failures + 1))
        theta, value = select(accept | is_fresh, (theta, value), (lane.theta, lane.value))
        overshot = ~accept & (old.stretch == 1)
        memory, gain, is_saddle = _propose(memory, theta, value, objective.logarithmic, overshot, move, tol)
        # A push off a saddle that gains nothing has failed too, or a saddle made of rounding would never be left.
        is_idle = accept & ~is_fresh & is_saddle & (gain <= tol) & (rise <= 0)
        memory = memory._replace(failures=jnp.where(is_idle, old.failures + 1, memory.failures))

        # Two small gains in a row, since the last step shows whether the maximum is a regular one.
        is_small = (gain <= tol) & ((lane.gain <= tol) | ((lane.gain < END_GAME) & (gain <= 1e-8 * tol)))
        is_done = ~is_fresh & ~is_saddle & is_small
        is_stuck = (tol >= 0) & (memory.failures >= jnp.where(gain < END_GAME, 8, MOST_FAILURES))
        code = first_code(
            (is_wanted & ~accept & (not objective.is_careful), Code.IMPRECISE),
            (is_fresh & ~accept, Code.NON_FINITE),
            (is_done, Code.CONVERGED),
            (is_stuck & is_blocked, Code.BLOCKED),
            (is_stuck, Code.STALLED),
        )
        return lane._replace(theta=theta, value=value, gain=gain, code=code, memory=memory)


def flatness(value: Array, basis: Array, logarithmic: np.ndarray) -> Array:
    """Curvature to add so that rounding noise in a flat log coordinate is not taken for a slope."""
    logs = basis[np.flatnonzero(logarithmic)]
    return rounding(value) * logs.T @ logs


def own_scale(information: Array, basis: Array, theta: Array, xp: Any) -> Array:
    """The root of each direction's curvature; without any, a scale that makes the point's own size a unit step."""
    root = xp.sqrt(xp.abs(xp.diag(information)))
    return xp.where(root > 0, root, 1 / xp.maximum(xp.abs(theta @ basis), 1))


def _propose(
    memory: Memory, theta: Array, value: Array, logarithmic: np.ndarray, overshot: Array, last: Array, tol: Array
) -> tuple[Memory, Array, Array]:
    information = memory.information + flatness(value, memory.basis, logarithmic)
    own = own_scale(information, memory.basis, theta, jnp)
    scale = jnp.clip(memory.scale, own, LONGEST_MEMORY * own)
    curvatures, directions = eigh(information / scale / scale[:, None])
    directions = directions / scale[:, None]
    # Absolute values turn a saddle's attraction into repulsion.
    firmness = jnp.maximum(jnp.abs(curvatures), RESOLVED)
    whiten = (directions * jnp.where(firmness > RESOLVED, firmness**-0.5, 0.0)).T
    slopes = memory.gradient @ directions
    # A direction with no curvature is left to the verdict only if it has no slope either.
    gain = 0.5 * jnp.sum(jnp.where((firmness > RESOLVED) | (jnp.abs(slopes) > LEVEL), slopes**2 / firmness, 0.0))

    is_saddle = curvatures[0] < SADDLE
    push = jnp.where(is_saddle & (gain <= tol) & (jnp.arange(len(slopes)) == 0), 0.1 * jnp.sqrt(firmness), 0.0)
    pulls = slopes + jnp.where(slopes < 0, -push, push)

    # After a failure, damp enough to shorten the step, whichever curvature dominated it.
    failed = (pulls / (firmness + memory.damping)) ** 2
    dominant = jnp.sum(failed) / jnp.sum(failed / (firmness + memory.damping))
    damping = memory.damping + jnp.where(overshot & (dominant > 0), 2 * dominant, 0.0)
    damping = jnp.where((gain < END_GAME) & (memory.failures == 0), 0.01 * damping, damping)

    lengths = memory.stretch * pulls / (firmness + damping)
    longest = jnp.max(jnp.abs(memory.basis @ (directions @ lengths)) * logarithmic, initial=0.0)
    lengths = lengths * jnp.minimum(1.0, LONGEST_LOG_STEP / 2.0**memory.failures / longest)
    move = directions @ lengths
    unstretched = lengths / memory.stretch
    promise = slopes @ unstretched - 0.5 * firmness @ unstretched**2
    persistence = jnp.where(memory.failures == 0, (move @ information @ last) / (last @ information @ last), 0.0)
    memory = memory._replace(
        scale=scale,
        move=move,
        promise=promise,
        damping=damping,
        whiten=whiten,
        convexity=jnp.minimum(memory.convexity, curvatures[0]),
        persistence=persistence,
    )
    return memory, gain, is_saddle
