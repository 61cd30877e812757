"""Censoring, truncation, shifts and extra zeros. The contract covers the plainest uses of the last three."""

import jax
import mpmath
import numpy as np
import pytest
from helpers import assert_same_fit, numerical_derivatives
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import jaxest as jx
from jaxest import Censored, Shifted, Truncated, ZeroInflated

N = 200
RANGES = Censored(jx.Normal(), lower="from", upper="to")
DELAYED_ENTRY = Censored(Truncated(jx.Weibull(), low="entry"), event="died")


def assert_is_the_maximum(fit, loglik):
    """`loglik` takes the estimated scalars, in order, and gives each row's log-likelihood."""
    at = np.concatenate([np.ravel(value) for value in fit.params.values()])
    gradient, hessian = numerical_derivatives(lambda at: loglik(*at).sum(), at)
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(loglik(*at).sum(), abs=1e-9)
    assert_allclose(gradient, 0, atol=1e-4)
    assert_allclose(fit.cov, np.linalg.inv(-hessian), rtol=1e-3, atol=1e-7)


def test_survival_with_delayed_entry(rng):
    entry = rng.uniform(0, 10, N) * (rng.random(N) < 0.7)
    life, stop = 10 * ((entry / 10) ** 1.5 + rng.exponential(size=N)) ** (1 / 1.5), entry + rng.uniform(0, 10, N)
    time, died = np.minimum(life, stop), life < stop

    def loglik(shape, scale):
        peer = stats.weibull_min(shape, scale=scale)
        return np.where(died, peer.logpdf(time), peer.logsf(time)) - peer.logsf(entry)

    fit = jx.fit_mle(DELAYED_ENTRY, {"time": time, "died": died, "entry": entry})
    assert_is_the_maximum(fit, loglik)
    peer = stats.weibull_min(fit.params["shape"], scale=fit.params["scale"])
    predicted = fit.predict({"entry": np.array([0.0, 20.0])})
    assert_allclose(predicted, [peer.mean(), peer.expect(lb=20, conditional=True)], rtol=1e-7)
    assert_same_fit(
        fit, jx.fit_mle(DELAYED_ENTRY, {"time": time, "died": died, "entry": np.where(entry, entry, np.nan)})
    )
    for unit in (1e-8, 1e8):
        moved = jx.fit_mle(DELAYED_ENTRY, {"time": time * unit, "died": died, "entry": entry * unit})
        assert_allclose([moved.params["shape"], moved.params["scale"] / unit], list(fit.params.values()), rtol=1e-7)


def test_tobit_regression(rng):
    x = rng.normal(size=N)
    y = (1 + 2 * x + rng.normal(size=N)).clip(0, 3)

    def loglik(intercept, slope, scale):
        peer = stats.norm(intercept + slope * x, scale)
        return np.select([y == 0, y == 3], [peer.logcdf(0), peer.logsf(3)], peer.logpdf(y))

    fit = jx.fit_mle(Censored(jx.Normal(jx.Linear(["x"])), lower=0, upper=3), {"y": y, "x": x})
    assert_is_the_maximum(fit, loglik)
    assert_allclose(fit.predict({"x": np.array([-5.0])}), fit.params["loc"] @ [1, -5])


def test_ranges_of_every_kind(rng):
    x, kind = rng.normal(5, 2, N), np.arange(N) % 5
    low = np.choose(kind, [x, -np.inf, np.floor(x), np.floor(x), np.nan])
    high = np.choose(kind, [x, np.ceil(x), np.nan, np.ceil(x), np.inf])
    exact, left, right, between = (kind == k for k in range(4))
    peer = stats.CensoredData(x[exact], left=high[left], right=low[right], interval=np.c_[low, high][between])
    fit = jx.fit_mle(RANGES, {"from": low, "to": high})
    assert fit.n_obs == len(peer)
    assert_allclose(list(fit.params.values()), stats.norm.fit(peer), rtol=1e-4)


def test_a_range_one_float_wide_is_as_good_as_exact(rng):
    x = rng.normal(5, 2, N)
    fit = jx.fit_mle(RANGES, {"from": x, "to": np.nextafter(x, np.inf)})
    assert_allclose(list(fit.params.values()), [x.mean(), x.std()], rtol=1e-9)


def test_hurdle(rng):
    y, model = rng.poisson(1.5, N) * (rng.random(N) < 0.7), ZeroInflated(Truncated(jx.Poisson(), low=1))
    rate = optimize.brentq(lambda rate: rate / -np.expm1(-rate) - y[y > 0].mean(), 0.1, 9)
    fit = jx.fit_mle(model, y)
    assert_allclose(list(fit.params.values()), [rate, np.mean(y == 0)], rtol=1e-7)
    assert_allclose(fit.predict(y), y.mean(), rtol=1e-7)
    ones = jx.fit_mle(model, np.minimum(y, 1))
    assert (ones.status, ones.params["rate"]) == ("boundary", 0)
    assert_allclose(ones.predict(y), np.mean(y > 0), rtol=1e-7)


def test_an_estimated_shift_stops_at_the_inner_familys_own_end(rng):
    y = 5 + rng.exponential(2, N)
    fit = jx.fit_mle(Shifted(Truncated(jx.Exponential(), low=1.1)), y)
    assert (fit.status, fit.flagged) == ("boundary", ["shift"])
    assert_allclose(list(fit.params.values()), [1 / (y.mean() - y.min()), y.min() - 1.1], rtol=1e-7)
    assert y.min() - fit.params["shift"] >= 1.1


@pytest.mark.parametrize("low", [-1.0, 40.0])
def test_a_truncated_normal_as_a_distribution(low):
    ours, peer = Truncated(jx.Normal(0, 1), low=low), stats.truncnorm(low, np.inf)
    x, q = low + np.array([0.02, -1, np.nan]), [0, 1e-6, 0.5, 1, 2]
    assert_allclose(ours.log_prob(x), peer.logpdf(x), rtol=1e-11)
    assert_allclose(ours.cdf(x), peer.cdf(x), rtol=1e-11)
    assert_allclose(ours.quantile(q), peer.ppf(q), rtol=1e-11)
    assert ours.mode == max(low, 0)


def test_a_truncated_mean_with_a_tail_that_barely_has_one():
    means = Truncated(jx.GPD(0, 1, [-0.2, 0.99, 1.0]), low=1).mean
    assert_allclose(means, [1 + 0.8 / 1.2, 1 + 1.99 / 0.01, np.inf], rtol=1e-9)


def test_a_truncated_prediction_where_a_slot_is_missing_or_at_its_limit():
    family, rates = Truncated(jx.Exponential(), high=3), np.array([np.nan, 0.0])
    assert_allclose(jax.jit(family.expected)({"rate": rates}, {}), [np.nan, 1.5])


def test_quantiles_of_counts_undo_the_cdf():
    family, counts = Truncated(jx.Poisson(2.0), low=1), np.arange(1, 9)
    assert_allclose(family.cdf(counts), 1 - stats.poisson.sf(counts, 2) / -np.expm1(-2), rtol=1e-10)
    assert_array_equal(family.quantile(family.cdf(counts)), counts)


def test_zero_truncated_counts_keep_their_digits_near_the_logarithmic_limit():
    family, y = Truncated(jx.NegativeBinomial(), low=1), np.float64(3)

    def along_the_ridge(log_size):
        size = jax.numpy.exp(log_size)
        return family.log_density({"mean": 4 * size, "size": size}, {"y": y})

    value, slope = jax.jit(jax.value_and_grad(along_the_ridge))(-25.0)
    assert value == pytest.approx(stats.logser.logpmf(y, 0.8), abs=1e-9)
    assert slope == pytest.approx(np.exp(-25) * (1.5 - np.log(5) / 2), abs=1e-13)


def test_a_truncated_gamma_keeps_its_digits_as_the_shape_vanishes():
    shapes, y = [1e-100, 1e-12, 9e-5, 2e-4], 3
    want = [float((a - 1) * mpmath.log(y) - y - mpmath.log(mpmath.gammainc(a, 0.9))) for a in shapes]
    assert_allclose(Truncated(jx.Gamma(shapes, 1), low=0.9).log_prob(y), want, rtol=1e-9)


def test_bounds_can_be_traced():
    slope = jax.jit(jax.grad(lambda low: Truncated(jx.Normal(0, 1), low=low).log_prob(1.0)))(0.0)
    assert slope == pytest.approx(stats.norm.pdf(0) / special.ndtr(0))


def test_modes_of_nested_wrappers():
    inflated = ZeroInflated(jx.Poisson(5.5), 0.5)
    assert (Truncated(inflated, low=1).mode, Truncated(inflated, high=9).mode) == (5, 0)
    assert Truncated(Shifted(jx.Gamma(3, 1), 10), high=11).mode == 11


def test_a_wrapped_laplace_prior_keeps_its_corner():
    assert Truncated(Shifted(jx.Laplace(0, 0.25), 1), -5, 5).corner() == (1, 4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Truncated(jx.Normal()), "needs `low` or `high`"),
        (lambda: Truncated(jx.Normal(), 2, 1), "no values"),
        (lambda: Truncated(jx.Poisson(), 1.2, 1.8), "no values"),
        (lambda: Truncated(jx.Binomial(trials=5), low=7), "no values"),
        (lambda: Truncated(jx.Normal(), low=[1, 2]), "one number or a column's name"),
        (lambda: Truncated(jx.Normal, low=1), "takes a family"),
        (lambda: Truncated(jx.VonMises(), 0, 1), "distribution function"),
        (lambda: Truncated(Shifted(Truncated(jx.Gamma(), low=1)), high=9), "Truncated already"),
        (lambda: Truncated(Censored(jx.Normal(), lower=0), high=9), "Censoring comes last"),
        (lambda: Censored(jx.Normal()), "takes `event=`"),
        (lambda: Censored(jx.Normal(), lower="from"), "two columns"),
        (lambda: Censored(jx.Normal(), lower=3, upper=1), "must be below"),
        (lambda: Shifted(jx.Poisson()), "fixed whole `shift`"),
        (lambda: Shifted(ZeroInflated(jx.Gamma())), "Put jx.Shifted around Gamma"),
        (lambda: ZeroInflated(jx.MultivariateNormal()), "single numbers"),
        (lambda: ZeroInflated(jx.Poisson(), 1.5), "`zero` must be between"),
        (lambda: jx.fit_map(jx.Normal(ZeroInflated(jx.Normal(0, 1), 0.5)), [1, 2]), "point mass"),
        (lambda: jx.fit_map(jx.Normal(Censored(jx.Normal(0, 1), lower=0)), [1, 2]), "only data can be censored"),
    ],
)
def test_a_wrong_model_is_named(make, message):
    with pytest.raises(jx.ModelError, match=message):
        make()


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Truncated(jx.Poisson(), low=1), [2, 0, 1], "at least 1.0, but found 0 in row 1"),
        (DELAYED_ENTRY, {"time": [2, 3], "died": [1, 0], "entry": [0, 4]}, "column 'entry', but found 3 in row 1"),
        (DELAYED_ENTRY, {"time": [2, 3], "died": [1, 2], "entry": [0, 0]}, "'died' must hold 1 .* row 1"),
        (DELAYED_ENTRY, {"time": [2, 3], "died": [1, 0], "start": [0, 0]}, "no column 'entry'"),
        (RANGES, {"from": [1, 5], "to": [2, 4]}, "above the upper in row 1"),
        (Shifted(jx.Gamma(), 1), [2, 0.5], "found 0.5 in row 1"),
        (Shifted(jx.Beta()), [2, 5], "no shift of Beta"),
        (ZeroInflated(jx.Gamma()), [0, 0], "0 in every row"),
        (ZeroInflated(jx.Gamma()), [0, 3, 3], "is 0 or 3.*Gamma's width"),
        (Truncated(jx.Poisson(), high=3), [3, 3], "Every value .* is 3"),
        (jx.Exponential(), [0, 0], "Every value .* is 0"),
        (Truncated(jx.LogNormal(loc=0), high=5), [1, 1], "is 1.*LogNormal's width"),
    ],
)
def test_data_that_cannot_be_fitted_are_named(model, data, message):
    with pytest.raises(jx.DataError, match=message):
        jx.fit_mle(model, data)


def test_a_fixed_loc_is_compared_with_constant_data_on_its_own_scale():
    assert jx.fit_mle(jx.LogNormal(loc=2), [2, 2]).params["scale"] == pytest.approx(2 - np.log(2))
