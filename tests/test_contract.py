"""One contract, run over every family. The cases are in `family_cases`."""

import jax
import mpmath
import numpy as np
import pytest
from family_cases import all_cases
from helpers import assert_same_fit, numerical_derivatives
from numpy.testing import assert_allclose

import jaxest as jx
from jaxest.families.family import Family

CASES = all_cases()


def each_case(applies=lambda case: True):
    # One worker takes all of a family's tests, since they share compiled programs.
    chosen = [pytest.param(c, id=n, marks=pytest.mark.xdist_group(n)) for n, c in CASES.items() if applies(c)]
    return pytest.mark.parametrize("case", chosen)


def has_tails(case):
    return case.make().has_tails


def peer_log_prob(case, params, x):
    peer = case.peer(params)
    return peer.logpmf(x) if hasattr(peer, "pmf") else peer.logpdf(x)


def draws(case, n=200):
    return case.peer(case.truth).rvs(n, random_state=1)


def with_derivatives(function):
    """The value, gradient and Hessian, as the solvers take them: forward over reverse."""

    def gradient(at, *others):
        value, pullback = jax.vjp(lambda at: function(at, *others), at)
        slope = jax.vmap(pullback)(np.eye(len(value)))[0]
        return slope, (value, slope)

    def everything(at, *others):
        hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(at, *others)
        return value, slope, hessian

    return jax.jit(everything)


def test_every_family_has_a_case():
    exported = {name for name in jx.__all__ if isinstance(c := getattr(jx, name), type) and issubclass(c, Family)}
    # A censored family draws uncensored values, so the contract does not fit it. It is in `test_wrappers`.
    # Independent is no distribution until it has seen a table. It is in `test_latent_classes`.
    assert exported - set(CASES) == {"Censored", "Independent"}


@each_case()
def test_density(case):
    x = draws(case)
    assert_allclose(case.make(**case.truth).log_prob(x), peer_log_prob(case, case.truth, x), rtol=1e-12, atol=1e-13)


@each_case(lambda case: case.extremes)
def test_density_and_its_derivatives_far_out(case):
    """Derivatives are in relative changes of each parameter."""
    names, family = list(case.truth), case.make(**case.truth)
    ours = with_derivatives(lambda r, at, y: family.log_density(dict(zip(names, r * at, strict=True)), {"y": y})[None])
    orders = np.eye(len(names), dtype=int)
    for y, params in case.extremes:
        at = np.array([params[name] for name in names], float)

        def exact(*ratios, y=y, at=at):
            return case.exact(mpmath.mpf(y), **{n: r * float(v) for n, r, v in zip(names, ratios, at, strict=True)})

        def derivative(order, exact=exact):
            with mpmath.workdps(60):
                return float(mpmath.diff(exact, [1] * len(names), order.tolist()))

        value, gradient, hessian = (part[0] for part in ours(np.ones(len(names)), at, float(y)))
        want = np.array([[derivative(a + b) for a in orders] for b in orders])
        widths = np.sqrt(np.abs(np.diag(want)))
        assert value == pytest.approx(derivative(0 * orders[0]), rel=1e-11, abs=1e-12)
        assert np.isclose(gradient, [derivative(a) for a in orders], rtol=1e-8, atol=1e-7 * widths + 1e-14).all()
        assert np.isclose(hessian, want, rtol=1e-7, atol=1e-7 * np.outer(widths, widths) + 1e-14).all()


@each_case(has_tails)
def test_tails_and_their_derivatives(case):
    names, family, peer = list(case.truth), case.make(**case.truth), case.peer(case.truth)
    at = np.array(list(case.truth.values()), float)

    def ours(at, y):
        return jax.numpy.stack(family.log_tails(dict(zip(names, at, strict=True)), {"y": y}))

    def theirs(at, y, side):
        peer = case.peer(dict(zip(names, at, strict=True)))
        return peer.logsf(y) if side else peer.logcdf(y)

    ours = with_derivatives(ours)
    for y in peer.ppf([0.02, 0.3, 0.6, 0.98]):
        for side, (value, gradient, hessian) in enumerate(zip(*ours(at, y), strict=True)):
            assert value == pytest.approx(theirs(at, y, side), rel=1e-11, abs=1e-14)
            assert np.isfinite(hessian).all()
            if np.isfinite(value):
                want = numerical_derivatives(lambda at, y=y, side=side: theirs(at, y, side), at)
                assert_allclose(gradient, want[0], rtol=1e-4, atol=1e-7)
                assert_allclose(hessian, want[1], rtol=1e-3, atol=1e-5)
    assert_allclose(family.cdf(family.quantile([0.2, 0.7])), peer.cdf(peer.ppf([0.2, 0.7])), rtol=1e-9)


@each_case(lambda case: case.make().is_summed)
def test_density_is_linear_in_the_statistics(case):
    family, x = case.make(**case.truth), draws(case).astype(float)
    rows, origin = {"y": x.T}, np.mean(family.features({"y": x[:3]}), axis=0)
    statistics = family.statistics(rows, origin)
    assert len(statistics) == family.n_statistics(origin.size)
    linear = family.natural(family.working_values(), origin) @ statistics + family.log_base(rows)
    assert_allclose(linear, peer_log_prob(case, case.truth, x), rtol=1e-11, atol=1e-12)


@each_case()
def test_fit_is_the_peers_maximum_with_its_curvature(case):
    x = draws(case)
    fit = jx.fit_mle(case.make(), x)
    space = fit._likelihood.space

    def loglik(theta):
        return peer_log_prob(case, space.values_at(theta), x).sum()

    theta = fit._scalars.theta
    assert fit.status == case.status
    assert fit.loglik == pytest.approx(peer_log_prob(case, fit.params, x).sum(), abs=1e-9)
    assert all(
        loglik(theta + step) < fit.loglik + 1e-9 for step in 1e-3 * np.r_[np.eye(len(theta)), -np.eye(len(theta))]
    )
    if case.is_smooth:
        gradient, hessian = numerical_derivatives(loglik, theta)
        jacobian = fit._scalars.along(np.eye(len(theta)))
        assert_allclose(gradient, 0, atol=1e-3)
        assert_allclose(fit.cov, jacobian.T @ np.linalg.inv(-hessian) @ jacobian, rtol=1e-3, atol=1e-7)


@each_case()
def test_sampler_recovers_the_parameters(case):
    fit = jx.fit_mle(case.make(), x := case.make(**case.truth).sample(200, seed=3))
    for name, value in case.truth.items():
        assert np.all(np.abs(fit.params[name] - value) <= 4 * np.nan_to_num(fit.se[name], nan=0.02))
    ours, theirs = fit.sample(4000, seed=1), case.peer(fit.params).rvs(4000, random_state=2)
    for cut in np.quantile(x, [0.1, 0.5, 0.9], axis=0, method="lower"):
        assert_allclose((ours <= cut).mean(axis=0), (theirs <= cut).mean(axis=0), atol=0.04)


@each_case(lambda case: hasattr(case.peer(case.truth), "ppf"))
def test_mean_and_mode(case):
    family, peer = case.make(**case.truth), case.peer(case.truth)
    assert_allclose(family.mean, peer.mean(), rtol=1e-8)
    if case.status == "ok":
        others = peer_log_prob(case, case.truth, draws(case))
        assert peer_log_prob(case, case.truth, family.mode) >= others.max()


@each_case()
def test_a_count_of_two_is_the_row_twice(case, rng):
    x, counts = draws(case, 170), rng.choice([0, 1, 2], 170, p=[0.1, 0.6, 0.3])
    assert_same_fit(jx.fit_mle(case.make(), x, counts=counts), jx.fit_mle(case.make(), np.repeat(x, counts, axis=0)))


@each_case(lambda case: case.powers)
def test_units_do_not_matter(case):
    x = draws(case)
    plain = jx.fit_mle(case.make(), x)
    for unit, shift in [(1e-8, 0), (1e8, 0), *[(1, 1e8), (1e-8, 1)] * bool(case.shifts)]:
        moved = jx.fit_mle(case.make(), x * unit + shift)
        assert moved.status == plain.status
        assert moved.loglik + x.size * np.log(unit) == pytest.approx(plain.loglik, abs=1e-5)
        for name, power in case.powers.items():
            back = (moved.params[name] - shift * (name in case.shifts)) / unit**power
            assert_allclose(back, plain.params[name], rtol=1e-6, atol=1e-6)
            assert_allclose(moved.se[name] / unit**power, plain.se[name], rtol=1e-5)
