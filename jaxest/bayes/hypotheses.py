"""The exact posterior when every parameter has a `Choice` prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxest.bayes.points import Points, listed_names
from jaxest.bayes.target import log_densities
from jaxest.errors import DataError
from jaxest.estimation.direct_starts import each_listed
from jaxest.estimation.problem import Problem
from jaxest.estimation.race import objective_of
from jaxest.estimation.scalars import public_values_of_each
from jaxest.families.choice import Choice
from jaxest.numerics.trees import Params, take


@dataclass(frozen=True)
class Hypotheses(Points):
    @classmethod
    def of(cls, problem: Problem) -> "Hypotheses":
        binding, likelihood = problem.binding, problem.binding.likelihood
        thetas = each_listed(np.zeros(likelihood.space.size), likelihood.space.n_listed())
        rows = binding.data.merge_repeats() if binding.discrete else binding.data
        logs = log_densities(objective_of(likelihood, rows), thetas)
        if not np.isfinite(evidence := np.logaddexp.reduce(logs)):
            raise DataError("The data are impossible under every value that the Choice prior lists.")
        values = public_values_of_each(likelihood, thetas)
        # A hypothesis too unlikely for float64 stays in the list.
        weights = np.exp(logs - evidence).clip(np.finfo(float).tiny * np.isfinite(logs))
        return cls({name: values[name] for name in likelihood.space.free}, weights, listed_names(likelihood), evidence)

    def stated(self) -> dict[str, Any]:
        return super().stated() | {"kind": "hypotheses"}

    @property
    def exact(self) -> Any:
        marginals = {name: Choice(values, self.weights) for name, values in self.values.items()}
        return marginals if len(marginals) > 1 else marginals.popitem()[1]

    @property
    def mode(self) -> Params:
        return take(self.values, self.shares.argmax())
