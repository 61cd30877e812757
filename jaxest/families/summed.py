"""Families whose log-density is linear in a few statistics of the row."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import ClassVar, Protocol

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, rows_last, total
from jaxest.families.family import Family
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params, to_host


class Settle(Protocol):
    def __call__(self, slot: str, estimates: Array, finish: Callable[[Array], Array] = ...) -> Array:
        """The slot's value in each component, given each component's own estimate.

        That is the fixed value if there is one. Otherwise it is `finish(estimates)`, after averaging
        the estimates by component size if the slot is shared.
        """


class SummedFamily(Family):
    """Statistics are taken about an `origin` among the `features`, so that their terms do not cancel."""

    is_summed = True
    origin_slot: ClassVar[str | None] = None  # a slot that can serve as each component's own origin

    @abstractmethod
    def statistics(self, rows: Params, origin: Array) -> Array:
        """Sufficient statistics as (features, rows), the first being 1. `rows` has rows on its last axis."""

    @abstractmethod
    def natural(self, params: Params, origin: Array) -> Array:
        """Coefficients for which `natural @ statistics + log_base` is the log-density."""

    @abstractmethod
    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        """Parameters from mean statistics, both with a leading axis of components."""

    # What a family may redefine.

    @property
    def has_origin(self) -> bool:
        """Whether a component's parameters give it an origin of its own."""
        return self.origin_slot is not None

    def origin_of(self, params: Params) -> Array:
        return params[str(self.origin_slot)]

    def n_statistics(self, d: int) -> int:
        return 3

    def summed_statistics(self, rows: Params, origin: Array, weights: Array) -> Array:
        return jnp.sum(self.statistics(rows, origin) * weights, axis=-1)

    def log_base(self, rows: Params) -> Array:
        return 0.0

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        """The slots for which `estimate` is only a guess, to be improved numerically."""
        return ()

    def collapsed(self, params: Params) -> Array:
        """Whether the density is as narrow as float64 can tell."""
        return False

    def spread(self, params: Params) -> np.ndarray:
        """The covariance matrix of the `features`. `params` are public."""
        return np.atleast_2d(self.scipy(params).var())

    def fewest_rows(self, d: int) -> float:
        """A mixture component with a free width and fewer rows than this is a spike on chance points."""
        return 2.5

    def start(self, data: Dataset, fixed: Params) -> Params:
        glance = data.glance()
        origin, unit = self.location_and_scale(glance)
        constraints = self.constraints(np.atleast_1d(origin), unit)
        return to_host(_estimate(self, constraints, fixed, origin, glance.to_rows()))

    def estimate_components(self, held: Params, statistics: Array, origins: Array, shared: Collection[str]) -> Params:
        """The M step for a stack of components; every slot comes back with a leading axis."""
        sizes = statistics[:, 0]

        def settle(slot: str, estimates: Array, finish: Callable[[Array], Array] = lambda value: value) -> Array:
            if slot in held:
                return jnp.broadcast_to(held[slot], estimates.shape)
            if slot in shared:
                return jnp.broadcast_to(finish(jnp.tensordot(sizes / sizes.sum(), estimates, 1)), estimates.shape)
            return finish(estimates)

        return self.estimate(statistics / sizes[:, None], origins, settle)


@host_jit
def _estimate(family: SummedFamily, constraints: Params, fixed: Params, origin: Array, rows: Rows) -> Params:
    sums = total(lambda chunk, weights: family.summed_statistics(rows_last(chunk), origin, weights), rows, origin.size)
    held = {slot: constraints[slot].from_public(value) for slot, value in fixed.items()}
    estimates = family.estimate_components(held, sums[None], origin[None], ())
    return {slot: constraints[slot].to_public(value[0]) for slot, value in estimates.items()}
