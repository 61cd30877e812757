"""What a solver is: a pure `init` and `step` over one start, which the driver runs as a lane of a batch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxest.numerics.precision import EPS
from jaxest.numerics.trees import Array

HUGE = 1e100  # a coordinate beyond this has run away, in any units


class Code(IntEnum):
    FRESH = 0  # the next step only evaluates `theta`, and is not an iteration
    RUNNING = 1
    CONVERGED = 2  # by the solver's own estimate; the verdict comes later
    STALLED = 3
    NON_FINITE = 4
    COLLAPSED = 5
    IMPRECISE = 6  # must go on with the objective's careful arithmetic
    BLOCKED = 7  # stalled, because the objective is not finite just beyond


class Lane(NamedTuple):
    theta: Array
    value: Array  # of the objective at `theta`, which is being maximised
    gain: Array  # an estimate of what is still to be had
    n_iter: Array
    code: Array
    memory: Any  # the solver's own state


class Solver(ABC):
    """The objective that it is given is a pytree, and has the methods that this solver calls."""

    @abstractmethod
    def init(self, objective: Any, thetas: np.ndarray) -> Lane:
        """A batch of lanes, on the host."""

    def retune(self, objective: Any, lanes: Lane) -> Lane:
        """Called on the host, now and then, with the lanes that are still running."""
        return lanes


class SteppedSolver(Solver):
    """A pytree, whose steps are compiled and batched."""

    has_history = True  # whether anything reads the trace of its steps

    @abstractmethod
    def step(self, objective: Any, lane: Lane, tol: Array) -> Lane:
        """One pass over the data."""


class HostSolver(Solver):
    """One whose steps call SciPy, so that it climbs one lane at a time."""

    def init(self, objective: Any, thetas: np.ndarray) -> Lane:
        return fresh_lanes(thetas, self.blank(thetas))

    def blank(self, thetas: np.ndarray) -> Any:
        """The memory of a batch, in which `climb` may leave something for the verdict."""
        return None

    @abstractmethod
    def climb(self, objective: Any, theta: np.ndarray, tol: float) -> Iterator[Lane]:
        """Where the lane stands at the start, and after each iteration."""


def standing(theta: Array, value: float, gain: float = np.inf, code: Code = Code.RUNNING, memory: Any = None) -> Lane:
    return Lane(theta, value, gain, 0, code, memory)


def fresh_lanes(thetas: Array, memory: Any) -> Lane:
    n = len(thetas)
    return Lane(thetas.copy(), np.full(n, -np.inf), np.full(n, np.inf), np.zeros(n, int), np.zeros(n, int), memory)


def first_code(*cases: tuple[Array, Code]) -> Array:
    """The code of the first case that holds, or RUNNING."""
    code: Array = np.int64(Code.RUNNING)
    for condition, case in reversed(cases):
        code = jnp.where(condition, np.int64(case), code)
    return code


def all_finite(*arrays: Array) -> Array:
    return jnp.isfinite(sum(jnp.sum(array * 0.0) for array in arrays))


def rounding(value: Array) -> Array:
    """Differences in the objective below this mean nothing."""
    return 256 * EPS * (1 + abs(value))
