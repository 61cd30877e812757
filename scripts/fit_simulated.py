"""Simulate a Gaussian mixture, fit it with many restarts, and print the estimates beside the truth.

The simulation is lazy: many rows are drawn again whenever they are read, so their number is limited only by time.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import jaxest as jx


def random_mixture(dimensions: int, components: int, rng: np.random.Generator, spread: float = 1.5) -> dict:
    """Unequal weights and correlated covariances. Means are about `spread` widths apart in each column."""
    factors = rng.normal(size=(components, dimensions, dimensions)) / np.sqrt(dimensions)
    return {
        "weights": rng.dirichlet(np.full(components, 5.0)),
        "loc": rng.normal(size=(components, dimensions)) * spread * max(1.0, 8 / dimensions),
        "cov": factors @ factors.mT + 0.3 * np.eye(dimensions),
    }


def simulate(truth: dict, rows: int, rng: np.random.Generator) -> np.ndarray:
    """In memory and with NumPy alone, for the benchmarks that hand the same rows to other libraries."""
    labels = rng.choice(len(truth["weights"]), rows, p=truth["weights"])
    x = rng.normal(size=(rows, truth["loc"].shape[1]))
    for j, (loc, cov) in enumerate(zip(truth["loc"], truth["cov"], strict=True)):
        x[labels == j] = loc + x[labels == j] @ np.linalg.cholesky(cov).T
    return x


def beside_truth(fit: jx.Fit, truth: dict) -> pd.DataFrame:
    """One row per component, matched to the truth by its mean."""
    _, order = linear_sum_assignment(np.linalg.norm(fit.params["loc"][:, None] - truth["loc"], axis=2))
    matched = {name: value[order] for name, value in truth.items()}
    columns = {}
    for side, params in (("true", matched), ("fitted", fit.params)):
        columns["weight", side] = params["weights"]
        columns["first mean", side] = params["loc"][:, 0]
        columns["first variance", side] = params["cov"][:, 0, 0]
    table = pd.DataFrame(columns)[["weight", "first mean", "first variance"]]
    for label, name in (("means", "loc"), ("covariances", "cov")):
        table["largest error", label] = np.abs(fit.params[name] - matched[name]).reshape(len(order), -1).max(axis=1)
    return table.rename_axis("component")


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="rows to simulate")
    parser.add_argument("--dimensions", type=positive, default=8, help="columns")
    parser.add_argument("--components", type=positive, default=8, help="components, simulated and fitted")
    parser.add_argument("--restarts", type=positive, default=32, help="starts of EM")
    parser.add_argument("--seed", type=int, default=0, help="for the data and the starts")
    args = parser.parse_args()
    if args.seed < 0:
        parser.error("argument --seed: must be at least 0")

    rng = np.random.default_rng(args.seed)
    truth = random_mixture(args.dimensions, args.components, rng)
    model = jx.Mixture(jx.MultivariateNormal(), args.components)
    print(f"Simulating {args.rows:,} rows of {args.dimensions} columns from {args.components} components.", flush=True)

    started = time.perf_counter()
    try:
        x = jx.simulate(model, truth, args.rows, seed=args.seed, lazy=True)
        fit = jx.fit_mle(model, x, restarts=args.restarts, seed=args.seed, progress=True)
    except (jx.DataError, jx.ModelError) as error:
        raise SystemExit(f"Cannot fit: {error}") from None
    print(f"Fitted in {time.perf_counter() - started:.1f} s, drawing and compiling included.")
    print(f"Status: {fit.status}. {fit.message}")
    print(f"{fit.restarts.agrees.sum()} of {len(fit.restarts)} starts reached this optimum.")
    print(f"Log-likelihood: {fit.loglik:,.1f} fitted, {jx.log_likelihood(model, x)(truth):,.1f} at the truth.\n")
    print(beside_truth(fit, truth).to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        print("\nInterrupted.")
        raise SystemExit(130) from None
