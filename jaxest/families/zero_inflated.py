"""A family with extra zeros."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.errors import DataError
from jaxest.families.anywhere import log_density_at, log_tails_at
from jaxest.families.family import Family
from jaxest.families.formulas import log_complement, log_of
from jaxest.families.wrapper import Wrapper
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.trees import Array, Params


class ZeroInflated(Wrapper):
    """The response is 0 with probability `zero`, and otherwise comes from the given family.

    With a continuous family, or with counts truncated at 1, every 0 is an extra one: a hurdle model.

    Parameters
    ----------
    family : family
    zero : number, family or Linear, optional
        Estimated if left out.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(jx.ZeroInflated(jx.Poisson(4.0), 0.25).mean)
    3.0
    """

    def __init__(self, family: Family, zero: Any = None) -> None:
        super().__init__(family, {"zero": zero}, {})
        self.support_text = f"0 or {family.support_text}"

    @property
    def has_point_mass(self) -> bool:  # type: ignore[override]
        return not self.is_discrete

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return self.inner.constraints(center, unit) | {"zero": Bounded(low=0.0, high=1.0, closed=True)}

    def location_and_scale(self, glance: Dataset) -> tuple[np.ndarray, np.ndarray]:
        others = _not_zero(glance)
        return super().location_and_scale(others) if len(others) else super().location_and_scale(_as_halves(glance))

    def span(self) -> tuple[Array, Array]:
        least, most = self.inner.span()
        return np.minimum(least, 0), np.maximum(most, 0)

    def extremes(self, rows: Params) -> tuple[float, float]:
        return self.inner.extremes(_not_zero(Dataset(rows)).columns if rows["y"].any() else rows)

    def rows_to_span(self, data: Dataset) -> Dataset | None:
        return super().rows_to_span(_not_zero(data))

    def is_in_view(self, row: Params) -> Array:
        return super().is_in_view(row) | (row["y"] == 0)

    def in_support(self, row: Params) -> Array:
        return self.inner.in_support(row) | (row["y"] == 0)

    def log_density(self, params: Params, row: Params) -> Array:
        is_zero = row["y"] == 0
        own = log_complement(params, "zero") + log_density_at(self.inner, params, row, row["y"])
        either = _log_sum(log_of(params, "zero"), own) if self.is_discrete else log_of(params, "zero")
        return jnp.where(is_zero, either, own)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        below, above = (log_complement(params, "zero") + t for t in log_tails_at(self.inner, params, row, row["y"]))
        extra, is_past = log_of(params, "zero"), row["y"] >= 0
        return jnp.where(is_past, _log_sum(extra, below), below), jnp.where(is_past, above, _log_sum(extra, above))

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        params = dict(zip(params, jnp.broadcast_arrays(*params.values()), strict=True))
        which, key = jax.random.split(key)
        return jnp.where(jax.random.bernoulli(which, params["zero"]), 0, self.inner.draw(params, key, row))

    def expected(self, params: Params, row: Params) -> Array:
        return (1 - params["zero"]) * self.inner.expected(params, row)

    def mode_within(self, params: Params, low: Array, high: Array) -> Array:
        other = self.inner.mode_within(params, low, high)
        is_likelier = self.log_prob(other) > self.log_prob(0 * other) if self.is_discrete else params["zero"] == 0
        return np.where(is_likelier | (low > 0) | (high < 0), other, 0)

    def start(self, data: Dataset, fixed: Params) -> Params:
        others = _not_zero(data)
        if not len(others):
            if not self.is_discrete:
                raise DataError(f"The response is 0 in every row, so there is nothing to fit {self.inner} to.")
            return {}
        share = 1 - others.n_obs / data.n_obs
        return super().start(others, fixed) | {"zero": np.clip(share * (0.5 if self.is_discrete else 1), 0.02, 0.98)}


def _not_zero(data: Dataset) -> Dataset:
    return data.keep(data.columns["y"] != 0)


def _as_halves(data: Dataset) -> Dataset:
    """Rows that give a scale where there are only zeros."""
    return Dataset(data.columns | {"y": np.full(len(data), 0.5)})


def _log_sum(a: Array, b: Array) -> Array:
    """log(exp(a) + exp(b)), with two finite derivatives when either is -inf."""
    larger, smaller = jnp.where(a > b, a, b), jnp.where(a > b, b, a)
    return larger + jnp.log1p(jnp.exp(jnp.where(smaller == -jnp.inf, -jnp.inf, smaller - larger)))
