"""Data that are read a piece at a time give what the same data give in memory."""

import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from streaming import assert_same_fit, on_disk, small_pieces  # noqa: F401

import jaxest as jx
from jaxest.data import in_place, memory
from jaxest.estimation.fitting import pose
from jaxest.estimation.objective import row_logliks, worst_rows

# ruff: noqa: F811
N = 3500
LINE = jx.Normal(jx.Linear(["x"]), y="r")


@pytest.fixture
def table(rng):
    """Sorted by x. Whatever is rare is in the last few rows."""
    t = pd.DataFrame({"x": np.sort(rng.normal(size=N)), "g": rng.choice(list("abc"), N), "n": rng.integers(3, size=N)})
    t.loc[N - 4 :, ["g", "n"]] = "A", 1
    return t.assign(
        y=rng.poisson(np.exp(1 + 0.3 * t.x)),
        r=t.x + rng.normal(size=N),
        s=rng.uniform(0.5, 2, N),
        name=[f"row {i}" for i in range(N)],
    )


def described(model, data, **options):
    return pose(model, data, options.get("counts"), None, None, use_priors=False).binding


def test_a_regression_with_a_late_level_gaps_counts_and_sampling_weights(table, on_disk):
    table.loc[1000:2100, "x"] = np.nan  # a whole piece, and more
    table.loc[5:9, ["g", "y"]] = "unanswered", np.nan
    model, fits, said = jx.Poisson(jx.Linear("x + g"), y="y"), [], []
    for data in (on_disk(table), table):
        with pytest.warns(jx.FitWarning) as caught:
            fits.append(jx.fit_mle(model, data, counts="n", sampling_weights=table.s.to_numpy()))
        said.append([str(warning.message) for warning in caught])
    assert_same_fit(*fits)
    assert said[0] == said[1] and fits[0].terms["rate"][2:] == ["g[T.a]", "g[T.b]", "g[T.c]"]
    assert fits[0]._observations.data.stream.pieces.source.names == ["x", "g", "n", "y"]
    for cluster in (None, "name", np.arange(N) % 7):
        np.testing.assert_allclose(*(jx.robust_se(fit, cluster)["rate"] for fit in fits), rtol=1e-6)
    with pytest.raises(jx.DataError, match=f"missing in row {N - 1}"):
        jx.robust_se(fits[0], [*range(N - 1), None])


def test_a_term_that_learns_from_all_the_rows_gets_them_or_is_refused(table, on_disk, monkeypatch):
    model, data = jx.Normal(jx.Linear("center(x)"), y="r"), on_disk(table)
    np.testing.assert_allclose(described(model, data).data.columns["x loc"][:, 0], table.x - table.x.mean())
    monkeypatch.setattr("jaxest.estimation.streaming.MOST_LOADED_IF_NEEDED", 0)
    with pytest.raises(jx.ModelError, match=r"GB.*center\(x\) must see all the rows"):
        jx.fit_mle(model, data)


@pytest.mark.quick
def test_later_reads_of_a_memory_map_work_until_it_changes(table, on_disk, compilations):
    columns = {"x": table.x.to_numpy(), "r": table.r.to_numpy(np.float32)}
    mapped = on_disk(columns)
    fit, expected = jx.fit_mle(LINE, mapped), jx.fit_mle(LINE, columns)
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(jx.robust_se(fit)["loc"], jx.robust_se(expected)["loc"], rtol=1e-7)
    np.testing.assert_allclose(fit.sample(N + 9, seed=0), expected.sample(N + 9, seed=0), atol=1e-7)

    compilations.clear()
    jx.fit_mle(LINE, on_disk({name: column[:1500].astype(float) for name, column in columns.items()}))
    assert not compilations

    with pytest.raises(jx.DataError, match="every row in memory"):
        jx.bootstrap(fit, 5)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.se["scale"] == fit.se["scale"] and len(pickle.dumps(fit)) < 8 * N * 2
    mapped["x"][[-1, -2]] = mapped["x"][[-2, -1]]
    for read in (jx.robust_se, lambda f: jx.profile_interval(f, "scale"), lambda f: f.sample(N, seed=0)):
        with pytest.raises(jx.DataError, match="have changed"):
            read(fit)
        with pytest.raises(jx.DataError, match="unpickled"):
            read(copy)


def test_a_rewritten_parquet_file_is_refused(table, on_disk):
    fit = jx.fit_mle(LINE, data := on_disk(table))
    expected = jx.profile_interval(jx.fit_mle(LINE, table), "scale")
    np.testing.assert_allclose(jx.profile_interval(fit, "scale"), expected, rtol=1e-6)
    pq.write_table(pa.Table.from_pandas(table[:100]), data.files[0])
    with pytest.raises(jx.DataError, match="have changed"):
        jx.robust_se(fit)


@pytest.mark.parametrize(
    ("model", "column", "rows", "value"),
    [
        (jx.Poisson(y="y"), "y", [3, 1500, *range(3400, 3420)], -1),
        (jx.Poisson(y="y"), "y", [3333], 2.5),
        (LINE, "x", [2000, N - 1], np.inf),
        (LINE, "n", [N - 1], -2),
        (LINE, "n", slice(None), 0),
        (jx.Normal(y="r"), "r", slice(None), 1.0),
        (jx.Normal(y="r"), "r", slice(None), np.nan),
        (jx.Normal(jx.Linear("log(s)"), y="r"), "s", [3001], -1.0),
        (jx.Categorical(y="g", levels=list("Aabc")), "g", [3001, 3002], "z"),
        (jx.Normal(y="name"), "x", [], 0.0),
    ],
)
def test_errors_name_the_true_rows(table, on_disk, model, column, rows, value):
    table = table.astype({"y": float, "n": float})
    table.loc[rows, column] = value
    messages = []
    for data in (on_disk(table), table):
        with pytest.raises(jx.DataError) as caught:
            jx.fit_mle(model, data, counts="n")
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_custom_model_names_the_rows_where_it_is_not_finite(table, on_disk):
    model = jx.Model(lambda p, r: -0.5 * (r - p["m"]) ** 2, {"m": jx.real()})
    r = table.r.to_numpy().copy()
    assert jx.fit_mle(model, on_disk(r)).params["m"] == pytest.approx(r.mean())
    r[[7, 3490]] = np.nan
    with pytest.raises(jx.DataError, match="in rows 7, 3490, and the"):
        jx.fit_mle(model, on_disk(r), restarts=1)


def test_labels_extremes_and_gaps_that_occur_once_are_found(table, on_disk):
    table.loc[3001, ["g", "x"]], table.loc[3002, ["n", "r"]] = ["z", np.nan], [0, 99.0]
    data = on_disk(table)
    assert described(jx.Categorical(y="g"), data).reading.levels == list("Aabcz")
    with pytest.warns(jx.FitWarning, match="1 row with"):
        assert described(jx.Categorical(jx.Linear("x"), y="g"), data).reading.levels == list("Aabc")
    assert described(jx.MultivariateNormal(y=["x", "r"]), data).likelihood.has_gaps
    seen, used = described(jx.Uniform(y="r"), data, counts="n").data.digest().columns["y"], table.r[table.n > 0]
    assert (seen.min(), seen.max()) == (used.min(), used.max())
    assert described(jx.Normal(jx.Linear("C(g, Treatment('z'))"), y="r"), data).reading.terms["loc"][1].endswith("A]")
    few = np.isin(np.arange(N), [100, 2000, 3000]) * 2.0
    assert described(jx.Normal(y="r"), data, counts=few).data.n_obs == 6
    merged = described(jx.Poisson(y="y"), data, counts="n").data.merge_repeats()
    np.testing.assert_array_equal(merged.counts, (totals := table.groupby("y").n.sum())[totals > 0])


def test_samples_of_a_sorted_file_stand_for_all_of_it(table, on_disk, rng):
    table["n"] *= 1 + 9 * (table.x > 1)
    for counts, mean in ((None, table.x.mean()), ("n", np.average(table.x, weights=table.n))):
        binding = described(jx.Normal(y="x"), on_disk(table), counts=counts)
        worst = worst_rows(binding.likelihood, {"loc": 0.0, "scale": 1.0}, binding.data.to_rows(), 5)
        assert set(worst) == set(table.x[(table.n > 0) | (counts is None)].abs().nlargest(5).index)
        sample = binding.data.sample(512, rng, worst)
        assert set(table.x[worst]) <= set(sample.columns["y"]) and sample.n_obs == pytest.approx(binding.data.n_obs)
        for part in (sample, binding.data.glance(512)):
            assert np.average(part.columns["y"], weights=part.weights) == pytest.approx(mean, abs=0.2)


def test_the_log_likelihood_of_partitioned_files_with_a_list_column(tmp_path, small_pieces, rng):
    x, part = rng.normal(size=(N, 2)), np.arange(N) % 3
    whole = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 2), "part": part})
    ds.write_dataset(whole, tmp_path, format="parquet", partitioning=["part"], partitioning_flavor="hive")
    data = ds.dataset(tmp_path, partitioning="hive").filter(ds.field("part") > 0)
    loglik = jx.log_likelihood(jx.MultivariateNormal(cov=np.eye(2), y="x"), data)
    np.testing.assert_allclose(jax.grad(loglik)({"loc": np.zeros(2)})["loc"], x[part > 0].sum(axis=0))


def test_a_large_array_is_read_in_place(table, small_pieces, monkeypatch):
    columns = {"x": table.x.to_numpy().copy(), "r": table.r.to_numpy().copy()}
    expected = jx.fit_mle(LINE, columns)
    monkeypatch.setattr(in_place, "MOST_COPIED", 0)
    fit = jx.fit_mle(LINE, columns)
    assert_same_fit(fit, expected)
    assert np.shares_memory(fit._observations.data.columns["y"], columns["r"])
    np.testing.assert_allclose(row_logliks(fit._likelihood, fit.params, fit._objective.rows).sum(), fit.loglik)
    copy, errors = pickle.loads(pickle.dumps(fit)), jx.robust_se(expected, table.g)["loc"]
    columns["r"][[0, 1]] *= -1
    with pytest.raises(jx.DataError, match="have changed"):
        jx.robust_se(fit)
    np.testing.assert_allclose(jx.robust_se(copy, table.g)["loc"], errors, rtol=1e-7)


def test_lazy_rows_are_the_eager_ones_and_any_model_fits_them(small_pieces, rng):
    covariates = {"x": rng.normal(size=700), "g": pd.Categorical(rng.choice(list("ab"), 700), list("ba"))}
    model, truth = jx.Normal(jx.Linear("x + g"), y="r"), {"loc": [1.0, 0.5, -1.0], "scale": 2.0}
    lazy = jx.simulate(model, truth, N, seed=3, covariates=covariates, lazy=True)
    eager = jx.simulate(model, truth, N, seed=3, covariates={k: v[np.arange(N) % 700] for k, v in covariates.items()})
    assert len(lazy) == N and lazy[-1]["r"] == pytest.approx(eager["r"][-1])
    for index in (slice(None), slice(3001, 5, -7)):
        np.testing.assert_allclose(lazy[index]["r"], eager["r"][index], rtol=1e-12)
        assert list(lazy[index]["g"]) == list(eager["g"][index])
    assert_same_fit(fit := jx.fit_mle(LINE, lazy), jx.fit_mle(LINE, eager))
    assert type(fit._objective.rows.feed).__name__ == "_DrawnFeed"  # which needs no host
    backwards = jx.Normal(jx.Linear("I(r**2)"), y="x")
    assert_same_fit(jx.fit_mle(backwards, lazy), jx.fit_mle(backwards, eager))


def test_nothing_as_long_as_lazy_data_is_allocated(small_pieces, monkeypatch):
    monkeypatch.setattr("jaxest.data.sizes.LARGEST_BLOCK", 2**14)
    n, truth = 3_000_000, {"loc": 3.0, "scale": 2.0}
    assert len(jx.simulate(jx.Normal(), truth, 10**9, seed=0, lazy=True)[-5:]) == 5
    jx.fit_mle(jx.Normal(), jx.simulate(jx.Normal(), truth, 20_000, seed=0, lazy=True))  # compiles
    tracemalloc.start()
    fit = jx.fit_mle(jx.Normal(), jx.simulate(jx.Normal(), truth, n, seed=0, lazy=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n and fit.n_obs == n and abs(fit.params["loc"] - 3) < 4 * fit.se["loc"]


def test_what_cannot_fit_in_memory_is_refused_with_its_size(rng, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 16e9)
    with pytest.raises(jx.ModelError, match="would need 20 GB"):
        jx.fit_mle(jx.MultivariateNormal(), np.broadcast_to(1.0, (60_000, 50_000)))
    with pytest.raises(jx.ModelError, match=r"would need about \d+ GB"):
        jx.fit_mle(jx.Mixture(jx.MultivariateNormal(), 20), rng.normal(size=(500, 200)), restarts=1000)
    labels = {name: rng.integers(1000, size=20_000) for name in "ab"}
    with pytest.raises(jx.DataError, match="would need about 320 GB"):
        jx.fit_mle(jx.Normal(jx.Linear("C(a):C(b)"), y="a"), labels)
