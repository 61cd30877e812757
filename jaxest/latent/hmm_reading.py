"""A hidden Markov model's steps: the emission's rows, where each stands in its sequence, and the chain's covariates."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxest.data.listed_sequences import JoinedTable, as_steps
from jaxest.data.sequences import EMITTED, SEEN, SEQUENCE, TIME
from jaxest.data.table import Table, any_in_row, cells_of
from jaxest.errors import DataError, name_rows
from jaxest.latent.hmm_gates import Gate
from jaxest.models.likelihood import Reading
from jaxest.numerics.trees import Array, Params


def places(table: Table, sequence: Hashable | None) -> Params:
    """Each row's sequence, numbered as they first appear, and its time there."""
    codes, n = np.zeros(table.n_rows, np.int32), table.n_rows
    if isinstance(table, JoinedTable):
        codes = np.repeat(np.arange(len(table.lengths), dtype=np.int32), table.lengths)
        if sequence in (table.columns or ()):  # each table of the list may hold several
            own = _codes(table.column(sequence), sequence)
            codes = _codes(codes * (np.int64(own.max()) + 1) + own, sequence)
    elif sequence is not None and table.columns is not None:
        codes = _codes(table.column(sequence), sequence)
    order, lengths = np.argsort(codes, kind="stable"), np.bincount(codes)
    times = np.empty(n, np.int32)
    times[order] = np.arange(n) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return {SEQUENCE: codes, TIME: times}


@dataclass(frozen=True)
class ChainReading(Reading):
    emission: Reading
    sequence: Hashable | None
    has_vectors: bool
    gates: dict[str, Gate]
    responses: list[Hashable]  # the columns, if they have names
    varying: list[Hashable]  # the other columns that the emission reads
    k: int

    @property
    def response(self) -> str | None:
        return self.emission.response

    @property
    def levels(self) -> list[Any] | None:
        return self.emission.levels

    @property
    def terms(self) -> dict[str, list[str]]:
        return {name: gate.terms for name, gate in self.gates.items()} | self.emission.terms

    @property
    def axes(self) -> dict[str, list[list[Any] | None]]:
        return self.emission.axes | {name: [list(range(1, self.k)), self.terms[name]] for name in self.gates}

    def rows(self, table: Table) -> tuple[Any, None]:
        table = as_steps(table, self.has_vectors)
        emitted, present = self.emission.rows(table)
        columns = places(table, self.sequence)
        seen = ~_lack_covariates(emitted, table.n_rows) & (True if present is None else present)
        for name, gate in self.gates.items():
            columns[name], lack = gate.rows(table, columns[TIME])
            seen &= ~lack
        return columns | {EMITTED: emitted, SEEN: seen}, None

    def covariates(self, table: Table) -> Any:
        """If the table lacks the response's columns, nothing has been seen."""
        table = as_steps(table, self.has_vectors)
        if table.columns is not None and self.responses and table.columns.keys().isdisjoint(self.responses):
            table = copy.copy(table)
            table.columns = dict.fromkeys(self.responses, np.full(table.n_rows, np.nan)) | (table.columns or {})
        return self.rows(table)[0]

    def future(self, table: Table) -> Any:
        """The covariates of steps that carry a sequence on."""
        if self.sequence in (table.columns or ()) and places(table, self.sequence)[SEQUENCE].any():
            raise DataError(
                f"Every sequence is carried on by the same `steps`, but these differ in {self.sequence!r}. "
                "Forecast each sequence with its own rows."
            )
        times = np.ones(table.n_rows)
        moves = {name: gate.rows(table, times)[0] for name, gate in self.gates.items() if name == "transition"}
        return moves | {EMITTED: self.emission.covariates(table) if self.varying else {}}

    def holds_several(self, table: Table) -> bool:
        """Whether it is in a form for several sequences, though there may be just one."""
        return isinstance(as_steps(table, self.has_vectors), JoinedTable) or self.sequence in (table.columns or ())

    def named(self, columns: Any) -> dict[Hashable, np.ndarray]:
        named = self.emission.named(columns[EMITTED])
        return {name: np.where(columns[SEEN], values.T, np.nan).T for name, values in named.items()}

    def censored(self, columns: Any) -> Array | None:
        rows = self.emission.censored(columns[EMITTED])
        return None if rows is None else rows * columns[SEEN]

    def decode(self, drawn: np.ndarray) -> np.ndarray:
        return self.emission.decode(drawn)

    def name_drawn(self, drawn: Any) -> dict[Hashable, np.ndarray]:
        return self.emission.name_drawn(drawn)

    def with_drawn(self, columns: Any, drawn: dict[Hashable, np.ndarray]) -> Any:
        return columns | {EMITTED: self.emission.with_drawn(columns[EMITTED], drawn)}


def _codes(column: Any, name: Hashable) -> np.ndarray:
    import pandas as pd

    labels = cells_of(column)
    try:
        codes = pd.factorize(labels[:, 0] if labels.shape[1:] == (1,) else labels)[0]
    except (TypeError, ValueError):
        raise DataError(f"Each row of column {name!r} must hold one label for its sequence.") from None
    if (codes < 0).any():
        raise DataError(f"Column {name!r} is missing in {name_rows(codes < 0)}. Every step needs its sequence.")
    return codes.astype(np.int32)


def _lack_covariates(columns: Any, n: int) -> np.ndarray:
    """A design is NaN in the rows that have a gap."""
    lack = np.zeros(n, bool)
    for key, own in columns.items():
        if isinstance(own, dict):
            lack |= _lack_covariates(own, n)
        elif key.startswith(("x ", "offset ")) and own.size:
            lack |= any_in_row(np.isnan(own))
    return lack
