"""A family bound to data: its parameter space, its likelihood, and the data that it must refuse."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.data.dataset import GLANCE, Dataset
from jaxest.data.response import Response
from jaxest.data.table import Table
from jaxest.errors import DataError, listing
from jaxest.families.likelihood import FamilyLikelihood, SummedFamilyLikelihood
from jaxest.models.likelihood import Binding, Likelihood, Request
from jaxest.models.parameters import Parameter
from jaxest.models.space import Space
from jaxest.numerics.precision import EPS
from jaxest.numerics.trees import Array

if TYPE_CHECKING:
    from jaxest.families.family import Family


def single(family: Any, slots: dict[str, Parameter], center: Array, use_priors: bool) -> Likelihood:
    kind = SummedFamilyLikelihood if family.is_summed else FamilyLikelihood
    return kind(Space.of(slots, family.fixed, use_priors, family.joint_prior), family, center)


def bind_components(
    family: "Family",
    table: Table,
    request: Request,
    assemble: Callable[[Any, dict[str, Parameter], np.ndarray, bool], Likelihood],
) -> Binding:
    """Read the family's rows, and let `assemble` make a likelihood from one component's parameters."""
    reader = family.reader(table, request.named)
    columns, present = reader(table)
    family = reader.family
    data = Dataset(columns, request.counts).keep(present)
    if len(data) == 0:
        raise DataError(f"The data are empty: every value of {reader.response.label} is missing or has count 0.")
    center, unit = family.location_and_scale(data.glance())
    constraints = family.constraints(np.atleast_1d(center), unit)
    fixed = family.fixed
    y = data.columns["y"].reshape(len(data), -1)
    if request.fitting:
        for slot, ends in family.end_points(float(y.min()), float(y.max())).items():
            if slot not in fixed:
                constraints[slot] = replace(constraints[slot].within(*ends), closed=True)  # type: ignore[attr-defined]
    slots = {s: Parameter(constraints[s], family.priors.get(s)) for s in family.slots}
    likelihood = assemble(family, slots, center, request.use_priors)
    if request.fitting and family.can_collapse(likelihood.space.free):
        _refuse_flat_data(family, y, y[:: -(-len(y) // GLANCE)].astype(float), reader.response)
    repeats = (
        family.is_discrete
        and y.shape[1] == 1
        and all(np.ptp(c) == 0 for name, c in data.columns.items() if name != "y")
    )
    start = None if likelihood.summed else partial(family.start, fixed=fixed)
    return Binding(likelihood, data, reader, reader.response.label if reader.response.names else None, repeats, start)


def _refuse_flat_data(family: "Family", y: np.ndarray, glance: np.ndarray, response: Response) -> None:
    """A density that can narrow has no maximum on data that do not vary in some direction."""
    n, d = y.shape
    loc = family.fixed.get("loc")
    for j in np.flatnonzero(np.ptp(glance, axis=0) == 0).tolist():
        can_sit_on_it = loc is None or np.any((loc[..., j] if family.is_vector and loc.ndim else loc) == y[0, j])
        if can_sit_on_it and (y[:, j] == y[0, j]).all():
            raise DataError(
                f"Every value of {response.label_of(j, d)} is {y[0, j]:g}. A constant column has no spread to "
                f"estimate: drop it, or fix {type(family).__name__}'s width."
            )
    if not family.needs_full_rank() or loc is not None or d == 1:
        return
    if n <= d:
        raise DataError(f"A full covariance of {d} columns needs more than {d} rows, but there are {n}.")
    if _dependent_columns(glance).size and (dependent := _dependent_columns(y)).size:
        names = listing([response.label_of(j, d) for j in dependent])
        raise DataError(f"These are linearly dependent, so their covariance is singular: {names}. Drop one of them.")


def _dependent_columns(y: np.ndarray) -> np.ndarray:
    size = np.maximum(np.maximum(y.max(axis=0), -y.min(axis=0).astype(float)), np.finfo(float).tiny)
    root: Array = np.zeros((0, y.shape[1]))
    for start in range(0, len(y), 4 * GLANCE):
        root = np.linalg.qr(np.vstack([root, (y[start : start + 4 * GLANCE] - y[0].astype(float)) / size]), mode="r")
    _, singular, directions = np.linalg.svd(root)
    # Against each column's size, rounding leaves about EPS of variation in every row.
    null = directions[np.count_nonzero(singular > 16 * EPS * np.sqrt(y.size)) :]
    return np.flatnonzero(np.abs(null).max(axis=0, initial=0) > 1e-6)
