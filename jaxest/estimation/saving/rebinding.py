"""A model bound as it was for a fit, from what it learnt then and without the rows."""

import copy
import warnings
from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxest.data.design import Columns, Design
from jaxest.data.table import Table, is_name
from jaxest.errors import FitWarning
from jaxest.estimation.saving.learnt import components, regressions
from jaxest.estimation.saving.stand_ins import N_ROWS, kinds_of, stand_ins
from jaxest.families.family import Family
from jaxest.latent.hmm import HMM
from jaxest.latent.mixture import Mixture
from jaxest.models.custom import Model
from jaxest.models.likelihood import Binding, Estimable, Request
from jaxest.models.linear import Linear


class _Blank(Design):
    """It has a trained design's terms, and gives zeros: no invented covariates suit every formula."""

    def __init__(self, trained: Design) -> None:
        super().__init__(trained.variables, trained.has_intercept)
        self.trained, self.names = trained, trained.names

    def read(self, table: Table) -> Columns:
        return {}

    def matrix(self, columns: Columns, kept: np.ndarray | None, n_rows: int) -> np.ndarray:
        return np.zeros((n_rows, len(self.names or ())))


class _Recalled(Linear):
    def __init__(self, linear: Linear, learnt: dict[str, Any]) -> None:
        vars(self).update(vars(linear), learnt=learnt)

    def design(self, is_implied: bool, available: Collection[Hashable]) -> Design:
        trained = super().design(is_implied, self.learnt["columns"])  # type: ignore[attr-defined]
        trained.recall(self.learnt)  # type: ignore[attr-defined]
        return _Blank(trained)


def rebind(
    model: Estimable, learnt: dict[str, Any], use_priors: bool, named: list[Hashable]
) -> tuple[Binding, Columns]:
    """The binding reads new data as the fit did. Its own rows are the invented ones that come with it."""
    recalled, covariates = _recalled(model, learnt["regressions"])
    columns = stand_ins(recalled, learnt, covariates)
    with warnings.catch_warnings(action="ignore", category=FitWarning), np.errstate(all="ignore"):
        binding = recalled.bind(Table(columns.get(None, columns)), Request(None, named, use_priors, False))
    reading: Any = binding.reading
    for owner, key in regressions(reading).values():
        owner.designs[key] = getattr(owner.designs[key], "trained", owner.designs[key])
    for (_, part), own in zip(components(reading), learnt["components"], strict=True):
        if "items" in own:
            part.reader.unnamed_width = own["width"]  # type: ignore[attr-defined]
    for name, typical in learnt["typical"].items():
        means = {"x loc": typical["terms"], "offset loc": typical["offset"]}
        reading.gates[name].typical = {key: np.asarray(mean) for key, mean in means.items() if mean is not None}
    # The invented rows say nothing of the data's location, so no arithmetic may lean on it.
    return replace(binding, likelihood=binding.likelihood.centred()), columns


def _recalled(model: Any, learnt: dict[str, Any]) -> tuple[Estimable, list[Hashable]]:
    """A copy whose regressions need no training, and the columns that they name."""
    swaps: dict[int, Any] = {id(kind): kind for kind in kinds_of(model) if isinstance(kind, Model)}
    columns: list[Hashable] = []
    for name, linear in _linears(model).items():
        if name in learnt:
            swaps[id(linear)] = _Recalled(linear, learnt[name])
            columns += [*learnt[name]["columns"], *[linear.offset] * (linear.offset is not None)]
        else:  # with one component, there are no memberships to regress
            swaps[id(linear)] = None
    recalled = copy.deepcopy(model, swaps)
    if isinstance(recalled, Mixture) and not (recalled.labels is None or is_name(recalled.labels)):
        recalled.labels = np.full(N_ROWS, np.nan)
    return recalled, columns


def _linears(model: Any) -> dict[str, Linear]:
    """By the name of the parameter that each one regresses."""
    mixture = model.emissions if isinstance(model, HMM) else model
    found = dict(model.regressed) if isinstance(model, HMM) else {}
    if isinstance(mixture, Mixture) and isinstance(mixture.weights, Linear):
        found["weights"] = mixture.weights
    for j, kind in enumerate(kinds_of(model)):
        prefix = f"{j}." * (isinstance(mixture, Mixture) and mixture.is_unlike)
        found |= {prefix + slot: linear for slot, linear in kind.regressed.items()} if isinstance(kind, Family) else {}
    return found
