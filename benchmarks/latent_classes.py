"""Latent classes, side by side with StepMix: same data, public interfaces, warm."""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from stepmix import StepMix
from timing import print_versions, timed

import jaxest as jx

ITEMS, CLASSES, STARTS, TARGET = 20, 5, 16, 15
ITERATIONS = 100
# Levels, the share of answers missing, and StepMix's fastest model for them.
CASES = {
    "binary": (2, 0.0, "binary"),
    "binary, 10% missing": (2, 0.1, "binary_nan"),
    "4 levels": (4, 0.0, "categorical"),
}


def simulate(n: int, levels: int, missing: float, rng: np.random.Generator) -> np.ndarray:
    probs = rng.dirichlet(np.full(levels, 2.0), (CLASSES, ITEMS))
    answers = (rng.random((n, ITEMS, 1)) > probs.cumsum(axis=-1)[rng.integers(CLASSES, size=n), :, :-1]).sum(axis=-1)
    return np.where(rng.random(answers.shape) < missing, np.nan, answers) if missing else answers


def per_iteration(label: str, n: int, seed: int) -> dict:
    """Both times include reading the data and making the starts."""
    levels, missing, measurement = CASES[label]
    x = simulate(n, levels, missing, np.random.default_rng(seed))
    model = jx.Mixture(jx.Independent(jx.Categorical()), CLASSES)

    def ours() -> jx.Fit:
        return jx.fit_mle(model, x, method="plain_em", restarts=STARTS, tol=0, max_iter=ITERATIONS, progress=False)

    def theirs() -> StepMix:
        quiet = {"verbose": 0, "progress_bar": 0, "random_state": seed}
        return StepMix(CLASSES, measurement=measurement, max_iter=ITERATIONS, abs_tol=0, rel_tol=0, **quiet).fit(x)

    (seconds, fit), (peer_seconds, peer) = timed(ours, 3), timed(theirs, 2)
    ms, peer_ms = 1e3 * seconds / fit.restarts.n_iter.sum(), 1e3 * peer_seconds / peer.n_iter_
    return {
        "items": label,
        "jaxest ms": f"{ms:.2f}",
        "StepMix ms": f"{peer_ms:.1f}",
        "ratio": f"{peer_ms / ms:.1f}x (target {TARGET})",
        "log-likelihood above StepMix's": f"{fit.loglik - peer.score(x) * n:,.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="for the data")
    args = parser.parse_args()
    for category in (jx.FitWarning, ConvergenceWarning):  # runs of a fixed length do not converge
        warnings.simplefilter("ignore", category)
    print_versions("stepmix")
    print(f"\nPer EM iteration per start: {args.rows:,} x {ITEMS}, k = {CLASSES}, {STARTS} starts", flush=True)
    print(pd.DataFrame([per_iteration(label, args.rows, args.seed) for label in CASES]).to_string(index=False))


if __name__ == "__main__":
    main()
