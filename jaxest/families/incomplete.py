"""A family of vectors whose missing cells are integrated out."""

from typing import TYPE_CHECKING, Any

from jaxest.data.rows import weighted_sum
from jaxest.families.likelihood import SummedFamilyLikelihood
from jaxest.numerics.trees import Array, Params, pytree

if TYPE_CHECKING:
    from jaxest.families.multivariate_normal import MultivariateNormal


@pytree
class IncompleteLikelihood(SummedFamilyLikelihood):
    family: "MultivariateNormal"
    has_gaps = True

    def width(self, lanes: int = 1) -> int:
        return lanes * self.family.gaps.width

    def log_densities(self, params: Params, chunk: Any) -> Array:
        return self.family.complete(params, chunk["y"]).log_density

    def e_step(self, params: Params, chunk: Any, weights: Array) -> tuple[Array, Array]:
        rows = self.family.complete(params, chunk["y"])
        return weighted_sum(rows.log_density, weights), self.family.expected_sums(rows, weights)

    def statistics_variance(self, params: Params, chunk: Any, weights: Array) -> Array:
        return self.family.moments(params, self.family.complete(params, chunk["y"]), weights)[1]

    def natural_of_variance(self, params: Params, at: Params) -> Array:
        """The coefficients of the statistics that `statistics_variance` takes `at` other parameters."""
        return self.family.natural_of_moments(params, at)
