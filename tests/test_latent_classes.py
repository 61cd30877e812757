import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import jaxest as jx
from jaxest.data.dataset import Dataset

PETS = ["cat", "dog", "fish"]
ITEMS = {"pet": jx.Categorical(), "height": jx.Normal(), "visits": jx.Poisson(), "weight": jx.Normal()}
MIXED = jx.Mixture(jx.Independent(ITEMS), 2)


def survey(n=400, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.random(n) < 0.4
    table = pd.DataFrame(
        {
            "pet": np.where(z, rng.choice(PETS, n, p=[0.6, 0.3, 0.1]), rng.choice(PETS, n, p=[0.2, 0.3, 0.5])),
            "height": rng.normal(1e9 + 3 * z, 1),
            "visits": rng.poisson(2 + 4 * z),
            "weight": 1e-6 * rng.normal(2 * z, 1 + z),
        }
    )
    return table.mask(rng.random(table.shape) < 0.15)


def log_joint(params, table):
    codes = table.pet.map(PETS.index, na_action="ignore").to_numpy(float)
    y = {name: table[name].to_numpy(float)[:, None] for name in ("height", "visits", "weight")}
    terms = [
        np.where(np.isnan(codes)[:, None], np.nan, np.log(params["pet.probs"]).T[np.nan_to_num(codes).astype(int)]),
        stats.poisson.logpmf(y["visits"], params["visits.rate"]),
        *(stats.norm.logpdf(y[c], params[f"{c}.loc"], params[f"{c}.scale"]) for c in ("height", "weight")),
    ]
    return np.log(params["weights"]) + np.nansum(terms, axis=0)


@pytest.fixture(scope="module")
def table():
    table = survey()
    table.iloc[0] = np.nan
    return table


@pytest.fixture(scope="module")
def fit(table):
    return jx.fit_mle(MIXED, table, restarts=2)


def test_mixed_items_with_missing_answers_reach_a_maximum_of_the_marginal_likelihood(fit, table):
    assert (fit.status, fit.n_params, fit.n_obs) == ("ok", 1 + 2 * 7, table.notna().any(axis=1).sum())
    joint = log_joint(fit.params, table)
    assert_allclose(fit.log_prob(table), logsumexp(joint, axis=1), atol=1e-9)
    assert_allclose(fit.loglik, logsumexp(joint, axis=1).sum(), atol=1e-7)
    shares = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    assert_allclose(fit.responsibilities(table[table.columns[::-1]]), shares, atol=1e-9)
    for name, column, origin in [("visits.rate", table.visits, 0), ("height.loc", table.height, 1e9)]:
        own = shares[column.notna()]
        assert_allclose(fit.params[name] - origin, (column.dropna() - origin) @ own / own.sum(axis=0), atol=1e-5)


def test_the_covariance_inverts_the_marginal_likelihoods_curvature(fit, table):
    column = fit.cov[fit.names.index("visits.rate[0]")] / fit.se["visits.rate"][0]
    step = fit._scalars.unflatten(0.05 * column)
    ends = [log_joint({n: v + side * step[n] for n, v in fit.params.items()}, table) for side in (-1, 1)]
    assert_allclose(2 * fit.loglik - logsumexp(ends, axis=2).sum(), 0.05**2, rtol=2e-3)


def test_probabilities_are_labelled_by_level(fit):
    assert fit.levels == [PETS, None, None, None]
    assert "pet.probs[1,fish]" in fit.table().index
    assert "pet.probs[0,cat]" in str(pickle.loads(pickle.dumps(fit)))


def test_predict_keeps_the_answers_and_fills_the_gaps(fit, table):
    shares, predicted = fit.responsibilities(table), fit.predict(table)
    pets = np.where(table[["pet"]].isna(), shares @ fit.params["pet.probs"], table[["pet"]].to_numpy() == PETS)
    assert predicted.shape == (len(table), 6)
    assert_allclose(predicted[:, :3], pets, atol=1e-9)
    assert_allclose(predicted[:, 4], np.where(table.visits.isna(), shares @ fit.params["visits.rate"], table.visits))


def test_samples_have_labels_and_can_be_read_back(fit):
    drawn, weights = fit.sample(4000, seed=0), fit.params["weights"]
    assert_allclose([np.mean(drawn[:, 0] == pet) for pet in PETS], weights @ fit.params["pet.probs"], atol=0.03)
    assert_allclose(drawn[:, 2].mean(), weights @ fit.params["visits.rate"], atol=0.15)
    named = pd.DataFrame(drawn[:400], columns=list(ITEMS))
    assert_allclose(fit.log_prob(drawn[:400]), logsumexp(log_joint(fit.params, named), axis=1), atol=1e-9)


def test_a_class_that_closes_in_on_one_answer_is_a_spike(fit, table):
    data, likelihood = fit._observations.data, fit._likelihood
    on_one = {"weight.loc": np.array([1e-6, table.weight.max()]), "weight.scale": np.array([2e-6, 1e-12])}
    assert likelihood.spikes(fit.params | on_one, data) == [1]
    assert likelihood.spikes(fit.params, data) == []


def test_a_class_that_skips_an_item_leaves_only_that_item_unidentified(table):
    skips = (np.arange(len(table)) % 3 == 0) & table.height.notna()
    data = table.assign(height=table.height + 30 * skips, weight=table.weight.mask(skips | table.height.isna()))
    with pytest.warns(jx.FitWarning, match="unidentified"):
        fit = jx.fit_mle(MIXED, data, init={"height.loc": [1e9, 1e9 + 30], "height.scale": [2.0, 2.0]}, restarts=2)
    j = fit.params["height.loc"].argmax()
    assert fit.flagged == [f"weight.loc[{j}]", f"weight.scale[{j}]"]
    assert_allclose(fit.params["weight.loc"][1 - j], data.weight.mean(), rtol=1e-6)


def test_a_parametric_replicate_keeps_the_gaps(fit):
    columns = fit._observations.data.columns
    again = fit._reading.with_drawn(columns, fit._reading.name_drawn(np.ones((3, *columns["y"].shape))))
    assert (np.isnan(again["y"]) == np.isnan(columns["y"])).all()


def test_too_many_classes_for_three_binary_items_are_unidentified():
    patterns = np.array(list(np.ndindex(2, 2, 2)))
    model = jx.Mixture(jx.Independent(jx.Categorical()), 3)
    counts = np.array([150, 60, 55, 45, 50, 48, 52, 140])
    with pytest.warns(jx.FitWarning, match="unidentified"):
        fit = jx.fit_mle(model, patterns, counts=counts, restarts=2)
    assert list(fit.params) == ["weights", "0.probs", "1.probs", "2.probs"]
    assert fit.n_params == 11
    assert_allclose(fit.loglik, counts @ np.log(counts / counts.sum()), atol=1e-5)


def test_alone_with_fixed_slots_priors_trials_and_counts():
    data = {
        "a": [1.0, 3.0, np.nan, 8.0],
        "b": [2.0, np.nan, 4.0, 5.0],
        "coin": ["t", "h", None, "t"],
        "hits": [1, np.nan, 2, 0],
        "tries": [3, np.nan, 4, 2],
        "n": [2, 1, 1, 1],
    }
    items = {
        "a": jx.Normal(loc=jx.Normal(0, 1), scale=1.0),
        "b": jx.Normal(scale=2.0),
        "coin": jx.Bernoulli(jx.Beta(3, 3), levels=["t", "h"]),
        "hits": jx.Binomial(trials="tries"),
    }
    fit = jx.fit_map(jx.Independent(items), data, counts="n")
    wanted = {"a.loc": 13 / 5, "a.scale": 1, "b.loc": 13 / 4, "b.scale": 2, "coin.p": 3 / 8, "hits.p": 4 / 12}
    assert fit.params == pytest.approx(wanted, abs=1e-7)
    assert_allclose(fit.se["b.loc"], 1.0)


def test_items_without_statistics_are_fitted_as_each_would_be():
    rng = np.random.default_rng(1)
    x = rng.weibull([1.5, 3.0], (60, 2))
    x[:10, 0] = x[10:15, 1] = np.nan
    fit = jx.fit_mle(jx.Independent(jx.Weibull()), x)
    for j, column in enumerate(x.T):
        shape, _, scale = stats.weibull_min.fit(column[~np.isnan(column)], floc=0)
        assert_allclose([fit.params[f"{j}.shape"], fit.params[f"{j}.scale"]], [shape, scale], rtol=1e-4)


def test_the_work_on_rows_does_not_grow_with_like_items():
    def n_operations(width):
        x = np.random.default_rng(0).integers(3, size=(50, width))
        family = jx.Independent(jx.Categorical()).reader(jx.data.table.Table(x), ()).family
        return len(jax.make_jaxpr(family.statistics)({"y": x.T * 1.0}, np.zeros(3 * width)).eqns)

    assert n_operations(40) == n_operations(4)


def test_patterns_with_gaps_are_merged():
    patterns = np.random.default_rng(0).choice([0, 1, np.nan], (5, 70))
    patterns[1, :-1], patterns[1, -1], patterns[0, -1] = patterns[0, :-1], np.nan, 0
    patterns[2, 1:], patterns[2, 0], patterns[0, 0] = patterns[0, 1:], np.nan, 0
    merged = Dataset({"y": np.repeat(patterns, [1, 2, 3, 4, 5], axis=0)}).merge_repeats()
    assert_allclose(merged.columns["y"][np.argsort(merged.counts)], patterns)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (jx.Normal(loc=jx.Linear(["x"])), "take no covariates"),
        ({"a": "normal"}, "column 'a' must be a family"),
        ({"a": jx.MultivariateNormal()}, "one uncensored column"),
        ({"a": jx.Normal(y="b")}, "Leave `y=` out"),
        ({}, "at least one column"),
    ],
)
def test_wrong_items_are_refused(items, message):
    with pytest.raises(jx.ModelError, match=message):
        jx.Independent(items)


@pytest.mark.parametrize(
    ("item", "column", "message"),
    [
        (jx.Poisson(), [1, -2, 3], "-2.* row 1 of column 'b'"),
        (jx.Normal(), [np.nan] * 3, "missing a value of column 'b'"),
        (jx.Normal(), [4, np.nan, 4], "Every value of column 'b' is 4"),
        (jx.Normal(), [4, np.inf, 5], "infinite values in row 1 of column 'b'"),
        (jx.Categorical(levels=["x", "y"]), ["x", "y", "z"], "'z' in row 2 of column 'b'"),
    ],
)
def test_bad_answers_name_their_column(item, column, message):
    with pytest.raises(jx.DataError, match=message):
        jx.fit_mle(jx.Independent({"a": jx.Normal(), "b": item}), {"a": [1.0, 2.0, 4.0], "b": column})


def test_a_class_may_never_give_the_commonest_answer():
    rng = np.random.default_rng(0)
    z = rng.random(500) < 0.3
    probs = np.array([[0.8, 0.1, 0.1], [0.1, 0.5, 0.4]])
    x = (rng.random((500, 4, 1)) > probs.cumsum(axis=1)[1 * z, None]).sum(axis=2)
    x[:, 3] = np.where(z | ((x[:, :3] > 0).sum(axis=1) >= 2), rng.integers(1, 3, 500), x[:, 3])
    fit = jx.fit_mle(jx.Mixture(jx.Independent(jx.Categorical()), 2), x, restarts=2)
    assert (fit.status, fit.flagged) == ("boundary", ["3.probs[0,0]"])
    assert fit.params["3.probs"][0, 0] == 0
    assert_allclose(fit.params["3.probs"].sum(axis=1), 1)
    assert np.isnan(fit.se["3.probs"]).sum() == 1


def test_classes_far_apart_keep_their_digits(table):
    is_far = np.arange(len(table)) % 3 == 0
    far = table.assign(height=table.height.fillna(1e9) - 1e9 * is_far)
    fit = jx.fit_mle(MIXED, far, init={"height.loc": [0, 1e9], "height.scale": [1e3, 1e3]}, restarts=2)
    assert fit.status == "ok"
    assert_allclose(np.sort(fit.params["height.scale"]), np.sort(far.height.groupby(is_far).std(ddof=0)), rtol=1e-6)
    assert_allclose(fit.loglik, logsumexp(log_joint(fit.params, far), axis=1).sum(), atol=1e-7)


def test_repeated_patterns_are_fitted_as_counts():
    x = np.tile([[0, 1], [1, 1], [1, np.nan], [0, 0]], (50, 1))
    fit = jx.fit_mle(jx.Independent(jx.Bernoulli()), x)
    assert (fit.n_obs, fit.restarts.rows[0]) == (200, 4)
    assert fit.params == pytest.approx({"0.p": 1 / 2, "1.p": 2 / 3})


def test_many_like_items_keep_their_own_coordinates():
    x = np.random.default_rng(0).poisson(np.arange(1, 10) ** 2, (50, 9))
    fit = jx.fit_mle(jx.Independent(jx.Poisson()), x)
    assert_allclose(list(fit.params.values()), x.mean(axis=0))
    assert_allclose(list(fit.se.values()), np.sqrt(x.mean(axis=0) / 50))


def test_an_identifier_is_not_taken_for_an_item():
    survey = {"id": np.arange(200), "a": np.arange(200) % 2, "b": np.arange(200) % 3}
    with pytest.raises(jx.DataError, match=r"'id' has 200 levels in 200 rows.*y="):
        jx.fit_mle(jx.Mixture(jx.Independent(jx.Categorical()), 2), survey)
