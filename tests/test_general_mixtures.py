"""Mixtures of regressions, wrappers, custom models and unlike components, with covariates and labels."""

import jax
import numpy as np
import pytest
from helpers import TWO_NORMALS, numerical_derivatives, warned_fit
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import jaxest as jx

N = 200
NORMAL = jx.Model(
    lambda p, y: norm.logpdf(y, p["loc"], p["scale"]),
    {"loc": jx.real(), "scale": jx.positive()},
    sample=lambda p, key, _: p["loc"] + p["scale"] * jax.random.normal(key),
)
LINES = jx.Mixture(jx.Normal(jx.Linear("x")), 2)
GATED = jx.Mixture(jx.Normal(), 2, weights=jx.Linear("x"))


@pytest.fixture
def second(rng):
    return rng.random(N) < 0.4


@pytest.fixture
def y(rng, second):
    return rng.normal(size=N) + 3.5 * second


@pytest.fixture
def lines(rng, second):
    x = rng.normal(size=N)
    return {"x": x, "y": np.where(second, 1 + 2 * x, -x) + 0.5 * rng.normal(size=N)}


def assert_is_the_maximum(fit, loglik):
    """`loglik` takes `fit.names` but for the last of plain weights, and is computed without the package."""
    kept = [i for i, name in enumerate(fit.names) if name != "weights[1]"]
    table = fit.table()
    at, se = table.estimate[table.se != 0].to_numpy()[kept], np.sqrt(np.diag(fit.cov))[kept]
    gradient, hessian = numerical_derivatives(loglik, at)
    assert fit.status == "ok" and fit.loglik == pytest.approx(loglik(at), abs=1e-8)
    assert_allclose(gradient * se, 0, atol=1e-4)
    assert_allclose(se, np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=1e-3)


def mixed(weight, first, second):
    return np.log(weight * first + (1 - weight) * second).sum()


@pytest.mark.xdist_group("custom mixture")
def test_a_custom_model_mixes_as_the_family_does(y):
    ours, family = jx.fit_mle(jx.Mixture(NORMAL, 2), y), jx.fit_mle(TWO_NORMALS, y)
    assert_allclose(ours.table(), family.table(), rtol=1e-6)
    assert_allclose(ours.responsibilities(y), family.responsibilities(y), atol=1e-7)
    assert stats.ks_2samp(ours.sample(2000, seed=0), family.sample(2000, seed=1)).pvalue > 0.01
    assert_allclose(jx.bootstrap(ours, 20).params["loc"], jx.bootstrap(family, 20).params["loc"], atol=1e-5)


@pytest.mark.xdist_group("custom mixture")
def test_a_numerical_m_step_gives_the_textbook_iterates(y):
    options = {"init": {"weights": [0.5, 0.5], "loc": [1, 2], "scale": [2, 3]}, "method": "plain_em", "tol": 0}
    ours, family = (
        warned_fit("not_converged", m, y, max_iter=12, **options) for m in (jx.Mixture(NORMAL, 2), TWO_NORMALS)
    )
    assert_allclose(ours.history, family.history, rtol=1e-6)
    assert (np.diff(ours.history.loglik) > 0).all()


@pytest.mark.xdist_group("custom mixture")
def test_a_custom_component_that_collapses_on_ties_is_set_aside(y):
    y[:8] = 7.0
    fit = jx.fit_mle(jx.Mixture(NORMAL, 2), y)
    assert fit.loglik == pytest.approx(jx.fit_mle(TWO_NORMALS, y).loglik) and fit.params["scale"].min() > 0.3
    assert warned_fit("degenerate", jx.Mixture(NORMAL, 2), np.arange(N) % 2 * 1.0).flagged


def test_t_components_shrug_off_outliers(y):
    y[:2] = 60, -90
    fit = jx.fit_mle(jx.Mixture(jx.StudentT(), 2, shared=["df"]), y, restarts=16)
    assert_allclose(fit.params["loc"], [0, 3.5], atol=0.3)
    assert_is_the_maximum(fit, lambda p: mixed(p[0], *stats.t.pdf(y, p[1], p[2:4, None], p[4:, None])))


@pytest.mark.xdist_group("lines")
def test_linear_regressions_by_their_statistics(lines):
    fit, x = jx.fit_mle(LINES, lines), lines["x"]

    def loglik(p):
        return mixed(p[0], *(stats.norm.pdf(lines["y"], a + b * x, s) for a, b, s in [p[[1, 2, 5]], p[[3, 4, 6]]]))

    assert fit._likelihood.summed and "loc[1,x]" in fit.table().index
    assert_is_the_maximum(fit, loglik)
    assert_allclose(fit.predict({"x": [0.0, 1.0]}), fit.params["weights"] @ fit.params["loc"] @ [[1, 1], [0, 1]])


@pytest.mark.xdist_group("lines")
@pytest.mark.parametrize(("unit", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e7)])
def test_units_do_not_matter_to_regressions(lines, unit, shift):
    plain, moved = jx.fit_mle(LINES, lines), jx.fit_mle(LINES, {n: unit * v + shift for n, v in lines.items()})
    assert moved.status == "ok" and moved.loglik + N * np.log(unit) == pytest.approx(plain.loglik, abs=1e-5)
    assert_allclose(np.sort(moved.se["loc"][:, 1]), np.sort(plain.se["loc"][:, 1]), rtol=1e-5)


@pytest.mark.xdist_group("lines")
def test_the_fast_path_for_regressions_equals_the_plain_one(lines, monkeypatch):
    start = {"weights": [0.5, 0.5], "loc": [[0, 0], [1, 1]], "scale": [1, 2]}
    options = {"init": start, "method": "plain_em", "tol": 0, "max_iter": 5, "counts": 1 + np.arange(N) % 3}
    fast = warned_fit("not_converged", LINES, lines, **options)
    monkeypatch.setattr("jaxest.latent.assembly.LinearNormal.suits", lambda _: False)
    plain = warned_fit("not_converged", LINES, lines, **options)
    assert not plain._likelihood.summed
    assert_allclose(fast.history, plain.history, rtol=1e-6, atol=1e-7)


def test_collinear_covariates_in_a_mixture_are_named(lines):
    fit = warned_fit("unidentified", jx.Mixture(jx.Normal(jx.Linear("x + I(2 * x)")), 2), lines, restarts=8)
    assert fit.flagged == ["loc[0,1]", "loc[0,2]", "loc[1,1]", "loc[1,2]"] and np.isfinite(fit.se["scale"]).all()


def test_unlike_components_one_of_them_censored(rng, second):
    t = np.where(second, rng.exponential(0.3, N), 5 * rng.weibull(3, N))
    died, t = t < 6, t.clip(max=6)
    kinds = [jx.Censored(family, event="died") for family in (jx.Exponential(), jx.Weibull())]
    fit = jx.fit_mle(jx.Mixture(kinds), {"t": t, "died": died}, restarts=16)

    def loglik(p):
        peers = stats.expon(scale=1 / p[1]), stats.weibull_min(p[2], scale=p[3])
        return mixed(p[0], *(np.where(died, peer.pdf(t), peer.sf(t)) for peer in peers))

    assert list(fit.params) == ["weights", "0.rate", "1.shape", "1.scale"] and fit.params["0.rate"] > 2
    assert_is_the_maximum(fit, loglik)


@pytest.mark.xdist_group("gated")
def test_covariates_on_the_weights(rng):
    x = rng.normal(size=N)
    y = rng.normal(size=N) + 4 * (rng.random(N) < expit(2 * x))
    fit = jx.fit_mle(GATED, {"x": x, "y": y}, restarts=16)
    assert fit.params["weights"].shape == (1, 2) and fit.params["weights"][0, 1] > 1
    assert_is_the_maximum(fit, lambda p: mixed(expit(-p[0] - p[1] * x), *stats.norm.pdf(y, p[2:4, None], p[4:, None])))
    share = expit(fit.params["weights"][0] @ [1, 0.5])
    assert_allclose(fit.predict({"x": [0.5]}), fit.params["loc"] @ [1 - share, share])
    assert_allclose(fit.responsibilities({"x": [0.5], "y": [np.nan]}), [[1 - share, share]])
    assert (jx.bootstrap(fit, 10).params["weights"][:, 0, 1] > 0).all()


@pytest.mark.xdist_group("gated")
def test_rows_without_a_covariate_or_a_response_are_left_out(y, rng):
    lines = {"x": rng.normal(size=N), "y": y}
    clean = jx.fit_mle(GATED, {name: values[5:] for name, values in lines.items()}, restarts=16)
    lines["x"][:3], lines["y"][2:5] = np.nan, np.nan
    with pytest.warns(jx.FitWarning, match="3 rows with a missing value in 'x'"):
        fit = jx.fit_mle(GATED, lines, restarts=16)
    assert fit.n_obs == N - 5
    assert_allclose(fit.table(), clean.table(), rtol=1e-6)


@pytest.mark.parametrize("names", [(1, 0), ("wide", "narrow")])
def test_known_labels_fix_the_order_and_enter_the_likelihood(y, second, names):
    known = np.arange(N) < 30
    labels = [names[int(s)] if k else None for s, k in zip(second, known, strict=True)]
    fit = jx.fit_mle(jx.Mixture(jx.Normal(), 2, labels="kind"), {"y": y, "kind": labels}, restarts=16)

    def loglik(p):
        densities = stats.norm.pdf(y, p[1:3, None], p[3:, None])
        return mixed(p[0], densities[0] * (second | ~known), densities[1] * (~second | ~known))

    assert fit.params["loc"][0] > fit.params["loc"][1]
    assert_is_the_maximum(fit, loglik)
    assert (fit.classify({"y": y, "kind": labels})[known] == ~second[known]).all()
    assert fit.classify({"y": [5.0, -1.0]}).tolist() == [0, 1]


def test_a_dirichlet_prior_adds_counts_to_the_weights(y):
    fit = jx.fit_map(jx.Mixture(jx.Normal(), 2, weights=jx.Dirichlet([51, 51])), y, restarts=16)
    assert_allclose(fit.params["weights"], (fit.responsibilities(y).sum(axis=0) + 50) / (N + 100), rtol=1e-7)


def test_laplace_components_sit_on_weighted_medians(y):
    fit = jx.fit_mle(jx.Mixture(jx.Laplace(), 2), y, restarts=4)
    medians = [np.quantile(y, 0.5, weights=w, method="inverted_cdf") for w in fit.responsibilities(y).T]
    assert fit.status == "ok"
    assert_allclose(fit.params["loc"], medians, atol=1e-7)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: jx.Mixture([jx.Normal(), 3]), jx.ModelError, "must be a family or a jx.Model"),
        (lambda: jx.Mixture([jx.Normal(), jx.Cauchy()], 3), jx.ModelError, "neither `k` nor `shared`"),
        (lambda: jx.Mixture(NORMAL, 2, shared=["sd"]), jx.ModelError, r"`shared` names \['sd'\]"),
        (lambda: jx.Mixture([jx.Normal(y="y"), jx.Uniform(y="y")]), jx.ModelError, "needs .'low', 'high'. fixed"),
        (lambda: jx.Mixture([jx.Normal(y="y"), jx.Normal(y="x")]), jx.ModelError, "one response"),
        (lambda: jx.Mixture(jx.Normal(), 2, labels="x"), jx.DataError, "2 components, but 200 labels in column 'x'"),
        (lambda: jx.Mixture(jx.Normal(y="y"), 2, weights=jx.Linear("age")), jx.DataError, "no column 'age'"),
    ],
)
def test_wrong_mixtures_are_named(lines, make, error, cause):
    with pytest.raises(error, match=cause):
        jx.fit_mle(make(), lines)


def test_a_custom_component_names_the_row_that_it_cannot_read(y):
    y[5] = np.nan
    component = jx.Model(lambda p, value: -0.5 * (value - p["loc"]) ** 2, {"loc": jx.real()})
    with pytest.raises(jx.DataError, match="NaN or infinite values in row 5"):
        jx.fit_mle(jx.Mixture(component, 2), y, restarts=2)


def test_a_joint_prior_counts_a_shared_scale_once(rng):
    prior, data = jx.NormalInverseGamma(0.0, 0.1, 3.0, 2.0), {"y": rng.normal(size=40), "z": rng.normal(size=40)}
    values = {"loc": np.array([-1.0, 2.0]), "scale": 1.3}
    model = jx.Mixture(jx.Normal(prior=prior, y="y"), 2, weights=jx.Linear(["z"]), shared=["scale"])
    at = values | {"weights": np.zeros((1, 2))}
    expected = stats.invgamma(3, scale=2).logpdf(1.3**2) + stats.norm(0, 1.3 / 0.1**0.5).logpdf(values["loc"]).sum()
    assert jx.log_posterior(model, data)(at) - jx.log_likelihood(model, data)(at) == pytest.approx(expected)


def test_a_collapsed_class_is_named_whatever_its_columns_are_called():
    data = {"height [cm], barefoot": np.repeat([1.0, 2.0], 10)}
    with pytest.warns(jx.FitWarning, match="degenerate"):
        fit = jx.fit_mle(jx.Mixture(jx.Independent(jx.Normal()), 2), data, init={"height [cm], barefoot.loc": [1, 2]})
    assert any(name.startswith("height [cm], barefoot.scale[") for name in fit.flagged)


def test_a_gates_coefficients_are_named_by_component_and_a_row_without_its_covariate_has_no_class(lines, y):
    fit = jx.fit_mle(GATED, {"x": lines["x"], "y": y}, restarts=16)
    assert fit.table().loc["weights[1,x]", "estimate"] == fit.params["weights"][0, 1]
    assert fit.classify({"x": [0.0, np.nan, 0.0, np.nan], "y": [-1.0, 5.0, 5.0, np.nan]}).tolist() == [0, -1, 1, -1]
