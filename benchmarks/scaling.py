"""What ten times the rows, restarts or components costs, warm. The job's own arithmetic grows tenfold in each."""

import argparse
import re
import warnings
from collections.abc import Callable

import numpy as np
from sweeping import latent, regression_data
from timing import print_versions, timed

import jaxest as jx

STEPS = {"method": "plain_em", "tol": 0, "max_iter": 20}  # so that the work is known, whatever the data

Fitting = tuple[object, object, dict]  # the model, the data and the options


def rng() -> np.random.Generator:
    return np.random.default_rng(0)


def weibull(rows: int) -> Fitting:
    return jx.Weibull(), 3 * rng().weibull(1.7, rows), {}


def logistic(rows: int) -> Fitting:
    return jx.Bernoulli(jx.Linear(["x"])), regression_data.arrays(regression_data.binary, 11)(rng(), rows), {}


def gaussian(rows: int = 27_000, k: int = 3, restarts: int = 12, **options: object) -> Fitting:
    return jx.Mixture(jx.MultivariateNormal(), k), latent.clusters(6, k)(rng(), rows), {"restarts": restarts, **options}


def classes(k: int = 3, restarts: int = 12, **options: object) -> Fitting:
    model = jx.Mixture(jx.Independent(jx.Categorical()), k)
    return model, latent.answers(rng(), 27_000), {"restarts": restarts, **options}


def hmm(rows: int = 9000, restarts: int = 4) -> Fitting:
    return latent.hmm_model(), latent.series(rng(), rows), {"restarts": restarts}


# What is fitted, what grows, and from where.
CASES: list[tuple[str, str, int, Callable[..., Fitting]]] = [
    ("Weibull", "rows", 290_000, weibull),
    ("logistic x 11", "rows", 140_000, logistic),
    ("Gaussian x 6", "rows", 90_000, gaussian),
    ("HMM x 3", "rows", 27_000, hmm),
    ("Gaussian x 6", "restarts", 12, gaussian),
    ("HMM x 3", "restarts", 4, hmm),
    ("Gaussian x 6, 20 steps", "k", 3, lambda k: gaussian(k=k, **STEPS)),
    ("classes x 11, 20 steps", "k", 3, lambda k: classes(k=k, **STEPS)),
    ("Gaussian x 6", "k", 2, gaussian),
]


def seconds_to_fit(model: object, data: object, options: dict) -> float:
    return timed(lambda: jx.fit_mle(model, data, progress=False, **options), 2)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help='searched for in "model: what"')
    args = parser.parse_args()
    warnings.simplefilter("ignore", jx.FitWarning)  # runs of a fixed length do not converge
    print_versions()
    print("\n| Model | Grows | From | Seconds | At ten times | Cost |\n|---|---|---|---|---|---|")
    for name, what, least, make in CASES:
        if args.only.search(f"{name}: {what}"):
            small, large = (seconds_to_fit(*make(**{what: size})) for size in (least, 10 * least))
            print(f"| {name} | {what} | {least:,} | {small:.3f} | {large:.3f} | {large / small:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
