"""EM for a mixture whose components have no closed-form M step."""

from jaxest.estimation.objective import Objective
from jaxest.numerics.trees import pytree


@pytree
class NumericalEmObjective(Objective):
    pass
