"""Refusing rows at which a user's function reads past the end of an array. JAX would take the last entry instead."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import widen
from jaxest.errors import DataError
from jaxest.models.space import Space
from jaxest.numerics.precision import host_jit
from jaxest.numerics.tracing import Traced
from jaxest.numerics.trees import Array, take

READS = ("dynamic_slice", "gather")


def refuse_stray_indexes(loglik: Traced, space: Space, columns: Any) -> None:
    """The rows tried are those with each column's extremes. A stray entry that is masked out does no harm."""
    if not loglik.uses(READS):
        return
    flat = [(len(column), column.reshape(-1)) for column in jax.tree.leaves(columns)]
    ends = [find(np.nan_to_num(cells)) * n // len(cells) for n, cells in flat for find in (np.argmin, np.argmax)]
    with jax.core.eval_context():  # `jx.log_likelihood` may be called under a trace
        plain, altered, indexes = map(np.asarray, _both_ways(loglik, space, take(columns, np.array(ends))))
    if (is_stray := np.isfinite(plain) & (indexes != 0) & ~np.isclose(plain, altered, rtol=1e-12, atol=0)).any():
        raise DataError(
            f"In some rows `loglik` asks for entry {indexes[is_stray][0]} of an array that has no such entry. Indexes "
            "count from 0: subtract 1 from a column that counts from 1, or declare a longer parameter."
        )


@host_jit
def _both_ways(loglik: Traced, space: Space, rows: Any) -> tuple[Array, Array, Array]:
    """Each row's value as JAX gives it, the same with stray entries altered, and a stray index or 0."""
    params = space.constrain(0.1 * jnp.sin(1.0 + jnp.arange(space.size)))

    def of_row(row: Any) -> tuple[Array, Array, Array]:
        strays = [jnp.zeros((), int)]
        (altered,) = _evaluate(loglik.program.jaxpr, loglik.constants, jax.tree.leaves((row, params)), strays)
        return loglik(row, params).sum(), jnp.sum(altered), jnp.array(strays)[jnp.abs(jnp.array(strays)).argmax()]

    return jax.vmap(of_row)(widen(rows))


def _evaluate(jaxpr: Any, constants: Any, args: Any, strays: list[Array]) -> list[Array]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args], strict=True))

    def read(atoms: Any) -> list[Array]:
        return [atom.val if hasattr(atom, "val") else values[atom] for atom in atoms]

    for step in jaxpr.eqns:
        given = read(step.invars)
        if step.primitive.name == "jit":
            results = _evaluate(step.params["jaxpr"].jaxpr, step.params["jaxpr"].consts, given, strays)
        else:
            alone = jaxpr.replace(constvars=[], invars=[], outvars=step.outvars, eqns=[step])
            variables = list(dict.fromkeys(atom for atom in step.invars if not hasattr(atom, "val")))
            results = jax.core.eval_jaxpr(alone.replace(invars=variables), [], *read(variables))
        if step.primitive.name in READS and jnp.issubdtype(results[0].dtype, jnp.floating):
            is_stray, index = _strays(step, *given)
            results = [results[0] + is_stray * (0.1 * jnp.abs(results[0]) + 0.01)]
            strays.append(jnp.where(jnp.any(is_stray), index, 0).astype(int))
        values.update(zip(step.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _strays(step: Any, array: Array, *indexes: Array) -> tuple[Array, Array]:
    """Which of a read's results are from beyond the array, and the farthest index."""
    if step.primitive.name == "gather":
        filling = step.params | {"mode": jax.lax.GatherScatterMode.FILL_OR_DROP, "fill_value": 1}
        is_meant = step.params["mode"] != jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS  # the user has chosen a mode
        is_stray = step.primitive.bind(jnp.zeros(array.shape), *indexes, **filling) * (not is_meant)
        return is_stray, indexes[0].ravel()[jnp.abs(indexes[0]).argmax()]
    starts = jnp.array(indexes)
    is_out = (starts < 0) | (starts > np.subtract(array.shape, step.params["slice_sizes"]))
    return is_out.any(), starts[is_out.argmax()]
