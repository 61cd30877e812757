"""A level bundle method, for objectives with kinks and cliffs.

Each gradient gives a plane that lies above a concave objective. A step goes to the nearest point at which
all planes promise `level` more, and the level is lowered when there is none nearby. At the end some average
of the gradients within rounding of the point is zero, so that no one-sided slope leads uphill.
"""

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxest.numerics.precision import EPS
from jaxest.solvers.evaluate import derivatives_at, gradient_at, score_products_at
from jaxest.solvers.lane import HUGE, Code, HostSolver, Lane, standing
from jaxest.solvers.newton import LONGEST_LOG_STEP, own_scale
from jaxest.solvers.walls import Contact, Walls

FLAT = 1e-5  # a slope, in standard deviations of the score
COARSEST = 0.05  # standard errors; a point that rounding blurs by more is not resolved


class Gauge(NamedTuple):
    """The objective's own units near a point."""

    root: np.ndarray  # along each column, the score varies by about 1
    floor: float  # differences in the objective below this may be rounding
    blur: float  # the rounding of `theta`, along those columns
    gradient: np.ndarray
    products: np.ndarray  # of the rows' scores
    information: np.ndarray

    @classmethod
    def at(cls, objective: Any, theta: np.ndarray) -> "Gauge":
        magnitude, products = score_products_at(objective, theta)
        gradient, information, products = map(np.nan_to_num, (*derivatives_at(objective, theta)[1:], products))
        scale = own_scale(np.abs(products) + np.abs(information), np.eye(len(theta)), theta, np)
        curvatures, vectors = np.linalg.eigh(information / scale / scale[:, None])
        metric = products / scale / scale[:, None] + vectors * np.abs(curvatures) @ vectors.T
        firmness, directions = np.linalg.eigh(metric + np.diag(np.diag(metric) < 1e-12))
        blur = EPS * float(np.abs(theta) @ scale)
        floor = 500 * EPS * np.nan_to_num(magnitude) + 8 * blur + 8 * EPS * np.abs(theta) @ np.abs(gradient) + 1e-300
        return cls(
            directions / scale[:, None] / np.sqrt(firmness.clip(1e-13)), floor, blur, gradient, products, information
        )


class CuttingPlanes(HostSolver):
    """The objective gives `score_products`, and what `Walls` needs. A lane's memory is its `Contact`."""

    def blank(self, thetas: np.ndarray) -> Contact:
        return Contact(np.zeros(thetas.shape, bool), np.zeros(len(thetas), bool))

    def climb(self, objective: Any, theta: np.ndarray, tol: float) -> Iterator[Lane]:
        value, gradient = gradient_at(objective, theta)
        yield standing(theta, value, code=Code.RUNNING if np.isfinite(value + gradient.sum()) else Code.NON_FINITE)
        walls, level = Walls(objective), 1.0
        while True:
            # Far planes can cut off a maximum that is not concave, so only a bundle that stayed put is believed.
            bundle = _Bundle(objective, walls, theta, value, gradient)
            is_resolved = yield from bundle.tighten(level)
            has_moved = bundle.value - value > 30 * bundle.gauge.floor
            theta, value, gradient, level = bundle.theta, bundle.value, bundle.gradient, 0.0
            if not (is_resolved and has_moved):
                code = Code.CONVERGED if is_resolved and bundle.gauge.blur < COARSEST else Code.STALLED
                yield standing(theta, value, 0.0, code, walls.contact(theta, bundle.gauge.root))
                return


class _Bundle:
    def __init__(self, objective: Any, walls: Walls, theta: np.ndarray, value: float, gradient: np.ndarray) -> None:
        self.objective, self.walls = objective, walls
        self.theta, self.value, self.gradient = theta, value, gradient
        self.points, self.values, self.gradients = theta[None], np.array([value]), gradient[None]
        self.idle = np.zeros(1, int)  # steps since each plane last bore on one
        self.gauge = Gauge.at(objective, theta)
        walls.forget()

    def tighten(self, level: float) -> Generator[Lane, None, bool]:
        """Climb until nothing above rounding is promised. False if the planes stopped helping before that."""
        reach, n_moves, n_misses, gauged = 2.0, 0, 0, self.value
        while True:
            is_last = level <= self.gauge.floor
            level = max(level, self.gauge.floor)
            step = self._shortest_step(level)
            length = np.inf if step is None else float(step @ step) / level
            is_futile = n_misses > 50 + 20 * len(self.theta)
            if step is None or is_futile or length > (level / FLAT**2 if is_last else reach):
                if is_last:
                    return not is_futile
                level, n_misses = level / 3, 0
                continue
            move = self.gauge.root @ step
            longest = np.abs(move * self.objective.logarithmic).max()
            if longest > LONGEST_LOG_STEP and not is_last:
                level /= 3
                continue
            rise = self._try(self.theta + move * min(1.0, LONGEST_LOG_STEP / max(longest, 1.0)), 0.1 * level)
            n_misses = 0 if rise >= 0.1 * level else n_misses + 1
            if rise >= 0.1 * level:
                n_moves += 1
                reach = max(reach, 4 * length) if rise > 0.6 * level else reach
                level *= 8 if rise > 0.95 * level else 2 if rise > 0.6 * level else 1
                if n_moves % 8 == 0 and self.value - gauged > 0.05 * self.objective.n_obs:
                    self.gauge, gauged = Gauge.at(self.objective, self.theta), self.value
            elif not rise > -5 * level:
                reach = max(length, reach / 2)
            if self.gauge.blur > COARSEST or np.abs(self.theta).max() > HUGE:
                return False
            yield standing(self.theta, self.value, level)

    def _try(self, trial: np.ndarray, wanted: float) -> float:
        """Add the plane at `trial`, and move there if it gains enough."""
        value, gradient = gradient_at(self.objective, trial)
        if not np.isfinite(value):
            trial = self.walls.meet(trial, value, self.theta, self.gauge.root)
            value, gradient = gradient_at(self.objective, trial)
        if not np.isfinite(value + gradient.sum()):
            return -np.inf
        kept = np.argsort(self.idle, kind="stable")[: 3 * len(trial) + 10]
        self.points, self.gradients = np.r_[trial[None], self.points[kept]], np.r_[gradient[None], self.gradients[kept]]
        self.values, self.idle = np.r_[value, self.values[kept]], np.r_[0, self.idle[kept] + 1]
        if (rise := value - self.value) >= wanted:
            self.theta, self.value, self.gradient = trial, value, gradient
        return rise

    def _shortest_step(self, level: float) -> np.ndarray | None:
        excess = np.abs(self.values - self.value + np.sum(self.gradients * (self.theta - self.points), axis=1))
        normals, room = self.walls.around(self.theta)
        slopes = np.r_[self.gradient[None], self.gradients, -normals] @ self.gauge.root
        step, multipliers = least_distance(slopes, np.r_[level, level - excess, -room])
        self.idle[multipliers[1 : len(self.idle) + 1] > 0] = 0
        return step


def least_distance(matrix: np.ndarray, least: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The shortest `x` with `matrix @ x >= least`, or None, and the multipliers (Lawson and Hanson's reduction)."""
    from scipy.optimize import nnls

    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(matrix, axis=1)
    if not (np.isfinite(lengths).all() and np.isfinite(least).all()):  # as far down a runaway
        return None, np.zeros(len(least))
    if (least[lengths == 0] > 0).any():
        return None, 1.0 * (lengths == 0)
    lengths = np.where(lengths > 0, lengths, 1.0)
    unit = (least / lengths).max()
    system = np.r_[matrix.T / lengths, [(least / lengths / unit).clip(-1e12)]]
    system /= np.linalg.norm(system, axis=0).clip(1.0)
    target = np.eye(len(system))[-1]
    multipliers = nnls(system, target, maxiter=30 * system.shape[1])[0]
    residual = system @ multipliers - target
    gap = float(residual @ residual)
    return (residual[:-1] * unit / gap if gap > 1e-14 else None), multipliers
