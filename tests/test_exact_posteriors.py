"""Exact posteriors against closed forms, the chain rule of probability, and the grid."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import jaxest as jx

RNG = np.random.default_rng(5)
X = RNG.normal([3, -20], [1, 4], (14, 2))
LINE = {"x": X, "y": X @ [1.0, 0.5] + RNG.normal(size=14)}
COV = np.array([[2.0, 0.6], [0.6, 1.0]])
NIG = jx.NormalInverseGamma(1, 0.5, 3, 4)
CONJUGATE = {
    "bernoulli": (jx.Bernoulli(p=jx.Beta(0.5, 2)), RNG.random(14) < 0.4),
    "binomial": (
        jx.Binomial(p=jx.Beta(mean=0.3, precision=5), trials="n"),
        {"n": np.arange(3, 17), "k": RNG.integers(4, size=14)},
    ),
    "categorical": (jx.Categorical(probs=jx.Dirichlet([1, 2, 3]), levels=list("abc")), RNG.choice(list("abc"), 14)),
    "multinomial": (jx.Multinomial(probs=jx.Dirichlet([2, 0.5, 1])), RNG.multinomial(6, [0.5, 0.2, 0.3], 14)),
    "poisson": (jx.Poisson(rate=jx.Gamma(2, 0.5)), RNG.poisson(3, 14)),
    "exponential": (jx.Exponential(rate=jx.Gamma(mean=2, shape=3)), RNG.exponential(size=14)),
    "known variance": (jx.Normal(loc=jx.Normal(1, 2), scale=1.5), X[:, 0]),
    "unknown variance": (jx.Normal(prior=NIG), X[:, 0]),
    "known covariance": (jx.MultivariateNormal(loc=jx.MultivariateNormal([0, -15], 9 * COV), cov=COV), X),
    "known mean": (jx.MultivariateNormal(loc=[3, -20], cov=jx.InverseWishart(5, COV)), X),
    "unknown covariance": (jx.MultivariateNormal(prior=jx.NormalInverseWishart([0, -15], 0.2, 5, COV)), X),
    "ridge": (jx.Normal(loc=jx.Linear(["x"], prior=jx.Normal(0, 2), intercept_prior=jx.Normal(1, 3)), scale=1.2), LINE),
    "regression": (jx.Normal(loc=jx.Linear(["x"], intercept=False), prior=NIG), LINE),
}
ON_A_GRID = ["bernoulli", "multinomial", "exponential", "unknown variance", "known mean", "regression"]


def part(data, rows):
    return {name: column[rows] for name, column in data.items()} if isinstance(data, dict) else data[rows]


def assert_same(a, b, rtol=1e-9):
    assert a.n_obs == b.n_obs
    assert a.log_evidence == (b.log_evidence and pytest.approx(b.log_evidence, rel=rtol))
    for name in a.mean:
        np.testing.assert_allclose(a.mean[name], b.mean[name], rtol=rtol)
        np.testing.assert_allclose(a.sd[name], b.sd[name], rtol=rtol)


@pytest.mark.quick
def test_the_coin_and_the_rate_whose_mode_needs_no_jacobian():
    tosses = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0]
    coin = jx.fit_posterior(jx.Bernoulli(p=jx.Beta(3, 3)), tosses)
    assert (coin.method, coin.status, repr(coin.exact)) == ("exact", "ok", "Beta(a=5, b=11)")
    assert coin.log_evidence == pytest.approx(special.betaln(5, 11) - special.betaln(3, 3))
    assert coin.interval(0.9)["p"] == pytest.approx(stats.beta(5, 11).ppf([0.05, 0.95]))
    assert coin.log_prob([1, np.nan]) == pytest.approx([np.log(5 / 16), 0])
    assert coin.draws["p"].shape == (4, 1000) and "Beta(a=3, b=3)" in coin.summary()
    rate = jx.fit_posterior(jx.Poisson(rate=jx.Gamma(2, 1)), [0, 1, 0])
    assert (rate.mean["rate"], rate.mode["rate"], repr(rate.exact)) == (0.75, 0.5, "Gamma(shape=3, rate=4)")
    assert rate.log_prob([0, 4]) == pytest.approx(stats.nbinom(3, 0.8).logpmf([0, 4]))


@pytest.mark.parametrize("name", CONJUGATE)
def test_batches_add_up_and_the_evidence_is_the_product_of_predictions(name):
    model, data = CONJUGATE[name]
    whole, posterior = jx.fit_posterior(model, data), jx.fit_posterior(model, part(data, slice(1)))
    evidence = posterior.log_evidence
    for i in range(1, 14):
        row = part(data, slice(i, i + 1))
        evidence, posterior = evidence + posterior.log_prob(row)[0], posterior.update(row)
    assert whole.method == "exact" and whole.exact is not None
    assert evidence == pytest.approx(whole.log_evidence, rel=1e-10)
    assert_same(posterior, whole)
    for slot, draws in jx.fit_posterior(model, data, draws=5000).draws.items():
        sd, ends = whole.sd[slot] + 1e-10, np.moveaxis(whole.interval(0.8)[slot], -1, 0)
        assert (np.abs(draws.mean(axis=(0, 1)) - whole.mean[slot]) < 0.04 * sd).all()
        assert (np.abs(draws.std(axis=(0, 1)) - whole.sd[slot]) < 0.06 * sd).all()
        assert (np.abs(np.quantile(draws, [0.1, 0.9], axis=(0, 1)) - ends) < 0.07 * sd).all()


@pytest.mark.parametrize("name", ON_A_GRID)
def test_the_grid_and_the_map_agree_with_the_exact_posterior(name):
    model, data = CONJUGATE[name]
    exact, grid = (jx.fit_posterior(model, data, method) for method in ("exact", "grid"))
    assert_same(exact, grid, 1e-5)
    for slot, ends in exact.interval().items():
        assert (np.abs(grid.interval()[slot] - ends).T <= 0.04 * exact.sd[slot].T).all()
    if name in ("bernoulli", "regression"):
        np.testing.assert_allclose(grid.log_prob(data), exact.log_prob(data), rtol=1e-6)
        assert grid.mode.keys() == exact.mode.keys()
        for slot, value in exact.mode.items():
            np.testing.assert_allclose(grid.mode[slot], value, rtol=1e-6)


def test_a_flat_regression_is_least_squares_even_far_from_zero_and_nearly_collinear(rng):
    t = 1e6 + rng.uniform(size=200)
    x = np.column_stack([t, t + 1e-6 * rng.normal(size=200)])
    y = x @ [2.0, -1.0] + 1e-3 * rng.normal(size=200)
    posterior = jx.fit_posterior(jx.Normal(loc=jx.Linear(["x"])), {"x": x, "y": y})
    with mpmath.workdps(60):
        design, target = mpmath.matrix(np.c_[np.ones(200), x].tolist()), mpmath.matrix(y.tolist())
        inverse = (design.T * design) ** -1
        best = inverse * design.T * target
        squares = float(mpmath.norm(target - design * best) ** 2)
    errors = np.sqrt([float(inverse[i, i]) * squares / 194 for i in range(3)])
    assert (np.abs(posterior.mean["loc"] - np.array(best.tolist(), float).ravel()) < 1e-4 * errors).all()
    np.testing.assert_allclose(posterior.sd["loc"], errors, rtol=1e-6)
    assert posterior.mode["scale"] == pytest.approx(np.sqrt(squares / 200)) and posterior.log_evidence is None


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_and_counts_do_not_matter(unit):
    counts = np.arange(14) % 3
    plain = jx.fit_posterior(jx.MultivariateNormal(), X.repeat(counts, axis=0))
    scaled = jx.fit_posterior(jx.MultivariateNormal(), unit * (X + 1e4), counts=counts)
    np.testing.assert_allclose(scaled.mean["loc"] / unit - 1e4, plain.mean["loc"], rtol=1e-9)
    np.testing.assert_allclose(scaled.sd["cov"] / unit**2, plain.sd["cov"], rtol=1e-9)


def test_the_spread_of_a_scale_survives_many_rows():
    for count in (4e4, 6e4, 1e13):
        posterior = jx.fit_posterior(jx.Normal(loc=0.0), [-1.0, 1.0], counts=[count, count])
        with mpmath.workdps(50):
            shape = mpmath.mpf(count) - 0.5
            variance = count / (shape - 1) - count * (mpmath.gamma(shape - 0.5) / mpmath.gamma(shape)) ** 2
        assert posterior.sd["scale"] == pytest.approx(float(variance) ** 0.5, rel=1e-5)


def test_a_prediction_integrates_out_missing_cells():
    posterior = jx.fit_posterior(*CONJUGATE["unknown covariance"])
    own = posterior.exact
    t = stats.t(own.df - 1, own.loc[1], np.sqrt(own.scale[1, 1] * (1 + 1 / own.count) / (own.df - 1)))
    assert posterior.log_prob([[np.nan, -18.0], [np.nan, np.nan]]) == pytest.approx([t.logpdf(-18), 0])
    assert stats.kstest(posterior.sample(4000, seed=1)[:, 1], t.cdf).pvalue > 0.01


def test_later_batches_may_bring_new_levels_and_reuse_a_buffer(rng):
    first = jx.fit_posterior(jx.Categorical(), ["b", "c", "c"])
    assert first.update(["a", "c"]).exact.fixed["concentration"].tolist() == [2, 2, 4] and first.n_obs == 3
    kinds = pd.Categorical(["y", "x"] * 5 + ["z", "x"] * 2, ["y", "x", "z"])
    table = pd.DataFrame({"kind": kinds, "x": X[:, 0], "y": X[:, 1], "n": 2})
    model = jx.Normal(loc=jx.Linear("center(x) + kind"), y="y")
    early = table[:10].assign(kind=kinds[:10].remove_unused_categories())
    both = jx.fit_posterior(model, early, counts="n").update(table[10:])
    assert_same(both, jx.fit_posterior(model, table, counts="n"))
    buffer = np.array([1.0, 1.0, 0.0])
    posterior = jx.fit_posterior(jx.Bernoulli(p=jx.Choice([0.2, 0.8])), buffer)
    buffer[:] = 0
    assert posterior.update(buffer).exact.probs == pytest.approx([16 / 17, 1 / 17])


def test_a_long_run_of_updates_pickles_and_polars_labels_are_joined():
    posterior = jx.fit_posterior(jx.Bernoulli(p=jx.Beta(1, 1)), [1])
    for _ in range(600):
        posterior = posterior.update([0])
    assert repr(pickle.loads(pickle.dumps(posterior)).update([1]).exact) == "Beta(a=3, b=601)"
    first, second = (pl.DataFrame({"y": list(own)}, {"y": pl.Categorical}) for own in ("cbc", "ac"))
    assert jx.fit_posterior(jx.Categorical(), first).update(second).levels == ["a", "b", "c"]


def test_a_choice_gives_each_hypothesis_its_probability():
    values, priors, tosses = np.array([0.2, 0.5, 0.8]), np.array([1, 2, 1]) / 4, [1, 0, 0, 1, 0, 0, 0, 0]
    posterior = jx.fit_posterior(jx.Bernoulli(p=jx.Choice(values, priors)), tosses)
    joint = priors * values**2 * (1 - values) ** 6
    assert posterior.exact.probs == pytest.approx(joint / joint.sum())
    assert posterior.log_evidence == pytest.approx(np.log(joint.sum())) and posterior.mode["p"] == 0.2
    assert np.exp(posterior.log_prob([1])) == pytest.approx([joint @ values / joint.sum()])
    assert posterior.interval(0.9)["p"].tolist() == [0.2, 0.5] and "p = 0.5" in posterior.summary()
    tanks = jx.fit_posterior(jx.Uniform(0, jx.Choice([4, 6, 12])), [5, 3])
    assert repr(tanks.exact) == "Choice([6.0, 12.0], probs=[0.8, 0.2])"
    with pytest.raises(jx.DataError, match="impossible under every value"):
        jx.fit_posterior(jx.Bernoulli(p=jx.Choice([0.0, 1.0])), tosses)


def test_a_large_source_is_summed_in_pieces(monkeypatch, tmp_path, rng):
    monkeypatch.setattr("jaxest.data.source.MOST_LOADED", 100)
    np.save(tmp_path / "y.npy", y := rng.normal(5, 2, 3000))
    model = jx.Normal(prior=NIG)
    assert_same(jx.fit_posterior(model, np.load(tmp_path / "y.npy", mmap_mode="r")), jx.fit_posterior(model, y))


def test_the_three_estimators_side_by_side():
    model, data = CONJUGATE["poisson"]
    table = jx.compare(jx.fit_mle(model, data), jx.fit_map(model, data), posterior := jx.fit_posterior(model, data))
    total = data.sum()
    assert table.loc["estimator"].tolist() == ["MLE", "MAP", "posterior"]
    assert "MAP" in str(table)
    assert table.loc["rate"].tolist() == pytest.approx([total / 14, (total + 1) / 14.5, (total + 2) / 14.5])
    assert table.loc["log_evidence", 2] == posterior.log_evidence
    with pytest.warns(jx.FitWarning, match="different rows"):
        jx.compare(posterior, posterior.update([1]))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"method": "gibbs"}, "`method` must be one of"),
        ({"chains": 0}, "`chains` must be"),
        ({"draws": 10**9}, "GB"),
        ({"target_accept": 80}, "between 0 and 1"),
        ({"method": "exact"}, "no conjugate prior"),
    ],
)
def test_wrong_options_are_named(options, text):
    with pytest.raises(jx.ModelError, match=text):
        jx.fit_posterior(jx.Poisson(rate=jx.LogNormal(0, 1)), [1, 2], **options)
