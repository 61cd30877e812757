"""The rows that a fit used, kept for the calls that read them again."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import numpy as np

from jaxest.data.blame import NO_ROWS
from jaxest.data.dataset import Dataset
from jaxest.data.in_place import InPlace
from jaxest.data.rows import Rows, needs_every_row
from jaxest.data.streamed import Streamed
from jaxest.data.table import Table, in_all_rows, is_name, rows_kept
from jaxest.errors import DataError, name_rows
from jaxest.estimation.sketch import Sketch
from jaxest.models.likelihood import Reading
from jaxest.numerics.trees import take, to_host

ONE_CLUSTER = "`cluster` puts every row in one cluster, but errors need at least two."


@dataclass(frozen=True)
class Observations:
    """In the user's order. The columns are the fit's own copy, unless they were too large for that."""

    columns: Any  # on the device and padded, unless the fit ran on merged rows
    n_rows: int
    weights: np.ndarray | None  # counts times sampling weights
    sampling: np.ndarray | None  # with a mean of 1
    kept: np.ndarray | None
    reading: Reading
    table: Table | None  # the user's, for columns that are named later
    in_place: InPlace | None = None
    are_withheld: ClassVar[bool] = False

    @classmethod
    def of(
        cls, data: Dataset, rows: Rows | None, sampling: np.ndarray | None, reading: Reading, table: Table | None
    ) -> "Observations":
        """`rows` are `data` on the device, if they are there."""
        if isinstance(data, Streamed):
            return StreamedObservations(None, len(data), None, sampling, None, reading, None, streamed=data)
        if isinstance(data, InPlace):
            return cls(data.columns, len(data), data.counts, sampling, data.kept, reading, table, data)
        columns = to_host(data.columns) if rows is None else rows.columns
        return cls(columns, len(data), data.counts, sampling, data.kept, reading, table)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"table": None}

    @property
    def data(self) -> Dataset:
        with self.unchanged():
            return Dataset(take(jax.tree.map(np.asarray, self.columns), slice(self.n_rows)), self.weights, self.kept)

    @property
    def counts(self) -> np.ndarray:
        return self.data.weights / (1.0 if self.sampling is None else self.sampling)

    @property
    def to_draw_on(self) -> Dataset:
        """Rows whose covariates are those that new responses are drawn for."""
        return self.data

    def sketch(self) -> Sketch | None:
        """None if it is not known."""
        return Sketch.of(self.parts, self.reading)

    def unchanged(self) -> AbstractContextManager[None]:
        """Around any use of the fit's objective."""
        return nullcontext() if self.in_place is None else self.in_place.unchanged()

    def parts(self) -> Iterator[tuple[Dataset, np.ndarray]]:
        """The rows in parts that fit in memory, each with its counts apart from any sampling weights."""
        yield self.data, self.counts

    def cluster_codes(self, cluster: Any) -> np.ndarray:
        """Each row's cluster, numbered from 0. `cluster` is a column's name, or a label for each of the user's rows."""
        labels = self._column(cluster) if is_name(cluster) else cluster
        labels = self.table.per_row(labels, "`cluster`") if self.table else labels
        codes = _numbered(_as_labels(labels, self.n_rows if self.kept is None else len(self.kept)), self.kept)[0]
        if (codes < 0).any():
            raise DataError(f"`cluster` is missing in {name_rows(in_all_rows(codes < 0, self.kept))}.")
        if not codes.any():
            raise DataError(ONE_CLUSTER)
        return codes

    def _column(self, name: Any) -> Any:
        if self.table is None:
            raise DataError(f"A copied or unpickled fit has no column {name!r}. Pass the labels themselves.")
        column = self.table.column(name)
        try:
            # Rows that were left out may have levels that the fit does not.
            now = jax.tree.leaves(self.reading.rows(self.table.keep(self.kept))[0])
            pairs = zip(now, jax.tree.leaves(self.data.columns), strict=True)
            is_same = all(np.allclose(a, b, rtol=1e-9, atol=1e-12, equal_nan=True) for a, b in pairs)
        except (DataError, IndexError):
            is_same = False
        if not is_same:
            raise DataError(f"The data have changed since the fit, so column {name!r} may not match its rows. Refit.")
        return column


@dataclass(frozen=True, kw_only=True)
class StreamedObservations(Observations):
    """Each piece is checked as it is read. `sampling` holds only the mean of those weights."""

    streamed: Streamed

    @property
    def data(self) -> Dataset:
        return self.streamed

    def unchanged(self) -> AbstractContextManager[None]:
        return self.streamed.unchanged()

    def parts(self) -> Iterator[tuple[Dataset, np.ndarray]]:
        stream = self.streamed.stream
        for data, sampling in stream.readable:
            if len(data):
                yield stream.scaled(data), data.weights / (1.0 if sampling is None else sampling)

    def cluster_codes(self, cluster: Any) -> np.ndarray:
        raise needs_every_row(self.n_rows)

    def clustered(self, cluster: Any) -> Iterator[tuple[Dataset, np.ndarray]]:
        """The rows in parts, each with the numbers of its rows' clusters."""
        stream, missing = self.streamed.stream, NO_ROWS
        pieces, numbers = stream.readable, dict[Any, int]()
        given: Any = pieces.source.only(cluster) if is_name(cluster) else _as_labels(cluster, stream.n_read)
        for start, stop in pieces.source.spans(pieces.size):
            data = stream.scaled(pieces.again(start).data)
            labels = Table(given.read(start, stop)).column(cluster) if is_name(cluster) else given[start:stop]
            codes, distinct = _numbered(_as_labels(labels, stop - start), data.kept)
            missing = missing.plus(start + np.flatnonzero(in_all_rows(codes < 0, data.kept)))
            if len(data) and not missing.total:
                yield data, np.array([numbers.setdefault(label, len(numbers)) for label in distinct.tolist()])[codes]
        if missing.total or len(numbers) < 2:
            raise DataError(f"`cluster` is missing in {missing}." if missing.total else ONE_CLUSTER)


def _as_labels(labels: Any, n: int) -> Any:
    # From a list of strings, NumPy would make a NaN the label "nan".
    labels = np.ma.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if labels.shape not in [(n,), (n, 1)]:
        raise DataError(f"`cluster` has shape {labels.shape}; it needs one label for each of {n:,} rows.")
    return labels


def _numbered(labels: Any, kept: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The place of each row in `kept` among the distinct labels, or -1 if it has none; and those labels."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(rows_kept(labels.data.ravel(), kept))
    except TypeError as error:
        raise DataError(f"`cluster` must hold labels such as numbers or strings: {error}.") from None
    return np.where(rows_kept(np.ma.getmaskarray(labels).ravel(), kept), -1, codes), distinct


def with_sampling_weights(data: Dataset, sampling: np.ndarray) -> tuple[Dataset, np.ndarray]:
    """`data` has counts times `sampling` as its counts. Rescale both so that the total is that of the counts alone."""
    sampling = rows_kept(sampling, data.kept)
    factor = (data.weights / sampling).sum() / data.n_obs
    return replace(data, counts=data.weights * factor), sampling * factor
