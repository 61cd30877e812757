"""Telling a density that is infinite at an end point from one that merely stops there."""

import numpy as np

from jaxest.estimation.objective import Objective
from jaxest.estimation.verdict import Verdict
from jaxest.solvers.evaluate import values_at

MOST_COORDINATES = 256
STEPS = 4.0 ** np.arange(16)  # in units of the last place
LEAST_FALL = 0.01


def pole_at(objective: Objective, theta: np.ndarray, value: float) -> Verdict | None:
    """The verdict, if the objective falls by equal amounts as some parameter's distance from here is multiplied."""
    space, may_have_one = objective.space, objective.likelihood.is_opaque or objective.likelihood.has_cliffs
    if not may_have_one or space.size > MOST_COORDINATES or not np.isfinite(value):
        return None
    public = space.values_at(theta)
    origin, is_at_pole = space.guess(public), np.zeros(space.size, bool)
    for name in space.free:
        for entry in np.ndindex(public[name].shape) if space.constraints[name].size == public[name].size else ():
            at = public[name][entry]
            trials = np.repeat(public[name][None], 3 * len(STEPS), axis=0)
            # Away from here on each side, and away from 0, which floats can near without end.
            trials[:, *entry] = np.r_[at + STEPS * np.spacing(at), at - STEPS * np.spacing(at), at / STEPS[::-1]]
            thetas = np.array([space.guess(public | {name: trial}) for trial in trials])
            above, below, from_zero = np.split(values_at(objective, thetas), 3)
            if any(map(_falls_like_a_log, [above, below, from_zero[:4] if from_zero[0] > value else from_zero[:0]])):
                is_at_pole[np.abs(thetas - origin).max(axis=0).argmax()] = True
    if not is_at_pole.any():
        return None
    return Verdict("no_maximum", theta.copy(), value, np.inf, "unbounded", None, {"no_maximum": 1.0 * is_at_pole[None]})


def _falls_like_a_log(values: np.ndarray) -> bool:
    falls = -np.diff(np.where(np.isfinite(values), values, np.nan))
    is_steady = (falls[1:] > LEAST_FALL) & (np.abs(falls[:-1] - falls[1:]) < 0.3 * falls[1:])
    return bool((is_steady[1:] & is_steady[:-1]).any())
