"""A mixture of vectors whose missing cells are integrated out."""

from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.numerics.trees import pytree


@pytree
class IncompleteMixtureLikelihood(MixtureLikelihood):
    has_gaps = True
