"""A family moved along the line."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import ModelError
from jaxest.families.anywhere import log_density_at, log_tails_at
from jaxest.families.family import Family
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
        if self.is_discrete and ("shift" not in self.fixed or np.any(self.fixed["shift"] % 1)):
            raise ModelError(f"Counts need a fixed whole `shift`, as in jx.Shifted({family}, 1).")
        self.support_text = f"{family.support_text} once the shift is taken off" if "shift" in self.fixed else "finite"

    @property
    def kinked_slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.inner.kinked_slots, "shift") if self.inner.kinked_slots else ()

    @property
    def has_moving_support(self) -> bool:
        return self.inner.has_moving_support or bool(np.isfinite(self.inner.support).any())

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
        low, high = self.inner.support
        return {"shift": (-np.inf if high == np.inf else most - high, least - low)} if np.isfinite(low) else {}

    def span(self) -> tuple[Array, Array]:
        least, most = self.inner.span()
        return (least + self.fixed["shift"], most + self.fixed["shift"]) if "shift" in self.fixed else self.support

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

    def mode_of(self, params: Params) -> Array:
        return self.inner.mode_of(params) + params["shift"]

    def start(self, data: Dataset, fixed: Params) -> Params:
        shift = self._first_shift(data.columns["y"])
        return super().start(_moved(data, shift), fixed) | {"shift": shift}

    def _first_shift(self, y: np.ndarray) -> Array:
        """Well inside the edge, near which the likelihood may be unbounded."""
        if "shift" in self.fixed:
            return self.fixed["shift"]
        (low, high), least, most = self.inner.support, float(y.min()), float(y.max())
        if not np.isfinite(low):
            return 0.0
        margin = 0.1 * (float(y.mean(dtype=float)) - least) or 1.0
        return least - low - min(margin, (high - low - (most - least)) / 2)


def _moved(data: Dataset, shift: Array) -> Dataset:
    return replace(data, columns=data.columns | {"y": data.columns["y"].astype(float) - shift})
