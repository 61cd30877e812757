"""Intervals, errors, tests and the choice of k. A fit that the call starts from is not in its warm time."""

from typing import Any

import numpy as np

from sweeping import logliks
from sweeping import regression_data as draw
from sweeping.case import MEDIUM, SMALL, Answer, Case, Job
from sweeping.latent import SLACK, clusters, gaussian_mixture
from sweeping.libraries import jx, sk_mixture, sm_delta, sm_sandwich, stats
from sweeping.minuit import maximise
from sweeping.regression_peers import newton

REPLICATES = 200
KS = range(1, 5)
CHOICE_GAIN = 0.02  # looser than for one fit, since only the best k need reach its optimum
COUNTS = draw.arrays(draw.counts, 4)


def as_values(values: Any) -> Answer:
    return Answer(values=np.ravel(values))


def our_poisson(data: dict) -> Any:
    return jx.fit_mle(jx.Poisson(jx.Linear(["x"])), data, progress=False)


def their_poisson(data: dict) -> Any:
    return newton("Poisson")(data["y"], draw.design(data))


def our_profile(x: np.ndarray) -> Job:
    fit = jx.fit_mle(jx.Weibull(), x, progress=False)
    return Job(lambda: jx.profile_interval(fit, "shape"), as_values)


def minos(x: np.ndarray) -> Job:
    loglik = logliks.weibull(x)
    search = maximise(lambda p: loglik(*p), [1.4, 2.5], (0, 1))
    return Job(
        lambda: search.minos("x0", cl=0.95).merrors["x0"],
        lambda ends: as_values(search.values[0] + np.array([ends.lower, ends.upper])),
    )


def our_sandwich(data: dict) -> Job:
    fit = our_poisson(data)
    return Job(lambda: jx.robust_se(fit)["rate"], as_values)


def their_sandwich(data: dict) -> Job:
    fit = their_poisson(data)
    return Job(lambda: np.sqrt(sm_sandwich.cov_white_simple(fit, use_correction=False).diagonal()), as_values)


def rate_ratios(beta: np.ndarray) -> np.ndarray:
    return np.exp(beta[1:])


def our_delta(data: dict) -> Job:
    fit = our_poisson(data)
    return Job(lambda: jx.delta(fit, lambda p: rate_ratios(p["rate"])).interval, as_values)


def their_delta(data: dict) -> Job:
    fit = their_poisson(data)
    return Job(
        lambda: sm_delta.NonlinearDeltaCov(rate_ratios, fit.params, fit.cov_params()).conf_int(),
        as_values,
    )


def our_bootstrap(data: dict) -> Job:
    fit = our_poisson(data)
    return Job(lambda: jx.bootstrap(fit, REPLICATES).se["rate"], as_values)


def their_bootstrap(data: dict) -> Job:
    """Each replicate starts from the estimate, as jaxest's do."""
    x, y, start = draw.design(data), data["y"], their_poisson(data).params

    def call() -> np.ndarray:
        rng = np.random.default_rng(0)
        samples = (rng.integers(len(y), size=len(y)) for _ in range(REPLICATES))
        return np.std([newton("Poisson")(y[rows], x[rows], start).params for rows in samples], axis=0)

    return Job(call, as_values)


def our_test(data: dict) -> Job:
    columns = {"kept": data["x"][:, :2], "tested": data["x"][:, 2:], "y": data["y"]}
    models = [jx.Poisson(jx.Linear(terms), y="y") for terms in (["kept"], ["kept", "tested"])]
    return Job(
        lambda: jx.lr_test(*(jx.fit_mle(model, columns, progress=False) for model in models)),
        lambda test: as_values([test.statistic, test.pvalue]),
    )


def their_test(data: dict) -> Job:
    x = draw.design(data)

    def call() -> list:
        small, large = (newton("Poisson")(data["y"], own).llf for own in (x[:, :3], x))
        return [2 * (large - small), stats.chi2.sf(2 * (large - small), x.shape[1] - 3)]

    return Job(call, as_values)


def our_choice(x: np.ndarray) -> Job:
    return Job(
        lambda: jx.select(lambda k: jx.Mixture(jx.MultivariateNormal(), k), KS, x, progress=False),
        lambda chosen: Answer(-chosen.best.bic / 2, [chosen.k], chosen.best.status),
    )


def their_choice(x: np.ndarray) -> Job:
    return Job(
        lambda: min((gaussian_mixture(sk_mixture, k, x, gain=CHOICE_GAIN).bic(x), k) for k in KS),
        lambda best: Answer(-best[0] / 2, [best[1]]),
    )


CASES = [
    Case("profile_interval: Weibull", lambda rng, n: 3 * rng.weibull(1.7, n), our_profile, {"iminuit": minos}),
    Case("robust_se: Poisson x 4", COUNTS, our_sandwich, {"statsmodels": their_sandwich}),
    Case(
        "delta: Poisson x 4",
        COUNTS,
        our_delta,
        {"statsmodels": their_delta},
        most_rows=SMALL,
        why_no_more="the delta method reads no rows",
    ),
    Case(
        f"bootstrap: Poisson x 4, {REPLICATES} times",
        COUNTS,
        our_bootstrap,
        {"statsmodels": their_bootstrap},
        rtol=0.25,  # each side's errors have a sampling error of 5%
        most_rows=MEDIUM,
        why_no_more="a bootstrap is hundreds of fits",
    ),
    Case("lr_test: Poisson x 4, with both fits", COUNTS, our_test, {"statsmodels": their_test}),
    Case(
        f"select: Gaussian x 4, k = 1 to {KS[-1]}",
        clusters(4, 3),
        our_choice,
        {"scikit-learn": their_choice},
        slack=SLACK,
        most_rows=MEDIUM,
        why_no_more="EM with a spare component takes the peer thousands of passes",
    ),
]
