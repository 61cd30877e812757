"""The ways in which a user's E and M steps can disagree with the log-likelihood, found and put into words."""

from typing import cast

import numpy as np

from jaxest.data.table import quoted
from jaxest.errors import ModelError, shown
from jaxest.estimation.objective import Objective
from jaxest.estimation.own_em import OwnEmObjective
from jaxest.estimation.sharpness import bends_at
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params, to_host
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.lane import rounding

CLEAR_RISE = 1e-3
# Sound EM gains at least the observed share of the information times what one coordinate could, and no share is less.
LEAST_OBSERVED = 1e-4
RUNGS = 4.0 ** -np.arange(8)
MOST_PROBED = 4  # coordinates


def lowering(objective: Objective, theta: np.ndarray, fall: float) -> ModelError:
    return ModelError(
        f"A step of `e_step` and `m_step` lowers the {_target(objective)} by {fall:.3g}, from "
        f"{_described(objective, theta)}. EM never does that. {_remedy(objective)}"
    )


def false_fixed_point(objective: Objective, theta: np.ndarray, value: float, gain: float) -> ModelError | None:
    """The error, if the steps have stopped with only `gain` in sight where one coordinate alone can gain far more."""
    bends, space = bends_at(objective, theta), objective.space
    with np.errstate(all="ignore"):
        moves = np.nan_to_num(bends.slope / bends.curvature, nan=0.0, posinf=1.0, neginf=-1.0)
        promised = np.nan_to_num(0.5 * bends.slope * moves)
    least = max(CLEAR_RISE, (gain + rounding(value)) / LEAST_OBSERVED)
    suspects = [j for j in np.argsort(-promised)[:MOST_PROBED] if promised[j] > least]
    if not suspects:
        return None
    # On a kink the slope promises what no step delivers.
    steps = np.array([(np.arange(space.size) == j) * moves[j] * rung for j in suspects for rung in RUNGS])
    rises = np.nan_to_num(values_at(objective, theta + steps) - value, neginf=0.0).reshape(len(suspects), -1)
    rising = np.array(suspects)[rises.max(axis=1) > least]
    if not (names := [name for name in space.free if space.mask([name])[rising].any()]):
        return None
    left_out = [name for name in names if name not in cast(OwnEmObjective, objective).likelihood.steps.m_step.result]
    remedy = f"`m_step` leaves out {quoted(left_out)}: update it, or make it a constant in `loglik`."
    return ModelError(
        f"`e_step` and `m_step` stop at {_described(objective, theta)}, which is not a maximum of the "
        f"{_target(objective)}: changing {quoted(names)} raises it by {rises.max():.3g} or more. "
        f"{remedy if left_out else _remedy(objective)}"
    )


def dead_end(objective: Objective, theta: np.ndarray) -> ModelError:
    """For when no start could go on. One stopped at `theta`."""
    constraints = objective.space.constraints
    wrong = [
        f"`m_step` returns {name} = {shown(value)}, which must be {constraints[name].requirement}"
        for name, value in to_host(_updates(objective, theta)).items()
        if not constraints[name].contains(value)
    ]
    cause = wrong[0] if wrong else f"the {_target(objective)} or its gradient is not finite there or a step later"
    return ModelError(
        f"EM could not go on from any start. At {_described(objective, theta)}, {cause}. Check `e_step` and `m_step`; "
        "if a component has lost its rows, try another `init`."
    )


def _target(objective: Objective) -> str:
    return "log posterior" if objective.has_prior else "log-likelihood"


def _remedy(objective: Objective) -> str:
    prior = "must include the prior" if objective.has_prior else "must leave out any prior, penalty or floor"
    return f"Check the steps against `loglik`; in this fit `m_step` {prior}. method='newton' fits `loglik` alone."


def _described(objective: Objective, theta: np.ndarray) -> str:
    return ", ".join(f"{name} = {shown(value)}" for name, value in objective.space.values_at(theta).items())


@host_jit
def _updates(objective: OwnEmObjective, theta: Array) -> Params:
    return objective.updates(theta)
