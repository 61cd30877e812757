"""The multivariate t distribution."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.families.student_t import START_DF, TBased, draw_stretch
from jaxest.models.constraints import Bounded, Constraint
from jaxest.models.covariance import CovarianceRoot
from jaxest.numerics.linalg import invert_lower
from jaxest.numerics.special import log_t_density
from jaxest.numerics.trees import Array, Params

REWEIGHTINGS = 10


class MultivariateT(TBased):
    """Student's t distribution of a vector.

    Parameters
    ----------
    df : number, family or Linear, optional
        The degrees of freedom. Infinity gives the multivariate normal distribution.
    loc, cov : array or family, optional
        The centre and the scale matrix: estimated if left out, fixed if an array, given a prior if a
        family. The covariance is `cov * df / (df - 2)`.
    y : list of str, optional
        The response's columns.

    Examples
    --------
    >>> import jaxest as jx
    >>> jx.MultivariateT(df=4, loc=[1, 2], cov=[[2, 1], [1, 2]]).mean.tolist()
    [1.0, 2.0]
    """

    # Below, params["cov"] is the Cholesky factor.
    is_vector = True
    slot_axes: ClassVar[dict[str, int]] = {"loc": 1, "cov": 2}

    def __init__(self, *, df: Any = None, loc: Any = None, cov: Any = None, y: Any = None) -> None:
        super().__init__({"df": df, "loc": loc, "cov": cov}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        d = len(center)
        return {
            "df": Bounded(low=0.0, has_limit=True),
            "loc": Bounded((d,), center=center, unit=unit),
            "cov": CovarianceRoot((d, d), unit),
        }

    def log_density(self, params: Params, row: Params) -> Array:
        root = params["cov"]
        z = jnp.einsum("...ij,...j->...i", invert_lower(root), row["y"] - params["loc"])
        log_volume = jnp.sum(jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)), axis=-1)
        return log_t_density(jnp.sum(z**2, axis=-1), params["df"], z.shape[-1]) - log_volume

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        df, loc, root = params["df"], params["loc"], params["cov"]
        shape = jnp.broadcast_shapes((*df.shape, 1), loc.shape, root.shape[:-1])
        first, second = jax.random.split(key)
        z = draw_stretch(first, jnp.broadcast_to(df, shape[:-1]))[..., None] * jax.random.normal(second, shape)
        return loc + jnp.einsum("...ij,...j->...i", root, z)

    def expected(self, params: Params, row: Params) -> Array:
        return jnp.where(params["df"][..., None] > 1, params["loc"], jnp.nan)

    def start(self, data: Dataset, fixed: Params) -> Params:
        """A few EM steps from the medians, since far rows would swamp a plain covariance."""
        glance = data.glance()
        center, unit = self.location_and_scale(glance)
        center, d = fixed.get("loc", center), len(unit)
        z = (glance.columns["y"] - center) / unit
        shift, cov = np.zeros(d), np.eye(d)
        for _ in range(REWEIGHTINGS):
            offsets = z - shift
            weights = glance.weights / (START_DF + np.sum(offsets @ np.linalg.inv(cov) * offsets, axis=1))
            weights /= weights.sum()
            cov = (offsets.T * weights) @ offsets
            cov += np.diag(1e-9 * np.diag(cov) + 1e-12)  # a glance may lie in a plane
            shift = shift if "loc" in fixed else weights @ z
        return {"df": START_DF, "loc": center + unit * shift, "cov": cov * np.outer(unit, unit)}

    def needs_full_rank(self) -> bool:
        return True

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        loc = np.broadcast_to(params["loc"], params["cov"].shape[-1])
        return stats.multivariate_t(loc, params["cov"], float(params["df"]))
