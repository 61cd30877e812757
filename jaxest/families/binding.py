"""A family bound to data: its parameter space, its likelihood, and the data that it must refuse."""

import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.data.dataset import GLANCE, Dataset
from jaxest.data.response import Response
from jaxest.data.table import Table
from jaxest.errors import DataError, listing
from jaxest.families.incomplete import IncompleteLikelihood
from jaxest.families.likelihood import FamilyLikelihood, SummedFamilyLikelihood
from jaxest.families.reading import FamilyReading
from jaxest.families.regression import RegressionLikelihood, Regressor, regress, start_regression
from jaxest.models.likelihood import Binding, Likelihood, Request
from jaxest.models.parameters import ListedPrior, Parameter
from jaxest.models.space import Space
from jaxest.numerics.precision import EPS
from jaxest.numerics.trees import Array

if TYPE_CHECKING:
    from jaxest.families.family import Family


def bind_family(family: "Family", table: Table, request: Request) -> Binding:
    reading = FamilyReading(family, table, request.named)
    return _bind_rows(reading, replace(request, counts=None), reading.training_rows(table, request.counts))


def bind_as_component(family: "Family", table: Table, request: Request) -> tuple[Binding, dict[str, Parameter]]:
    """The slots are for a larger model to declare, so the likelihood has nothing fixed, and only a joint prior."""
    reading = FamilyReading(family, table, request.named)
    return component_on(reading, request, reading.training_rows(table, request.counts))


def component_on(reading: FamilyReading, request: Request, data: Dataset) -> tuple[Binding, dict[str, Parameter]]:
    family = reading.reader.family
    slots, regressors, center = _declare(reading, request, data, {})
    space = Space.of({slot: Parameter(p.constraint) for slot, p in slots.items()}, {}, request.use_priors)
    space = replace(space, joint_prior=family.joint_prior if request.use_priors else None)
    pooled = copy.copy(family)  # without the fixed values that differ by component
    pooled.fixed = {s: value for s, value in family.fixed.items() if value.ndim <= len(slots[s].constraint.shape)}
    likelihood = _likelihood(space, family, center, regressors)
    return _binding(likelihood, pooled, reading, data), slots


def _bind_rows(reading: FamilyReading, request: Request, data: Dataset) -> Binding:
    family = reading.reader.family
    has_ends = request.fitting and family.end_points(0.0, 1.0)
    ends = family.end_points(*family.extremes(data.columns)) if has_ends else {}
    slots, regressors, center = _declare(reading, request, data, ends)
    space = Space.of(slots, family.fixed, request.use_priors, family.joint_prior)
    binding = _binding(_likelihood(space, family, center, regressors), family, reading, data)
    start = None if binding.likelihood.summed else binding.start
    return replace(binding, start=start, again=partial(_bind_rows, reading, request))


def _declare(
    reading: FamilyReading, request: Request, data: Dataset, ends: dict[str, tuple[float, float]]
) -> tuple[dict[str, Parameter], dict[str, Regressor], np.ndarray]:
    """The slots, the regressions among them, and the centre of the features."""
    family, glance = reading.reader.family, data.glance()
    center, unit = family.location_and_scale(glance)
    constraints = family.constraints(np.atleast_1d(center), unit)
    # A listed end point that the data rule out is a hypothesis with no likelihood, and no fault of the model.
    listed = [slot for slot, prior in family.priors.items() if isinstance(prior, ListedPrior) and request.use_priors]
    for slot in ends.keys() - {*family.fixed, *family.regressed, *listed}:
        constraints[slot] = replace(constraints[slot].within(*ends[slot]), closed=True)  # type: ignore[attr-defined]
    slots = {slot: Parameter(constraints[slot], family.priors.get(slot)) for slot in family.slots}
    regressors = {}
    for slot, key in reading.keys.items():
        x, has_intercept = glance.columns[key], reading.designs[key].has_intercept
        slots[slot], regressors[slot] = regress(
            slot, family.regressed[slot], constraints[slot], key, x, has_intercept, request.use_priors
        )
    # A prior can keep a width from 0.
    with_prior = [*family.priors, *(family.joint_prior.slots if family.joint_prior else ())] * request.use_priors
    free = [slot for slot in family.slots if slot not in family.fixed and slot not in with_prior]
    if request.fitting and (family.can_collapse(free) or family.can_collapse_on(glance.columns, free)):
        refuse_flat_data(family, data, reading.reader.response)
    return slots, regressors, center


def _likelihood(space: Space, family: Any, center: np.ndarray, regressors: dict[str, Regressor]) -> Likelihood:
    if regressors:
        return RegressionLikelihood(space, family, center, regressors)
    summed = IncompleteLikelihood if family.has_gaps else SummedFamilyLikelihood
    return (summed if family.is_summed else FamilyLikelihood)(space, family, center)


def _binding(likelihood: Likelihood, family: "Family", reading: FamilyReading, data: Dataset) -> Binding:
    start = partial(family.start, fixed=family.fixed)
    if isinstance(likelihood, RegressionLikelihood):
        start = partial(start_regression, family, likelihood)
    return Binding(likelihood, data, reading, family.has_repeats(data), start)


def refuse_flat_data(family: "Family", data: Dataset, response: Response) -> None:
    """A density that can narrow has no maximum on data that do not vary in some direction."""
    if not (spanned := family.rows_to_span(data)):
        return
    y = spanned.columns["y"].reshape(len(spanned), -1)
    (n, d), glance = y.shape, y[:: -(-len(y) // GLANCE)].astype(float)
    loc = family.fixed.get("loc")
    for j in np.flatnonzero(np.ptp(glance, axis=0) == 0).tolist():
        at = np.ravel(family.features(spanned.glance(1).columns))[j]  # on the scale that `loc` is on
        can_sit_on_it = loc is None or np.any((loc[..., j] if family.is_vector and loc.ndim else loc) == at)
        if can_sit_on_it and (y[:, j] == y[0, j]).all():
            raise DataError(
                f"Every value of {response.label_of(j, d)} is {'0 or ' * (n < len(data))}{y[0, j]:g}. A constant "
                f"column has no spread to estimate: drop it, or fix {type(family.layers[-1]).__name__}'s width."
            )
    if not family.needs_full_rank() or loc is not None or d == 1:
        return
    if n <= d:
        raise DataError(f"A full covariance of {d} columns needs more than {d} rows, but there are {n}.")
    if dependent_columns(glance).size and (dependent := dependent_columns(y)).size:
        names = listing([response.label_of(j, d) for j in dependent])
        raise DataError(f"These are linearly dependent, so their covariance is singular: {names}. Drop one of them.")


def dependent_columns(y: np.ndarray) -> np.ndarray:
    size = np.maximum(np.maximum(y.max(axis=0), -y.min(axis=0).astype(float)), np.finfo(float).tiny)
    root: Array = np.zeros((0, y.shape[1]))
    for start in range(0, len(y), 4 * GLANCE):
        root = np.linalg.qr(np.vstack([root, (y[start : start + 4 * GLANCE] - y[0].astype(float)) / size]), mode="r")
    _, singular, directions = np.linalg.svd(root)
    # Against each column's size, rounding leaves about EPS of variation in every row.
    null = directions[np.count_nonzero(singular > 16 * EPS * np.sqrt(y.size)) :]
    return np.flatnonzero(np.abs(null).max(axis=0, initial=0) > 1e-6)
