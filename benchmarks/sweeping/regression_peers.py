"""Regressions as statsmodels, scikit-learn, glum and iminuit fit them. Only the first and last give errors."""

from collections.abc import Callable
from math import lgamma, log
from typing import Any

import numpy as np

from sweeping.case import Answer, Job, Side
from sweeping.libraries import glum, optimize, sk_linear, sm_discrete, sm_families, sm_glm, sm_ordinal, special
from sweeping.logliks import LOG_ROOT_2PI
from sweeping.minuit import maximise, minuit_answer
from sweeping.regression_data import FORMULA, covariates, design

Loglik = Callable[[np.ndarray, np.ndarray], float]  # of the linear predictor and the response


def tolerance(rows: int) -> float:
    """On the mean gradient: the loosest that leaves about 0.001 of log-likelihood."""
    return 0.01 / rows**0.5


def normal_loglik(eta: np.ndarray, y: np.ndarray) -> float:
    return -len(y) * (0.5 * log(np.mean((y - eta) ** 2)) + 0.5 + LOG_ROOT_2PI)


def logistic_loglik(eta: np.ndarray, y: np.ndarray) -> float:
    return y @ eta - np.log1p(np.exp(eta)).sum()


def poisson_loglik(eta: np.ndarray, y: np.ndarray) -> float:
    return y @ eta - np.exp(eta).sum() - special.gammaln(y + 1).sum()


def gamma_loglik(eta: np.ndarray, y: np.ndarray) -> float:
    """At the best shape, which no peer estimates."""
    logs = np.log(y)
    gap = np.mean(logs - eta - y * np.exp(-eta))
    shape = optimize.brentq(lambda a: log(a) + 1 - special.digamma(a) + gap, 1e-3, 1e3)
    return len(y) * (shape * (log(shape) + gap) - lgamma(shape)) - logs.sum()


def multinomial_loglik(eta: np.ndarray, y: np.ndarray) -> float:
    return eta[np.arange(len(y)), y].sum() - np.log(np.exp(eta).sum(axis=1)).sum()


def by_scikit_learn(name: str, loglik: Loglik, **settings: Any) -> Side:
    def side(data: Any) -> Job:
        y = np.asarray(data["y"])

        def call() -> tuple:
            x = covariates(data)
            return x, getattr(sk_linear, name)(tol=tolerance(len(y)), max_iter=1000, **settings).fit(x, y)

        def answer(result: tuple) -> Answer:
            x, fitted = result
            return Answer(loglik(np.squeeze(x @ fitted.coef_.T + fitted.intercept_), y))

        return Job(call, answer, bare=True)

    return side


def by_glum(family: str, loglik: Loglik) -> Side:
    """It reads a table by its own formulas, which keep a categorical column sparse."""

    def side(data: Any) -> Job:
        y = np.asarray(data["y"])
        x, settings = (data["x"], {}) if isinstance(data, dict) else (data, {"formula": FORMULA, "drop_first": True})

        def call() -> Any:
            return glum.GeneralizedLinearRegressor(family=family, alpha=0, **settings).fit(x, y)

        return Job(call, lambda fitted: Answer(loglik(fitted.linear_predictor(x), y)), bare=True)

    return side


def by_statsmodels(fit: Callable[[np.ndarray, np.ndarray], Any], loglik: Loglik | None = None) -> Side:
    """`loglik` stands in for its own where that is not at the maximum. An array's intercept is added beforehand."""

    def side(data: Any) -> Job:
        y, ready = np.asarray(data["y"]), design(data) if isinstance(data, dict) else None

        def call() -> tuple:
            x = design(data) if ready is None else ready
            result = fit(y, x)
            return loglik(x @ result.params, y) if loglik else result.llf, result.bse

        return Job(call, lambda result: Answer(result[0]))

    return side


def newton(name: str) -> Callable[..., Any]:
    def fit(y: np.ndarray, x: np.ndarray, start: np.ndarray | None = None) -> Any:
        return getattr(sm_discrete, name)(y, x, check_rank=False).fit(start, method="newton", tol=1e-4, disp=0)

    return fit


def gamma_glm(y: np.ndarray, x: np.ndarray) -> Any:
    return sm_glm.GLM(y, x, sm_families.Gamma(sm_families.links.Log())).fit(atol=1e-3)


def ordered_logit(y: np.ndarray, x: np.ndarray) -> Any:
    model = sm_ordinal.OrderedModel(y, x[:, 1:], distr="logit")
    return model.fit(method="bfgs", gtol=tolerance(len(y)), maxiter=1000, disp=0)


def tobit(data: Any) -> Job:
    """With its gradient, in Olsen's parameters, where it is concave. The observed rows need only their moments."""
    y = np.asarray(data["y"])

    def call() -> Any:
        x, seen = np.column_stack([np.ones(len(y)), covariates(data)]), y > 0
        hidden, observed = x[~seen], np.column_stack([x[seen], -y[seen]])
        moments, n = observed.T @ observed, len(observed)

        def loglik(p: np.ndarray) -> float:
            return special.log_ndtr(hidden @ -p[:-1]).sum() - 0.5 * p @ moments @ p + n * (log(p[-1]) - LOG_ROOT_2PI)

        def gradient(p: np.ndarray) -> np.ndarray:
            z = hidden @ -p[:-1]
            return (
                np.append(-np.exp(-0.5 * z**2 - LOG_ROOT_2PI - special.log_ndtr(z)) @ hidden, n / p[-1]) - moments @ p
            )

        return maximise(loglik, [0] * x.shape[1] + [1], [x.shape[1]], gradient)

    return Job(call, minuit_answer)
