"""Gaussian mixtures, side by side with gmmx and scikit-learn: same data, public interfaces, warm."""

import argparse
import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from gmmx import EMFitter, GaussianMixtureModelJax
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from timing import print_versions, timed

import jaxest as jx

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
from fit_simulated import random_mixture, simulate

ITERATION_ROWS = 131_072
STARTS = 16
# Dimensions, components, iterations timed, and the target against scikit-learn.
SHAPES = [(2, 4, 40, 20), (8, 8, 20, 20), (32, 16, 10, 10)]
SPREADS = {"well apart": 3.0, "touching": 1.5, "overlapping": 1.0, "heavily overlapping": 0.5}


def per_iteration(d: int, k: int, iterations: int, target: int, seed: int) -> dict:
    """jaxest's time includes reading the data and making its starts. The peers are handed theirs."""
    rng = np.random.default_rng(seed)
    truth = random_mixture(d, k, rng)
    x = simulate(truth, ITERATION_ROWS, rng)
    weights, means, covs = np.full(k, 1 / k), truth["loc"] + 0.5, np.tile(np.eye(d), (k, 1, 1))
    model = jx.Mixture(jx.MultivariateNormal(), k)

    def ours() -> jx.Fit:
        return jx.fit_mle(model, x, method="plain_em", restarts=STARTS, tol=0, max_iter=iterations, progress=False)

    def theirs() -> GaussianMixture:
        start = {"weights_init": weights, "means_init": means, "precisions_init": covs}
        return GaussianMixture(k, tol=0, max_iter=iterations, init_params="random_from_data", **start).fit(x)

    seconds, fit = timed(ours, 3)
    # A start that collapses stops early, so count the iterations that were run.
    ms = {"jaxest": 1e3 * seconds / fit.restarts.n_iter.sum()}
    with jax.enable_x64(False):  # gmmx takes only float32
        single = {"means": means, "covariances": covs, "weights": weights}
        start = GaussianMixtureModelJax.from_squeezed(**{n: v.astype(np.float32) for n, v in single.items()})
        fitter, x32 = EMFitter(max_iter=iterations, tol=0.0), x.astype(np.float32)
        seconds, result = timed(lambda: jax.block_until_ready(fitter.fit(x32, start)), 3)
    ms["gmmx"] = 1e3 * seconds / int(result.n_iter)
    ms["scikit-learn"] = 1e3 * timed(theirs, 1)[0] / iterations
    return {
        "d, k": f"{d}, {k}",
        **{f"{name} ms": f"{value:.2f}" for name, value in ms.items()},
        "vs gmmx": f"{ms['gmmx'] / ms['jaxest']:.1f}x (target 3)",
        "vs scikit-learn": f"{ms['scikit-learn'] / ms['jaxest']:.1f}x (target {target})",
    }


def whole_fit(label: str, spread: float, seed: int) -> dict:
    """The best optimum is taken to be the higher of ours and the one that EM reaches from the truth."""
    rng = np.random.default_rng(seed)
    truth = random_mixture(8, 8, rng, spread)
    x = simulate(truth, 1_000_000, rng)
    model = jx.Mixture(jx.MultivariateNormal(), 8)
    ours, fit = timed(lambda: jx.fit_mle(model, x, restarts=32, progress=False), 3)
    best = max(fit.loglik, jx.fit_mle(model, x, init=truth, progress=False).loglik)
    times, shortfalls = [], []
    for random_state in range(3):
        started = time.perf_counter()
        peer = GaussianMixture(8, random_state=random_state).fit(x)
        times.append(time.perf_counter() - started)
        shortfalls.append(best - peer.score(x) * len(x))
    return {
        "clusters": label,
        "jaxest s": f"{ours:.2f}",
        "short by": f"{best - fit.loglik:.3f} ({fit.status})",
        "scikit-learn s": f"{np.median(times):.1f} ({min(times):.1f} to {max(times):.1f})",
        "its short by": f"{min(shortfalls):,.0f} to {max(shortfalls):,.0f}",
        "ratio": f"{np.median(times) / ours:.1f}x (target 5)",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["iteration", "whole"], help="run one of the two tables")
    parser.add_argument("--seed", type=int, default=0, help="for the data")
    args = parser.parse_args()
    for category in (jx.FitWarning, ConvergenceWarning):  # runs of a fixed length do not converge
        warnings.simplefilter("ignore", category)
    print_versions("gmmx", "scikit-learn")
    if args.only != "whole":
        print(f"\nPer EM iteration per start: {ITERATION_ROWS:,} rows, full covariances, {STARTS} starts", flush=True)
        print(pd.DataFrame([per_iteration(*shape, args.seed) for shape in SHAPES]).to_string(index=False))
    if args.only != "iteration":
        print("\nWhole fit: 1,000,000 x 8, k = 8; 32 restarts against one default start", flush=True)
        print(pd.DataFrame([whole_fit(*spread, args.seed) for spread in SPREADS.items()]).to_string(index=False))


if __name__ == "__main__":
    main()
