"""Finding the kinks and cliffs of a likelihood, and choosing the solver for them."""

import numpy as np

from jaxest.errors import ModelError
from jaxest.estimation.noise import noisy_point
from jaxest.estimation.objective import Objective
from jaxest.estimation.poles import pole_at
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import EPS
from jaxest.solvers.cutting_planes import CuttingPlanes, Gauge
from jaxest.solvers.evaluate import derivatives_at, gradient_at, value_at
from jaxest.solvers.lane import HUGE, HostSolver
from jaxest.solvers.proximal import ProximalNewton

MOST_FOR_CUTTING_PLANES = 256  # coordinates
BISECTIONS = 16
BANDWIDTH = 1.5  # times n ** (1 / 6) standard errors, which is near Hall and Sheather's


def declared_solver(likelihood: Likelihood) -> tuple[str, HostSolver] | None:
    """The method for the kinks that the model knows it has."""
    slopes, elsewhere = likelihood.space.corners()
    if likelihood.kinked().any() or elsewhere.any():
        if (size := likelihood.space.size) > MOST_FOR_CUTTING_PLANES:
            raise ModelError(f"A model with kinks takes up to {MOST_FOR_CUTTING_PLANES} parameters; this has {size:,}.")
        return "cutting_planes", CuttingPlanes()
    return ("proximal_newton", ProximalNewton(slopes)) if slopes.any() else None


def solver_for_roughness(
    objective: Objective, theta: np.ndarray, is_level: bool = False
) -> tuple[str, HostSolver] | None:
    """The method for a kink or a cliff at which a smooth solver has stopped; None if there is neither.

    Where the objective `is_level`, as on the way to infinity, the solver was not stopped by a jump.
    """
    likelihood = objective.likelihood
    if declared := declared_solver(likelihood):
        return declared
    if len(theta) > MOST_FOR_CUTTING_PLANES or not (likelihood.is_opaque or likelihood.has_cliffs):
        return None
    if np.abs(theta).max() > HUGE or noisy_point(objective, theta) is not None:
        return None
    if pole_at(objective, theta, value_at(objective, theta)):
        return None
    gauge = Gauge.at(objective, theta)
    jumps = _are_straight(objective, theta, gauge).any() or (not is_level and _jumps(objective, theta, gauge))
    return ("cutting_planes", CuttingPlanes()) if jumps is None or np.any(jumps) else None


def kinked_coordinates(objective: Objective, theta: np.ndarray, gauge: Gauge) -> np.ndarray:
    """For a model that does not declare them."""
    jumps = _jumps(objective, theta, gauge)
    return _are_straight(objective, theta, gauge) | (False if jumps is None else jumps)


def secant_information(objective: Objective, theta: np.ndarray, root: np.ndarray) -> np.ndarray:
    """The fall in the gradient along each column of `root`, over a span that takes in many kinks."""
    n = float(objective.n_obs)
    wanted, columns = min(BANDWIDTH * n ** (1 / 6), 0.4 * n**0.5), []
    for j, column in enumerate(root.T):
        short, long, length = 0.0, np.inf, wanted
        for _ in range(60):
            behind, ahead = (gradient_at(objective, theta + side * length * column)[1] for side in (-1, 1))
            fall, used = (behind - ahead) @ root / 2, length
            if abs(fall[j] / wanted - 1) < 0.1 or long < 1.1 * short:
                break
            short, long = (length, long) if fall[j] < wanted else (short, length)
            guess = length * np.clip(wanted / max(fall[j], 1e-300), 1 / 16, 16)
            length = guess if short < guess < long else np.sqrt(short * long) or length / 16
        columns.append(fall / used)
    return 0.5 * (np.array(columns) + np.array(columns).T)


def _are_straight(objective: Objective, theta: np.ndarray, gauge: Gauge) -> np.ndarray:
    """The coordinates in which rows have slopes but no curvature. Only kinks or cliffs can then make a maximum."""
    of_rows = np.diag(gauge.information - objective.prior_information(theta))
    return (np.abs(of_rows) <= 1e-12 * np.abs(np.diag(gauge.information))) & (np.diag(gauge.products) > 0)


def _jumps(objective: Objective, theta: np.ndarray, gauge: Gauge) -> np.ndarray | None:
    """The coordinates whose slope jumps close to `theta`; None if the objective is not finite close by."""
    value, way = value_at(objective, theta), gauge.root @ np.random.default_rng(0).normal(size=len(theta))
    way = way.clip(-1 - np.abs(theta), 1 + np.abs(theta))  # on a plateau, a standard error is no guide
    for length in 8.0 ** np.arange(-14, 14):
        bend = value_at(objective, theta + length * way) + value_at(objective, theta - length * way) - 2 * value
        if not np.isfinite(bend):
            return None if length < 1e-3 else np.zeros(len(theta), bool)
        if abs(bend) > 1e4 * gauge.floor:
            break
    spread = np.sqrt(np.diag(gauge.products) / objective.n_obs)
    noise = 1e-4 * spread + 1e3 * EPS * np.abs(gauge.information) @ np.abs(theta) + 1e-300

    def unexplained(a: tuple[np.ndarray, ...], b: tuple[np.ndarray, ...]) -> np.ndarray:
        """The change in the gradient that the curvature at the two ends does not account for."""
        return np.abs(np.nan_to_num(b[2] - a[2] + 0.5 * (a[3] + b[3]) @ (b[0] - a[0]))) / noise

    def at(point: np.ndarray) -> tuple[np.ndarray, ...]:
        return point, *derivatives_at(objective, point)  # type: ignore[return-value]

    left, right = at(theta - length * way), at(theta + 1.1 * length * way)
    whole = unexplained(left, right)
    is_sudden = (whole > 1) & (whole > 0.25 * np.abs(right[2] - left[2]) / noise)
    # A smooth bend fades as the interval is halved about it. A jump does not.
    for _ in range(BISECTIONS if is_sudden.any() else 0):
        middle = at((left[0] + right[0]) / 2)
        left, right = max((left, middle), (middle, right), key=lambda ends: unexplained(*ends)[is_sudden].max())
    return is_sudden & (unexplained(left, right)[is_sudden].max(initial=0) > 1)
