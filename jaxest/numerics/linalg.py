"""Factorisations of stacks of small matrices, in plain JAX.

`jnp.linalg` is not used for these: on the CPU, before jaxlib 0.12, two batched LAPACK calls that run
at once can each wait for the other's thread for ever.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.numerics.trees import Array

LAPACK_PRIMITIVES = frozenset({"cholesky", "eig", "eigh", "lu", "qr", "svd", "triangular_solve"})


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Several CPU devices make the same call at once, so with them a batch is taken a matrix at a time."""
    if jax.default_backend() == "cpu" and jax.local_device_count() > 1:
        return jax.custom_batching.sequential_vmap(lambda one: jnp.linalg.eigh(one))(matrix)
    return jnp.linalg.eigh(matrix)


def symmetric(matrix: Array) -> Array:
    return 0.5 * (matrix + matrix.mT)


def from_lower(entries: Array, d: int) -> Array:
    """The symmetric matrices whose lower triangles, row by row, are the last axis of `entries`."""
    position = np.zeros((d, d), int)
    position[np.tril_indices(d)] = np.arange(d * (d + 1) // 2)
    return entries[..., np.maximum(position, position.T)]


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """The lower factor, with NaN in it if the matrix is not positive definite."""
    index = jnp.arange(matrix.shape[-1])

    def add_column(j: Array, root: Array) -> Array:
        column = matrix[..., j, :] - jnp.sum(root * root[..., j, None, :], axis=-1)
        column = jnp.where(index >= j, column / jnp.sqrt(column[..., j, None]), 0.0)
        return jax.lax.dynamic_update_index_in_dim(root, column, j, -1)

    matrix = jnp.asarray(matrix)
    return jax.lax.fori_loop(0, len(index), add_column, jnp.zeros_like(matrix))


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = cholesky(*primals)
    inverse, d = invert_lower(root), root.shape[-1]
    whitened = inverse @ symmetric(tangents[0]) @ inverse.mT
    return root, root @ (whitened * (np.tri(d) - 0.5 * np.eye(d)))


@jax.custom_jvp
def invert_lower(root: Array) -> Array:
    index = jnp.arange(root.shape[-1])

    def add_row(i: Array, inverse: Array) -> Array:
        row = (index == i) - jnp.sum(root[..., i, :, None] * inverse, axis=-2)
        return jax.lax.dynamic_update_index_in_dim(inverse, row / root[..., i, i, None], i, -2)

    root = jnp.asarray(root)
    return jax.lax.fori_loop(0, len(index), add_row, jnp.zeros_like(root))


@invert_lower.defjvp
def _invert_lower_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = invert_lower(*primals)
    return inverse, -inverse @ tangents[0] @ inverse
