"""Which models have an exact posterior, and that posterior."""

from typing import Any

import numpy as np

from jaxest.bayes.belief import Belief
from jaxest.bayes.exact_counts import counts_prior
from jaxest.bayes.exact_normal import KnownSpread, NormalPosterior, UnknownSpread
from jaxest.bayes.hypotheses import Hypotheses
from jaxest.bayes.priors import coverage
from jaxest.bayes.propriety import improper
from jaxest.bayes.scatter import Scatter
from jaxest.estimation.problem import Problem
from jaxest.families.inverse_wishart import InverseWishart
from jaxest.families.likelihood import SummedFamilyLikelihood
from jaxest.families.multivariate_normal import MultivariateNormal
from jaxest.families.normal import Normal
from jaxest.families.regression import RegressionLikelihood
from jaxest.models.coefficients import CoefficientPrior
from jaxest.models.likelihood import Binding
from jaxest.models.space import Space


def exact_posterior(problem: Problem) -> Belief | None:
    binding = problem.binding
    if binding.likelihood.space.n_listed().any():
        return Hypotheses.of(problem) if binding.likelihood.space.n_listed().all() else None
    if (normal := normal_prior(binding)) is None:
        return (counts := counts_prior(binding)) and counts.updated(binding.data)
    posterior = normal.updated(binding.data)
    if posterior and (names := posterior.undetermined()):
        raise improper(problem, names, "the rows are too few, or collinear, or are fitted exactly")
    return posterior


def normal_prior(binding: Binding) -> NormalPosterior | None:
    """The belief before any row."""
    model: Any = binding.likelihood
    space, is_regressed = model.space, type(model) is RegressionLikelihood
    if is_regressed:
        links = {slot: regressor.link for slot, regressor in model.regressors.items()}
        is_normal = type(model.family) is Normal and links == {"loc": "identity"}
    else:
        is_normal = type(model) is SummedFamilyLikelihood and type(model.family) in (Normal, MultivariateNormal)
    if not is_normal:
        return None
    slot, d, loc = model.family.slots[1], model.center.size, space.fixed.get("loc")
    shape = None if "loc" in space.fixed else space.constraints["loc"].shape
    has_intercept = bool(space.constraints["loc"].first_slope) if is_regressed else loc is None
    is_proper = not coverage(model)[0].any()
    scatter = Scatter.empty(binding.data, has_intercept, loc)
    if slot in space.fixed:
        cov = space.fixed[slot] if slot == "cov" else np.atleast_2d(space.fixed[slot] ** 2)
        on_loc = _independent_prior(space)
        return on_loc and KnownSpread(scatter, d, shape, *on_loc, is_proper, cov)
    prior = _scaled_prior(space, slot, len(scatter.shift) - d, d) if getattr(model.family, "is_full", True) else None
    return prior and UnknownSpread(scatter, d, shape, *prior[:2], is_proper, slot, *prior[2:], is_regressed)


def _independent_prior(space: Space) -> tuple[np.ndarray, np.ndarray] | None:
    """Normal or flat priors on `loc`, as rows and targets with unit noise."""
    prior, size = space.priors.get("loc"), space.size
    first = prior.layout.first_slope if isinstance(prior, CoefficientPrior) else 0
    parts = (prior.on_intercept, prior.on_slopes) if isinstance(prior, CoefficientPrior) else (None, prior)
    rows, targets = [np.zeros((0, size))], [np.zeros(0)]
    for part, picks in zip(parts, np.split(np.eye(size), [first]), strict=True):
        if type(part) is Normal:
            whiten = np.diag(np.broadcast_to(1 / part.fixed["scale"], len(picks)))
        elif type(part) is MultivariateNormal:
            whiten = np.linalg.inv(np.linalg.cholesky(part.fixed["cov"]))
        elif part is None:
            continue
        else:
            return None
        rows.append(whiten @ picks)
        targets.append(whiten @ np.broadcast_to(part.fixed["loc"], len(picks)))
    return np.vstack(rows), np.concatenate(targets)


def _scaled_prior(space: Space, slot: str, p: int, d: int) -> tuple[np.ndarray, np.ndarray, float, np.ndarray] | None:
    """Rows and targets whose noise is the data's own, and the inverse Wishart's `df` and a root of its scale."""
    joint: Any = space.joint_prior
    if joint:
        (df, scale), rows = joint.wishart(), np.sqrt(joint.count) * np.eye(p)
        return rows, rows @ np.broadcast_to(joint.loc, (p, d)), float(df), np.linalg.cholesky(scale).T
    flat, prior = (np.zeros((0, p)), np.zeros((0, d))), space.priors.get(slot)
    if "loc" in space.priors or not isinstance(prior, InverseWishart | None):
        return None
    if prior is None:  # these degrees of freedom are flat in the slot as it is declared
        return *flat, -1.0 if slot == "scale" else -1.0 - d, np.zeros((d, d))
    return *flat, float(prior.df), np.linalg.cholesky(prior.scale).T
