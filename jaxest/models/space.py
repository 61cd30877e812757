"""All of a model's parameters as one flat vector of unconstrained coordinates, `theta`."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.memory import gigabytes
from jaxest.data.placement import ONE_CPU, Placement
from jaxest.errors import ModelError
from jaxest.models.constraints import Bounded, Constraint
from jaxest.models.listed import Listed
from jaxest.models.parameters import JointPrior, ListedPrior, Parameter, Prior, checked_value
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params, pytree, static

MOST_PARAMETERS = 2_000_000
WORTH_STACKING = 8
FEW_PARAMETERS = 256
MOST_ENTRIES = 50_000_000  # as reported, which for a diagonal covariance includes the zeros


@pytree
class Space:
    constraints: dict[str, Constraint]
    fixed: Params  # public values
    priors: dict[str, Prior]
    joint_prior: JointPrior | None
    names: tuple[str, ...] = static()  # in the order declared, which a pytree's dict does not keep

    @classmethod
    def of(
        cls,
        parameters: Mapping[str, Parameter],
        fixed: Mapping[str, Any],
        use_priors: bool,
        joint: JointPrior | None = None,
    ) -> "Space":
        refuse_if_huge([parameter.constraint for parameter in parameters.values()])
        if not use_priors:
            parameters = {name: Parameter(p.constraint) for name, p in parameters.items()}
            joint = None
        if joint:
            joint.check_shapes({name: parameters[name].constraint.shape for name in joint.slots})
        constraints = {name: _supported_by_prior(name, parameter) for name, parameter in parameters.items()}
        values = {name: checked_value(fixed[name], constraints[name], f"`{name}`") for name in fixed}
        priors = {name: p.prior for name, p in parameters.items() if p.prior is not None}
        return cls(constraints, values, priors, joint, tuple(parameters))

    @cached_property
    def free(self) -> list[str]:
        return [name for name in self.names if name not in self.fixed]

    @property
    def with_prior(self) -> list[str]:
        return [*self.priors, *(self.joint_prior.slots if self.joint_prior else ())]

    @cached_property
    def size(self) -> int:
        return sum(self._sizes)

    @property
    def is_small(self) -> bool:
        return self.size <= FEW_PARAMETERS and Placement.current() == ONE_CPU

    @cached_property
    def _sizes(self) -> list[int]:
        return [self.constraints[name].size for name in self.free]

    def blocks(self) -> Iterator[tuple[str, Constraint, slice]]:
        """Each free parameter, with its place in `theta`."""
        start = 0
        for name, size in zip(self.free, self._sizes, strict=True):
            yield name, self.constraints[name], slice(start, start + size)
            start += size

    def constrain(self, theta: Array) -> Params:
        """The working form of every parameter, fixed ones included."""
        free: Params = {}
        for names, stack, places in self._stacks():
            values = jax.vmap(lambda constraint, part: constraint.constrain(part))(stack, theta[places])
            free |= dict(zip(names, jnp.unstack(values), strict=True))
        each = {name: free[name] if name in free else c.constrain(theta[at]) for name, c, at in self.blocks()}
        return self.from_public(self.fixed) | each

    def unconstrain(self, params: Params) -> Array:
        """Coordinates of the given parameters, and 0 for the others."""
        done: Params = {}
        for names, stack, _ in self._stacks(params):
            values = jnp.stack([params[name] for name in names])
            done |= dict(zip(names, jnp.unstack(jax.vmap(type(stack).unconstrain)(stack, values)), strict=True))
        parts = [
            done[name] if name in done else c.unconstrain(params[name]) if name in params else jnp.zeros(c.size)
            for name, c, _ in self.blocks()
        ]
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, parts)])

    def _stacks(self, among: Collection[str] | None = None) -> Iterator[tuple[tuple[str, ...], Constraint, np.ndarray]]:
        """Where many constraints are alike: their names, themselves as one, and their places. It compiles as one."""
        alike: dict[Any, list[tuple[str, Constraint, np.ndarray]]] = {}
        for name, constraint, at in self.blocks():
            if among is None or name in among:
                leaves, structure = jax.tree.flatten(constraint)
                form = structure, tuple(map(np.shape, leaves))
                alike.setdefault(form, []).append((name, constraint, np.arange(at.start, at.stop)))
        for blocks in alike.values():
            if len(blocks) >= WORTH_STACKING:
                names, constraints, places = zip(*blocks, strict=True)
                yield names, jax.tree.map(lambda *leaves: jnp.stack(leaves), *constraints), np.array(places)

    def start_from(self, params: Params) -> Array:
        """As `unconstrain`, but a value that is not allowed starts at the data's own location or scale."""
        return jnp.nan_to_num(self.unconstrain(params), nan=0.0, posinf=0.0, neginf=0.0)

    def to_public(self, params: Params) -> Params:
        return {name: self.constraints[name].to_public(value) for name, value in params.items()} | self.fixed

    def from_public(self, params: Params) -> Params:
        return {name: self.constraints[name].from_public(value) for name, value in params.items()}

    def log_prior(self, params: Params) -> Array:
        public = {name: self.constraints[name].to_public(params[name]) for name in self.with_prior}
        joint = self.joint_prior.log_joint(public) if self.joint_prior else jnp.zeros(())
        return sum((prior.log_prior(public[name]) for name, prior in self.priors.items()), joint)

    def mask(self, names: Collection[str]) -> np.ndarray:
        """The coordinates that belong to these parameters."""
        return np.array([name in names for name in self.free], bool).repeat(self._sizes)

    def logarithmic(self) -> np.ndarray:
        return self._logarithmic.copy()

    @cached_property
    def _logarithmic(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, bool), *(c.logarithmic() for _, c, _ in self.blocks())])

    def n_listed(self) -> np.ndarray:
        return np.array([self.constraints[name].n_listed for name in self.free], int).repeat(self._sizes)

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Where a prior is a multiple of `-abs(theta)`, that multiple; and the coordinates with any other corner."""
        slopes, elsewhere = np.zeros(self.size), np.zeros(self.size, bool)
        for name, constraint, place in self.blocks():
            if corner := name in self.priors and self.priors[name].corner():
                at, slope = (np.broadcast_to(part, constraint.shape).ravel() for part in corner)
                if len(at) != constraint.size:
                    elsewhere[place] = True
                    continue
                zero, one = (self.values_at(np.full(self.size, fill))[name].ravel() for fill in (0.0, 1.0))
                is_plain = (zero == at) & ~constraint.logarithmic()
                is_inside = ((at > np.ravel(constraint.bounds[0])) & (at < np.ravel(constraint.bounds[1]))) & (
                    slope > 0
                )
                slopes[place], elsewhere[place] = is_plain * slope * (one - zero), is_inside & ~is_plain
        return slopes, elsewhere

    def reaches_edge(self, direction: np.ndarray) -> np.ndarray:
        return np.concatenate([c.reaches_edge(direction[at]) for _, c, at in self.blocks()])

    def is_one_bounded(self, coordinates: np.ndarray) -> bool:
        """Whether this mask picks a single scalar, with bounds of its own."""
        is_own = self.mask([name for name, constraint, _ in self.blocks() if isinstance(constraint, Bounded)])
        return bool(coordinates.sum() == 1 and is_own[coordinates].all())

    def along_tangent(self, theta: np.ndarray, direction: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Coordinates of points on the straight line, in public values, that leaves `theta` in this direction."""
        here, near = self.values_at(theta), self.values_at(theta + 1e-6 * direction)
        return np.array([self.guess({n: here[n] + 1e6 * t * (near[n] - here[n]) for n in self.free}) for t in lengths])

    def has_arrived(self, theta: np.ndarray, direction: np.ndarray) -> bool:
        return all(c.has_arrived(theta[at], direction[at]) for _, c, at in self.blocks())

    def locate(self, init: Mapping[str, Any]) -> np.ndarray:
        """Coordinates of a user's start, with NaN for the parameters that it leaves out."""
        if unknown := [name for name in init if name not in self.names]:
            raise ModelError(f"`init` names {unknown}, but the model's parameters are {list(self.names)}.")
        given = {
            name: checked_value(init[name], self.constraints[name], f"The start for `{name}`")
            for name in self.free
            if name in init
        }
        theta = np.array(_coordinates(self, given)) if given else np.zeros(self.size)
        for name, _, at in self.blocks():
            if name not in given:
                theta[at] = np.nan
        return theta

    def guess(self, public: Params) -> np.ndarray:
        """Coordinates of a model's own start, on the host."""
        given = {
            name: np.broadcast_to(public[name], c.shape).astype(float) for name, c, _ in self.blocks() if name in public
        }
        theta = np.asarray(_coordinates(self, given)) if given else np.zeros(self.size)
        return np.where(np.isfinite(theta), theta, 0.0)

    def values_at(self, theta: np.ndarray) -> Params:
        """Every parameter's public value, on the host."""
        values = _values(self, theta)
        return {name: np.array(values[name]) for name in self.names}


@host_jit
def _values(space: Space, theta: Array) -> Params:
    return space.to_public(space.constrain(theta))


@host_jit
def _coordinates(space: Space, public: Params) -> Array:
    return space.unconstrain(space.from_public(public))


def refuse_if_huge(constraints: Collection[Constraint]) -> None:
    size, entries = sum(c.size for c in constraints), sum(math.prod(c.shape) for c in constraints)
    if size > MOST_PARAMETERS or entries > MOST_ENTRIES:
        raise ModelError(
            f"This model has {size:,} parameters in {entries:,} array entries, which would need {gigabytes(entries)} "
            f"of memory for each copy; the limits are {MOST_PARAMETERS:,} and {MOST_ENTRIES:,}. Use fewer columns or "
            "components, and rows on the first axis."
        )


def _supported_by_prior(name: str, parameter: Parameter) -> Constraint:
    """The parameter's constraint, narrowed to where its prior has any density."""
    constraint, prior = parameter.constraint, parameter.prior
    if prior is None:
        return constraint
    if not isinstance(prior, Prior):
        raise ModelError(f"The prior on `{name}` must be a family such as jx.Normal(0, 1), but is {prior!r}.")
    prior.check_as_prior(name, constraint.shape)
    if isinstance(prior, ListedPrior):
        for value in prior.listed_values():
            checked_value(value, constraint, f"Each value that the prior on `{name}` lists")
        return Listed(constraint, prior.listed_values())
    if not isinstance(constraint, Bounded):
        return constraint
    narrowed = constraint.within(*prior.span())
    if not np.all(narrowed.bounds[0] < narrowed.bounds[1]):
        raise ModelError(f"The prior on `{name}` has no density where `{name}` is {constraint.requirement}.")
    return narrowed
