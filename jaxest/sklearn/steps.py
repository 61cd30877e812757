"""scikit-learn's own E and M steps, with weights.

They finish every fit, and make its predictions. They are NumPy, so that a prediction or a fit from a given start
compiles nothing, and they work on blocks of rows that stay in the cache, with the rows on the last axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.mixture._gaussian_mixture import _compute_precision_cholesky

from jaxest.numerics.precision import EPS
from jaxest.numerics.special import LOG_ROOT_TWO_PI

BLOCK_CELLS, FEWEST_ROWS = 2**16, 512
FAR = 1e7  # in squared widths from the centre; beyond this, expanding the square leaves under nine digits


class Components(NamedTuple):
    """In the order and the shapes of scikit-learn's `_get_parameters`."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    roots: np.ndarray  # of the precisions

    @classmethod
    def of(cls, kind: str, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> "Components":
        return cls(weights, means, covariances, _compute_precision_cholesky(covariances, kind))

    def astype(self, dtype: np.dtype | type) -> "Components":
        return Components(*(np.array(part, dtype) for part in self))

    def sorted(self, kind: str) -> "Components":
        """By the first column in which the means differ by more than rounding."""
        differs = np.ptp(self.means, axis=0) > 1e-12 * np.abs(self.means).max(axis=0)
        order = np.argsort(self.means[:, differs.argmax()], kind="stable")
        n_own = 2 if kind == "tied" else 4
        return Components(*(part[order] for part in self[:n_own]), *self[n_own:])


@dataclass(frozen=True)
class Steps:
    x: np.ndarray
    counts: np.ndarray | None
    kind: str  # the `covariance_type`
    reg_covar: float

    @property
    def n_obs(self) -> float:
        return len(self.x) if self.counts is None else float(self.counts.sum())

    def e_step(self, components: Components) -> tuple[float, np.ndarray]:
        """The mean log-likelihood, and the responsibilities as (k, rows)."""
        logliks, memberships = np.empty(len(self.x)), np.empty((len(components.weights), len(self.x)))
        for rows, scores in log_joint(self.x, components, self.kind):
            logliks[rows], memberships[:, rows] = share_out(scores)
        return float(np.average(logliks, weights=self.counts)), memberships

    def m_step(self, memberships: np.ndarray) -> Components:
        memberships = memberships if self.counts is None else memberships * self.counts
        sizes = memberships.sum(axis=1) + 10 * EPS
        means = sum(memberships[:, rows] @ self.x[rows] for rows in _blocks(len(self.x), self.x.shape[1]))
        means, weights = means / sizes[:, None], sizes / sizes.sum()
        if self.kind in ("full", "tied"):
            spreads = self._scatters(memberships, means) / sizes[:, None, None]
            spreads = np.tensordot(weights, spreads, 1) if self.kind == "tied" else spreads
            return Components.of(self.kind, weights, means, spreads + self.reg_covar * np.eye(means.shape[1]))
        spreads = self._variances(memberships, sizes, means) + self.reg_covar
        return Components.of(self.kind, weights, means, spreads if self.kind == "diag" else spreads.mean(axis=1))

    def _scatters(self, memberships: np.ndarray, means: np.ndarray) -> np.ndarray:
        scatters = np.zeros((*means.shape, means.shape[1]))
        for rows in _blocks(len(self.x), means.size):
            offsets = np.ascontiguousarray(self.x[rows].T) - means[:, :, None]
            scatters += (offsets * memberships[:, None, rows]) @ offsets.mT
        return 0.5 * (scatters + scatters.mT)

    def _variances(self, memberships: np.ndarray, sizes: np.ndarray, means: np.ndarray) -> np.ndarray:
        def about(origin: np.ndarray, which: slice | int) -> np.ndarray:
            blocks = _blocks(len(self.x), len(origin))
            return sum(memberships[which, rows] @ (self.x[rows] - origin) ** 2 for rows in blocks) / sizes[which, None]

        center = np.average(means, 0, sizes)
        shifts = (means - center) ** 2
        variances = np.maximum(about(center, slice(None)) - shifts, 0.0)
        for j in np.flatnonzero((shifts > FAR * (variances + self.reg_covar)).any(axis=1)).tolist():
            variances[j] = about(means[j], j)
        return variances


def log_joint(x: np.ndarray, components: Components, kind: str) -> Iterator[tuple[slice, np.ndarray]]:
    """For each block of rows: the log of each component's weight times its density, as (k, rows)."""
    weights, means, _, roots = components.astype(float)
    (k, d), is_full = means.shape, kind in ("full", "tied")
    roots = np.broadcast_to(roots, (k, d, d)) if is_full else np.broadcast_to(roots.reshape(k, -1), (k, d))
    with np.errstate(divide="ignore"):
        logs = np.log(weights) + np.sum(np.log(roots.diagonal(0, 1, 2) if is_full else roots) - LOG_ROOT_TWO_PI, axis=1)
    center = weights @ means
    for rows, squares in (_full_squares if is_full else _diagonal_squares)(x, center, means - center, roots):
        yield rows, logs[:, None] - 0.5 * squares


def share_out(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `log_joint`: each row's log-likelihood, and the responsibilities."""
    top = np.maximum(scores.max(axis=0), np.finfo(float).min)
    with np.errstate(all="ignore"):
        odds = np.exp(scores - top)
        norm = odds.sum(axis=0)
        return top + np.log(norm), odds / norm


def _full_squares(
    x: np.ndarray, center: np.ndarray, offsets: np.ndarray, roots: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """One product whitens (row - center, 1) for every component."""
    k, d = offsets.shape
    whiten = np.concatenate([roots.mT, -roots.mT @ offsets[:, :, None]], axis=2).reshape(k * d, d + 1)
    for rows in _blocks(len(x), k * d):
        block = np.ones((d + 1, rows.stop - rows.start))
        np.subtract(x[rows].T, center[:, None], out=block[:d])
        z = (whiten @ block).reshape(k, d, -1)
        yield rows, np.einsum("kdn,kdn->kn", z, z)


def _diagonal_squares(
    x: np.ndarray, center: np.ndarray, offsets: np.ndarray, roots: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    precisions = roots**2
    linear, constants = -2 * precisions * offsets, np.sum(precisions * offsets**2, axis=1)
    for rows in _blocks(len(x), sum(offsets.shape)):
        block = (x[rows] - center).T
        squares = precisions @ block**2 + linear @ block + constants[:, None]
        for j in np.flatnonzero(constants > FAR):
            squares[j] = precisions[j] @ (block - offsets[j, :, None]) ** 2
        yield rows, squares


def _blocks(n: int, width: int) -> Iterator[slice]:
    size = max(BLOCK_CELLS // width, FEWEST_ROWS)
    return (slice(start, min(start + size, n)) for start in range(0, n, size))
