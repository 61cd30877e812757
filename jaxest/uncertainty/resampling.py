"""Other data sets that a fit might have had, a block of them at a time."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import ModelError
from jaxest.estimation.draws import draw_responses
from jaxest.estimation.fit import Fit
from jaxest.numerics.trees import take

MOST_DRAWN_ROWS = 50_000_000


class Block(NamedTuple):
    """What differs between data sets, with a leading axis over them."""

    counts: np.ndarray | None
    responses: dict[Any, np.ndarray] | None


class Resampler(ABC):
    data: Dataset  # what the data sets share

    @abstractmethod
    def block(self, first: int, count: int) -> Block:
        """Blocks are asked for in order."""


class RowResampler(Resampler):
    def __init__(self, fit: Fit, cluster: Any, seed: int) -> None:
        rows = fit._observations
        self.data, self.sampling, self.rng = rows.data, rows.sampling, np.random.default_rng(seed)
        self.clusters = None if cluster is None else rows.cluster_codes(cluster)
        self.counts = None if rows.weights is None else rows.counts
        if fit._problem.binding.discrete and cluster is None and self.sampling is None:
            self.data = self.data.merge_repeats()
            self.counts = self.data.counts
        self.n_units = round(fit.n_obs) if self.clusters is None else int(self.clusters.max()) + 1
        if self.n_units < 2:
            raise ModelError(f"A bootstrap needs at least 2 observations, but the counts add up to {fit.n_obs:g}.")

    def block(self, first: int, count: int) -> Block:
        if self.clusters is not None:
            return Block(self._times_drawn(count)[:, self.clusters] * self.data.weights, None)
        if self.counts is None:
            return Block(self._times_drawn(count), None)
        times = self.rng.multinomial(self.n_units, self.counts / self.counts.sum(), count)
        return Block(times * (1.0 if self.sampling is None else self.sampling), None)

    def _times_drawn(self, count: int) -> np.ndarray:
        n = self.n_units
        picks = self.rng.integers(n, size=(count, n)) + n * np.arange(count)[:, None]
        return np.bincount(picks.ravel(), minlength=count * n).reshape(count, n).astype(float)


class ModelResampler(Resampler):
    """New responses from the fitted model, for the same covariates."""

    def __init__(self, fit: Fit, seed: int) -> None:
        if fit._observations.sampling is not None:
            raise ModelError("With sampling weights the model does not describe the sample. Use kind='rows'.")
        self.fit, self.key = fit, jax.random.PRNGKey(seed % 2**63)
        self.data = one_row_each(fit)

    def block(self, first: int, count: int) -> Block:
        fit, n = self.fit, len(self.data)
        columns = take(self.data.columns, np.tile(np.arange(n), count))
        drawn = draw_responses(fit._likelihood, fit.params, self.key, columns, first * n)
        return Block(None, fit._reading.name_drawn(jax.tree.map(lambda a: a.reshape(count, n, *a.shape[1:]), drawn)))


def one_row_each(fit: Fit) -> Dataset:
    """The fit's rows, with a row that has a count repeated."""
    data = fit._observations.data
    if data.counts is None:
        return Dataset(data.columns)
    if (data.counts % 1).any() or fit.n_obs > MOST_DRAWN_ROWS:
        raise ModelError(f"Drawing data sets needs whole counts that add up to at most {MOST_DRAWN_ROWS:,}.")
    return Dataset(data.spread_over(int(fit.n_obs)))
