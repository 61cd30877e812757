"""The beta distribution."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.incomplete import log_beta_tails
from jaxest.numerics.special import log_beta, log_beta_kernel, log_density_at_zero
from jaxest.numerics.trees import Array, Params


class Beta(SummedFamily):
    """The beta distribution, on values strictly between 0 and 1.

    Parameters
    ----------
    a, b : number or family, optional
        The two shapes: estimated if left out, fixed if a number, given a prior if a family.
    mean, precision : number or family, optional
        Giving either switches to the slots `mean` = a / (a + b) and `precision` = a + b;
        `mean=None` does so and estimates it.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(round(jx.Beta(5, 11).mode * 14, 6))
    4.0
    """

    support = (0.0, 1.0)
    support_text = "strictly between 0 and 1"

    def __init__(self, a: Any = None, b: Any = None, *, mean: Any = ..., precision: Any = None, y: Any = None) -> None:
        has_shape = a is not None or b is not None
        in_mean_form = precision is not None or (mean is not ... and not has_shape)
        mean = None if mean is ... else mean
        if has_shape and (mean is not None or precision is not None):
            raise ModelError("Beta takes `a` and `b`, or `mean` and `precision`, but not some of each.")
        super().__init__({"mean": mean, "precision": precision} if in_mean_form else {"a": a, "b": b}, y)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {slot: Bounded(low=0.0, high=1.0 if slot == "mean" else None) for slot in self.slots}

    def log_density(self, params: Params, row: Params) -> Array:
        a, b = _shapes(params)
        is_zero, is_end = row["y"] == 0, (row["y"] == 0) | (row["y"] == 1)
        y = jnp.where(is_end, 0.5, row["y"])
        log_y, log_rest = jnp.log(y), jnp.log1p(-y)
        value = log_beta_kernel(a, b, y, 1 - y, log_y, log_rest) - log_y - log_rest
        # Where one shape is 1, the density at its end is the other shape.
        return jnp.where(is_end, log_density_at_zero(jnp.where(is_zero, a, b), jnp.log(a * b)), value)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        y = row["y"]
        return log_beta_tails(*_shapes(params), y, 1 - y, jnp.log(y), jnp.log1p(-y))

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        # With small shapes a draw can round to 0 or 1, which is outside the support.
        return jnp.clip(jax.random.beta(key, *_shapes(params)), np.finfo(float).tiny, np.nextafter(1, 0))

    def expected(self, params: Params, row: Params) -> Array:
        a, b = _shapes(params)
        return a / (a + b)

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.stack([jnp.ones_like(rows["y"]), jnp.log(rows["y"]), jnp.log1p(-rows["y"])])

    def natural(self, params: Params, origin: Array) -> Array:
        a, b = _shapes(params)
        return jnp.stack([-log_beta(a, b), a - 1, b - 1])

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        # Solves the likelihood equations with digamma(x) taken as log(x - 1/2).
        geometric = jnp.exp(means[:, 1:].T)
        a, b = 0.5 + 0.5 * geometric / (1 - geometric.sum(axis=0))
        values = {"a": a, "b": b, "mean": a / (a + b), "precision": a + b}
        return {slot: settle(slot, values[slot]) for slot in self.slots}

    @property
    def pseudo_counts(self) -> tuple[Array, Array]:
        """As a prior: the successes and the failures that it is worth."""
        a, b = _shapes(self.fixed)
        return a - 1, b - 1

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        return self.slots

    def can_collapse(self, free: Collection[str]) -> bool:
        return "precision" in free or ("a" in free and "b" in free)

    def collapsed(self, params: Params) -> Array:
        return jnp.any(jnp.minimum(*_shapes(params)) > 1e11)

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.beta(*_shapes(params))

    def mode_of(self, params: Params) -> Array:
        a, b = _shapes(params)
        if np.any((a <= 1) & (b <= 1) & ((a == b) | (np.maximum(a, b) < 1))):
            raise ModelError(f"{self} has no single mode.")
        is_inside = (a > 1) & (b > 1)
        return np.where(is_inside, (a - 1) / np.where(is_inside, a + b - 2, 1), a > b)


def _shapes(params: Params) -> tuple[Array, Array]:
    if "a" in params:
        return params["a"], params["b"]
    # A link knows 1 less the mean where the mean itself has rounded to 1.
    rest = jnp.exp(params["log 1-mean"]) if "log 1-mean" in params else 1 - params["mean"]
    return params["mean"] * params["precision"], rest * params["precision"]
