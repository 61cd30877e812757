"""The normal distribution in `theta` that matches the posterior's peak, and a check of it by importance sampling."""

import math

import numpy as np

from jaxest.bayes.belief import Checks
from jaxest.bayes.peaks import Peaks, log_mass
from jaxest.bayes.points import Points, values_of
from jaxest.bayes.priors import log_prior_mass
from jaxest.bayes.target import log_densities, on_statistics
from jaxest.errors import ModelError
from jaxest.estimation.problem import Problem
from jaxest.estimation.summarised import SummarisedObjective
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.trees import power_of_two

POINTS = 2**14  # at least, for means and intervals
MOST_ENTRIES = 2**24  # of those points
# Each point of the check reads all the rows, so many rows get fewer: the less there is to find, too.
FEWEST_CHECKED, MOST_CHECKED, ROWS_READ = 64, 2048, 2**22
LEAST_EFFICIENCY = 0.5


def laplace(problem: Problem, peaks: Peaks, n_draws: int, rng: np.random.Generator) -> Points:
    likelihood, verdict = peaks.objective.likelihood, peaks.verdict
    if likelihood.space.n_listed().any():
        raise ModelError("Laplace's approximation needs continuous parameters. With a Choice prior, use 'nuts'.")
    if peaks.root is None:
        raise ModelError(
            "Laplace's approximation needs a regular peak, with up to 1,000 parameters, and none was found. "
            "Use method='nuts'."
        )
    thetas = verdict.theta + _balanced_normals(n_draws, len(peaks.root), rng) @ peaks.root.T
    efficiency = _efficiency(peaks, peaks.root)
    evidence = log_evidence(problem, log_mass(verdict))
    values = values_of(problem, likelihood, thetas, verdict.theta)
    return Points(values, None, (), evidence, _checks(efficiency, len(peaks.thetas)))


def log_evidence(problem: Problem, of_one_labelling: float) -> float | None:
    likelihood = problem.binding.likelihood
    evidence = of_one_labelling + log_labellings(likelihood) - log_prior_mass(likelihood)
    return None if np.isnan(evidence) else float(evidence)


def log_labellings(likelihood: Likelihood) -> float:
    return math.lgamma(likelihood.k + 1) if getattr(likelihood, "exchangeable", False) else 0.0  # type: ignore[attr-defined]


def _balanced_normals(n_draws: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """With a mean of exactly 0 and a covariance of exactly 1. The first half are as good as independent."""
    half = rng.normal(size=(max(n_draws, 4 * size, min(POINTS, MOST_ENTRIES // size)), size))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half])


def _efficiency(peaks: Peaks, root: np.ndarray) -> float:
    """The points are spread evenly, since from random ones the verdict would hang on the luck of the farthest."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    objective = on_statistics(peaks)
    affordable = np.inf if isinstance(objective, SummarisedObjective) else ROWS_READ / objective.n_rows
    count = power_of_two(min(max(affordable, FEWEST_CHECKED, 4 * len(root)), MOST_CHECKED))
    z = ndtri((np.floor(count * qmc.Sobol(len(root), rng=0).random(count)) + 0.5) / count)
    logs = log_densities(objective, peaks.thetas[0] + z @ root.T) + 0.5 * np.sum(z**2, axis=1)
    ratios = np.exp(logs - logs.max())
    return float(ratios.mean() ** 2 / np.mean(ratios**2))


def _checks(efficiency: float, n_peaks: int) -> Checks:
    found = f"importance sampling from it has an efficiency of {efficiency:.0%}"
    if n_peaks == 1 and efficiency >= LEAST_EFFICIENCY:
        return Checks("ok", f"The normal approximation holds: {found}.", efficiency=efficiency)
    fault = f"the posterior has {n_peaks} separate peaks" if n_peaks > 1 else found
    return Checks("unreliable", f"The normal approximation is poor: {fault}. Use method='nuts'.", efficiency=efficiency)
