"""Choosing k for a Gaussian mixture, side by side with a loop over scikit-learn's: same data and restarts, warm."""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from timing import print_versions, timed

import jaxest as jx

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
from fit_simulated import positive, random_mixture, simulate

KS = range(1, 9)
DIMENSIONS, COMPONENTS = 8, 5


def scikit_learn_loop(x: np.ndarray, restarts: int) -> pd.DataFrame:
    """At its default tolerance, which stops early. One component needs only one start."""
    rows = []
    for k in KS:
        peer = GaussianMixture(k, n_init=restarts if k > 1 else 1, random_state=0).fit(x)
        rows.append({"loglik": peer.score(x) * len(x), "bic": peer.bic(x)})
    return pd.DataFrame(rows, KS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=positive, default=100_000)
    parser.add_argument("--restarts", type=positive, default=32)
    parser.add_argument("--seed", type=int, default=0, help="for the data")
    args = parser.parse_args()
    for category in (jx.FitWarning, ConvergenceWarning):  # the table has the statuses
        warnings.simplefilter("ignore", category)
    print_versions("scikit-learn")
    rng = np.random.default_rng(args.seed)
    x = simulate(random_mixture(DIMENSIONS, COMPONENTS, rng), args.rows, rng)

    def make_model(k: int) -> jx.Mixture:
        return jx.Mixture(jx.MultivariateNormal(), k)

    ours, chosen = timed(lambda: jx.select(make_model, KS, x, restarts=args.restarts, progress=False), 3)
    scikit_learn_loop(x[:1000], 1)  # it compiles nothing, so a little warms it up
    started = time.perf_counter()
    peer = scikit_learn_loop(x, args.restarts)
    theirs = time.perf_counter() - started

    print(f"\nk = 1 to {KS[-1]} on {args.rows:,} x {DIMENSIONS} from {COMPONENTS} components, {args.restarts} restarts")
    table = chosen.table[["loglik", "bic", "agreed", "status"]].assign(ahead_by=chosen.table.loglik - peer.loglik)
    print(table.round(3).to_string())
    print(f"\njaxest {ours:.2f} s, k = {chosen.k}; scikit-learn {theirs:.1f} s, k = {peer.bic.idxmin()}")
    print(f"Ratio {theirs / ours:.1f}x (target 10)")


if __name__ == "__main__":
    main()
