"""Each short cut gives what the plain way does."""

import numpy as np
import pytest
from helpers import TWO_NORMALS
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import jaxest as jx
from jaxest.bayes.nuts import off_resonance
from jaxest.data import rows
from jaxest.data.dataset import Dataset
from jaxest.solvers import proximal

LOGISTIC = jx.Bernoulli(p=jx.Linear(["x"]), y="y")


def tosses(rng, n):
    x = rng.normal(size=(n, 2))
    return {"x": x, "y": rng.random(n) < expit(x[:, 0])}


@pytest.mark.quick
def test_small_work_compiled_in_a_hurry_gives_the_same_fit(rng, monkeypatch, compilations):
    hurried = jx.fit_mle(LOGISTIC, data := tosses(rng, 250))
    errors, before = hurried.se["p"], len(compilations)
    assert jx.fit_mle(LOGISTIC, tosses(rng, 1000)).se["p"].max() < errors.min()
    assert len(compilations) == before
    monkeypatch.setattr(rows, "SMALL_CELLS", 0)
    thorough = jx.fit_mle(LOGISTIC, data)
    assert len(compilations) > before
    assert_allclose([thorough.params["p"], thorough.se["p"]], [hurried.params["p"], errors], rtol=1e-9)


def test_predictions_by_blocks_are_in_the_rows_order(rng):
    fit = jx.fit_mle(TWO_NORMALS, np.r_[rng.normal(size=100), rng.normal(4, 1, 100)], restarts=1)
    x, p = rng.normal(2, 3, 300_001), fit.params
    x[200_000] = np.nan
    joint = p["weights"] * np.nan_to_num(stats.norm.pdf(x[:, None], p["loc"], p["scale"]), nan=1.0)
    assert_allclose(fit.log_prob(x), np.log(joint.sum(axis=1)), atol=1e-10)
    assert_array_equal(fit.classify(x), joint.argmax(axis=1))


def test_a_sandwich_summed_by_blocks(rng):
    fit = jx.fit_mle(LOGISTIC, data := tosses(rng, 300_001))
    x = np.c_[np.ones(300_001), data["x"]]
    scores = x * (data["y"] - expit(x @ fit.params["p"]))[:, None]
    assert_allclose(jx.robust_se(fit)["p"], np.linalg.norm(scores @ fit.cov, axis=0), rtol=1e-6)


def test_a_level_too_rare_for_the_sample_is_still_estimated(rng):
    y, is_rare = rng.poisson(3, 20_000), np.arange(20_000) % 7001 == 5
    fit = jx.fit_mle(jx.Poisson(jx.Linear(["rare"]), y="y"), {"rare": is_rare, "y": y})
    assert fit.status == "ok"
    assert_allclose(np.exp(fit.params["rate"].cumsum()), [y[~is_rare].mean(), y[is_rare].mean()], rtol=1e-7)


@pytest.mark.parametrize("size", [7, 60, 99])
def test_a_sample_is_unbiased_on_sorted_rows(size, rng):
    data, certain = Dataset(np.arange(100.0) ** 2), np.array([0, 1, 50, 99])
    samples = [data.sample(size, rng, certain) for _ in range(400)]
    assert all(len(set(own.columns)) == size and own.n_obs == pytest.approx(100) for own in samples)
    assert_array_equal(samples[0].columns[:4], certain**2)
    assert np.mean([own.columns @ own.counts for own in samples]) == pytest.approx(data.columns.sum(), rel=0.03)


def test_the_lassos_step_by_signs_is_that_by_descent(rng):
    n_settled = 0
    for _ in range(30):
        x = rng.normal(size=(12, 6))
        problem = x.T @ x, 4 * rng.normal(size=6), rng.normal(size=6) * rng.integers(2, size=6), np.full(6, 3.0)
        if (found := proximal._by_signs(*problem)) is not None:
            n_settled += 1
            assert_allclose(found, proximal._by_descent(*problem), atol=1e-6)
    assert n_settled > 20


def test_no_step_of_nuts_lets_a_doubling_pass_a_whole_turn():
    steps = np.linspace(0.19, 1.6, 500)
    shorter = off_resonance(steps)
    assert (shorter <= steps).all() and (shorter > 0.8 * steps).all()
    turns = np.outer(np.arcsin(shorter / 2) / np.pi, 2 ** np.arange(1, 7) - 1)  # of a leapfrog on a standard normal
    assert ((turns > 0.5) & (turns < 1)).any(axis=1).all()
