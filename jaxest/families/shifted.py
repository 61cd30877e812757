"""A family moved along the line."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import DataError, ModelError
from jaxest.families.anywhere import log_density_at, log_tails_at
from jaxest.families.family import Family
from jaxest.families.values import is_traced
from jaxest.families.wrapper import Wrapper
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.trees import Array, Params


class Shifted(Wrapper):
    """The response less `shift` has the given family.

    A density that is infinite at 0, such as a gamma's with shape below 1, makes the likelihood unbounded as
    `shift` reaches the least datum. The estimate is then a local maximum if there is one, and otherwise the
    status is "no_maximum".

    Parameters
    ----------
    family : family
    shift : number, family or Linear, optional
        Estimated if left out. For counts it must be a fixed whole number.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.Shifted(jx.Exponential(0.5), 10).mean)
    12.0
    """

    support = (-np.inf, np.inf)

    def __init__(self, family: Family, shift: Any = None) -> None:
        super().__init__(family, {"shift": shift}, {})
        is_fixed = "shift" in self.fixed
        if self.is_discrete and not is_traced(shift) and (not is_fixed or np.any(self.fixed["shift"] % 1)):
            raise ModelError(f"Counts need a fixed whole `shift`, as in jx.Shifted({family}, 1).")
        if family.has_point_mass or (family.columns and not is_fixed):
            raise ModelError(f"{family} cannot be shifted from the outside. Put jx.Shifted around {family.layers[-1]}.")
        self.support_text = f"{family.support_text} once the shift is taken off" if is_fixed else "finite"

    @property
    def kinked_slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.inner.kinked_slots, "shift") if self.inner.kinked_slots else ()

    @property
    def has_moving_support(self) -> bool:
        return self.inner.has_moving_support or ("shift" not in self.fixed and bool(np.isfinite(self._ends()).any()))

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        # The last entries are the shift's own, since the inner family's may be on another scale.
        inner = slice(max(len(center) - 1, 1))
        return self.inner.constraints(center[inner], unit[inner]) | {"shift": Bounded(center=center[-1], unit=unit[-1])}

    def location_and_scale(self, glance: Dataset) -> tuple[np.ndarray, np.ndarray]:
        shift, y = self._first_shift(glance.columns["y"]), glance.columns["y"]
        center, unit = self.inner.location_and_scale(_moved(glance, shift))
        return np.append(center, np.mean(shift)), np.append(unit, y.std() or 1.0)

    def end_points(self, least: float, most: float) -> dict[str, tuple[float, float]]:
        if "shift" in self.fixed:
            shift = float(np.mean(self.fixed["shift"]))
            return self.inner.end_points(least - shift, most - shift)
        low, high = self._ends()
        first, last = most - high, least - low
        # Rounding must not leave the extreme rows outside.
        first = np.nextafter(first, np.inf) if most - first > high else first
        last = np.nextafter(last, -np.inf) if least - last < low else last
        return {"shift": (first, last)} if np.isfinite([low, high]).any() else {}

    def span(self) -> tuple[Array, Array]:
        least, most = self.inner.span()
        return (least + self.fixed["shift"], most + self.fixed["shift"]) if "shift" in self.fixed else self.support

    def span_in(self, row: Params) -> tuple[Array, Array]:
        (least, most), shift = self.inner.span_in(row), self.fixed.get("shift")
        return self.support if shift is None else (least + np.max(shift), most + np.min(shift))

    def corner(self) -> tuple[Array, Array] | None:
        corner = self.inner.corner()
        return corner and (corner[0] + self.fixed["shift"], corner[1])

    def features(self, rows: Params) -> Array:
        return self.inner.features(rows | {"y": rows["y"] - self._first_shift(rows["y"])})

    def rows_to_span(self, data: Dataset) -> Dataset | None:
        return data

    def is_in_view(self, row: Params) -> Array:
        return "shift" not in self.fixed or self.inner.is_in_view(row | {"y": row["y"] - self.fixed["shift"]})

    def in_support(self, row: Params) -> Array:
        if "shift" not in self.fixed:
            return abs(row["y"]) < np.inf
        return self.inner.in_support(row | {"y": row["y"] - self.fixed["shift"]})

    def log_density(self, params: Params, row: Params) -> Array:
        return log_density_at(self.inner, params, row, row["y"] - params["shift"])

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        return log_tails_at(self.inner, params, row, row["y"] - params["shift"])

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        params = dict(zip(params, jnp.broadcast_arrays(*params.values()), strict=True))
        drawn = self.inner.draw(params, key, row) + params["shift"]
        return drawn.astype(int) if self.is_discrete else drawn

    def expected(self, params: Params, row: Params) -> Array:
        return self.inner.expected(params, row) + params["shift"]

    def mode_within(self, params: Params, low: Array, high: Array) -> Array:
        return self.inner.mode_within(params, low - params["shift"], high - params["shift"]) + params["shift"]

    def start(self, data: Dataset, fixed: Params) -> Params:
        shift = self._first_shift(data.columns["y"])
        return super().start(_moved(data, shift), fixed) | {"shift": shift}

    def _first_shift(self, y: np.ndarray) -> Array:
        """Well inside the edge, near which the likelihood may be unbounded."""
        if "shift" in self.fixed:
            return self.fixed["shift"]
        (low, high), least, most = self._ends(), float(y.min()), float(y.max())
        if np.isinf([low, high]).all():
            return 0.0
        margin = min(0.1 * (float(y.mean(dtype=float)) - least) or 1.0, (high - low - (most - least)) / 2)
        if margin < 0:
            raise DataError(f"The response runs from {least:g} to {most:g}, which no shift of {self.inner} can cover.")
        return least - low - margin if np.isfinite(low) else most - high + margin

    def _ends(self) -> tuple[float, float]:
        """Those of the inner family that no free slot moves."""
        low, high = self.inner.span()
        return float(np.min(low)), float(np.max(high))


def _moved(data: Dataset, shift: Array) -> Dataset:
    return replace(data, columns=data.columns | {"y": data.columns["y"].astype(float) - shift})
