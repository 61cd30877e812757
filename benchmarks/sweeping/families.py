"""Every family and wrapper without covariates, and a custom `Model`.

Where scipy's `fit` is a Nelder-Mead search, iminuit is several times quicker and is the only peer.
"""

from collections.abc import Callable

import numpy as np

from sweeping import logliks
from sweeping.case import Answer, Case, Job, Side, fitting
from sweeping.libraries import jnp, jx, stats
from sweeping.minuit import by_minuit

PROBS = np.array([0.1, 0.25, 0.05, 0.3, 0.18, 0.12])
TRIALS = 14


def estimates(estimate: Callable, log_density: Callable) -> Side:
    return lambda x: Job(lambda: estimate(x), lambda found: Answer(log_density(x, found).sum()), bare=True)


def scipy(name: str, **fixed: float) -> dict[str, Side]:
    def fit(x: np.ndarray) -> tuple:
        return getattr(stats, name).fit(x, **fixed)

    return {"scipy": estimates(fit, lambda x, found: getattr(stats, name).logpdf(x, *found))}


def formula(estimate: Callable, log_density: Callable) -> dict[str, Side]:
    """For closed forms that scipy lacks, or would search for."""
    return {"numpy": estimates(estimate, log_density)}


def minuit(make_loglik: Callable, *start: float, positive: tuple | None = None) -> dict[str, Side]:
    return {"iminuit": by_minuit(make_loglik, start, range(len(start)) if positive is None else positive)}


def correlated(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.normal(size=(n, d)) @ (np.eye(d) + 0.3)


def lifetimes(rng: np.random.Generator, n: int) -> dict:
    life, end = 3 * rng.weibull(1.7, n), rng.uniform(1, 7, n)
    return {"y": np.minimum(life, end), "died": 1.0 * (life < end)}


def positive_normals(rng: np.random.Generator, n: int) -> np.ndarray:
    x = rng.normal(1.5, 1.2, 2 * n)
    return x[x > 0][:n]


def decaying(rng: np.random.Generator, n: int) -> dict:
    t = rng.uniform(0, 6, n)
    return {"t": t, "y": 0.5 + 3 * np.exp(-0.8 * t) + rng.normal(0, 0.4, n)}


def decay_model() -> object:
    def loglik(p, row):
        z = (row["y"] - p["floor"] - p["height"] * jnp.exp(-p["rate"] * row["t"])) / p["noise"]
        return -0.5 * z**2 - jnp.log(p["noise"]) - logliks.LOG_ROOT_2PI

    return jx.Model(loglik, {"floor": jx.real(), "height": jx.real(), "rate": jx.positive(), "noise": jx.positive()})


LEVELS = formula(lambda x: np.bincount(x) / len(x), lambda x, probs: np.log(probs)[x])

# The name, the model, its data and its peers.
FAMILIES = [
    ("Normal", lambda: jx.Normal(), lambda r, n: r.normal(3, 2, n), scipy("norm")),
    (
        "StudentT",
        lambda: jx.StudentT(),
        lambda r, n: 3 + 2 * r.standard_t(4, n),
        minuit(logliks.student_t, 5, 2.5, 1.5, positive=(0, 2)),
    ),
    ("Laplace", lambda: jx.Laplace(), lambda r, n: r.laplace(3, 2, n), scipy("laplace")),
    (
        "Cauchy",
        lambda: jx.Cauchy(),
        lambda r, n: 3 + 2 * r.standard_cauchy(n),
        minuit(logliks.cauchy, 2.5, 1.5, positive=(1,)),
    ),
    ("Uniform", lambda: jx.Uniform(), lambda r, n: r.uniform(1, 4, n), scipy("uniform")),
    (
        "GEV",
        lambda: jx.GEV(),
        lambda r, n: 3 + 2 * (r.exponential(size=n) ** -0.15 - 1) / 0.15,
        minuit(logliks.gev, 2.5, 2.5, 0.1, positive=(1,)),
    ),
    (
        "GPD",
        lambda: jx.GPD(0),
        lambda r, n: 10 * r.pareto(5, n),
        minuit(logliks.gpd, 2.5, 0.1, positive=(0,)),
    ),
    ("VonMises", lambda: jx.VonMises(), lambda r, n: r.vonmises(1, 3, n), scipy("vonmises", fscale=1)),
    ("Exponential", lambda: jx.Exponential(), lambda r, n: r.exponential(2, n), scipy("expon", floc=0)),
    ("Gamma", lambda: jx.Gamma(), lambda r, n: r.gamma(2.5, 2, n), scipy("gamma", floc=0)),
    (
        "InverseGamma",
        lambda: jx.InverseGamma(),
        lambda r, n: 2 / r.gamma(4, 1, n),
        minuit(logliks.inverse_gamma, 3, 1.5),
    ),
    (
        "Weibull",
        lambda: jx.Weibull(),
        lambda r, n: 3 * r.weibull(1.7, n),
        minuit(logliks.weibull, 1.4, 2.5),
    ),
    ("LogNormal", lambda: jx.LogNormal(), lambda r, n: r.lognormal(1, 0.6, n), scipy("lognorm", floc=0)),
    ("HalfNormal", lambda: jx.HalfNormal(), lambda r, n: abs(r.normal(0, 2, n)), scipy("halfnorm", floc=0)),
    (
        "HalfCauchy",
        lambda: jx.HalfCauchy(),
        lambda r, n: 2 * abs(r.standard_cauchy(n)),
        minuit(logliks.half_cauchy, 1.5) | scipy("halfcauchy", floc=0),
    ),
    ("Beta", lambda: jx.Beta(), lambda r, n: r.beta(3, 4, n), scipy("beta", floc=0, fscale=1)),
    (
        "Dirichlet x 5",
        lambda: jx.Dirichlet(),
        lambda r, n: r.dirichlet([2, 3, 1.5, 4, 2.5], n),
        minuit(logliks.dirichlet, 2, 2, 2, 2, 2),
    ),
    (
        "Bernoulli",
        lambda: jx.Bernoulli(),
        lambda r, n: r.binomial(1, 0.35, n),
        formula(np.mean, lambda x, p: stats.bernoulli.logpmf(x, p)),
    ),
    (
        "Binomial",
        lambda: jx.Binomial(trials=TRIALS),
        lambda r, n: r.binomial(TRIALS, 0.35, n),
        formula(lambda x: x.mean() / TRIALS, lambda x, p: stats.binom.logpmf(x, TRIALS, p)),
    ),
    (
        "Poisson",
        lambda: jx.Poisson(),
        lambda r, n: r.poisson(6, n),
        formula(np.mean, lambda x, rate: stats.poisson.logpmf(x, rate)),
    ),
    (
        "NegativeBinomial",
        lambda: jx.NegativeBinomial(),
        lambda r, n: r.negative_binomial(2.5, 0.3, n),
        minuit(logliks.negative_binomial, 5, 2),
    ),
    ("Categorical", lambda: jx.Categorical(), lambda r, n: r.choice(6, n, p=PROBS), LEVELS),
    ("Ordinal", lambda: jx.Ordinal(), lambda r, n: r.choice(6, n, p=PROBS), LEVELS),
    (
        "Multinomial x 6",
        lambda: jx.Multinomial(),
        lambda r, n: r.multinomial(TRIALS, PROBS, n),
        formula(lambda x: x.sum(axis=0) / (TRIALS * len(x)), lambda x, p: stats.multinomial.logpmf(x, TRIALS, p)),
    ),
    (
        "MultivariateNormal x 6",
        lambda: jx.MultivariateNormal(),
        lambda r, n: correlated(r, n, 6),
        scipy("multivariate_normal"),
    ),
    (
        "MultivariateT x 3",
        lambda: jx.MultivariateT(),
        lambda r, n: correlated(r, n, 3) / np.sqrt(r.gamma(2.5, 0.4, (n, 1))),
        minuit(logliks.multivariate_t, 4, 0, 0, 0, 1, 0, 1, 0, 0, 1, positive=(0,)),
    ),
    (
        "Censored Weibull",
        lambda: jx.Censored(jx.Weibull(), event="died"),
        lifetimes,
        minuit(lambda data: logliks.weibull(data["y"], data["died"]), 1.4, 2.5),
    ),
    (
        "Truncated Normal",
        lambda: jx.Truncated(jx.Normal(), low=0),
        positive_normals,
        minuit(logliks.truncated_normal, 1.8, 1, positive=(1,)),
    ),
    (
        "Shifted Gamma",
        lambda: jx.Shifted(jx.Gamma()),
        lambda r, n: 5 + r.gamma(4, 1, n),
        minuit(logliks.shifted_gamma, 5, 1.2, 4.5, positive=(0, 1)),
    ),
    (
        "ZeroInflated Poisson",
        lambda: jx.ZeroInflated(jx.Poisson()),
        lambda r, n: r.poisson(3, n) * (r.random(n) > 0.3),
        minuit(logliks.zero_inflated_poisson, 2.5, 0.5),
    ),
    # Both sides start from the Model's defaults.
    ("custom Model", decay_model, decaying, minuit(logliks.decay, 0, 0, 1, 1, positive=(2, 3))),
]

CASES = [Case(f"family: {name}", draw, fitting(model), peers) for name, model, draw, peers in FAMILIES]
