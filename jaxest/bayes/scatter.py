"""The sufficient statistics of normal rows: sums of squares and products, kept as a triangular root."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import GLANCE, Dataset
from jaxest.data.rows import Rows, total
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array

RIDGE = 1e-7  # of a column's size: the least spread that whitening assumes


@dataclass(frozen=True)
class Scatter:
    """Of the columns (1, covariates, responses), less `shift`. There may be no 1."""

    has_intercept: bool
    shift: np.ndarray
    root: np.ndarray  # upper triangular
    n: float

    @classmethod
    def empty(cls, data: Dataset, has_intercept: bool, loc: np.ndarray | None) -> Self:
        """`loc` is the responses' mean, if it is known. Only an intercept can take up any other shift."""
        middle = np.median(cells(data.glance().columns, has_intercept, np), axis=1)
        shift = middle * (np.arange(len(middle)) > 0) * has_intercept + (0.0 if loc is None else loc)
        return cls(has_intercept, shift, np.zeros((len(shift), len(shift))), 0.0)

    def shifted(self, columns: Any) -> np.ndarray:
        return cells(columns, self.has_intercept, np).T - self.shift

    def about_means(self) -> Self:
        """The same statistics. The first shift is a median, which is a value of some row."""
        if not self.has_intercept:
            return self
        shift, root = self.shift + np.r_[0.0, self.root[0, 1:] / self.root[0, 0]], self.root.copy()
        root[0] -= root[0, 0] * (shift - self.shift)
        return replace(self, shift=shift, root=root)

    def plus(self, data: Dataset) -> Self:
        """The rows are whitened by a glance at them before they are squared, so collinear columns lose no digits."""
        glance = self.shifted(data.glance(max(GLANCE, 4 * len(self.shift))).columns)
        sizes = np.linalg.norm(glance, axis=0)
        rough = upper_root(glance, np.diag(RIDGE * np.where(sizes > 0, sizes, 1.0)))
        products = np.asarray(_products(data.to_rows(), self.shift, np.linalg.inv(rough), self.has_intercept))
        lengths = np.sqrt(np.diag(products)) + 1e-300
        variances, directions = np.linalg.eigh(products / lengths / lengths[:, None])
        own = (directions * np.sqrt(variances.clip(0))).T * lengths @ rough
        return replace(self, root=upper_root(self.root, own), n=self.n + data.n_obs)


def upper_root(*blocks: np.ndarray) -> np.ndarray:
    """A square triangle with the same sums of products as these rows."""
    width = blocks[0].shape[1]
    return np.asarray(np.linalg.qr(np.vstack([*blocks, np.zeros((width, width))]), mode="r"))


def cells(columns: Any, has_intercept: bool, xp: Any) -> Array:
    """With rows last."""
    y = columns["y"].reshape(len(columns["y"]), -1).T.astype(float) - columns.get("offset loc", 0.0)
    covariates = [columns["x loc"].T] if "x loc" in columns else []
    return xp.concatenate([xp.ones((int(has_intercept), y.shape[1])), *covariates, y])


def _summed_products(rows: Rows, shift: Array, whiten: Array, has_intercept: bool) -> Array:
    def of_chunk(chunk: Any, weights: Array) -> Array:
        z = whiten.T @ (cells(chunk, has_intercept, jnp) - shift[:, None])
        return (z * weights) @ z.T

    return total(of_chunk, rows, 2 * len(shift))


_products = jit(_summed_products, static_argnums=3)
