"""The kinds of start in `starts`, made for many data sets at once: memberships as (lanes, k, rows)."""

import numpy as np

from jaxest.latent.starts import FRESH_KINDS, LLOYD_STEPS


def standardised(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`points` as (data sets, rows, features) with each data set in its own units, and each row's share of it."""
    shares = weights / weights.sum(axis=1, keepdims=True)
    offsets = points - shares[:, None] @ points
    sds = np.sqrt(shares[:, None] @ offsets**2)
    return offsets / np.where(sds > 0, sds, 1.0), shares


class StackedStarts:
    """One start for each data set. Rows with a share of 0 are padding."""

    def __init__(self, points: np.ndarray, shares: np.ndarray, k: int, fewest: int, rng: np.random.Generator) -> None:
        self.points, self.shares, self.k, self.rng = points, shares, k, rng
        self.sizes = np.count_nonzero(shares, axis=1)
        self.fewest = np.minimum(fewest, self.sizes)[:, None]
        self.squares = np.where(shares > 0, np.sum(points**2, axis=2), np.inf)[:, None]

    def fresh(self, number: int) -> np.ndarray:
        kind = FRESH_KINDS[number % len(FRESH_KINDS)]
        if kind == "k-means++":
            return self._cells(self._k_means())
        if kind == "random partition":
            noise = self.rng.random((len(self.points), self.k, self.points.shape[1])) + (self.shares == 0)[:, None]
            return _nearest(noise, np.minimum(3 * self.fewest, -(-self.sizes[:, None] // 2)))
        centers = np.concatenate([self._pick(self.shares) for _ in range(self.k)], axis=1)
        if kind == "random rows":
            return self._cells(centers)
        most = np.maximum(self.sizes[:, None] // self.k, self.fewest)
        sizes = self.fewest * (most / self.fewest) ** self.rng.random((len(centers), self.k))
        return _nearest(self._distances(centers), sizes.round().astype(int))

    def near(self, current: np.ndarray, number: int) -> np.ndarray:
        """From a fit's memberships: one component gives its rows to the others, and takes a new neighbourhood."""
        lanes, freed = np.arange(len(current)), self.rng.integers(self.k, size=len(current))
        members = current + 1e-9
        members[lanes, freed] = 0
        members /= members.sum(axis=1, keepdims=True)
        distances = self._distances(self._pick(self.shares * (self._remoteness() if number % 2 else 1.0)))
        most = np.maximum(4 * self.fewest if number % 2 else self.sizes[:, None] // 2, self.fewest)
        sizes = self.fewest * (most / self.fewest) ** self.rng.random((len(current), 1))
        taken = _nearest(distances, np.minimum(sizes.round().astype(int), self.sizes[:, None]))
        members *= 1 - 0.999 * taken
        members[lanes, freed] = taken[:, 0]
        return members

    def _remoteness(self) -> np.ndarray:
        return np.sum(self.points**2, axis=2) ** 4 + 1e-300

    def _k_means(self) -> np.ndarray:
        centers = self._pick(self.shares)
        for _ in range(1, self.k):
            nearest = np.where(self.shares > 0, self._distances(centers).min(axis=1), 0.0)
            centers = np.concatenate([centers, self._pick((nearest + 1e-300) * self.shares)], axis=1)
        for _ in range(LLOYD_STEPS):
            cells = _one_hot(self._distances(centers)) * self.shares[:, None]
            sizes = cells.sum(axis=2, keepdims=True)
            centers = np.where(sizes > 0, cells @ self.points / np.maximum(sizes, 1e-300), centers)
        return centers

    def _cells(self, centers: np.ndarray) -> np.ndarray:
        """Rows go to the nearest centre, and each centre also takes enough of its nearest rows to be fitted."""
        distances = self._distances(centers)
        return np.maximum(_one_hot(distances), _nearest(distances, self.fewest))

    def _pick(self, odds: np.ndarray) -> np.ndarray:
        """One random point of each data set, as (data sets, 1, features)."""
        ends = np.cumsum(odds, axis=1)
        rows = (ends < self.rng.random((len(ends), 1)) * ends[:, -1:]).sum(axis=1)
        return self.points[np.arange(len(rows)), rows, None]

    def _distances(self, centers: np.ndarray) -> np.ndarray:
        """Squared, as (data sets, centres, rows); infinite for padding."""
        return np.maximum(self.squares - 2 * centers @ self.points.mT + np.sum(centers**2, axis=2)[..., None], 0)


def _one_hot(distances: np.ndarray) -> np.ndarray:
    return (distances == distances.min(axis=1, keepdims=True)).astype(float)


def _nearest(distances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """1 for as many of each centre's nearest rows as `counts` says, and any that tie with them."""
    at = np.broadcast_to(counts - 1, distances.shape[:2])[..., None]
    return (distances <= np.take_along_axis(np.sort(distances), at, 2)).astype(float)
