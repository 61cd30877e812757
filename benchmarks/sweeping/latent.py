"""Mixtures, latent classes and a hidden Markov model.

jaxest runs its default search. A peer's EM stops when a step gains less than `GAIN` in all, from `starts(rows)` starts.
iminuit has as many starts, scattered about a guess near the truth.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sweeping import logliks
from sweeping import regression_data as draw
from sweeping.case import Answer, Case, Job, Side, fitting
from sweeping.libraries import hmmlearn, jx, jx_sklearn, sk_mixture, stepmix
from sweeping.minuit import climb, minuit_answer

GAIN = 1e-3
SLACK = 0.1  # EM stops further from its optimum than its last step is long
MAX_ITER = 2000
STATES = 3


def starts(rows: int) -> int:
    """Small samples have more lesser maxima."""
    return 10 if rows < 3000 else 3 if rows < 300_000 else 1


def clusters(d: int, k: int, full: bool = True) -> Callable[[np.random.Generator, int], np.ndarray]:
    """Clusters that touch, of unequal sizes and shapes. They are the same at every number of rows."""

    def rows(rng: np.random.Generator, n: int) -> np.ndarray:
        truth, x = np.random.default_rng([d, k]), rng.standard_normal((n, d))
        labels = rng.choice(k, n, p=truth.dirichlet(np.full(k, 20)))
        for j in range(k):
            shape = np.diag(truth.uniform(0.6, 1.3, d)) + full * truth.normal(0, 0.4 / d**0.5, (d, d))
            x[labels == j] = x[labels == j] @ shape + truth.normal(0, 4.5 / d**0.5, d)
        return x

    return rows


def two_lines(rng: np.random.Generator, n: int) -> dict:
    data = draw.arrays(draw.linear, 2)(rng, n)
    return data | {"y": np.where(rng.random(n) < 0.4, 3.5 - data["y"], data["y"])}


def two_lifetimes(rng: np.random.Generator, n: int) -> np.ndarray:
    return np.where(rng.random(n) < 0.4, rng.weibull(1.5, n), 4 * rng.weibull(4, n))


def answers(rng: np.random.Generator, n: int) -> np.ndarray:
    """Eleven items of three levels, from three classes."""
    cumulative = (0.85 * np.random.default_rng(0).dirichlet(np.full(3, 0.6), (11, 3)) + 0.05).cumsum(axis=-1)
    classes = rng.choice(3, n, p=[0.45, 0.33, 0.22])
    return np.column_stack([(rng.random((n, 1)) > item[classes, :2]).sum(axis=1) for item in cumulative])


def series(rng: np.random.Generator, n: int) -> np.ndarray:
    """One sequence of three columns, whose state changes about every twelve steps."""
    states = np.cumsum((rng.random(n) < 0.08) * rng.integers(1, STATES, n)) % STATES
    return rng.normal(2 * np.eye(STATES)[states], 1)


def gaussian_mixture(library: Any, k: int, x: np.ndarray, structure: str = "full", gain: float = GAIN) -> Any:
    settings = {"tol": gain / len(x), "n_init": starts(len(x)) if k > 1 else 1, "max_iter": MAX_ITER}
    return library.GaussianMixture(k, covariance_type=structure, random_state=0, **settings).fit(x)


def by_estimator(library: Any, k: int, structure: str = "full") -> Side:
    def side(x: np.ndarray) -> Job:
        return Job(lambda: gaussian_mixture(library, k, x, structure), lambda fitted: Answer(fitted.score(x) * len(x)))

    return side


def by_stepmix(x: np.ndarray) -> Job:
    settings = {"abs_tol": GAIN / len(x), "n_init": starts(len(x)), "max_iter": MAX_ITER, "random_state": 0}
    model = stepmix.StepMix(3, measurement="categorical", verbose=0, progress_bar=0, **settings)
    return Job(lambda: model.fit(x), lambda fitted: Answer(fitted.score(x) * len(x)))


def by_restarted_minuit(make_loglik: Callable, guess: list[float], positive: Sequence[int]) -> Side:
    def side(data: Any) -> Job:
        count = starts(len(data["y"] if isinstance(data, dict) else data))
        scattered = guess * np.random.default_rng(0).lognormal(0, 0.2, (count, len(guess)))

        def call() -> Any:
            loglik = make_loglik(data)
            searches = [climb(lambda p: loglik(*p), start, positive) for start in scattered]
            return min(searches, key=lambda search: search.fval).hesse()

        return Job(call, minuit_answer)

    return side


def gaussian_hmm(x: np.ndarray) -> Any:
    """Its own prior on the covariances is turned off."""
    settings = {"tol": GAIN, "n_iter": MAX_ITER, "implementation": "scaling", "covars_prior": 0}
    each = [hmmlearn.GaussianHMM(STATES, "full", random_state=i, **settings).fit(x) for i in range(starts(len(x)))]
    return max(each, key=lambda fitted: fitted.monitor_.history[-1])


def hmm_model() -> Any:
    return jx.HMM(jx.MultivariateNormal(), STATES)


def latent(name: str, rows: Callable, model: Callable, peer: str, side: Side) -> Case:
    return Case(f"latent: {name}", rows, fitting(model, errors=peer == "iminuit"), {peer: side}, slack=SLACK)


CASES = [
    latent(
        "Gaussian x 6, k = 3",
        clusters(6, 3),
        lambda: jx.Mixture(jx.MultivariateNormal(), 3),
        "scikit-learn",
        by_estimator(sk_mixture, 3),
    ),
    latent(
        "diagonal Gaussian x 12, k = 6",
        clusters(12, 6, full=False),
        lambda: jx.Mixture(jx.MultivariateNormal(structure="diag"), 6),
        "scikit-learn",
        by_estimator(sk_mixture, 6, "diag"),
    ),
    latent(
        "Poisson, k = 4",
        lambda rng, n: rng.poisson(rng.choice([1.5, 8, 20, 42], n)),
        lambda: jx.Mixture(jx.Poisson(), 4),
        "iminuit",
        by_restarted_minuit(logliks.poisson_mixture, [2, 10, 24, 36, 0, 0, 0], range(4)),
    ),
    latent(
        "Weibull, k = 2",
        two_lifetimes,
        lambda: jx.Mixture(jx.Weibull(), 2),
        "iminuit",
        by_restarted_minuit(logliks.weibull_mixture, [0, 1.2, 1.2, 3, 3.5], range(1, 5)),
    ),
    latent(
        "regressions x 2, k = 2",
        two_lines,
        lambda: jx.Mixture(jx.Normal(jx.Linear(["x"])), 2),
        "iminuit",
        by_restarted_minuit(logliks.regression_mixture, [0, 1, 1, 0, 0, 0, 3, 0, 0], (1, 2)),
    ),
    latent(
        "classes x 11, k = 3", answers, lambda: jx.Mixture(jx.Independent(jx.Categorical()), 3), "stepmix", by_stepmix
    ),
    latent(
        "HMM x 3, k = 3",
        series,
        hmm_model,
        "hmmlearn",
        lambda x: Job(lambda: gaussian_hmm(x), lambda fitted: Answer(fitted.score(x))),
    ),
    Case(
        "sklearn: GaussianMixture.fit x 3, k = 5",
        clusters(3, 5),
        by_estimator(jx_sklearn, 5),
        {"scikit-learn": by_estimator(sk_mixture, 5)},
        slack=SLACK,
    ),
]
