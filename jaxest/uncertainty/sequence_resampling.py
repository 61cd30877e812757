"""Resampling a hidden Markov model's data, a whole sequence at a time."""

from typing import Any

import numpy as np

from jaxest.errors import ModelError
from jaxest.estimation.chain_objective import sequence_codes
from jaxest.estimation.fit import Fit
from jaxest.uncertainty.resampling import Block, Resampler


class SequenceResampler(Resampler):
    def __init__(self, fit: Fit, cluster: Any, seed: int) -> None:
        rows = fit._observations
        self.data, self.rng = rows.data, np.random.default_rng(seed)
        clusters = None if cluster is None else rows.cluster_codes(cluster)
        codes = sequence_codes(rows, clusters)
        if not codes.any():
            raise ModelError(
                "The data are one sequence, whose steps depend on each other and cannot be resampled. "
                "Use kind='parametric'."
            )
        self.units = codes if clusters is None else clusters
        self.counts = np.ones(self.units.max() + 1)
        if clusters is None:
            self.counts[codes] = rows.counts
        if round(total := self.counts.sum()) < 2:
            raise ModelError(f"A bootstrap needs at least 2 sequences, but their counts add up to {total:g}.")

    def block(self, first: int, count: int) -> Block:
        times = self.rng.multinomial(round(self.counts.sum()), self.counts / self.counts.sum(), count)
        return Block((times / self.counts)[:, self.units] * self.data.weights, None)
