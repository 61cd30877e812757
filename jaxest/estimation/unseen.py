"""A model that has parameters and covariates but no data yet, bound so that it can draw some."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.sequences import SEEN
from jaxest.data.table import Table, any_in_row, is_name
from jaxest.errors import DataError, FitWarning, ModelError, name_rows, shown
from jaxest.estimation.outlines import Columns, Outline, outline
from jaxest.latent.hmm import HMM
from jaxest.models.coefficients import Coefficients
from jaxest.models.likelihood import Binding, Estimable, Likelihood, Reading, Request
from jaxest.models.parameters import as_numbers, checked_value
from jaxest.numerics.precision import require_x64
from jaxest.numerics.trees import Params, take

ROW = "row number"  # a column that is always there, so that a table with no covariates still has rows


@dataclass(frozen=True)
class Unseen:
    likelihood: Likelihood  # good for drawing; its coordinates are not scaled to any data
    reading: Reading
    data: Dataset  # covariates and stand-in responses: every row, or just one if all are alike
    params: Params  # public and checked, fixed slots included
    covariates: Columns  # as the user gave them; those that belong beside the responses
    outline: Outline

    def columns(self, first: int, count: int) -> Any:
        """What `likelihood.draw` reads for these rows. Rows past the last repeat from the first."""
        return take(self.data.columns, np.arange(first, first + count) % len(self.data))

    def observed(self, drawn: Any) -> Any:
        """Draws, in NumPy or JAX, as they would be recorded: inside the support and any limits of detection."""
        return drawn if self.outline.limits is None else drawn.clip(*self.outline.limits)

    def as_data(self, drawn: Any, covariates: Columns, with_levels: bool = False) -> Any:
        """One array or a dict of columns, which a fit of the model accepts.

        `with_levels` has numbered labels declare their levels, so that a fit keeps one that was not drawn.
        """
        leaves = jax.tree.leaves(drawn)
        if (is_undefined := np.any([any_in_row(np.isnan(leaf)) for leaf in leaves], axis=0)).any():
            raise ModelError(
                f"With these parameters the model has no distribution in {name_rows(is_undefined)}. A link may have "
                "taken a slot out of its range, or `low` may not be below `high`."
            )
        responses = self.outline.write(self.observed(drawn))
        return _joined(covariates, _with_levels(responses, self.outline.stand_ins) if with_levels else responses)


def bind_unseen(model: Estimable, params: Any, n: int, covariates: Any = None) -> Unseen:
    """`covariates`, if given, has `n` rows."""
    require_x64()
    if not (isinstance(params, Mapping) and all(isinstance(name, str) for name in params)):
        raise ModelError(f"`params` must be a dict shaped like a fit's `params`, as in {{'loc': 0.0}}; got {params!r}.")
    given = _given(covariates, n)
    labels = getattr(model, "labels", None)
    is_alike = not given and (labels is None or is_name(labels)) and not isinstance(model, HMM)
    shape = outline(model, dict(params), Table(given | {ROW: np.zeros(1 if is_alike else n, np.int8)}))
    kept = {name: column for name, column in given.items() if name in shape.reads or not shape.takes_all}
    with warnings.catch_warnings(action="ignore", category=FitWarning), np.errstate(all="ignore"):
        binding = model.bind(Table(_joined(kept, shape.stand_ins)), Request(None, (), False, False))
    has_all = binding.data.columns[SEEN] if binding.likelihood.sequential else binding.data.kept
    if has_all is not None and not has_all.all():
        raise DataError(f"A covariate is missing in {name_rows(~has_all)}, so nothing can be drawn there.")
    return Unseen(binding.likelihood, binding.reading, binding.data, _checked(params, binding), kept, shape)


def _given(covariates: Any, n: int) -> Columns:
    if covariates is None or (isinstance(covariates, Mapping) and not covariates):
        return {}
    table = Table(covariates)
    if table.columns is None:
        raise DataError("`covariates` needs named columns. Pass a table, or a dict such as {'x': x}.")
    if table.n_rows != n:
        raise DataError(f"`covariates` has {table.n_rows:,} rows, but needs one for each of the {n:,} to be drawn.")
    return table.columns


def _with_levels(responses: Columns, stand_ins: Columns) -> Columns:
    if responses.keys() != stand_ins.keys():  # the columns of one array
        responses = dict(zip(stand_ins, responses[None].T, strict=True))
    labelled = {name: like for name, like in stand_ins.items() if hasattr(like, "from_codes")}
    return responses | {n: like.from_codes(responses[n].astype(int), dtype=like.dtype) for n, like in labelled.items()}


def _joined(covariates: Columns, responses: Columns) -> Any:
    if not covariates and list(responses) == [None]:
        return responses[None]
    unnamed: Hashable = "y"
    while unnamed in covariates or unnamed in responses:
        unnamed = f"{unnamed}_"
    return covariates | {unnamed if name is None else name: column for name, column in responses.items()}


def _checked(params: Mapping[str, Any], binding: Binding) -> Params:
    space = binding.likelihood.space
    if unknown := [name for name in params if name not in space.names]:
        raise ModelError(f"`params` names {unknown}, but the model's parameters are {list(space.names)}.")
    if missing := [name for name in space.free if name not in params]:
        raise ModelError(f"`params` has no value for {missing}. The model's parameters are {list(space.names)}.")
    values = dict(space.fixed)
    for name, value in params.items():
        constraint, value = space.constraints[name], as_numbers(value, f"`{name}`")
        if isinstance(constraint, Coefficients) and (value.shape or (1,))[-1] != constraint.shape[-1]:
            terms = binding.reading.terms[name]
            raise ModelError(f"`{name}` has shape {value.shape}, but needs shape {constraint.shape}, for {terms}.")
        value = checked_value(value, constraint, f"`{name}`")
        if name in space.fixed and not np.allclose(value, space.fixed[name], rtol=1e-9, atol=0):
            raise ModelError(
                f"The model fixes `{name}` at {shown(space.fixed[name])}, but `params` has {shown(value)}."
            )
        values.setdefault(name, value)
    return {name: values[name] for name in space.names}
