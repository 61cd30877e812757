"""The multivariate normal distribution."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import GLANCE, Dataset
from jaxest.data.response import Response
from jaxest.data.table import Table
from jaxest.errors import ModelError
from jaxest.families.gap_reader import GapReader, refuse_exact_fits
from jaxest.families.gaps import Completed, Gaps, complete_diagonal
from jaxest.families.gaussian import Gaussian, is_point, rounding_floor
from jaxest.families.reader import Reader
from jaxest.families.summed import Settle
from jaxest.models.constraints import Bounded, Constraint
from jaxest.models.covariance import CovarianceRoot, DiagonalRoot
from jaxest.numerics.linalg import cholesky, from_lower, invert_lower
from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.trees import Array, Params

STRUCTURES = ("full", "diag", "spherical")


class MultivariateNormal(Gaussian):
    """The normal distribution of a vector. Missing cells are integrated out.

    Parameters
    ----------
    loc, cov : array or family, optional
        The mean and the covariance matrix: estimated if left out, fixed if an array, given a prior
        if a family.
    structure : {"full", "diag", "spherical"}
        The form of the covariance. It is given and reported as a full matrix in every case.
    prior : NormalInverseWishart, optional
        A joint prior on both slots.
    y : list of str, optional
        The response's columns.

    Examples
    --------
    >>> import jaxest as jx
    >>> fit = jx.fit_mle(jx.MultivariateNormal(structure="diag"), [[0, 0], [2, 0], [0, 4], [2, 4]])
    >>> fit.params["cov"].round(6).tolist()
    [[1.0, 0.0], [0.0, 4.0]]
    """

    # Below, params["cov"] is the root: a Cholesky factor if full, else d or 1 standard deviations.
    is_vector = True
    slot_axes: ClassVar[dict[str, int]] = {"loc": 1, "cov": 2}

    def __init__(
        self, loc: Any = None, cov: Any = None, structure: str = "full", *, prior: Any = None, y: Any = None
    ) -> None:
        if structure not in STRUCTURES:
            raise ModelError(f"`structure` must be one of {STRUCTURES}, but is {structure!r}.")
        super().__init__({"loc": loc, "cov": cov}, y, structure, prior=prior)

    @property
    def is_full(self) -> bool:
        return self.option == "full"

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        d = len(center)
        sds = unit.max(keepdims=True) if self.option == "spherical" else unit
        root = CovarianceRoot((d, d), unit) if self.is_full else DiagonalRoot((d, d), sds)
        return {"loc": Bounded((d,), center=center, unit=unit), "cov": root}

    def log_density(self, params: Params, row: Params) -> Array:
        if self.has_gaps:
            return self.complete(params, row["y"][None]).log_density[0]
        root, offset = params["cov"], row["y"] - params["loc"]
        z = jnp.einsum("...ij,...j->...i", invert_lower(root), offset) if self.is_full else offset / root
        log_sds = jnp.log(self._conditional_sds(root)) + LOG_ROOT_TWO_PI
        return -0.5 * jnp.sum(z**2, axis=-1) - jnp.mean(log_sds, axis=-1) * offset.shape[-1]

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        root, loc = params["cov"], params["loc"]
        shape = jnp.broadcast_shapes(loc.shape, self._conditional_sds(root).shape)
        z = jax.random.normal(key, shape)
        return loc + (jnp.einsum("...ij,...j->...i", root, z) if self.is_full else root * z)

    def expected(self, params: Params, row: Params) -> Array:
        """Given any cells of the response that the row holds."""
        if not (self.has_gaps and "y" in row):
            return params["loc"]
        return params["loc"] + self.complete(params, row["y"][None]).offsets[:, 0]

    def n_statistics(self, d: int) -> int:
        return 1 + d + {"full": d * (d + 1) // 2, "diag": d, "spherical": 1}[str(self.option)]

    def statistics(self, rows: Params, origin: Array) -> Array:
        z = _with_ones(rows["y"] - origin[:, None])
        if self.is_full:
            i, j = _pairs(len(origin))
            return z[i] * z[j]
        return jnp.concatenate([z, self._pooled(z[1:] ** 2)])

    def summed_statistics(self, rows: Params, origin: Array, weights: Array) -> Array:
        offsets = rows["y"] - origin[:, None]
        if not self.has_gaps:
            return self._sums(offsets, weights)
        # Only starts come here. Their missing cells are at the origin, and as spread out as the column is.
        rough = complete_diagonal(self.gaps.unit, offsets)
        return self._sums(rough.offsets, weights) + self.scatter_statistics(jnp.diag(rough.hidden @ weights))

    def scatter_statistics(self, scatter: Array) -> Array:
        d = len(scatter)
        squares = scatter[np.tril_indices(d) if self.is_full else np.diag_indices(d)]
        return jnp.concatenate([jnp.zeros((d + 1, *scatter.shape[2:])), self._pooled(squares)])

    def natural(self, params: Params, origin: Array) -> Array:
        root, offset = params["cov"], params["loc"] - origin
        if self.is_full:
            inverse = invert_lower(root)
            precision = inverse.T @ inverse
            i, j = np.tril_indices(len(offset))
            linear, quadratic = precision @ offset, precision[i, j] * np.where(i == j, -0.5, -1.0)
        else:
            linear, quadratic = offset / root**2, -0.5 / root**2
        return jnp.concatenate([self.log_density(params, {"y": origin})[None], linear, quadratic])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        d = origins.shape[1]
        mean, squares = means[:, 1 : d + 1], means[:, d + 1 :]
        loc = settle("loc", origins + mean)
        miss = loc - origins - mean
        if self.is_full:
            cov = from_lower(squares, d) - _outer(mean) + _outer(miss)
            cov += d * rounding_floor(mean)[:, None] * np.eye(d)
            return {"loc": loc, "cov": settle("cov", cov, cholesky)}
        shift = miss**2 - mean**2 + rounding_floor(mean)
        variances = squares + shift if self.option == "diag" else (squares + shift.sum(1, keepdims=True)) / d
        return {"loc": loc, "cov": settle("cov", variances, jnp.sqrt)}

    def collapsed(self, params: Params) -> Array:
        root = params["cov"]
        sds = self._conditional_sds(root)
        # A Cholesky factor holds half the digits: below this the points lie in a plane.
        is_plane = self.is_full and jnp.any(sds**2 <= 1e-14 * jnp.sum(root**2, axis=-1))
        return is_point(sds, params["loc"]) | is_plane

    def spread(self, params: Params) -> np.ndarray:
        return params["cov"]

    def fewest_rows(self, d: int) -> float:
        return 2 * d + 0.5 if self.is_full else super().fewest_rows(d)

    def needs_full_rank(self) -> bool:
        return self.is_full

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.multivariate_normal(np.broadcast_to(params["loc"], params["cov"].shape[-1]), params["cov"])

    # Missing cells

    response: Response  # of training data with gaps, for messages

    @property
    def has_gaps(self) -> bool:  # type: ignore[override]
        return "gaps" in self.constants

    @property
    def gaps(self) -> Gaps:
        return self.constants["gaps"]

    def reader(self, table: Table, named: Sequence[Any]) -> Reader:
        return GapReader.of(self, table, named)

    def for_gaps(self, y: np.ndarray) -> Self:
        """A copy that integrates out the patterns of missing cells in these rows."""
        d, ready = y.shape[1], copy.copy(self)
        gaps = Gaps.of(np.isnan(y), *self._observed_scale(y, np.zeros(d), np.ones(d)), self.is_full)
        ready.constants = {"gaps": gaps}
        return ready

    def features(self, rows: Params) -> Array:
        y = rows["y"]
        return y.__array_namespace__().where(y != y, self.gaps.center, y) if self.has_gaps else y

    def location_and_scale(self, glance: Dataset) -> tuple[np.ndarray, np.ndarray]:
        if not self.has_gaps:
            return super().location_and_scale(glance)
        return self._observed_scale(glance.columns["y"], self.gaps.center, self.gaps.unit)

    def rows_to_span(self, data: Dataset) -> Dataset | None:
        if not self.has_gaps:
            return data
        if self.is_full and "loc" not in self.fixed:
            refuse_exact_fits(data.columns["y"], self.response)
        return replace(data, columns={"y": self.features(data.columns)})

    def as_observed(self, drawn: np.ndarray, rows: Params) -> Params:
        return {"y": np.where(np.isnan(rows["y"]), np.nan, drawn) if self.has_gaps else drawn}

    def complete(self, params: Params, y: Array) -> Completed:
        """`y` is (rows, d)."""
        return (self.gaps.complete if self.is_full else complete_diagonal)(params["cov"], (y - params["loc"]).T)

    def expected_sums(self, rows: Completed, weights: Array) -> Array:
        """The summed statistics, about `loc`, given the observed cells."""
        return self._sums(rows.offsets, weights) + self.scatter_statistics(self.hidden_scatter(rows, weights))

    def hidden_scatter(self, rows: Completed, weights: Array) -> Array:
        """The summed covariance of the cells, given the observed ones."""
        if not self.is_full:
            return jnp.diag(rows.hidden @ weights)
        d = len(rows.offsets)
        return sum((blocks.summed(d, weights) for blocks in rows.hidden), jnp.zeros((d, d)))

    def moments(self, params: Params, rows: Completed, weights: Array) -> tuple[Array, Array]:
        """Given the observed cells: each row's expected statistics about `loc`, and their summed covariance.

        The rows are whitened first, or nearly collinear columns would leave no digits in the covariance.
        """
        d, n = rows.offsets.shape
        if not self.is_full:
            variances = [jnp.zeros(1), rows.hidden @ weights, self._pooled(2 * rows.hidden**2 @ weights)]
            means = [_with_ones(rows.offsets), self._pooled(rows.offsets**2 + rows.hidden)]
            return jnp.concatenate(means), jnp.diag(jnp.concatenate(variances))
        whiten, covs = invert_lower(params["cov"]), sum((b.dense(d) for b in rows.hidden), jnp.zeros((d, d, n)))
        hidden = self.scatter_statistics(jnp.einsum("ia,abn,jb->ijn", whiten, covs, whiten))
        seen = self.statistics({"y": whiten @ rows.offsets}, jnp.zeros(d))
        # By Isserlis's theorem, the covariance of two products has four terms of this one form.
        terms = (hidden * weights) @ (seen + hidden / 2).T
        i, j = _pairs(d)
        position = np.zeros((d + 1, d + 1), np.int32)
        position[i, j] = position[j, i] = np.arange(len(i))
        at = jnp.asarray(position)
        pairings = [(a[:, None], b[:, None], c, e) for a, b in [(i, j), (j, i)] for c, e in [(i, j), (j, i)]]
        return seen + hidden, sum(terms[at[a, c], at[b, e]] for a, b, c, e in pairings)

    def natural_of_moments(self, params: Params, at: Params) -> Array:
        """As `natural`, up to a constant, for the statistics that `moments` takes `at` other parameters."""
        if not self.is_full:
            return self.natural(params, at["loc"])
        whiten = invert_lower(at["cov"])
        whitened = {"loc": whiten @ (params["loc"] - at["loc"]), "cov": whiten @ params["cov"]}
        return self.natural(whitened, jnp.zeros(len(whiten)))

    def _observed_scale(self, y: np.ndarray, center: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The location and scale of each column's observed cells; the given ones where it has too few."""
        center, unit = center.copy(), unit.copy()
        for j, column in enumerate(y.T):
            if len(seen := column[~np.isnan(column)]):
                seen = seen[:: -(-len(seen) // GLANCE)].astype(float)
                center[j], unit[j] = np.median(seen), seen.std() if np.ptp(seen) > 0 else unit[j]
        return center, unit

    def _sums(self, offsets: Array, weights: Array) -> Array:
        if not self.is_full:
            return jnp.sum(self.statistics({"y": offsets}, jnp.zeros(len(offsets))) * weights, axis=-1)
        z = _with_ones(offsets)
        return ((z * weights) @ z.T)[_pairs(len(offsets))]

    def _pooled(self, squares: Array) -> Array:
        return squares.sum(axis=0, keepdims=True) if self.option == "spherical" else squares

    def _conditional_sds(self, root: Array) -> Array:
        return jnp.diagonal(root, axis1=-2, axis2=-1) if self.is_full else root

    def _settings_shown(self) -> list[str]:
        return [] if self.is_full else [f"structure={self.option!r}"]


def _outer(vectors: Array) -> Array:
    return vectors[:, :, None] * vectors[:, None, :]


def _with_ones(z: Array) -> Array:
    return jnp.concatenate([jnp.ones_like(z[:1]), z])


def _pairs(d: int) -> tuple[np.ndarray, np.ndarray]:
    """The entries of (1, z) whose products are the statistics: 1, z, and the lower triangle of z z'."""
    i, j = np.tril_indices(d)
    return np.r_[np.arange(d + 1), i + 1], np.r_[np.zeros(d + 1, int), j + 1]
