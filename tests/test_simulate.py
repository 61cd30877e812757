"""`simulate`: the right distribution, in a form that a fit accepts."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from family_cases import all_cases
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxest as jx
from jaxest.estimation.fitting import pose
from jaxest.estimation.settings import Options
from jaxest.estimation.unseen import bind_unseen

N = 2000
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": _rng.normal(size=N), "kind": _rng.choice(["a", "b"], N), "t": _rng.integers(1, 9, N)},
    index=np.arange(N)[::-1],
)
WEIGHTS = {"weights": [0.3, 0.7]}


def accepted(model, params, covariates=None):
    data = jx.simulate(model, params, N, seed=1, covariates=covariates)
    assert pose(model, data, None, None, Options(), use_priors=False).binding.data.n_obs == N
    return data


def assert_mean(values, expected):
    misses = np.asarray(values, float) - expected
    assert np.all(np.abs(misses.mean(axis=0)) < 4 * misses.std(axis=0) / np.sqrt(len(misses)))


def test_every_family_binds_without_data():
    for case in all_cases().values():
        for unseen in (bind_unseen(case.make(), case.truth, 5), bind_unseen(case.make(**case.truth), {}, 5)):
            for name, value in case.truth.items():
                assert_array_equal(unseen.params[name], value)


@pytest.mark.quick
def test_a_row_depends_only_on_the_seed_and_its_number(monkeypatch):
    def draws(n, seed=1):
        return jx.simulate(jx.Normal(scale=2.0), {"loc": 3.0}, n, seed=seed)

    y = draws(N)
    assert stats.kstest(y, stats.norm(3, 2).cdf).pvalue > 0.01
    assert not np.isin(draws(N, seed=2), y).any()
    monkeypatch.setattr("jaxest.estimation.simulation.BLOCK_CELLS", 40)
    assert_allclose(draws(130), y[:130], rtol=1e-14)


def test_a_regression_keeps_the_table_and_only_the_columns_that_leave_the_response_clear():
    data = accepted(jx.Poisson(jx.Linear("x + C(kind)")), {"rate": [0.5, 0.3, -1.0]}, TABLE)
    assert list(data) == ["x", "kind", "y"] and data.index.equals(TABLE.index) and data.y.dtype.kind == "i"
    rates = np.exp(0.5 + 0.3 * data.x - (data.kind == "b"))
    assert_mean(np.c_[data.y - rates, (data.y - rates) * data.x, (data.y - rates) * (data.kind == "b")], 0)
    assert list(accepted(jx.Poisson(jx.Linear("x + C(kind)"), y="n"), {"rate": [0, 0, 0]}, TABLE)) == [*TABLE, "n"]


def test_labels_vectors_and_known_columns():
    sizes = accepted(jx.Ordinal(jx.Linear("x"), levels=["s", "m", "l"]), {"loc": [1], "cutpoints": [0, 1]}, TABLE)
    assert_mean(sizes.y == "s", stats.logistic.cdf(-TABLE.x))
    counts = accepted(jx.Multinomial(trials="t", y=["u", "v"]), {"probs": [0.3, 0.7]}, TABLE)
    assert_array_equal(counts.u + counts.v, TABLE.t)
    assert_mean(counts.u, 0.3 * TABLE.t)


def test_wrappers():
    params = {"loc": 3.0, "scale": 2.0}
    y = accepted(jx.Normal(), params)
    assert_allclose(accepted(jx.Censored(jx.Normal(), upper=4), params), np.minimum(y, 4))
    data = accepted(jx.Censored(jx.Normal(), event="seen"), params)
    assert_allclose(data["y"], y)
    assert data["seen"].all()
    late = accepted(jx.Truncated(jx.Exponential(), low="t"), {"rate": 2.0}, TABLE)
    assert stats.kstest(late.y - late.t, stats.expon(scale=0.5).cdf).pvalue > 0.01


def test_mixtures():
    answers = jx.Mixture(jx.Independent({"pet": jx.Categorical(levels=["cat", "dog"]), "age": jx.Normal(scale=1)}), 2)
    data = accepted(answers, WEIGHTS | {"pet.probs": [[1, 0], [0, 1]], "age.loc": [0, 5]})
    assert_mean(data["pet"] == "dog", 0.7)
    assert_mean(data["age"], 5 * (data["pet"] == "dog"))
    known = {"x": TABLE.x.to_numpy(), "class": np.arange(N) % 2}
    lines = jx.Mixture(jx.Normal(jx.Linear("x"), 1e-3), 2, labels="class")
    data = accepted(lines, WEIGHTS | {"loc": [[0, 1], [5, 0]]}, known)
    assert_allclose(data["y"], np.where(known["class"], 5, known["x"]), atol=0.01)


def test_a_users_model():
    by_name = jx.Model(
        lambda p, row: -((row["z"] - p["b"][row["t"]]) ** 2),
        {"b": jx.real(9)},
        sample=lambda p, key, row: p["b"][row["t"]] + 1e-3 * jax.random.normal(key),
    )
    assert_allclose(accepted(by_name, {"b": np.arange(9)}, TABLE).z, TABLE.t, atol=0.01)
    with pytest.raises(jx.DataError, match="reads 't'"):
        jx.simulate(by_name, {"b": np.arange(9)}, 5, seed=0)
    by_array = jx.Model(
        lambda p, row: -jnp.sum((row - p["b"]) ** 2),
        {"b": jx.real(2)},
        sample=lambda p, key, row: p["b"] + jax.random.normal(key, row.shape),
    )
    assert_mean(accepted(by_array, {"b": [1, 2]}), [1, 2])


def test_draws_that_round_to_an_end_stay_inside_the_support():
    y = accepted(jx.Beta(), {"a": 0.01, "b": 0.01})
    assert y.max() == np.nextafter(1, 0) and y.min() > 0


@pytest.mark.parametrize(
    ("model", "params", "covariates", "error", "text"),
    [
        (jx.Normal(), {"loc": 0}, None, jx.ModelError, r"no value for \['scale'\]"),
        (jx.Normal(), {"loc": 0, "scale": 1, "sd": 1}, None, jx.ModelError, r"names \['sd'\]"),
        (jx.Normal(), {"loc": 0, "scale": -1}, None, jx.ModelError, "`scale` must be above 0"),
        (jx.Normal(), [0, 1], None, jx.ModelError, "must be a dict"),
        (jx.Normal(0, 1), {"loc": 2}, None, jx.ModelError, "fixes `loc` at 0"),
        (jx.Mixture(jx.Poisson(), 2), WEIGHTS | {"rate": [1, 2, 3]}, None, jx.ModelError, r"needs shape \(2,\)"),
        (jx.Poisson(jx.Linear("x")), {"rate": 1.0}, TABLE, jx.ModelError, "'Intercept', 'x'"),
        (jx.Poisson(jx.Linear("x")), {"rate": [0, 1]}, None, jx.DataError, "reads 'x'"),
        (jx.Poisson(jx.Linear("x")), {"rate": [0, 1]}, TABLE[:9], jx.DataError, "has 9 rows"),
        (jx.Poisson(jx.Linear("x")), {"rate": [0, 1]}, TABLE.shift(), jx.DataError, "missing in row 0"),
        (jx.Normal(0, jx.Linear("x", link="identity")), {"scale": [0, 1]}, TABLE, jx.ModelError, "out of its range"),
        (jx.Uniform(), {"low": 2, "high": 1}, None, jx.ModelError, "below `high`"),
        (jx.Model(lambda p, y: p["a"], {"a": jx.real()}), {"a": 0}, None, jx.ModelError, "sampler"),
    ],
)
def test_refusals(model, params, covariates, error, text):
    with pytest.raises(error, match=text):
        jx.simulate(model, params, N, seed=0, covariates=covariates)
