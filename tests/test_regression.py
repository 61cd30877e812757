"""Fits with `Linear`. Most have two covariates and at most 60 rows, so that they share compiled programs."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import coin_flips, irls, warned_fit, with_intercept
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.linear_model import Lasso, Ridge
from statsmodels.othermod.betareg import BetaModel

import jaxest as jx
from jaxest.estimation.fitting import pose
from jaxest.estimation.linear_objective import LinearObjective

N = 60
ON_X = jx.Linear(["x"])
LOGISTIC, ORDINAL = jx.Bernoulli(ON_X), jx.Ordinal(ON_X)
UNITS = [(0.0, 1e8), (0.0, 1e-8), (1e8, 1.0), (-1e8, 1e-8)]  # a shift, then a factor


@pytest.fixture
def x(rng):
    return rng.normal(size=(N, 2))


@pytest.fixture
def score(x):
    return 0.3 + x @ [0.8, -0.5]


def test_linear_regression_is_least_squares_and_predicts_with_the_training_transforms(rng, x, score):
    age, is_van, y = 50 + 10 * x[:, 0], x[:, 1] > 0, score + rng.normal(size=N)
    table = pd.DataFrame({"age": age, "kind": np.where(is_van, "van", "car"), "y": y})
    fit = jx.fit_mle(jx.Normal(jx.Linear("center(age) + kind")), table)
    design = with_intercept(age - age.mean(), is_van)
    beta, (squares,), *_ = np.linalg.lstsq(design, y)
    assert list(fit.table().index) == ["loc[Intercept]", "loc[center(age)]", "loc[kind[T.van]]", "scale"]
    assert_allclose([*fit.params["loc"], fit.params["scale"] ** 2], [*beta, squares / N], rtol=1e-9)
    assert_allclose(fit.cov[:3, :3], squares / N * np.linalg.inv(design.T @ design), rtol=1e-7)
    predicted = pickle.loads(pickle.dumps(fit)).predict({"kind": ["van", None], "age": [80, 20]})
    assert_allclose(predicted, [beta @ [1, 80 - age.mean(), 1], np.nan], rtol=1e-9)


def test_poisson_regression_with_an_offset_and_counts(rng, x, score):
    offset, counts = rng.normal(size=N), rng.integers(0, 4, N)
    data = {"x": x, "log time": offset, "y": rng.poisson(np.exp(score + offset))}
    fit = jx.fit_mle(jx.Poisson(jx.Linear(["x"], offset="log time")), data, counts=counts)
    peer = sm.GLM(data["y"], sm.add_constant(x), sm.families.Poisson(), offset, freq_weights=counts).fit(tol=1e-13)
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-8)
    assert_allclose([fit.params["rate"], fit.se["rate"]], [peer.params, peer.bse], rtol=1e-7)
    assert_allclose(fit.predict(data), peer.fittedvalues, rtol=1e-7)


def test_probit_regression(rng, x, score):
    y = score + rng.normal(size=N) > 0
    fit = jx.fit_mle(jx.Bernoulli(jx.Linear(["x"], link="probit")), {"x": x, "y": y})
    peer = sm.Probit(y, sm.add_constant(x)).fit(disp=0)
    assert_allclose([fit.params["p"], fit.se["p"]], [peer.params, peer.bse], rtol=1e-7)


def test_gamma_regression_with_a_link_that_can_leave_the_range(rng, x, score):
    y = rng.gamma(3, 1 / (3 * (4 + score)))
    fit = jx.fit_mle(jx.Gamma(mean=jx.Linear(["x"], link="inverse")), {"x": x, "y": y})
    with pytest.warns(UserWarning, match="domain"):
        model = sm.GLM(y, sm.add_constant(x), sm.families.Gamma())
    peer = model.fit(tol=1e-13, scale=float(1 / fit.params["shape"]))
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-8)
    assert_allclose([fit.params["mean"], fit.se["mean"]], [peer.params, peer.bse], rtol=1e-6)


def test_beta_regression_on_two_slots(rng, x, score):
    mean, precision = expit(score), np.exp(2 + 0.5 * x[:, 1])
    y = rng.beta(mean * precision, (1 - mean) * precision)
    fit = jx.fit_mle(jx.Beta(mean=ON_X, precision=jx.Linear(["z"])), {"x": x, "z": x[:, 1], "y": y})
    peer = BetaModel(y, sm.add_constant(x), sm.add_constant(x[:, 1])).fit(
        [0.3, 0.8, -0.5, 2, 0.5], method="newton", disp=0
    )
    assert_allclose(fit.table()[["estimate", "se"]].T, [peer.params, peer.bse], rtol=1e-6)


@pytest.mark.parametrize("censored", [False, True])
def test_a_log_normal_starts_from_least_squares_on_the_logs(rng, x, score, censored):
    logs = 5 * score + 0.01 * rng.normal(size=N)
    model = jx.Censored(jx.LogNormal(ON_X), upper=1e30) if censored else jx.LogNormal(ON_X)
    binding = pose(model, {"x": x, "y": np.exp(logs)}, None, None, None, use_priors=False).binding
    assert_allclose(binding.start(binding.data)["loc"], np.linalg.lstsq(sm.add_constant(x), logs)[0], rtol=1e-8)


def test_the_fast_derivatives_equal_the_plain_ones(rng, x, score):
    model = jx.StudentT(loc=jx.Linear(["x"], prior=jx.Normal(0, 1)), scale=jx.Linear(["z"], offset="offset"))
    data = {"x": x + np.array([100, 0]), "z": x[:, 0], "offset": x[:, 1] / 4, "y": score + rng.standard_t(5, N)}
    binding = pose(model, data, rng.integers(1, 4, N), None, None, use_priors=True).binding
    fast = LinearObjective(binding.likelihood, binding.data.to_rows(), binding.data.n_obs)
    theta, basis = 0.3 * rng.normal(size=6), rng.normal(size=(6, 6))
    derivatives = jax.jit(lambda objective: objective.derivatives(jnp.asarray(theta), basis))
    assert type(fast.resolving()) is not LinearObjective
    for got, expected in zip(derivatives(fast), derivatives(fast.resolving()), strict=True):
        assert_allclose(got, expected, rtol=1e-9)


@pytest.mark.parametrize(("shift", "factor"), [(0.0, 1.0), *UNITS])
def test_logistic_regression_in_any_units(rng, x, score, shift, factor):
    y = coin_flips(rng, score)
    data = {"x": (x + shift) * factor, "y": y}
    fit, (beta, se) = jx.fit_mle(LOGISTIC, data), irls(sm.add_constant(x), y)
    assert fit.status == "ok"
    assert_allclose([fit.params["p"][1:] * factor, fit.se["p"][1:] * factor], [beta[1:], se[1:]], rtol=1e-6)
    assert_allclose(fit.predict(data), expit(sm.add_constant(x) @ beta), rtol=1e-6)


@pytest.mark.parametrize(("shift", "factor"), UNITS)
def test_ordinal_regression_in_any_units(rng, x, score, shift, factor):
    y = np.digitize(score + rng.logistic(size=N), [-1, 1])
    plain = jx.fit_mle(ORDINAL, {"x": x, "y": y})
    data = {"x": (x + shift) * factor, "y": y}
    fit = jx.fit_mle(ORDINAL, data)
    assert fit.status == "ok"
    assert_allclose([fit.params["loc"] * factor, fit.se["loc"] * factor], [plain.params["loc"], plain.se["loc"]], 1e-6)
    to_cutpoints = np.c_[np.full((2, 2), shift), np.eye(2)]
    assert_allclose(fit.se["cutpoints"] ** 2, np.diag(to_cutpoints @ plain.cov @ to_cutpoints.T), rtol=1e-6)
    assert_allclose(fit.predict(data), plain.predict({"x": x}), rtol=1e-6)


def test_a_cutpoint_is_profiled_where_the_covariates_are_zero(rng, x, score):
    y = np.digitize(score + rng.logistic(size=N), [-1, 1])
    fit = jx.fit_mle(ORDINAL, {"x": x + np.array([1e7, 0]), "y": y})
    # So far out, the cutpoint is all but a multiple of the slope.
    assert_allclose(jx.profile_interval(fit, "cutpoints[0]"), 1e7 * np.array(jx.profile_interval(fit, "loc[0]")), 1e-4)


def test_a_second_data_set_compiles_nothing(rng, compilations):
    def fit_and_predict(kinds, origin):
        table = pd.DataFrame({"age": origin + rng.normal(size=N), "kind": rng.choice(kinds, N)})
        fit = jx.fit_mle(jx.Bernoulli(jx.Linear("age + kind")), table.assign(y=rng.random(N) < 0.5))
        return fit.summary(), fit.predict(table)

    fit_and_predict(["car", "van"], 0.0)
    compilations.clear()
    fit_and_predict(["red", "blue"], 1e6)
    assert not compilations


def free_to_run(margins):
    """The parameters that change along some direction in which no row's margin falls."""

    def reach(direction):
        return -linprog(-direction, -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun

    return [j for j, axis in enumerate(np.eye(margins.shape[1])) if max(reach(axis), reach(-axis)) > 1e-7]


@pytest.mark.filterwarnings("ignore:no_maximum:jaxest.FitWarning")
@pytest.mark.parametrize("model", [LOGISTIC, ORDINAL], ids=["logistic", "ordinal"])
def test_separation_is_found_exactly_when_a_linear_program_finds_it(rng, model):
    counts = set()
    for trial in range(18):
        x = np.c_[rng.normal(size=30), np.arange(30) < 4]
        hidden = x @ [1, 2] + [1, 0.5, 0][trial % 3] * rng.logistic(size=30)
        x[:, 0] += 100 * (trial % 2)
        if model is LOGISTIC:
            y = hidden > np.median(hidden)
            margins = sm.add_constant(x) * np.where(y, 1, -1)[:, None]
        else:
            y = np.digitize(hidden, np.quantile(hidden, [1 / 3, 2 / 3]))
            margins = np.r_[np.c_[-x, np.eye(3, 2)[y]][y < 2], np.c_[x, -np.eye(3, 2, -1)[y]][y > 0]]
        fit, running = jx.fit_mle(model, {"x": x, "y": y}), free_to_run(margins)
        assert (fit.status, fit.flagged) == ("no_maximum" if running else "ok", [fit.names[j] for j in running])
        counts.add(len(running))
    assert counts >= {0, 1, fit.n_params}  # none, partial and complete separation all came up


def test_under_separation_the_sound_estimates_keep_their_errors(rng, x, score):
    in_group = np.arange(N) < 12
    y = coin_flips(rng, score) | in_group
    fit = warned_fit("no_maximum", LOGISTIC, {"x": np.c_[x[:, 0], in_group], "y": y})
    assert fit.flagged == ["p[2]"]
    assert np.isnan(fit.se["p"][2])
    assert_allclose([fit.params["p"][:2], fit.se["p"][:2]], irls(with_intercept(x[12:, 0]), y[12:]), rtol=1e-6)


def test_probabilities_that_round_to_0_and_1_raise_no_alarm(rng):
    x = np.c_[np.linspace(-29.5, 29.5, N) * np.repeat([10, 1, 10], N // 3), rng.normal(size=N)]
    y = (x[:, 0] > 0) ^ np.isin(np.arange(N), [28, 29, 30])
    fit = jx.fit_mle(LOGISTIC, {"x": x, "y": y})
    assert fit.status == "ok"
    assert fit.predict({"x": x}).max() == 1
    assert_allclose([fit.params["p"], fit.se["p"]], irls(sm.add_constant(x), y), rtol=1e-6)


@pytest.mark.parametrize(("constant", "flagged"), [(0.0, ["p[2]"]), (0.1, ["p[0]", "p[2]"])])
def test_a_collinear_column_is_named_and_the_others_keep_their_errors(rng, x, score, constant, flagged):
    y = coin_flips(rng, score)
    fit = warned_fit("unidentified", LOGISTIC, {"x": np.c_[x[:, 0], np.full(N, constant)], "y": y})
    beta, se = irls(with_intercept(x[:, 0]), y)
    assert fit.flagged == flagged
    assert_allclose([fit.params["p"][1], fit.se["p"][1]], [beta[1], se[1]], rtol=1e-6)


@pytest.mark.parametrize(("shift", "factor"), [(0.0, 1.0), *UNITS])
def test_ridge_and_lasso_match_scikit_learn(rng, shift, factor):
    x = rng.normal(size=(N, 5))
    y = 3 + x @ [1, 0, 0, -0.5, 0.1] + rng.normal(size=N)

    def slopes(prior):
        fit = jx.fit_map(jx.Normal(jx.Linear(["x"], prior=prior), scale=1.0), {"x": (x + shift) * factor, "y": y})
        assert fit.status == "ok"
        return fit.params["loc"][1:] * factor

    assert_allclose(slopes(jx.Normal(0, 50**-0.5 / factor)), Ridge(50).fit(x, y).coef_, atol=1e-7)
    lasso, peer = slopes(jx.Laplace(0, 1 / (N * 0.15) / factor)), Lasso(0.15, tol=1e-12).fit(x, y).coef_
    assert_allclose(lasso, peer, atol=1e-7)
    assert_array_equal(lasso == 0, peer == 0)
    assert 0 < np.count_nonzero(lasso) < 5


def test_columns_that_differ_only_by_their_rounding_are_collinear(rng, x):
    data = {"x": np.column_stack([x[:, 0] + 1e6, 3 * x[:, 0] + 7, x[:, 1]]), "y": rng.random(N) < 0.5}
    assert warned_fit("unidentified", jx.Bernoulli(ON_X), data).flagged == ["p[0]", "p[1]", "p[2]"]


def test_a_sound_slope_near_0_is_not_flagged_with_a_runaway():
    rows = np.arange(N)
    x = np.column_stack([np.where(rows < 3, rows + 1.0, np.sin(rows)), rows >= 3])
    fit = warned_fit("no_maximum", jx.Bernoulli(ON_X), {"x": x, "y": (rows == 1) | (rows >= 3)})
    assert fit.flagged == ["p[2]"] and np.isfinite(fit.se["p"][:2]).all()
