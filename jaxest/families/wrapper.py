"""What the families that are made from another have in common."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import ModelError
from jaxest.families.anywhere import quantile_of
from jaxest.families.family import Family
from jaxest.families.values import is_traced
from jaxest.models.constraints import Constraint
from jaxest.models.parameters import as_numbers
from jaxest.numerics.precision import jit, require_x64
from jaxest.numerics.trees import Array, Params


class Wrapper(Family):
    """It has the inner family's slots, then its own. Its formulas hold for any `y`, inside the support or not."""

    inner: Family

    def __init__(
        self, inner: Family, own: dict[str, Any], known: Mapping[str, Any], option: Hashable = None, tails: bool = False
    ) -> None:
        name = type(self).__name__
        if not isinstance(inner, Family):
            raise ModelError(f"{name} takes a family, as in {name}(jx.Poisson(), ...); got {inner!r}.")
        if any(type(layer) is type(self) for layer in inner.layers):
            raise ModelError(f"{inner} is {name} already.")
        if type(inner).__name__ == "Censored":
            raise ModelError(f"Censoring comes last: write jx.Censored(jx.{name}(family, ...), ...).")
        if inner.is_vector or type(inner).reader is not Family.reader or (tails and not inner.has_tails):
            needs = "single numbers" + " with a distribution function" * tails
            raise ModelError(f"{name} needs a family of {needs}, which {type(inner).__name__} is not.")
        self.inner = inner
        super().__init__(inner.given | own, inner.y, option, known={**inner.constants, **inner.columns, **known})
        self.joint_prior = inner.joint_prior

    @property
    def support(self) -> tuple[float, float]:  # type: ignore[override]
        return self.inner.support

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        return self.inner.is_discrete

    @property
    def has_point_mass(self) -> bool:  # type: ignore[override]
        return self.inner.has_point_mass

    @property
    def kinked_slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.inner.kinked_slots

    @property
    def has_tails(self) -> bool:
        return self.inner.has_tails

    @property
    def has_moving_support(self) -> bool:
        return self.inner.has_moving_support

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return self.inner.constraints(center, unit)

    def location_and_scale(self, glance: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return self.inner.location_and_scale(glance)

    def features(self, rows: Params) -> Array:
        return self.inner.features(rows)

    def span(self) -> tuple[Array, Array]:
        return self.inner.span()

    def span_in(self, row: Params) -> tuple[Array, Array]:
        return self.inner.span_in(row)

    def mode_of(self, params: Params) -> Array:
        return self.mode_within(params, -np.inf, np.inf)

    def mode_within(self, params: Params, low: Array, high: Array) -> Array:
        return self.inner.mode_within(params, low, high)

    def start(self, data: Dataset, fixed: Params) -> Params:
        return self.inner.start(data, {slot: value for slot, value in fixed.items() if slot in self.inner.slots})

    def end_points(self, least: float, most: float) -> dict[str, tuple[float, float]]:
        return self.inner.end_points(least, most)

    def is_in_view(self, row: Params) -> Array:
        return self.inner.is_in_view(row)

    def check_known(self, key: str, values: np.ndarray) -> tuple[np.ndarray, str]:
        return self.inner.check_known(key, values)

    def can_collapse(self, free: Collection[str]) -> bool:
        return self.inner.can_collapse(free)

    def rows_to_span(self, data: Dataset) -> Dataset | None:
        return self.inner.rows_to_span(data)

    def cdf(self, x: Any) -> Array:
        require_x64()
        self._values()
        return np.asarray(_cdf(self, as_numbers(x, "`x`")))[()]

    def quantile(self, q: Any) -> Array:
        require_x64()
        self._values()
        q = as_numbers(q, "`q`") + np.zeros(self.batch_shape())
        # A step of the cdf must not be passed over for a rounding error in `q`.
        inside = _quantile(self, q * (1 - 1e-12) if self.is_discrete else q)
        return np.select([q == 0, q == 1, (q > 0) & (q < 1)], [*self.span(), inside], np.nan)[()]

    def scipy(self, params: Params) -> Any:
        raise ModelError(f"{type(self).__name__} has no counterpart in scipy.stats.")

    def __repr__(self) -> str:
        own = [text for slot, text in self._slots_shown().items() if slot not in self.inner.slots]
        return f"{type(self).__name__}({', '.join([repr(self.inner), *own, *self._settings_shown()])})"

    def _settings_shown(self) -> list[str]:
        own = {
            k: v
            for k, v in (self.constants | self.columns).items()
            if k not in self.inner.constants | self.inner.columns
        }
        return [f"{key}={value!r}" for key, value in own.items() if not is_open(value)]


def bound(value: Any, label: str, if_open: float) -> Array | str:
    """A number or a column's name. None and NaN leave that side open."""
    if value is None or isinstance(value, str) or is_traced(value):
        return if_open if value is None else value
    if (number := as_numbers(value, label)).ndim:
        raise ModelError(f"{label} must be one number or a column's name. Put an array in the data, and name it.")
    return if_open if np.isnan(number) else float(number)


def is_open(bound: Array | str) -> bool:
    return isinstance(bound, float) and bool(np.isinf(bound))


@jit
def _cdf(family: Wrapper, x: Array) -> Array:
    below = family.log_tails(family.working_values(), {"y": x})[0]
    return jnp.where(jnp.isnan(x), jnp.nan, jnp.exp(below))


@jit
def _quantile(family: Wrapper, q: Array) -> Array:
    return quantile_of(family, family.working_values(), {}, q)
