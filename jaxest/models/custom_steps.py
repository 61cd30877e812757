"""The E and M steps that a user has written, traced and checked for their shapes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import weighted_sum
from jaxest.data.table import quoted
from jaxest.errors import ModelError
from jaxest.numerics.tracing import Traced, trace
from jaxest.numerics.trees import Array, Params, pytree, static


@pytree
class OwnSteps:
    e_step: Traced
    m_step: Traced
    values_per_row: int = static()

    @classmethod
    def of(cls, e_step: Traced, m_step: Callable[..., Params], shapes: Params) -> "OwnSteps":
        if not jax.tree.leaves(e_step.result):
            raise ModelError("`e_step` returns nothing. It must return one row's expected statistics.")
        statistics = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, np.float64), e_step.result)
        try:
            traced = trace(partial(_updates, m_step, shapes), statistics, shapes)
        except ModelError:
            raise
        except (TypeError, LookupError, ValueError) as error:
            cause = repr(error) if isinstance(error, KeyError) else str(error).partition("\n")[0]
            raise ModelError(
                f"m_step(stats, p) failed: {cause}\n"
                f"`stats` has the shapes {jax.tree.map(np.shape, statistics)}, and `p` has {quoted(shapes)}. "
                "It must be pure JAX."
            ) from error
        for label, step in (("e_step", e_step), ("m_step", traced)):
            refuse_narrow_floats(step, f"`{label}`")
        return cls(e_step, traced, e_step.values_computed())

    def calls_lapack(self) -> bool:
        return self.e_step.calls_lapack() or self.m_step.calls_lapack()

    def statistics(self, params: Params, chunk: Any, weights: Array) -> Any:
        by_row = jax.vmap(self.e_step, (0, None), -1)(chunk, params)
        return jax.tree.map(lambda values: weighted_sum(values, weights), by_row)


def refuse_narrow_floats(traced: Traced, label: str) -> None:
    if narrow := traced.narrow_float():
        raise ModelError(
            f"{label} computes in {narrow}, which keeps too few digits to find a maximum. Remove casts "
            "to it, and import jaxest before making any JAX array."
        )


def _updates(m_step: Callable[..., Params], shapes: Params, stats: Any, p: Params) -> Params:
    return _as_arrays(m_step(stats, p), shapes)


def _as_arrays(updates: Any, shapes: Params) -> Params:
    if not isinstance(updates, Mapping) or not updates:
        came = "an empty one" if isinstance(updates, Mapping) else f"a {type(updates).__name__}"
        raise ModelError(f"`m_step` must return a dict with some of {quoted(shapes)}, but returns {came}.")
    if unknown := [name for name in updates if name not in shapes]:
        raise ModelError(f"`m_step` returns {quoted(unknown)}, but the model's parameters are {quoted(shapes)}.")
    arrays = {name: jnp.asarray(value, float) for name, value in updates.items()}
    for name, value in arrays.items():
        if value.shape != shapes[name].shape:
            raise ModelError(f"`m_step` returns {name!r} with shape {value.shape}, but it has {shapes[name].shape}.")
    return arrays
