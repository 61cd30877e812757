"""Intervals, errors and tests with components, cliffs and priors."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TWO_NORMALS, warned_fit
from scipy import stats

import jaxest as jx

Z = stats.norm.ppf(0.975)


def test_replicates_of_a_mixture_keep_its_labels(rng):
    # Sorting by location would swap the narrow and the wide component in half of them.
    half = np.r_[rng.normal(0, 1, 40), rng.normal(0, 10, 24)]
    fit = jx.fit_mle(TWO_NORMALS, np.r_[half, -half], init={"loc": [0, 0], "scale": [10, 1]})
    replicates = jx.bootstrap(fit, 32)
    assert set(replicates.status) == {"ok"}
    assert 8 < np.count_nonzero(np.diff(replicates.params["loc"]) > 0) < 24
    assert (replicates.params["scale"][:, 0] > 3 * replicates.params["scale"][:, 1]).all()
    np.testing.assert_allclose(replicates.se["loc"], jx.robust_se(fit)["loc"], rtol=0.4)


def test_a_distant_component_has_the_profile_of_its_own_rows(rng):
    near, far = rng.normal(0, 1, 70), rng.normal(40, 2, 30)
    fit = jx.fit_mle(TWO_NORMALS, np.r_[near, far], init={"loc": [40, 0], "scale": [2, 1]})
    reach = far.std() * np.sqrt(np.expm1(Z**2 / 30))
    np.testing.assert_allclose(jx.profile_interval(fit, "loc[0]"), far.mean() + np.array([-reach, reach]), rtol=1e-7)


def test_another_component_needs_a_bootstrap(rng):
    x = np.r_[rng.normal(0, 1, 70), rng.normal(6, 1, 30)]
    two = jx.fit_mle(TWO_NORMALS, x, init={"loc": [0, 6], "scale": [1, 1]})
    with pytest.raises(jx.ModelError, match="numbers of components differ"):
        jx.lr_test(jx.fit_mle(jx.Normal(), x), two)


def test_a_profile_stops_at_a_cliff(rng):
    walled = jx.Model(lambda p, y: jnp.where(p["m"] < 1, -0.5 * (y - p["m"]) ** 2, -jnp.inf), {"m": jx.real()})
    y = rng.normal(size=100)
    fit = jx.fit_mle(walled, y - y.mean() + 0.9)
    np.testing.assert_allclose(jx.profile_interval(fit, "m"), (0.9 - Z / 10, 1), rtol=1e-6)
    # On the cliff there is no error to measure steps by, and the interval is tiny beside the estimate.
    steep = jx.fit_mle(walled, y - y.mean() + 2, counts=np.full(100, 1e5))
    np.testing.assert_allclose(np.subtract(1, jx.profile_interval(steep, "m")), (Z**2 / 2e7, 0), atol=1e-10)


def test_a_function_that_is_constant_on_a_bent_ridge_has_an_error(rng):
    product = jx.Model(lambda p, y: -0.5 * (y - p["a"] * p["b"]) ** 2, {"a": jx.positive(), "b": jx.real()})
    fit = warned_fit("unidentified", product, rng.normal(2, 1, 100))
    errors = jx.delta(fit, lambda p: [p["a"] * p["b"], p["a"] * p["b"] ** 1.01, p["a"]]).se
    np.testing.assert_allclose(errors, [0.1, np.nan, np.nan], rtol=1e-6)


def test_resamples_of_a_uniform_have_their_own_end_point(rng):
    x = rng.uniform(0, 5, 20)
    replicates = jx.bootstrap(jx.fit_mle(jx.Uniform(0.0), x), 16)
    assert set(replicates.status) == {"boundary"}
    assert np.isin(replicates.params["high"], x).all()
    assert replicates.params["high"].min() < x.max()


def test_the_profile_of_a_choice_holds_the_values_not_rejected():
    values = np.array([0.1, 0.3, 0.4, 0.5, 0.7, 0.9])
    fit = jx.fit_map(jx.Bernoulli(p=jx.Choice(values, np.ones(6))), [1, 0], counts=[8, 12])
    logliks = stats.binom.logpmf(8, 20, values)
    accepted = values[logliks > logliks.max() - Z**2 / 2]
    assert jx.profile_interval(fit, "p") == (accepted[0], accepted[-1]) == (0.3, 0.5)


def test_the_sandwich_of_a_map_fit_is_the_spread_of_its_estimate():
    fit = jx.fit_map(jx.Bernoulli(p=jx.Beta(50, 50)), [1, 0], counts=[1, 9])
    assert jx.robust_se(fit)["p"] == pytest.approx(np.sqrt(10 * 0.1 * 0.9) / 108, rel=1e-7)
    with pytest.raises(jx.ModelError, match="maximum-likelihood fits"):
        jx.lr_test(fit, fit)


def test_a_censored_fit_is_not_tested_against_one_that_ignores_the_censoring(rng):
    lives = {"t": rng.exponential(size=50), "died": np.arange(50) >= 10}
    small = jx.fit_mle(jx.Exponential(y="t"), lives)
    with pytest.raises(jx.DataError, match="0 and 10 of them are censored"):
        jx.lr_test(small, jx.fit_mle(jx.Censored(jx.Weibull(), event="died"), lives))
