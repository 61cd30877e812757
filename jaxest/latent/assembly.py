"""From components that are bound to their data, to a mixture's parameter space and the fastest likelihood for it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.table import Table
from jaxest.errors import ModelError
from jaxest.families.binding import bind_as_component, component_on
from jaxest.families.family import Family
from jaxest.families.linear_normal import LinearNormal
from jaxest.families.reading import FamilyReading
from jaxest.latent.base import Latent
from jaxest.latent.general import GeneralMixture, Part
from jaxest.latent.incomplete import IncompleteMixtureLikelihood
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.models.likelihood import Binding, Request
from jaxest.models.parameters import Parameter
from jaxest.models.space import Space
from jaxest.numerics.trees import Params


@dataclass(frozen=True)
class Component:
    binding: Binding  # whose likelihood has nothing fixed, and only a joint prior
    slots: dict[str, Parameter]
    fixed: Params
    init: Params
    prefix: str
    key: str | None


def bind_component(model: Any, table: Table, request: Request, position: int | None) -> Component:
    """`position` is its place in a list of unlike components."""
    prefix, key = "" if position is None else f"{position}.", f"component {position or 0}"
    if isinstance(model, Family):
        binding, slots = bind_as_component(model, table, request)
        family = binding.likelihood.family  # type: ignore[attr-defined]
        if ends := [slot for slot in family.end_points(0.0, 1.0) if slot not in family.fixed]:
            raise ModelError(
                f"In a mixture or an HMM, {model} needs {ends} fixed: an end point has a local maximum at every "
                "datum. For background noise, use jx.Uniform(y.min(), y.max())."
            )
        return Component(binding, slots, family.fixed, {}, prefix, None if position is None else key)
    if "weights" in model.params and position is None:
        raise ModelError("The name `weights` is taken by a mixture's own. Give the component's parameter another name.")
    binding = model.bind(table, request)
    plain = replace(binding.likelihood, space=replace(binding.likelihood.space, priors={}))
    return Component(replace(binding, likelihood=plain), model.params, {}, model.init, prefix, key)


def on_rows(component: Component, request: Request, data: Dataset) -> Component:
    """The same component, bound to other rows of the mixture."""
    if not isinstance(reading := component.binding.reading, FamilyReading):
        return component
    own = data if component.key is None else Dataset(data.columns[component.key], data.counts)
    binding, slots = component_on(reading, request, own)
    return replace(component, binding=binding, slots=slots)


def assemble(
    components: list[Component],
    k: int,
    weights: Parameter,
    fixed: Params,
    shared: tuple[str, ...],
    use_priors: bool,
    is_told_apart: bool,
    is_plain: bool,
) -> Latent:
    """`is_plain` says whether the memberships have no covariates, and `is_told_apart` whether the data name them."""
    parameters = {"weights": weights}
    for c in components:
        fixed = fixed | {c.prefix + slot: value for slot, value in c.fixed.items()}
        for slot, p in c.slots.items():
            parameters[c.prefix + slot] = (
                p if c.prefix or slot in shared else replace(p, constraint=p.constraint.stacked(k))
            )
    first = components[0]
    own: Any = first.binding.likelihood
    is_plain &= first.key is None
    is_summed = is_plain and own.summed
    # A joint prior on a shared slot is the mixture's own, or each component would count it.
    joint = own.space.joint_prior
    is_lifted = is_summed or bool(joint and not first.prefix and set(shared) & set(joint.slots))
    space = Space.of(parameters, fixed, use_priors, joint if is_lifted else None)
    if space.n_listed().any() or any(prior.corner() for prior in space.priors.values()):
        raise ModelError("A mixture's components need smooth priors, which Choice and Laplace are not.")
    exchangeable = not (first.prefix or is_told_apart) and _is_exchangeable(space, shared)
    if is_summed:
        kind = IncompleteMixtureLikelihood if own.has_gaps else MixtureLikelihood
        return kind(space, own.family, own.center, k, shared, exchangeable)
    if is_plain and LinearNormal.suits(own) and first.binding.start:
        pooled = np.asarray(own.coefficients("loc").from_public(first.binding.start(first.binding.data)["loc"]))
        return MixtureLikelihood(space, LinearNormal.of(own, pooled), pooled, k, shared, exchangeable)
    parts = tuple(Part(c.binding.likelihood, 1 if c.prefix else k, c.prefix, c.key) for c in components)
    if is_lifted:
        parts = (replace(parts[0], likelihood=replace(own, space=replace(own.space, joint_prior=None))),)
    return GeneralMixture(space, parts, k, shared, exchangeable)


def _is_exchangeable(space: Space, shared: tuple[str, ...]) -> bool:
    """Whether no fixed value or prior tells the components apart."""
    own = [value for name, value in space.fixed.items() if name not in shared]
    for slot, prior in space.priors.items():
        if isinstance(prior, Family) and slot not in shared:
            rank = len(space.constraints[slot].shape) - prior.is_vector
            own += [v for name, v in prior.fixed.items() if v.ndim - prior.slot_axes.get(name, 0) == rank]
        elif slot == "weights":  # coefficients, whose prior singles out the first component
            return False
    return all((value == value[0]).all() for value in own)
