import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxest as jx
from jaxest.estimation.fitting import pose
from jaxest.estimation.race import objective_of


@pytest.mark.parametrize("where", [8, 1e4, -10], ids=["near", "far", "between"])
def test_sixty_rows_among_a_million(where, rng):
    rare = rng.normal(where, 1, 60)
    x = np.r_[rng.normal(0, 1, 600_000), rng.normal(-20, 1, 400_000), rare]
    fit = jx.fit_mle(jx.Mixture(jx.Normal(), 3), x)
    smallest = fit.params["weights"].argmin()
    assert fit.status == "ok"
    assert fit.params["weights"][smallest] * len(x) == pytest.approx(60, abs=0.5)
    assert fit.params["loc"][smallest] == pytest.approx(rare.mean(), abs=0.05)


def test_racing_on_sorted_data_ends_at_the_optimum_near_the_truth(rng):
    means = rng.normal(size=(5, 6)) * 1.5
    x = np.repeat(means, 60_000, axis=0) + rng.normal(size=(300_000, 6))
    model = jx.Mixture(jx.MultivariateNormal(), 5)
    fit = jx.fit_mle(model, x, restarts=32)
    assert fit.status == "ok" and len(fit.restarts) == 32
    assert (fit.restarts["rows"] == len(x)).sum() <= 4
    assert fit.loglik == pytest.approx(jx.fit_mle(model, x, init={"loc": means}).loglik, abs=1e-3)
    assert fit.loglik == pytest.approx(fit.log_prob(x).sum(), abs=1e-5)
    errors = (fit.params["loc"] - means[means[:, 0].argsort()]) / fit.se["loc"]
    assert 0.6 < errors.std() < 1.4


def test_many_wide_components_do_not_deadlock(rng):
    """Batched LAPACK calls of this size hang jaxlib 0.10 on two cores."""
    means = rng.normal(size=(16, 32)) * 3
    x = np.repeat(means, 256, axis=0) + rng.normal(size=(4096, 32))
    fit = jx.fit_mle(jx.Mixture(jx.MultivariateNormal(), 16), x, method="plain_em", restarts=16)
    groups = x.reshape(16, 256, 32).mean(axis=1)
    assert_allclose(fit.params["loc"], groups[groups[:, 0].argsort()], atol=1e-8)
    assert "too large" in fit.message


def test_scratch_memory_does_not_grow_with_rows_times_starts(rng):
    def scratch(n, lanes):
        model, x = jx.Mixture(jx.MultivariateNormal(), 8), rng.normal(size=(n, 4))
        binding = pose(model, x, None, None, None, use_priors=False).binding
        objective = objective_of(binding.likelihood, binding.data).for_lanes(lanes)
        step = jax.jit(jax.vmap(type(objective).em_step, (None, 0)))
        return (
            step.lower(objective, np.zeros((lanes, objective.space.size)))
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert scratch(1_000_000, 64) < 1.1 * scratch(30_000, 64) < 64e6
