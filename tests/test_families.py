"""One contract, run over every family."""

from typing import NamedTuple

import jax
import mpmath
import numpy as np
import pytest
from helpers import assert_same_fit, numerical_derivatives
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxest as jx
from jaxest.families.family import Family
from jaxest.numerics.linalg import cholesky, invert_lower
from jaxest.numerics.special import log_beta, log_choose


class Case(NamedTuple):
    make: object
    truth: dict
    peer: object  # from parameters to a scipy distribution


def multivariate(structure, cov):
    return Case(
        lambda **slots: jx.MultivariateNormal(structure=structure, **slots),
        {"loc": np.array([1.0, -2.0]), "cov": np.array(cov)},
        lambda p: stats.multivariate_normal(p["loc"], p["cov"]),
    )


CASES = {
    "Normal": Case(jx.Normal, {"loc": 3.0, "scale": 2.0}, lambda p: stats.norm(p["loc"], p["scale"])),
    "Bernoulli": Case(jx.Bernoulli, {"p": 0.3}, lambda p: stats.bernoulli(p["p"])),
    "Binomial": Case(lambda **s: jx.Binomial(trials=12, **s), {"p": 0.3}, lambda p: stats.binom(12, p["p"])),
    "Beta": Case(jx.Beta, {"a": 2.0, "b": 0.7}, lambda p: stats.beta(p["a"], p["b"])),
    "MultivariateNormal": multivariate("full", [[2.0, 0.8], [0.8, 1.0]]),
    "diag": multivariate("diag", [[2.0, 0.0], [0.0, 0.5]]),
    "spherical": multivariate("spherical", [[2.0, 0.0], [0.0, 2.0]]),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def peer_log_prob(case, params, x):
    peer = case.peer(params)
    return peer.logpmf(x) if hasattr(peer, "pmf") else peer.logpdf(x)


def draws(case, n=200):
    return case.peer(case.truth).rvs(n, random_state=1)


def test_every_family_has_a_case():
    exported = {name for name in jx.__all__ if isinstance(c := getattr(jx, name), type) and issubclass(c, Family)}
    assert exported <= set(CASES)


@each_case
def test_density(case):
    x = draws(case)
    assert_allclose(case.make(**case.truth).log_prob(x), peer_log_prob(case, case.truth, x), rtol=1e-12, atol=1e-14)


@each_case
def test_density_is_linear_in_the_statistics(case):
    family, x = case.make(**case.truth), draws(case).astype(float)
    rows, origin = family.complete_row(x.T), x[0] + 0.5
    statistics = family.statistics(rows, origin)
    assert len(statistics) == family.n_statistics(x[0].size)
    linear = family.natural(family.working_values(), origin) @ statistics + family.log_base(rows)
    assert_allclose(linear, peer_log_prob(case, case.truth, x), rtol=1e-11, atol=1e-12)


@each_case
def test_fit_is_the_peers_maximum_with_its_curvature(case):
    x = draws(case)
    fit = jx.fit_mle(case.make(), x)

    def loglik(flat):
        return peer_log_prob(case, fit._scalars.unflatten(flat), x).sum()

    estimates = fit.table()["estimate"].to_numpy()
    gradient, hessian = numerical_derivatives(loglik, estimates)
    assert fit.status == "ok" and fit.n_params == len(estimates)
    assert fit.loglik == pytest.approx(loglik(estimates), abs=1e-9)
    assert_allclose(gradient, 0, atol=1e-3)
    assert_allclose(fit.cov, np.linalg.inv(-hessian), rtol=1e-4, atol=1e-7)


@each_case
def test_sampler_recovers_the_parameters(case):
    x = case.make(**case.truth).sample(200, seed=3)
    fit = jx.fit_mle(case.make(), x)
    for name, value in case.truth.items():
        assert np.all(np.abs(fit.params[name] - value) <= 4 * fit.se[name])
    again = fit.sample(20_000, seed=1)
    assert_allclose(again.mean(axis=0), case.make(**fit.params).mean, atol=0.06)
    assert_allclose(again.var(axis=0), x.var(axis=0), rtol=0.3)


@each_case
def test_a_count_of_two_is_the_row_twice(case, rng):
    x, counts = draws(case, 170), rng.choice([0, 1, 2], 170, p=[0.1, 0.6, 0.3])
    assert_same_fit(jx.fit_mle(case.make(), x, counts=counts), jx.fit_mle(case.make(), np.repeat(x, counts, axis=0)))


@pytest.mark.parametrize(("unit", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e8), (1e-8, 1)])
@pytest.mark.parametrize("name", ["Normal", "MultivariateNormal"])
def test_units_do_not_matter(name, unit, shift):
    x = draws(CASES[name])
    plain, moved = (jx.fit_mle(CASES[name].make(), data) for data in (x, x * unit + shift))
    assert moved.status == "ok"
    assert_allclose((moved.params["loc"] - shift) / unit, plain.params["loc"], atol=1e-6)
    assert_allclose(moved.se["loc"] / unit, plain.se["loc"], rtol=1e-6)
    assert moved.loglik + x.size * np.log(unit) == pytest.approx(plain.loglik, abs=1e-5)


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
    x = draws(CASES["Beta"])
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
