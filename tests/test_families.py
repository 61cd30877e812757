"""What is particular to the normal, binomial and beta families, and to priors."""

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxest as jx
from jaxest.numerics.linalg import cholesky, invert_lower
from jaxest.numerics.special import log_beta, log_choose


def test_fixed_slots(rng):
    x = rng.normal(3, 2, 200)
    known_mean = jx.fit_mle(jx.Normal(loc=1.0), x)
    assert known_mean.params == pytest.approx({"loc": 1.0, "scale": np.sqrt(np.mean((x - 1) ** 2))})
    assert known_mean.se["loc"] == 0 and known_mean.n_params == 1 and "fixed" in known_mean.summary()
    assert jx.fit_mle(jx.Normal(scale=5.0), x).se["loc"] == pytest.approx(5 / np.sqrt(200))


def test_a_multivariate_prior_gives_the_conjugate_mode(rng):
    x, cov, prior_cov = (rng.normal(size=(20, 2)), np.array([[2, 0.5], [0.5, 1]]), np.array([[0.1, 0.05], [0.05, 0.2]]))
    fit = jx.fit_map(jx.MultivariateNormal(jx.MultivariateNormal([1, 2], prior_cov), cov), x)
    precision = np.linalg.inv(prior_cov) + 20 * np.linalg.inv(cov)
    pull = np.linalg.solve(prior_cov, [1, 2]) + np.linalg.solve(cov, x.sum(axis=0))
    assert_allclose(fit.params["loc"], np.linalg.solve(precision, pull), rtol=1e-9)
    assert_allclose(fit.cov, np.linalg.inv(precision), rtol=1e-9)


def test_a_priors_support_binds_the_map_but_not_the_mle(rng):
    x, model = rng.normal(3, 1, 20), jx.Normal(jx.Beta(2, 2), 1.0)
    peer = optimize.minimize_scalar(
        lambda m: -stats.norm.logpdf(x, m).sum() - stats.beta.logpdf(m, 2, 2), bounds=(0, 1), options={"xatol": 1e-12}
    )
    assert jx.fit_map(model, x).params["loc"] == pytest.approx(peer.x, rel=1e-7)
    assert jx.fit_mle(model, x).params["loc"] == pytest.approx(x.mean())


def test_betas_mean_form():
    x = stats.beta(2, 0.7).rvs(200, random_state=1)
    usual = jx.fit_mle(jx.Beta(), x).params
    total = usual["a"] + usual["b"]
    assert jx.fit_mle(jx.Beta(precision=total), x).params["mean"] == pytest.approx(usual["a"] / total)


def test_a_fixed_family_is_a_distribution():
    assert jx.Normal(1, 2).cdf(3) == pytest.approx(0.8413447460685429)
    assert jx.Beta(2, 1).quantile(0.25) == pytest.approx(0.5)
    assert (jx.Beta(5, 11).mean, jx.Beta(5, 11).mode, jx.Beta(0.5, 2).mode) == pytest.approx((5 / 16, 4 / 14, 0))
    assert jx.Binomial(0.3, 10).mode == 3
    assert_allclose(jx.Beta(1, 3).log_prob([0, 1, 2]), [np.log(3), -np.inf, -np.inf])
    assert jx.Beta(0.1, 0.1).sample(1000, seed=0).max() < 1
    assert_allclose(jx.Bernoulli(0.3, levels=[2, 1]).log_prob([1, 2]), np.log([0.3, 0.7]))
    assert np.isnan(jx.Normal(0, 1).log_prob(np.ma.array([5.0], mask=True))).all()
    assert list(jx.Binomial(0.5, 2).log_prob([-1, 0.5, 3])) == [-np.inf] * 3
    assert list(jx.Bernoulli(1.0).log_prob([0, 1])) == [-np.inf, 0]
    assert jax.grad(lambda m: jx.Normal(m, 2.0).log_prob(5.0))(1.0) == pytest.approx(1.0)


@pytest.mark.parametrize(("a", "b"), [(1e-8, 3), (0.5, 0.5), (14.9, 15.1), (2, 1e15), (1e9, 3e9)])
def test_log_beta_keeps_its_digits(a, b):
    with mpmath.workdps(60):
        want = float(mpmath.log(mpmath.beta(a, b)))
        slope = float(mpmath.digamma(a) - mpmath.digamma(mpmath.mpf(a) + b))
    assert log_beta(float(a), float(b)) == pytest.approx(want, rel=1e-13)
    assert jax.grad(log_beta)(float(a), float(b)) == pytest.approx(slope, rel=1e-11)


def test_log_choose_keeps_its_digits():
    with mpmath.workdps(60):
        assert log_choose(1e12, 3.0) == pytest.approx(float(mpmath.log(mpmath.binomial(10**12, 3))), rel=1e-13)


def test_factorisations_and_their_derivatives(rng):
    factors, change = rng.normal(size=(2, 3, 5, 5))
    matrices = factors @ factors.mT + np.eye(5)
    ours = jax.jvp(lambda m: invert_lower(cholesky(m)), (matrices,), (change,))
    theirs = jax.jvp(lambda m: jax.numpy.linalg.inv(jax.numpy.linalg.cholesky(m)), (matrices,), (change,))
    assert_allclose(ours, theirs, atol=1e-12)
    assert np.isnan(cholesky(np.array([[1.0, 2.0], [2.0, 1.0]]))).any()
