"""Maxima without a zero gradient: kinks, cliffs and listed values."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import warned_fit, with_intercept
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import linprog

import jaxest as jx

pytestmark = pytest.mark.xdist_group("kinks")


def check_loss(p, row):
    residual = row["y"] - row["x"] @ p["beta"]
    return -residual * (row["level"] - (residual < 0))


def quantile_regression(x, y, level):
    n, k = x.shape
    prices = np.r_[np.zeros(k), np.full(n, level), np.full(n, 1 - level)]
    best = linprog(
        prices, A_eq=np.c_[x, np.eye(n), -np.eye(n)], b_eq=y, bounds=[(None, None)] * k + [(0, None)] * 2 * n
    )
    return best.x[:k], best.fun


@pytest.mark.parametrize("method", ["auto", "nelder_mead"])
def test_a_laplace_location_is_the_median(method, rng):
    fit = jx.fit_mle(jx.Laplace(), x := rng.laplace(3, 2, 101), method=method)
    scale = np.abs(x - np.median(x)).mean()
    assert fit.status == "ok" and method in ("auto", fit.method)
    assert_allclose([fit.params["loc"], fit.params["scale"]], [np.median(x), scale], rtol=1e-8)
    assert_allclose(list(fit.se.values()), scale / np.sqrt(101), rtol=1e-2)


def test_a_custom_quantile_loss_reaches_the_linear_programs_optimum(rng):
    model = jx.Model(check_loss, {"beta": jx.real(3)})
    for level, unit in [(0.5, 1.0), (0.9, 1e-6), (0.1, 1e6)]:
        x = with_intercept(rng.normal(size=(101, 2)))
        y = x @ [1, 2, 3] + rng.standard_t(3, 101)
        beta, loss = quantile_regression(x, y, level)
        fit = jx.fit_mle(model, {"x": x * [1, unit, 1], "y": y, "level": np.full(101, level)})
        assert fit.status == "ok" and "kink" in fit.message
        assert fit.loglik == pytest.approx(-loss, abs=1e-8)
        assert_allclose(fit.params["beta"] * [1, unit, 1], beta, rtol=1e-6)


def test_median_regression_with_a_repeated_column_is_unidentified(rng):
    x = rng.normal(size=(101, 2))
    y = x @ [2, 3] + rng.laplace(size=101)
    beta, loss = quantile_regression(with_intercept(x), y, 0.5)
    fit = warned_fit("unidentified", jx.Laplace(loc=jx.Linear(["x"])), {"x": x[:, [0, 1, 1]], "y": y})
    assert fit.flagged == ["loc[2]", "loc[3]"]
    assert_allclose([*fit.params["loc"][:2], fit.params["loc"][2:].sum()], beta, rtol=1e-6)
    assert fit.params["scale"] == pytest.approx(2 * loss / 101)


@pytest.mark.parametrize("unit", [1.0, 1e-12])
def test_a_custom_end_point_stays_on_its_cliff(unit, rng):
    model = jx.Model(lambda p, x: jnp.where(x <= p["top"], -jnp.log(p["top"]), -jnp.inf), {"top": jx.positive()})
    fit = jx.fit_mle(model, x := unit * rng.uniform(0, 3, 101))
    assert (fit.status, fit.flagged) == ("boundary", ["top"]) and np.isnan(fit.se["top"])
    assert fit.params["top"] == pytest.approx(x.max(), rel=1e-10) and fit.params["top"] >= x.max()


def test_a_custom_cliff_leaves_the_other_parameter_its_error(rng):
    def loglik(p, x):
        return jnp.where(x >= p["loc"], -(x - p["loc"]) / p["scale"] - jnp.log(p["scale"]), -jnp.inf)

    x = 10 + rng.exponential(2, 101)
    fit = jx.fit_mle(jx.Model(loglik, {"loc": jx.real(), "scale": jx.positive()}), x)
    scale = x.mean() - x.min()
    assert (fit.status, fit.flagged) == ("boundary", ["loc"])
    assert_allclose([*fit.params.values(), fit.se["scale"]], [x.min(), scale, scale / np.sqrt(101)], rtol=1e-7)


def test_nelder_mead_on_a_smooth_model_has_the_usual_errors(rng):
    x = rng.gamma(3, 2, 101)
    simplex, newton = (
        jx.fit_mle(jx.Gamma(), x, method=m, init={"shape": 1, "rate": 1}) for m in ("nelder_mead", "auto")
    )
    assert (simplex.status, simplex.method) == ("ok", "nelder_mead")
    assert_allclose(simplex.table(), newton.table(), rtol=1e-6)


def test_a_choice_prior_is_enumerated(rng):
    x, means, chances = rng.normal(1.4, 2, 20), np.array([0.0, 1.0, 2.0]), np.array([1.0, 1.0, 8.0])
    fit = jx.fit_map(jx.Normal(loc=jx.Choice(means, chances)), x)
    scales = np.sqrt(np.mean((x[:, None] - means) ** 2, axis=0))
    posteriors = stats.norm.logpdf(x[:, None], means, scales).sum(axis=0) + np.log(chances / 10)
    best = posteriors.argmax()
    assert fit.params["loc"] == means[best] and np.isnan(fit.se["loc"])
    assert_allclose([fit.params["scale"], fit.log_posterior], [scales[best], posteriors[best]], rtol=1e-8)


def test_an_outlier_that_the_sample_misses_does_not_spoil_the_start(rng):
    x = np.r_[rng.weibull(20, 100_000), 1e30]
    fit = jx.fit_mle(jx.Weibull(), x)
    shape, scale = fit.params["shape"], fit.params["scale"]
    assert fit.status == "ok" and np.mean((x / scale) ** shape) == pytest.approx(1)
    assert np.mean(np.log(x / scale) * ((x / scale) ** shape - 1)) == pytest.approx(1 / shape)
