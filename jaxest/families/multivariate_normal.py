"""The multivariate normal distribution."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.families.gaussian import Gaussian, is_point, rounding_floor
from jaxest.families.summed import Settle
from jaxest.models.constraints import Bounded, Constraint
from jaxest.models.covariance import CovarianceRoot, DiagonalRoot
from jaxest.numerics.linalg import cholesky, invert_lower
from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.trees import Array, Params

STRUCTURES = ("full", "diag", "spherical")


class MultivariateNormal(Gaussian):
    """The normal distribution of a vector.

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
        root, offset = params["cov"], row["y"] - params["loc"]
        z = jnp.einsum("...ij,...j->...i", invert_lower(root), offset) if self.is_full else offset / root
        log_sds = jnp.log(self._conditional_sds(root)) + LOG_ROOT_TWO_PI
        return -0.5 * jnp.sum(z**2, axis=-1) - jnp.mean(log_sds, axis=-1) * offset.shape[-1]

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        root, loc = params["cov"], params["loc"]
        shape = jnp.broadcast_shapes(loc.shape, self._conditional_sds(root).shape)
        z = jax.random.normal(key, shape)
        return loc + (jnp.einsum("...ij,...j->...i", root, z) if self.is_full else root * z)

    def n_statistics(self, d: int) -> int:
        return 1 + d + {"full": d * (d + 1) // 2, "diag": d, "spherical": 1}[str(self.option)]

    def statistics(self, rows: Params, origin: Array) -> Array:
        z = _with_ones(rows["y"] - origin[:, None])
        if self.is_full:
            i, j = _pairs(len(origin))
            return z[i] * z[j]
        squares = z[1:] ** 2
        return jnp.concatenate([z, squares if self.option == "diag" else squares.sum(axis=0, keepdims=True)])

    def summed_statistics(self, rows: Params, origin: Array, weights: Array) -> Array:
        if not self.is_full:
            return super().summed_statistics(rows, origin, weights)
        z = _with_ones(rows["y"] - origin[:, None])
        return ((z * weights) @ z.T)[_pairs(len(origin))]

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
            position = np.zeros((d, d), int)
            position[np.tril_indices(d)] = np.arange(squares.shape[1])
            cov = squares[:, np.maximum(position, position.T)] - _outer(mean) + _outer(miss)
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
