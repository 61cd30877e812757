"""Each component's density, distribution function and mean, in rows whose response is given from outside."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import widen
from jaxest.families.anywhere import log_density_at, log_tails_at
from jaxest.families.censored import Censored
from jaxest.families.linear_normal import LinearNormal
from jaxest.families.normal import Normal
from jaxest.latent.general import GeneralMixture
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, Params, take

BLOCK = 1024  # rows in one call, so that each model compiles once
Measure = Callable[[Any, Params, Any, Array], Array]  # of a family, its slots, a row and a response


def uncensored(family: Any) -> Any:
    return family.inner if isinstance(family, Censored) else family


def _density(family: Any, slots: Params, row: Any, y: Array) -> Array:
    if family.is_vector:  # of one column
        return jnp.exp(family.log_density(slots, row | {"y": y[None]}))
    return jnp.exp(log_density_at(family, slots, row, y))


def _cdf(family: Any, slots: Params, row: Any, y: Array) -> Array:
    return jnp.exp(log_tails_at(family, slots, row, y)[0])


def _mean(family: Any, slots: Params, row: Any, _: Array) -> Array:
    return family.expected(slots, {key: value for key, value in row.items() if key != "y"})


def _in_block(measure: Measure, likelihood: Any, public: Params, rows: Any, ys: Array) -> Array:
    params = likelihood.space.from_public(public)
    if likelihood.sequential:
        likelihood, params = likelihood.mixture, likelihood.emission_params(params)
    return jax.vmap(partial(_in_row, measure, likelihood, params))(widen(rows), ys)


def _in_row(measure: Measure, likelihood: Any, params: Params, row: Any, y: Array) -> Array:
    def of_family(family: Any, slots: Params, row: Any) -> Array:
        if isinstance(family, LinearNormal):
            family, slots = Normal(), family._at(slots, row)
        return measure(uncensored(family), slots, row, y)

    def of_one(own: Any, params: Params, row: Any) -> Array:
        if own.is_opaque:  # a user's model of one column, which has only a density
            return jnp.exp(own.log_density(params, [jnp.broadcast_to(y, row[0].shape).astype(row[0].dtype)]))
        return of_family(own.family, own.slots_at(params, row), row)

    if not likelihood.latent:
        return of_one(likelihood, params, row)[None]
    if isinstance(likelihood, GeneralMixture):
        return likelihood._each(params, row, of_one)
    return jax.vmap(lambda slots: of_family(likelihood.family, slots, row))(likelihood.components(params))


_PROGRAMS = {
    name: jit(partial(_in_block, measure))
    for name, measure in {"density": _density, "cdf": _cdf, "mean": _mean}.items()
}


def measured(what: str, likelihood: Any, public: Params, columns: Any, rows: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """A "density", "cdf" or "mean" in each of these `rows` of the columns, as (rows, components, ...)."""
    blocks = np.resize(np.arange(len(rows)), (-(-len(rows) // BLOCK), BLOCK))
    parts = [_PROGRAMS[what](likelihood, public, take(columns, rows[at]), ys[at].astype(float)) for at in blocks]
    return np.concatenate(parts)[: len(rows)]
