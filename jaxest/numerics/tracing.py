"""A user's function, frozen as what it traces to.

Keying compiled programs on a function's identity would serve stale results after a global that it
reads has changed, and would compile again for each new lambda. A trace has neither fault.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxest.errors import ModelError
from jaxest.numerics.linalg import LAPACK_PRIMITIVES
from jaxest.numerics.trees import Array, pytree, static


@dataclass(frozen=True)
class Program:
    fingerprint: Hashable
    output: Any  # the pytree structure of the result
    jaxpr: Any = field(compare=False)
    source: tuple[Callable[..., Any], Any] = field(compare=False)  # the function, and its arguments' shapes and types

    @cached_property
    def primitives(self) -> frozenset[str]:
        return frozenset(equation.primitive.name for equation, _ in _results(self.jaxpr))

    def __deepcopy__(self, memo: object) -> "Program":
        return self  # it never changes, and a jaxpr cannot be copied

    def __reduce__(self) -> tuple[Any, ...]:
        """Nor can a jaxpr be pickled, so the function is, and is traced again."""
        return _traced_again, (*self.source, _outline(self.jaxpr))


@pytree
class Traced:
    """Callable like the function it came from. Arrays that the function closed over are leaves."""

    constants: list[Array]
    program: Program = static()

    def __call__(self, *args: Any) -> Any:
        results = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.program.output, results)

    @property
    def result(self) -> Any:
        """The shapes and types of what the function returns."""
        return jax.tree.unflatten(self.program.output, [v.aval for v in self.program.jaxpr.outvars])

    def narrow_float(self) -> str | None:
        """The first operation that gives a float of fewer than 64 bits, in words."""
        jaxpr = self.program.jaxpr
        # Where 64-bit mode is off but for the fit, a user's constants cannot be any wider.
        for equation, aval in _results(jaxpr if jax.enable_x64.get_global() else _without_constants(jaxpr)):
            if jnp.issubdtype(aval.dtype, jnp.floating) and aval.dtype.itemsize < 8:
                return f"{aval.dtype} (at `{equation.primitive.name}`)"
        return None

    def values_computed(self) -> int:
        """A rough count of the numbers that one call makes, to size chunks by."""
        return sum(aval.size for _, aval in _results(self.program.jaxpr))

    def calls_lapack(self) -> bool:
        return self.uses(LAPACK_PRIMITIVES)

    def uses(self, primitives: Iterable[str]) -> bool:
        return not self.program.primitives.isdisjoint(primitives)

    def reads(self) -> list[bool]:
        """For each leaf of the arguments, whether the function uses it."""
        jaxpr = self.program.jaxpr
        inputs = [atom for equation in jaxpr.eqns for atom in equation.invars]
        used = {id(atom) for atom in [*inputs, *jaxpr.outvars]}
        return [id(variable) in used for variable in jaxpr.invars]


def trace(function: Callable[..., Any], *args: Any) -> Traced:
    """Only the shapes and types of `args` matter."""
    # The fresh lambda gets past JAX's own cache of traces, which is keyed on identity.
    closed, shapes = jax.make_jaxpr(lambda *inputs: function(*inputs), return_shape=True)(*args)
    forms = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), args)
    program = Program(_fingerprint(closed.jaxpr), jax.tree.structure(shapes), closed.jaxpr, (function, forms))
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
    return Traced(constants, program)


def _traced_again(function: Callable[..., Any], args: Any, outline: list[Any]) -> Program:
    with jax.enable_x64(True):
        program = trace(function, *args).program
    if _outline(program.jaxpr) != outline:
        raise ModelError(
            "A function of this jx.Model no longer computes what it did during the fit, so the fit cannot be "
            "unpickled. Restore its code and the global values that it reads."
        )
    return program


def _outline(jaxpr: Any) -> list[Any]:
    """The operations and the numbers written in them, as every process sees them."""
    return [
        (
            equation.primitive.name,
            aval.shape,
            [_contents(v.val) for v in equation.invars if isinstance(v, core.Literal)],
        )
        for equation, aval in _results(jaxpr)
    ]


def _results(jaxpr: Any) -> Iterator[tuple[Any, Any]]:
    for equation in jaxpr.eqns:
        yield from ((equation, v.aval) for v in equation.outvars if hasattr(v.aval, "dtype"))
        for inner in core.jaxprs_in_params(equation.params):
            yield from _results(inner)


def _without_constants(jaxpr: Any) -> Any:
    """Only the equations that depend on the arguments."""
    varying, equations = set(map(id, jaxpr.invars)), []
    for equation in jaxpr.eqns:
        if not varying.isdisjoint(map(id, equation.invars)):
            varying.update(map(id, equation.outvars))
            equations.append(equation)
    return jaxpr.replace(eqns=equations)


def _fingerprint(jaxpr: Any) -> Hashable:
    """Equal for two traces only if they compute the same function of their constants and arguments."""
    numbers: dict[Any, int] = {}

    def atoms(variables: Any) -> Hashable:
        return tuple(
            (v.aval, _contents(v.val) if isinstance(v, core.Literal) else numbers.setdefault(v, len(numbers)))
            for v in variables
        )

    inputs = atoms([*jaxpr.constvars, *jaxpr.invars])
    steps = tuple(
        (e.primitive, atoms(e.invars), atoms(e.outvars), tuple(map(_setting, e.params.values()))) for e in jaxpr.eqns
    )
    return inputs, steps, atoms(jaxpr.outvars)


def _setting(value: Any) -> Hashable:
    if isinstance(value, core.ClosedJaxpr):
        return _fingerprint(value.jaxpr), tuple(map(_contents, value.consts))
    if isinstance(value, core.Jaxpr):
        return _fingerprint(value)
    if isinstance(value, tuple | list):
        return tuple(map(_setting, value))
    if hasattr(value, "call_wrapped"):
        # A custom derivative rule is wrapped anew at each trace; where it was written identifies it.
        return value.debug_info.func_src_info
    return value


def _contents(array: Any) -> bytes:
    is_key = jnp.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
