"""jaxest.sklearn.GaussianMixture side by side with scikit-learn's: the same arguments and data, warm."""

import argparse
import warnings
from functools import partial

import numpy as np
from sklearn import mixture
from timing import print_versions, timed

from jaxest.sklearn import GaussianMixture


def simulate(n: int, d: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """Overlapping clusters of unequal sizes and shapes."""
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 5.0)))
    x = rng.normal(size=(n, d))
    for j in range(k):
        x[labels == j] = x[labels == j] @ (np.eye(d) + rng.normal(size=(d, d)) / np.sqrt(2 * d)) + 2 * rng.normal(
            size=d
        )
    return x


def compare(job: str, x: np.ndarray, repeats: int, **arguments: object) -> list[mixture.GaussianMixture]:
    kinds = (GaussianMixture, mixture.GaussianMixture)
    (ours, fit), (theirs, peer) = (timed(partial(kind(**arguments).fit, x), repeats) for kind in kinds)
    gain = (fit.score(x) - peer.score(x)) * len(x)
    print(f"| {len(x):,} | {job} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2g} | {gain:,.1f} |", flush=True)
    return [fit, peer]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 30_000, 1_000_000])
    parser.add_argument("--columns", type=int, default=8)
    parser.add_argument("--components", type=int, default=8)
    parser.add_argument("--covariance-type", default="full")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print_versions("scikit-learn")
    print("| Rows | Job | jaxest, s | scikit-learn, s | Ratio | Log-likelihood gained |\n|---|---|---|---|---|---|")
    for n in args.rows:
        x = simulate(n, args.columns, args.components, np.random.default_rng(0))
        common = {"n_components": args.components, "covariance_type": args.covariance_type, "random_state": 0}
        fits = compare("fit", x, args.repeats, **common)
        compare("fit from `means_init`", x, args.repeats, means_init=x[: args.components], **common)
        for method in ("predict", "predict_proba", "score_samples"):
            ours, theirs = (timed(partial(getattr(fit, method), x), args.repeats)[0] for fit in fits)
            print(f"| {n:,} | {method} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2g} | |", flush=True)


if __name__ == "__main__":
    main()
