import dataclasses

import numpy as np
import pytest
from helpers import TWO_NORMALS, numerical_derivatives, warned_fit
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

import jaxest as jx
from jaxest.estimation.fitting import pose
from jaxest.estimation.objective import Objective
from jaxest.estimation.race import objective_of
from jaxest.numerics.precision import jit

MEANS = np.array([[0.0, 0.0], [3.0, 1.0], [6.0, -2.0]])


def vectors(structure, k=3):
    is_tied = structure == "tied"
    return jx.Mixture(jx.MultivariateNormal(structure="full" if is_tied else structure), k, shared=["cov"] * is_tied)


@pytest.fixture
def blobs(rng):
    return MEANS[rng.integers(3, size=500)] + rng.normal(size=(500, 2)) @ [[1, 0.4], [0, 0.8]]


@pytest.fixture
def two_groups(rng):
    return np.r_[rng.normal(0, 1, 300), rng.normal(4, 0.7, 200)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("structure", [pytest.param("full", marks=pytest.mark.quick), "diag", "spherical", "tied"])
def test_plain_em_is_scikit_learns_iteration(structure, blobs):
    identity = {
        "full": np.tile(np.eye(2), (3, 1, 1)),
        "diag": np.ones((3, 2)),
        "spherical": np.ones(3),
        "tied": np.eye(2),
    }
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": MEANS[::-1] + 1, "precisions_init": identity[structure]}
    peer = GaussianMixture(3, covariance_type=structure, tol=0, max_iter=5, reg_covar=0, **start).fit(blobs)
    init = {"weights": [0.2, 0.3, 0.5], "loc": MEANS[::-1] + 1, "cov": np.eye(2)}
    fit = warned_fit("not_converged", vectors(structure), blobs, init=init, method="plain_em", tol=0, max_iter=5)
    assert fit.n_iter == 5 and (np.diff(fit.history["loglik"]) > 0).all()
    assert_allclose(fit.params["loc"], peer.means_, rtol=1e-10)
    assert_allclose(fit.log_prob(blobs), peer.score_samples(blobs), rtol=1e-10)
    assert fit.bic == pytest.approx(peer.bic(blobs), rel=1e-12)


@pytest.mark.parametrize("structure", ["full", "diag"])
def test_fast_centred_and_plain_arithmetic_agree(structure, blobs, rng):
    binding = pose(vectors(structure), blobs, rng.integers(1, 4, 500), None, None, use_priors=False).binding
    fast = objective_of(binding.likelihood, binding.data)
    plain = Objective(binding.likelihood.centred(), fast.rows, fast.n_obs)
    theta = 0.3 * rng.normal(size=fast.space.size)
    em_step, derivatives = (
        jit(lambda o: o.em_step(theta)[:3]),
        jit(lambda o: o.derivatives(theta, np.eye(len(theta)))),
    )
    by_autodiff = derivatives(plain)
    pairs = [
        (em_step(fast), em_step(fast.careful())),
        (em_step(fast)[:2], by_autodiff[:2]),
        (derivatives(fast), by_autodiff),
    ]
    for ours, theirs in pairs:
        for a, b in zip(ours, theirs, strict=True):
            assert_allclose(a, b, rtol=1e-9, atol=1e-8)


def normal_terms(x, loc, scale):
    return stats.norm.logpdf(x[:, None], loc, scale)


# The model; its data; and from free scalars but the first weight, each component's log-density.
VARIANTS = {
    "free": (TWO_NORMALS, "normal", lambda x, v: normal_terms(x, v[:2], v[2:])),
    "shared scale": (jx.Mixture(jx.Normal(), 2, shared=["scale"]), "normal", lambda x, v: normal_terms(x, v[:2], v[2])),
    "shared loc": (jx.Mixture(jx.Normal(), 2, shared=["loc"]), "heavy", lambda x, v: normal_terms(x, v[0], v[1:])),
    "fixed locs": (jx.Mixture(jx.Normal([4, 0]), 2), "normal", lambda x, v: normal_terms(x, [4, 0], v)),
    "binomial": (jx.Mixture(jx.Binomial(trials=10), 2), "counts", lambda x, v: stats.binom.logpmf(x[:, None], 10, v)),
    "beta": (jx.Mixture(jx.Beta(), 2), "shares", lambda x, v: stats.beta.logpdf(x[:, None], v[:2], v[2:])),
}


@pytest.mark.parametrize(("model", "kind", "terms"), VARIANTS.values(), ids=VARIANTS)
def test_the_maximum_and_errors_are_the_marginal_likelihoods(model, kind, terms, two_groups, rng):
    x = {
        "normal": two_groups,
        "heavy": rng.normal(1, rng.choice([1, 5], 500)),
        "counts": rng.binomial(10, rng.choice([0.2, 0.6], 500)),
        "shares": np.r_[rng.beta(2, 8, 300), rng.beta(9, 3, 200)],
    }[kind]
    fit = jx.fit_mle(model, x, restarts=16)

    def loglik(v):
        return logsumexp(np.log([1 - v[0], v[0]]) + terms(x, v[1:]), axis=1).sum()

    table = fit.table().loc[fit.names[1:]]
    gradient, hessian = numerical_derivatives(loglik, table["estimate"].to_numpy())
    assert fit.status == "ok" and len(fit.restarts) == 16
    assert fit.loglik == pytest.approx(loglik(table["estimate"].to_numpy()), abs=1e-9)
    assert gradient @ np.linalg.solve(-hessian, gradient) < 1e-8
    assert_allclose(table["se"], np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=2e-3)


def test_map_with_a_prior_for_each_component_keeps_their_order(two_groups):
    model = jx.Mixture(jx.Normal(jx.Normal([5, -1], 0.2), 1.0), 2, weights=[0.5, 0.5])
    fit = jx.fit_map(model, two_groups, restarts=16)

    def log_posterior(loc):
        return (
            logsumexp(normal_terms(two_groups, loc, 1), axis=1, b=0.5).sum()
            + stats.norm.logpdf(loc, [5, -1], 0.2).sum()
        )

    assert fit.params["loc"][0] > 4 and fit.n_params == 2 and list(fit.se["weights"]) == [0, 0]
    assert fit.log_posterior == pytest.approx(log_posterior(fit.params["loc"]))
    assert_allclose(numerical_derivatives(log_posterior, fit.params["loc"])[0], 0, atol=1e-4)


def test_components_are_sorted_unless_a_start_orders_them(two_groups):
    for seed in range(4):
        fit = jx.fit_mle(TWO_NORMALS, two_groups, seed=seed)
        assert fit.params["loc"][0] < 1 and fit.se["loc"][0] > fit.se["loc"][1]
        assert fit.history["loc[0]"].iloc[-1] == pytest.approx(fit.params["loc"][0])
    assert_allclose(jx.fit_mle(TWO_NORMALS, two_groups, init={"loc": [4, 0]}).params["loc"], fit.params["loc"][::-1])


def test_hard_em_with_one_width_and_equal_weights_is_k_means(blobs):
    model = jx.Mixture(jx.MultivariateNormal(structure="spherical"), 3, weights=[1 / 3] * 3, shared=["cov"])
    fit = jx.fit_mle(model, blobs, init={"loc": MEANS + 1, "cov": np.eye(2)}, method="hard_em")
    assert_allclose(fit.params["loc"], KMeans(3, init=MEANS + 1, n_init=1, tol=0).fit(blobs).cluster_centers_)
    assert fit.converged and np.isnan(fit.se["loc"]).all()
    assert fit.loglik == pytest.approx(fit.log_prob(blobs).sum())


@pytest.mark.parametrize(("unit", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e8)])
def test_units_do_not_matter(unit, shift, two_groups):
    plain, moved = (jx.fit_mle(TWO_NORMALS, x) for x in (two_groups, two_groups * unit + shift))
    assert moved.status == "ok"
    assert_allclose((moved.params["loc"] - shift) / unit, plain.params["loc"], atol=1e-6)
    assert_allclose(moved.se["scale"] / unit, plain.se["scale"], rtol=1e-5)


def test_acceleration_is_monotone_and_reaches_what_slow_em_creeps_to(rng):
    x = np.r_[rng.normal(0, 1, 400), rng.normal(2, 1, 100)]
    init = {"weights": [0.5, 0.5], "loc": [-1, 1], "scale": [1, 1]}
    quick, slow = (jx.fit_mle(TWO_NORMALS, x, init=init, method=method) for method in ("em", "plain_em"))
    assert quick.loglik == pytest.approx(slow.loglik, abs=1e-6)
    assert quick.n_iter < slow.n_iter / 10
    assert (np.diff(quick.history["loglik"]) > -1e-9).all()


def test_a_spike_on_tied_values_is_set_aside_and_counted(rng):
    x = np.r_[rng.normal(0, 1, 150), rng.normal(3.5, 1, 150), [9.0] * 4]
    fit = jx.fit_mle(TWO_NORMALS, x, restarts=50)
    assert fit.status == "ok" and fit.params["scale"].min() > 0.3
    assert (fit.restarts["status"] == "degenerate").any() and "set aside" in " ".join(fit.summary().split())


@pytest.mark.parametrize("gap", [1e3, 1e7, 1e10])
def test_tight_clusters_far_apart(gap, rng):
    groups = [rng.normal(size=(n, 2)) + gap * i for i, n in enumerate([200, 150, 100])]
    fit = jx.fit_mle(vectors("full"), np.concatenate(groups))
    assert fit.status == "ok"
    assert_allclose(fit.params["loc"], [g.mean(axis=0) for g in groups], rtol=0, atol=1e-4)
    assert_allclose(fit.params["cov"], [np.cov((g - g[0]).T, ddof=0) for g in groups], atol=1e-6)


def test_a_few_rows_far_away_are_a_cluster_too(rng):
    groups = rng.normal(0, 1, 8), rng.normal(1e7, 1, 6)
    assert_allclose(
        jx.fit_mle(TWO_NORMALS, np.concatenate(groups)).params["scale"], [g.std() for g in groups], rtol=1e-6
    )


def test_the_result_is_repeatable_and_frozen(two_groups):
    first, second = (jx.fit_mle(TWO_NORMALS, two_groups, seed=7) for _ in range(2))
    assert first.restarts.equals(second.restarts) and first.history.equals(second.history)
    assert first.restarts["kind"].nunique() >= 6
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.loglik = 0
    with pytest.raises(ValueError, match="read-only"):
        first.params["loc"][0] = 0


def test_samples_and_intervals(two_groups):
    fit = jx.fit_mle(TWO_NORMALS, two_groups)
    weights, loc, scale = fit.params.values()
    x = fit.sample(5000, seed=1)
    assert stats.kstest(x, lambda q: stats.norm.cdf(q[:, None], loc, scale) @ weights).pvalue > 0.01
    assert (x == fit.sample(5000, seed=1)).all() and (x != fit.sample(5000, seed=2)).all()
    assert_allclose(
        fit.conf_int(0.9)["loc"], loc[:, None] + np.outer(fit.se["loc"], [-1.6448536, 1.6448536]), rtol=1e-6
    )
    assert list(fit.classify([-1, 5])) == [0, 1]


def test_counts_that_are_proportions(two_groups):
    scaled = jx.fit_mle(TWO_NORMALS, two_groups, counts=np.full(500, 1 / 500))
    assert scaled.status == "ok"
    assert_allclose(scaled.params["loc"], jx.fit_mle(TWO_NORMALS, two_groups).params["loc"], atol=1e-5)


def test_a_density_on_a_grid_as_counts():
    grid = np.linspace(-60, 60, 40_001)
    density = 0.3 * stats.norm.pdf(grid) + 0.7 * stats.norm.pdf(grid, 3, 0.5)
    fit = jx.fit_mle(TWO_NORMALS, grid, counts=1000 * density / density.sum(), restarts=16)
    assert_allclose(list(fit.params.values()), [[0.3, 0.7], [0, 3], [1, 0.5]], atol=1e-5)


def test_starting_means_far_from_the_data(two_groups):
    fit = jx.fit_mle(TWO_NORMALS, two_groups, init={"loc": [160, 180]})
    assert fit.loglik == pytest.approx(jx.fit_mle(TWO_NORMALS, two_groups).loglik)
