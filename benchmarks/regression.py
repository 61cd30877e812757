"""Regressions with their errors, side by side with scikit-learn, glum and statsmodels: same data, warm."""

import argparse
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from jax.scipy.special import gammaln
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from timing import print_versions, timed

import jaxest as jx

SIZE = 2.0  # of the negative binomial
TOL = 1e-8  # the peers'; they then end within 0.01 of the maximum


def logistic(p: dict, row: dict) -> jax.Array:
    eta = p["intercept"] + row["x"] @ p["slopes"]
    return row["y"] * eta - jax.nn.softplus(eta)


def poisson(p: dict, row: dict) -> jax.Array:
    eta = p["intercept"] + row["x"] @ p["slopes"]
    return row["y"] * eta - jnp.exp(eta) - gammaln(row["y"] + 1)


def negative_binomial(p: dict, row: dict) -> jax.Array:
    eta, y, size = p["intercept"] + row["x"] @ p["slopes"], row["y"], p["size"]
    ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return ways + size * jnp.log(size) + y * eta - (y + size) * jnp.log(size + jnp.exp(eta))


def simulate(kind: str, n: int, d: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.normal(size=(n, d))
    eta = 0.3 + x @ rng.normal(size=d) / np.sqrt(d) * (1.0 if kind == "logistic" else 0.5)
    if kind == "logistic":
        return x, 1.0 * (rng.random(n) < expit(eta))
    return x, 1.0 * rng.poisson(np.exp(eta) * (1 if kind == "poisson" else rng.gamma(SIZE, 1 / SIZE, n)))


def ours(model: object, x: np.ndarray, y: np.ndarray) -> jx.Fit:
    fit = jx.fit_mle(model, {"x": x, "y": y}, progress=False)
    assert fit.status == "ok" and fit.se
    return fit


def models(kind: str, d: int) -> dict[str, object]:
    slot, coefficients = jx.Linear(["x"]), {"intercept": jx.real(), "slopes": jx.real(d)}
    family, custom = {
        "logistic": (jx.Bernoulli(slot), jx.Model(logistic, coefficients)),
        "poisson": (jx.Poisson(slot), jx.Model(poisson, coefficients)),
        "negative binomial": (
            jx.NegativeBinomial(slot),
            jx.Model(negative_binomial, coefficients | {"size": jx.positive()}),
        ),
    }[kind]
    return {"Linear": family, "Model": custom}


def peers(kind: str, x: np.ndarray, y: np.ndarray, size: float) -> dict[str, Callable[[], np.ndarray]]:
    """Each gives the coefficients. Only statsmodels also computes errors, and glum is told the fitted `size`."""
    design = sm.add_constant(x)

    def of(estimator: object) -> Callable[[], np.ndarray]:
        return lambda: np.r_[estimator.fit(x, y).intercept_, estimator.coef_.ravel()]

    def statsmodels() -> np.ndarray:
        model = {"logistic": sm.Logit, "poisson": sm.Poisson, "negative binomial": sm.NegativeBinomial}[kind]
        result = model(y, design, check_rank=False).fit(method="newton", disp=0)
        assert result.bse.all()
        return result.params[: design.shape[1]]

    name = {"logistic": "binomial", "poisson": "poisson", "negative binomial": f"negative.binomial({1 / size})"}[kind]
    found = {"glum": of(GeneralizedLinearRegressor(family=name, alpha=0)), "statsmodels": statsmodels}
    if kind == "logistic":
        found["scikit-learn"] = of(LogisticRegression(C=np.inf, solver="newton-cholesky", tol=TOL))
    if kind == "poisson":
        found["scikit-learn"] = of(PoissonRegressor(alpha=0, solver="newton-cholesky", tol=TOL))
    return found


def loglik(kind: str, eta: np.ndarray, y: np.ndarray, size: float) -> float:
    if kind == "logistic":
        return stats.bernoulli.logpmf(y, expit(eta)).sum()
    if kind == "poisson":
        return stats.poisson.logpmf(y, np.exp(eta)).sum()
    return stats.nbinom.logpmf(y, size, size / (size + np.exp(eta))).sum()


def whole_fit(kind: str, n: int, d: int, seed: int) -> dict:
    x, y = simulate(kind, n, d, np.random.default_rng(seed))
    repeats = 5 if n > 10_000 else 50
    own = {name: timed(lambda m=model: ours(m, x, y), repeats) for name, model in models(kind, d).items()}
    fit = own["Linear"][1]
    size = fit.params.get("size", SIZE)
    others = {name: timed(call, repeats) for name, call in peers(kind, x, y, size).items()}
    fastest, (seconds, beta) = min(others.items(), key=lambda item: item[1][0])
    assert abs(own["Model"][1].loglik - fit.loglik) < 1e-3
    return {
        "model": f"{kind} {n:,} x {d:,}",
        **{f"{name} ms": f"{1e3 * s:,.1f}" for name, (s, _) in (own | others).items()},
        **{f"{name} ratio": f"{seconds / s:.2f}x" for name, (s, _) in own.items()},
        "fastest peer": f"{fastest}, short by {fit.loglik - loglik(kind, beta[0] + x @ beta[1:], y, size):.1g}",
    }


def bootstrap(kind: str, seed: int) -> dict:
    """The loop starts each replicate from the estimate, as jaxest does."""
    rng = np.random.default_rng(seed)
    x, y = simulate(kind, 500, 5, rng)
    fit, design = ours(models(kind, 5)["Linear"], x, y), sm.add_constant(x)
    model, (start,) = {"logistic": sm.Logit, "poisson": sm.Poisson}[kind], fit.params.values()

    def loop() -> np.ndarray:
        samples = (rng.integers(500, size=500) for _ in range(1000))
        return np.std([model(y[i], design[i], check_rank=False).fit(start, disp=0).params for i in samples], axis=0)

    (own, (se,)), (other, their_se) = timed(lambda: jx.bootstrap(fit, 1000).se.values(), 5), timed(loop, 3)
    assert np.allclose(se, their_se, rtol=0.15)
    return {"model": kind, "jaxest s": f"{own:.3f}", "statsmodels s": f"{other:.2f}", "ratio": f"{other / own:.1f}x"}


def main() -> None:
    kinds = ("logistic", "poisson", "negative binomial")
    tables = {
        "large": ("Targets: Linear 2x, Model 1.5x", lambda seed: [whole_fit(k, 1_000_000, 32, seed) for k in kinds]),
        "small": ("Target: 1x", lambda seed: [whole_fit(k, n, 5, seed) for n in (300, 30_000) for k in kinds]),
        "wide": ("Target: seconds", lambda seed: [whole_fit("logistic", 20_000, 1999, seed)]),
        "bootstrap": ("1,000 replicates of 500 x 5; target 10x", lambda seed: [bootstrap(k, seed) for k in kinds[:2]]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(tables), help="run one of the tables")
    parser.add_argument("--seed", type=int, default=0, help="for the data")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "'C' was deprecated")  # scikit-learn 1.9 has nothing in its place
    print_versions("scikit-learn", "glum", "statsmodels")
    for name in [args.only] if args.only else tables:
        heading, rows = tables[name]
        print(f"\n{name}. {heading}\n{pd.DataFrame(rows(args.seed)).to_string(index=False, na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
