"""`batch_size=` for optax optimisers."""

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from streaming import on_disk, small_pieces  # noqa: F401

import jaxest as jx
from jaxest.data.streamed import Stream

ADAM = {"method": optax.adam(0.05), "batch_size": 100}
SORTED = np.sort(np.random.default_rng(0).exponential(2.0, 4000))


def loglik(p, row):
    return jnp.log(p["rate"]) - p["rate"] * (row["t"] if isinstance(row, dict) else row)


WAITS = jx.Model(loglik, {"rate": jx.positive(prior=jx.Gamma(2001, 1))})


def steps_alone(data, **options):
    with pytest.warns(jx.FitWarning, match="not_converged"):
        return jx.fit_map(WAITS, data, tol=0, max_iter=1500, **ADAM, **options)


def test_the_steps_weigh_counts_and_the_prior_as_the_whole_does():
    counts = np.where(SORTED > 4, 9, 1)
    fit = steps_alone(SORTED, counts=counts)
    assert fit.params["rate"] == pytest.approx((counts.sum() + 2000) / (counts @ SORTED + 1), rel=0.01)
    assert fit.n_iter == 1500
    assert set(fit.history["rows"][:-1]) == {100}
    assert fit.loglik == pytest.approx(counts @ (np.log(fit.params["rate"]) - fit.params["rate"] * SORTED))
    assert steps_alone(SORTED, counts=counts).loglik == fit.loglik != steps_alone(SORTED, counts=counts, seed=1).loglik


def test_the_default_result_is_the_maximum_of_all_the_rows():
    fit = jx.fit_map(WAITS, SORTED, **ADAM)
    assert (fit.status, fit.params["rate"]) == ("ok", pytest.approx(6000 / (SORTED.sum() + 1), rel=1e-7))
    assert fit.n_iter < 1500


@pytest.mark.parametrize("data", [SORTED, pd.DataFrame({"t": SORTED})], ids=["memory map", "parquet"])
def test_steps_on_a_sorted_file_make_no_passes(data, on_disk, monkeypatch):  # noqa: F811
    fetched, fetch = [], Stream.fetch
    monkeypatch.setattr(Stream, "fetch", lambda *args: fetched.append(1) or fetch(*args))
    fit = steps_alone(on_disk(data))
    assert fit.params["rate"] == pytest.approx(6000 / (SORTED.sum() + 1), rel=0.01)
    assert 0 < len(fetched) < 100


def test_a_mixture_reaches_a_fixed_point_of_em(rng):
    x = np.sort(rng.normal(size=3000) + 4 * (rng.random(3000) < 0.3))
    fit = jx.fit_mle(jx.Mixture(jx.Normal(scale=1.0), 2), x, restarts=2, **ADAM)
    shares = fit.params["weights"] * np.exp(-0.5 * (x[:, None] - fit.params["loc"]) ** 2)
    shares /= shares.sum(axis=1, keepdims=True)
    assert fit.status == "ok"
    np.testing.assert_allclose(fit.params["loc"], x @ shares / shares.sum(axis=0), atol=1e-6)
    np.testing.assert_allclose(fit.params["loc"], [0, 4], atol=0.1)


@pytest.mark.quick
@pytest.mark.parametrize(
    "change", [{"method": "auto"}, {"method": "lbfgs"}, {"batch_size": 0}, {"batch_size": 0.1}, {"batch_size": True}]
)
def test_a_wrong_batch_size_is_refused(change):
    with pytest.raises(jx.ModelError, match=r"`batch_size` (needs an optax optimiser|must be a whole number)"):
        jx.fit_mle(WAITS, SORTED, **ADAM | change)
