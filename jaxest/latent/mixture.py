"""The mixture model, as the user describes it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.table import Table
from jaxest.errors import DataError, ModelError, whole_number
from jaxest.families.family import Family
from jaxest.families.regression import regress
from jaxest.latent.assembly import Component, assemble, bind_component, on_rows
from jaxest.latent.general import GATE
from jaxest.latent.reading import Covariates, Labels, MixtureReading
from jaxest.models.constraints import Simplex
from jaxest.models.custom import Model
from jaxest.models.likelihood import Binding, Estimable, Request
from jaxest.models.linear import Linear
from jaxest.models.parameters import Parameter, checked_value
from jaxest.numerics.trees import Params


class Mixture(Estimable):
    """Each row comes from one of `k` components, and which one is not observed.

    Parameters
    ----------
    component : family or Model, or a list of them
        A fixed value or a prior with a leading axis of length `k` gives each component its own. A list mixes
        unlike components, whose slots are named "0.loc", "1.rate" and so on.
    k : int
        The number of components; left out with a list.
    weights : array, Dirichlet or Linear, optional
        Fixed mixing weights, their prior, or their regression on covariates; estimated if left out.
    shared : list of str
        Slots that have one value for all components, such as `["cov"]`.
    labels : str or array, optional
        The column that holds each row's component, with missing cells where that is not known.

    Examples
    --------
    >>> import numpy as np
    >>> import jaxest as jx
    >>> rng = np.random.default_rng(0)
    >>> x = np.r_[rng.normal(0, 1, 300), rng.normal(10, 1, 100)]
    >>> jx.fit_mle(jx.Mixture(jx.Normal(), 2), x).params["weights"].round(4).tolist()
    [0.75, 0.25]
    """

    role, part = "A mixture's component", "component"  # in messages
    may_be_summed = True  # unless it is part of a model whose M step is numerical

    def __init__(
        self, component: Any, k: int | None = None, weights: Any = None, shared: Sequence[str] = (), labels: Any = None
    ) -> None:
        self.is_unlike = isinstance(component, list | tuple)
        self.component, self.kinds = component, list(component) if self.is_unlike else [component]
        if not self.kinds or not all(isinstance(kind, Family | Model) for kind in self.kinds):
            raise ModelError(
                f"{self.role} must be a family or a jx.Model, as in jx.Normal(), or a list of them; got {component!r}."
            )
        self.shared = [shared] if isinstance(shared, str) else list(shared or ())
        if self.is_unlike and (k not in (None, len(self.kinds)) or self.shared):
            raise ModelError("A list of components takes neither `k` nor `shared`: each has slots of its own.")
        self.k = len(self.kinds) if self.is_unlike else whole_number(k, f"The number of {self.part}s", 1)
        if isinstance(component, Model) or (self.shared and component.slots):
            self._tied(list(component.params if isinstance(component, Model) else component.slots))
        self.weights, self.labels = weights, labels
        if isinstance(weights, Family):
            weights.check_as_prior("weights", (self.k,))
        elif weights is not None and not isinstance(weights, Linear):
            weights = checked_value(weights, Simplex((self.k,)), "`weights`")
            if not weights.all():
                raise ModelError(f"Fixed `weights` must be positive, but are {weights}. Leave out the empty component.")
            self.weights = weights / weights.sum()

    def __repr__(self) -> str:
        weights = self.weights.round(4).tolist() if isinstance(self.weights, np.ndarray) else self.weights
        labels = self.labels if self.labels is None or isinstance(self.labels, str) else "<array>"
        options = {"weights": weights, "shared": self.shared or None, "labels": labels}
        shown = [repr(self.kinds)] if self.is_unlike else [repr(self.component), str(self.k)]
        return f"Mixture({', '.join(shown + [f'{name}={v!r}' for name, v in options.items() if v is not None])})"

    @property
    def has_prior(self) -> bool:
        on_weights = isinstance(self.weights, Family) or (isinstance(self.weights, Linear) and self.weights.has_prior)
        return on_weights or any(kind.has_prior for kind in self.kinds)

    def bind(self, table: Table, request: Request) -> Binding:
        gate = Covariates(self.weights, table) if isinstance(self.weights, Linear) else None
        labels = None if self.labels is None else Labels(self.labels, table, self.k)
        named = [
            *request.named,
            *(gate.variables if gate else ()),
            *([labels.name] if labels and labels.name is not None else ()),
        ]
        for kind in self.kinds if self.is_unlike else ():
            named += columns_named(kind, table)
        covariates = gate.training_rows(table, request.counts) if gate else None
        counts = request.counts
        if covariates and covariates.kept is not None:  # so that these rows are warned of only once
            counts = covariates.kept * (1.0 if counts is None else counts)
        components = [
            bind_component(kind, table, replace(request, counts=counts, named=named), j if self.is_unlike else None)
            for j, kind in enumerate(self.kinds)
        ]
        if len(responses := {name for c in components if (name := c.binding.reading.response)}) > 1:
            raise ModelError(f"The components must describe one response, but have {' and '.join(sorted(responses))}.")
        if self.k == 1:
            gate = covariates = None
        reading = MixtureReading([(c.binding.reading, c.prefix, c.key) for c in components], gate, labels, self.k)
        data = reading.training_rows([c.binding.data for c in components], covariates, request.counts)
        return self._bind_rows(components, reading, replace(request, counts=None), data)

    def _bind_again(self, old: list[Component], reading: MixtureReading, request: Request, data: Dataset) -> Binding:
        """With coordinates that suit these rows, which may have another location and scale."""
        seen = data.digest()
        components = [on_rows(component, request, seen) for component in old]
        return replace(self._bind_rows(components, reading, request, seen), data=data)

    def _bind_rows(
        self, components: list[Component], reading: MixtureReading, request: Request, data: Dataset
    ) -> Binding:
        gate, labels = reading.gate, reading.labels
        weights, fixed = self._weights(gate, Dataset(data.columns.get(GATE)), request.use_priors)
        shared = () if self.is_unlike else self._tied(list(components[0].slots))
        # An offset adds to the log odds against the first component, and so singles that one out.
        is_told_apart = labels is not None or (gate is not None and self.weights.offset is not None)
        likelihood = assemble(
            components,
            self.k,
            weights,
            fixed,
            shared,
            request.use_priors,
            is_told_apart,
            self.may_be_summed and not gate,
        )
        if request.fitting:
            self.check_enough_rows(likelihood, data)
        repeats = all(c.binding.discrete for c in components) and not (gate or labels)
        rowless = [replace(c, binding=replace(c.binding, data=Dataset(None))) for c in components]
        again = partial(self._bind_again, rowless, reading, request)
        return Binding(likelihood, data, reading, repeats, None if likelihood.summed else _Start(components), again)

    def check_enough_rows(self, likelihood: Any, data: Dataset) -> None:
        has_free_slot = any(name != "weights" for name in likelihood.space.free)
        if has_free_slot and (distinct := data.distinct_rows(self.k)) < self.k:
            raise DataError(
                f"The data have {distinct} distinct row{'s' * (distinct > 1)}, fewer than the {self.k} {self.part}s. "
                f"Use fewer {self.part}s."
            )

    def _tied(self, slots: list[str]) -> tuple[str, ...]:
        """A bare slot's name ties it in every item of an `Independent`."""
        bare = {slot: slot.rsplit(".", 1)[-1] for slot in slots}
        if unknown := [name for name in self.shared if name not in [*bare, *bare.values()]]:
            raise ModelError(f"`shared` names {unknown}, but the slots of {self.component} are {slots}.")
        return tuple(slot for slot in slots if slot in self.shared or bare[slot] in self.shared)

    def _weights(self, gate: Covariates | None, rows: Dataset | None, use_priors: bool) -> tuple[Parameter, Params]:
        """Their declaration, and their value if that is fixed."""
        simplex = Simplex((self.k,))
        if gate and rows:
            x, has_intercept = rows.glance().columns["x loc"], gate.reading.designs["x loc"].has_intercept
            return regress("weights", self.weights, simplex, "x loc", x, has_intercept, use_priors)[0], {}
        if self.k == 1 or isinstance(self.weights, np.ndarray):
            return Parameter(simplex), {"weights": np.ones(1) if self.k == 1 else self.weights}
        return Parameter(simplex, self.weights), {}


class _Start:
    """Every component's own guess, for all the rows."""

    def __init__(self, components: list[Component]) -> None:
        self.each = [(c.prefix, c.key, c.binding.start, c.init) for c in components]

    def __call__(self, data: Dataset) -> Params:
        guess: Params = {}
        for prefix, key, start, init in self.each:
            own = start(data if key is None else Dataset(data.columns[key], data.counts)) if start else init
            guess |= {prefix + slot: value for slot, value in own.items()}
        return guess


def columns_named(kind: Any, table: Table) -> list[Any]:
    """Those that one component reads besides the response, and that no other may take for it."""
    if not isinstance(kind, Family):
        return []
    covariates = [name for linear in kind.regressed.values() for name in Covariates(linear, table).variables]
    return [*kind.columns.values(), *covariates]
