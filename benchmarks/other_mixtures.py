"""Whole fits of count mixtures and mixtures of regressions, beside pomegranate and our own Gaussian path, warm."""

import argparse

import numpy as np
import pandas as pd
import torch
from pomegranate.distributions import Poisson
from pomegranate.gmm import GeneralMixtureModel
from scipy import stats
from scipy.special import logsumexp
from timing import print_versions, timed

import jaxest as jx

K, COVARIATES, RESTARTS = 3, 4, 32


def pomegranate(counts: np.ndarray) -> GeneralMixtureModel:
    """One start, to its default tolerance. It is handed the start, since its own fails on tied counts."""
    components = [Poisson(torch.from_numpy(row + 0.1 * (j + 1)), check_data=False) for j, row in enumerate(counts[:K])]
    return GeneralMixtureModel(components, random_state=0, check_data=False).fit(torch.from_numpy(counts))


def loglik_of(peer: GeneralMixtureModel, counts: np.ndarray) -> float:
    """Its weights are float32, and must be made to sum to 1."""
    weights = np.asarray(peer.priors, float)
    each = [stats.poisson.logpmf(counts, np.asarray(d.lambdas, float)).sum(axis=1) for d in peer.distributions]
    return logsumexp(each, axis=0, b=weights[:, None] / weights.sum()).sum()


def steps_on_death_notices() -> dict[str, int]:
    """Hasselblad's counts of days with 0 to 9 notices, on which plain EM is famously slow."""
    days, start = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1], {"weights": [0.3, 0.7], "rate": [1.0, 2.5]}
    model = jx.Mixture(jx.Poisson(), 2)
    return {m: jx.fit_mle(model, np.arange(10), counts=days, init=start, method=m).n_iter for m in ("em", "plain_em")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0, help="for the data")
    args = parser.parse_args()
    print_versions("pomegranate")
    n, rng = args.rows, np.random.default_rng(args.seed)
    z, x = rng.choice(K, n, p=[0.5, 0.3, 0.2]), rng.normal(size=(n, COVARIATES))
    eta = z + 0.5 * np.sum(x * rng.normal(size=(K, COVARIATES))[z], axis=1)
    counts, panel = (1.0 * rng.poisson(rng.permuted(np.tile([[2.0], [6], [12]], d), axis=0)[z]) for d in (1, 5))
    slot = jx.Linear(["x"])
    cases = {
        "Poisson": (jx.Poisson(), counts),
        "5 Poisson columns": (jx.Independent(jx.Poisson()), panel),
        "negative binomial": (jx.NegativeBinomial(), rng.poisson(6.0**z * rng.gamma(8, 1 / 8, n))),
        "normal, 5 columns": (jx.MultivariateNormal(), np.c_[x, eta + 0.5 * rng.normal(size=n)]),
        "linear regression": (jx.Normal(slot), {"x": x, "y": eta + 0.5 * rng.normal(size=n)}),
        "Poisson regression": (jx.Poisson(slot), {"x": x, "y": rng.poisson(np.exp(eta))}),
        "Student t": (jx.StudentT(), 5 * z + rng.standard_t(4, n)),
    }
    rows = []
    for name, (component, data) in cases.items():
        model = jx.Mixture(component, K)
        seconds, fit = timed(lambda m=model, d=data: jx.fit_mle(m, d, restarts=RESTARTS, progress=False), 3)
        rows.append({"components": name, "jaxest s": f"{seconds:.3f}", "status": fit.status})
        if data is counts or data is panel:
            other, peer = timed(lambda d=data: pomegranate(d), 1)
            short = fit.loglik - loglik_of(peer, data)
            rows[-1] |= {
                "pomegranate s": f"{other:.2f}",
                "short by": f"{short:,.1f}",
                "ratio": f"{other / seconds:.1f}x",
            }
    print(f"\n{n:,} rows, k = {K}; {RESTARTS} restarts against one start")
    print(pd.DataFrame(rows).to_string(index=False, na_rep=""))
    print(f"\nThe death notices, from one start: {steps_on_death_notices()}")


if __name__ == "__main__":
    main()
