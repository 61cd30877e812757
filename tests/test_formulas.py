"""From a user's table to a regression's rows. Nothing here is fitted, so nothing compiles."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

import jaxest as jx
from jaxest.data.table import Table
from jaxest.models.likelihood import Request

EVERY_KIND = "age + I(age**2) + kind + C(zone) + owner + kind:age"
LEARNING = ["center(age)", "scale(log(age)):kind", "poly(age, 3)", "bs(age, df=6)", "cr(age, df=4)"]


@pytest.fixture
def people(rng):
    columns = {
        "age": rng.integers(18, 99, 40) * 1.0,
        "kind": np.resize(["van", "car", "bus"], 40),
        "zone": np.arange(40) // 3 % 3,
        "owner": rng.random(40) < 0.5,
    }
    return pd.DataFrame(columns | {"y": rng.poisson(3, 40)})


def bound(terms, data, counts=None, family=jx.Poisson, **options):
    return family(jx.Linear(terms, **options), y="y").bind(Table(data), Request(counts, [], False, True))


def matrix(terms, data, new=None, **options):
    binding = bound(terms, data, **options)
    return (binding.data.columns if new is None else binding.reading.covariates(Table(new)))["x rate"]


def by_hand(people):
    age, car, van = people.age, people.kind == "car", people.kind == "van"
    return np.column_stack(
        [age, age**2, car, van, people.zone == 1, people.zone == 2, people.owner, car * age, van * age]
    ).astype(float)


# Each takes a table of pandas' nullable types.
HOLDERS = {
    "nullable": lambda d: d,
    "Arrow types": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "categoricals": lambda d: d.astype({"kind": "category", "zone": "category"}),
    "narrow numbers": lambda d: d.astype({"age": "Int8", "zone": "float32"}),
    "decimals": lambda d: d.assign(age=[None if pd.isna(age) else Decimal(int(age)) for age in d.age]),
    "shuffled index": lambda d: d.set_axis(np.arange(len(d))[::-1] % 7)[d.columns[::-1]],
    "lists": lambda d: d.to_dict("list"),
    "masked arrays": lambda d: {n: np.ma.array(d[n].bfill().tolist(), mask=d[n].isna()) for n in d},
    "polars": pl.from_pandas,
    "polars categorical": lambda d: pl.from_pandas(d).cast({"kind": pl.Categorical}),
    "polars enum": lambda d: pl.from_pandas(d).cast({"kind": pl.Enum(["bus", "car", "tram", "van"])}),
    "Arrow table": pa.Table.from_pandas,
    "Arrow dictionary": lambda d: pa.Table.from_pandas(d.astype({"kind": "category"})),
    "Arrow dictionary in pandas": lambda d: d.astype({"kind": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_however_the_data_are_held_the_rows_are_the_same(people, holder):
    expected, nullable = by_hand(people), people.convert_dtypes()
    assert_array_equal(matrix(EVERY_KIND, HOLDERS[holder](nullable)), expected)

    for row, name in enumerate(["age", "kind", "zone", "owner"]):
        nullable.loc[row, name] = None
    with_gaps = HOLDERS[holder](nullable)
    with pytest.warns(jx.FitWarning, match="4 rows with a missing value in 'age', 'kind', 'zone', 'owner'") as caught:
        assert_array_equal(matrix(EVERY_KIND, with_gaps), expected[4:])
    assert len(caught) == 1
    expected[:4] = np.nan
    assert_array_equal(matrix(EVERY_KIND, people, with_gaps), expected)


@pytest.mark.parametrize(
    ("terms", "options", "names"),
    [
        ("kind", {}, ["Intercept", "kind[T.car]", "kind[T.van]"]),
        ("0 + kind", {}, ["kind[bus]", "kind[car]", "kind[van]"]),
        ("kind", {"intercept": False}, ["kind[bus]", "kind[car]", "kind[van]"]),
        ("kind", {"family": jx.Ordinal}, ["kind[T.car]", "kind[T.van]"]),
        ("declared", {}, ["Intercept", "declared[T.bus]", "declared[T.car]"]),
        ("`the age` + sqrt(âge)", {}, ["Intercept", "the age", "sqrt(âge)"]),
        ("C(`the day`)", {}, ["Intercept", "C(`the day`)[T.2024-01-02 00:00:00]"]),
        (["the age", "pair"], {}, ["Intercept", "the age", "pair[0]", "pair[1]"]),
        ("pair", {}, ["Intercept", "pair[0]", "pair[1]"]),
    ],
)
def test_names_of_coefficients(people, terms, options, names):
    data = dict(people) | {
        "declared": pd.Categorical(people.kind, ["tram", "van", "bus", "car"]),
        "the age": people.age,
        "âge": people.age,
        "the day": pd.to_datetime(people.owner.map({False: "2024-01-01", True: "2024-01-02"})),
        "pair": people[["age", "zone"]].to_numpy(),
    }
    assert list(bound(terms, data, **options).reading.terms.values()) == [names]


def test_transforms_follow_their_definitions(people):
    age = people.age.to_numpy()
    assert_allclose(matrix("scale(age)", people)[:, 0], (age - age.mean()) / age.std(ddof=1))
    knots = np.r_[[age.min()] * 4, np.median(age), [age.max()] * 4]
    assert_allclose(matrix("bs(age, df=4)", people), BSpline.design_matrix(age, knots, 3).toarray()[:, 1:], atol=1e-14)


@pytest.mark.parametrize("terms", [*LEARNING, EVERY_KIND, "C(age > 50) + C(kind, contr.sum)"])
def test_new_rows_get_the_training_levels_and_transforms(people, terms):
    assert_allclose(matrix(terms, people, people.iloc[[7]].drop(columns="y")), matrix(terms, people)[[7]], atol=1e-14)


@pytest.mark.parametrize("terms", LEARNING)
def test_a_transform_learns_from_a_count_of_two_as_from_two_rows(people, terms):
    counts = np.arange(40) % 4
    counted = matrix(terms, people, counts=counts * 1.0)
    written_out = matrix(terms, people.loc[people.index.repeat(counts)])
    assert_allclose(np.repeat(counted, counts[counts > 0], axis=0), written_out, atol=1e-12)


def test_a_transform_ignores_fractional_weights(people, rng):
    assert_array_equal(matrix("scale(age)", people, counts=rng.uniform(0.1, 9, 40)), matrix("scale(age)", people))


def test_a_transform_learns_from_huge_counts_in_proportion(people):
    counts = 1e12 * (1 + np.arange(40))
    centred = people.age - np.average(people.age, weights=counts)
    assert_allclose(matrix("center(age)", people, counts=counts)[:, 0], centred, atol=1e-3)


@pytest.mark.parametrize("term", ["I(age - age.mean())", "I(age > age.median())", "I(age / np.max(age))"])
def test_a_term_that_reads_other_rows_serves_only_the_training_rows(people, term):
    assert_array_equal(matrix(term, people, people), matrix(term, people))
    with pytest.raises(jx.ModelError, match="depends on the other rows"):
        matrix(term, people, people[:5])


@pytest.mark.parametrize("family", [jx.Categorical, jx.Ordinal])
def test_a_level_that_only_left_out_rows_have_is_no_level(people, family):
    people["y"] = 2 * people.zone
    people.loc[0, ["y", "age", "kind"]] = 1, np.nan, "tram"
    with pytest.warns(jx.FitWarning, match="1 row with a missing value in 'age' was left out"):
        binding = bound("age + kind", people, family=family)
    clean = bound("age + kind", people[1:], family=family)
    assert (binding.reading.levels, binding.reading.terms) == ([0, 2, 4], clean.reading.terms)
    assert binding.likelihood.space.size == clean.likelihood.space.size
    assert_array_equal(binding.data.columns["y"], clean.data.columns["y"])


def test_an_arrow_response_keeps_its_order_and_its_gaps(people):
    order = ["van", "car", "bus"]
    people["y"] = pd.Categorical(people.kind.where(people.index > 0), order, ordered=True)
    binding = bound("age", pa.Table.from_pandas(people), family=jx.Ordinal)
    assert binding.reading.levels == order
    assert_array_equal(binding.data.columns["y"], people.y.cat.codes[1:])


def with_cell(column, value, dtype=object):
    return lambda d: d.assign(**{column: d[column].astype(dtype).where(d.index != 4, value)})


@pytest.mark.parametrize(
    ("terms", "spoil", "message"),
    [
        ("agee", dict, "no column 'agee'. The columns are 'age'"),
        ("log(agee)", dict, "no column 'agee'"),
        (["agee"], dict, "no column 'agee'"),
        (["kind"], dict, r"'kind' holds 'van' where a number belongs, in rows 0, 1.*C\(kind\)"),
        ("age", with_cell("age", "old"), "'age' holds 'old' where a number belongs, in row 4"),
        ("age", with_cell("age", "old", str), "'age' holds 'old' where a number belongs, in row 4"),
        ("zone", with_cell("zone", "?", str), r"'zone' holds '\?' where a number belongs, in row 4"),
        ("age", with_cell("age", np.inf, float), "'age' is infinite in row 4"),
        ("log(age)", with_cell("age", 0.0, float), r"log\(age\) is not finite in row 4"),
        ("age", with_cell("y", -1, int), "found -1 in row 4 of column 'y'"),
        ("age", with_cell("y", "many"), "'y' holds 'many' where a number belongs, in row 4"),
    ],
)
def test_bad_training_data_are_named(people, terms, spoil, message):
    with pytest.raises(jx.DataError, match=message):
        bound(terms, spoil(people))


@pytest.mark.parametrize(
    ("terms", "new", "message"),
    [
        ("kind", {"kind": [None, "car", "tram"]}, "'kind' holds 'tram' in row 2, but the fit's levels are 'bus'"),
        ("C(zone)", {"zone": [1, 1.5]}, "'zone' holds 1.5 in row 1"),
        ("C(age // 50)", {"age": [200]}, "unknown level"),
        ("age", {"age": ["old"]}, "'age' holds 'old' where a number belongs, in row 0"),
        ("age + kind", {"age": [30]}, "no column 'kind'"),
        ("bs(age, df=4)", {"age": [200]}, "extrapolation"),
        ("pair", {"pair": [1.0]}, r"'pair' has shape \(1,\), but the fit needs \(1, 2\)"),
        (["pair", "age"], {"pair": [1.0], "age": [[1.0, 2.0]]}, "'pair' has shape"),
    ],
)
def test_bad_new_data_are_named(people, terms, new, message):
    with pytest.raises(jx.DataError, match=message):
        matrix(terms, dict(people) | {"pair": people[["age", "zone"]].to_numpy()}, new)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("y ~ age", {}, "one right-hand side"),
        ("age +", {}, "cannot be read"),
        ("cube(age)", {}, "'cube' is not defined"),
        ("0", {}, "no terms and no intercept"),
        ("Intercept", {}, "same name"),
        (np.ones((40, 2)), {}, "Put arrays in the data"),
        ("age", {"link": "sqrt"}, "`link` must be one of"),
        ("age", {"link": "softmax"}, "vector of probabilities"),
        ("age", {"offset": np.ones(40)}, "name of a column"),
        ("age", {"prior": 1.0}, "must be a family"),
    ],
)
def test_wrong_regressions_are_named(people, terms, options, message):
    with pytest.raises(jx.ModelError, match=message):
        bound(terms, people.assign(Intercept=people.age), **options)


def test_a_matrix_of_covariates_is_not_copied(rng):
    x = rng.normal(size=(40, 3)).astype(np.float32)
    assert np.shares_memory(matrix(["x"], {"x": x, "y": np.ones(40)}), x)
