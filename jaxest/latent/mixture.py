"""The mixture model, as the user describes it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxest.data.table import Table
from jaxest.errors import DataError, ModelError, whole_number
from jaxest.families.binding import bind_family
from jaxest.families.family import Family
from jaxest.families.summed import SummedFamily
from jaxest.latent.incomplete import IncompleteMixtureLikelihood
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.models.constraints import Simplex
from jaxest.models.likelihood import Binding, Estimable, Request
from jaxest.models.parameters import Parameter, checked_value
from jaxest.models.space import Space


class Mixture(Estimable):
    """Each row comes from one of `k` components, and which one is not observed.

    Parameters
    ----------
    component : family
        A fixed value or a prior with a leading axis of length `k` gives each component its own.
    k : int
        The number of components.
    weights : array, optional
        Fixed mixing weights; estimated if left out.
    shared : list of str
        Slots that have one value for all components, such as `["cov"]`.

    Examples
    --------
    >>> import numpy as np
    >>> import jaxest as jx
    >>> rng = np.random.default_rng(0)
    >>> x = np.r_[rng.normal(0, 1, 300), rng.normal(10, 1, 100)]
    >>> jx.fit_mle(jx.Mixture(jx.Normal(), 2), x).params["weights"].round(4).tolist()
    [0.75, 0.25]
    """

    def __init__(self, component: Family, k: int, weights: Any = None, shared: Sequence[str] = ()) -> None:
        if not isinstance(component, Family):
            raise ModelError(f"A mixture's component must be a built-in family, as in jx.Normal(); got {component!r}.")
        if not component.is_summed or component.regressed:
            raise ModelError(
                f"A mixture's component must be a family with sufficient statistics and no regression, such as "
                f"jx.Normal() or jx.Poisson(); got {component!r}."
            )
        self.component, self.k = component, whole_number(k, "The number of components", 1)
        shared = [shared] if isinstance(shared, str) else list(shared or ())
        if unknown := [slot for slot in shared if slot not in component.slots]:
            raise ModelError(f"`shared` names {unknown}, but the slots of {component} are {list(component.slots)}.")
        self.shared = tuple(slot for slot in component.slots if slot in shared)
        self.weights = None
        if weights is not None:
            weights = checked_value(weights, Simplex((self.k,)), "`weights`")
            if not weights.all():
                raise ModelError(f"Fixed `weights` must be positive, but are {weights}. Leave out the empty component.")
            self.weights = weights / weights.sum()

    def __repr__(self) -> str:
        weights = "" if self.weights is None else f", weights={self.weights.round(4).tolist()}"
        shared = f", shared={list(self.shared)}" if self.shared else ""
        return f"Mixture({self.component}, {self.k}{weights}{shared})"

    @property
    def has_prior(self) -> bool:
        return self.component.has_prior

    def bind(self, table: Table, request: Request) -> Binding:
        binding = bind_family(self.component, table, request, self._assemble)
        has_free_slot = any(name != "weights" for name in binding.likelihood.space.free)
        if request.fitting and has_free_slot and (distinct := binding.data.distinct_rows(self.k)) < self.k:
            raise DataError(
                f"The data have {distinct} distinct row{'s' * (distinct > 1)}, fewer than the {self.k} components. "
                "Use fewer components."
            )
        return binding

    def _assemble(
        self, family: SummedFamily, slots: dict[str, Parameter], center: np.ndarray, use_priors: bool
    ) -> MixtureLikelihood:
        parameters = {"weights": Parameter(Simplex((self.k,)))} | {
            slot: p if slot in self.shared else replace(p, constraint=p.constraint.stacked(self.k))
            for slot, p in slots.items()
        }
        weights = np.ones(1) if self.k == 1 else self.weights
        fixed = family.fixed | ({} if weights is None else {"weights": weights})
        space = Space.of(parameters, fixed, use_priors, family.joint_prior)
        if space.n_listed().any() or any(prior.corner() for prior in space.priors.values()):
            raise ModelError("A mixture's components need smooth priors, which Choice and Laplace are not.")
        kind = IncompleteMixtureLikelihood if family.has_gaps else MixtureLikelihood
        return kind(space, family, center, self.k, self.shared, self._is_exchangeable(space))

    def _is_exchangeable(self, space: Space) -> bool:
        """Whether no fixed value or prior tells the components apart."""
        own = [value for name, value in space.fixed.items() if name not in self.shared]
        for slot, prior in space.priors.items():
            if isinstance(prior, Family) and slot not in self.shared:
                rank = len(space.constraints[slot].shape) - prior.is_vector
                own += [v for name, v in prior.fixed.items() if v.ndim - prior.slot_axes.get(name, 0) == rank]
        return all((value == value[0]).all() for value in own)
