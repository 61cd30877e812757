"""Pytree helpers. Models and solvers are pytrees, so their arrays are arguments and compile nothing."""

import dataclasses
import math
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_flatten, tree_leaves, tree_unflatten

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
    leaves, structure = tree_flatten(tree)  # a third of the time that `jax.tree.map` takes
    return tree_unflatten(structure, [leaf[index] for leaf in leaves])


def put(tree: T, index: Any, values: T) -> None:
    """Assign, in place, along the first axis of every NumPy leaf."""
    for leaf, value in zip(tree_leaves(tree), tree_leaves(values), strict=True):
        leaf[index] = value


def concatenate(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def to_host(tree: T) -> T:
    leaves, structure = tree_flatten(tree)
    return tree_unflatten(structure, map(np.array, leaves))


def power_of_two(at_least: float) -> int:
    """Sizes are rounded up to these buckets, so that nearby sizes share a compiled program."""
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()
