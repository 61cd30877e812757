"""A family of which some values are known only to lie in a range."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.response import Response
from jaxest.data.table import Table
from jaxest.errors import DataError, ModelError, name_rows
from jaxest.families.anywhere import log_density_at, log_tails_at, log_tails_before, log_within
from jaxest.families.family import Family
from jaxest.families.reader import Reader
from jaxest.families.values import is_traced
from jaxest.families.wrapper import Wrapper, bound, is_open
from jaxest.numerics.trees import Array, Params


class Censored(Wrapper):
    """A family of which some values are known only to lie in a range.

    Predictions and draws are of the uncensored value. For counts, a range includes its ends.

    Parameters
    ----------
    family : family
    event : str, optional
        The column that is 1 where the response was observed, and 0 where the value is at least the response.
    lower, upper : str or number, optional
        Two columns hold each row's range, in place of a response: a missing or infinite bound is open, and equal
        bounds are exact. Numbers are limits of detection, as in Tobit regression: a response at or past one is
        known only to be so.

    Examples
    --------
    >>> import jaxest as jx
    >>> lives = {"years": [2.0, 3.0, 5.0], "died": [1, 1, 0]}
    >>> print(jx.fit_mle(jx.Censored(jx.Exponential(), event="died"), lives).params["rate"].round(6))
    0.2
    """

    def __init__(self, family: Family, event: Any = None, *, lower: Any = None, upper: Any = None) -> None:
        event = str(event) if type(event) is int else event  # a column with a number for its name
        known: dict[str, Any] = {"lower": bound(lower, "`lower`", -np.inf), "upper": bound(upper, "`upper`", np.inf)}
        n_names = sum(isinstance(value, str) for value in known.values())
        if (event is None) == (lower is None and upper is None) or n_names == 1 or not isinstance(event, str | None):
            raise ModelError(
                "Censored takes `event=`, a column's name; or `lower=` and `upper=`, two columns' names; or numbers "
                "for either of those, as limits of detection."
            )
        if not n_names and not any(map(is_traced, known.values())) and known["lower"] >= known["upper"]:
            raise ModelError(f"`lower` must be below `upper`, but they are {lower} and {upper}.")
        form = "event" if event is not None else "ranges" if n_names else "limits"
        limits = {side: value for side, value in known.items() if not is_open(value)}
        super().__init__(family, {}, limits if event is None else {"event": event}, form, tails=True)
        self.location_slot = family.location_slot
        self.support_text = family.support_text

    @property
    def has_one_peak(self) -> bool:  # type: ignore[override]
        return self.inner.has_one_peak

    def reader(self, table: Table, named: Sequence[Any]) -> Reader:
        if self.option == "ranges":
            return RangeReader(self, Response.choose(table, [self.columns["lower"], self.columns["upper"]], named))
        return CensoredReader(self, super().reader(table, named).response)

    def check_known(self, key: str, values: np.ndarray) -> tuple[np.ndarray, str]:
        if key == "event":
            return (values == 0) | (values == 1), "1 where the value was observed and 0 where it was censored"
        return super().check_known(key, values)

    def in_support(self, row: Params) -> Array:
        low, high = self._range(row, np if isinstance(row["y"], np.ndarray) else jnp)
        is_possible = (low < high) & (row["y"] >= self.support[0]) & (row["y"] <= self.support[1])
        # No row leaves a study before it has entered.
        return self.inner.in_support(row) | (is_possible & (self.option != "event" or self.is_in_view(row)))

    def check_as_prior(self, name: str, shape: tuple[int, ...]) -> None:
        raise ModelError(f"The prior on `{name}` is {self}, but only data can be censored. Use jx.Truncated.")

    def log_density(self, params: Params, row: Params) -> Array:
        value = log_density_at(self.inner, params, row, row["y"])
        if self.option == "limits":  # the tails are taken at the limits, and so only once for all rows
            if (lower := self.constants.get("lower")) is not None:
                value = jnp.where(row["y"] <= lower, log_tails_at(self.inner, params, row, lower)[0], value)
            if (upper := self.constants.get("upper")) is not None:
                value = jnp.where(row["y"] >= upper, log_tails_before(self.inner, params, row, upper)[1], value)
            return value
        low, high = self._range(row, jnp)
        is_exact = low == high
        low, high = jnp.where(is_exact, -jnp.inf, low), jnp.where(is_exact, jnp.inf, high)
        if self.option == "event":
            return jnp.where(is_exact, value, log_tails_before(self.inner, params, row, low)[1])
        return jnp.where(is_exact, value, log_within(self.inner, params, row, low, high))

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        return log_tails_at(self.inner, params, row, row["y"])

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return self.inner.draw(params, key, row)

    def expected(self, params: Params, row: Params) -> Array:
        return self.inner.expected(params, row)

    def is_censored(self, rows: Params) -> Array:
        return np.not_equal(*self._range(rows, np))

    def rows_to_span(self, data: Dataset) -> Dataset | None:
        return super().rows_to_span(data) if not self.is_censored(data.columns).any() else None

    def location_and_scale(self, glance: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return super().location_and_scale(self._usable(glance))

    def start(self, data: Dataset, fixed: Params) -> Params:
        return super().start(self._usable(data), fixed)

    def extremes(self, rows: Params) -> tuple[float, float]:
        low, high = self._range(rows, np)
        return float(high.min()), float(low.max())

    def as_observed(self, drawn: np.ndarray, rows: Params) -> Params:
        if self.option != "limits":
            raise ModelError("The model does not say when a new row would be censored. Use a bootstrap of kind='rows'.")
        return {"y": drawn.clip(*self._limits())}

    def _range(self, row: Params, xp: Any) -> tuple[Array, Array]:
        y = row["y"]
        if self.option == "event":
            return y, xp.where(row["event"] == 1, y, np.inf)
        if self.option == "ranges":
            return row["lower"], row["upper"]
        lower, upper = self._limits()
        return xp.where(y <= lower, -np.inf, xp.minimum(y, upper)), xp.where(y >= upper, np.inf, xp.maximum(y, lower))

    def _limits(self) -> tuple[Array, Array]:
        return self.constants.get("lower", -np.inf), self.constants.get("upper", np.inf)

    def _usable(self, data: Dataset) -> Dataset:
        """The rows whose stand-in value the inner family can start from, which a time of 0 is not."""
        usable = data.keep(np.broadcast_to(self.inner.in_support(data.columns), len(data)))
        return usable if len(usable) else data


class CensoredReader(Reader):
    """How a row was censored is part of its response, so a prediction does not ask for it."""

    def __call__(self, table: Table) -> tuple[Params, np.ndarray | None]:
        return Reader(self.family, self.response)(table)

    def known_columns(self) -> dict[str, Hashable]:
        return self.family.inner.columns


class RangeReader(CensoredReader):
    """The response is a value that stands in for the row's range, from which to start."""

    def __call__(self, table: Table) -> tuple[Params, np.ndarray | None]:
        low, high = (table.numbers(name).astype(float) for name in self.response.names or ())
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        if (is_empty := (low > high) | (low == np.inf) | (high == -np.inf)).any():
            raise DataError(f"The lower bound is above the upper in {name_rows(is_empty)} of {self.response.label}.")
        present = np.isfinite(low) | np.isfinite(high)
        row = {"lower": low, "upper": high, **self.covariates(table, present)}
        least, most = (np.clip(end, *self.family.support) for end in (low, high))
        least, most = (np.ceil(least), np.floor(most)) if self.family.is_discrete else (least, most)
        with np.errstate(invalid="ignore"):
            y = np.where(
                np.isfinite(least) & np.isfinite(most),
                least + (most - least) / 2,
                np.where(np.isfinite(least), least, most),
            )
            row["y"] = np.where(present, np.floor(y) if self.family.is_discrete else y, np.nan)
            is_cut_off = (high < self.family.support[0]) | (low > self.family.support[1]) | (least > most)
            is_impossible = (
                ~self.family.in_support(row) | is_cut_off | ((least == most) & ~self.family.inner.in_support(row))
            )
        if (is_impossible := is_impossible & present).any():
            raise DataError(
                f"{type(self.family.inner).__name__} needs values that are {self.family.support_text}, but the range "
                f"has none in {name_rows(is_impossible)} of {self.response.label}."
            )
        return row, None if present.all() else present
