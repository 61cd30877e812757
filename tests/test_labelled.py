"""Families of labels and counts, and the conjugate priors of a normal."""

import jax
import mpmath as mp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_cases.labelled import NOISE
from helpers import warned_fit, with_intercept
from numpy.testing import assert_allclose
from scipy import stats

import jaxest as jx
from jaxest.families.categorical import Categorical
from jaxest.families.inverse_wishart import InverseWishart
from jaxest.families.joint_priors import NormalInverseGamma, NormalInverseWishart
from jaxest.families.multinomial import Multinomial
from jaxest.families.ordinal import Ordinal

SCALE = np.array([[2.0, 0.6], [0.6, 1.0]])
GRADES = ["poor", "fair", "good"]
NIW = NormalInverseWishart([1.0, -1.0], 2.0, 7.0, SCALE)


@pytest.fixture
def survey(rng):
    x = rng.normal(size=(300, 2))
    codes = np.digitize(x @ [1.0, -0.5] + rng.logistic(size=300), [-1.0, 0.8])
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "grade": pd.Categorical.from_codes(codes, GRADES, ordered=True)})


@pytest.mark.parametrize(
    ("data", "levels"),
    [
        (["c", "a", None, "b", "c", np.nan], ["a", "b", "c"]),
        (np.array([10, 9, np.nan, -1, 10]), [-1, 9, 10]),
        (np.ma.array([7, 7, 0, 3, 5], mask=[0, 0, 1, 0, 0]), [3, 5, 7]),
        (pd.Series(["c", "a", pd.NA, "b", "c"], dtype="string"), ["a", "b", "c"]),
        (pd.Categorical(["a", "a", "b", "c"], ["c", "unused", "b", "a"]), ["c", "b", "a"]),
        (pl.Series(["good", "poor", None, "fair", "good"], dtype=pl.Enum(GRADES)), GRADES),
        (np.array(["2022", "2021", "2020", "2022"], "M8[ns]"), list(pd.to_datetime(["2020", "2021", "2022"]))),
    ],
)
def test_any_labels(data, levels):
    fit = jx.fit_mle(Categorical(), data)
    assert (fit.levels, fit.n_obs) == (levels, 4)
    assert_allclose(fit.params["probs"], [0.25, 0.25, 0.5])
    assert_allclose(fit.log_prob([levels[2], None]), [np.log(0.5), 0])
    assert set(fit.sample(60, seed=0).tolist()) == set(levels)


def test_a_model_keeps_nothing_of_the_data():
    model = Categorical()
    assert [jx.fit_mle(model, list(labels)).levels for labels in ("abc", "xyz")] == [list("abc"), list("xyz")]


@pytest.mark.parametrize("labels", ["abb", "cbb", "aa"])
def test_a_level_never_seen_is_on_the_boundary(labels):
    fit = jx.fit_mle(Categorical(levels=list("abc")), list(labels))
    assert fit.status == "boundary"
    assert_allclose(fit.params["probs"], [labels.count(level) / len(labels) for level in "abc"], atol=0)


def test_an_ordered_level_never_seen():
    model = Ordinal(levels=GRADES)
    fit = jx.fit_mle(model, ["poor", "good", "good"])
    assert fit.status == "boundary"
    assert_allclose(fit.params["cutpoints"], np.log([0.5, 0.5]), atol=1e-6)
    assert warned_fit("no_maximum", model, ["fair", "good", "good"]).flagged == ["cutpoints[0]"]


@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        (Ordinal(), GRADES, "cannot tell the order"),
        (Ordinal(), pd.Categorical(GRADES), "cannot tell the order"),
        (Ordinal(), [1, 2, np.inf], "infinite"),
        (Categorical(levels=GRADES), ["poor", "great"], "'great' in row 1"),
        (Categorical(), ["a", "a"], "Every value"),
        (Categorical(), [None, None], "empty"),
        (Categorical(), np.eye(3), "Multinomial"),
        (Categorical(), np.linspace(0, 1, 3000), "3,000 levels"),
        (Categorical([0.5, 0.5]), GRADES, "for 2 levels, but found 3"),
        (Multinomial(), [3, 4, 5], "Categorical"),
        (Multinomial(), [[1, 2], [1, -2]], "row 1"),
        (Multinomial(), [[0, 0]], "empty"),
        (Multinomial(trials=3), [[1, 2], [2, 2]], "row 1"),
    ],
)
def test_data_that_are_refused(model, data, words):
    with pytest.raises(jx.DataError, match=words):
        jx.fit_mle(model, data)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Categorical(levels=["a", "a"]), "different labels"),
        (lambda: Categorical(levels={"a", "b"}), "must be a list"),
        (lambda: Categorical([0.5, 0.5], levels=GRADES), "shape"),
        (lambda: Categorical([0.5, 0.5], levels=["a", "b"]).mean, "no mean"),
        (lambda: Ordinal(cutpoints=[1, 0]), "increasing"),
        (lambda: Ordinal(link="log"), "link"),
        (lambda: Multinomial([0.5, 0.5]).sample(1, seed=0), "trials="),
        (lambda: InverseWishart(1, SCALE), "above 1"),
        (lambda: InverseWishart(3, -SCALE), "positive definite"),
        (lambda: jx.Normal(prior=NIW), "joint prior"),
        (lambda: jx.fit_map(jx.MultivariateNormal(prior=NIW), np.eye(4, 3)), "2 columns"),
        (lambda: jx.fit_map(jx.Normal(scale=InverseWishart(3, SCALE)), [1, 2]), "matrices"),
        (lambda: jx.fit_map(jx.Mixture(jx.MultivariateNormal(prior=NIW), 2, shared=["loc"]), np.eye(4, 2)), "shared"),
    ],
)
def test_models_that_are_refused(make, words):
    with pytest.raises(jx.ModelError, match=words):
        make()


def test_distributions_speak_in_labels():
    family = Categorical([0.2, 0.5, 0.3], levels=GRADES)
    assert_allclose(family.log_prob(["good", None]), [np.log(0.3), np.nan])
    assert (family.quantile(0.75), family.cdf("fair")) == ("good", pytest.approx(0.7))
    assert set(jx.Bernoulli(0.5, levels=["no", "yes"]).sample(30, seed=0)) == {"no", "yes"}
    many = np.arange(1, 41) / 820
    assert_allclose(Categorical(many).log_prob([0, 39, 40, 0.5]), [*np.log(many[[0, 39]]), -np.inf, -np.inf])
    assert Multinomial([0.1, 0.1, 0.8], 4).mode.tolist() == [0, 0, 4]


def test_multinomial_regression_matches_statsmodels(survey):
    from statsmodels.discrete.discrete_model import MNLogit

    codes = survey.grade.cat.codes.to_numpy()
    peer = MNLogit(codes, with_intercept(survey.a, survey.b)).fit(disp=0, tol=1e-12)
    labels = jx.fit_mle(Categorical(jx.Linear(["a", "b"])), survey)
    counts = jx.fit_mle(Multinomial(jx.Linear(["a", "b"])), {"a": survey.a, "b": survey.b, "y": np.eye(3)[codes]})
    for fit in (labels, counts):
        assert fit.loglik == pytest.approx(peer.llf, abs=1e-8)
        assert_allclose(fit.params["probs"], peer.params.T, rtol=1e-6)
        assert_allclose(fit.se["probs"], peer.bse.T, rtol=1e-6)
        assert_allclose(fit.predict(survey[["a", "b"]]), peer.predict(), rtol=1e-6)


def test_ordinal_regression_matches_statsmodels(survey):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    model = OrderedModel(survey.grade.cat.codes.to_numpy(), survey[["a", "b"]].to_numpy(), distr="logit")
    peer = model.fit(method="newton", disp=0)
    fit = jx.fit_mle(Ordinal(jx.Linear("a + b")), survey)
    assert (fit.status, fit.levels, fit.terms) == ("ok", GRADES, {"loc": ["a", "b"]})
    assert fit.loglik == pytest.approx(peer.llf, abs=1e-7)
    assert_allclose(fit.params["loc"], peer.params[:2], rtol=1e-5)
    assert_allclose(fit.params["cutpoints"], model.transform_threshold_params(peer.params)[1:-1], rtol=1e-5)
    assert_allclose(np.r_[fit.se["loc"], fit.se["cutpoints"][0]], peer.bse[:3], rtol=1e-4)
    assert_allclose(fit.predict(survey), peer.predict(), rtol=1e-4, atol=1e-8)


def test_separated_ordinal_levels_have_no_maximum(survey):
    survey["grade"] = pd.cut(survey.a, [-9, -1, 1, 9], labels=GRADES)
    warned_fit("no_maximum", Ordinal(jx.Linear("a + b")), survey)


@pytest.mark.parametrize("link", NOISE)
def test_ordinal_density_and_its_derivatives_far_out(link):
    below, above = {
        "logit": (lambda z: 1 / (1 + mp.exp(-z)), lambda z: 1 / (1 + mp.exp(z))),
        "probit": (mp.ncdf, lambda z: mp.ncdf(-z)),
        "cloglog": (lambda z: -mp.expm1(-mp.exp(z)), lambda z: mp.exp(-mp.exp(z))),
    }[link]
    cuts = np.array([-1.0, 0.5, 0.5 + 1e-9, 0.52])
    family = Ordinal(cutpoints=cuts, link=link)

    def ours(loc, y):
        return family.log_density({"loc": loc, "cutpoints": cuts}, {"y": y})

    def exact(loc, y):
        low, high = (mp.mpf(cuts[j]) - loc if 0 <= j < 4 else None for j in (y - 1, y))
        if low is None or high is None:
            return mp.log(below(high) if low is None else above(low))
        return mp.log(below(high) - below(low) if loc > 0 else above(low) - above(high))

    orders = jax.jit(lambda *at: (ours(*at), jax.grad(ours)(*at), jax.jacfwd(jax.grad(ours))(*at)))
    for loc in (-200.0, -30.0, -2.0, 0.25, 8.0, 45.0, 1e4):
        for y in range(5):
            with mp.workdps(50):
                want = [float(mp.diff(lambda v, y=y: exact(v, y), loc, order)) for order in range(3)]
            got = orders(loc, float(y))
            assert got[0] == pytest.approx(want[0], rel=1e-11, abs=1e-15)
            assert_allclose(got[1:], want[1:], rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize(
    ("counts", "probs"),
    [([2.5e11 + 3e5, 2.5e11, 5e11], [0.25, 0.25, 0.5]), ([1e9, 1, 0], [1 - 2**-30, 2**-30, 0]), ([0, 0, 0], [1, 0, 0])],
)
def test_multinomial_density_at_extreme_counts(counts, probs):
    with mp.workdps(50):
        cells = (y * mp.log(p) - mp.loggamma(y + 1) for y, p in zip(counts, probs, strict=True) if y)
        want = float(mp.loggamma(sum(counts) + 1) + sum(cells))
    assert Multinomial(probs).log_prob(counts) == pytest.approx(want, rel=1e-11)


def test_multinomial_totals_may_differ():
    table = pd.DataFrame({"red": [1, 0, 40], "green": [2, 0, 7], "blue": [0, 0, 10]})
    fit = jx.fit_mle(Multinomial(), table)
    assert fit.levels == ["red", "green", "blue"]
    assert_allclose(fit.params["probs"], table.sum() / 60)
    assert fit.loglik == pytest.approx(stats.multinomial.logpmf(table.values, [3, 0, 57], fit.params["probs"]).sum())
    assert fit.sample(3, seed=0).sum(axis=1).tolist() == [3, 0, 57]


def test_mixture_of_known_categoricals():
    model = jx.Mixture(Categorical([[0.8, 0.1, 0.1], [0.0, 0.3, 0.7]]), 2)
    fit = jx.fit_mle(model, list("abc"), counts=[20, 25, 55], restarts=2)
    assert_allclose(fit.params["weights"], [0.25, 0.75], rtol=1e-6)


def test_mixture_of_multinomials_that_share_no_level(rng):
    first, second = rng.multinomial(9, [0.5, 0.5, 0, 0], 50), rng.multinomial(9, [0, 0, 0.5, 0.5], 50)
    fit = jx.fit_mle(jx.Mixture(Multinomial(), 2), np.r_[first, second], restarts=2)
    assert fit.status == "boundary"
    assert_allclose(fit.params["probs"], [second.mean(axis=0) / 9, first.mean(axis=0) / 9], rtol=1e-6)


def test_densities_of_the_priors():
    prior, peer = InverseWishart(7, SCALE), stats.invwishart(7, SCALE)
    draws = NIW.sample(5, seed=0)
    of_cov = [peer.logpdf(cov) for cov in draws["cov"]]
    of_loc = [stats.multivariate_normal([1, -1], cov / 2).logpdf(loc) for loc, cov in zip(*draws.values(), strict=True)]
    assert_allclose(prior.log_prob(draws["cov"]), of_cov, rtol=1e-12)
    assert_allclose(NIW.log_prob(draws), np.add(of_cov, of_loc), rtol=1e-12)
    assert prior.log_prob([[[1, 2], [2, 1]], [[1, 0.5], [0, 1]], np.ones((2, 2))]).tolist() == [-np.inf] * 3
    assert_allclose([prior.mean, prior.mode], [peer.mean(), peer.mode()])
    variance = np.array([0.3, 40.0])
    want = stats.normal_inverse_gamma(1, 2, 3, 4).logpdf(0.5, variance)
    assert_allclose(NormalInverseGamma(1, 2, 3, 4).log_prob({"loc": 0.5, "variance": variance}), want, rtol=1e-12)


def test_inverse_wishart_at_huge_df():
    df = 2.0**40
    with mp.workdps(50):
        half = mp.mpf(df) / 2
        want = df * mp.log(half) - df - mp.loggamma(half) - mp.loggamma(half - 0.5) - mp.log(mp.pi) / 2
    assert InverseWishart(df, df * np.eye(2)).log_prob(np.eye(2)) == pytest.approx(float(want), rel=1e-11)


def test_draws_from_the_joint_priors():
    draws = NIW.sample(20_000, seed=1)
    assert_allclose(draws["cov"].mean(axis=0), NIW.mean["cov"], rtol=0.05)
    assert_allclose(np.cov(draws["loc"].T), NIW.mean["cov"] / 2, rtol=0.1)
    scalar = NormalInverseGamma(1, 2, 5, 4)
    assert scalar.mean == {"loc": 1, "variance": 1}
    assert {name: v.mean() for name, v in scalar.sample(20_000, seed=1).items()} == pytest.approx(scalar.mean, rel=0.03)


def scatter_about(x, centre, count):
    """The posterior's mean, and what the rows add to the prior's scale matrix."""
    n, mean = len(x), x.mean(axis=0)
    between = count * n / (count + n) * np.outer(mean - centre, mean - centre)
    return (count * np.asarray(centre) + n * mean) / (count + n), (x - mean).T @ (x - mean) + between


def test_map_is_the_conjugate_mode(rng):
    x = rng.normal(3, 2, (12, 2))
    loc, scatter = scatter_about(x, [1.0, -1.0], 2)
    fit = jx.fit_map(jx.MultivariateNormal(prior=NIW), x)
    assert_allclose(fit.params["loc"], loc, rtol=1e-7)
    assert_allclose(fit.params["cov"], (SCALE + scatter) / (7 + 12 + 4), rtol=1e-7)
    assert fit.log_posterior == pytest.approx(fit.loglik + NIW.log_prob(fit.params))

    fit = jx.fit_map(jx.Normal(prior=NormalInverseGamma(1, 2, 3, 4)), x[:, 0])
    assert fit.params == pytest.approx({"loc": loc[0], "scale": np.sqrt((8 + scatter[0, 0]) / (6 + 12 + 3))}, rel=1e-7)

    fit = jx.fit_map(jx.MultivariateNormal(cov=InverseWishart(7, SCALE)), x)
    assert_allclose(fit.params["cov"], (SCALE + scatter_about(x, 0, 0)[1]) / (7 + 12 + 3), rtol=1e-7)


def test_a_shared_variance_counts_its_prior_once():
    model = jx.Mixture(jx.Normal(prior=NormalInverseGamma(0, 4, 3, 5)), 2, shared=["scale"])
    params = {"weights": np.array([0.4, 0.6]), "loc": np.array([-1.0, 2.0]), "scale": 1.5}
    log_prior = jx.log_posterior(model, [0.0, 1.0])(params) - jx.log_likelihood(model, [0.0, 1.0])(params)
    want = stats.invgamma.logpdf(1.5**2, 3, scale=5) + stats.norm.logpdf(params["loc"], 0, 1.5 / 2).sum()
    assert log_prior == pytest.approx(want, rel=1e-12)
