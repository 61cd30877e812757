"""Many data sets, read as one table so that they share their levels and the columns of their formulas."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import jax
import numpy as np

from jaxest.data.blame import Blame
from jaxest.data.dataset import Dataset
from jaxest.data.grouping import Grouping, rows_of
from jaxest.data.table import Table
from jaxest.errors import DataError, FitWarning, ModelError
from jaxest.estimation.observations import with_sampling_weights
from jaxest.estimation.problem import Problem
from jaxest.numerics.trees import take

Pose = Callable[[np.ndarray | None], Problem]  # of some of the table's rows, or of all
PROBES = 16  # data sets that stand for the rest


@dataclass(frozen=True)
class DataSets:
    """The rows of `problem` are in the order of the data sets, and are its own copy."""

    problem: Problem
    ends: np.ndarray  # of each data set's rows
    errors: Mapping[int, ValueError]  # why some data sets could not be read
    source: Callable[[int], tuple[Table, np.ndarray]] | None = None  # one's rows as given, and which were used

    are_pooled: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def rows(self) -> Dataset:
        return self.problem.binding.data

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    def n_obs(self) -> np.ndarray:
        if not self.are_pooled or (counts := self.rows.counts) is None:
            return self.sizes.copy()
        counts = counts if self.problem.sampling is None else counts / self.problem.sampling
        return np.bincount(np.repeat(np.arange(len(self)), self.sizes), counts, len(self))

    def span(self, i: int) -> slice:
        return slice(self.ends[i - 1] if i else 0, self.ends[i])

    def data(self, index: slice | np.ndarray) -> Dataset:
        return Dataset(take(self.rows.columns, index), take(self.rows.counts, index))

    def problem_of(self, i: int, with_source: bool = False, **options: Any) -> Problem:
        """That of one data set alone. It raises what `fit_mle` would."""
        if i in self.errors:
            raise type(self.errors[i])(*self.errors[i].args)
        span = self.span(i)
        if span.start == span.stop:
            raise DataError("The data are empty: there are no rows, or each is missing a value or has count 0.")
        data, sampling, table = self.data(span), None, None
        if self.problem.sampling is not None:
            data, sampling = with_sampling_weights(data, self.problem.sampling[span])
        if with_source and self.source:
            table, kept = self.source(i)
            data = replace(data, kept=None if kept.all() else kept)
        return replace(self.problem.on(data, **options), sampling=sampling, table=table)


@dataclass(frozen=True)
class SeparateDataSets(DataSets):
    """For a model whose units are not rows. Each data set is read anew, and `problem` only sets the form."""

    pose_one: Callable[[int], Problem] = field(kw_only=True)
    are_pooled: ClassVar[bool] = False

    def problem_of(self, i: int, with_source: bool = False, **options: Any) -> Problem:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # they were given for all together
            problem = self.pose_one(i)
        ours, theirs = (p.binding.reading for p in (problem, self.problem))
        if (ours.levels, ours.terms) != (theirs.levels, theirs.terms):
            raise DataError("This data set lacks a level that others have. List the levels, or fit it alone.")
        return replace(problem, options=problem.options._replace(**options))


def read_data_sets(grouping: Grouping, pose: Pose) -> tuple[DataSets, list[str]]:
    """The data sets, and what reading them would have warned of."""
    with (
        warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught,
        np.errstate(all="ignore"),
    ):
        try:
            problem, errors, readable = pose(None), {}, None
        except DataError as error:
            errors = _unreadable(grouping, pose, error)
            readable = np.flatnonzero(~np.isin(grouping.codes, list(errors)))
            del caught[:]
            problem = pose(readable)
    for other in caught:
        if other.category is not FitWarning:
            warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    notes = [str(warning.message) for warning in caught if warning.category is FitWarning]
    if problem.binding.likelihood.sequential:
        return SeparateDataSets(problem, grouping.ends, {}, pose_one=partial(_pose_one, grouping, pose)), notes
    return _in_order(grouping, problem, errors, readable), notes


def _unreadable(grouping: Grouping, pose: Pose, error: DataError) -> dict[int, ValueError]:
    """Found by halving, so that a few bad data sets among thousands cost a few readings."""

    def refusal(sets: Any) -> ValueError | None:
        try:
            pose(grouping.rows_in(sets))
        except (DataError, ModelError) as own:
            return own.with_traceback(None)
        return None

    def refused(sets: np.ndarray) -> Iterator[tuple[int, ValueError]]:
        for half in filter(len, np.array_split(sets, 2)):
            if own := refusal(half):
                yield from refused(half) if len(half) > 1 else [(int(half[0]), own)]

    filled = np.flatnonzero(grouping.sizes)
    if not Blame.of(error).total and all(refusal([i]) for i in filled[:: -(-len(filled) // PROBES)]):
        raise error  # as for a misspelt column, the fault is no one data set's
    suspects = dict(refused(filled))
    if not len(sound := np.setdiff1d(filled, list(suspects))):
        raise error
    # A data set may be refused alone and not beside the others, as when it has only one of their levels.
    for i in [i for i, own in suspects.items() if not Blame.of(own).total]:
        if not refusal([*sound[:PROBES], i]):
            del suspects[i]
    return suspects


def _in_order(
    grouping: Grouping, problem: Problem, errors: dict[int, ValueError], readable: np.ndarray | None
) -> DataSets:
    data, is_used = problem.binding.data, None
    if readable is not None or data.kept is not None:
        is_used = np.zeros(grouping.table.n_rows, bool)
        is_used[slice(None) if readable is None else readable] = True if data.kept is None else data.kept
    own = grouping if is_used is None else replace(grouping, codes=grouping.codes[is_used])
    parts = data.columns, data.counts, problem.sampling
    columns, counts, sampling = jax.tree.map(np.array, parts) if own.order is None else take(parts, own.order)
    source = partial(_as_given, grouping, is_used)
    binding = replace(problem.binding, data=Dataset(columns, counts))
    return DataSets(
        replace(problem, binding=binding, sampling=sampling, table=None), np.cumsum(own.sizes), errors, source
    )


def _as_given(grouping: Grouping, is_used: np.ndarray | None, i: int) -> tuple[Table, np.ndarray]:
    rows = grouping.rows_in([i])
    return Table(rows_of(grouping.table, rows)), np.ones(len(rows), bool) if is_used is None else is_used[rows]


def _pose_one(grouping: Grouping, pose: Pose, i: int) -> Problem:
    return pose(grouping.rows_in([i]))
