"""Binding a model to data that stay in their source."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial, singledispatch
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.left_out import LeftOut
from jaxest.data.memory import gigabytes
from jaxest.data.pieces import Weighing
from jaxest.data.source import MOST_LOADED_IF_NEEDED, NotRowwise, Source
from jaxest.data.survey import Bound, survey
from jaxest.data.table import Table, rows_kept
from jaxest.errors import FitWarning, ModelError
from jaxest.families.reading import FamilyReading
from jaxest.latent.reading import Covariates, MixtureReading, _with_blank, _without_response
from jaxest.models.custom_columns import CustomReading
from jaxest.models.likelihood import Binding

NEEDS_ALL = "This model must see all the rows at once. Load them yourself, or a part of them."


def bind_source(
    bind: Callable[..., tuple[Binding, Any]], source: Source, counts: Any, sampling_weights: Any
) -> tuple[Binding, np.ndarray | None] | None:
    """As `bind(table, counts, sampling_weights)`, but that the sampling weights come back as just their mean.

    None if the data are to be read into memory instead.
    """
    if not source.is_large:
        return None

    def bind_digest(table: Table, **weights: Any) -> Bound[Binding]:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # the survey counts all the rows left out
            binding = bind(table, **weights)[0]
        if type(binding.data) is not Dataset:  # its units are not rows
            raise NotRowwise(NEEDS_ALL)
        return Bound(binding, binding.data, partial(used_rows, binding.reading))

    weighing = Weighing.of(len(source), counts=counts, sampling_weights=sampling_weights)
    try:
        binding, data, mean_sampling = survey(source, weighing, bind_digest)
    except NotRowwise as error:
        if (cells := len(source) * source.width) <= MOST_LOADED_IF_NEEDED:
            return None
        raise ModelError(f"These data would need {gigabytes(cells)}, so they are read in pieces. {error}") from None
    return replace(binding, data=data), None if mean_sampling is None else np.array([mean_sampling])


@singledispatch
def used_rows(reading: object, table: Table, counts: np.ndarray | None, left_out: LeftOut) -> Dataset:
    """The rows of a piece that would have been used, had they been among those that the model was bound to."""
    raise NotRowwise(NEEDS_ALL)


used_rows.register(FamilyReading, FamilyReading.used_rows)


@used_rows.register
def _of_custom(reading: CustomReading, table: Table, counts: np.ndarray | None, left_out: LeftOut) -> Dataset:
    return Dataset(reading.rows(table)[0], counts).keep()


@used_rows.register
def _of_gate(gate: Covariates, table: Table, counts: np.ndarray | None, left_out: LeftOut) -> Dataset:
    data = gate.reading.used_rows(_with_blank(table), counts, left_out)
    return replace(data, columns=_without_response(data.columns)) if len(data) else data


@used_rows.register
def _of_mixture(reading: MixtureReading, table: Table, counts: np.ndarray | None, left_out: LeftOut) -> Dataset:
    found, remaining = [], counts
    for part in [*([reading.gate] if reading.gate else []), *(part for part, _, _ in reading.parts)]:
        found.append(data := used_rows(part, table, remaining, left_out))
        if not len(data):
            return data
        if data.kept is not None:  # so that no row is counted twice as left out
            remaining = data.kept * (1.0 if counts is None else counts)
    gate = found.pop(0) if reading.gate else None
    data = replace(reading, labels=None).training_rows(found, gate, counts)
    labels = reading.labels.rows(table) if reading.labels else {}
    return replace(data, columns=data.columns | {key: rows_kept(codes, data.kept) for key, codes in labels.items()})
