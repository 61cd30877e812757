"""Starts for a mixture, of several kinds, since starts of one kind can all make the same mistake.

Every start is a matrix of memberships (k, rows) over a small sample, which the model's own M step
turns into parameters. So nothing here depends on the family.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, to_rows, total, widen
from jaxest.latent.base import LABEL, Latent, responsibilities
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.models.coefficients import Coefficients
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params

FRESH_KINDS = ("k-means++", "random rows", "k-means++", "neighbourhoods", "k-means++", "random partition")
SPLIT = "split and merge"
MOVES = ("poorly fitted rows", SPLIT, "new neighbourhood", SPLIT)
LLOYD_STEPS = 3

MStep = Callable[[Rows, Params], Array]  # from a sample's columns and memberships, and any parameters to hold


class MixtureStarts:
    fresh_kinds: tuple[str, ...] = FRESH_KINDS

    def __init__(self, likelihood: Latent, sample: Dataset, rng: np.random.Generator, m_step: MStep) -> None:
        self.m_step = m_step
        self.likelihood, self.sample, self.rng = likelihood, sample, rng
        self.space, self.exchangeable = likelihood.space, likelihood.exchangeable
        self.k, self.n = likelihood.k, len(sample)
        self.rows = sample.to_rows()
        self.share = np.maximum(sample.weights / sample.weights.sum(), 1e-100)
        y = likelihood.points(widen(sample.columns))
        self.mean = self.share @ y
        sds = np.sqrt(self.share @ (y - self.mean) ** 2)
        self.sds = np.where(sds > 0, sds, 1.0)
        self.points = (y - self.mean) / self.sds
        self.squares = np.sum(self.points**2, axis=1)
        needs_rows = likelihood.can_collapse or not likelihood.summed
        self.fewest = min(math.ceil(likelihood.fewest_rows), self.n) if needs_rows else 1
        self.known = sample.columns.get(LABEL, np.full(self.n, np.nan)) == np.arange(self.k)[:, None]

    def pooled(self) -> np.ndarray:
        """Every component fitted to all the rows."""
        return self._coordinates([np.ones((self.k, self.n))])[0]

    def fresh(self, first: int, count: int) -> tuple[np.ndarray, list[str]]:
        kinds = [self.fresh_kinds[i % len(self.fresh_kinds)] for i in range(first, first + count)]
        makers = self._makers()
        return self._coordinates(makers[kind]() for kind in kinds), kinds

    def complete(self, init: Mapping[str, Any]) -> np.ndarray:
        """A user's start, with the parameters that it leaves out chosen to suit it."""
        space = self.space
        given = space.locate(init)
        if not np.isnan(given).any():
            return given
        locs = space.values_at(np.nan_to_num(given)).get("loc", np.zeros(0))
        is_regression = isinstance(space.constraints.get("loc"), Coefficients)
        if (
            "loc" in init
            and "loc" in self.likelihood.sort_keys
            and locs.size == self.k * self.mean.size
            and not is_regression
        ):
            rest = self._coordinates([self._cells((locs.reshape(self.k, -1) - self.mean) / self.sds)], {"loc": locs})[0]
        else:
            rest = np.where(space.mask(["weights"]), 0.0, self.fresh(0, 1)[0][0])
        return np.where(np.isnan(given), rest, given)

    def near(
        self, model: Latent, best: Params, misfit: np.ndarray, count: int, splits_each: bool = False
    ) -> tuple[np.ndarray, list[str]]:
        """Starts that free one component of the `best` fit and spend it elsewhere.

        `misfit` is minus the log-likelihood of each row of the sample under that fit. With `splits_each`, the
        component that is missed least goes to each of the others in turn.
        """
        current = np.nan_to_num(self._responsibilities(model, best).T, nan=1 / self.k)
        sizes = current @ self.share
        # The components that would be missed least, and those that fit their rows worst, come first.
        spare = np.argsort(-np.log(np.maximum(1 - current, 1e-3)) @ self.share)
        mean_misfits = current @ (self.share * np.nan_to_num(misfit, posinf=0.0)) / (sizes + 1e-300)
        strained = np.argsort(-sizes * (mean_misfits - mean_misfits.min() + 0.5))
        if splits_each:
            targets = np.resize(strained[strained != spare[0]], (count, 1))
            splits = (self._move(SPLIT, current.copy(), spare[:1], target, misfit) for target in targets)
            return self._coordinates(splits), [SPLIT] * count
        moves = self._moves()
        kinds = [moves[i % len(moves)] for i in range(count)]
        starts = (self._move(kind, current.copy(), spare, strained, misfit) for kind in kinds)
        return self._coordinates(starts), kinds

    def _makers(self) -> dict[str, Callable[[], np.ndarray]]:
        return {
            "k-means++": self._k_means,
            "random rows": lambda: self._cells(self.points[self._random_rows(self.k)]),
            "neighbourhoods": lambda: np.array([self._neighbourhood(row) for row in self._random_rows(self.k)]),
            "random partition": self._random_partition,
        }

    def _moves(self) -> tuple[str, ...]:
        return MOVES if self.exchangeable else (*MOVES, "swap", "swap")

    def _responsibilities(self, model: Latent, best: Params) -> np.ndarray:
        return responsibilities(model, best, self.rows)

    def _move(
        self, kind: str, members: np.ndarray, spare: np.ndarray, strained: np.ndarray, misfit: np.ndarray
    ) -> np.ndarray:
        if kind == "swap":
            pair = self.rng.choice(self.k, 2, replace=False)
            members[pair] = members[pair[::-1]]
            return members
        freed = self._early_one(spare)
        others = np.delete(np.arange(self.k), freed)
        overlaps = members[others] @ (members[freed] * self.share) + 1e-300
        members[self.rng.choice(others, p=overlaps / overlaps.sum())] += members[freed]
        members[freed] = 0
        if kind == SPLIT:
            taken = self._split(members[self._early_one(strained[strained != freed])], members)
        elif kind == "new neighbourhood":
            taken = self._neighbourhood(self._random_rows(1)[0])
        else:
            taken = self._neighbourhood(self._early_one(np.argsort(-misfit)[:256], 1.0), most=4 * self.fewest)
        members *= 1 - 0.999 * taken
        members[freed] = taken
        return members

    def _early_one(self, ranked: np.ndarray, steepness: float | None = None) -> int:
        """A random item, the likelier the earlier it stands; the more so in a long list."""
        odds = np.arange(1.0, len(ranked) + 1) ** -(steepness or np.log10(2 * len(ranked)))
        return int(self.rng.choice(ranked, p=odds / odds.sum()))

    def _split(self, member: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Part of a component: one side of a direction in which it is wide, or its core."""
        weights = (member + 1e-300) * self.share
        weights /= weights.sum()
        offsets = self.points - weights @ self.points
        if self.rng.random() < 0.7:  # wide beside the other components, and not beside the data
            sums, sizes = (members * self.share) @ self.points, members @ self.share + 1e-300
            within = self.share @ self.points**2 - np.sum(sums**2 / sizes[:, None], axis=0)
            offsets /= np.sqrt(np.maximum(within, 1e-4))
        if self.rng.random() < 0.25:
            position, cut = np.sum(offsets**2, axis=1), self.rng.uniform(0.15, 0.6)
        else:
            position, cut = offsets @ self.rng.normal(size=offsets.shape[1]), self.rng.uniform(0.3, 0.7)
            for _ in range(self.rng.integers(1, 16)):  # power iteration towards the widest direction
                position = offsets @ ((weights * position / (np.abs(position).max() + 1e-300)) @ offsets)
        return member * (position <= np.quantile(position, cut, weights=weights, method="inverted_cdf"))

    def _k_means(self) -> np.ndarray:
        """Greedy k-means++ seeding, then a few of Lloyd's steps."""
        chosen = list(self._random_rows(1))
        nearest = self._distances(self.points[chosen])[0]
        for _ in range(1, self.k):
            odds = np.cumsum(nearest * self.share + 1e-300)
            trials = np.searchsorted(odds, self.rng.random(2 + int(np.log(self.k) ** 2 / 2)) * odds[-1])
            closer = np.minimum(self._distances(self.points[trials]), nearest)
            best = np.argmin(closer @ self.share)
            chosen.append(trials[best])
            nearest = closer[best]
        centers = self.points[chosen]
        for _ in range(LLOYD_STEPS):
            cells = self._one_hot(self._distances(centers).argmin(axis=0)) * self.share
            sizes = cells.sum(axis=1, keepdims=True)
            centers = np.where(sizes > 0, cells @ self.points / np.maximum(sizes, 1e-300), centers)
        return self._cells(centers)

    def _cells(self, centers: np.ndarray) -> np.ndarray:
        """Rows go to the nearest centre, and a centre with too few to fit also takes its nearest rows."""
        distances = self._distances(centers)
        members = self._one_hot(distances.argmin(axis=0))
        for j in np.flatnonzero(members.sum(axis=1) < self.fewest):
            members[j, np.argpartition(distances[j], self.fewest - 1)[: self.fewest]] = 1
        return members

    def _random_partition(self) -> np.ndarray:
        """A few random rows each: with many, every component would start as the overall mean."""
        members = np.zeros((self.k, self.n))
        for member in members:
            member[self.rng.choice(self.n, min(3 * self.fewest, -(-self.n // 2)), replace=False)] = 1
        return members / self.share * self.share.min()

    def _neighbourhood(self, row: int, most: int | None = None) -> np.ndarray:
        most = max(most or self.n // self.k, self.fewest)
        size = min(round(np.exp(self.rng.uniform(np.log(self.fewest), np.log(most)))), self.n)
        distances = np.sum((self.points - self.points[row]) ** 2, axis=1)
        member = np.zeros(self.n)
        member[np.argpartition(distances, size - 1)[:size]] = 1
        return member

    def _random_rows(self, count: int) -> np.ndarray:
        return self.rng.choice(self.n, count, replace=count > self.n, p=self.share)

    def _distances(self, centers: np.ndarray) -> np.ndarray:
        squares = (-2 * centers) @ self.points.T
        squares += self.squares
        squares += np.sum(centers**2, axis=1)[:, None]
        return np.maximum(squares, 0, out=squares)

    def _one_hot(self, labels: np.ndarray) -> np.ndarray:
        return (labels == np.arange(self.k)[:, None]).astype(float)

    def _coordinates(self, starts: Iterable[np.ndarray], held: Params | None = None) -> np.ndarray:
        thetas = []
        for members in starts:
            if self.likelihood.is_discrete:
                # A probability of exactly 0 or 1 is a fixed point of EM, so blend in a little of all rows.
                members = members + 0.02 * np.maximum(members @ self.share, self.share.min())[:, None]
            members = self._agreeing_with_labels(members) if self.known.any() else members
            thetas.append(self.m_step(to_rows((self.sample.columns, members.T), self.sample.counts), held or {}))
        return np.array(thetas)

    def _agreeing_with_labels(self, members: np.ndarray) -> np.ndarray:
        from scipy.optimize import linear_sum_assignment

        order = linear_sum_assignment(-(self.known * self.share) @ members.T)[1]
        return np.where(self.known.any(axis=0), self.known, members[order])


@host_jit
def summed_m_step(model: MixtureLikelihood, rows: Rows, held: Params) -> Array:
    """`rows` holds the sample's columns and the memberships."""

    def first_moments(chunk: Any, weights: Array) -> tuple[Array, Array]:
        members = chunk[1].T * weights
        return members @ model.family.features(chunk[0]), members.sum(axis=1)

    sums, sizes = total(first_moments, rows, model.k)
    means = (sums.T / sizes).T
    is_own = model.is_centred and "x loc" not in rows.columns[0]  # a regression's origin is not among its features
    origins = means if is_own else jnp.broadcast_to(model.center, (model.k, *model.center.shape))
    statistics = total(lambda chunk, w: model.summed_statistics(chunk[0], origins, chunk[1].T * w), rows, model.width())
    return model.space.start_from(model.m_step(statistics, origins, held))
