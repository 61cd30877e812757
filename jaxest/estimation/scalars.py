"""A model's parameters as a flat list of named scalars, and what a verdict says of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError, listing
from jaxest.estimation.verdict import Verdict
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params, concatenate, take

NOTICEABLE = 1e-3  # of a standard error
BLOCKS = 128, 4096  # points in one compiled call, of few and of many


@dataclass(frozen=True)
class Scalars:
    """The estimated scalars, in the order declared. A covariance gives its lower triangle."""

    likelihood: Likelihood
    theta: np.ndarray
    axes: dict[str, list[list[Any] | None]]  # labels along some parameters' last axes

    @cached_property
    def params(self) -> Params:
        values = _public(self.likelihood, self.theta)
        return {name: np.array(values[name]) for name in self.likelihood.space.names}

    @cached_property
    def names(self) -> list[str]:
        return self.names_of(self.likelihood.space.free)

    @cached_property
    def labels(self) -> list[str]:
        """As `names`, with terms and levels in place of positions."""
        return self.names_of(self.likelihood.space.free, labelled=True)

    @cached_property
    def places(self) -> list[tuple[str, tuple[int, ...]]]:
        return self._places(self.likelihood.space.free)

    def names_of(self, parameters: list[str], labelled: bool = False) -> list[str]:
        def text(name: str, index: tuple[int, ...]) -> str:
            axes = [*[None] * len(index), *(self.axes.get(name, []) if labelled else [])][-len(index) :]
            return ",".join(str(axis[i] if axis else i) for i, axis in zip(index, axes, strict=True))

        return [f"{name}[{text(name, index)}]" if index else name for name, index in self._places(parameters)]

    def described(self, names: list[str]) -> list[str]:
        labels = dict(zip(self.names, self.labels, strict=True)) if names else {}
        return [
            name if labels[name] == name else f"{name} ({labels[name][name.rindex('[') + 1 : -1]})" for name in names
        ]

    def find(self, name: str) -> int:
        """A scalar's position, from its name or its label."""
        for known in (self.names, self.labels):
            if (bare := str(name).replace(" ", "")) in (bare_names := [other.replace(" ", "") for other in known]):
                return bare_names.index(bare)
        raise ModelError(f"{name!r} is not one of the estimated scalars, which are {listing(self.labels, most=30)}.")

    def _places(self, parameters: list[str]) -> list[tuple[str, tuple[int, ...]]]:
        constraints = self.likelihood.space.constraints
        return [(name, tuple(i)) for name in parameters for i in np.argwhere(constraints[name].scalars()).tolist()]

    def flatten(self, values: Params, parameters: list[str]) -> np.ndarray:
        constraints = self.likelihood.space.constraints
        return np.concatenate([np.zeros(0), *(np.asarray(values[n])[constraints[n].scalars()] for n in parameters)])

    def unflatten(self, flat: np.ndarray) -> Params:
        """Shaped like the parameters, with 0 for whatever is fixed."""
        space, start = self.likelihood.space, 0
        shaped = {name: np.zeros(space.constraints[name].shape) for name in space.names}
        for name, constraint, _ in space.blocks():
            count = int(constraint.scalars().sum())
            shaped[name][constraint.scalars()] = flat[start : start + count]
            shaped[name], start = constraint.mirror(shaped[name]), start + count
        return shaped

    def along(self, directions: np.ndarray) -> np.ndarray:
        """Each scalar's derivative along each row of `directions`."""
        return np.asarray(_along(self.likelihood, self.theta, directions))

    def concerned(self, verdict: Verdict) -> dict[str, np.ndarray]:
        """For each status that the verdict found, which scalars it is about."""
        return {
            status: (self._reaching_edges if status == "boundary" else self._moved)(directions, verdict)
            for status, directions in verdict.directions.items()
        }

    def _reaching_edges(self, directions: np.ndarray, verdict: Verdict) -> np.ndarray:
        """A probability that vanishes moves the others too, but not to an edge."""
        space = self.likelihood.space
        may_be = {name: constraint.may_be_at_edge(self.params[name]) for name, constraint, _ in space.blocks()}
        return self._moved(directions, verdict) & (self.flatten(may_be, space.free) > 0)

    def _moved(self, directions: np.ndarray, verdict: Verdict) -> np.ndarray:
        errors = 0.0 if verdict.root is None else np.linalg.norm(self.along(verdict.root.T), axis=0)
        changes = np.abs(self.along(directions))
        # On a bent ridge a direction has only about eight digits, so a far smaller share of it is no movement.
        largest = np.max(changes / np.maximum(errors, 1e-100), axis=1, keepdims=True)
        is_moved = changes > np.clip(1e-6 * largest, NOTICEABLE, 1.0) * errors
        # A gap that vanishes between ordered values moves none of them noticeably.
        is_moved[np.arange(len(changes)), changes.argmax(axis=1)] |= ~is_moved.any(axis=1)
        return np.asarray(is_moved.any(axis=0))

    def at_edges(self, verdict: Verdict) -> Params:
        """The parameters, with those on a constraint's edge moved the last hair's breadth to it."""
        params = self.likelihood.in_corner(self.params) if verdict.converged else self.params
        if verdict.status != "boundary" or verdict.edges is None:
            return params
        moved = self.unflatten(self._reaching_edges(verdict.edges, verdict))
        constraints = self.likelihood.space.constraints
        return {name: np.where(moved[name], constraints[name].nearest_edge(v), v) for name, v in params.items()}


def public_values(likelihood: Likelihood, theta: Array) -> Params:
    space = likelihood.space
    return likelihood.relabel(space.to_public(space.constrain(theta)))


def flat_values(likelihood: Likelihood, theta: Array) -> Array:
    public = public_values(likelihood, theta)
    return jnp.concatenate(
        [public[name].ravel()[np.flatnonzero(c.scalars())] for name, c, _ in likelihood.space.blocks()]
    )


def public_values_of_each(likelihood: Likelihood, thetas: np.ndarray) -> Params:
    size = BLOCKS[len(thetas) >= BLOCKS[1] and likelihood.is_small]
    blocks = np.resize(thetas, (-(-len(thetas) // size), size, thetas.shape[1]))
    return take(concatenate([_public_of_each(likelihood, block) for block in blocks]), slice(len(thetas)))


_public = host_jit(public_values)
_public_of_each = host_jit(jax.vmap(public_values, (None, 0)))
flat_values_of_each = host_jit(jax.vmap(flat_values, (None, 0)))


@host_jit
def _along(likelihood: Likelihood, theta: Array, directions: Array) -> Array:
    return jax.vmap(lambda v: jax.jvp(lambda t: flat_values(likelihood, t), (theta,), (v,))[1])(directions)
