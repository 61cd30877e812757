"""The verdict on a maximum that has no zero gradient.

The solver has checked the one-sided slopes. The coordinates that are on a kink or a cliff are then held,
and the others get the usual examination.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxest.estimation.certify import certify, outwards
from jaxest.estimation.kinks import kinked_coordinates
from jaxest.estimation.objective import Objective
from jaxest.estimation.poles import pole_at
from jaxest.estimation.verdict import STATUSES, Verdict
from jaxest.solvers.cutting_planes import Gauge
from jaxest.solvers.evaluate import derivatives_at
from jaxest.solvers.lane import Code, Lane
from jaxest.solvers.walls import Contact

SINGULAR = 1e-12  # a scaled curvature


def certify_kinks(objective: Objective, lane: Lane, budget: int, tol: float, on_round: Callable[[], None]) -> Verdict:
    """`lane` is from cutting planes or proximal Newton."""
    theta, contact = lane.theta.copy(), lane.memory
    on_wall = np.zeros(len(theta), bool) if contact is None else contact.is_held
    likelihood = objective.likelihood
    if pole := pole_at(objective, theta, lane.value):
        return pole
    if lane.code != Code.CONVERGED or (on_wall.any() and contact.is_undefined):
        if lane.code != Code.RUNNING and (blown_up := outwards(theta, objective.logarithmic)).any():
            return Verdict(
                "no_maximum", theta, lane.value, lane.gain, "unbounded", None, {"no_maximum": blown_up[None]}
            )
        return Verdict("not_converged", theta, lane.value, lane.gain, "cap" if lane.code == Code.RUNNING else "stall")
    slopes, elsewhere = objective.space.corners()
    gauge = Gauge.at(objective, theta) if isinstance(contact, Contact) else None
    of_rows = held = likelihood.kinked()
    if gauge and likelihood.is_opaque:
        held = kinked_coordinates(objective, theta, gauge)
        curvatures = np.diag(gauge.information - objective.prior_information(theta))
        of_rows = held & (curvatures < 0.5 * np.diag(gauge.products))
    held = held | elsewhere | ((slopes > 0) & ((theta == 0) | (gauge is not None)))
    verdict = certify(objective, theta, budget, tol, on_round, held=held | on_wall)
    if verdict.root is None:
        return verdict
    root, nulls = _with_held(objective, verdict, held & ~on_wall, of_rows & ~on_wall, gauge)
    directions = dict(verdict.directions)
    edges = np.diag(np.where(on_wall, 1 + np.abs(theta), 0.0))[on_wall]
    for status, rows in {"boundary": edges, "unidentified": 1e3 * nulls.T}.items():
        if len(rows):
            directions[status] = np.r_[directions.get(status, rows[:0]), rows]
    status = max(directions, key=STATUSES.index, default="ok")
    reason = "kink" if status == "ok" and of_rows.any() else ""
    rough = {"is_rough": True, "is_on_kink": bool((of_rows & ~on_wall).any())}
    return replace(verdict, status=status, reason=reason, root=root, directions=directions, **rough)  # type: ignore[arg-type]


def _with_held(
    objective: Objective, verdict: Verdict, held: np.ndarray, of_rows: np.ndarray, gauge: Gauge | None
) -> tuple[np.ndarray, np.ndarray]:
    """A root of the covariance that takes in the held coordinates, and the directions without information.

    Where rows have kinks, the outer product of their scores estimates the expected information.
    """
    assert verdict.root is not None
    theta, none = verdict.theta, np.zeros((len(held), 0))
    if not held.any():
        return verdict.root, none
    if gauge and of_rows.any():
        information = _across_the_kink(objective, theta, gauge, of_rows)
    else:
        information = derivatives_at(objective, theta)[2]
    basis = np.c_[verdict.root, np.eye(len(held))[:, held]]
    information = basis.T @ information @ basis
    scale = np.sqrt(np.abs(np.diag(information)))
    scale = np.where(scale > 0, scale, 1.0)
    curvatures, vectors = np.linalg.eigh(information / scale / scale[:, None])
    directions, is_firm = basis / scale @ vectors, curvatures > SINGULAR * len(scale)
    if not is_firm.all() and not of_rows.any():  # the penalty is what determines the zeros, as with too few rows
        return verdict.root, none
    return directions[:, is_firm] / np.sqrt(curvatures[is_firm]), directions[:, ~is_firm]


def _across_the_kink(objective: Objective, theta: np.ndarray, gauge: Gauge, of_rows: np.ndarray) -> np.ndarray:
    """The information of the two sides, in the proportion that balances their slopes."""
    way = (gauge.root @ np.ones(len(theta))) * of_rows
    nudge = max(1e3 * gauge.floor, 1e-12) * way
    sides = [Gauge.at(objective, theta + side * nudge) for side in (-1, 1)]
    behind, ahead = (side.gradient @ way for side in sides)
    share = np.clip(behind / (behind - ahead), 0, 1) if behind > ahead else 0.5
    information, products = (
        (1 - share) * getattr(sides[0], n) + share * getattr(sides[1], n) for n in ("information", "products")
    )
    return np.where(np.outer(of_rows, of_rows), products + objective.prior_information(theta), information)
