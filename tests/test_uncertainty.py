"""Intervals, errors and tests at regular maxima. They share a few models, since each compiles anew."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import coin_flips, irls, with_intercept
from scipy import optimize, stats

import jaxest as jx
from jaxest.estimation import sandwich
from jaxest.uncertainty.resampling import RowResampler

N = 100
LOGISTIC = jx.Bernoulli(p=jx.Linear("a + b"), y="y")
HALF_CHI_SQUARE = stats.chi2.ppf(0.95, 1) / 2


@pytest.fixture
def table(rng):
    a, b = rng.normal(size=(2, N))
    return pd.DataFrame({"a": a, "b": b, "y": 1.0 * coin_flips(rng, a), "firm": rng.integers(12, size=N)})


@pytest.fixture
def fit(table):
    return jx.fit_mle(LOGISTIC, table)


@pytest.fixture
def separated(table):
    table["b"] = table.y * (table.firm == 0)
    with pytest.warns(jx.FitWarning, match="no_maximum"):
        return jx.fit_mle(LOGISTIC, table)


def design(table):
    return with_intercept(table.a, table.b)


def glm(table, **options):
    return sm.GLM(table.y.to_numpy(), design(table), sm.families.Binomial(), **options)


def loglik_with(table, j, value):
    x = design(table)
    held = sm.GLM(table.y, np.delete(x, j, axis=1), sm.families.Binomial(), offset=value * x[:, j])
    return held.fit(tol=1e-12).llf


@pytest.mark.parametrize(("j", "name"), [(0, "p[0]"), (2, "p[b]")])
def test_a_profile_ends_where_the_refitted_likelihood_has_fallen_enough(table, fit, j, name):
    low, high = jx.profile_interval(fit, name)
    assert low < fit.params["p"][j] < high
    for end in (low, high):
        assert fit.loglik - loglik_with(table, j, end) == pytest.approx(HALF_CHI_SQUARE, abs=1e-5)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_do_not_matter(table, fit, unit):
    scaled = jx.fit_mle(LOGISTIC, table.assign(a=(table.a + 1000) / unit))
    np.testing.assert_allclose(
        jx.profile_interval(scaled, "p[a]"), np.array(jx.profile_interval(fit, "p[a]")) * unit, 1e-5
    )
    for errors in (jx.robust_se, lambda f: jx.bootstrap(f, 100).se, lambda f: {"p": jx.delta(f, lambda p: p["p"]).se}):
        assert errors(scaled)["p"][1] == pytest.approx(errors(fit)["p"][1] * unit, rel=1e-6)


def test_a_separated_slope_has_a_one_sided_profile(table, separated):
    low, high = jx.profile_interval(separated, "p[b]")
    assert high == np.inf
    assert separated.loglik - loglik_with(table, 2, low) == pytest.approx(HALF_CHI_SQUARE, abs=1e-5)


def test_a_runaway_spoils_only_its_own_errors(table, separated):
    rest = table[table.b == 0]
    expected = sm.Logit(rest.y, with_intercept(rest.a)).fit(disp=0, cov_type="HC0").bse
    np.testing.assert_allclose(jx.robust_se(separated)["p"], [*expected, np.nan], rtol=1e-5)
    np.testing.assert_allclose(jx.delta(separated, lambda p: p["p"]).se, separated.se["p"], rtol=1e-7)


def test_sandwich_errors_match_statsmodels(table, fit):
    np.testing.assert_allclose(jx.robust_se(fit)["p"], glm(table).fit(cov_type="HC0").bse, rtol=1e-6)


@pytest.mark.parametrize("block", [sandwich.BLOCK, 16])
def test_clusters_match_statsmodels_when_rows_are_left_out(table, monkeypatch, block):
    monkeypatch.setattr(sandwich, "BLOCK", block)
    table.loc[::9, "a"] = np.nan
    with pytest.warns(jx.FitWarning, match="left out"):
        fit = jx.fit_mle(LOGISTIC, table)
    used = table.dropna()
    expected = glm(used).fit(cov_type="cluster", cov_kwds={"groups": used.firm, "use_correction": False}).bse
    for cluster in ("firm", [f"firm {i}" for i in table.firm]):
        np.testing.assert_allclose(jx.robust_se(fit, cluster)["p"], expected, rtol=1e-6)


def test_counts_in_a_sandwich_equal_repeated_rows(table):
    table["n"], table["w"] = 1 + (np.arange(N) % 5 == 0), np.exp(table.b / 2)
    counted = jx.fit_mle(LOGISTIC, table, counts="n", sampling_weights="w")
    repeated = jx.fit_mle(LOGISTIC, table.loc[table.index.repeat(table.n)], sampling_weights="w")
    for cluster in (None, "firm"):
        np.testing.assert_allclose(jx.robust_se(counted, cluster)["p"], jx.robust_se(repeated, cluster)["p"], 1e-7)


def test_sampling_weights_give_sandwich_errors_at_any_scale(table):
    weights = np.exp(table.b.to_numpy())
    fit, expected = jx.fit_mle(LOGISTIC, table, sampling_weights=1e6 * weights), glm(table, var_weights=weights)
    expected = expected.fit(cov_type="HC0", tol=1e-12)
    np.testing.assert_allclose(fit.params["p"], expected.params, rtol=1e-6)
    np.testing.assert_allclose(fit.se["p"], expected.bse, rtol=1e-6)
    assert (fit.n_obs, fit.aic, fit.bic) == (N, None, None)
    # So short an interval is Wald's, if the profile is scaled by the design effect.
    width = np.ptp(jx.profile_interval(fit, "p[b]", 0.05))
    assert width == pytest.approx(np.ptp(fit.conf_int(0.05)["p"][2]), rel=1e-3)


def test_delta_matches_the_gradient_by_hand(fit):
    _, a, b = fit.params["p"]
    ratio, gradient = jx.delta(fit, lambda p: p["p"][2] / p["p"][1], 0.9), np.array([0, -b / a**2, 1 / a])
    assert ratio.estimate == b / a
    assert ratio.se == pytest.approx(np.sqrt(gradient @ fit.cov @ gradient), rel=1e-8)
    np.testing.assert_allclose(ratio.interval, stats.norm.interval(0.9, b / a, ratio.se))


def test_each_replicate_is_the_fit_of_its_resample(table, fit):
    replicates, counts = jx.bootstrap(fit, 100, seed=3), RowResampler(fit, None, 3).block(0, 100).counts
    expected = [irls(np.repeat(design(table), n, axis=0), np.repeat(table.y.values, n))[0] for n in counts.astype(int)]
    assert set(replicates.status) == {"ok"}
    np.testing.assert_allclose(replicates.params["p"], expected, atol=1e-6)
    np.testing.assert_allclose(replicates.se["p"], np.std(expected, axis=0, ddof=1), rtol=1e-5)
    np.testing.assert_allclose(replicates.conf_int(0.8)["p"], np.quantile(expected, [0.1, 0.9], axis=0).T, atol=1e-6)


def test_a_cluster_of_copies_is_resampled_as_one_row(table):
    few = table[:60].assign(copy_of=range(60))
    by_row = jx.bootstrap(jx.fit_mle(LOGISTIC, pd.concat([few, few])), 100, cluster="copy_of")
    counts = RowResampler(jx.fit_mle(LOGISTIC, pd.concat([few, few])), "copy_of", 0).block(0, 1).counts[0].astype(int)
    np.testing.assert_array_equal(counts[:60], counts[60:])
    resample = few.loc[few.index.repeat(counts[:60])]
    assert len(resample) == 60
    np.testing.assert_allclose(by_row.params["p"][0], irls(design(resample), resample.y.to_numpy())[0], atol=1e-6)


def test_failed_replicates_are_counted_and_keep_their_sound_estimates(table):
    # Only one row stands between `b` and separation.
    table["b"] = table.y * (table.firm < 6)
    table.loc[table.y.argmin(), "b"] = 1.0
    fit = jx.fit_mle(LOGISTIC, table)
    is_separated = RowResampler(fit, None, 0).block(0, 65).counts[:, table.y.argmin()] == 0
    with pytest.warns(jx.FitWarning, match=f"{is_separated.sum()} of 65 replicates"):
        replicates = jx.bootstrap(fit, 65)
    assert replicates.n_failed == is_separated.sum() > 0
    np.testing.assert_array_equal(replicates.status, np.where(is_separated, "no_maximum", "ok"))
    np.testing.assert_array_equal(np.isnan(replicates.params["p"]), np.outer(is_separated, [False, False, True]))


def test_other_data_and_other_scalars_compile_nothing(table, fit, compilations):
    jx.bootstrap(fit, 100), jx.profile_interval(fit, "p[a]")
    other = jx.fit_mle(LOGISTIC, table[:90])
    compilations.clear()
    jx.bootstrap(other, 300, seed=1), jx.profile_interval(other, "p[b]")
    assert not compilations


def test_the_likelihood_ratio_matches_statsmodels(table, fit):
    test, expected = jx.lr_test(jx.fit_mle(jx.Bernoulli(), table.y), fit), sm.Logit(table.y, design(table)).fit(disp=0)
    assert (test.statistic, test.df, test.pvalue) == pytest.approx((expected.llr, 2, expected.llr_pvalue), rel=1e-6)


def test_a_bootstrapped_test_agrees_with_chi_square_where_that_holds(table, rng):
    table["y"] = rng.random(N) < 0.5
    small, large = jx.fit_mle(jx.Bernoulli(y="y"), table), jx.fit_mle(LOGISTIC, table)
    drawn = jx.lr_test(small, large, bootstrap=999)
    assert (drawn.n_replicates, drawn.n_failed) == (999, 0)
    assert drawn.pvalue == pytest.approx(jx.lr_test(small, large).pvalue, abs=0.05)


def test_a_test_refuses_other_rows_and_other_responses(table, fit):
    for other in (table.y[1:], 1 - table.y, table.y[::-1].rename("z")):
        with pytest.raises(jx.DataError, match="different rows"):
            jx.lr_test(jx.fit_mle(jx.Bernoulli(), other.to_frame()), fit)


def test_compare_sets_fits_side_by_side(table, fit):
    small = jx.fit_mle(jx.Bernoulli(y="y"), table)
    both = jx.compare(small, large=fit)
    assert both.loc["aic"].to_dict() == {0: small.aic, "large": fit.aic}
    assert both.loc["se(p[a])", "large"] == fit.se["p"][1]
    assert np.isnan(both.loc["p[a]", 0])
    with pytest.warns(jx.FitWarning, match="cannot be compared"):
        jx.compare(fit, jx.fit_mle(LOGISTIC, table[:90]))


@pytest.mark.parametrize(("n", "outcome"), [(10, 0), (10, 1), (1e9, 0)])
def test_a_profile_from_an_edge(n, outcome):
    fit, reach = jx.fit_mle(jx.Bernoulli(), [outcome], counts=[n]), -np.expm1(-HALF_CHI_SQUARE / n)
    np.testing.assert_allclose(jx.profile_interval(fit, "p"), (1 - reach, 1) if outcome else (0, reach), rtol=1e-5)


def test_a_profile_near_an_edge():
    fit = jx.fit_mle(jx.Bernoulli(), [1, 0], counts=[1, 9])

    def excess(p):
        return fit.loglik - np.log(p) - 9 * np.log1p(-p) - HALF_CHI_SQUARE

    expected = optimize.brentq(excess, 1e-9, 0.1), optimize.brentq(excess, 0.1, 0.99)
    np.testing.assert_allclose(jx.profile_interval(fit, "p"), expected, rtol=1e-5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_a_copy_needs_no_data(table, fit, duplicate):
    twin = duplicate(fit)
    assert jx.profile_interval(twin, "p[a]") == jx.profile_interval(fit, "p[a]")
    np.testing.assert_array_equal(jx.bootstrap(twin, 100).params["p"], jx.bootstrap(fit, 100).params["p"])
    np.testing.assert_array_equal(jx.robust_se(twin, table.firm)["p"], jx.robust_se(fit, "firm")["p"])
    with pytest.raises(jx.DataError, match="Pass the labels"):
        jx.robust_se(twin, "firm")


def test_a_cluster_is_not_read_from_changed_data(table):
    columns = {name: table[name].to_numpy(copy=True) for name in table}
    fit = jx.fit_mle(LOGISTIC, columns)
    columns["a"].sort()
    with pytest.raises(jx.DataError, match="changed"):
        jx.robust_se(fit, "firm")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: jx.profile_interval(fit, "p"), r"p\[Intercept\], p\[a\], p\[b\]"),
        (lambda fit: jx.profile_interval(fit, "p[a]", 95), "`level`"),
        (lambda fit: jx.robust_se(fit.params), "takes the result"),
        (lambda fit: jx.robust_se(fit, [0, 1]), "each of 100 rows"),
        (lambda fit: jx.robust_se(fit, np.zeros(N)), "one cluster"),
        (lambda fit: jx.robust_se(fit, ["a", "b"] * 49 + ["a", np.nan]), "missing in row 99"),
        (lambda fit: jx.delta(fit, lambda p: None), "real number"),
        (lambda fit: jx.bootstrap(fit, 1), "at least 2"),
        (lambda fit: jx.bootstrap(fit, 10**9), "limit"),
        (lambda fit: jx.bootstrap(fit, 10, "wild"), "`kind`"),
        (lambda fit: jx.bootstrap(fit, 10, "parametric", "firm"), "kind='rows'"),
        (lambda fit: jx.lr_test(fit, fit), "small model comes first"),
        (lambda fit: jx.compare(), "at least one"),
    ],
)
def test_bad_arguments_are_named(fit, call, cause):
    with pytest.raises((jx.DataError, jx.ModelError), match=cause):
        call(fit)


def test_an_unfinished_fit_is_refused(table):
    with pytest.warns(jx.FitWarning, match="not_converged"):
        fit = jx.fit_mle(LOGISTIC, table, max_iter=1)
    with pytest.raises(jx.ModelError, match=r"not at one.*`max_iter`"):
        jx.profile_interval(fit, "p[a]")


def test_delta_gives_the_parameters_in_one_order_and_no_error_where_there_is_none(rng):
    fit = jx.fit_mle(jx.Weibull(), rng.weibull(2, 50))
    assert jx.delta(fit, lambda p: list(p.values())).se == pytest.approx(list(fit.se.values()))
    width = jx.delta(jx.fit_mle(jx.Uniform(), [1.0, 2.0, 4.0]), lambda p: p["high"] - p["low"])
    assert width.estimate == 3 and np.isnan(width.se)
