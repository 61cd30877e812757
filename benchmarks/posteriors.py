"""NUTS against numpyro's defaults, and exact posteriors against a pass over their rows.

Each sampler runs in a new process, so that compiling and warming up are counted. Both sides draw 4 chains of 1,000
in float64, and the same code measures the smallest bulk effective sample size. On one device numpyro's default
runs its chains in turn.
"""

import argparse
import json
import subprocess
import sys
import time

import jax
import numpy as np
from timing import print_versions, timed

import jaxest as jx
from jaxest.bayes.diagnostics import measures

SHAPES = {"logistic": [(500, 5), (10_000, 20)], "linear": [(500, 5), (2000, 10)], "mixture": [(500, 2), (1000, 3)]}


def make_data(kind, n, size, seed):
    rng = np.random.default_rng(seed)
    if kind == "mixture":
        labels = rng.integers(size, size=n)
        return {"y": rng.normal(3.5 * labels - 2, 1 + 0.2 * labels)}
    x, slopes = rng.normal(size=(n, size)), rng.normal(size=size) / size**0.5
    if kind == "logistic":
        return {"x": x, "y": 1.0 * (x @ slopes + rng.logistic(size=n) > 0.3)}
    x = 2 + rng.normal(size=(n, 1)) + 0.1 * x  # correlations of 0.99
    return {"x": x, "y": 1 + x @ slopes + rng.normal(size=n)}


def by_jaxest(kind, data, size, seed):
    terms = jx.Linear(["x"], prior=jx.Normal(0, 5), intercept_prior=jx.Normal(0, 5))
    component = jx.Normal(loc=jx.Normal(0, 5), scale=jx.HalfNormal(2))
    model = {
        "logistic": jx.Bernoulli(p=terms),
        "linear": jx.Normal(loc=terms, scale=jx.HalfNormal(2)),
        "mixture": jx.Mixture(component, size, weights=jx.Dirichlet([2] * size)),
    }[kind]
    return jx.fit_posterior(model, data, seed=seed).draws


def by_numpyro(kind, data, size, seed, chain_method):
    import numpyro
    from numpyro import distributions as dist

    def regression(x, y):
        beta = numpyro.sample("beta", dist.Normal(0, 5).expand([size + 1]))
        eta = beta[0] + x @ beta[1:]
        if kind == "logistic":
            return numpyro.sample("y", dist.Bernoulli(logits=eta), obs=y)
        return numpyro.sample("y", dist.Normal(eta, numpyro.sample("scale", dist.HalfNormal(2))), obs=y)

    def mixture(y):
        weights = numpyro.sample("weights", dist.Dirichlet(np.full(size, 2.0)))
        loc = numpyro.sample("loc", dist.Normal(0, 5).expand([size]))
        scale = numpyro.sample("scale", dist.HalfNormal(2).expand([size]))
        numpyro.sample("y", dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(loc, scale)), obs=y)

    kernel = numpyro.infer.NUTS(mixture if kind == "mixture" else regression)
    options = {"num_chains": 4, "chain_method": chain_method, "progress_bar": False}
    sampler = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=1000, **options)
    sampler.run(jax.random.PRNGKey(seed), **data)
    draws = jax.tree.map(np.asarray, sampler.get_samples(group_by_chain=True))
    if kind == "mixture":  # so that label switching does not count against it
        return {name: np.take_along_axis(own, draws["loc"].argsort(), -1) for name, own in draws.items()}
    return draws


def run_one(sampler, kind, n, size, seed):
    import numpyro  # noqa: F401  (both sides import it, and neither is timed for that)

    data, started = make_data(kind, n, size, seed), time.perf_counter()
    draws = by_jaxest(kind, data, size, seed) if sampler == "jaxest" else by_numpyro(kind, data, size, seed, sampler)
    seconds = time.perf_counter() - started
    flat = np.concatenate([own.reshape(4, 1000, -1) for own in draws.values()], axis=-1)
    print(json.dumps([seconds, measures(flat)[1].min()]))


def samplers(kinds, seed):
    print(f"{'':22}{'jaxest':>20}{'numpyro, default':>20}{'numpyro, batched':>20}   ESS/s against each")
    for kind in kinds:
        for n, size in SHAPES[kind]:
            runs = []
            for sampler in ("jaxest", "sequential", "vectorized"):
                command = [sys.executable, __file__, "--one", json.dumps([sampler, kind, n, size, seed])]
                runs.append(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))
            cells = "".join(f"{seconds:9.1f} s {ess:5.0f} ESS"[-20:].rjust(20) for seconds, ess in runs)
            ours, *theirs = (ess / seconds for seconds, ess in runs)
            print(f"{kind:9}{n:7,} x {size:<3}{cells}   {ours / theirs[0]:.1f}x, {ours / theirs[1]:.1f}x", flush=True)


def exact(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 3))
    line = {"x": x, "y": x @ [1.0, 2.0, 3.0] + rng.normal(size=n)}
    prior = jx.NormalInverseGamma(0, 1, 2, 2)
    cases = {
        "Bernoulli": (jx.Bernoulli(p=jx.Beta(2, 2)), rng.integers(2, size=n)),
        "Poisson": (jx.Poisson(rate=jx.Gamma(2, 1)), rng.poisson(4, n)),
        "Exponential": (jx.Exponential(rate=jx.Gamma(2, 1)), rng.exponential(size=n)),
        "Normal": (jx.Normal(prior=prior), line["y"]),
        "MultivariateNormal": (jx.MultivariateNormal(), x),
        "Regression": (jx.Normal(loc=jx.Linear(["x"]), prior=prior), line),
    }
    print(f"\n{n:,} rows, ms{'':9}posterior   NumPy's var   a copy")
    for name, (model, data) in cases.items():
        calls = [
            lambda model=model, data=data: jx.fit_posterior(model, data).mean,
            lambda data=data: jax.tree.map(np.var, data),
            lambda data=data: jax.tree.map(np.copy, data),
        ]
        print(f"{name:22}" + "".join(f"{1e3 * timed(call, 5)[0]:12.0f}" for call in calls), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=[*SHAPES, "exact"], default=[*SHAPES, "exact"])
    parser.add_argument("--rows", type=int, default=10_000_000, help="for the exact posteriors")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        run_one(*json.loads(args.one))
    else:
        print_versions("numpyro")
        if kinds := [kind for kind in args.only if kind in SHAPES]:
            samplers(kinds, args.seed)
        if "exact" in args.only:
            exact(args.rows)
