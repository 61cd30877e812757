import numpy as np
import pytest
from helpers import TWO_NORMALS, coin_flips, irls, linear, logistic, warned_fit, with_intercept
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture

import jaxest as jx

pytestmark = pytest.mark.quick
TOSSES = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0]
THREE_COINS = [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]


def test_seventy_white_balls():
    for fit in jx.fit_mle(jx.Binomial(trials=100), [70]), jx.fit_mle(jx.Bernoulli(), [1] * 70 + [0] * 30):
        assert fit.status == "ok"
        assert fit.params["p"] == pytest.approx(0.7, rel=1e-12)
        assert fit.se["p"] == pytest.approx(np.sqrt(0.7 * 0.3 / 100), rel=1e-9)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (3, 3), (0.5, 0.5), (50, 7)])
def test_two_heads_in_ten(a, b):
    coin = jx.Bernoulli(p=jx.Beta(a, b))
    mle, mode = jx.fit_mle(coin, TOSSES), jx.fit_map(coin, TOSSES)
    assert mle.params["p"] == pytest.approx(0.2, rel=1e-12)
    assert "prior was ignored" in mle.summary()
    assert mode.params["p"] == pytest.approx((2 + a - 1) / (10 + a + b - 2), rel=1e-8)
    assert mode.log_posterior == pytest.approx(mode.loglik + jx.Beta(a, b).log_prob(mode.params["p"]))
    assert mode.aic is None and mode.bic is None and mle.log_posterior is None


def test_linear_regression(rng):
    x = with_intercept(rng.normal(size=(200, 2)))
    y = x @ [1, 2, -3] + rng.normal(size=200)
    fit = jx.fit_mle(linear(3), {"x": x, "y": y})
    beta, (rss,), *_ = np.linalg.lstsq(x, y)
    assert_allclose(fit.params["beta"], beta, rtol=1e-8)
    assert_allclose(fit.params["sigma"], np.sqrt(rss / 200), rtol=1e-8)
    assert_allclose(fit.cov[:3, :3], rss / 200 * np.linalg.inv(x.T @ x), rtol=1e-6)


def test_logistic_regression(rng):
    x = with_intercept(rng.normal(size=(200, 2)))
    y = coin_flips(rng, x @ [0.5, 1, -1])
    fit = jx.fit_mle(logistic(3), {"x": x, "y": y})
    beta, se = irls(x, y)
    assert_allclose(fit.params["beta"], beta, rtol=1e-8)
    assert_allclose(fit.se["beta"], se, rtol=1e-7)


def test_heights_of_two_sexes(rng):
    heights = np.r_[rng.normal(162, 5, 600), rng.normal(178, 6, 400)]
    fit = jx.fit_mle(TWO_NORMALS, heights)
    peer = GaussianMixture(2, tol=1e-14, reg_covar=0, max_iter=10**5, means_init=[[162], [178]]).fit(heights[:, None])
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(1000 * peer.score(heights[:, None]), abs=1e-6)
    assert_allclose(fit.params["loc"], peer.means_.ravel(), rtol=1e-6)
    assert_allclose(fit.responsibilities(heights), peer.predict_proba(heights[:, None]), atol=1e-5)
    assert fit.aic == pytest.approx(peer.aic(heights[:, None]))
    assert fit.bic == pytest.approx(peer.bic(heights[:, None]))


@pytest.mark.parametrize("options", [{}, {"tol": 0, "max_iter": 1}])
def test_three_coins(options):
    init = {"weights": [0.4, 0.6], "p": [0.6, 0.7]}
    model = jx.Mixture(jx.Bernoulli(), 2)
    fit = warned_fit("unidentified", model, THREE_COINS, init=init, method="plain_em", **options)
    assert_allclose([fit.params["weights"][0], *fit.params["p"]], [76 / 187, 51 / 95, 119 / 185], rtol=1e-12)
    assert fit.loglik == pytest.approx(6 * np.log(0.6) + 4 * np.log(0.4), abs=1e-12)
    assert fit.converged and np.isnan(fit.se["p"]).all()
