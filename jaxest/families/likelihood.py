"""One family's likelihood, with the same parameters in every row."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.data.rows import rows_last, weighted_sum
from jaxest.models.likelihood import Likelihood, SummedLikelihood
from jaxest.models.space import Space
from jaxest.numerics.trees import Array, Params, pytree

if TYPE_CHECKING:
    from jaxest.families.family import Family
    from jaxest.families.summed import SummedFamily


@pytree
class FamilyLikelihood(Likelihood):
    space: Space
    family: "Family"
    center: Array

    def width(self, lanes: int = 1) -> int:
        return lanes * 4 * self.center.size

    @property
    def has_cliffs(self) -> bool:
        return self.family.has_moving_support

    @property
    def has_one_peak(self) -> bool:
        return self.family.has_one_peak and not self.has_prior

    def kinked(self) -> np.ndarray:
        return self.space.mask(self.family.kinked_slots)

    def slots_at(self, params: Params, row: Any) -> Params:
        """The family's parameters in one row."""
        return params

    def log_density(self, params: Params, row: Any) -> Array:
        return self.family.log_density(self.slots_at(params, row), row)

    def draw(self, params: Params, key: Array, row: Any) -> Array:
        return self.family.draw(self.slots_at(params, row), key, row)

    def expected(self, params: Params, row: Any) -> Array:
        return self.family.expected(self.slots_at(params, row), row)


@pytree
class SummedFamilyLikelihood(FamilyLikelihood, SummedLikelihood):
    family: "SummedFamily"

    @property
    def numerical_slots(self) -> list[str]:
        return [slot for slot in self.space.free if slot in self.family.rough_slots(())]

    def origins(self, params: Params) -> Array:
        return params[self.family.origin_slot] if self.family.origin_slot else self.center

    def natural(self, params: Params, origins: Array) -> Array:
        return self.family.natural(params, origins)

    def e_step(self, params: Params, chunk: Any, weights: Array) -> tuple[Array, Array]:
        return self.chunk_loglik(params, chunk, weights), self.summarise(self.origins(params), chunk, weights)[0]

    def summarise(self, origins: Array, chunk: Any, weights: Array) -> tuple[Array, Array]:
        rows = rows_last(chunk)
        return self.family.summed_statistics(rows, origins, weights), weighted_sum(self.family.log_base(rows), weights)

    def m_step(self, statistics: Array, origins: Array, held: Params) -> Params:
        held = self.space.from_public(self.space.fixed) | held
        estimates = self.family.estimate_components(held, statistics[None], origins[None], ())
        return {slot: value[0] for slot, value in estimates.items()}

    def collapsed(self, params: Params) -> Array:
        return self.family.collapsed(params)
