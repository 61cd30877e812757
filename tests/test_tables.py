"""However a table is held, every kind of model gives the fit that clean arrays give."""

import warnings
from decimal import Decimal
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jaxest as jx
from jaxest.data.table import numeric

N = 60
Y, X, KIND, EVENT, TIMES, GROUP = "durée (j)", "âge moyen", "catégorie", "décès", "n fois", "n° de groupe"


def _clean():
    rng = np.random.default_rng(0)
    x, kind = rng.integers(20, 70, N).astype(float), rng.choice(["bus", "car", "van"], N).astype(object)
    y = (2 + 0.01 * x + 6 * (np.arange(N) % 20 < 8) + rng.gamma(4, 0.25, N)).round(2)
    answers = {"a": 1.0 * (rng.random(N) < 0.1 + 0.8 * (y > 6)), "b": np.where(y > 6, 10.0, rng.choice([2, 7], N))}
    y[3], x[5], kind[7], answers["a"][9], answers["b"][11] = np.nan, np.nan, None, np.nan, np.nan
    others = {EVENT: rng.random(N) < 0.7, TIMES: rng.integers(1, 4, N), GROUP: np.arange(N) // 20}
    return {Y: y, X: x, KIND: kind, **answers, **others}


CLEAN = _clean()
NULLABLE = pd.DataFrame(CLEAN).convert_dtypes().astype({"a": "boolean"})
SHUFFLED = np.random.default_rng(1).permutation(N)
DICTIONARY = pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))


def _decimals(table):
    return table.assign(**{n: [None if pd.isna(v) else Decimal(f"{v:.2f}") for v in table[n]] for n in (Y, X, TIMES)})


def _masked(table):
    return {n: np.ma.array(table[n].bfill().ffill().tolist(), mask=table[n].isna()) for n in table}


def _records(table):
    columns = _masked(table)
    records = np.ma.zeros(len(table), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def _categorical(table):
    coded = table.astype(dict.fromkeys([KIND, "a", "b", EVENT, TIMES, GROUP], "category"))
    unused = {KIND: "tram", "b": 99, GROUP: 99}
    return coded.assign(**{name: coded[name].cat.add_categories(level) for name, level in unused.items()})


# Each takes a table of pandas' nullable types.
HOLDERS = {
    "nullable": lambda d: d,
    "objects": lambda d: d.astype(object),
    "categoricals": _categorical,
    "decimals": _decimals,
    "sparse": lambda d: d.assign(**{Y: pd.arrays.SparseArray(d[Y].to_numpy(float, na_value=np.nan))}),
    "Arrow types": lambda d: d.convert_dtypes(dtype_backend="pyarrow").astype({KIND: DICTIONARY}),
    "Arrow decimals": lambda d: pa.Table.from_pandas(_decimals(d)).to_pandas(types_mapper=pd.ArrowDtype),
    "shuffled index": lambda d: d.set_axis(SHUFFLED[: len(d)]),
    "repeated index": lambda d: d.set_axis(SHUFFLED[: len(d)] % 7),
    "MultiIndex": lambda d: d.set_axis(pd.MultiIndex.from_arrays(divmod(SHUFFLED[: len(d)], 7))),
    "dict of series": lambda d: dict(d.set_axis(SHUFFLED[: len(d)])),
    "polars": lambda d: pl.from_pandas(d).cast({KIND: pl.Categorical}),
    "polars NaN": lambda d: (
        pl.from_pandas(d).cast({X: float, "b": float}).with_columns(pl.col(float).fill_null(np.nan))
    ),
    "polars enum": lambda d: pl.from_pandas(d).cast({KIND: pl.Enum(["bus", "car", "van"])}),
    "polars decimals": lambda d: pl.from_pandas(_decimals(d)),
    "polars lazy": lambda d: pl.from_pandas(d).lazy(),
    "Arrow table": lambda d: pa.Table.from_pandas(_decimals(d).set_axis(SHUFFLED[: len(d)])),
    "Arrow dictionaries": lambda d: pa.Table.from_pandas(_categorical(d)),
    "Arrow batch": pa.RecordBatch.from_pandas,
    "masked": _masked,
    "masked records": _records,
    "(n, 1) columns": lambda d: {name: column[:, None] for name, column in _masked(d).items()},
}

REGRESSION = jx.Normal(jx.Linear(f"`{X}` + {KIND}"), y=Y)
CUSTOM = jx.Model(
    lambda p, row: -(jnp.sum(jnp.nan_to_num(row[Y]) - p["m"] * row[EVENT] - jnp.nan_to_num(row["b"])) ** 2),
    {"m": jx.real()},
)


def _fitted(model, data, **options):
    fit = jx.fit_mle(model, data, **options)
    return fit.n_obs, fit.loglik, *fit.params.values(), fit.log_prob(data)


def regression(data, parts):
    fit = jx.fit_mle(REGRESSION, data, counts=TIMES)
    return fit.n_obs, fit.params["loc"], fit.predict(data), jx.robust_se(fit, cluster=GROUP)["loc"]


def listed_terms(data, parts):
    return _fitted(jx.Normal(jx.Linear([X, "a", "b"]), y=Y), data)


def posterior(data, parts):
    model = jx.Normal(jx.Normal(0, 10), 3.0, y=Y)
    whole, updated = jx.fit_posterior(model, data, counts=TIMES), jx.fit_posterior(model, parts[0]).update(parts[1])
    return whole.mean["loc"], whole.log_prob(data), updated.mean["loc"]


def mixture(data, parts):
    return _fitted(jx.Mixture(jx.Normal(y=Y), 2, labels="a"), data, init={"loc": [3, 9]})


def latent_classes(data, parts):
    items = jx.Independent({"a": jx.Bernoulli(), "b": jx.Categorical(), KIND: jx.Categorical()})
    return _fitted(jx.Mixture(items, 2), data, restarts=1, tol=0, max_iter=3, method="hard_em")


def hmm(data, parts):
    emission = jx.Normal([3.0, 9.0], [1.0, 1.0], y=Y)
    chain = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
    return _fitted(jx.HMM(emission, 2, **chain, sequence=GROUP), data) + _fitted(jx.HMM(emission, 2, **chain), parts)


def censored(data, parts):
    return _fitted(jx.Censored(jx.Exponential(y=Y), event=EVENT), data)


def many(data, parts):
    each = jx.fit_many(jx.Normal(y=Y), data, by=GROUP, counts=TIMES), jx.fit_many(jx.Normal(y=Y), parts, counts=TIMES)
    return *(fits.params["loc"] for fits in each), *(fits.n_obs for fits in each), each[0].keys


def many_labels(data, parts):
    model = jx.Categorical(y=KIND)
    return jx.fit_many(model, data, by=GROUP).params["probs"], jx.fit_many(model, parts).params["probs"]


def custom(data, parts):
    return _fitted(CUSTOM, data)


JOBS = [regression, listed_terms, posterior, mixture, latent_classes, hmm, censored, many, many_labels, custom]
PARTS = [slice(0, 20), slice(20, 40), slice(40, N)]


def _run(job, data, parts):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jx.FitWarning)  # of the rows that lack a covariate
        return job(data, parts)


@cache
def _expected(job):
    return _run(job, CLEAN, [{name: column[rows] for name, column in CLEAN.items()} for rows in PARTS])


@cache
def _held(holder):
    return HOLDERS[holder](NULLABLE), [HOLDERS[holder](NULLABLE[rows].reset_index(drop=True)) for rows in PARTS]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("job", JOBS)
def test_a_table_gives_the_fit_of_clean_arrays(job, holder):
    for found, expected in zip(_run(job, *_held(holder)), _expected(job), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["a b", "l'âge", "a\u0302ge", "\u00b5g", "m²", "class", "wt (kg)", "नाम", 0])
def test_any_name_can_stand_in_a_formula(name):
    def fitted(name):
        terms = f"log(`{name}`) + center(`{name}`) + I(k == '\u00b5')"
        table = pd.DataFrame(
            {name: CLEAN[TIMES] + np.arange(N), "k": np.where(CLEAN[EVENT], "\u00b5", "m"), Y: CLEAN[Y]}
        )
        fit = jx.fit_mle(jx.Normal(jx.Linear(terms), y=Y), table, counts=CLEAN[TIMES])
        assert f"{name}" in fit.terms["loc"][1]
        return np.r_[fit.params["loc"], fit.predict(table[:5])]

    assert_allclose(fitted(name), fitted("x"))


def test_names_that_are_numbers_tuples_or_encoded_otherwise():
    numbered = pd.DataFrame({0: CLEAN[Y], 1: CLEAN[EVENT]})
    rate = numbered[1][numbered[0].notna()].sum() / numbered[0].sum()
    for event in (1, "1"):
        assert jx.fit_mle(jx.Censored(jx.Exponential(), event=event), numbered).params["rate"] == pytest.approx(rate)
    nested = numbered.set_axis(pd.MultiIndex.from_tuples([("a", "y"), ("a", "event")]), axis=1)
    for y, table in [(("a", "y"), nested), ("dur\u00e9e", {"dure\u0301e": CLEAN[Y], "other": CLEAN[X]})]:
        assert jx.fit_mle(jx.Normal(y=y), table).params["loc"] == pytest.approx(numbered[0].mean())


def test_the_index_that_arrow_stores_is_no_response():
    table = pa.table(pd.DataFrame({Y: CLEAN[Y]}, SHUFFLED))
    for data in (table, pl.from_arrow(table)):
        assert jx.fit_mle(jx.Normal(), data).params["loc"] == pytest.approx(np.nanmean(CLEAN[Y]))


ROWS = [None, [1.0, 2.0], [None, 4.0]]
VECTORS = {
    "polars Array": pl.Series(ROWS, dtype=pl.Array(pl.Float64, 2)),
    "polars List": pl.Series(ROWS),
    "Arrow": pa.array(ROWS, pa.list_(pa.float64(), 2)),
    "pandas": pd.Series(ROWS, [2, 0, 1]),
    "Arrow in pandas": pd.Series(ROWS, dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
}


@pytest.mark.quick
@pytest.mark.parametrize("column", VECTORS.values(), ids=VECTORS)
def test_a_column_of_vectors_may_have_empty_cells(column):
    assert_allclose(numeric(column, ""), [[np.nan, np.nan], [1, 2], [np.nan, 4]])


TABLE = pd.DataFrame(CLEAN, SHUFFLED)
ONE, TWO = jx.Normal(y=Y), partial(jx.Mixture, jx.Normal(y=Y), 2)
# Each has a column, and a call that takes that column's values apart from the table.
BESIDE = {
    "counts": (TIMES, lambda v: jx.fit_mle(ONE, TABLE, counts=v).params["loc"]),
    "counts of a series": (TIMES, lambda v: jx.fit_mle(jx.Normal(), TABLE[Y], counts=v).params["loc"]),
    "sampling weights": (TIMES, lambda v: jx.fit_mle(ONE, TABLE, sampling_weights=v).params["loc"]),
    "a dict's column": (TIMES, lambda v: jx.fit_mle(ONE, {Y: TABLE[Y], "n": v}, counts="n").params["loc"]),
    "cluster": (GROUP, lambda v: jx.robust_se(jx.fit_mle(ONE, TABLE), cluster=v)["loc"]),
    "labels": ("a", lambda v: jx.fit_mle(TWO(labels=v), TABLE, init={"loc": [3, 9]}).loglik),
    "by": (GROUP, lambda v: jx.fit_many(ONE, TABLE, by=v).params["loc"]),
    "counts of groups": (TIMES, lambda v: jx.fit_many(ONE, TABLE, by=GROUP, counts=v).params["loc"]),
    "counts of a list": (TIMES, lambda v: jx.fit_many(ONE, [TABLE], counts=[v]).params["loc"]),
}


@pytest.mark.parametrize(("name", "call"), BESIDE.values(), ids=BESIDE)
def test_a_series_is_never_misaligned_in_silence(name, call):
    expected = call(CLEAN[name])
    assert_allclose(call(TABLE[name]), expected)
    assert_allclose(call(TABLE[name].set_axis(np.arange(N) + 1)), expected)  # other labels leave only position
    with pytest.raises(jx.DataError, match=r"another order.*reindex.*to_numpy"):
        call(TABLE[name].sort_index())
