"""Starts for a hidden Markov model: a mixture's, some that go by neighbours in time, and a chain to suit each."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxest.data.sequences import SEEN, TIME, Sequences
from jaxest.latent.chain import as_value, coordinate_rows, treats_states_alike
from jaxest.latent.decoding import state_probabilities
from jaxest.latent.hidden import HiddenMarkov
from jaxest.latent.starts import MixtureStarts, MStep
from jaxest.numerics.trees import Params

NEARLY_SURE = 1e-5  # the doubt that is left about a lone sequence's first state


class ChainStarts(MixtureStarts):
    fresh_kinds = (
        *("k-means++", "local averages", "random rows", "segments"),
        *("k-means++", "neighbourhoods", "local averages", "random partition"),
    )

    def __init__(self, model: HiddenMarkov, sample: Sequences, rng: np.random.Generator, m_step: MStep) -> None:
        super().__init__(model.mixture, sample.emitted, rng, m_step)
        self.model, self.space, self.exchangeable, self.rows = model, model.space, model.exchangeable, sample.to_rows()
        self.is_seen, self.n_made = sample.columns[SEEN] > 0, 0
        is_kept = self.is_seen[sample.order]
        self.order = (np.cumsum(self.is_seen) - 1)[sample.order][is_kept]  # of the observations, in time
        self.sequences = np.repeat(np.arange(len(sample.lengths)), sample.lengths)[is_kept]  # of each in `order`
        self.times = sample.columns[TIME][self.is_seen]

    def near(
        self, model: Any, best: Params, misfit: np.ndarray, count: int, splits_each: bool = False
    ) -> tuple[np.ndarray, list[str]]:
        return super().near(model, best, misfit[self.is_seen], count, splits_each)

    def _moves(self) -> tuple[str, ...]:
        return (*super()._moves(), "new chain")

    def _move(self, kind: str, members: np.ndarray, *rankings: np.ndarray) -> np.ndarray:
        return members if kind == "new chain" else super()._move(kind, members, *rankings)

    def _responsibilities(self, model: Any, best: Params) -> np.ndarray:
        return state_probabilities(model, best, self.rows)[self.is_seen]

    def _makers(self) -> dict[str, Callable[[], np.ndarray]]:
        makers = super()._makers() | {"local averages": self._local_averages, "segments": self._segments}
        if treats_states_alike(self.space):
            return makers
        return {kind: lambda make=make: self._perhaps_by_age(make()) for kind, make in makers.items()}  # type: ignore[misc]

    def _perhaps_by_age(self, members: np.ndarray) -> np.ndarray:
        """A chain that tells its states apart most often runs from the first to the last."""
        ages = members @ self.times / (members.sum(axis=1) + 1e-300)
        return members[np.argsort(ages) if self.rng.random() < 0.6 else self.rng.permutation(self.k)]

    def _local_averages(self) -> np.ndarray:
        """States that overlap, or differ only in spread, part when each step is averaged with its neighbours."""
        reach = round(np.exp(self.rng.uniform(0, np.log(np.clip(self.n / self.k / 4, 1, 24)))))
        points = self.points[self.order]
        if not self.likelihood.is_discrete and self.rng.random() < 0.5:
            points = np.c_[points, 2 * np.abs(points)]
        at, sums = np.arange(self.n), np.pad(points.cumsum(axis=0), [(1, 0), (0, 0)])
        low = np.maximum(at - reach, np.searchsorted(self.sequences, self.sequences, "left"))
        high = np.minimum(at + reach + 1, np.searchsorted(self.sequences, self.sequences, "right"))
        smooth = copy.copy(self)
        smooth.points = np.empty_like(points)
        smooth.points[self.order] = (sums[high] - sums[low]) / (high - low)[:, None]
        smooth.squares = np.sum(smooth.points**2, axis=1)
        return smooth._k_means()

    def _segments(self) -> np.ndarray:
        """Each state takes one stretch of time."""
        ranks = np.argsort(np.argsort(self.times, kind="stable")) / self.n
        ends = np.cumsum(self.rng.dirichlet(np.full(self.k, 4.0)))
        return np.maximum(self._one_hot(np.searchsorted(ends[:-1], ranks)), 1e-3 * self.fewest / self.n)

    def _coordinates(self, starts: Iterable[np.ndarray], held: Params | None = None) -> np.ndarray:
        starts, n = list(starts), len(coordinate_rows(self.space))
        chains = [self.space.guess(self._chain(members))[:n] for members in starts]
        return np.hstack([chains, self.model.emission_part(super()._coordinates(starts, held))])

    def _chain(self, members: np.ndarray) -> Params:
        """In turn: the moves that the memberships make, a sticky chain, those moves again, and a random chain."""
        k, rng, turn = self.k, self.rng, self.n_made % 5
        self.n_made += 1
        in_time, goes_on = members[:, self.order], np.diff(self.sequences) == 0
        counts = (in_time[:, :-1] * goes_on) @ in_time[:, 1:].T
        moves = counts + (0.02 * counts.sum(axis=1, keepdims=True) + 1) / k
        if turn in (1, 4):
            moves = 1 / k + np.diag(np.exp(rng.uniform(0, 3, k)))
        elif turn == 3:
            moves = rng.dirichlet(np.full(k, 0.7), k) + 0.02 / k
        initial = np.ones(k)
        if self.model.is_lone and self.n_made > 1 and rng.random() < 0.3:  # each first state has maxima of its own
            initial = np.eye(k)[rng.integers(k)] + NEARLY_SURE
        chain = {"initial": initial, "transition": moves}
        return {name: as_value(self.space, name, v / v.sum(axis=-1, keepdims=True)) for name, v in chain.items()}
