"""L-BFGS and other optax optimisers, on coordinates scaled to equal curvature.

The optimiser sees a loss per observation with curvature near 1 in every coordinate, so its learning
rate means the same whatever the units and the number of rows.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError, whole_number
from jaxest.numerics.precision import host_jit, jit
from jaxest.numerics.tracing import Traced, trace
from jaxest.numerics.trees import Array, put, pytree, select, static, take, to_host
from jaxest.solvers.journal import remembered
from jaxest.solvers.lane import Code, Lane, SteppedSolver, all_finite, first_code, fresh_lanes

PROBES = 8
AVERAGED = 8  # the average of noisy steps leans on about the last one in this many


@dataclass(frozen=True)
class Optimiser:
    """The user's `method`, when that is optax's, with their `batch_size`."""

    transform: Any
    batch_size: int | None = None

    @classmethod
    def of(cls, method: Any) -> "Optimiser | None":
        if hasattr(method, "init") and hasattr(method, "update"):
            return cls(method)
        return method if isinstance(method, cls) else None

    def traced(self) -> Traced:
        """Which shows its rates and schedules."""
        import optax

        transform = optax.with_extra_args_support(self.transform)
        return trace(
            lambda x: transform.update(x, transform.init(x), x, value=x[0], grad=x, value_fn=jnp.sum), np.ones(2)
        )


def in_batches(method: Any, batch_size: Any) -> Any:
    """`method`, carrying any `batch_size`, so that a refit by another method leaves both behind."""
    if batch_size is None:
        return method
    size = whole_number(batch_size, "`batch_size`", 1)
    if not Optimiser.of(method):
        raise ModelError(
            f"`batch_size` needs an optax optimiser, as in method=optax.adam(0.05), but `method` is {method!r}. The "
            "other methods choose their own samples."
        )
    return Optimiser(method, size)


class Memory(NamedTuple):
    position: Array  # the optimiser's latest point, times `scale`; the lane keeps the best one
    scale: Array
    state: Any
    failures: Array


@pytree
class FirstOrder(SteppedSolver):
    """The objective gives `value_and_gradient(theta)`, `n_obs` and `is_careful`."""

    optimiser: Any = static()
    has_line_search: bool = static(default=False)  # if so it has the next value and gradient in its state

    def init(self, objective: Any, thetas: np.ndarray) -> Lane:
        scales = np.array([equilibrate(objective, theta) for theta in thetas]) / np.sqrt(objective.n_obs)
        states = to_host(_init(self, thetas * scales))
        return fresh_lanes(thetas, Memory(thetas * scales, scales, states, np.zeros(len(thetas), int)))

    def retune(self, objective: Any, lanes: Lane) -> Lane:
        """Scale anew where the curvature has changed much, as it does on the way from a far start."""
        anew = self.init(objective, lanes.theta).memory
        changed = np.abs(np.log(anew.scale / lanes.memory.scale)).max(axis=1) > np.log(3)
        if not self.has_line_search:  # the user's optimiser may be part of the way through a schedule
            anew = anew._replace(state=lanes.memory.state)
        put(lanes.memory, changed, take(anew, changed))
        return lanes

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        import optax

        position, scale, state, failures = lane.memory

        def loss_and_gradient(position: Array) -> tuple[Array, Array]:
            value, gradient = objective.value_and_gradient(position / scale)
            return -value / objective.n_obs, -gradient / scale / objective.n_obs

        # The gradient is taken inside the chunked sum, so optax is handed it ready-made.
        loss = jax.custom_vjp(lambda position: loss_and_gradient(position)[0])
        loss.defvjp(loss_and_gradient, lambda gradient, cotangent: (cotangent * gradient,))
        if self.has_line_search:
            value, gradient = optax.value_and_grad_from_state(loss)(position, state=state)
        else:
            value, gradient = loss_and_gradient(position)
        optimiser = optax.with_extra_args_support(self.optimiser)
        updates, state = optimiser.update(gradient, state, position, value=value, grad=gradient, value_fn=loss)

        is_fresh = lane.code == int(Code.FRESH)
        is_sound = all_finite(value, gradient)
        latest = position / scale, -value * objective.n_obs, 0.5 * objective.n_obs * gradient @ gradient
        is_best = is_fresh | (is_sound & (latest[1] > lane.value))
        theta, best, gain = select(is_best, latest, (lane.theta, lane.value, lane.gain))
        failures = jnp.where(is_best, 0, failures + 1)
        code = first_code(
            (jnp.isfinite(value) & ~is_sound & (not objective.is_careful), Code.IMPRECISE),
            (~is_sound, Code.NON_FINITE),
            (gain <= tol, Code.CONVERGED),
            (self.has_line_search & (failures >= 4) & (tol >= 0), Code.STALLED),
        )
        memory = Memory(jnp.where(is_sound, position + updates, position), scale, state, failures)
        memory = select(is_sound, memory, lane.memory)
        return lane._replace(theta=theta, value=best, gain=gain, code=code, memory=memory)


@pytree
class Stochastic(FirstOrder):
    """The objective gives another for each step. No step can be told to be the best, so the lane keeps an average."""

    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        count = lane.n_iter + (lane.code != int(Code.FRESH))
        latest = super().step(objective.at(count), lane._replace(code=np.int64(Code.FRESH)), -1.0)
        theta = lane.theta + (latest.theta - lane.theta) * jnp.minimum(1.0, AVERAGED / (count + 1))
        return latest._replace(theta=select(latest.code == int(Code.RUNNING), theta, lane.theta), gain=lane.gain)


@cache
def lbfgs() -> FirstOrder:
    import optax

    return FirstOrder(optax.lbfgs(memory_size=20), has_line_search=True)


def equilibrate(objective: Any, theta: np.ndarray) -> np.ndarray:
    """Scales that give the Hessian rows of length about 1, from products with random vectors (Ruiz's method)."""
    return remembered(lambda: _equilibrate(objective, theta), "scales", theta)


def information_times(objective: Any, theta: Array, vectors: Array) -> Array:
    """Minus the Hessian times each of `vectors`."""
    return remembered(lambda: _information_times(objective, theta, vectors), "products", theta, vectors)


def _equilibrate(objective: Any, theta: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    scale = np.ones(len(theta))
    for _ in range(16):
        probes = rng.choice([-1.0, 1.0], (PROBES, len(theta)))
        products = np.asarray(_information_times(objective.for_lanes(PROBES), theta, probes / scale))
        if not np.isfinite(products).all() and not objective.is_careful:
            return _equilibrate(objective.careful(), theta)
        with np.errstate(all="ignore"):
            lengths = np.sqrt(np.mean((products / scale) ** 2, axis=0))
        lengths = np.where((lengths > 0) & np.isfinite(lengths), lengths, 1.0)
        scale *= np.sqrt(lengths)
        if np.abs(np.log(lengths)).max() < np.log(4):
            break
    return scale


@host_jit
def _information_times(objective: Any, theta: Array, vectors: Array) -> Array:
    return -jax.vmap(lambda v: jax.jvp(objective.value_and_gradient, (theta,), (v,))[1][1])(vectors)


@jit
def _init(solver: FirstOrder, positions: Array) -> Any:
    return jax.vmap(solver.optimiser.init)(positions)
