"""The mathematics that each family supplies."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import ModelError
from jaxest.models.constraints import Constraint
from jaxest.numerics.trees import Array, Params


class Formulas(ABC):
    """Pure functions of working parameters. A `row` is a dict that holds the response as "y"."""

    support: tuple[float, float] = (-np.inf, np.inf)
    support_text: str = "finite"
    is_vector: bool = False
    is_discrete: bool = False
    has_gaps: bool = False  # whether some of a response's cells may be NaN, and are integrated out
    has_one_peak: bool = False  # whether the likelihood has no lesser maxima, with one slot regressed or none
    has_point_mass: bool = False  # beside a density
    slot_axes: ClassVar[dict[str, int]] = {}  # the rank of each slot that is not a scalar
    kinked_slots: tuple[str, ...] = ()  # those in which the log-density has a corner
    location_slot: str | None = None  # one that only shifts the response, so that least squares can start it
    has_own_intercept: tuple[str, ...] = ()  # slots whose regression has no intercept, since other slots act as one
    is_summed: bool = False  # declares the methods of `SummedFamily`

    @abstractmethod
    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        """Each slot's set of values, for `features` of about this location and scale."""

    @abstractmethod
    def log_density(self, params: Params, row: Params) -> Array:
        """Inside `support`; broadcasts over leading axes. It is -inf where the parameters rule the row out."""

    @abstractmethod
    def draw(self, params: Params, key: Array, row: Params) -> Array:
        """One draw; broadcasts over the parameters' leading axes."""

    @abstractmethod
    def expected(self, params: Params, row: Params) -> Array:
        """The response's mean, which may be infinite or NaN."""

    @abstractmethod
    def start(self, data: Dataset, fixed: Params) -> Params:
        """Public values near the maximum, on the host, at which every row has some density.

        `fixed` slots may be left out. A closed form reads all of `data`; a guess needs only `data.glance()`.
        """

    @abstractmethod
    def scipy(self, params: Params) -> Any:
        """The same distribution from `scipy.stats`, for its cdf and quantiles. `params` are public."""

    @abstractmethod
    def mode_of(self, params: Params) -> Array:
        """`params` are public."""

    # What a family may redefine.

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        """log P(Y <= y) and log P(Y > y) inside `support`: accurate far out, and twice differentiable."""
        raise ModelError(f"{type(self).__name__} has no distribution function, so it cannot be censored or truncated.")

    def mode_within(self, params: Params, low: Array, high: Array) -> Array:
        """The likeliest value from `low` to `high`. `params` are public."""
        return np.clip(self.mode_of(params), low, high)

    def features(self, rows: Params) -> Array:
        """Rows as points, of which near ones are likely to share a component. For NumPy and JAX arrays."""
        return rows["y"]

    def standardise(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The location and scale of each column of a few thousand rows' features."""
        return np.median(features, axis=0), np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), 1.0)

    def end_points(self, least: float, most: float) -> dict[str, tuple[float, float]]:
        """For slots that are an end of the support: their range, when it must cover `least` to `most`."""
        return {}

    def extremes(self, rows: Params) -> tuple[float, float]:
        """The range that the support must cover, on the host."""
        return float(rows["y"].min()), float(rows["y"].max())

    @property
    def has_tails(self) -> bool:
        return type(self).log_tails is not Formulas.log_tails

    @property
    def has_moving_support(self) -> bool:
        """Whether the slots decide which values are possible."""
        return bool(self.end_points(0.0, 1.0))

    def has_repeats(self, data: Dataset) -> bool:
        """Whether the rows repeat enough to be worth merging."""
        return self.is_discrete and data.columns["y"].size == len(data) and len(data.columns) == 1

    def is_censored(self, rows: Params) -> Array:
        """On the host."""
        return False

    def as_observed(self, drawn: np.ndarray, rows: Params) -> Params:
        """The entries of the rows that change when their responses are these draws."""
        return {"y": drawn}

    def in_support(self, row: Params) -> Array:
        low, high = self.support
        if self.is_discrete:
            return whole_among(row["y"] >= low if high == np.inf else (row["y"] >= low) & (row["y"] <= high), row["y"])
        return (row["y"] > low) & (row["y"] < high)

    def is_in_view(self, row: Params) -> Array:
        """Whether the response has escaped any truncation."""
        return True

    def check_known(self, key: str, values: np.ndarray) -> tuple[np.ndarray, str]:
        """Which of a known column's values are allowed, and what they must be, in words."""
        return np.isfinite(values), "finite numbers"

    def can_collapse(self, free: Collection[str]) -> bool:
        """Whether estimating these slots lets the density narrow without limit."""
        return False

    def can_collapse_on(self, rows: Params, free: Collection[str]) -> bool:
        """As `can_collapse`, for a density that narrows only towards an end: whether these rows are all there."""
        return False

    def rows_to_span(self, data: Dataset) -> Dataset | None:
        """The rows whose spread is all that keeps the density from narrowing, or None if more does."""
        return data

    def needs_full_rank(self) -> bool:
        return False


def whole_among(mask: Array, values: Array) -> Array:
    """For NumPy and JAX arrays; several times as fast as a remainder."""
    return mask if values.dtype.kind != "f" else mask & (values == values.__array_namespace__().floor(values))


def log_of(params: Params, slot: str, unused: Array = False) -> Array:
    """The log of a slot. A link supplies it, since it knows it without rounding or overflow.

    It is 0 where `unused`, so that a count of 0 times the log of 0 has a value and derivatives.
    """
    if (key := f"log {slot}") in params:
        return jnp.where(unused, 0.0, params[key])
    return jnp.where(unused, 0.0, jnp.log(jnp.where(params[slot] == 0, 1.0, params[slot])) + _log_of_zero(params[slot]))


def log_complement(params: Params, slot: str, unused: Array = False) -> Array:
    """As `log_of`, for 1 less a probability."""
    if (key := f"log 1-{slot}") in params:
        return jnp.where(unused, 0.0, params[key])
    p = params[slot]
    return jnp.where(unused, 0.0, jnp.log1p(-jnp.where(p == 1, 0.0, p)) + _log_of_zero(1 - p))


def _log_of_zero(value: Array) -> Array:
    return jnp.where(value == 0, -jnp.inf, 0.0)
