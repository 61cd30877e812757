"""Linear regression as a family that is linear in its statistics, so that its mixtures take the matrix products."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.families.gaussian import rounding_floor
from jaxest.families.joint_priors import NormalInverseGamma
from jaxest.families.normal import Normal
from jaxest.families.regression import RegressionLikelihood
from jaxest.families.summed import Settle
from jaxest.numerics.linalg import cholesky, from_lower, invert_lower
from jaxest.numerics.precision import EPS
from jaxest.numerics.trees import Array, Params

RIDGE = 1e-13  # on the step from the origin, so that a direction without rows stays put


class LinearNormal(Normal):
    """`loc` is the working coefficients. The statistics are the products of the covariates and the residual about an
    origin, which is also a set of coefficients. It stands in for a `Normal` whose `loc` alone is regressed."""

    @classmethod
    def of(cls, regression: Any, pooled: np.ndarray) -> "LinearNormal":
        """`pooled` are working coefficients that roughly fit all the rows."""
        family = cls(scale=regression.family.fixed.get("scale"))
        family.constants = {"layout": regression.coefficients("loc"), "pooled": pooled}
        return family

    @staticmethod
    def suits(likelihood: Any) -> bool:
        is_normal = isinstance(likelihood, RegressionLikelihood) and type(likelihood.family) is Normal
        is_normal &= not isinstance(likelihood.space.joint_prior, NormalInverseGamma)  # whose M step is for a mean
        return is_normal and {slot: r.link for slot, r in likelihood.regressors.items()} == {"loc": "identity"}

    def log_density(self, params: Params, row: Params) -> Array:
        return super().log_density(self._at(params, row), row)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return super().draw(self._at(params, row), key, row)

    def expected(self, params: Params, row: Params) -> Array:
        return self._at(params, row)["loc"]

    def features(self, rows: Params) -> Array:
        return rows["y"] - self.expected({"loc": self.constants["pooled"]}, rows)

    def n_statistics(self, d: int) -> int:
        return 1 + (d + 1) * (d + 2) // 2

    def statistics(self, rows: Params, origin: Array) -> Array:
        z = self._columns(rows, origin)
        i, j = np.tril_indices(len(z))
        return jnp.concatenate([jnp.ones_like(z[:1]), z[i] * z[j]])

    def summed_statistics(self, rows: Params, origin: Array, weights: Array) -> Array:
        z = self._columns(rows, origin)
        return jnp.concatenate([weights.sum()[None], ((z * weights) @ z.T)[np.tril_indices(len(z))]])

    def natural(self, params: Params, origin: Array) -> Array:
        contrast = jnp.append(origin - params["loc"], 1.0) / params["scale"]
        i, j = np.tril_indices(len(contrast))
        peak = super().log_density({"loc": 0.0, "scale": params["scale"]}, {"y": 0.0})
        return jnp.concatenate([peak[None], contrast[i] * contrast[j] * np.where(i == j, -0.5, -1.0)])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        d = origins.shape[1]
        products = from_lower(means[:, 1:], d + 1)
        gram, cross, square = products[:, :d, :d], products[:, :d, d], products[:, d, d]
        sizes = jnp.sqrt(jnp.diagonal(gram, axis1=1, axis2=2)) + 1e-150
        whiten = (
            invert_lower(cholesky(gram / sizes[:, None] / sizes[..., None] + RIDGE * d * np.eye(d))) / sizes[:, None]
        )
        loc = settle("loc", origins + jnp.einsum("kji,kjl,kl->ki", whiten, whiten, cross))
        step = loc - origins
        explained = jnp.sum(step * (2 * cross - jnp.einsum("kij,kj->ki", gram, step)), axis=1)
        variance = jnp.maximum(square - explained, 0) + rounding_floor(jnp.sqrt(jnp.abs(explained)))
        return {"loc": loc, "scale": settle("scale", variance, jnp.sqrt)}

    def collapsed(self, params: Params) -> Array:
        layout = self.constants["layout"]
        reach = jnp.abs(params["loc"]) @ jnp.append(
            jnp.ones(layout.first_slope), layout.intercept.unit / layout.slopes.unit
        )
        return jnp.any(params["scale"] <= 64 * EPS * (reach + layout.intercept.unit[0]))

    def fewest_rows(self, d: int) -> float:
        return 2 * self.constants["pooled"].size + 0.5

    def _at(self, params: Params, row: Params) -> Params:
        return params | {
            "loc": self.constants["layout"].predictor(params["loc"], row["x loc"]) + row.get("offset loc", 0.0)
        }

    def _columns(self, rows: Params, origin: Array) -> Array:
        """The covariates and then the residual, with rows last."""
        x = self.constants["layout"].covariates(rows["x loc"].T).T
        return jnp.concatenate([x, (rows["y"] - rows.get("offset loc", 0.0) - origin @ x)[None]])
