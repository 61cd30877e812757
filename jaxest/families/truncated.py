"""A family of which values outside a range are never seen."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.families.anywhere import log_between, log_density_at, log_tails_at, log_tails_before, mean_of, quantile_of
from jaxest.families.family import Family
from jaxest.families.wrapper import Wrapper, bound
from jaxest.numerics.trees import Array, Params


class Truncated(Wrapper):
    """A family confined to the range from `low` to `high`, ends included.

    Parameters
    ----------
    family : family
    low, high : number or str, optional
        A column's name gives each row its own bound, as with delayed entry. A missing or infinite bound is open.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Truncated(jx.Exponential(0.5), low=3).mean.round(8))
    5.0
    """

    def __init__(self, family: Family, low: Any = None, high: Any = None) -> None:
        known: dict[str, Any] = {"low": bound(low, "`low`", -np.inf), "high": bound(high, "`high`", np.inf)}
        super().__init__(family, {}, known, tails=True)
        least, most = self.span()
        if (low is None and high is None) or np.any(least > most if self.is_discrete else least >= most):
            raise ModelError(
                f"Truncated needs `low` or `high`, and values of {family} between them; got {low} and {high}."
            )
        self.location_slot = family.location_slot
        self.support_text = f"{family.support_text}, from {known['low']!r} to {known['high']!r}"

    def span(self) -> tuple[Array, Array]:
        least, most = self.inner.span()
        return np.maximum(least, self.constants.get("low", -np.inf)), np.minimum(
            most, self.constants.get("high", np.inf)
        )

    def check_known(self, key: str, values: np.ndarray) -> tuple[np.ndarray, str]:
        return (np.ones(len(values), bool), "") if key in ("low", "high") else super().check_known(key, values)

    def in_support(self, row: Params) -> Array:
        return self.inner.in_support(row) & self._is_within(row)

    def log_density(self, params: Params, row: Params) -> Array:
        density, mass = log_density_at(self.inner, params, row, row["y"]), log_between(*self._at_bounds(params, row))
        return jnp.where(self._is_within(row) & (mass > -jnp.inf), density - mass, -jnp.inf)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        at_low, at_high = self._at_bounds(params, row)
        here, mass = log_tails_at(self.inner, params, row, row["y"]), log_between(at_low, at_high)
        is_before, is_past = row["y"] < self.known(row, "low"), row["y"] >= self.known(row, "high")
        below, above = log_between(at_low, here) - mass, log_between(here, at_high) - mass
        return jnp.where(is_past, 0.0, below), jnp.where(is_before, 0.0, above)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        shape = jnp.broadcast_shapes(*(value.shape for value in params.values()))
        drawn = quantile_of(self, params, row, jax.random.uniform(key, shape, minval=2.0**-53))
        return drawn.astype(int) if self.is_discrete else drawn

    def expected(self, params: Params, row: Params) -> Array:
        return mean_of(self, params, row)

    def mode_of(self, params: Params) -> Array:
        least, most = self.span()
        return np.clip(
            self.inner.mode_of(params), *((np.ceil(least), np.floor(most)) if self.is_discrete else (least, most))
        )

    def _is_within(self, row: Params) -> Array:
        """A bound of NaN is open."""
        return ~((row["y"] < self.known(row, "low")) | (row["y"] > self.known(row, "high")))

    def _at_bounds(self, params: Params, row: Params) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        low, high = self.known(row, "low"), self.known(row, "high")
        return (
            log_tails_before(self.inner, params, row, jnp.where(jnp.isnan(low), -jnp.inf, low)),
            log_tails_at(self.inner, params, row, jnp.where(jnp.isnan(high), jnp.inf, high)),
        )
