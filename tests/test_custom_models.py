import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TWO_NORMALS, linear, with_intercept
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import stats as scipy_stats

import jaxest as jx


def test_every_constraint_at_once(rng):
    def loglik(p, row):
        return (
            stats.multivariate_normal.logpdf(row["pair"], p["means"], p["cov"])
            + jnp.log(p["shares"][row["kind"]])
            + stats.norm.logpdf(row["x"], p["level"], p["sd"])
            + stats.norm.logpdf(row["z"], p["between"]).sum()
        )

    params = {
        "shares": jx.simplex(3),
        "means": jx.ordered(2),
        "cov": jx.covariance(2),
        "level": jx.nonnegative(),
        "sd": jx.positive(),
        "between": jx.interval(-1, [5, 10]),
    }
    n = 200
    data = {
        "pair": rng.multivariate_normal([-1, 3], [[2, 1], [1, 3]], n),
        "kind": rng.integers(3, size=n),
        "x": rng.normal(4, 2, n),
        "z": rng.normal([0, 8], 1, (n, 2)),
    }
    fit = jx.fit_mle(jx.Model(loglik, params), data, restarts=2)
    shares, cov = np.bincount(data["kind"]) / n, np.cov(data["pair"].T, ddof=0)
    expected = [shares, data["pair"].mean(0), cov, data["x"].mean(), data["x"].std(), data["z"].mean(0)]
    assert list(fit.params) == list(params) and fit.n_params == 11 and fit.status == "ok"
    for got, want in zip(fit.params.values(), expected, strict=True):
        assert_allclose(got, want, rtol=1e-7)
    assert_allclose(fit.se["shares"], np.sqrt(shares * (1 - shares) / n), rtol=1e-6)
    assert_allclose(fit.se["cov"], np.sqrt((cov**2 + np.outer(np.diag(cov), np.diag(cov))) / n), rtol=1e-6)


def test_priors_add_up_to_ridge_regression(rng):
    x, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    model = jx.Model(
        lambda p, row: stats.norm.logpdf(row["y"], row["x"] @ p["beta"]),
        {"beta": jx.real(3, prior=jx.Normal(0, 0.5))},
        log_prior=lambda p: -3 * p["beta"] @ p["beta"],
    )
    data = {"x": x, "y": y}
    fit = jx.fit_map(model, data)
    assert_allclose(fit.params["beta"], np.linalg.solve(x.T @ x + 10 * np.eye(3), x.T @ y), rtol=1e-9)
    assert jx.log_posterior(model, data)(fit.params) == pytest.approx(fit.log_posterior)
    assert jx.log_likelihood(model, data)(fit.params) == pytest.approx(fit.loglik)
    assert_allclose(jx.fit_mle(model, data).params["beta"], np.linalg.lstsq(x, y)[0], rtol=1e-9)


def test_map_has_no_jacobian():
    model = jx.Model(
        lambda p, y: stats.poisson.logpmf(y, p["rate"]),
        {"rate": jx.positive()},
        lambda p: stats.gamma.logpdf(p["rate"], 2),
    )
    assert jx.fit_map(model, [0, 1, 0]).params["rate"] == pytest.approx(0.5)


@pytest.mark.quick
def test_log_likelihood_under_jit_grad_and_vmap(rng, compilations):
    x = rng.normal(size=10_000)
    params = {"weights": np.array([0.3, 0.7]), "loc": np.array([0.0, 1.0]), "scale": np.array([1.0, 2.0])}
    densities = params["weights"] * scipy_stats.norm.pdf(x[:, None], params["loc"], params["scale"])
    scores = densities / densities.sum(1, keepdims=True) * (x[:, None] - params["loc"]) / params["scale"] ** 2
    run = jax.jit(lambda f, stack: jax.vmap(jax.value_and_grad(f))(stack))
    stack = jax.tree.map(lambda value: np.stack([value] * 2), params)
    values, gradients = run(jx.log_likelihood(TWO_NORMALS, x), stack)
    assert_allclose(values, np.log(densities.sum(1)).sum())
    assert_allclose(gradients["loc"][1], scores.sum(0))
    compilations.clear()
    assert run(jx.log_likelihood(TWO_NORMALS, x + 1), stack)[0].tolist() != values.tolist()
    assert not compilations


@pytest.mark.quick
def test_other_data_and_an_equal_function_compile_nothing(rng, compilations):
    def fit(n):
        x = with_intercept(rng.normal(size=n))
        return jx.fit_mle(linear(2), {"x": x, "y": x[:, 1] + rng.normal(size=n)}, restarts=1).se

    fit(400)
    assert compilations
    compilations.clear()
    fit(390)
    assert not compilations


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["number", "array", "jitted closure"])
def test_a_changed_global_is_seen(kind):
    state = {"array": np.zeros(2)}

    def loglik(p, x):
        shift = {"number": state["number"], "array": jnp.sum(state["array"] + 0 * x), "jitted closure": state["f"](x)}
        return -((x + shift[kind] - p["m"]) ** 2)

    model, fits = jx.Model(loglik, {"m": jx.real()}), []
    for value in (1.0, 1.0 + 1e-6, 5.0):
        held = np.array([value if kind == "jitted closure" else 0, 0])
        state["array"][0], state["number"] = value, value if kind == "number" else 0.0
        state["f"] = jax.jit(lambda x, held=held: jnp.sum(held + 0 * x))
        fits.append(jx.fit_mle(model, [0.0, 2.0]))
        assert fits[-1].params["m"] == pytest.approx(1 + value, rel=1e-12)
    assert fits[0].log_prob([1.0])[0] == pytest.approx(0)


def test_nan_in_a_branch_not_taken(rng):
    x = rng.normal(3, 2, 100)
    x[::9] = np.nan
    model = jx.Model(
        lambda p, row: jnp.where(~row["gap"], stats.norm.logpdf(row["x"], p["m"], p["s"]), 0.0),
        {"m": jx.real(), "s": jx.positive()},
    )
    fit = jx.fit_mle(model, {"x": x, "gap": np.isnan(x)})
    assert fit.params == pytest.approx({"m": np.nanmean(x), "s": np.nanstd(x)})


def test_a_sampler_sees_the_rows_covariates(rng):
    model = jx.Model(
        lambda p, row: stats.norm.logpdf(row["y"], p["b"] * row["x"]),
        {"b": jx.real(init=1.0)},
        sample=lambda p, key, row: p["b"] * row["x"] + jax.random.normal(key),
    )
    x = np.arange(100.0)
    fit = jx.fit_mle(model, {"x": x, "y": 3 * x + rng.normal(size=100)})
    noise = fit.sample(3000, seed=0) - fit.params["b"] * np.tile(x, 30)
    assert scipy_stats.kstest(noise, "norm").pvalue > 0.01


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64", "object"])
def test_a_columns_type_follows_its_use_and_not_its_dtype(dtype, rng):
    def loglik(p, row):
        residual = row["y"] - p["m"][row["group"]] - p["b"] * row["t"] ** 3 / 1e21
        return jnp.where(~row["skip"], -(residual**2), 0.0)

    group, skip, t = rng.integers(2, size=100), rng.integers(2, size=100), rng.integers(10**6, 10**7, 100)
    y = rng.normal(size=100)
    data = {"y": y, "group": group.astype(dtype), "skip": skip.astype(dtype), "t": t.astype(dtype)}
    fit = jx.fit_mle(jx.Model(loglik, {"m": jx.real(2), "b": jx.real()}), data)
    design = np.column_stack([np.eye(2)[group], (t / 1e7) ** 3])
    assert_allclose([*fit.params["m"], fit.params["b"]], np.linalg.lstsq(design[skip == 0], y[skip == 0])[0])
    assert copy.deepcopy(fit).log_prob(data).sum() == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    "mean",
    [
        lambda p, row: p["m"][row["g"]],
        lambda p, row: p["m"][row["g"].astype(int)],
        lambda p, row: jax.jit(lambda m, g: m[jnp.stack([g, g])].mean())(p["m"], row["g"]),
    ],
)
def test_an_index_past_the_end_is_refused(mean):
    model = jx.Model(lambda p, row: -0.5 * (row["y"] - mean(p, row)) ** 2, {"m": jx.real(3)})
    data = {"g": np.array([0, 1, 2, 2]), "y": np.array([1.0, 2.0, 3.0, 5.0])}
    from_one, fit = data | {"g": data["g"] + 1}, jx.fit_mle(model, data)
    assert fit.params["m"] == pytest.approx([1, 2, 4])
    for call in (lambda: jx.fit_mle(model, from_one), lambda: jx.fit_mle(jx.Mixture(model, 2), from_one)):
        with pytest.raises(jx.DataError, match=r"entry 3 .* count from 0"):
            call()
    with pytest.raises(jx.DataError, match="entry 3"):
        fit.log_prob(from_one)
    assert jax.jit(lambda p: jx.log_likelihood(model, data)(p))(fit.params) == pytest.approx(fit.loglik)


def test_an_index_past_the_end_is_allowed_where_it_is_masked():
    def loglik(p, row):
        return (
            -0.5 * (row["y"] - jnp.where(row["g"] < 2, p["m"][row["g"]], 0.0) - (row["g"] < 1) * p["m"][row["g"]]) ** 2
        )

    fit = jx.fit_mle(jx.Model(loglik, {"m": jx.real(2)}), {"g": [0, 1, 2], "y": [4.0, 3.0, 1.0]})
    assert fit.params["m"] == pytest.approx([2, 3])
