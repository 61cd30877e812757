"""The change of coordinates that makes a posterior most like a standard normal, from draws and their gradients.

Draws spread as the covariance does and gradients as its inverse. The geometric mean of the two is exact for
a normal after a few draws, where the draws' own covariance would need thousands.
"""

import numpy as np

DENSE = 500  # the most coordinates whose correlations are used
SLIGHT = 1.35  # a factor in any direction's standard deviation


def correction(z: np.ndarray, gradients: np.ndarray, is_dense: bool) -> np.ndarray:
    """A root of the new covariance, in the present coordinates. `z` is (iteration, chain, coordinate)."""
    # About each chain's own mean, since chains may be on different peaks.
    z, gradients = ((part - part.mean(axis=0)).reshape(-1, part.shape[-1]) for part in (z, gradients))
    with np.errstate(all="ignore"):
        sizes = np.sqrt(z.std(axis=0) / gradients.std(axis=0))
    is_known = np.isfinite(sizes) & (sizes > 0)
    sizes = np.where(is_known, sizes, 1.0)
    if not is_dense or not is_known.all():
        return np.diag(sizes) if is_dense else sizes
    spread, slopes = (_shrunk(part) for part in (z / sizes, gradients * sizes))
    half = _power(slopes, 0.5)
    inverse = np.linalg.inv(half)
    return sizes[:, None] * _power(inverse @ _power(half @ spread @ half, 0.5) @ inverse, 0.5)


def is_slight(change: np.ndarray) -> bool:
    factors = change if change.ndim == 1 else np.linalg.svd(change, compute_uv=False)
    return bool(np.abs(np.log(factors)).max() < np.log(SLIGHT))


def _shrunk(deviations: np.ndarray) -> np.ndarray:
    """Towards no correlation, the more so the fewer the draws."""
    products, (n, size) = deviations.T @ deviations, deviations.shape
    return products + size / n * np.diag(np.diag(products))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(1e-14 * values.max()) ** exponent) @ vectors.T
