"""The normal distribution of a row's missing cells, given its others.

Given the observed cells, the missing ones have as their precision a block of the whole precision. So a
row with m gaps costs an inverse of m rows, and rows with the same gaps can share it. Rows are on the last axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.numerics.linalg import invert_lower
from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.trees import Array, power_of_two, pytree, static

FEW_GAPS = 4  # so cheap to invert that no row is worth a table
MOST_PATTERNS = 255
SHARING_ROWS = 256  # a table is inverted again for each chunk, which has about this many rows or more


class Blocks(NamedTuple):
    """Covariances of missing cells, one for each pattern of gaps."""

    cells: Array  # (most, patterns): the missing columns, and then d
    cov: Array  # (most, most, patterns)
    pattern: Array | None  # of each row; None if each has its own

    def by_row(self, values: Array) -> Array:
        return values if self.pattern is None else jnp.asarray(values)[..., self.pattern]

    def summed(self, d: int, weights: Array) -> Array:
        if self.pattern is not None:
            weights = jax.ops.segment_sum(weights, self.pattern, self.cells.shape[1])
        return jnp.zeros((d, d)).at[self.cells[:, None], self.cells].add(self.cov * weights, mode="drop")

    def dense(self, d: int) -> Array:
        """Each row's covariance, as (d, d, rows)."""
        n = self.cells.shape[1]
        at = self.cells[:, None], self.cells, np.arange(n)
        return self.by_row(jnp.zeros((d, d, n)).at[at].add(self.cov, mode="drop"))


class Completed(NamedTuple):
    log_density: Array  # of the observed cells
    offsets: Array  # (d, rows): each cell less `loc`, and a missing one's conditional mean
    hidden: Any  # the covariance that is left: a list of `Blocks`, or if diagonal the variances as (d, rows)


@pytree
class Gaps:
    """How the rows of one data set are completed."""

    center: Array  # of each column's observed cells
    unit: Array
    patterns: Array | None  # (d, patterns), for the rows with more than `own` gaps; the first has none
    own: int = static()  # a row with up to this many gaps has its own inverse
    most: int = static()

    @classmethod
    def of(cls, missing: np.ndarray, center: np.ndarray, unit: np.ndarray, is_full: bool) -> "Gaps":
        d, counts = missing.shape[1], missing.sum(axis=1)
        most = int(counts[counts < d].max(initial=0)) * is_full
        most = min(most + most % 2, d - 1)  # so that similar data share a program
        if most <= FEW_GAPS:
            return cls(center, unit, None, most, most)
        patterns = _distinct(missing[(counts > 0) & (counts < d)])
        sizes = patterns.sum(axis=1)

        def cost(own: int) -> float:
            listed = np.count_nonzero(sizes > own)
            table = most**2 + listed * (1 + most**3 / SHARING_ROWS) if listed else 0
            return own**3 + table if listed <= MOST_PATTERNS else np.inf

        own = min([*range(0, most, 2), most], key=cost)
        if not len(listed := patterns[sizes > own]):
            return cls(center, unit, None, own, most)
        padding = power_of_two(len(listed) + 1) - len(listed)
        return cls(center, unit, np.pad(listed, [(padding, 0), (0, 0)]).T, own, most)

    @property
    def width(self) -> int:
        """Roughly how many numbers a row needs."""
        return 4 * len(self.center) + 2 * self.most**2

    def complete(self, root: Array, offsets: Array) -> Completed:
        """For a Cholesky factor. `offsets` has NaN in the gaps."""
        missing, d = jnp.isnan(offsets), len(offsets)
        counts, offsets = missing.sum(axis=0), jnp.where(missing, 0.0, offsets)
        inverse = invert_lower(root)
        precision = inverse.T @ inverse
        pulls = precision @ offsets
        log_det = 2 * jnp.sum(jnp.log(jnp.diagonal(root)))
        hidden: list[Blocks] = []
        for patterns, most, pattern in self._groups(missing, counts):
            blocks, own_log_det = _blocks(precision, patterns, most, pattern)
            pulled = jnp.take_along_axis(pulls, blocks.by_row(blocks.cells), 0, mode="fill", fill_value=0.0)
            means = -jnp.sum(blocks.by_row(blocks.cov) * pulled, axis=1)
            place = blocks.by_row(jnp.maximum(jnp.cumsum(patterns, axis=0) - 1, 0))
            offsets = jnp.where(blocks.by_row(patterns), jnp.take_along_axis(means, place, 0, mode="clip"), offsets)
            log_det, hidden = log_det + blocks.by_row(own_log_det), [*hidden, blocks]
        # The completed row is where the quadratic is least, so rounding in the means barely moves it.
        value = -0.5 * (jnp.sum((inverse @ offsets) ** 2, axis=0) + log_det) - (d - counts) * LOG_ROOT_TWO_PI
        return Completed(jnp.where(counts < d, value, 0.0), offsets, hidden)

    def _groups(self, missing: Array, counts: Array) -> list[tuple[Array, int, Array | None]]:
        """Patterns, the most gaps in them, and each row's pattern. A row has gaps in one group only."""
        groups: list[tuple[Array, int, Array | None]] = []
        if self.own:
            groups.append((missing & (counts <= self.own), self.own, None))
        if self.patterns is not None:
            agreement = jnp.where(self.patterns, 1.0, -1.0).T @ jnp.where(missing, 1.0, -1.0)
            groups.append((self.patterns, self.most, jnp.argmax(agreement == len(missing), axis=0)))
        return groups


def complete_diagonal(sds: Array, offsets: Array) -> Completed:
    """For independent cells, with d standard deviations or one."""
    missing, sds = jnp.isnan(offsets), sds[:, None]
    offsets = jnp.where(missing, 0.0, offsets)
    terms = -0.5 * (offsets / sds) ** 2 - jnp.log(sds) - LOG_ROOT_TWO_PI
    return Completed(jnp.sum(jnp.where(missing, 0.0, terms), axis=0), offsets, missing * sds**2)


def _blocks(precision: Array, patterns: Array, most: int, pattern: Array | None) -> tuple[Blocks, Array]:
    """With the log-determinant of each pattern's block of the precision."""
    cells = jnp.sum(jnp.cumsum(patterns, axis=0) <= np.arange(most)[:, None, None], axis=1)
    padding = np.eye(most)[..., None] * (cells == len(precision))
    cov, log_det = _invert(jnp.pad(precision, (0, 1))[cells[:, None], cells] + padding)
    return Blocks(cells, cov, pattern), log_det


def _invert(matrices: Array) -> tuple[Array, Array]:
    """The inverses and log-determinants of positive-definite matrices (m, m, stack), by sweeping."""

    def sweep(swept: Array, j: Array) -> tuple[Array, Array]:
        is_own = (jnp.arange(len(swept)) == j)[:, None]
        pivot, column = swept[j, j], jnp.where(is_own, -1.0, swept[j])
        return jnp.where(is_own | is_own[:, None], 0.0, swept) - column[:, None] * (column / pivot), pivot

    swept, pivots = jax.lax.scan(sweep, matrices, jnp.arange(len(matrices)))
    return -swept, jnp.sum(jnp.log(pivots), axis=0)


def _distinct(masks: np.ndarray) -> np.ndarray:
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    return masks[np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1]]
