import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import TWO_NORMALS
from scipy import sparse

import jaxest as jx

pytestmark = pytest.mark.quick
X = np.array([1.0, 2.0, 4.0, 8.0, 9.0])
VECTORS = jx.MultivariateNormal()


def custom(loglik):
    return jx.Model(loglik, {"m": jx.real()})


BAD_DATA = [
    (jx.Normal(), [], "empty"),
    (jx.Normal(), {}, "empty"),
    (jx.Normal(), [np.nan, None], "empty"),
    (jx.Normal(), {"a": 1.0}.values(), "got dict_values"),
    (VECTORS, sparse.eye_array(3).tocsr(), "dense"),
    (jx.Normal(), 3.0, "rows on the first axis"),
    (jx.Normal(), [1, np.inf, 2, -np.inf], "infinite values in rows 1, 3"),
    (VECTORS, {"a": X, "b": [1, 2, np.inf, 4, 5]}, "row 2 of column 'b'"),
    (jx.Normal(), {"x": [1, "two", 3]}, "'x' holds 'two' .* row 1"),
    (jx.Normal(), np.array([1j, 2]), "complex"),
    (jx.Normal(), pd.Series(pd.date_range("2020", periods=3)), "datetime"),
    (VECTORS, [[1, 2], [3]], "different lengths"),
    (VECTORS, {"a": [1, 2], "b": [1]}, "differ in length"),
    (VECTORS, pd.DataFrame(np.eye(2), columns=["a", "a"]), "More than one column is named 'a'"),
    (jx.Normal(), {"a": X, "b": X}, "one column.*'a', 'b'"),
    (jx.Normal(y="z"), {"a": X}, "no column 'z'.*'a'"),
    (jx.Binomial(trials="n"), {"n": X, "a": X, "b": X}, "candidates are 'a', 'b'"),
    (jx.Bernoulli(), [0, 1, 2], "found 2 in row 2"),
    (jx.Bernoulli(), ["no", "yes"], "levels="),
    (jx.Bernoulli(levels=["no", "yes"]), ["no", "maybe"], "'maybe' in row 1"),
    (jx.Binomial(trials=3), [1, 1.5], "found 1.5 in row 1"),
    (jx.Binomial(trials="n"), {"n": [3, -1], "y": [1, 0]}, "trials.*row 1"),
    (jx.Beta(), [0.5, 0.0, 0.2], "strictly between 0 and 1.*row 1"),
    (jx.Mixture(jx.Normal(), 3), [1.0, 2.0] * 5000, "2 distinct rows, fewer than the 3 components"),
    (TWO_NORMALS, [2.0] * 9, "constant"),
    (VECTORS, {"a": X, "b": np.ones(5)}, "column 'b' is 1. A constant"),
    (VECTORS, {"a": X, "b": X**2, "c": 0.1 * X + 1e3}, "dependent.*column 'a', column 'c'"),
    (VECTORS, np.eye(3), "more than 3 rows"),
    (jx.Dirichlet(), [[0.5, 0.5], [np.nan, 0.1], [0.3, 0.7]], "missing in row 1"),
    (VECTORS, {"a": [1, 2, 4, 8], "b": [3, np.nan, 1, np.nan]}, "more than 2 values of column 'b', but there are 2"),
    (
        VECTORS,
        {"a": [1, 2, 4, 8, 9], "b": [2, np.nan, 8, 16, 18], "c": [0, 3, 1, 9, 2]},
        "seen: column 'a', column 'b'",
    ),
    (VECTORS, {"a": X, "b": X * np.nan}, "Every value of column 'b' is missing"),
    (VECTORS, {"a": [1, 2, 4, 8], "b": [3, np.nan, 3, 3]}, "Every value of column 'b' is 3"),
    (VECTORS, {"a": [1, 2, 4, np.inf], "b": [3, np.nan, 1, 2]}, "infinite values in row 3 of column 'a'"),
    (custom(lambda p, x: -((x - p["m"]) ** 2)), [1, 2, np.nan, np.inf], "NaN or infinite values in rows 2, 3"),
    (custom(lambda p, x: jnp.log(x) - p["m"] ** 2), [1, -2, 3], "not finite in row 1.*support"),
    (custom(lambda p, row: row["s"] - p["m"]), {"s": ["a", "b"], "x": [1, 2]}, "'s' holds 'a'"),
]


@pytest.mark.parametrize(("model", "data", "cause"), BAD_DATA)
def test_bad_data(model, data, cause):
    with pytest.raises(jx.DataError, match=cause):
        jx.fit_mle(model, data)


@pytest.mark.parametrize(
    ("counts", "cause"),
    [([1, -1, 1, np.nan, 1], "rows 1, 3"), ([1, 2], "each of 5 rows"), ([0] * 5, "`counts` is 0 in every row")],
)
def test_bad_counts(counts, cause):
    with pytest.raises(jx.DataError, match=cause):
        jx.fit_mle(jx.Normal(), X, counts=counts)


BAD_MODELS = [
    (lambda: custom(lambda p, x: -((X - p["m"]) ** 2)), r"shape \(5,\), but must be one number"),
    (lambda: custom(lambda p, x: (x, p["m"])), "is a tuple"),
    (lambda: custom(lambda p, x: -((x - p["m"]).astype(jnp.float32) ** 2).astype(float)), "float32"),
    (lambda: custom(jax.jit(lambda p, x: p["m"] * jnp.log(x.astype(jnp.int32)))), "float32"),
    (lambda: custom(lambda p, x: np.log(x) * p["m"]), "pure JAX"),
    (lambda: custom(lambda p, x: x * p["mean"]), "asks for 'mean'.*'m'"),
    (lambda: custom(lambda p, x: p["m"] * jnp.nan), "not finite in any row"),
    (lambda: jx.Model(lambda p, x: x, {"m": 1.0}), "jx.real"),
    (lambda: jx.Normal, "must be a family"),
    (lambda: jx.Normal(0, 1), "nothing to estimate"),
    (lambda: jx.Normal(scale=-1), "`scale` must be above 0"),
    (lambda: jx.Normal(loc=[1, 2]), r"shape \(2,\)"),
    (lambda: jx.Normal(loc=jx.Normal(0)), "every slot fixed"),
    (lambda: jx.MultivariateNormal(cov=[[1, 2], [2, 1]]), "positive definite"),
    (lambda: jx.MultivariateNormal(cov=[[1, 0], [0, 2]], structure="spherical"), "equal"),
    (lambda: jx.Binomial(), "trials"),
    (lambda: jx.interval(1, 0), "low < high"),
    (lambda: jx.Mixture(jx.Normal(), 0), "at least 1"),
    (lambda: jx.Mixture(jx.Normal(), 2, weights=[0.5, 0.6]), "sum to 1"),
    (lambda: jx.Mixture(jx.Normal(), 2, shared=["cov"]), "'loc', 'scale'"),
    (lambda: jx.Model(lambda p, x: x, {"c": jx.covariance(50_000)}), "limits"),
]


@pytest.mark.parametrize(("make", "cause"), BAD_MODELS)
def test_bad_models(make, cause):
    with pytest.raises(jx.ModelError, match=cause):
        jx.fit_mle(make(), X)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "bfgs"}, "must be one of"),
        ({"method": "plain_em"}, "latent"),
        ({"restarts": 0}, "`restarts`"),
        ({"restarts": 10**6}, "10,000"),
        ({"tol": -1}, "`tol`"),
        ({"tol": 0}, "needs `max_iter`"),
        ({"seed": 0.5}, "`seed`"),
        ({"init": [1, 2]}, "dict"),
        ({"init": {"mean": 1}}, "'loc', 'scale'"),
        ({"init": {"scale": 0}}, "above 0"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(jx.ModelError, match=cause):
        jx.fit_mle(jx.Normal(), X, **options)


def test_map_needs_a_prior():
    with pytest.raises(jx.ModelError, match="no prior"):
        jx.fit_map(jx.Normal(), X)


def test_a_fit_refuses_32_bit_mode():
    with jax.enable_x64(False), pytest.raises(jx.ModelError, match="JAX_ENABLE_X64"):
        jx.fit_mle(jx.Normal(), X)
