"""Missing cells in a multivariate normal and its mixtures, against the marginal densities of SciPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_fit, numerical_derivatives, warned_fit
from scipy import special, stats

import jaxest as jx
from jaxest.data.dataset import Dataset
from jaxest.estimation.fitting import pose
from jaxest.families.gaps import Gaps

NORMAL = jx.MultivariateNormal()
COV = np.array([[1.0, 0.6, -0.3], [0.6, 2.0, 0.5], [-0.3, 0.5, 1.5]])
RNG = np.random.default_rng(0)
WHOLE = RNG.multivariate_normal([1, -2, 0], COV, 120)
HOLES = RNG.random(WHOLE.shape) < 0.25
HOLES[HOLES.all(axis=1)] = False
GAPPY = np.where(HOLES, np.nan, WHOLE)
CLUSTERS = GAPPY + np.outer(np.arange(120) < 50, [4, 5, -4])
ONE_CLIMB = {"method": "plain_em", "restarts": 1}
NEW = np.array([[2.5, np.nan, -2], [np.nan, np.nan, np.nan], [0.1, 0.2, 0.3], [np.nan, 0.5, np.nan]])


def marginals(y, loc, cov):
    """Each row's log-density, and the row with conditional means in its gaps."""
    densities, filled = np.zeros(len(y)), np.tile(loc, (len(y), 1))
    for seen in np.unique(~np.isnan(y), axis=0):
        if seen.any():
            rows, block = (~np.isnan(y) == seen).all(axis=1), cov[np.ix_(seen, seen)]
            densities[rows] = stats.multivariate_normal.logpdf(y[rows][:, seen], loc[seen], block)
            filled[rows] += (y[rows][:, seen] - loc[seen]) @ np.linalg.solve(block, cov[seen])
    return densities, filled


def mixed(y, params):
    """As `marginals` for a mixture, with the responsibilities."""
    covs = np.broadcast_to(params["cov"], (2, 3, 3))
    densities, filled = map(np.array, zip(*map(marginals, [y, y], params["loc"], covs), strict=True))
    joint = densities + np.log(params["weights"])[:, None]
    shares = special.softmax(joint, axis=0)
    return special.logsumexp(joint, axis=0), np.einsum("kn,knd->nd", shares, filled), shares.T


def lower(entries):
    matrix = np.zeros((3, 3))
    matrix[np.tril_indices(3)] = entries
    return matrix + np.tril(matrix, -1).T


def assert_is_maximum(fit, loglik, estimates, errors):
    gradient, hessian = numerical_derivatives(loglik, estimates)
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(loglik(estimates), abs=1e-8)
    assert gradient @ np.linalg.solve(-hessian, gradient) < 1e-8
    np.testing.assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=1e-4)


def test_estimates_and_errors_are_those_of_the_marginal_likelihood():
    fit = jx.fit_mle(NORMAL, GAPPY)
    flat = [np.r_[p["loc"], p["cov"][np.tril_indices(3)]] for p in (fit.params, fit.se)]
    assert_is_maximum(fit, lambda v: marginals(GAPPY, v[:3], lower(v[3:]))[0].sum(), *flat)


def test_a_spherical_normal_pools_the_observed_cells():
    fit = jx.fit_mle(jx.MultivariateNormal(structure="spherical"), GAPPY)
    variance, seen = np.nanmean((GAPPY - np.nanmean(GAPPY, axis=0)) ** 2), np.sum(~HOLES, axis=0)
    np.testing.assert_allclose(fit.params["loc"], np.nanmean(GAPPY, axis=0))
    np.testing.assert_allclose(fit.params["cov"], variance * np.eye(3))
    np.testing.assert_allclose(fit.se["loc"], np.sqrt(variance / seen), rtol=1e-5)
    assert fit.se["cov"][0, 0] == pytest.approx(variance * np.sqrt(2 / seen.sum()), rel=1e-5)


def test_a_mixture_maximises_the_marginal_likelihood_and_fills_gaps():
    fit = jx.fit_mle(jx.Mixture(NORMAL, 2, shared=["cov"]), CLUSTERS, restarts=2)

    def loglik(v):
        params = {"weights": np.array([v[0], 1 - v[0]]), "loc": v[1:7].reshape(2, 3), "cov": lower(v[7:])}
        return mixed(CLUSTERS, params)[0].sum()

    flat = [np.r_[p["weights"][0], p["loc"].ravel(), p["cov"][np.tril_indices(3)]] for p in (fit.params, fit.se)]
    assert_is_maximum(fit, loglik, *flat)
    assert fit.params["weights"] == pytest.approx([70 / 120, 50 / 120], abs=0.03)
    densities, filled, shares = mixed(NEW, fit.params)
    np.testing.assert_allclose(fit.log_prob(NEW), densities, atol=1e-12)
    np.testing.assert_allclose(fit.responsibilities(NEW), shares)
    np.testing.assert_allclose(fit.predict(NEW), filled)
    assert (fit.predict(NEW) == NEW)[~np.isnan(NEW)].all()


def test_plain_em_never_lowers_the_likelihood():
    model = jx.Mixture(jx.MultivariateNormal(structure="diag"), 2)
    fit = jx.fit_mle(model, CLUSTERS, **ONE_CLIMB)
    assert fit.n_iter > 3
    assert np.diff(fit.history["loglik"]).min() > -1e-10
    assert fit.loglik == pytest.approx(mixed(CLUSTERS, fit.params)[0].sum(), abs=1e-8)


def test_a_fit_of_whole_rows_takes_gaps():
    whole = jx.fit_mle(jx.Mixture(NORMAL, 2, shared=["cov"]), np.where(HOLES, WHOLE, CLUSTERS), **ONE_CLIMB)
    densities, filled, shares = mixed(NEW, whole.params)
    np.testing.assert_allclose(whole.log_prob(NEW), densities, atol=1e-12)
    np.testing.assert_allclose(whole.predict(NEW), filled)
    assert whole.classify(NEW).tolist() == shares.argmax(axis=1).tolist()


def test_predict_gives_conditional_means_by_column_name():
    fit = jx.fit_mle(NORMAL, pd.DataFrame(GAPPY, columns=list("abc")))
    new = pd.DataFrame(NEW, columns=list("abc"))[list("cab")]
    np.testing.assert_allclose(fit.predict(new), marginals(NEW, **fit.params)[1])


@pytest.mark.parametrize(("unit", "origin"), [([1e-8, 1.0, 1e8], 0.0), ([1.0, 1.0, 1.0], 1e7)])
def test_units_and_origins_do_not_matter(unit, origin):
    plain, moved = jx.fit_mle(NORMAL, GAPPY), jx.fit_mle(NORMAL, GAPPY * unit + origin)
    assert moved.status == "ok"
    np.testing.assert_allclose((moved.params["loc"] - origin) / unit, plain.params["loc"], atol=1e-6)
    np.testing.assert_allclose(moved.params["cov"] / np.outer(unit, unit), plain.params["cov"], rtol=1e-6)
    np.testing.assert_allclose(moved.se["loc"] / unit, plain.se["loc"], rtol=1e-5)


def test_counts_repeat_rows_and_empty_rows_are_left_out():
    counts = np.arange(80) % 2 + 1
    counted = jx.fit_mle(NORMAL, np.r_[GAPPY[:80], np.full((10, 3), np.nan)], counts=np.r_[counts, np.ones(10)])
    assert_same_fit(counted, jx.fit_mle(NORMAL, np.repeat(GAPPY[:80], counts, axis=0)))


def test_columns_never_seen_together_leave_their_covariance_unidentified():
    y = WHOLE.copy()
    y[:60, 0], y[60:, 2] = np.nan, np.nan
    fit = warned_fit("unidentified", NORMAL, y)
    assert fit.flagged == ["cov[2,0]"]
    assert np.isfinite(fit.se["loc"]).all()


def test_a_parametric_replicate_has_the_same_gaps():
    fit = jx.fit_mle(NORMAL, GAPPY)
    columns = fit._reading.with_drawn(fit._observations.data.columns, {None: np.stack([WHOLE, WHOLE])})
    assert (np.isnan(columns["y"]) == HOLES).all()


def test_wide_patterns_share_an_inverse():
    rng = np.random.default_rng(1)
    y = rng.normal(size=(128, 7)) @ rng.normal(size=(7, 7))
    y[np.arange(100), rng.integers(7, size=100)] = y[np.arange(100), rng.integers(7, size=100)] = np.nan
    y[100:105, 1:] = y[105:110, :5] = np.nan
    gaps = Gaps.of(np.isnan(y), np.zeros(7), np.ones(7), True)
    assert (gaps.own, gaps.most) == (2, 6)
    params = {"loc": rng.normal(size=7), "cov": np.cov(rng.normal(size=(7, 30)))}
    model = pose(NORMAL, y, None, None, None, use_priors=False).binding.likelihood
    loglik, sums = jax.jit(model.e_step)(model.space.from_public(params), {"y": y}, np.ones(128))
    densities, filled = marginals(y, **params)
    scatter, cov = (filled - params["loc"]).T @ (filled - params["loc"]), params["cov"]
    for seen in ~np.isnan(y):
        scatter += cov - cov[:, seen] @ np.linalg.solve(cov[np.ix_(seen, seen)], cov[seen])
    assert loglik == pytest.approx(densities.sum(), abs=1e-8)
    np.testing.assert_allclose(sums, np.r_[128, (filled - params["loc"]).sum(axis=0), scatter[np.tril_indices(7)]])


def test_nearly_collinear_columns_keep_their_errors():
    def fit_with(noise):
        return jx.fit_mle(NORMAL, np.where(HOLES, np.nan, WHOLE @ [[1, 1, 0], [0, noise, 0], [0, 0, 1]]))

    near, nearer = fit_with(1e-3), fit_with(1e-4)
    assert nearer.status == "ok"
    np.testing.assert_allclose(nearer.se["cov"], near.se["cov"], rtol=3e-3)


def test_a_large_component_is_a_spike_if_few_rows_see_its_thin_direction():
    model = pose(jx.Mixture(NORMAL, 2), GAPPY, None, None, None, use_priors=False).binding.likelihood
    thin = np.array([[1, 1, 0], [1, 1 + 1e-6, 0], [0, 0, 1]])
    params = {"weights": np.full(2, 0.5), "loc": np.array([[1.0, -2, 0], [50, 50, 0]]), "cov": np.array([COV, thin])}
    y = np.r_[GAPPY[:60], WHOLE[60:, [0, 0, 2]] + [49, 49, 0]]
    assert model.spikes(params, Dataset({"y": y})) == []
    y[64:, 1] = np.nan
    assert model.spikes(params, Dataset({"y": y})) == [1]


def test_a_regression_integrates_out_missing_responses():
    x = np.linspace(-1, 1, 120)
    data = {"x": x, "y": GAPPY + np.outer(x, [1, 2, 3])}
    fit = jx.fit_mle(jx.MultivariateNormal(jx.Linear(["x"]), y="y"), data)
    residuals = data["y"] - fit.predict(data)
    densities, filled = marginals(residuals, np.zeros(3), fit.params["cov"])
    assert fit.loglik == pytest.approx(densities.sum(), abs=1e-8)
    np.testing.assert_allclose([filled.sum(axis=0), x @ filled], 0, atol=1e-6)
