"""`fit_many` and `study`. The data sets here are of few sizes and models, so that they share compiled programs."""

import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import TWO_NORMALS, coin_flips, irls, with_intercept
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxest as jx
from jaxest.latent.hmm import HMM

STANDARD = {"loc": 0.0, "scale": 1.0}


def assert_normal_fits(fits, sets):
    means, sds, n = (np.array([f(y) for y in sets]) for f in (np.mean, np.std, len))
    assert_allclose((fits.params["loc"] - means) / sds, 0, atol=1e-8)
    assert_allclose(fits.params["scale"], sds, rtol=1e-8)
    assert_allclose(fits.se["loc"], sds / np.sqrt(n), rtol=1e-7)
    assert_allclose(fits.loglik, -n * (np.log(sds) + 0.5 * np.log(2 * np.pi * np.e)), rtol=1e-8)
    assert_array_equal(fits.n_obs, n)


def assert_as_alone(fits, i, fit):
    assert fits.status[i] == fit.status
    assert fits.loglik[i] == pytest.approx(fit.loglik, abs=1e-6)
    for name, se in fit.se.items():
        assert_allclose((fits.params[name][i] - fit.params[name]) / se, 0, atol=1e-5)
        assert_allclose(fits.se[name][i], se, rtol=1e-4)


def two_groups(rng, n=200):
    return rng.normal(size=n) + 5 * (rng.random(n) < 0.4)


@pytest.mark.quick
def test_any_sizes_locations_and_scales(rng):
    sizes = rng.integers(2, 64, 1500)
    sets = [(rng.normal(size=n) + rng.choice([0, 1e6])) * 10.0 ** rng.integers(-8, 9) for n in sizes]
    fits = jx.fit_many(jx.Normal(), sets)
    assert fits._is_lane.mean() > 0.99 and set(fits.status) == {"ok"}
    assert_normal_fits(fits, sets)


def test_every_form_of_the_data_gives_the_same_and_compiles_nothing_more(rng, compilations):
    y = rng.normal(size=(6, 10))
    assert_normal_fits(jx.fit_many(jx.Normal(), y), y)
    compilations.clear()
    table = pd.DataFrame({"site": np.repeat(list("abc"), 20), "year": np.arange(60) // 10 % 2, "y": y.ravel()})
    mixed = table.sample(frac=1, random_state=0)
    forms = [
        (y.tolist(), None),
        ({"y": y}, None),
        ([pd.DataFrame({"y": row}) for row in y], None),
        (mixed.y, mixed.index // 10),
        (pl.DataFrame(mixed.to_dict("list")), ["site", "year"]),
        (mixed, ["site", "year"]),
    ]
    for data, by in forms:
        assert_normal_fits(fits := jx.fit_many(jx.Normal(), data, by), y)
    assert not compilations
    assert fits.keys[:3] == [("a", 0), ("a", 1), ("b", 0)]
    assert fits.table().loc[("b", 0), "se(loc)"] == fits.se["loc"][2]


def test_counts_equal_repeats(rng):
    y, counts = rng.normal(size=(5, 10)), rng.integers(4, size=(5, 10))
    assert_normal_fits(jx.fit_many(jx.Normal(), y, counts=counts), list(map(np.repeat, y, counts)))


def test_an_item_is_the_fit_of_the_rows_as_they_were(rng):
    y = rng.normal(size=(3, 20))
    fits, alone = jx.fit_many(jx.Normal(), y), jx.fit_mle(jx.Normal(), y[2])
    y[:] = 0
    assert_as_alone(fits, 2, alone)
    assert pickle.loads(pickle.dumps(fits))[-1].summary() == alone.summary()
    assert (fits.aic[2], fits.bic[2]) == pytest.approx((alone.aic, alone.bic))
    assert_allclose(fits.conf_int(0.9)["scale"][2], alone.conf_int(0.9)["scale"])


def test_bad_data_sets_spoil_nothing(rng):
    good = [rng.weibull(shape, 40) * scale for shape, scale in [(0.3, 1e-8), (2, 1), (20, 1e8)]]
    bad = [np.full(9, 3.0), [], [np.nan] * 4, [1.0, -2.0, 3.0], [1.0, np.inf], [1.0, "two"]]
    with pytest.warns(jx.FitWarning, match="6 of 9 data sets") as caught:
        fits = jx.fit_many(jx.Weibull(), [good[0], *bad, np.r_[good[1], np.nan], good[2]])
    assert len(caught) == 1
    assert fits.status.tolist() == ["ok", "no_maximum", *["not_converged"] * 5, "ok", "ok"]
    assert np.isnan(fits.params["shape"][1:7]).all()
    for i, y in zip([0, 7, 8], good, strict=True):
        # The likelihood equations.
        shape, logs = fits.params["shape"][i], np.log(y / fits.params["scale"][i])
        assert np.mean(np.exp(shape * logs)) == pytest.approx(1, rel=1e-9)
        assert np.mean(logs * (np.exp(shape * logs) - 1)) * shape == pytest.approx(1, rel=1e-9)
    with pytest.raises(jx.DataError, match="-2 in row 1 "):
        fits[4]


def test_groups_share_their_columns_and_each_has_its_own_verdict(rng):
    table = pd.DataFrame({"g": np.arange(300) // 60, "x": rng.normal(size=300), "kind": rng.choice(["a", "b"], 300)})
    table["y"] = coin_flips(rng, table.x.to_numpy()) * 1
    table.loc[table.g == 1, "y"] = (table.x > 0) * 1
    table.loc[table.g == 2, "kind"] = "a"
    table.loc[table.g == 3, "x"] *= 1e8
    table.loc[299, "x"] = np.nan
    with pytest.warns(jx.FitWarning, match="2 of 5 data sets.* 1 row with a missing value") as caught:
        fits = jx.fit_many(jx.Bernoulli(jx.Linear("x + C(kind)")), table, by="g")
    assert len(caught) == 1
    assert fits.status.tolist() == ["ok", "no_maximum", "unidentified", "ok", "ok"]
    assert fits[2].flagged == ["p[2]"]
    for i in (0, 3, 4):
        own = table[table.g == i].dropna()
        beta, se = irls(with_intercept(own.x, own.kind == "b"), own.y.to_numpy())
        assert_allclose(fits.params["p"][i], beta, rtol=1e-7)
        assert_allclose(fits.se["p"][i], se, rtol=1e-5)


def test_a_users_model_and_map(rng):
    model = jx.Model(lambda p, y: -0.5 * (y - p["mean"]) ** 2, {"mean": jx.real(prior=jx.Normal(0, 0.5))})
    y = rng.normal(size=(4, 6))
    fits = jx.fit_many(model, y, estimator="map")
    assert_allclose(mode := fits.params["mean"], y.sum(axis=1) / 10)
    assert_allclose(fits.se["mean"], 10**-0.5)
    assert_allclose(fits.log_posterior - fits.loglik, stats.norm(0, 0.5).logpdf(mode))


def test_mixtures_reach_the_optimum_of_a_single_fit(rng):
    sets = [two_groups(rng) * scale + shift for scale, shift in [(1, 0), (1e-8, 0), (-1e8, 0), (1, 1e6), (1, 0)]]
    fits = jx.fit_many(TWO_NORMALS, sets)
    assert fits._is_lane.all()
    for i, y in enumerate(sets):
        assert_as_alone(fits, i, jx.fit_mle(TWO_NORMALS, y))


def test_each_group_of_an_hmm_is_a_chain_of_its_own(rng):
    model = HMM(jx.Normal([0.0, 3.0], 1.0), 2, initial=[0.5, 0.5])
    y = rng.normal(size=(2, 60)) + 3 * (np.cumsum(rng.random((2, 60)) < 0.2, axis=1) % 2)
    fits = jx.fit_many(model, {"y": y.T.ravel(), "g": np.arange(120) % 2}, by="g", restarts=1)
    assert_allclose(fits.params["transition"][1], jx.fit_mle(model, y[1], restarts=1).params["transition"])


@pytest.mark.parametrize(
    ("data", "options", "error", "text"),
    [
        ([1.0, 2.0], {}, jx.DataError, "list of data sets"),
        (np.ones(4), {}, jx.DataError, r"\(data sets, rows\)"),
        (pd.DataFrame({"y": [1.0, 2.0]}), {}, jx.DataError, "one table"),
        ([[], []], {}, jx.DataError, "empty"),
        ([{"a": [1, 2]}, {"b": [1, 2]}], {}, jx.DataError, "Data set 1 has 'b'"),
        ({"g": [1, None], "y": [1, 2]}, {"by": "g"}, jx.DataError, "`by` is missing in row 1"),
        ({"g": [1, 1], "y": [1, 2]}, {"by": "h"}, jx.DataError, "no column 'h'"),
        ([[1, 2], [3, 5]], {"counts": [1, 2]}, jx.DataError, "an array for each data set"),
        ([[1, 2], [3, 5]], {"estimator": "mode"}, jx.ModelError, "'mle' or 'map'"),
        ([[1, 2], [3, 5]], {"init": {"mu": 0}}, jx.ModelError, "`init` names"),
    ],
)
def test_refusals(data, options, error, text):
    with pytest.raises(error, match=text):
        jx.fit_many(jx.Normal(), data, **options)


def test_a_study_finds_the_known_bias_and_coverage_whatever_its_blocks(monkeypatch):
    n, replicates = 5, 4000
    table = jx.study(jx.Normal(), STANDARD, n, replicates)
    mean_sd = np.sqrt(2 / n) * special.gamma(n / 2) / special.gamma((n - 1) / 2)
    coverage = 1 - 2 * stats.t.sf(stats.norm.ppf(0.975) * np.sqrt(1 - 1 / n), n - 1)
    loc, scale = table.loc["loc"], table.loc["scale"]
    assert abs(scale.bias - (mean_sd - 1)) < 3 * scale.bias_se
    assert abs(loc.rmse - n**-0.5) < 3 * loc.rmse_se
    assert abs(loc.coverage - coverage) < 3 * loc.coverage_se
    errors = np.sqrt(np.array([1 / n, 1 / (2 * n), coverage * (1 - coverage)]) / replicates)
    assert_allclose([loc.bias_se, loc.rmse_se, loc.coverage_se], errors, rtol=0.1)
    monkeypatch.setattr(sys.modules[jx.study.__module__], "BLOCK_CELLS", 15_000)
    pd.testing.assert_frame_equal(jx.study(jx.Normal(), STANDARD, n, replicates), table, rtol=1e-8)


def test_a_study_counts_its_failures():
    model, x = jx.Bernoulli(jx.Linear("x + C(kind)")), np.linspace(-1, 1, 12)
    covariates = {"x": x, "kind": np.arange(12) % 2}
    with pytest.warns(jx.FitWarning, match="replicates have no regular maximum"):
        table = jx.study(model, {"p": [0, 2, 0]}, 12, 20, covariates=covariates)
    many = jx.simulate(
        model, {"p": [0, 2, 0]}, 240, seed=0, covariates={k: np.tile(v, 20) for k, v in covariates.items()}
    )
    with pytest.warns(jx.FitWarning):
        fits = jx.fit_many(model, {name: column.reshape(20, 12) for name, column in many.items()})
    assert 0 < table.failures["p[x]"] == np.count_nonzero(fits.status != "ok") < 20
    assert table["mean"]["p[x]"] == pytest.approx(fits.params["p"][fits.status == "ok", 1].mean())


def test_a_mixtures_intervals_cover_in_the_truths_own_labelling():
    truth = {"weights": [0.6, 0.4], "loc": [5.0, 0.0], "scale": [1.0, 1.0]}
    table = jx.study(TWO_NORMALS, truth, 1000, 1500, restarts=1)
    assert table.coverage.between(0.93, 0.97).all() and not table.failures.any()
    assert table.bias.abs().max() < 0.01


def test_the_script(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["run_study.py", "--replicates", "8", "--rows", "200"])
    runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "run_study.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "in theory" in printed and "weights[0]" in printed
