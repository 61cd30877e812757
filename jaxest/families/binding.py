"""A family bound to data: its parameter space, its likelihood, and the data that it must refuse."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.response import Response
from jaxest.data.table import Table
from jaxest.errors import DataError, listing
from jaxest.models.likelihood import Binding, Request, SummedLikelihood
from jaxest.models.parameters import Parameter
from jaxest.models.space import Space
from jaxest.numerics.precision import EPS
from jaxest.numerics.trees import Array, Params, pytree

if TYPE_CHECKING:
    from jaxest.families.family import Family

GLANCE = 4096  # rows that are enough to tell the data's location and scale


@pytree
class FamilyLikelihood(SummedLikelihood):
    space: Space
    family: "Family"
    center: Array

    @classmethod
    def of(cls, family: "Family", slots: dict[str, Parameter], center: Array, use_priors: bool) -> "FamilyLikelihood":
        return cls(Space.of(slots, family.fixed, use_priors), family, center)

    def width(self, lanes: int = 1) -> int:
        return lanes * 4 * self.center.size

    @property
    def numerical_slots(self) -> list[str]:
        return [slot for slot in self.space.free if slot in self.family.rough_slots(())]

    def log_density(self, params: Params, row: Any) -> Array:
        return self.family.log_density(params, row)

    def draw(self, params: Params, key: Array, row: Any) -> Array:
        return self.family.draw(params, key, row)

    def origins(self, params: Params) -> Array:
        return params.get("loc", self.center)

    def natural(self, params: Params, origins: Array) -> Array:
        return self.family.natural(params, origins)

    def e_step(self, params: Params, chunk: Any, weights: Array) -> tuple[Array, Array]:
        statistics = self.family.summed_statistics(rows_last(chunk), self.origins(params), weights)
        return self.chunk_loglik(params, chunk, weights), statistics

    def m_step(self, statistics: Array, origins: Array, held: Params) -> Params:
        held = self.space.from_public(self.space.fixed) | held
        estimates = estimate_components(self.family, held, statistics[None], origins[None], ())
        return {slot: value[0] for slot, value in estimates.items()}

    def collapsed(self, params: Params) -> Array:
        return self.family.collapsed(params)


def rows_last(chunk: Params) -> Params:
    return jax.tree.map(lambda column: column.T, chunk)


def estimate_components(
    family: "Family", held: Params, statistics: Array, origins: Array, shared: Collection[str]
) -> Params:
    """The M step for a stack of components; every slot comes back with a leading axis."""
    sizes = statistics[:, 0]

    def settle(slot: str, estimates: Array, finish: Callable[[Array], Array] = lambda value: value) -> Array:
        if slot in held:
            return jnp.broadcast_to(held[slot], estimates.shape)
        if slot in shared:
            return jnp.broadcast_to(finish(jnp.tensordot(sizes / sizes.sum(), estimates, 1)), estimates.shape)
        return finish(estimates)

    return family.estimate(statistics / sizes[:, None], origins, settle)


def bind_components(
    family: "Family",
    table: Table,
    request: Request,
    assemble: Callable[["Family", dict[str, Parameter], np.ndarray, bool], SummedLikelihood],
) -> Binding:
    """Read the family's rows, and let `assemble` make a likelihood from one component's parameters."""
    reader = family.reader(table, request.named)
    columns, present = reader(table)
    data = Dataset(columns, request.counts).keep(present)
    if len(data) == 0:
        raise DataError(f"The data are empty: every value of {reader.response.label} is missing or has count 0.")
    y = data.columns["y"].reshape(len(data), -1)
    glance = y[:: -(-len(y) // GLANCE)].astype(float)
    center, spread = np.median(glance, axis=0), glance.std(axis=0)
    constraints = family.constraints(center, np.where(np.ptp(glance, axis=0) > 0, spread, 1.0))
    fixed = family.fixed
    slots = {s: Parameter(constraints[s], None if s in fixed else family.given[s]) for s in family.slots}
    likelihood = assemble(family, slots, center if family.is_vector else center[0, ...], request.use_priors)
    if request.fitting and family.can_collapse(likelihood.space.free):
        _refuse_flat_data(family, y, glance, reader.response)
    repeats = family.is_discrete and all(np.ptp(c) == 0 for name, c in data.columns.items() if name != "y")
    return Binding(likelihood, data, reader, reader.response.label if reader.response.names else None, repeats)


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
