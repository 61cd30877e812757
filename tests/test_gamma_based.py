"""What the contract does not reach in the families built on the gamma and beta functions."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from test_contract import with_derivatives

import jaxest as jx
from jaxest.families.dirichlet import Dirichlet
from jaxest.families.gamma import Gamma
from jaxest.families.inverse_gamma import InverseGamma
from jaxest.families.multivariate_t import MultivariateT
from jaxest.families.negative_binomial import NegativeBinomial
from jaxest.families.poisson import Poisson, draw_poisson
from jaxest.families.student_t import StudentT
from jaxest.numerics.incomplete import log_beta_tails, log_gamma_tails, log_t_tails
from jaxest.numerics.special import stirling_error


def beta_tails(a, b, odds):
    """By the textbook continued fraction, since mpmath's own series is too slow at large shapes."""
    if odds * (b + 1) > a + 1 + mp.mpf(10) ** -10:
        return beta_tails(b, a, 1 / odds)[::-1]
    x = odds / (1 + odds)
    c, d, fraction = mp.mpf(1), mp.mpf(0), mp.mpf(1)
    for j in itertools.count(1):
        m = j // 2
        term = x * (-(a + m) * (a + b + m) if j % 2 else m * (b - m)) / ((a + j - 1) * (a + j))
        c, d = 1 + term / c, 1 / (1 + term * d)
        fraction *= c * d
        if j % 2 and abs(c * d - 1) < mp.mpf(10) ** -70:
            break
    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    lower = a * mp.log(x) - b * mp.log1p(odds) - log_beta - mp.log(a * fraction)
    return lower, mp.log1p(-mp.exp(lower))


def gamma_tails(a, x):
    return beta_tails(a, mp.mpf(10) ** 45, x / mp.mpf(10) ** 45)


def t_tails(z, df):
    outer = beta_tails(df / 2, mp.mpf(0.5), df / z**2)[0] - mp.log(2)
    return (outer, mp.log1p(-mp.exp(outer)))[:: 1 if z < 0 else -1]


def exact_derivatives(function, at):
    """Of both tails, in relative changes of each argument, by differences at high precision."""
    with mp.workdps(150):
        h, axes = mp.mpf(10) ** -20, np.eye(len(at), dtype=int)
        steps = {tuple(s * u + t * v) for u in axes for v in axes for s in (-1, 0, 1) for t in (-1, 0, 1)}
        f = {s: np.array(function(*(v * (1 + int(k) * h) for v, k in zip(at, s, strict=True)))) for s in steps}

        def across(u, base):
            return (f[tuple(base + u)] - f[tuple(base - u)]) / (2 * h)

        gradient = [across(u, 0 * u) for u in axes]
        hessian = [[(across(u, v) - across(u, -v)) / (2 * h) for u in axes] for v in axes]
        return [np.moveaxis(np.array(part, float), -1, 0) for part in (f[(0,) * len(at)], gradient, hessian)]


TAILS = {
    "gamma": (
        lambda a, x: log_gamma_tails(a, x, jnp.log(x)),
        gamma_tails,
        [(1e-3, 0.9), (0.01, 1e-100), (0.3, 1.5), (1, 1), (2.5, 1e9), (40, 3), (1e6, 1e6 + 300), (1e12, 1e12 - 5e6)],
    ),
    "beta": (
        lambda a, b, r: log_beta_tails(a, b, r / (1 + r), 1 / (1 + r), -jnp.log1p(1 / r), -jnp.log1p(r)),
        beta_tails,
        [(0.01, 0.02, 3), (2, 5, 1e-80), (0.5, 3, 1e30), (8, 1e15, 5e-15), (3, 1e15, 9e-15), (1e9, 2e9, 0.5001)],
    ),
    "t": (
        log_t_tails,
        t_tails,
        [(1e-30, 4), (1e-4, 3), (-4e-4, 3), (0.7, 0.05), (-1e40, 2.5), (1.5, 1e15), (60, 1e20), (-9, 30)],
    ),
}


@pytest.mark.parametrize("name", TAILS)
def test_tails_and_their_derivatives_far_out(name):
    function, exact, points = TAILS[name]
    ours = jax.vmap(with_derivatives(lambda ratios, at: jnp.stack(function(*(ratios * at)))))
    at = np.array(points, float)
    for point, value, gradient, hessian in zip(points, *ours(np.ones_like(at), at), strict=True):
        want = exact_derivatives(exact, point)
        widths = np.sqrt(np.abs(np.diagonal(want[2], axis1=1, axis2=2)))
        assert_allclose(value, want[0], rtol=1e-10, err_msg=str(point))
        # A derivative that vanishes, as that in a huge df does, is known only to the rounding of the value.
        floor = 1e-14 * (1 + np.abs(want[0]))[:, None]
        assert np.isclose(gradient, want[1], rtol=1e-8, atol=1e-8 * widths + floor).all(), point
        room = 1e-7 * widths[:, None] * widths[..., None] + floor[..., None]
        assert np.isclose(hessian, want[2], rtol=1e-7, atol=room).all(), point


def test_stirling_error_and_its_derivatives():
    x = np.array([1e-100, 1e-3, 0.5, 1, 3.7, 7.999, 8, 8.001, 30, 1e9])
    ours = jax.vmap(with_derivatives(stirling_error))(x[:, None])
    with mp.workdps(60):
        want = [
            [
                mp.loggamma(v) - (v - 0.5) * mp.log(v) + v - mp.log(2 * mp.pi) / 2,
                mp.psi(0, v) - mp.log(v) + 0.5 / v,
                mp.psi(1, v) - 1 / v - 0.5 / v**2,
            ]
            for v in map(mp.mpf, x)
        ]
    assert_allclose(np.column_stack([part.ravel() for part in ours]), np.array(want, float), rtol=1e-12)


@pytest.mark.parametrize(
    ("family", "y", "below"),
    [
        (Poisson(0.0), 2, 1),
        (NegativeBinomial(0.0, 2.0), 0, 1),
        (NegativeBinomial(3.0, np.inf), 2, stats.poisson.cdf(2, 3)),
        (StudentT(df=np.inf, loc=0, scale=1), -2, stats.norm.cdf(-2)),
        (jx.Binomial(0.0, 5), 2, 1),
        (jx.Binomial(1.0, 5), 2, 0),
        (jx.Binomial(0.3, 5), 5, 1),
    ],
    ids=str,
)
def test_tails_at_the_edges_of_the_parameters(family, y, below):
    assert_allclose(np.exp(family.log_tails(family.working_values(), {"y": float(y)})), [below, 1 - below], rtol=1e-12)
    assert family.cdf(y) == pytest.approx(below)


def test_densities_at_the_ends_of_the_support():
    shapes, limits = np.array([0.5, 1, 2]), [np.inf, np.log(3), -np.inf]
    assert_allclose(Gamma(shapes, 3).log_prob(0), limits)
    assert_allclose(Gamma(shapes, mean=1 / 3).log_prob(0), limits)
    assert_allclose(jx.Beta(shapes, 3).log_prob(0), limits)
    assert_allclose(jx.Beta(3, shapes).log_prob(1), limits)
    assert_allclose(Dirichlet(np.c_[shapes, [3, 3, 3]]).log_prob([0, 1]), limits)
    assert InverseGamma(2, 3).log_prob(0) == Dirichlet([1, 1]).log_prob([1, 1]) == -np.inf
    assert Poisson(0.0).log_prob([0, 1]).tolist() == NegativeBinomial(0.0, 2).log_prob([0, 1]).tolist() == [0, -np.inf]


def test_the_binomial_density_keeps_its_digits_with_many_trials():
    n, k, p = 10**10, 3 * 10**9 + 10**5, 0.3
    with mp.workdps(40):
        want = float(mp.log(mp.binomial(n, k)) + k * mp.log(p) + (n - k) * mp.log1p(-p))
    assert jx.Binomial(p, n).log_prob(k) == pytest.approx(want, rel=1e-11)


def test_counts_that_vary_too_little_end_at_the_poisson_limit(rng):
    y = rng.binomial(10, 0.5, 200)
    fit = jx.fit_mle(NegativeBinomial(), y)
    assert (fit.status, list(fit.flagged)) == ("boundary", ["size"])
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-7)
    assert fit.se["mean"] == pytest.approx(np.sqrt(y.mean() / 200))


def test_light_tails_end_at_the_normal_limit(rng):
    y = rng.random(200)
    fit = jx.fit_mle(StudentT(), y)
    assert (fit.status, list(fit.flagged)) == ("boundary", ["df"])
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-7)


def test_counts_that_are_all_zero_have_a_rate_of_zero():
    fit = jx.fit_mle(Poisson(), np.zeros(20))
    assert fit.status == "boundary"
    assert fit.loglik == pytest.approx(0, abs=1e-9)


def test_a_nearly_constant_gamma_keeps_its_shape(rng):
    y = rng.normal(1e6, 1, 200)
    fit = jx.fit_mle(Gamma(mean=None), y)
    assert fit.status == "ok"
    assert fit.params["shape"] == pytest.approx(y.mean() ** 2 / y.var(), rel=1e-5)


@pytest.mark.parametrize("rate", [1001.0, 3e9])
def test_draws_at_a_large_rate_are_the_quantiles_of_their_normals(rate):
    key = jax.random.PRNGKey(0)
    drawn = np.array(jax.jit(draw_poisson)(key, np.full(2000, rate)))
    u = stats.norm.cdf(jax.random.normal(jax.random.split(key)[0], (2000,)))
    assert np.all((stats.poisson.cdf(drawn - 1, rate) < u) & (u <= stats.poisson.cdf(drawn, rate)))


def test_negative_binomial_regression_matches_statsmodels(rng):
    x = rng.normal(size=300)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + 0.7 * x)))
    fit = jx.fit_mle(NegativeBinomial(jx.Linear(["x"])), {"x": x, "y": y})
    peer = sm.NegativeBinomial(y, sm.add_constant(x)).fit(method="newton", disp=False, start_params=[1, 0.7, 0.5])
    assert_allclose([*fit.params["mean"], 1 / fit.params["size"]], peer.params, rtol=1e-6)
    assert_allclose(fit.se["mean"], peer.bse[:2], rtol=1e-5)


def test_shares_must_sum_to_one():
    with pytest.raises(jx.DataError, match="sum to 1"):
        jx.fit_mle(Dirichlet(), [[0.2, 0.8], [0.3, 0.6]])


def test_gamma_takes_a_rate_or_a_mean():
    with pytest.raises(jx.ModelError, match="not both"):
        Gamma(rate=1, mean=2)


def test_the_multivariate_t_with_infinite_df_is_normal():
    loc, cov, x = [1.0, 2.0], [[2.0, 1.0], [1.0, 3.0]], [[0.0, 0.0], [30.0, -20.0]]
    want = stats.multivariate_normal(loc, cov).logpdf(x)
    assert_allclose(MultivariateT(df=np.inf, loc=loc, cov=cov).log_prob(x), want, rtol=1e-13)
