"""A float64 function of a chunk of rows, with its arithmetic on those rows redone in float32.

Working on the trace serves every model, a user's too. What depends on the parameters alone stays in float64, as do the
rows until they have been centred, loops, and any operation that is not listed here.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxest.numerics.trees import Array

EPS32 = float(np.finfo(np.float32).eps)
LARGEST = 1e30  # stands for any larger finite constant, such as `LOG_ZERO`

# These are float32 only if an operand already is.
FOLLOWING = frozenset(
    "add add_any sub neg abs sign max min select_n eq ne lt le gt ge is_finite stop_gradient copy convert_element_type "  # noqa: SIM905
    "broadcast_in_dim reshape squeeze transpose slice dynamic_slice split concatenate stack unstack pad gather rev "
    "reduce_max reduce_min argmax argmin".split()
)
NARROWING = frozenset(
    "mul div dot_general reduce_sum integer_pow square pow sqrt rsqrt exp expm1 log log1p logistic tanh sin cos "  # noqa: SIM905
    "erf erfc".split()
)
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}  # a model's derivatives are taken before it is traced here

Value = tuple[Array, bool]  # and whether it depends on the rows


def in_float32(function: Callable[..., Any], *rows: Any) -> Any:
    """`function(*rows)`, with results of the usual types."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*rows)
    results = _evaluate(closed, [(leaf, True) for leaf in jax.tree.leaves(rows)])
    forms, structure = jax.tree.flatten(shapes)
    widened = [_as(value, form.dtype) for (value, _), form in zip(results, forms, strict=True)]
    return jax.tree.unflatten(structure, widened)


def _evaluate(closed: Any, arguments: list[Value]) -> list[Value]:
    jaxpr = closed.jaxpr
    values = [*((constant, False) for constant in closed.consts), *arguments]
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], values, strict=True))

    def read(atom: Any) -> Value:
        return (atom.val, False) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _apply(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, operands: list[Value]) -> list[Value]:
    primitive, params, is_of_rows = equation.primitive, equation.params, any(of_rows for _, of_rows in operands)
    if is_of_rows and primitive.name in CALLS:
        return _evaluate(params[CALLS[primitive.name]], operands)
    types = [atom.aval.dtype for atom in equation.invars]
    floats = [jnp.result_type(value) for (value, _), kind in zip(operands, types, strict=True) if kind == np.float64]
    # A mask that becomes a number has no digits to lose.
    follows = primitive.name in FOLLOWING and (np.float32 in floats or not floats)
    if is_of_rows and (follows or primitive.name in NARROWING):
        types = list(map(_narrower, types))
        params = {name: _narrower(value) for name, value in params.items()}
        operands = [(_bounded(value, of_rows), of_rows) for value, of_rows in operands]
    inputs = [_as(value, kind) for (value, _), kind in zip(operands, types, strict=True)]
    results = _bind(equation.replace(params=params), inputs)
    return [(result, is_of_rows) for result in results]


def _bind(equation: Any, inputs: list[Array]) -> list[Array]:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]


def _narrower(value: Any) -> Any:
    return np.dtype(np.float32) if isinstance(value, np.dtype) and value == np.float64 else value


def _bounded(value: Array, is_of_rows: bool) -> Array:
    if is_of_rows or jnp.result_type(value) != np.float64:
        return value
    return jnp.where(jnp.isinf(value), value, jnp.clip(value, -LARGEST, LARGEST))


def _as(value: Array, kind: Any) -> Array:
    return jax.lax.convert_element_type(value, kind) if jnp.issubdtype(kind, jnp.floating) else value
