"""A posterior as weighted points: a grid's, a list of hypotheses, or draws."""

from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Self, cast

import numpy as np

from jaxest.bayes.belief import Belief, Checks
from jaxest.bayes.predictive import log_mean_density
from jaxest.bayes.priors import angles
from jaxest.estimation.problem import Problem
from jaxest.estimation.scalars import public_values_of_each
from jaxest.families.von_mises import wrap
from jaxest.latent.alignment import align
from jaxest.latent.base import Latent
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.trees import Params, concatenate, take

ALIGNED_AT_ONCE = 4096


@dataclass(frozen=True)
class Points(Belief):
    values: Params  # along a first axis
    weights: np.ndarray | None = None  # which sum to 1; None for draws, which are kept in their order
    listed: tuple[str, ...] = ()  # the parameters that take only some values
    log_evidence: float | None = None
    checks: Checks = field(default_factory=Checks)

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def stated(self) -> dict[str, Any]:
        own = {"kind": "points", "values": self.values, "weights": self.weights, "listed": self.listed}
        return own | {"log_evidence": self.log_evidence, "checks": asdict(self.checks)}

    @classmethod
    def from_stated(cls, stated: dict[str, Any]) -> Self:
        checks = Checks(**stated["checks"])
        return cls(stated["values"], stated["weights"], stated["listed"], stated["log_evidence"], checks)

    @property
    def shares(self) -> np.ndarray:
        return np.full(len(self), 1 / len(self)) if self.weights is None else self.weights

    def moments(self) -> tuple[Params, Params]:
        average = partial(np.average, axis=0, weights=self.weights)
        mean = {name: average(values) for name, values in self.values.items()}
        return mean, {name: np.sqrt(average((values - mean[name]) ** 2)) for name, values in self.values.items()}

    def quantile(self, q: float) -> Params:
        def of(name: str, values: np.ndarray) -> np.ndarray:
            if name in self.listed:
                return np.quantile(values, q, axis=0, weights=self.shares, method="inverted_cdf")
            if self.weights is None:
                return np.quantile(values, q, axis=0)
            return np.apply_along_axis(_smooth_quantile, 0, values, self.weights, q)

        return {name: of(name, values) for name, values in self.values.items()}

    def draw(self, n: int, rng: np.random.Generator) -> Params:
        return take(self.values, rng.choice(len(self), n, p=self.weights))

    def chains(self, n: int, rng: np.random.Generator) -> Params:
        return take(self.values, slice(n)) if self.weights is None else self.draw(n, rng)

    def log_predictive(self, likelihood: Likelihood, columns: Any) -> np.ndarray:
        return log_mean_density(likelihood, self.values, self.shares, columns)


def values_of(problem: Problem, likelihood: Likelihood, thetas: np.ndarray, reference: np.ndarray) -> Params:
    """The free parameters at each point: in the labelling of `reference`, and with angles on its turn."""
    values = public_values_of_each(likelihood, np.vstack([reference, thetas]))
    standard, values = take(values, 0), take(values, slice(1, None))
    if likelihood.latent:
        blocks = [take(values, slice(i, i + ALIGNED_AT_ONCE)) for i in range(0, len(thetas), ALIGNED_AT_ONCE)]
        values = concatenate([align(cast(Latent, likelihood), b, standard, problem.binding.data) for b in blocks])
    for name in angles(problem.binding.likelihood):
        values[name] = standard[name] + wrap(values[name] - standard[name])
    return {name: values[name] for name in likelihood.space.free}


def listed_names(likelihood: Likelihood) -> tuple[str, ...]:
    return tuple(name for name, constraint, _ in likelihood.space.blocks() if constraint.n_listed)


def _smooth_quantile(values: np.ndarray, weights: np.ndarray, q: float) -> np.ndarray:
    """Each point stands for the mass on both sides of it."""
    distinct, which = np.unique(values, return_inverse=True)
    masses = np.bincount(which, weights)
    return np.asarray(np.interp(q, masses.cumsum() - masses / 2, distinct))
