"""A family of which values outside a range are never seen."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.families.anywhere import (
    log_between,
    log_density_at,
    log_tails_at,
    log_tails_before,
    log_within,
    mean_of,
    quantile_of,
)
from jaxest.families.family import Family
from jaxest.families.location_scale import shape_of
from jaxest.families.values import is_traced
from jaxest.families.wrapper import Wrapper, bound, is_open
from jaxest.numerics.elementary import tails_of_hazard
from jaxest.numerics.trees import Array, Params

WORDS = {"low": "at least", "high": "at most"}
WITHOUT_ZERO = ("zero",)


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

    option: tuple[str, ...]

    def __init__(self, family: Family, low: Any = None, high: Any = None) -> None:
        bounds = {"low": bound(low, "`low`", -np.inf), "high": bound(high, "`high`", np.inf)}
        known = {side: value for side, value in bounds.items() if not is_open(value)}
        super().__init__(family, {}, known, tails=True)
        if low is None and high is None:
            raise ModelError("Truncated needs `low` or `high`, each a number or a column's name.")
        if not any(map(is_traced, jax.tree.leaves(self))):
            least, most = self.span()
            if np.any(least > most if self.is_discrete else least >= most):
                raise ModelError(f"{family} has no values from low={low} to high={high}.")
        is_count = family.is_discrete and family.support[0] == 0
        is_from_one = isinstance(bounds["low"], float) and 0 < bounds["low"] <= 1
        # Which bounds there are, since each costs a tail function to compile. A count without its 0 needs none.
        self.option = WITHOUT_ZERO if is_count and is_from_one and "high" not in known else tuple(known)
        self.location_slot = family.location_slot
        words = [f"{WORDS[side]} {_shown(value)}" for side, value in known.items()]
        self.support_text = " and ".join([family.support_text, *words])

    def span(self) -> tuple[Array, Array]:
        return self._narrowed(*self.inner.span())

    def span_in(self, row: Params) -> tuple[Array, Array]:
        (least, most), (low, high) = self.inner.span_in(row), self._bounds(row)
        return np.fmax(least, low), np.fmin(most, high)

    def corner(self) -> tuple[Array, Array] | None:
        return self.inner.corner()

    def check_known(self, key: str, values: np.ndarray) -> tuple[np.ndarray, str]:
        return (np.ones(len(values), bool), "") if key in WORDS else super().check_known(key, values)

    def can_collapse_on(self, rows: Params, free: Collection[str]) -> bool:
        is_unbounded_count = self.is_discrete and self.layers[-1].span()[1] == np.inf and not self.inner.columns
        return bool(free and is_unbounded_count and np.all(rows["y"] == np.floor(self._bounds(rows)[1])))

    def is_in_view(self, row: Params) -> Array:
        low, high = self._bounds(row)
        return ~((row["y"] < low) | (row["y"] > high))

    def in_support(self, row: Params) -> Array:
        return self.inner.in_support(row) & self.is_in_view(row)

    def log_density(self, params: Params, row: Params) -> Array:
        params = self._off_zero(params)
        density, mass = log_density_at(self.inner, params, row, row["y"]), self._log_mass(params, row)
        return jnp.where(self.is_in_view(row) & (mass != -jnp.inf), density - mass, -jnp.inf)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        params = self._off_zero(params)
        (at_low, at_high), (low, high) = self._at_bounds(params, row), self._bounds(row)
        here, mass = log_tails_at(self.inner, params, row, row["y"]), log_between(at_low, at_high)
        is_before, is_past = row["y"] < (jnp.ceil(low) if self.is_discrete else low), row["y"] >= high
        below, above = log_between(at_low, here) - mass, log_between(here, at_high) - mass
        return (
            jnp.where(is_before, -jnp.inf, jnp.where(is_past, 0.0, below)),
            jnp.where(is_before, 0.0, jnp.where(is_past, -jnp.inf, above)),
        )

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        drawn = quantile_of(self, params, row, jax.random.uniform(key, shape_of(params), minval=2.0**-53))
        return drawn.astype(int) if self.is_discrete else drawn

    def expected(self, params: Params, row: Params) -> Array:
        params = self._off_zero(params)
        if self.option == WITHOUT_ZERO:
            return self.inner.expected(params, row) / jnp.exp(self._log_mass(params, row))
        return mean_of(self, params, row)

    def mode_within(self, params: Params, low: Array, high: Array) -> Array:
        return self.inner.mode_within(params, *self._narrowed(low, high))

    def _off_zero(self, params: Params) -> Params:
        """A slot that is 0, such as a rate, may leave nothing within the bounds. It stands for the limit."""
        constraints = self.layers[-1].constraints(np.zeros(1), np.ones(1))
        slots = [slot for slot, constraint in constraints.items() if constraint.bounds[0] == 0]
        return params | {slot: jnp.where(params[slot] == 0, 1e-100, params[slot]) for slot in slots}

    def _narrowed(self, least: Array, most: Array) -> tuple[Array, Array]:
        """The part of a range that is within the bounds which all rows share."""
        low, high = self._bounds({})
        least, most = np.maximum(least, low), np.minimum(most, high)
        return (np.ceil(least), np.floor(most)) if self.is_discrete else (least, most)

    def _bounds(self, row: Params) -> tuple[Array, Array]:
        """A bound of NaN is open."""
        known = self.constants | row
        return known.get("low", -np.inf), known.get("high", np.inf)

    def _log_mass(self, params: Params, row: Params) -> Array:
        if self.option == ("low", "high"):
            return log_within(self.inner, params, row, *_opened(*self._bounds(row)))
        at_low, at_high = self._at_bounds(params, row)
        return at_high[0] if self.option == ("high",) else at_low[1]

    def _at_bounds(self, params: Params, row: Params) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """The inner family's tails just below `low`, and at `high`."""
        (low, high), at_low, at_high = _opened(*self._bounds(row)), (-jnp.inf, 0.0), (0.0, -jnp.inf)
        if self.option == WITHOUT_ZERO:
            at_zero = log_density_at(self.inner, params, row, jnp.zeros(()))
            return (at_zero, tails_of_hazard(-at_zero)[0]), at_high
        return (
            log_tails_before(self.inner, params, row, low) if "low" in self.option else at_low,
            log_tails_at(self.inner, params, row, high) if "high" in self.option else at_high,
        )


def _opened(low: Array, high: Array) -> tuple[Array, Array]:
    return jnp.where(jnp.isnan(low), -jnp.inf, low), jnp.where(jnp.isnan(high), jnp.inf, high)


def _shown(bound: Array | str) -> str:
    return f"column {bound!r}" if isinstance(bound, str) else repr(bound)
