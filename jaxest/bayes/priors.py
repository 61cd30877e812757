"""What a model's priors cover, what they integrate to, and the Jacobian that a density in `theta` needs."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.families.dirichlet import Dirichlet
from jaxest.families.family import Family
from jaxest.families.inverse_wishart import InverseWishart
from jaxest.families.joint_priors import NormalInverseGamma
from jaxest.families.von_mises import Angle, VonMises, wrap
from jaxest.latent.general import Part
from jaxest.models.coefficients import CoefficientPrior
from jaxest.models.constraints import Bounded, Constraint, Ordered, Simplex
from jaxest.models.covariance import CovarianceRoot, DiagonalRoot
from jaxest.models.likelihood import Likelihood
from jaxest.models.listed import Listed
from jaxest.models.parameters import JointPrior
from jaxest.models.space import Space
from jaxest.numerics.trees import Array, Params, pytree, static


@pytree
class _Jacobian:
    """Takes the place of a space's joint prior, so that every objective includes it once."""

    constraints: dict[str, Constraint]
    inner: JointPrior | None
    slots: tuple[str, ...] = static()

    def log_joint(self, public: Params) -> Array:
        own = self.inner.log_joint(public) if self.inner else jnp.zeros(())
        return sum((self.constraints[name].log_jacobian(public[name]) for name in self.slots), own)


@pytree
class _InScale:
    """A prior on a variance, as a density of its root."""

    inner: NormalInverseGamma
    slots = NormalInverseGamma.slots

    def log_joint(self, public: Params) -> Array:
        return self.inner.log_joint(public) + jnp.sum(jnp.log(2 * public["scale"]))


@pytree
class _OneTurn(Angle):
    """Round the circle for ever, a density would have no finite mass."""

    def to_public(self, value: Array) -> Array:
        return wrap(value)

    def unconstrain(self, value: Array) -> Array:
        return super().unconstrain(self._unwrapped(value))

    def log_jacobian(self, value: Array) -> Array:
        return super().log_jacobian(self._unwrapped(value))

    def _unwrapped(self, value: Array) -> Array:
        return self.low + (value - self.low) % (2 * np.pi)


def with_jacobian(likelihood: Likelihood, near: Params) -> Likelihood:
    """The same model, with a log prior that is a density of `theta`. Angles get the turn centred on `near`."""
    likelihood = jax.tree.map(
        lambda node: _InScale(node) if isinstance(node, NormalInverseGamma) else node,
        likelihood,
        is_leaf=lambda node: isinstance(node, Family | NormalInverseGamma),
    )
    space = likelihood.space
    constraints = dict(space.constraints)
    for name in angles(likelihood):
        middle = near.get(name, constraints[name].center)
        constraints[name] = _OneTurn(constraints[name].shape, middle - np.pi, middle + np.pi)
    joint: Any = _Jacobian(constraints, space.joint_prior, tuple(space.free))
    return replace(likelihood, space=replace(space, constraints=constraints, joint_prior=joint))


def angles(likelihood: Likelihood) -> list[str]:
    """The parameters that go all the way round a circle."""
    return [name for name, c, _ in likelihood.space.blocks() if isinstance(c, Angle) and not c.logarithmic().any()]


def coverage(likelihood: Likelihood) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates that have no prior, and those that have only a user's `log_prior`, which may be improper."""
    space = likelihood.space
    declared, written = set(space.with_prior), set()
    parts = [p for p in jax.tree.leaves(likelihood, lambda node: isinstance(node, Part)) if isinstance(p, Part)]
    for prefix, own in [("", likelihood), *((part.prefix, part.likelihood) for part in parts)]:
        declared |= {prefix + slot for slot in own.space.with_prior}
        if traced := getattr(own, "joint_prior", None):
            reads = zip(sorted(own.space.names), traced.reads(), strict=True)
            written |= {prefix + slot for slot, is_read in reads if is_read}
    has_prior = space.mask(declared)
    for name, constraint, at in space.blocks():
        if isinstance(prior := space.priors.get(name), CoefficientPrior):
            is_slope = np.arange(constraint.shape[-1]) >= prior.layout.first_slope
            has = np.where(is_slope, prior.on_slopes is not None, prior.on_intercept is not None)
            has_prior[at] = np.broadcast_to(has, constraint.shape).ravel()
    return ~has_prior & ~space.mask(written), ~has_prior & space.mask(written)


def names_of(space: Space, coordinates: np.ndarray) -> list[str]:
    return [name for name, _, at in space.blocks() if coordinates[at].any()]


def log_prior_mass(likelihood: Likelihood) -> float:
    """Of the priors within their parameters' ranges, as of a normal on a scale. NaN if it is infinite or unknown."""
    space = likelihood.space
    has_diagonal = space.joint_prior and any(isinstance(c, DiagonalRoot) for _, c, _ in space.blocks())
    if coverage(likelihood)[0].any() or has_diagonal:
        return np.nan
    family = getattr(likelihood, "family", None)
    ends = family.end_points(0.0, 1.0) if family else {}  # whose range is the data's doing
    return sum(_log_mass(prior, space.constraints[name]) for name, prior in space.priors.items() if name not in ends)


def _log_mass(prior: Any, constraint: Any) -> float:
    if isinstance(prior, CoefficientPrior):
        pairs = [(prior.on_intercept, constraint.intercept), (prior.on_slopes, constraint.slopes)]
        return sum(_log_mass(own, part) for own, part in pairs if own)
    natural = {Simplex: Dirichlet, CovarianceRoot: InverseWishart, Angle: VonMises, Listed: object}
    if any(isinstance(constraint, values) and isinstance(prior, kind) for values, kind in natural.items()):
        return 0.0
    if not isinstance(prior, Family) or isinstance(prior, Dirichlet):
        return np.nan
    if isinstance(constraint, Ordered):
        is_alike = not prior.is_vector and not prior.batch_shape()
        return -math.prod(constraint.shape[:-1]) * math.lgamma(constraint.shape[-1] + 1) if is_alike else np.nan
    if not isinstance(constraint, Bounded):
        return np.nan
    is_turn = isinstance(constraint, Angle) and not constraint.logarithmic().any()
    (low, high), (least, most) = (-np.pi, np.pi) if is_turn else constraint.bounds, prior.span()
    if np.all(low <= least) and np.all(most <= high):
        return 0.0
    if prior.is_vector:
        return np.nan
    return float(np.log(np.broadcast_to(prior.cdf(high) - prior.cdf(low), constraint.shape)).sum())
