"""Two simulation studies: the small-sample bias of the MLE of a variance, and the coverage of a mixture's intervals."""

import argparse

import pandas as pd

import jaxest as jx

SHOWN = ["truth", "bias", "bias_se", "rmse", "coverage", "coverage_se", "failures"]


def variance_bias(replicates: int, seed: int) -> pd.DataFrame:
    """A one-column `MultivariateNormal` has the variance as its parameter. Its MLE falls short by one part in n."""
    truth, sizes = {"loc": [0.0], "cov": [[1.0]]}, pd.Index([3, 5, 10, 20, 50], name="n")
    rows = [jx.study(jx.MultivariateNormal(), truth, n, replicates, seed).loc["cov[0,0]", SHOWN] for n in sizes]
    table = pd.DataFrame(rows, sizes).astype({"failures": int})
    table.insert(1, "bias in theory", -1 / sizes)
    return table


def mixture_coverage(rows: int, replicates: int, seed: int) -> pd.DataFrame:
    truth = {"weights": [0.4, 0.6], "loc": [0.0, 5.0], "scale": [1.0, 1.0]}
    return jx.study(jx.Mixture(jx.Normal(), 2), truth, rows, replicates, seed)[SHOWN]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=1000, help="in each of the mixture's data sets")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"The MLE of a normal variance, over {args.replicates:,} replicates of n rows")
    print(variance_bias(args.replicates, args.seed).round(4).to_string(), end="\n\n", flush=True)
    print(f"A mixture of two normals with 95% intervals, over {args.replicates:,} replicates of {args.rows:,} rows")
    print(mixture_coverage(args.rows, args.replicates, args.seed).round(4).to_string())


if __name__ == "__main__":
    main()
