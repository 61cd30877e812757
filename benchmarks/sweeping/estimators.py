"""`fit_map`, `fit_posterior` and `fit_many`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sweeping import logliks
from sweeping import regression_data as draw
from sweeping.case import MEDIUM, Answer, Case, Job, Side
from sweeping.libraries import jax, jx, numpyro, pd, sk_linear, special, stats
from sweeping.minuit import maximise
from sweeping.regression_peers import logistic_loglik, newton, tolerance

WIDTH = 0.5  # of the normal prior on slopes
CHAINS, DRAWS = 4, 500
SET_ROWS = 110  # of each of the many data sets


def shrunk_logistic() -> Any:
    return jx.Bernoulli(jx.Linear(["x"], prior=jx.Normal(0, WIDTH)))


def ridge(data: dict, solver: str = "newton-cholesky") -> np.ndarray:
    model = sk_linear.LogisticRegression(C=WIDTH**2, solver=solver, tol=tolerance(len(data["y"])))
    return np.append(model.fit(data["x"], data["y"]).intercept_, model.coef_)


def ridge_score(data: dict, beta: np.ndarray) -> Answer:
    return Answer(logistic_loglik(beta[0] + data["x"] @ beta[1:], data["y"]) - 0.5 * np.sum((beta[1:] / WIDTH) ** 2))


def our_ridge(data: dict) -> Job:
    model = shrunk_logistic()
    return Job(lambda: jx.fit_map(model, data, progress=False).params["p"], lambda beta: ridge_score(data, beta))


def their_ridge(solver: str) -> Side:
    return lambda data: Job(lambda: ridge(data, solver), lambda beta: ridge_score(data, beta))


def penalty(data: dict) -> float:
    """The lasso's, on the total log-likelihood. It sets some slopes to 0 at every size."""
    return 0.08 * len(data["y"])


def lasso_score(data: dict, beta: np.ndarray) -> Answer:
    residuals = data["y"] - beta[0] - data["x"] @ beta[1:]
    return Answer(-0.5 * residuals @ residuals - penalty(data) * np.abs(beta[1:]).sum())


def our_lasso(data: dict) -> Job:
    model = jx.Normal(jx.Linear(["x"], prior=jx.Laplace(0, 1 / penalty(data))), scale=1.0)
    return Job(lambda: jx.fit_map(model, data, progress=False).params["loc"], lambda beta: lasso_score(data, beta))


def their_lasso(data: dict) -> Job:
    n = len(data["y"])
    model = sk_linear.Lasso(penalty(data) / n, precompute=True, tol=1e-3 / n)
    return Job(
        lambda: np.append(model.fit(data["x"], data["y"]).intercept_, model.coef_), lambda b: lasso_score(data, b)
    )


def as_values(moments: tuple) -> Answer:
    return Answer(values=np.hstack(moments))


def our_moments(make_model: Callable[[], Any], slot: str, method: str) -> Side:
    def side(data: Any) -> Job:
        model = make_model()

        def call() -> Any:
            posterior = jx.fit_posterior(model, data, method=method, progress=False)
            return posterior.status, posterior.mean[slot], posterior.sd[slot]

        return Job(call, lambda result: as_values(result[1:])._replace(status=result[0]))

    return side


def conjugate_poisson(counts: np.ndarray) -> Job:
    def call() -> tuple:
        posterior = stats.gamma(2 + counts.sum(), scale=1 / (1 + len(counts)))
        return posterior.mean(), posterior.std()

    return Job(call, as_values)


def normal_approximation(data: dict) -> Job:
    """scikit-learn's mode and the Hessian there. Unlike jaxest's, nothing checks that the normal fits."""
    x = draw.design(data)

    def call() -> tuple:
        beta = ridge(data)
        p = special.expit(x @ beta)
        precision = (x.T * (p * (1 - p))) @ x + np.diag([0] + [WIDTH**-2] * (len(beta) - 1))
        return beta, np.sqrt(np.linalg.inv(precision).diagonal())

    return Job(call, as_values)


def draws_answer(draws: np.ndarray) -> Answer:
    """The score is the log of the least effective sample size, so that speed is not bought with worse draws."""
    least = numpyro.diagnostics.effective_sample_size(draws).min()
    return Answer(np.log(least), np.append(draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))))


def our_nuts(data: dict) -> Job:
    model = jx.Bernoulli(jx.Linear(["x"], prior=jx.Normal(0, WIDTH), intercept_prior=jx.Normal(0, WIDTH)))
    options = {"method": "nuts", "chains": CHAINS, "draws": DRAWS, "progress": False}
    return Job(lambda: jx.fit_posterior(model, data, **options).draws["p"], draws_answer)


def their_nuts(data: dict) -> Job:
    """Batched chains, a dense metric and a short warm-up. The whole run is jitted, or each call would compile."""
    numpyro.enable_x64()

    def model(x, y):
        beta = numpyro.sample("beta", numpyro.distributions.Normal(0, WIDTH).expand([x.shape[1] + 1]))
        numpyro.sample("y", numpyro.distributions.Bernoulli(logits=beta[0] + x @ beta[1:]), obs=y)

    @jax.jit
    def sample(key, data):
        options = {"num_chains": CHAINS, "chain_method": "vectorized", "progress_bar": False}
        kernel = numpyro.infer.NUTS(model, dense_mass=True)
        sampler = numpyro.infer.MCMC(kernel, num_warmup=300, num_samples=DRAWS, **options)
        sampler.run(key, **data)
        return sampler.get_samples(group_by_chain=True)["beta"]

    return Job(lambda: np.asarray(sample(jax.random.PRNGKey(0), data)), draws_answer)


def our_many(make_model: Callable[[], Any], **options: str) -> Side:
    def side(data: Any) -> Job:
        model = make_model()

        def call() -> tuple:
            fits = jx.fit_many(model, data, progress=False, **options)
            return fits, fits.se

        return Job(call, lambda result: Answer(result[0].loglik.sum(), status=" ".join(sorted(set(result[0].status)))))

    return side


def many_weibulls(sets: np.ndarray) -> Job:
    def fit(x: np.ndarray) -> float:
        loglik = logliks.weibull(x)
        return -maximise(lambda p: loglik(*p), [1.4, 2.5], (0, 1)).fval

    return Job(lambda: sum(map(fit, sets)), Answer)


def sites(rng: np.random.Generator, n: int) -> Any:
    data = draw.arrays(draw.counts, 2)(rng, n)
    site = rng.integers(max(n // SET_ROWS, 1), size=n)
    return pd.DataFrame({"a": data["x"][:, 0], "b": data["x"][:, 1], "y": data["y"], "site": site})


def many_poissons(table: Any) -> Job:
    def call() -> list:
        x, y = np.column_stack([np.ones(len(table)), table.a, table.b]), table.y.to_numpy()
        fits = (newton("Poisson")(y[rows], x[rows]) for rows in table.groupby("site").indices.values())
        return [(fit.llf, fit.bse) for fit in fits]

    return Job(call, lambda results: Answer(sum(loglik for loglik, _ in results)))


CASES = [
    Case(
        "fit_map: ridge logistic x 14",
        draw.arrays(draw.binary, 14),
        our_ridge,
        {f"scikit-learn {solver}": their_ridge(solver) for solver in ("lbfgs", "newton-cholesky")},
    ),
    Case("fit_map: lasso x 17", draw.arrays(draw.linear, 17), our_lasso, {"scikit-learn": their_lasso}),
    Case(
        "fit_posterior: exact Poisson",
        lambda rng, n: rng.poisson(6, n),
        our_moments(lambda: jx.Poisson(jx.Gamma(2, 1)), "rate", "exact"),
        {"scipy": conjugate_poisson},
        rtol=1e-9,
    ),
    Case(
        "fit_posterior: Laplace, logistic x 6",
        draw.arrays(draw.binary, 6),
        our_moments(shrunk_logistic, "p", "laplace"),
        {"scikit-learn": normal_approximation},
        rtol=0.03,  # jaxest's moments are those of its draws
    ),
    Case(
        "fit_posterior: NUTS, logistic x 3",
        draw.arrays(draw.binary, 3),
        our_nuts,
        {"numpyro": their_nuts},
        slack=0.5,
        rtol=0.03,
        most_rows=MEDIUM,
        why_no_more="NUTS reads every row tens of thousands of times",
    ),
    Case(
        f"fit_many: Weibull, sets of {SET_ROWS}",
        lambda rng, n: 3 * rng.weibull(1.7, (max(n // SET_ROWS, 1), SET_ROWS)),
        our_many(lambda: jx.Weibull()),
        {"iminuit": many_weibulls},
    ),
    Case(
        f"fit_many: Poisson x 2, groups of about {SET_ROWS}",
        sites,
        our_many(lambda: jx.Poisson(jx.Linear(["a", "b"])), by="site"),
        {"statsmodels": many_poissons},
    ),
]
