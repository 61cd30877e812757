"""From a model and its data to a belief, by the method asked for."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxest.bayes.belief import Belief
from jaxest.bayes.conjugacy import exact_posterior
from jaxest.bayes.grid import grid, refuse_if_too_many
from jaxest.bayes.laplace import laplace
from jaxest.bayes.peaks import find_peaks
from jaxest.bayes.priors import coverage, names_of
from jaxest.bayes.propriety import improper, refuse_flat_components, refuse_if_improper
from jaxest.bayes.sampling import Plan, sample
from jaxest.data.in_place import in_place_if_large
from jaxest.data.placement import Placement
from jaxest.errors import DataError, ModelError
from jaxest.estimation.fitting import pose
from jaxest.estimation.problem import Problem
from jaxest.estimation.settings import Options
from jaxest.models.likelihood import Estimable
from jaxest.solvers.progress import Progress

METHODS = {"exact": "exact", "grid": "a grid", "laplace": "Laplace's approximation", "nuts": "NUTS"}
MOST_ENTRIES = 250_000_000  # in all the draws


@dataclass(frozen=True)
class Inquiry:
    """What was asked of `fit_posterior`, apart from the data."""

    model: Estimable
    method: str
    plan: Plan
    options: Options
    progress: bool | str
    place: Placement

    def pose(self, data: Any, counts: Any) -> Problem:
        with self.place.in_use():
            problem = self._pose(data, counts)
            return replace(problem, binding=replace(problem.binding, data=in_place_if_large(problem.binding.data)))

    def _pose(self, data: Any, counts: Any) -> Problem:
        use_priors = getattr(self.model, "has_prior", False)
        try:
            return pose(self.model, data, counts, None, self.options, use_priors=use_priors)
        except DataError as refusal:  # perhaps only of data that have no maximum, which a prior can make up for
            problem = replace(pose(self.model, data, counts, None, None, use_priors=use_priors), options=self.options)
            likelihood = problem.binding.likelihood
            if names := names_of(likelihood.space, coverage(likelihood)[0]):
                raise improper(problem, names, f"the data cannot pin it down ({refusal})") from None
            return problem

    def answer(self, problem: Problem) -> tuple[str, Belief]:
        """The method that was used, and its result."""
        with self.place.in_use():
            return self._answer(problem)

    def _answer(self, problem: Problem) -> tuple[str, Belief]:
        likelihood, n_draws = problem.binding.likelihood, self.plan.chains * self.plan.draws
        space = likelihood.space
        if space.size == 0:
            raise ModelError(f"{self.model} has nothing to estimate. For its log-likelihood, use jx.log_likelihood.")
        if (entries := n_draws * sum(math.prod(c.shape) for _, c, _ in space.blocks())) > MOST_ENTRIES:
            raise ModelError(f"The draws would take {8e-9 * entries:,.1f} GB, and the limit is 2 GB. Ask for fewer.")
        if self.method == "grid":
            refuse_if_too_many(likelihood)
        # Where there is an exact posterior, it is also the surest test of whether flat priors will do.
        wants_exact = self.method in ("auto", "exact") or space.n_listed().all()
        exact = exact_posterior(problem) if wants_exact or coverage(likelihood)[0].any() else None
        if exact is not None and wants_exact:
            return "exact", exact
        if self.method == "exact":
            raise ModelError(f"{self.model} has no conjugate prior, so no exact posterior. Use method='auto'.")
        refuse_flat_components(problem)
        rng = np.random.default_rng(self.options.seed)
        with Progress(self.progress) as bar:
            peaks = find_peaks(problem, bar)
        if exact is None:
            refuse_if_improper(problem, peaks)
        if self.method == "grid":
            return "grid", grid(problem, peaks)
        if self.method == "laplace":
            return "laplace", laplace(problem, peaks, n_draws, rng)
        with Progress(self.progress, "draws") as bar:
            return "nuts", sample(problem, peaks, self.plan, rng, bar)
