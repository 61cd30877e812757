import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import TWO_NORMALS, assert_same_fit
from numpy.testing import assert_allclose

import jaxest as jx
from jaxest.data.dataset import Dataset
from jaxest.data.rows import each_row, to_rows, total, unpadded

VALUES = np.array([3, 1, 4, 1, 5, 9, 2, 6, 120, 127])
WITH_A_GAP = [*VALUES.tolist(), None]
FORMS = {
    "list": VALUES.tolist(),
    "tuple": tuple(VALUES.tolist()),
    **{name: VALUES.astype(name) for name in ["int8", "uint8", "uint64", "float16", "float32", ">f8", "object"]},
    "column": VALUES[:, None],
    "strided": np.repeat(VALUES, 2)[::2],
    "jax": jnp.asarray(VALUES),
    "dict": {"x": VALUES},
    "structured": np.array(VALUES, dtype=[("x", int)]),
    "nan": np.r_[np.nan, VALUES],
    "none": WITH_A_GAP,
    "masked": np.ma.masked_equal(np.r_[VALUES, -99], -99),
    "masked rows": list(np.ma.masked_equal(np.r_[VALUES, -99], -99)[:, None]),
    "series": pd.Series(VALUES, index=VALUES[::-1]),
    "nullable": pd.DataFrame({"x": pd.array(WITH_A_GAP, dtype="Int64")}),
    "categorical": pd.Series(VALUES, dtype="category"),
    "polars": pl.DataFrame({"x": WITH_A_GAP}),
    "polars series": pl.Series(WITH_A_GAP),
}


@pytest.mark.quick
@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_fit(data):
    fit = jx.fit_mle(jx.Normal(), data)
    assert fit.n_obs == 10
    assert fit.params == pytest.approx({"loc": VALUES.mean(), "scale": VALUES.std()}, rel=1e-12)


@pytest.mark.parametrize(
    ("data", "levels"),
    [
        ([True, False, False, False], None),
        (pd.array([True, False, None, False, False], dtype="boolean"), None),
        (["a", "b", "b", None, "b"], ["b", "a"]),
        ([2, 1, 1, 1], [1, 2]),
        (pd.Series(pd.Categorical(["hit", "miss", "miss", "miss"], ["miss", "hit"], ordered=True)), None),
        (pl.Series(["hit", "miss", "miss", "miss"], dtype=pl.Enum(["miss", "hit"])), None),
    ],
)
def test_bernoulli_labels(data, levels):
    assert jx.fit_mle(jx.Bernoulli(levels=levels), data).params["p"] == pytest.approx(0.25)


def test_the_response_is_the_column_not_otherwise_named():
    table = pd.DataFrame({"n": [10, 20], "hits": [3, 9], "times": [2, 1]})
    fit = jx.fit_mle(jx.Binomial(trials="n"), table, counts="times")
    assert fit.params["p"] == pytest.approx(15 / 40)
    assert fit.n_obs == 3 and "'hits'" in fit.summary()


def test_new_data_are_read_by_name(rng):
    table = pd.DataFrame(rng.normal(size=(50, 2)) * [1, 10], columns=["b", "a"])
    fit = jx.fit_mle(jx.MultivariateNormal(y=table.columns), table)
    assert_allclose(fit.params["loc"], table.mean())
    assert_allclose(fit.log_prob(table[["a", "b"]].assign(note="x")), fit.log_prob(table.to_numpy()))
    assert fit.log_prob(table).sum() == pytest.approx(fit.loglik)


def test_a_model_ignores_the_columns_it_does_not_read():
    model = jx.Model(lambda p, row: -((row["x"] - p["m"]) ** 2), {"m": jx.real()})
    table = pd.DataFrame({"name": list("abc"), "x": np.int8([100, 110, 120]), "junk": [np.inf, np.nan, 0]})
    assert jx.fit_mle(model, table).params["m"] == pytest.approx(110)


def test_a_fit_keeps_its_own_copy(rng):
    x = rng.normal(size=(500, 50))
    expected = x.std(axis=0) / np.sqrt(500)
    fit = jx.fit_mle(jx.MultivariateNormal(), x)
    x[:] = 0
    assert_allclose(fit.se["loc"], expected, rtol=1e-8)


def test_counts_and_missing_rows_in_a_mixture(rng):
    x = np.r_[rng.normal(0, 1, 100), rng.normal(6, 1, 60)]
    counts = rng.choice([1, 2], 160, p=[0.7, 0.3])
    fit = jx.fit_mle(TWO_NORMALS, np.r_[x, np.nan], counts=np.r_[counts, 5])
    assert_same_fit(fit, jx.fit_mle(TWO_NORMALS, np.repeat(x, counts)))
    assert_allclose(fit.responsibilities([np.nan])[0], fit.params["weights"])
    assert fit.log_prob([np.nan])[0] == 0


@pytest.mark.parametrize("n", [1, 64, 129, 4096, 4097, 20_000])
@pytest.mark.parametrize("width", [1, 10**5])
def test_the_chunked_sum_visits_each_row_once(n, width, rng):
    x, weights = rng.normal(size=(n, 2)), rng.random(n)
    for differentiable in (False, True):
        rows = to_rows(x, weights, differentiable=differentiable)
        assert_allclose(jax.jit(lambda rows: total(lambda chunk, w: w @ chunk, rows, width))(rows), weights @ x)
    rows = to_rows(x, None)
    assert_allclose(unpadded(jax.jit(lambda rows: each_row(jnp.sin, rows, width))(rows), rows), np.sin(x))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sample_estimates_the_whole_sum(weighted, rng):
    x = np.r_[np.linspace(0, 1, 99_999), 1e5]  # sorted, with one row that is most of the sum
    data = Dataset(x, 1 + 10 * x.clip(max=1) if weighted else None)
    sample = data.sample(4096, rng, certain=np.array([99_999]))
    assert sample.n_obs == pytest.approx(data.n_obs)
    assert sample.weights @ sample.columns == pytest.approx(data.weights @ x, rel=0.01)
