"""What can be shown of the GPU without one: float32, sizes from the device's memory, and lowering for CUDA."""

import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxest as jx
from jaxest.bayes import nuts
from jaxest.bayes.target import Target
from jaxest.data import placement, rows
from jaxest.estimation.fitting import pose
from jaxest.estimation.race import objective_of
from jaxest.solvers import driver
from jaxest.solvers.em import AcceleratedEm
from jaxest.solvers.first_order import lbfgs
from jaxest.solvers.newton import Newton

MIXTURE, LOGISTIC = jx.Mixture(jx.Normal(), 2), jx.Bernoulli(p=jx.Linear(["x"]), y="y")


def objective_for(model, data):
    binding = pose(model, data, None, None, None, use_priors=False).binding
    return objective_of(binding.likelihood, binding.data)


def two_groups(rng, n):
    return rng.normal(size=n) + 3 * (rng.random(n) < 0.3)


@pytest.fixture
def logistic(rng):
    return objective_for(LOGISTIC, {"x": rng.normal(size=(100, 2)), "y": rng.random(100) < 0.5})


def test_float32_reaches_the_float64_fit_of_a_million_rows_far_from_zero(rng, monkeypatch):
    x, narrow_rows, run_round = 1e8 + two_groups(rng, 10**6), set(), driver._round

    def recorded(solver, objective, *more):
        narrow_rows.add(objective.n_rows * objective.rows.place.is_narrow)
        return run_round(solver, objective, *more)

    monkeypatch.setattr(driver, "_round", recorded)
    expected, fit = (jx.fit_mle(MIXTURE, x, restarts=1, dtype=dtype) for dtype in ("float64", "float32"))
    assert fit.status == "ok" and len(x) in narrow_rows
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-4)
    for name, value in expected.params.items():
        np.testing.assert_array_less(np.abs(fit.params[name] - value), 0.01 * expected.se[name])
        np.testing.assert_allclose(fit.se[name], expected.se[name], rtol=1e-4)


def test_a_float32_climb_that_is_cut_short_reports_a_float64_loglik(rng):
    x = two_groups(rng, 100)
    with pytest.warns(jx.FitWarning, match="not_converged"):
        fit = jx.fit_mle(MIXTURE, x, restarts=1, tol=0, max_iter=3, dtype="float32")
    assert fit.n_iter == 3 and fit.loglik == pytest.approx(fit.log_prob(x).sum(), rel=1e-12)


def test_a_model_that_float32_would_ruin_is_fitted_in_float64(rng):
    model, y = jx.Model(lambda p, y: -0.5 * (2 * y - p["m"]) ** 2, {"m": jx.real()}), 1e9 + rng.normal(size=100)
    fit = jx.fit_mle(model, y, dtype="float32")
    assert fit.status == "ok" and fit.params["m"] == pytest.approx(2 * y.mean(), abs=1e-5)


def test_float32_sums_lose_no_more_than_one_row_does(rng):
    objective = objective_for(MIXTURE, two_groups(rng, 10**6))
    theta, value = np.linspace(-1, 1, 5), jax.jit(lambda objective, theta: objective.em_step(theta).value)
    exact, rounded = value(objective, theta), value(objective.narrowed(), theta)
    assert 1e-12 < abs(rounded / exact - 1) < 3e-7


def test_float32_works_with_64_bit_mode_off():
    """With a constant that can only be float32, and rows that are fetched from the host."""
    script = """
import jax.numpy as jnp, numpy as np, pytest, jaxest as jx
jx.data.in_place.MOST_COPIED, scales = 0, jnp.array([1.0, 2.0])
model, y = jx.Model(lambda p, y: -0.5 * ((y - p["m"]) / scales[1]) ** 2, {"m": jx.real()}), 1e6 + np.arange(4) / 100
with pytest.raises(jx.ModelError, match="JAX_ENABLE_X64.*float32"):
    jx.fit_mle(model, y)
fit = jx.fit_mle(model, y, dtype="float32")
assert (fit.params["m"], fit.se["m"]) == pytest.approx((1e6 + 0.015, 1), abs=1e-6) and jnp.ones(1).dtype == "float32"
assert fit.log_prob(y).sum() == pytest.approx(fit.loglik) and jx.robust_se(fit)["m"] == pytest.approx(np.std(y) / 2)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"JAX_ENABLE_X64": "0"}, check=True, timeout=200)


@pytest.mark.parametrize("dtype", ["float16", int, "double precision"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(jx.ModelError, match="'float64' or 'float32'"):
        jx.fit_mle(jx.Normal(), [1.0, 2.0], dtype=dtype)


def test_sizes_follow_the_memory_of_an_accelerator(rng):
    """The CPU stands in for one."""
    x, seen = rng.normal(size=70_001), []

    def summand(chunk, weights):
        seen.append(len(weights))
        return weights @ jax.numpy.log(chunk**2)  # NaN if the padding is not a real row

    for memory in (2**30, 2**33):
        with placement.Placement(memory=memory).in_use():
            assert rows.total(summand, rows.to_rows(x, None), 256) == pytest.approx(np.log(x**2).sum())
    assert sorted(set(seen)) == [2**13, 2**15]
    with placement.Placement(memory=2**25).in_use():
        assert objective_for(MIXTURE, x).for_lanes(64).lanes == 4
    with placement.Placement(memory=2**20).in_use(), pytest.raises(jx.ModelError, match="the device has"):
        jx.fit_mle(jx.MultivariateNormal(), rng.normal(size=(500, 80)), method="lbfgs")


def assert_lowers_for_cuda(function, *args):
    """The arguments go in flat, since only built-in containers can be exported."""
    leaves, structure = jax.tree.flatten(args)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*structure.unflatten(leaves))))
    text = jax.export.export(flat, platforms=["cuda"])(*leaves).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)  # or float32 would become TF32
    assert "lapack" not in text
    return products


@pytest.mark.parametrize("is_narrow", [False, True])
@pytest.mark.parametrize("solver", [AcceleratedEm(), Newton(), lbfgs()], ids=["em", "newton", "lbfgs"])
def test_each_step_lowers_for_cuda(solver, is_narrow, logistic, rng):
    objective = objective_for(MIXTURE, two_groups(rng, 100)) if isinstance(solver, AcceleratedEm) else logistic
    lanes = solver.init(objective, np.zeros((2, objective.space.size)))
    on_gpu = objective.rows._replace(place=placement.Placement(memory=2**36, is_narrow=is_narrow))
    products = assert_lowers_for_cuda(driver._round, solver, replace(objective, rows=on_gpu, lanes=2), lanes, 2, 8, 0.1)
    assert any("xf32>" in line for line in products) == is_narrow


def test_nuts_lowers_for_cuda(logistic):
    z, steps = np.zeros((2, 3)), np.ones(2)
    chains = nuts.Chain(z, steps, z, steps, nuts.new_tuner(steps), np.zeros((2, 2), np.uint32))
    assert_lowers_for_cuda(nuts.advance, Target.of(logistic), nuts.Metric(z[0], np.eye(3)), chains, 0, 1, 0.8)
