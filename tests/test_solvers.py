import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import coin_flips, irls, linear, logistic, warned_fit, with_intercept
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import jaxest as jx


@pytest.fixture
def badly_scaled(rng):
    x = rng.normal(size=(1000, 10))
    y, units = coin_flips(rng, x @ np.full(10, 0.3)), 10 ** np.linspace(-4, 4, 10)
    beta, se = irls(x, y)
    return {"x": x * units, "y": y}, beta / units, se / units


@pytest.mark.quick
@pytest.mark.parametrize("method", ["newton", "lbfgs", optax.adam(0.05)], ids=["newton", "lbfgs", "adam"])
def test_every_method_reaches_the_maximum(method, badly_scaled):
    data, beta, se = badly_scaled
    fit = jx.fit_mle(logistic(10), data, method=method)
    assert fit.status == "ok"
    assert_allclose(fit.params["beta"], beta, rtol=1e-7)
    assert_allclose(fit.se["beta"], se, rtol=1e-6)


@pytest.mark.parametrize("method", ["newton", "lbfgs"])
def test_a_cap_is_not_convergence(method, badly_scaled):
    fit = warned_fit("not_converged", logistic(10), badly_scaled[0], method=method, max_iter=2)
    assert fit.n_iter == 2 and not fit.converged and "max_iter" in fit.message
    assert np.isnan(fit.se["beta"]).all()


def test_a_tolerance_of_zero_runs_every_iteration(badly_scaled):
    fit = jx.fit_mle(logistic(10), badly_scaled[0], tol=0, max_iter=30)
    assert fit.status == "ok" and list(fit.history.index) == list(range(31))
    assert fit.history["loglik"].iloc[0] == pytest.approx(1000 * np.log(0.5))


@pytest.mark.parametrize(
    ("x_unit", "x_shift", "y_unit", "y_shift"), [(1e-8, 0, 1e8, 0), (1e8, 0, 1e-8, 0), (1, 1e8, 1, 0), (1, 0, 1, 1e8)]
)
def test_units_do_not_matter(x_unit, x_shift, y_unit, y_shift, rng):
    x = rng.normal(size=200)
    y = 1 + 2 * x + rng.normal(size=200)
    plain = jx.fit_mle(linear(2), {"x": with_intercept(x), "y": y})
    moved = jx.fit_mle(linear(2), {"x": with_intercept(x * x_unit + x_shift), "y": y * y_unit + y_shift})
    assert moved.status == "ok"
    assert moved.params["beta"][1] * x_unit / y_unit == pytest.approx(plain.params["beta"][1], rel=1e-6)
    assert moved.se["beta"][1] * x_unit / y_unit == pytest.approx(plain.se["beta"][1], rel=1e-5)


def test_many_rows_start_from_a_sample_that_may_be_separated(rng):
    n = 100_000
    rare = np.arange(n) < 8
    x = with_intercept(rng.normal(size=n), rare)
    y = np.where(rare, np.arange(n) > 0, coin_flips(rng, x[:, 1]))
    for seed in range(3):
        fit = jx.fit_mle(logistic(3), {"x": x, "y": y}, seed=seed)
        assert fit.status == "ok"
        assert_allclose(fit.params["beta"], irls(x, y)[0], rtol=1e-6)


def test_many_parameters_take_lbfgs(rng):
    x = rng.normal(size=(3000, 300))
    y, units = coin_flips(rng, x @ np.full(300, 0.05)), 10 ** rng.uniform(-4, 4, 300)
    fit = jx.fit_mle(logistic(300), {"x": x * units, "y": y})
    assert fit.method == "lbfgs" and fit.status == "ok"
    assert_allclose(fit.params["beta"] * units, irls(x, y)[0], atol=1e-7)


def test_too_many_parameters_for_a_hessian(rng):
    group = np.repeat(np.arange(4000), 3)
    y = group % 7 + rng.normal(size=len(group))
    model = jx.Model(
        lambda p, row: stats.norm.logpdf(row["y"], p["u"][row["g"]], p["s"]), {"u": jx.real(4000), "s": jx.positive()}
    )
    fit = jx.fit_mle(model, {"g": group, "y": y})
    assert fit.status == "ok" and "3,000" in fit.summary()
    assert_allclose(fit.params["u"], y.reshape(-1, 3).mean(axis=1), atol=1e-3)
    with pytest.raises(jx.ModelError, match="3,000"):
        _ = fit.se


CURVES = {
    "saturation": (lambda b, x: b[0] * (1 - jnp.exp(-b[1] * x)), (1, 10), [200, 0.5], [1, 1], 10),
    "narrow valley": (lambda b, x: b[0] * jnp.exp(b[1] / (x + b[2])), (50, 125), [5e-3, 6e3, 350], [2, 4e5, 2.5e4], 2),
    "distant peak": (
        lambda b, x: b[0] * jnp.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
        (400, 500),
        [0.4, 4, 450],
        [0.1, 10, 480],
        0.005,
    ),
}


@pytest.mark.parametrize(("curve", "span", "truth", "start", "noise"), CURVES.values(), ids=CURVES)
def test_nonlinear_regression_from_a_far_start(curve, span, truth, start, noise, rng):
    x = np.linspace(*span, 40)
    y = np.asarray(curve(truth, x)) + noise * rng.normal(size=40)
    residuals = jax.jit(lambda b: curve(b, x) - y)
    peer = least_squares(
        residuals, truth, jax.jit(jax.jacfwd(residuals)), method="lm", ftol=1e-15, xtol=1e-15, gtol=1e-15
    )
    model = jx.Model(
        lambda p, r: stats.norm.logpdf(r["y"], curve(p["b"], r["x"]), p["s"]),
        {"b": jx.real(len(truth)), "s": jx.positive()},
    )
    fit = jx.fit_mle(model, {"x": x, "y": y}, init={"b": start})
    assert fit.status == "ok" and len(fit.restarts) == 1
    assert_allclose(np.abs(fit.params["b"]), np.abs(peer.x), rtol=1e-6)


def test_a_default_start_that_is_not_finite(rng):
    x = rng.exponential(2e5, 400)
    fit = jx.fit_mle(jx.Model(lambda p, x: jnp.log(p["rate"]) - p["rate"] * x, {"rate": jx.real()}), x)
    assert fit.params["rate"] == pytest.approx(1 / x.mean(), rel=1e-8)
    assert fit.se["rate"] == pytest.approx(1 / x.mean() / 20, rel=1e-7)


def test_restarts_find_the_higher_of_two_peaks():
    x = [-5.1, -4.9, 5.0, 5.1, 4.9]
    model = jx.Model(lambda p, x: stats.cauchy.logpdf(x, p["m"]), {"m": jx.real()})
    assert jx.fit_mle(model, x, init={"m": -5}).params["m"] < -4
    fit = jx.fit_mle(model, x, init={"m": -5}, restarts=8)
    assert fit.params["m"] > 4 and len(fit.restarts) == 8
    assert jx.fit_mle(model, x, init=[{"m": -5}, {"m": 4}]).params["m"] == pytest.approx(fit.params["m"])


@pytest.mark.parametrize("unit", [1e-8, 1e6, 1e8])
@pytest.mark.parametrize(
    "init", [{"scale": 1}, {"loc": 1e9, "scale": 1e-6}, {"loc": 0, "scale": 1e-9}, {"loc": -1e9, "scale": 1e12}]
)
def test_a_start_in_the_wrong_units(unit, init, rng):
    x = rng.normal(size=200) * unit
    fit = jx.fit_mle(jx.Normal(), x, init=init)
    assert fit.status == "ok"
    assert fit.params == pytest.approx({"loc": x.mean(), "scale": x.std()}, rel=1e-7)
    fit = jx.fit_mle(linear(2), {"x": with_intercept(np.arange(200.0)), "y": x}, init={"sigma": init["scale"]})
    assert fit.status == "ok" and fit.params["sigma"] == pytest.approx(x.std(), rel=0.02)
