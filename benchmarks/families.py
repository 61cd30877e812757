"""Each family's fit, with its errors, side by side with scipy.stats: same data, same free parameters, warm."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from timing import print_versions, timed

import jaxest as jx


def continuous(peer: stats.rv_continuous, **fixed: float) -> Callable:
    return lambda x: partial(peer, *peer.fit(x, **fixed))


def discrete(peer: stats.rv_discrete, **bounds: tuple) -> Callable:
    """A local search, which is far quicker than the default."""
    from scipy.optimize import minimize

    def search(loss: Callable, bounds: list, integrality: object) -> object:
        return minimize(loss, np.mean(bounds, axis=1), bounds=bounds, method="Nelder-Mead")

    return lambda x: partial(peer, *stats.fit(peer, x, bounds, optimizer=search).params)


# What draws the data, what is fitted, and scipy's fit.
CASES = [
    (jx.Normal(3, 2), jx.Normal(), continuous(stats.norm)),
    (jx.StudentT(df=5, loc=3, scale=2), jx.StudentT(), continuous(stats.t)),
    (jx.Laplace(3, 2), jx.Laplace(), continuous(stats.laplace)),
    (jx.Cauchy(3, 2), jx.Cauchy(), continuous(stats.cauchy)),
    (jx.Uniform(1, 3), jx.Uniform(), continuous(stats.uniform)),
    (jx.GEV(3, 2, 0.1), jx.GEV(), continuous(stats.genextreme)),
    (jx.GPD(0, 2, 0.1), jx.GPD(0), continuous(stats.genpareto, floc=0)),
    (jx.VonMises(1, 2), jx.VonMises(), continuous(stats.vonmises, fscale=1)),
    (jx.Exponential(2), jx.Exponential(), continuous(stats.expon, floc=0)),
    (jx.Gamma(3, 2), jx.Gamma(), continuous(stats.gamma, floc=0)),
    (jx.InverseGamma(3, 2), jx.InverseGamma(), continuous(stats.invgamma, floc=0)),
    (jx.Weibull(1.5, 2), jx.Weibull(), continuous(stats.weibull_min, floc=0)),
    (jx.LogNormal(1, 0.5), jx.LogNormal(), continuous(stats.lognorm, floc=0)),
    (jx.HalfNormal(2), jx.HalfNormal(), continuous(stats.halfnorm, floc=0)),
    (jx.HalfCauchy(2), jx.HalfCauchy(), continuous(stats.halfcauchy, floc=0)),
    (jx.Beta(2, 5), jx.Beta(), continuous(stats.beta, floc=0, fscale=1)),
    (jx.Bernoulli(0.3), jx.Bernoulli(), discrete(stats.bernoulli, p=(0.01, 0.99))),
    (jx.Binomial(0.3, 10), jx.Binomial(trials=10), discrete(stats.binom, n=(10, 10), p=(0.01, 0.99))),
    (jx.Poisson(4), jx.Poisson(), discrete(stats.poisson, mu=(0.1, 10))),
    (jx.NegativeBinomial(4, 3), jx.NegativeBinomial(), discrete(stats.nbinom, n=(1, 9), p=(0.01, 0.99))),
    (
        jx.MultivariateNormal(np.zeros(8), np.eye(8) + 1),
        jx.MultivariateNormal(),
        lambda x: partial(stats.multivariate_normal, *stats.multivariate_normal.fit(x)),
    ),
]


def side_by_side(truth: object, model: object, peer: Callable, rows: int, seed: int) -> dict:
    x = truth.sample(rows, seed=seed)

    def ours() -> jx.Fit:
        fit = jx.fit_mle(model, x, progress=False)
        assert fit.converged and fit.se
        return fit

    (own, fit), (other, freeze) = timed(ours, 9), timed(lambda: peer(x), 9)
    fitted = freeze()
    loglik = (fitted.logpmf if hasattr(fitted, "pmf") else fitted.logpdf)(x).sum()
    return {
        "family": type(model).__name__,
        "jaxest ms": f"{1e3 * own:.1f}",
        "scipy ms": f"{1e3 * other:,.1f}",
        "ratio": f"{other / own:.2f}x",
        "scipy short by": f"{fit.loglik - loglik:.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="the families to run")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0, help="for the data")
    args = parser.parse_args()
    print_versions("scipy")
    cases = [case for case in CASES if not args.only or type(case[1]).__name__ in args.only]
    print(f"\n{args.rows:,} rows; target 1x", flush=True)
    print(pd.DataFrame([side_by_side(*case, args.rows, args.seed) for case in cases]).to_string(index=False))


if __name__ == "__main__":
    main()
