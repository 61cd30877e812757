"""Pytree helpers. Models and solvers are pytrees, so their arrays are arguments and compile nothing."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
Array = Any  # a NumPy array on the host, a JAX array under a trace
Params = dict[str, Array]


def static(**options: Any) -> Any:
    """A field that is part of the compiled program, not an argument to it."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def select(condition: Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(tree: T, index: Any) -> T:
    """Index the first axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: T, index: Any, values: T) -> None:
    """Assign, in place, along the first axis of every NumPy leaf."""
    for leaf, value in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[index] = value


def concatenate(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def to_host(tree: T) -> T:
    return jax.tree.map(np.array, tree)


def power_of_two(at_least: float) -> int:
    """Sizes are rounded up to these buckets, so that nearby sizes share a compiled program."""
    return 1 << max(int(np.ceil(at_least)) - 1, 0).bit_length()
