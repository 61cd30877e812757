"""A model at its estimates beside some rows, in the terms that pictures need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import widen
from jaxest.data.sequences import EMITTED, SEEN
from jaxest.data.table import Table
from jaxest.errors import DataError, ModelError
from jaxest.latent.base import prior_shares, responsibilities
from jaxest.latent.decoding import likeliest_path, state_probabilities
from jaxest.latent.hmm_reading import _lack_covariates
from jaxest.latent.new_rows import for_new_rows
from jaxest.numerics.precision import require_x64
from jaxest.numerics.trees import Params, take
from jaxest.plots.components import measured, uncensored

MOST_ROWS = 50_000
MOST_AVERAGED = 1000  # rows whose densities are averaged, where covariates make them differ


@dataclass(frozen=True)
class View:
    """For an HMM, the rows are the steps that have an observation, and `steps` has the others too."""

    model: Any
    likelihood: Any
    reading: Any
    params: Params
    rows: Dataset
    n_rows: int  # before any were left out for being many
    steps: Dataset | None = None

    @classmethod
    def of(cls, result: Any, params: Params, data: Any, counts: Any) -> "View":
        require_x64()
        model, likelihood, reading = result.model, result._likelihood, result._reading
        rows = result._observations.data if data is None else _read(reading, model.read(data), counts)
        if likelihood.sequential:
            first = likelihood.arranged(rows).order[:MOST_ROWS]
            steps = Dataset(take(rows.columns, first), take(rows.counts, first))
            seen = Dataset(steps.columns[EMITTED], steps.counts).keep(steps.columns[SEEN] > 0)
            view = cls(model, likelihood, reading, params, seen, len(rows), steps)
        else:
            with rows.unchanged():
                sample = rows.sample(MOST_ROWS, np.random.default_rng(0))
            view = cls(model, likelihood, reading, params, sample, len(rows))
        if not len(view.rows):
            raise DataError("There is nothing to draw: every row is missing its response or a covariate.")
        return view

    # The model

    @property
    def parts(self) -> list[tuple[Any, str, str | None]]:
        """Each kind of component's reading, its slots' prefix, and its key in a row."""
        reading = self.reading.emission if self.likelihood.sequential else self.reading
        return reading.parts if self.likelihood.latent else [(reading, "", None)]

    @property
    def families(self) -> list[Any]:
        """None for a user's own model."""
        return [uncensored(part.reader.family) if hasattr(part, "reader") else None for part, _, _ in self.parts]

    @property
    def k(self) -> int:
        return self.likelihood.k if self.likelihood.latent else 1

    def all_have(self, quality: str) -> bool:
        return all(getattr(family, quality, False) for family in self.families)

    def component_names(self, noun: str = "component") -> list[str]:
        noun = "state" if self.likelihood.sequential else noun
        return [f"{noun} {j} ({share:.0%})" for j, share in enumerate(self.mean_shares)]

    def require(self, is_met: bool, kind: str, need: str) -> None:
        if not is_met:
            raise ModelError(f"The picture {kind!r} needs {need}, but the model is {self.model}. Try 'estimates'.")

    # The rows

    @cached_property
    def own(self) -> Any:
        """The first component's columns."""
        return self._own(self.parts[0][2])

    @cached_property
    def table(self) -> np.ndarray:
        """The response as (rows, columns); for a user's model, all that it reads."""
        columns = self.parts[0][0].named(self.own).values()
        return np.column_stack([np.reshape(column, (len(self.rows), -1)) for column in columns]).astype(float)

    @property
    def y(self) -> np.ndarray:
        return self.table[:, 0]

    @property
    def is_scalar(self) -> bool:
        return self.table.shape[1] == 1 and not self.has_items

    @property
    def has_items(self) -> bool:
        return hasattr(self.families[0], "items")

    @property
    def is_discrete(self) -> bool:
        if self.families[0] is None:
            return bool((self.y == np.floor(self.y)).all())
        return self.all_have("is_discrete")

    @property
    def column_names(self) -> list[Any]:
        reading, width = self.parts[0][0], self.table.shape[1]
        names = list(reading.layout if self.families[0] is None else reading.reader.response.names or [None])
        if len(names) == width and names != [None]:
            return names
        stem = names[0] if len(names) == 1 else None
        return [f"column {j}" if stem is None else f"{stem}[{j}]" for j in range(width)] if width > 1 else ["value"]

    def column(self, name: Any) -> int:
        names = self.column_names
        if name in names or (isinstance(name, int) and 0 <= name < len(names)):
            return names.index(name) if name in names else name
        raise ModelError(f"{name!r} is not one of the response's columns, which are {names[:20]}.")

    @cached_property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """What each response is known to lie between."""
        reading, family = self.parts[0][0], self.families[0]
        if family is None or reading.reader.family is family:
            return self.y, self.y
        return reading.reader.family._range(self.own, np)

    @property
    def is_censored(self) -> bool:
        return bool(np.not_equal(*self.ranges).any()) and self.is_scalar

    @property
    def covariates(self) -> dict[str, np.ndarray]:
        """The columns that make a component differ from row to row."""
        each = [self._own(key) for (_, _, key), family in zip(self.parts, self.families, strict=True) if family]
        return {key: own[key] for own in each for key in own if key in self._covariate_keys(own) and own[key].size}

    @cached_property
    def weights(self) -> np.ndarray:
        return self.rows.weights / self.rows.n_obs

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's probability of each component before its response is seen, as (rows, k)."""
        if self.steps is not None:
            return np.nan_to_num(state_probabilities(*self._chain, "predicted")[self.seen])
        if self.likelihood.latent:
            return prior_shares(self.likelihood, self.params, self.rows.to_rows())
        return np.ones((len(self.rows), 1))

    @property
    def mean_shares(self) -> np.ndarray:
        return self.weights @ self.shares

    @cached_property
    def classes(self) -> np.ndarray:
        """Each row's likeliest component."""
        if self.steps is not None:
            return self.path[self.seen]
        if self.k == 1:
            return np.zeros(len(self.rows), int)
        likelihood = for_new_rows(self.likelihood, self.rows.columns)
        return responsibilities(likelihood, self.params, self.rows.to_rows()).argmax(axis=1)

    @cached_property
    def path(self) -> np.ndarray:
        return likeliest_path(*self._chain)

    @property
    def seen(self) -> np.ndarray:
        """The steps that are rows."""
        return np.arange(len(self.rows)) if self.rows.kept is None else np.flatnonzero(self.rows.kept)

    def some(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of at most this many rows, and weights that add up to 1."""
        sample = Dataset(np.arange(len(self.rows)), self.rows.counts).sample(most, np.random.default_rng(0))
        return sample.columns, sample.weights / sample.n_obs

    # The model in the rows

    def in_rows(self, what: str, rows: np.ndarray, ys: np.ndarray | None = None, **changed: np.ndarray) -> np.ndarray:
        """Each component's "density", "cdf" or "mean", as (rows, k, ...), with some covariates `changed`."""
        columns = self.rows.columns
        for _, _, key in self.parts if changed else ():
            own = columns if key is None else columns[key]
            own = own | {name: values for name, values in changed.items() if name in own}
            columns = own if key is None else columns | {key: own}
        ys = np.zeros(len(rows)) if ys is None else ys
        return measured(what, self.likelihood, self.params, columns, rows, ys)

    def curves(self, what: str, ys: np.ndarray, **changed: np.ndarray) -> np.ndarray:
        """Each component's part in the "density" or "cdf" of a row picked at random, as (ys, k)."""
        if not self.covariates:
            return self.in_rows(what, np.zeros(len(ys), int), ys) * self.mean_shares
        rows, weights = self.some(MOST_AVERAGED)
        values = self.in_rows(what, np.tile(rows, len(ys)), np.repeat(ys, len(rows)), **changed)
        return np.einsum("yrk,rk,r->yk", values.reshape(len(ys), len(rows), -1), self.shares[rows], weights)

    @cached_property
    def _chain(self) -> tuple[Any, Params, Any]:
        assert self.steps is not None
        rows = self.likelihood.arranged(replace(self.steps, counts=None)).to_rows()
        return for_new_rows(self.likelihood, self.steps.columns), self.params, rows

    def _own(self, key: str | None) -> Any:
        own = self.rows.columns if key is None else self.rows.columns[key]
        return widen(own) if isinstance(own, dict) else own

    def _covariate_keys(self, own: dict[str, Any]) -> set[str]:
        known = {key for family in self.families if family for key in getattr(family, "columns", ())}
        return {key for key in own if key in known or key.startswith(("x ", "offset "))}


def _read(reading: Any, table: Table, counts: Any) -> Dataset:
    columns, present = reading.rows(table)
    rows = Dataset(columns, table.weights(counts, "counts"))
    if not isinstance(columns, dict) or SEEN in columns:
        return rows.keep()
    return rows.keep(~_lack_covariates(columns, len(rows)) & (True if present is None else present))
