import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TWO_NORMALS, coin_flips, irls, linear, logistic, warned_fit, with_intercept
from jax.scipy import stats
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import jaxest as jx

PROBIT = jx.Model(lambda p, r: stats.norm.logcdf((2 * r["y"] - 1) * (r["x"] @ p["beta"])), {"beta": jx.real(4)})


@pytest.mark.filterwarnings("ignore::jaxest.FitWarning")
@pytest.mark.parametrize("model", [logistic(4), PROBIT], ids=["logit", "probit"])
def test_separation_is_found_exactly_when_a_linear_program_finds_it(model, rng):
    seen = set()
    for trial in range(40):
        x = with_intercept(rng.normal(size=(40, 2)), np.arange(40) < rng.choice([3, 20]))
        y = coin_flips(rng, x @ rng.normal(size=4) * rng.choice([1, 3, 20]))
        signed = x * (2 * y - 1.0)[:, None]
        is_separated = linprog(-signed.sum(axis=0), -signed, np.zeros(40), bounds=(-1, 1)).fun < -1e-7
        fit = jx.fit_mle(model, {"x": x * 10 ** rng.uniform(-6, 6, 4), "y": y}, restarts=trial % 2 or None)
        assert fit.status == ("no_maximum" if is_separated else "ok")
        seen.add(fit.status)
    assert len(seen) == 2


def test_sound_estimates_survive_a_runaway(rng):
    x = with_intercept(rng.normal(size=(60, 2)), np.arange(60) < 5)
    y = coin_flips(rng, x[:, 1]) | (x[:, 3] == 1)
    fit = warned_fit("no_maximum", logistic(4), {"x": x, "y": y})
    beta, se = irls(x[5:, :3], y[5:])
    assert fit.flagged == ["beta[3]"] and not fit.converged
    assert_allclose(fit.params["beta"][:3], beta, rtol=1e-6)
    assert_allclose(fit.se["beta"], [*se, np.nan], rtol=1e-6)


def test_collinear_columns(rng):
    group, z = rng.random(60) < 0.4, rng.normal(size=60)
    x, y = with_intercept(group, ~group, z), coin_flips(rng, z)
    fit = warned_fit("unidentified", logistic(4), {"x": x, "y": y})
    assert fit.flagged == ["beta[0]", "beta[1]", "beta[2]"] and fit.converged
    assert_allclose(fit.se["beta"], [np.nan] * 3 + [irls(x[:, 1:], y)[1][2]], rtol=1e-6)


def test_a_bent_ridge_and_an_unused_parameter(rng):
    params = {"a": jx.real(), "b": jx.real(), "s": jx.positive(), "unused": jx.positive()}
    x = rng.normal(3, 1, 50)
    fit = warned_fit("unidentified", jx.Model(lambda p, x: stats.norm.logpdf(x, p["a"] * p["b"], p["s"]), params), x)
    assert fit.flagged == ["a", "b", "unused"]
    assert fit.params["a"] * fit.params["b"] == pytest.approx(x.mean())
    assert fit.se["s"] == pytest.approx(x.std() / 10)


@pytest.mark.filterwarnings("ignore::jaxest.FitWarning")
def test_a_bent_valley_that_runs_to_infinity_is_not_ok():
    x = np.arange(1.0, 9.0)  # a straight line through 0 is this curve's limit, and fits better than any curve
    y = 30 * x + np.array([1, -1, -1, 1, 1, -1, -1, 1]) * 8
    model = jx.Model(
        lambda p, r: stats.norm.logpdf(r["y"], p["a"] * (1 - jnp.exp(-(p["b"] ** 2) * r["x"])), 10),
        {"a": jx.real(), "b": jx.real()},
    )
    assert jx.fit_mle(model, {"x": x, "y": y + 0.5 * x**2}, init={"a": 500, "b": 0.3}).status not in ("ok", "boundary")


@pytest.mark.filterwarnings("ignore::jaxest.FitWarning")
def test_ridges_of_discrete_mixtures_keep_the_maximum(rng):
    model = jx.Mixture(jx.Binomial(trials=2), 2)
    for seed in range(20):
        y = rng.binomial(2, rng.choice([0.2, 0.8], rng.choice([200, 100_000])))
        fit = jx.fit_mle(model, y, seed=seed, restarts=1)
        counts = np.bincount(y)
        assert fit.status == "unidentified"
        assert fit.loglik == pytest.approx(counts @ np.log(counts / len(y)), abs=1e-6)
        assert fit.log_prob(y).sum() == pytest.approx(fit.loglik, abs=1e-6)


@pytest.mark.parametrize("value", [0, 1])
def test_a_probability_on_its_edge(value):
    fit = jx.fit_mle(jx.Bernoulli(), [value] * 10)
    assert (fit.status, fit.flagged, fit.params["p"]) == ("boundary", ["p"], value)
    assert fit.converged and np.isnan(fit.se["p"]) and fit.loglik == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("empty", [0, 2])
def test_an_empty_category(empty):
    y = np.delete([0, 1, 2], empty)[[0, 0, 0, 1]]
    fit = jx.fit_mle(jx.Model(lambda p, y: jnp.log(p["p"][y]), {"p": jx.simplex(3)}), y)
    assert (fit.status, fit.flagged, fit.params["p"][empty]) == ("boundary", [f"p[{empty}]"], 0)
    assert_allclose(np.delete(fit.se["p"], empty), np.sqrt(0.75 * 0.25 / 4), rtol=1e-6)


def test_a_tiny_value_is_not_an_edge(rng):
    model = jx.Model(lambda p, x: stats.norm.logpdf(x, p["m"], p["s"]), {"m": jx.nonnegative(), "s": jx.positive()})
    x = rng.normal(1, 1, 50) * 1e-12
    tiny, negative = jx.fit_mle(model, x), jx.fit_mle(model, -x)
    assert tiny.status == "ok" and tiny.params["m"] == pytest.approx(x.mean(), rel=1e-7)
    assert negative.status == "boundary" and negative.params["m"] == 0
    assert negative.params["s"] == pytest.approx(np.sqrt(np.mean(x**2)), rel=1e-7)


def test_an_unbounded_density(rng):
    x = with_intercept(rng.normal(size=50))
    fit = warned_fit("no_maximum", linear(2), {"x": x, "y": x @ [1, 2]})
    assert fit.flagged == ["sigma"]
    assert_allclose(fit.params["beta"], [1, 2])
    assert warned_fit("no_maximum", jx.Bernoulli(jx.Beta(0.5, 0.5)), [0] * 10, jx.fit_map).flagged == ["p"]


def test_a_density_that_is_infinite_at_its_end_point(rng):
    x = rng.gamma(0.5, 3, 100)
    custom = jx.Model(
        lambda p, x: stats.gamma.logpdf(x, p["shape"], p["shift"], p["scale"]),
        {"shape": jx.positive(), "shift": jx.real(), "scale": jx.positive()},
    )
    for model, data in [(jx.Shifted(jx.Gamma()), x + shift) for shift in (2, 1e8, -x.min())] + [(custom, x + 2)]:
        fit = warned_fit("no_maximum", model, data)
        assert fit.flagged == ["shift"] and fit.params["shift"] == pytest.approx(data.min())


@pytest.mark.parametrize("power", [1, -1], ids=["dispersion at 0", "size at infinity"])
def test_a_limit_at_which_the_users_formula_loses_its_digits(power, rng):
    def loglik(p, y):
        size, mean = p["a"] ** -power, p["mean"]
        ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        return ways + size * jnp.log(size / (size + mean)) + y * jnp.log(mean / (size + mean))

    model = jx.Model(loglik, {"mean": jx.positive(), "a": jx.positive()})
    for _ in range(4):
        fit = jx.fit_mle(model, y := rng.binomial(10, 0.5, 100))
        assert (fit.status, fit.flagged) == ("boundary", ["a"]) and fit.params["a"] ** power < 1e-4
        assert fit.loglik == pytest.approx(float(stats.poisson.logpmf(y, y.mean()).sum()), abs=1e-5)
        assert fit.params["mean"] == pytest.approx(y.mean())
        assert fit.se["mean"] == pytest.approx(np.sqrt(y.mean() / 100), rel=1e-4)


def test_a_bent_valley_that_leads_to_another_family_has_no_maximum(rng):
    fit = warned_fit("no_maximum", jx.Shifted(jx.Gamma()), x := -rng.gamma(3, 2, 100))  # skewed the wrong way
    assert fit.flagged == ["shape", "rate", "shift"]
    assert fit.loglik == pytest.approx(float(stats.norm.logpdf(x, x.mean(), x.std()).sum()), abs=0.05)


@pytest.mark.parametrize(("shares", "flagged"), [([0, 0.4, 0.8], [0]), ([0.2, 0.5, 1], [2]), ([0, 0, 0.5], [0, 1])])
def test_ordered_values_that_run_away(shares, flagged):
    model = jx.Model(lambda p, r: -jnp.logaddexp(0, (1 - 2 * r["y"]) * p["m"][r["group"]]), {"m": jx.ordered(3)})
    group, place = np.divmod(np.arange(90), 30)
    fit = warned_fit("no_maximum", model, {"group": group, "y": place < 30 * np.array(shares)[group]})
    sound = np.delete(shares, flagged)
    assert fit.flagged == [f"m[{j}]" for j in flagged]
    assert_allclose(np.delete(fit.params["m"], flagged), np.log(sound / (1 - sound)), atol=1e-4)
    if len(flagged) == 1:  # two that run away together also form a bent ridge, which hides the third's error
        assert_allclose(np.delete(fit.se["m"], flagged), (30 * sound * (1 - sound)) ** -0.5, rtol=1e-4)


def test_a_saddle_is_not_a_maximum(rng):
    x = np.r_[rng.normal(0, 1, 100), rng.normal(5, 1, 100)]
    saddle = {"weights": [0.5, 0.5], "loc": [x.mean()] * 2, "scale": [x.std()] * 2}
    warned_fit("not_converged", TWO_NORMALS, x, init=saddle, method="plain_em")
    assert jx.fit_mle(TWO_NORMALS, x, init=saddle).loglik == pytest.approx(jx.fit_mle(TWO_NORMALS, x).loglik)


@pytest.mark.parametrize("x", [[0.0, 1.0] * 100, [*np.linspace(-1, 1, 199), 1e3]], ids=["ties", "outlier"])
def test_every_start_collapses(x):
    fit = warned_fit("degenerate", TWO_NORMALS, x)
    assert not fit.converged and any(name.startswith("scale") for name in fit.flagged)
    assert "degenerate" in fit.summary()


def test_as_many_components_as_distinct_values_all_collapse():
    warned_fit("degenerate", jx.Mixture(jx.Normal(), 3), np.repeat([0.0, 1.0, 5.3], 40))


def test_a_sign_error_has_no_maximum():
    fit = warned_fit("no_maximum", jx.Model(lambda p, x: (x - p["m"]) ** 2, {"m": jx.real()}), [1.0, 2.0, 4.0])
    assert fit.flagged == ["m"] and "sign" in fit.message


@pytest.mark.filterwarnings("ignore::jaxest.FitWarning")
def test_weights_of_coinciding_components_are_not_moved_to_an_edge(rng):
    model = jx.Mixture(jx.Normal(scale=1.0), 3)
    for seed in range(30):
        x = 0.7 * rng.normal(size=200)
        fit = jx.fit_mle(model, x, seed=seed, restarts=1)
        assert fit.status == "unidentified"
        assert fit.params["weights"].sum() == pytest.approx(1)
        assert fit.log_prob(x).sum() == pytest.approx(fit.loglik)
