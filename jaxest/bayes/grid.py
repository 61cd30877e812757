"""The posterior of up to three parameters, by summing over a lattice whose range is found by trial.

The lattice is of rank 1: no two points share a value of any coordinate, so quantiles are as fine as means.
It is laid along the peak's own axes, and widens away from the peak to reach long tails.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from jaxest.bayes.belief import Checks
from jaxest.bayes.laplace import log_evidence
from jaxest.bayes.peaks import Peaks
from jaxest.bayes.points import Points, listed_names, values_of
from jaxest.bayes.scatter import upper_root
from jaxest.bayes.target import Target, log_densities, on_statistics
from jaxest.errors import ModelError
from jaxest.estimation.problem import Problem
from jaxest.estimation.scalars import public_values_of_each
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.trees import take

MOST_PARAMETERS = 3
# Each lattice of 2^m points has the even points of the next. These spread them well at every size used.
GENERATORS = {1: (1,), 2: (1, 503957), 3: (1, 296439, 423881)}
FIRST_POINTS, FOR_QUANTILES = {1: 2**12, 2: 2**12, 3: 2**14}, {1: 2**12, 2: 2**15, 3: 2**17}
MOST_POINTS, TRIAL_POINTS = 2**19, 2**11
CHEAP, AFFORDABLE = 2e8, 2e9  # points times rows, up to which a lattice is refined: for quantiles, and for moments
NEGLIGIBLE = 25.0  # below the highest log-density
BULK = 1.5  # standard deviations within which the spacing is even
MOST_TRIALS = 12
ACCURATE, TRUSTED = 1e-5, 1e-2  # changes on halving the lattice, in standard deviations or in log evidence


@dataclass(frozen=True)
class _Lattice:
    target: Target
    center: np.ndarray
    root: np.ndarray
    bulk: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def at(self, index: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For these of `n` points, under each hypothesis: their places in the box, `theta`, and the log-density."""
        hypotheses = self.target.hypotheses
        shares = (np.outer(index, GENERATORS[len(self.low)]) % n / n + 0.5 / MOST_POINTS) % 1
        u = self.low + (self.high - self.low) * shares
        thetas = x = self.center + (self.bulk * np.sinh(u / self.bulk)) @ self.root.T
        if hypotheses is not None:
            thetas, u = hypotheses.repeat(len(x), axis=0), np.tile(u, (len(hypotheses), 1))
            thetas[:, self.target.continuous] = np.tile(x, (len(hypotheses), 1))
        logs = log_densities(self.target.objective, thetas) + np.log(np.cosh(u / self.bulk)).sum(axis=1)
        return u, thetas, np.where(_is_in_order(self.target.objective.likelihood, thetas), logs, -np.inf)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.high - self.low).sum() + np.linalg.slogdet(self.root)[1])

    def fitted(self) -> tuple["_Lattice", bool]:
        """With a box that just holds the mass, and whether one was found."""
        lattice = self
        for _ in range(MOST_TRIALS):
            u, _, logs = lattice.at(np.arange(TRIAL_POINTS), TRIAL_POINTS)
            held, margin = u[logs >= logs.max() - NEGLIGIBLE], (lattice.high - lattice.low) / 16
            low, high = held.min(axis=0) - margin, held.max(axis=0) + margin
            if (low >= lattice.low).all() and (high <= lattice.high).all():
                return replace(lattice, low=low, high=high), True
            wider = lattice.low - 4 * margin * (low < lattice.low), lattice.high + 4 * margin * (high > lattice.high)
            lattice = replace(lattice, low=wider[0], high=wider[1])
        return lattice, False


def refuse_if_too_many(likelihood: Likelihood) -> None:
    if (size := int(np.sum(likelihood.space.n_listed() == 0))) > MOST_PARAMETERS:
        raise ModelError(f"A grid takes up to {MOST_PARAMETERS} parameters; this model has {size}. Use method='nuts'.")


def grid(problem: Problem, peaks: Peaks) -> Points:
    target = Target.of(on_statistics(peaks))
    likelihood, own = peaks.objective.likelihood, list(target.continuous)
    lattice, is_closed = _around(target, peaks).fitted()
    n = FIRST_POINTS[len(own)]
    cost = peaks.objective.n_rows if target.objective is peaks.objective else 1
    _, thetas, logs = lattice.at(np.arange(n // 2), n // 2)
    while True:
        before, (_, between, more) = _moments(thetas[:, own], logs), lattice.at(np.arange(1, n, 2), n)
        thetas, logs = np.vstack([thetas, between]), np.r_[logs, more]
        after = _moments(thetas[:, own], logs)
        change = max(abs(after[0] - before[0]), np.max(np.abs(after[1] - before[1]) / (after[1][1] + 1e-300)))
        is_fine = change < ACCURATE and (n >= FOR_QUANTILES[len(own)] or 2 * len(logs) * cost > CHEAP)
        if is_fine or 2 * len(logs) > MOST_POINTS or 2 * len(logs) * cost > AFFORDABLE:
            break
        n *= 2
    total, kept = np.logaddexp.reduce(logs), logs > logs.max() - 2 * NEGLIGIBLE
    values = values_of(problem, likelihood, thetas[kept], thetas[logs.argmax()])
    evidence = log_evidence(problem, total + lattice.log_volume - np.log(n))
    checks = _checks(len(logs), change, is_closed)
    return Points(values, np.exp(logs[kept] - total), listed_names(likelihood), evidence, checks)


def _around(target: Target, peaks: Peaks) -> _Lattice:
    own, likelihood = list(target.continuous), peaks.objective.likelihood
    thetas = peaks.thetas
    root = np.eye(len(own)) if peaks.root is None else peaks.root[own]
    if not _is_in_order(likelihood, thetas).all():
        ordered = public_values_of_each(likelihood, thetas)
        thetas = np.array([likelihood.space.guess(take(ordered, i)) for i in range(len(thetas))])
        root = np.diag(np.full(len(own), peaks.errors.mean()))
    root = upper_root(root.T).T
    others = np.linalg.solve(root, (thetas - thetas[0])[:, own].T)
    bulk = np.maximum(BULK, np.abs(others).max(axis=1))
    return _Lattice(target, thetas[0, own], root, bulk, others.min(axis=1) - 4 * BULK, others.max(axis=1) + 4 * BULK)


def _is_in_order(likelihood: Likelihood, thetas: np.ndarray) -> np.ndarray:
    """Exchangeable components are summed over one labelling."""
    if not getattr(likelihood, "exchangeable", False):
        return np.ones(len(thetas), bool)
    unsorted = replace(likelihood, exchangeable=False)  # type: ignore[type-var]
    ours, theirs = (public_values_of_each(cast(Likelihood, model), thetas) for model in (likelihood, unsorted))
    return np.all([np.isclose(ours[n], theirs[n], 1e-12, 0).reshape(len(thetas), -1).all(axis=1) for n in ours], axis=0)


def _moments(xs: np.ndarray, logs: np.ndarray) -> tuple[float, np.ndarray]:
    """The log of the mean density, and the coordinates' means and standard deviations."""
    weights = np.exp(logs - (total := np.logaddexp.reduce(logs)))
    mean = weights @ xs
    return total - np.log(len(logs)), np.array([mean, np.sqrt(weights @ (xs - mean) ** 2)])


def _checks(n: int, change: float, is_closed: bool) -> Checks:
    if is_closed and change < TRUSTED:
        return Checks("ok", f"Summed over {n:,} points; half as many change the moments by {change:.0e} of an sd.")
    fault = f"halving its {n:,} points changes the moments by {change:.2g} of an sd" if is_closed else "it has no end"
    return Checks("unreliable", f"The grid does not resolve the posterior: {fault}. Use method='nuts'.")
