"""The generalised extreme value distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxest.data.dataset import Dataset
from jaxest.families.extreme_value import ExtremeValue, bend, bend_on_host, match_quantiles, outside_tails, straighten
from jaxest.families.formulas import log_of
from jaxest.families.location_scale import standard
from jaxest.families.quantiles import quantile
from jaxest.numerics.elementary import exp_or_infinity, polynomial
from jaxest.numerics.tails import log_survival_tails
from jaxest.numerics.trees import Array, Params

MATCHED = np.array([-1.0, 0.5, 2.0])  # Gumbel quantiles, at 7%, 55% and 87%
# log Gamma(1 - x) / x about 0: Euler's constant, then zeta(k) / k.
LOG_GAMMA_SERIES = (np.euler_gamma, np.pi**2 / 12, 1.2020569031595942 / 3, np.pi**4 / 360)


class GEV(ExtremeValue):
    """The generalised extreme value distribution, for the largest value in a block.

    P(Y <= y) = exp(-(1 + shape z) ** (-1 / shape)), where z = (y - loc) / scale.

    Parameters
    ----------
    loc, scale, shape : number, array, family or Linear, optional
        Estimated if left out, fixed if a number, given a prior if a family, regressed if a `Linear`.
        `shape` is xi, which is minus scipy's `c`: positive for a heavy tail, 0 for the Gumbel
        distribution, negative for an upper end. Below -1 the likelihood is unbounded, so the estimate
        is the local maximum above -1; below -0.5 its standard errors do not hold.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.GEV(loc=30.0, scale=8.0, shape=0.1).quantile(0.99).round(1))
    76.7
    """

    def log_density(self, params: Params, row: Params) -> Array:
        w, is_outside = straighten(standard(params, row), params["shape"])
        value = -(1 + params["shape"]) * w - exp_or_infinity(-w) - log_of(params, "scale")
        return jnp.where(is_outside, -jnp.inf, value)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        z = standard(params, row)
        w, is_outside = straighten(z, params["shape"])
        return outside_tails(log_survival_tails(-w)[::-1], z, is_outside)

    def span(self) -> tuple[Array, Array]:
        return self.end(-1), self.end(1)

    def draw_standard(self, params: Params, key: Array, shape: tuple[int, ...]) -> Array:
        return bend(jax.random.gumbel(key, shape), params["shape"])

    def expected(self, params: Params, row: Params) -> Array:
        shape = params["shape"]
        is_near = jnp.abs(shape) < 1e-3
        far = jnp.where(is_near | (shape >= 1), 0.5, shape)
        w = jnp.where(is_near, polynomial(shape, LOG_GAMMA_SERIES), gammaln(1 - far) / far)
        return jnp.where(shape >= 1, jnp.inf, params["loc"] + params["scale"] * bend(w, shape))

    def start(self, data: Dataset, fixed: Params) -> Params:
        glance, (least, most) = data.glance(), self.extremes(data.columns)
        values = np.array([quantile(glance.columns["y"], glance.counts, p) for p in np.exp(-np.exp(-MATCHED))])
        scale, shape = match_quantiles(values, MATCHED, {"shape": 0.0} | fixed if "scale" in fixed else fixed)
        loc = fixed.get("loc", values[1] - scale * bend_on_host(MATCHED[1], shape))
        # Keep the extreme rows about as near as this many rows' would be, and so well inside the support.
        reach = np.log(10 * len(data))
        low, high = bend_on_host(-np.log(reach), shape), bend_on_host(reach, shape) if shape < 0 else np.inf
        if "scale" in fixed:
            loc = max(min(loc, least - scale * low), most - scale * high)
        else:
            scale = max(scale, (least - loc) / low, (most - loc) / high) or most - least
        return {"loc": loc, "scale": scale, "shape": shape}

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.genextreme(-params["shape"], params["loc"], params["scale"])

    def mode_of(self, params: Params) -> Array:
        shape = params["shape"]
        z = bend_on_host(-np.log1p(np.where(shape > -1, shape, 0.0)), shape)
        return np.where(shape > -1, params["loc"] + params["scale"] * z, self.end(1))
