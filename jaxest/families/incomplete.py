"""A family of vectors whose missing cells are integrated out."""

from jaxest.families.likelihood import SummedFamilyLikelihood
from jaxest.numerics.trees import pytree


@pytree
class IncompleteLikelihood(SummedFamilyLikelihood):
    has_gaps = True
