"""What the GEV and the GPD have in common.

Each is a standard variable w, Gumbel or exponential, bent by the shape xi: z = (exp(xi w) - 1) / xi.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.families.location_scale import LocationScale
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.elementary import polynomial
from jaxest.numerics.trees import Array, Params

NEARLY_STRAIGHT = 0.01  # below this xi z, dividing by xi would cost the second derivative its digits
STEEPEST_START = 5.0


class ExtremeValue(LocationScale):
    def __init__(self, loc: Any = None, scale: Any = None, shape: Any = None, *, y: Any = None) -> None:
        super().__init__({"loc": loc, "scale": scale, "shape": shape}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return super().constraints(center, unit) | {"shape": Bounded()}

    @property
    def has_moving_support(self) -> bool:
        return True

    def end(self, side: int) -> Array:
        """Where a fixed shape ends the support, below (-1) or above (1). Infinite if it does not."""
        if len(self.fixed) < len(self.slots):
            return side * np.inf
        has_end = side * self.fixed["shape"] < 0
        shape = np.where(has_end, self.fixed["shape"], 1.0)
        return np.where(has_end, self.fixed["loc"] - self.fixed["scale"] / shape, side * np.inf)


def straighten(z: Array, shape: Array) -> tuple[Array, Array]:
    """w, and whether z is past the end of the support. There w is a stand-in."""
    u = shape * z
    is_outside = u <= -1
    is_near = jnp.abs(u) < NEARLY_STRAIGHT
    is_unused = is_near | is_outside
    series = z * polynomial(-jnp.where(is_near, u, 0.0), 1 / np.arange(1, 10))
    direct = jnp.log1p(jnp.where(is_unused, 0.0, u)) / jnp.where(is_unused, 1.0, shape)
    return jnp.where(is_near, series, direct), is_outside


def bend(w: Array, shape: Array) -> Array:
    u = shape * w
    is_near = jnp.abs(u) < 1e-4
    return w * jnp.where(is_near, polynomial(u, [1, 1 / 2, 1 / 6, 1 / 24]), jnp.expm1(u) / jnp.where(is_near, 1.0, u))


def bend_on_host(w: Array, shape: Array) -> Array:
    from scipy.special import exprel

    return w * exprel(shape * w)


def outside_tails(tails: tuple[Array, Array], z: Array, is_outside: Array) -> tuple[Array, Array]:
    """`tails`, with all of the probability on one side where z is past an end."""
    lower, upper = jnp.where(z < 0, -jnp.inf, 0.0), jnp.where(z < 0, 0.0, -jnp.inf)
    return jnp.where(is_outside, lower, tails[0]), jnp.where(is_outside, upper, tails[1])


def match_quantiles(values: np.ndarray, w: np.ndarray, fixed: Params) -> tuple[float, float]:
    """The scale and shape that put three evenly spaced `w` at about these `values`.

    A free shape is never negative, since an upper end might leave out some rows.
    """
    lower, upper = np.diff(values)
    slope = np.log(upper / lower) / (w[1] - w[0]) if lower > 0 and upper > 0 else 0.0
    shape = fixed.get("shape", np.clip(slope, 0.0, STEEPEST_START))
    return fixed.get("scale", (lower + upper) / np.ptp(bend_on_host(w, shape))), shape
