"""The shortcuts for many rows or many parameters give the plain answers."""

import gc
import weakref

import numpy as np
import pytest
from helpers import coin_flips, irls, warned_fit, with_intercept
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import digamma

import jaxest as jx

pytestmark = pytest.mark.xdist_group("large fits")
N = 140_000  # enough for threads
LOGISTIC = jx.Bernoulli(jx.Linear(["x"], prior=jx.Normal(0, 1)))


@pytest.mark.parametrize("rare", [0.5, 2e-3, 1e-4], ids=["common", "scarce in the sample", "absent from it"])
def test_a_regression_on_many_sorted_rows(rare, rng):
    x = np.column_stack([np.sort(rng.normal(size=N)), rng.random(N) < rare])
    y = coin_flips(rng, x @ [1, -0.5])
    fit = jx.fit_mle(LOGISTIC, {"x": x, "y": y})
    beta, se = irls(with_intercept(x), y)
    assert fit.status == "ok" and fit.history.loglik.iloc[-1] == fit.loglik == fit.restarts.loglik.max()
    assert_allclose(fit.params["p"], beta, atol=1e-5 * se.min())
    assert_allclose(fit.se["p"], se, rtol=1e-4 if rare < 0.5 else 1e-5)
    assert fit.loglik == pytest.approx(fit.log_prob({"x": x, "y": y}).sum(), abs=1e-7)


def test_the_prior_counts_once_however_the_rows_are_shared_out(rng):
    x = rng.integers(2, size=(N, 2))
    y = coin_flips(rng, x @ [1, -0.5])
    rows, counts = np.unique(np.c_[x, y], axis=0, return_counts=True)
    many = jx.fit_map(LOGISTIC, {"x": 0.01 * x, "y": y})
    few = jx.fit_map(LOGISTIC, {"x": 0.01 * rows[:, :2], "y": rows[:, 2]}, counts=counts)
    assert_allclose(many.table(), few.table(), rtol=1e-6)
    assert many.log_posterior == pytest.approx(few.log_posterior, abs=1e-7)


@pytest.mark.parametrize("shape", [2.0, 1e10])
def test_statistics_that_are_summed_once(shape, rng):
    fit = jx.fit_mle(jx.Gamma(mean=None), x := rng.gamma(shape, 3, N))
    ours, gap = fit.params["shape"], np.mean((x / x.mean() - 1) - np.log1p(x / x.mean() - 1))
    assert fit.status == "ok" and fit.params["mean"] == pytest.approx(x.mean(), rel=1e-10)
    assert (np.log(ours) - digamma(ours) if shape < 10 else 0.5 / ours) == pytest.approx(gap, rel=1e-7, abs=0)
    assert fit.loglik == pytest.approx(fit.log_prob(x).sum(), abs=1e-6)


def test_a_summed_fit_far_from_the_origin(rng):
    fit = jx.fit_mle(jx.Normal(), x := 1.7e9 + rng.normal(0, 5, N))
    assert_allclose([fit.params["scale"], fit.se["loc"]], [x.std(), x.std() / np.sqrt(N)], rtol=1e-9)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(x, x.mean(), x.std()).sum(), abs=1e-6)


def test_rows_are_freed_with_their_fit(rng):
    gc.disable()
    try:
        fit = jx.fit_mle(jx.Normal(), rng.normal(size=N))
        rows = weakref.ref(fit._objective.rows.columns["y"])
        del fit
        assert rows() is None
    finally:
        gc.enable()


def test_many_coefficients_are_judged_as_carefully_as_few(rng, monkeypatch):
    monkeypatch.setattr("jaxest.estimation.finish.CHEAP", 0)
    x = rng.normal(size=(3000, 260))
    y = coin_flips(rng, 0.05 * x.sum(axis=1))
    fit, (beta, se) = jx.fit_mle(LOGISTIC, {"x": x, "y": y}), irls(with_intercept(x), y)
    assert (fit.status, fit.method) == ("ok", "lbfgs")
    assert_allclose([fit.params["p"], fit.se["p"]], [beta, se], rtol=1e-5, atol=1e-9)
    x[:, 0] = y & (np.arange(3000) < 20)
    assert warned_fit("no_maximum", LOGISTIC, {"x": x, "y": y}).flagged == ["p[1]"]
    x[:, 0] = x[:, 1] - x[:, 2]
    assert warned_fit("unidentified", LOGISTIC, {"x": x, "y": y}).flagged == ["p[1]", "p[2]", "p[3]"]
