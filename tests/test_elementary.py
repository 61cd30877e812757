"""What is particular to the families in `family_cases.elementary`."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from family_cases.elementary import CASES, log_gev, log_gpd, straightened
from numpy.testing import assert_allclose
from scipy import stats

import jaxest as jx
from jaxest.data.dataset import Dataset
from jaxest.families.cauchy import Cauchy
from jaxest.families.exponential import Exponential
from jaxest.families.gev import GEV
from jaxest.families.gpd import GPD
from jaxest.families.half_cauchy import HalfCauchy
from jaxest.families.half_normal import HalfNormal
from jaxest.families.laplace import Laplace
from jaxest.families.log_normal import LogNormal
from jaxest.families.uniform import Uniform
from jaxest.families.von_mises import VonMises, wrap
from jaxest.families.weibull import Weibull


def differentiated(family, function):
    """From the slots' values and then y, as one vector: the function's value, gradient and Hessian."""

    def value(at):
        return jnp.asarray(function(dict(zip(family.slots, at[:-1], strict=True)), {"y": at[-1]}))

    return jax.jit(lambda at: (value(at), jax.jacrev(value)(at), jax.hessian(value)(at)))


def assert_matches(ours, exact, at):
    """Derivatives are in relative changes, or in absolute ones from 0."""
    sizes, orders = np.where(at == 0, 1.0, at), np.eye(len(at), dtype=int)

    def derivative(order):
        with mp.workdps(120):
            moved = lambda *steps: exact(*(a + step * size for a, step, size in zip(at, steps, sizes, strict=True)))  # noqa: E731
            return float(mp.diff(moved, [0] * len(at), order.tolist(), h=mp.mpf(10) ** -30))

    gradient, hessian = [derivative(a) for a in orders], [[derivative(a + b) for a in orders] for b in orders]
    assert_allclose(ours[0], derivative(0 * orders[0]), rtol=1e-11)
    assert_allclose(ours[1] * sizes, gradient, rtol=1e-9, atol=1e-12 * np.abs(gradient).max())
    assert_allclose(ours[2] * sizes * sizes[:, None], hessian, rtol=1e-8, atol=1e-10 * np.abs(gradient).max())


# The distribution function, of the slots and y, and values of y far out on each side.
CDFS = {
    "Laplace": (lambda m, s, y: mp.exp((y - m) / s) / 2 if y < m else 1 - mp.exp((m - y) / s) / 2, [-150, 150]),
    "Uniform": (lambda low, high, y: (y - low) / (high - low), [-1 + 1e-13, 2 - 1e-13]),
    "Exponential": (lambda rate, y: -mp.expm1(-rate * y), [1e-40, 200]),
    "Weibull": (lambda shape, scale, y: -mp.expm1(-((y / scale) ** shape)), [1e-20, 40]),
    "LogNormal": (lambda loc, scale, y: mp.ncdf(mp.log(y), loc, scale), [1e-3, 1e4]),
    "HalfNormal": (lambda scale, y: mp.erf(y / scale / mp.sqrt(2)), [1e-30, 25]),
    "Cauchy": (lambda loc, scale, y: 0.5 + mp.atan((y - loc) / scale) / mp.pi, [-1e40, 1e7, 3]),
    "HalfCauchy": (lambda scale, y: 2 * mp.atan(y / scale) / mp.pi, [1e-30, 1e30, 2]),
    "GEV": (lambda *at: mp.exp(-mp.exp(-straightened(at[-1], *at[:-1]))), [-2.8, 3, 1e8]),
    "GPD": (lambda *at: -mp.expm1(-straightened(at[-1], *at[:-1])), [3 + 1e-12, 1e8]),
}


@pytest.mark.parametrize("name", CDFS)
def test_tails_far_out(name):
    (cdf, ys), case = CDFS[name], CASES[name]
    ours = differentiated(case.make(), case.make().log_tails)
    for y in ys:
        at = np.array([*case.truth.values(), y], float)
        lower, upper = zip(*map(np.asarray, ours(at)), strict=True)
        assert_matches(lower, lambda *at: mp.log(cdf(*at)), at)
        assert_matches(upper, lambda *at: mp.log(1 - cdf(*at)), at)


@pytest.mark.parametrize(("family", "exact"), [(GEV(), log_gev), (GPD(), log_gpd)])
def test_derivatives_in_the_shape_hold_through_zero_and_vanish_past_the_ends(family, exact):
    ours = differentiated(family, family.log_density)
    for shape in (0.0, 0.0066, -0.0067):
        at = np.array([1.0, 2.0, shape, 4.0])
        assert_matches(ours(at), lambda *at: exact(at[-1], *at[:-1]), at)
    for shape, y in [(0.5, -3.0), (0.5, -1e9), (-0.5, 5.0), (-2.0, 1e9), (0.0, -1e4)]:
        value, gradient, hessian = ours(np.array([1.0, 2.0, shape, y]))
        assert value == -np.inf
        assert np.isfinite(gradient).all() and np.isfinite(hessian).all()


@pytest.mark.parametrize(
    ("family", "below", "above"),
    [
        (Uniform(), [(0, 1, -5), (0, 1, 0)], [(0, 1, 1), (0, 1, 7)]),
        (GEV(), [(1, 2, 0.5, -3), (1, 2, 0.5, -50)], [(1, 2, -0.5, 5), (1, 2, -0.5, 50)]),
        (GPD(), [(1, 2, 0.5, 1), (1, 2, -0.5, 0), (1, 2, 0.5, -50)], [(1, 2, -0.5, 5), (1, 2, -0.5, 50)]),
        (Exponential(), [(2, 0)], []),
        (HalfNormal(), [(2, 0)], []),
        (HalfCauchy(), [(2, 0)], []),
    ],
)
def test_tails_at_and_past_the_ends(family, below, above):
    ours = differentiated(family, family.log_tails)
    for at in below + above:
        value, gradient, hessian = ours(np.array(at, float))
        assert value.tolist() == ([-np.inf, 0] if at in below else [0, -np.inf])
        assert np.isfinite(gradient).all() and np.isfinite(hessian).all()


def test_density_at_zero_and_below():
    for family in (Exponential(2.0), HalfNormal(2.0), HalfCauchy(2.0), LogNormal(0, 1), Weibull([0.5, 1, 2], 2.0)):
        with np.errstate(divide="ignore"):
            assert_allclose(family.log_prob(0.0), family.scipy(family.fixed).logpdf(0.0))
        assert np.all(family.log_prob(-1.0) == -np.inf)


def test_zero_is_data_only_where_its_density_is_finite():
    assert jx.fit_mle(Exponential(), [0.0, 1.0, 5.0]).params["rate"] == pytest.approx(0.5)
    for family in (Weibull(), LogNormal()):
        with pytest.raises(jx.DataError, match="positive, but found 0"):
            jx.fit_mle(family, [0.0, 1.0, 5.0])


def test_laplace_corner():
    prior = Laplace(1.0, 0.25)
    assert prior.corner() == (1.0, 4.0)
    assert jax.vmap(jax.grad(prior.log_prob))(np.array([0.0, 1.0, 2.0])).tolist() == [4, 0, -4]


@pytest.mark.parametrize("counts", [[1, 1, 1, 1], [1, 1, 1, 2], [2, 1, 2, 1], [9, 1, 1, 1]])
def test_laplace_starts_at_its_maximum(counts):
    y = np.array([7.0, -1.0, 2.0, 3.0])
    repeated = np.repeat(y, counts)
    for data in (Dataset({"y": y}, np.array(counts) / 10), Dataset({"y": repeated})):
        start = Laplace().start(data, {})
        assert (start["loc"], start["scale"]) == pytest.approx(stats.laplace.fit(repeated))
        assert Laplace().start(data, {"loc": 0.0})["scale"] == pytest.approx(np.abs(repeated).mean())


def test_uniform_ends_are_the_extreme_rows():
    fit = jx.fit_mle(Uniform(), [0.3, 4.0, 9.1])
    assert (fit.status, fit.flagged, dict(fit.params)) == ("boundary", ["low", "high"], {"low": 0.3, "high": 9.1})
    with pytest.raises(jx.ModelError, match="must be below"):
        Uniform(2, 2)


def test_spans_are_the_peers_supports():
    shapes = np.array([-0.5, 0.0, 0.5])
    for family in (Uniform(1, 3), GEV(1, 2, shapes), GPD(1, 2, shapes)):
        assert_allclose(np.broadcast_arrays(*family.span()), family.scipy(family.fixed).support())


def test_extreme_value_means():
    shapes = [-2.0, -1e-3, -9e-4, 1e-9, 9e-4, 0.9]
    with mp.workdps(40):
        exact = [float((mp.gamma(1 - mp.mpf(shape)) - 1) / shape) for shape in shapes]
    assert_allclose(GEV(0, 1, [*shapes, 0, 1, 3]).mean, [*exact, np.euler_gamma, np.inf, np.inf], rtol=1e-11)
    assert GPD(0, 1, [0, 0.5, 1, 3]).mean.tolist() == [1, 2, np.inf, np.inf]


@pytest.mark.parametrize(
    "family",
    [Weibull(), Weibull(shape=500.0), Weibull(scale=100.0), Cauchy(), GPD(), GPD(shape=-0.5), GEV(), GEV(scale=0.1)]
    + [GEV(shape=shape) for shape in (-0.5, 0.5)]
    + [GEV(scale=0.1, shape=shape) for shape in (-0.5, 0.5)],
    ids=repr,
)
def test_start_gives_density_to_outliers_that_a_glance_misses(family, rng):
    y = rng.normal(100, 0.1, 10_000)
    y[1:3] = 1e4, 1e-3
    start = family.start(Dataset({"y": y}), family.fixed)
    assert np.isfinite(type(family)(**start | family.fixed).log_prob(y)).all()


def test_gpd_above_a_threshold_with_an_upper_end(rng):
    y = stats.genpareto(-0.3, 10, 2).rvs(200, random_state=rng)
    fit, (shape, _, scale) = jx.fit_mle(GPD(loc=10.0), y), stats.genpareto.fit(y, floc=10)
    assert fit.status == "ok"
    assert fit.loglik >= stats.genpareto.logpdf(y, shape, 10, scale).sum()
    assert_allclose([fit.params["shape"], fit.params["scale"]], [shape, scale], rtol=1e-3)


def test_wrap_is_open_below():
    assert wrap(np.array([-np.pi, np.pi, 1e-300, -3.0])).tolist() == [np.pi, np.pi, 1e-300, -3.0]
    assert_allclose(wrap(np.array([4.0, -100.0])), [4 - 2 * np.pi, 32 * np.pi - 100])


def test_von_mises_across_pi_and_whole_turns(rng):
    y = rng.vonmises(0.0, 3.0, 200)
    concentration, loc, _ = stats.vonmises.fit(y)
    for mean in (np.pi - 1e-3, -np.pi + 1e-3):
        fit = jx.fit_mle(VonMises(), y - loc + mean + 2 * np.pi * rng.integers(-5, 5, 200))
        assert_allclose([fit.params["loc"], fit.params["concentration"]], [mean, concentration], rtol=1e-8)
    moved = jx.fit_mle(VonMises(), y, init={"loc": 20.0, "concentration": 1.0})
    assert moved.params["loc"] == pytest.approx(loc, abs=1e-6)


def test_tight_von_mises_is_normal(rng):
    offsets = 1e-7 * rng.normal(size=200)
    fit = jx.fit_mle(VonMises(), wrap(np.pi + offsets))
    assert fit.status == "ok"
    assert fit.params["concentration"] == pytest.approx(1 / offsets.var(), rel=1e-6)
    assert fit.se["loc"] == pytest.approx(offsets.std() / np.sqrt(200), rel=1e-6)


def test_von_mises_facing_away_from_the_data_is_uniform(rng):
    fit = jx.fit_mle(VonMises(loc=0.0), rng.vonmises(3.0, 2.0, 200))
    assert (fit.status, fit.params["concentration"]) == ("boundary", 0.0)
    assert fit.loglik == pytest.approx(-200 * np.log(2 * np.pi))


def test_von_mises_draws_at_any_concentration():
    flat, middling, tight = VonMises(0.0, [0.0, 1.0, 1e20]).sample(20_000, seed=0).T
    pairs = [(flat, stats.uniform(-np.pi, 2 * np.pi)), (middling, stats.vonmises(1.0)), (tight, stats.norm(0, 1e-10))]
    assert all(stats.kstest(drawn, peer.cdf).pvalue > 0.01 for drawn, peer in pairs)


def test_weibull_regression_scales_each_row(rng):
    x = rng.normal(size=200)
    y = np.exp(1 + 0.5 * x) * rng.weibull(2.0, 200)
    fit = jx.fit_mle(Weibull(scale=jx.Linear(["x"])), {"x": x, "y": y})
    scales = np.exp(fit.params["scale"] @ [np.ones(200), x])
    assert fit.loglik == pytest.approx(stats.weibull_min.logpdf(y, fit.params["shape"], scale=scales).sum())
    assert np.all(np.abs(fit.params["scale"] - [1, 0.5]) < 3 * fit.se["scale"])
