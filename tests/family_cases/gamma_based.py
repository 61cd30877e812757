from types import SimpleNamespace

import mpmath as mp
import numpy as np
from scipy import stats

import jaxest as jx
from family_cases import Case
from jaxest.families.dirichlet import Dirichlet
from jaxest.families.gamma import Gamma
from jaxest.families.inverse_gamma import InverseGamma
from jaxest.families.multivariate_t import MultivariateT
from jaxest.families.negative_binomial import NegativeBinomial
from jaxest.families.poisson import Poisson
from jaxest.families.student_t import StudentT


def gamma(y, shape, rate):
    return shape * mp.log(rate * y) - rate * y - mp.loggamma(shape) - mp.log(y)


def negative_binomial(y, mean, size):
    ways = mp.loggamma(y + size) - mp.loggamma(size) - mp.loggamma(y + 1)
    return ways - size * mp.log1p(mean / size) - y * mp.log1p(size / mean)


def student_t(y, df, loc, scale):
    peak = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(mp.pi * df * scale**2) / 2
    return peak - (df + 1) / 2 * mp.log1p(((y - loc) / scale) ** 2 / df)


def beta(y, a, b):
    return (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y) - mp.loggamma(a) - mp.loggamma(b) + mp.loggamma(a + b)


def dirichlet(params):
    """scipy's wants rows on the last axis."""
    peer = stats.dirichlet(params["concentration"])
    return SimpleNamespace(rvs=peer.rvs, logpdf=lambda x: peer.logpdf(x.T))


def at(names, *points):
    return [(y, dict(zip(names.split(), values, strict=True))) for y, *values in points]


CASES = {
    "Bernoulli": Case(jx.Bernoulli, {"p": 0.3}, lambda p: stats.bernoulli(p["p"])),
    "Binomial": Case(lambda **s: jx.Binomial(trials=12, **s), {"p": 0.3}, lambda p: stats.binom(12, p["p"])),
    "Beta": Case(
        jx.Beta,
        {"a": 2.0, "b": 0.7},
        lambda p: stats.beta(p["a"], p["b"]),
        beta,
        at("a b", (1e-200, 0.01, 3), (1 - 1e-15, 2, 1e-6), (0.25 + 1e-6, 1e10, 3e10), (1e-12, 2, 1e12), (0.5, 1e9, 1)),
    ),
    "Beta by its mean": Case(
        lambda mean=None, precision=None: jx.Beta(mean=mean, precision=precision),
        {"mean": 0.3, "precision": 9.0},
        lambda p: stats.beta(p["mean"] * p["precision"], (1 - p["mean"]) * p["precision"]),
    ),
    "Dirichlet": Case(Dirichlet, {"concentration": np.array([0.6, 2.0, 5.0])}, dirichlet),
    "Poisson": Case(
        Poisson,
        {"rate": 6.5},
        lambda p: stats.poisson(p["rate"]),
        lambda y, rate: y * mp.log(rate) - rate - mp.loggamma(y + 1),
        at("rate", (0, 1e-30), (0, 1e9), (3, 1e-100), (1e7, 1e7), (1e15, 1e15 + 4e7), (1e9, 2), (121, 100), (7, 8)),
    ),
    "NegativeBinomial": Case(
        NegativeBinomial,
        {"mean": 6.5, "size": 2.5},
        lambda p: stats.nbinom(p["size"], p["size"] / (p["size"] + p["mean"])),
        negative_binomial,
        at(
            "mean size",
            *[(7, 5, size) for size in (1e-8, 1e4, 1e8, 1e15)],
            *[(0, 1e9, 0.01), (0, 3, 1e12), (1e12, 3e12, 2), (1e9, 1e9 + 1e4, 1e11), (1e6, 1e-20, 3), (1, 1e12, 1)],
        ),
    ),
    "Gamma": Case(
        Gamma,
        {"shape": 2.5, "rate": 0.7},
        lambda p: stats.gamma(p["shape"], scale=1 / p["rate"]),
        gamma,
        at("shape rate", (1e-200, 0.01, 1), (1e12, 2, 3), (1e12 + 1e6, 1e12, 1), (2, 1e-9, 1e-5), (1, 1e6, 1)),
        {"shape": 0, "rate": -1},
    ),
    "Gamma by its mean": Case(
        lambda mean=None, shape=None: Gamma(mean=mean, shape=shape),
        {"mean": 3.0, "shape": 1.6},
        lambda p: stats.gamma(p["shape"], scale=p["mean"] / p["shape"]),
        lambda y, mean, shape: gamma(y, shape, shape / mean),
        at("mean shape", (1e-200, 3, 0.01), (1e12, 2, 3), (3 + 1e-7, 3, 1e14), (2, 1e5, 1e-9)),
        {"mean": 1, "shape": 0},
    ),
    "InverseGamma": Case(
        InverseGamma,
        {"shape": 3.5, "scale": 2.0},
        lambda p: stats.invgamma(p["shape"], scale=p["scale"]),
        lambda y, shape, scale: gamma(1 / y, shape, scale) - 2 * mp.log(y),
        at("shape scale", (1e100, 0.01, 1), (1e-12, 2, 3), (1, 1e12, 1e12 + 1e6)),
        {"shape": 0, "scale": 1},
    ),
    "StudentT": Case(
        StudentT,
        {"df": 3.0, "loc": 1.0, "scale": 2.0},
        lambda p: stats.t(p["df"], p["loc"], p["scale"]),
        student_t,
        at("df loc scale", (2.5, 1e15, 1, 1), (40, 1e8, 1, 1), (1e50, 3, 1, 2), (1, 4, 1, 2), (5, 1e-6, 1, 2)),
        {"df": 0, "loc": 1, "scale": 1},
        ["loc"],
    ),
    "MultivariateT": Case(
        MultivariateT,
        {"df": 4.0, "loc": np.array([1.0, -2.0]), "cov": np.array([[2.0, 0.8], [0.8, 1.0]])},
        lambda p: stats.multivariate_t(p["loc"], p["cov"], float(p["df"])),
        powers={"df": 0, "loc": 1, "cov": 2},
        shifts=["loc"],
    ),
}
