"""Judging a hidden Markov model's maximum by the Hessian of a sample, where that of all the steps would be slow."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxest.estimation.large import sample_information
from jaxest.estimation.objective import Objective
from jaxest.estimation.race import Race

WELL_INSIDE = 8.0  # a log coordinate; a sample holds too few rarer events to tell them from impossible ones


def window_information(race: Race, objective: Objective, lane: int) -> Callable[[np.ndarray], float] | None:
    """As `sample_information`. A lone sequence's `initial`, of which windows say nothing, is checked and held."""
    model: Any = objective.likelihood
    theta, corners = race.lanes.theta[lane], model.corners(race.lanes.theta[lane])
    is_free = np.ptp(corners, axis=0) == 0 if len(corners) else np.ones(len(theta), bool)
    if not is_free.any() or (np.abs(theta) > WELL_INSIDE)[is_free & objective.logarithmic].any():
        return None
    if len(corners):
        gains = model.corner_gains(theta, objective.rows)
        if not gains.max() <= race.settings.tol < np.ptp(gains):
            return None
        if not race.settings.is_textbook:
            theta[:] = corners[gains.argmax()]
            race.lanes.value[lane] += gains.max()
        fixed = model.space.fixed | {"initial": model.space.values_at(theta)["initial"]}
        objective = replace(objective, likelihood=replace(model, space=replace(model.space, fixed=fixed)))
    gain_from = sample_information(objective, race.data, theta[is_free], race.certain, race.rng)
    return (lambda gradient: gain_from(gradient[is_free])) if gain_from else None
