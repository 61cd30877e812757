"""Which of a model's priors the M step can take in closed form."""

from typing import Any

import jax.numpy as jnp

from jaxest.families.conjugate import HasConjugate, PseudoData
from jaxest.families.dirichlet import Dirichlet
from jaxest.numerics.trees import Array


def pseudo_data(model: Any, statistics: Array, origins: Array) -> list[PseudoData]:
    """A shared slot is left out, since its prior would count once for each component."""
    numerical = {*model.numerical_slots, *(model.shared if model.latent else ())}
    priors = {slot: prior for slot, prior in model.space.priors.items() if slot not in numerical}
    family, found = model.family, []
    if isinstance(family, HasConjugate):
        found.append(family.pseudo_data(priors, model.space.joint_prior, origins))
    if isinstance(prior := priors.get("weights"), Dirichlet):
        found.append(PseudoData(("weights",), jnp.zeros_like(statistics).at[:, 0].set(prior.pseudo_counts), slice(1)))
    return [pseudo for pseudo in found if pseudo and numerical.isdisjoint(pseudo.slots)]
