"""One scalar's density under a prior, or under an exact posterior."""

from typing import Any

import numpy as np

from jaxest.families.family import Family
from jaxest.models.coefficients import CoefficientPrior
from jaxest.models.space import Space
from jaxest.plots.empirical import smooth_density

DRAWS = 100_000


def prior_density(space: Space, name: str, entry: tuple[int, ...], x: np.ndarray) -> np.ndarray | None:
    """None if the prior is flat, or is known only as a term in a user's `log_prior`."""
    prior: Any = space.priors.get(name)
    shape, bounds = space.constraints[name].shape, bounds_of(space, name, entry)
    if isinstance(prior, CoefficientPrior):
        first = int(prior.layout.first_slope)
        if entry[-1] < first:
            prior, shape, entry = prior.on_intercept, shape[:-1], entry[:-1]
        else:
            prior, shape, entry = prior.on_slopes, (*shape[:-1], shape[-1] - first), (*entry[:-1], entry[-1] - first)
    if is_entrywise(prior):
        mass = np.diff(_of_entry(prior.cdf, np.array(bounds), shape, entry))  # as of a normal prior on a scale
        return np.exp(_of_entry(prior.log_prob, x, shape, entry)) / mass
    n = DRAWS // max(int(np.prod(shape)) // 10, 1)
    if hasattr(prior, "sample"):
        draws = prior.sample(n, seed=0)
    elif name in space.with_prior and hasattr(space.joint_prior, "sample"):
        joint: Any = space.joint_prior
        every = joint.sample(n, seed=0)
        draws = every[name] if name in every else np.sqrt(every["variance"])
    else:
        return None
    each = np.broadcast_to(np.moveaxis(draws, 0, -1), (*shape, n))[entry]
    return smooth_density(each[np.isfinite(each)], x, bounds, n)


def is_entrywise(distribution: Any) -> bool:
    return isinstance(distribution, Family) and not distribution.is_vector


def bounds_of(space: Space, name: str, entry: tuple[int, ...]) -> tuple[float, float]:
    constraint = space.constraints[name]
    low, high = (float(np.broadcast_to(bound, constraint.shape)[entry]) for bound in constraint.bounds)
    return low, high


def _of_entry(function: Any, x: np.ndarray, shape: tuple[int, ...], entry: tuple[int, ...]) -> np.ndarray:
    values: Any = np.broadcast_to(function(x.reshape(-1, *[1] * len(shape))), (len(x), *shape))
    return values[:, *entry]
