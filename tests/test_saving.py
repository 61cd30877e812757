import copy
import datetime
import enum
import json
import os
import pickle
import shutil
from decimal import Decimal
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_cases import CASES, FOLDER, FORMULA, WAITS, readings, table, wait
from streaming import on_disk, small_pieces  # noqa: F401

import jaxest as jx
from jaxest.data.safe_formula import is_safe
from jaxest.estimation.saving import archive
from jaxest.estimation.saving.description import describe, model_of

DATA, OLD = table(), FOLDER / "v1"
fitted = cache(lambda name: CASES[name](DATA))
SCALE = 1.0


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result"


def reloaded(result, path, **options):
    """Twice over, since a loaded result can be saved again."""
    result.save(path)
    jx.load(path, options.get("model")).save(path)
    return jx.load(path, **options)


def rewritten(path, change):
    contents = archive.read(OLD / "regression.npz")
    change(contents)
    archive.write(path, contents)
    return path


@pytest.mark.parametrize("name", CASES)
def test_files_of_format_1_give_their_stored_values(name):
    expected = json.loads((OLD / "expected.json").read_text())[name]
    found = readings(jx.load(OLD / f"{name}.npz", WAITS if name == "custom" else None))
    assert (found["status"], found["labels"]) == (expected["status"], expected["labels"])
    for key in ("table", "log_prob"):
        assert_allclose(found[key], expected[key], rtol=1e-9)


def test_a_regression_comes_back_whole(path):
    fit = fitted("regression")
    loaded, new = reloaded(fit, path), DATA[DATA.kind == "van"][::-4].assign(x=3.0)
    assert os.listdir(path.parent) == ["result"]
    assert (loaded.summary(), loaded.terms, loaded.bic) == (fit.summary(), fit.terms, fit.bic)
    assert loaded.history.equals(fit.history) and loaded.restarts.equals(fit.restarts)
    assert_allclose(loaded.cov, fit.cov, rtol=1e-13)
    assert_allclose(loaded.predict(new), fit.predict(new), rtol=1e-12)
    assert_allclose(*(jx.delta(f, lambda p: np.exp(p["rate"][:2].sum())).se for f in (loaded, fit)), rtol=1e-7)
    assert jx.compare(loaded, fit).loc["aic"].nunique() == 1
    with pytest.raises(jx.DataError, match="'bus'"):
        loaded.predict(new.assign(kind="bus"))


def test_what_reads_the_rows_asks_for_them_and_then_works():
    loaded = jx.load(OLD / "regression.npz")
    for call in (jx.robust_se, lambda f: jx.bootstrap(f, 5), lambda f: jx.profile_interval(f, "rate[1]")):
        with pytest.raises(jx.DataError, match="data=data"):
            call(loaded)
    with pytest.raises(jx.DataError, match="data=data"):
        loaded.sample(3, seed=0)
    whole, fit = jx.load(OLD / "regression.npz", data=DATA[::-1]), fitted("regression")
    assert_allclose(jx.robust_se(whole, "day")["rate"], jx.robust_se(fit, "day")["rate"], rtol=1e-5)
    assert_array_equal(whole.se["rate"], loaded.se["rate"])


@pytest.mark.parametrize(
    "change",
    [{"x": DATA.x + 0.01 * (DATA.index == 7)}, {"claims": np.roll(DATA.claims, 1)}, {"n": 1}, {"n": 3 - DATA.n}],
)
def test_other_rows_are_refused(change):
    with pytest.raises(jx.DataError, match="Pass the same data"):
        jx.load(OLD / "regression.npz", data=DATA.assign(**change))


def test_a_mixture_far_from_zero_predicts_and_draws_the_same(path):
    far = DATA.assign(y=DATA.y + 1e8)
    fit = jx.fit_mle(jx.Mixture(jx.Normal(y="y"), 2), far, init={"loc": [1e8 + 6, 1e8]})
    loaded = reloaded(fit, path)
    assert loaded.summary() == fit.summary() and loaded.params["loc"][0] > loaded.params["loc"][1]
    assert_allclose(loaded.responsibilities(far), fit.responsibilities(far), atol=1e-7)
    assert_allclose(loaded.sample(5, seed=1), fit.sample(5, seed=1), rtol=1e-15)


def test_errors_of_functions_hold_beside_a_boundary(path):
    loaded = reloaded(jx.fit_mle(jx.Categorical(levels=["van", "bus", "car"]), DATA.kind), path)
    assert (loaded.status, loaded.flagged) == ("boundary", ["probs[1]"])
    assert jx.delta(loaded, lambda p: 2 * p["probs"][0]).se == pytest.approx(2 * np.sqrt(0.25 * 0.75 / 100), rel=1e-5)


def test_a_loaded_hmm_filters_and_forecasts():
    loaded = jx.load(OLD / "hmm.npz")
    assert loaded.log_prob(DATA).sum() == pytest.approx(loaded.loglik, rel=1e-10)
    last = loaded.filtered(DATA)[-1]
    assert_allclose(loaded.forecast(DATA, 1).states[0], last @ loaded.params["transition"], atol=1e-12)


def test_a_file_holds_no_row_and_does_not_grow_with_them(path, rng):
    sizes = []
    for n in (101, 125):
        y, counts = rng.normal(size=n) + 5 * (np.arange(n) % 2), rng.uniform(1, 2, n)
        labels = np.where(np.arange(n) < 9, np.arange(n) % 2, np.nan)
        fit = jx.fit_mle(jx.Mixture(jx.Normal(), 2, labels=labels), y, counts=counts, restarts=1)
        for result in (jx.fit_posterior(jx.Normal(), y, counts=counts), fit):
            result.save(path)
            with np.load(path, allow_pickle=False) as file:
                arrays = [file[name] for name in file.files if name.startswith("array")]
                text = file["contents"].tobytes().decode()
            assert not any(np.isin(np.r_[y, counts], array).any() for array in arrays)
            assert not any(repr(value) in text for value in np.r_[y, counts].tolist())
            assert not any(n in array.shape for array in arrays)
        sizes.append(len(text))
    assert abs(sizes[1] - sizes[0]) < 100
    with pytest.raises(jx.DataError, match="`labels` were an array"):
        jx.load(path, data=y, counts=counts)


def test_a_streamed_fit_is_saved_even_once_its_rows_have_changed(path, on_disk):  # noqa: F811
    rows = on_disk(np.arange(3000.0) % 7)
    fit = jx.fit_mle(jx.Poisson(), rows)
    assert reloaded(fit, path, data=rows).summary() == fit.summary()
    rows[:] = 1
    assert reloaded(fit, path).se["rate"] == pytest.approx(np.sqrt(8994) / 3000)
    with pytest.raises(jx.DataError, match="cannot be checked"):
        jx.load(path, data=rows)


@pytest.mark.parametrize("name", ["counts", "normal"])
def test_a_conjugate_posterior_is_updated_without_its_rows(name, path):
    posterior = fitted(name)
    loaded = reloaded(posterior, path)
    assert loaded.summary() == posterior.summary() and repr(loaded.exact) == repr(posterior.exact)
    for ours, theirs in [(loaded, posterior), (reloaded(loaded.update(DATA), path), posterior.update(DATA))]:
        assert (ours.n_obs, ours.log_evidence) == pytest.approx((theirs.n_obs, theirs.log_evidence))
        for part in ("mean", "sd", "mode", "draws"):
            jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9), getattr(ours, part), getattr(theirs, part))


def test_a_sampled_posterior_keeps_its_chains_and_needs_rows_to_update(path):
    loaded = jx.load(OLD / "nuts.npz")
    again = reloaded(loaded, path, data=DATA)
    assert again.summary() == loaded.summary() and loaded.draws["rate"].shape == (2, 400, 2)
    assert_array_equal(again.draws["rate"], loaded.draws["rate"])
    assert_allclose(loaded.mode["rate"], loaded.mean["rate"], atol=0.02)
    assert again.sample(4, seed=0).shape == (4,)
    with pytest.raises(jx.DataError, match="data=data"):
        loaded.update(DATA)


def test_a_custom_model_is_passed_back_and_a_wrong_one_is_refused(path):
    fit = fitted("custom")
    assert_allclose(reloaded(fit, path, model=WAITS).sample(3, seed=0), fit.sample(3, seed=0), rtol=1e-14)
    wrong = {
        "code is not saved": None,
        "does not match": jx.Model(wait, {"rate": jx.positive(2)}),
        "another log-likelihood": jx.Model(lambda p, row: wait(p, row) - row["u"] ** 2, {"rate": jx.positive()}),
        "differs": jx.Mixture(WAITS, 2),
    }
    for message, model in wrong.items():
        with pytest.raises(jx.ModelError, match=message):
            jx.load(path, model)


@pytest.mark.quick
@pytest.mark.parametrize(
    "model",
    [
        jx.Gamma(mean=None, shape=jx.HalfNormal(2), y=3),
        jx.Beta(precision=4),
        jx.Censored(jx.Truncated(jx.Uniform(0, 9), low="entry", high=8), event="seen"),
        jx.Censored(jx.ZeroInflated(jx.Shifted(jx.Poisson(), 1), jx.Linear("x", link="probit")), upper=7),
        jx.Ordinal(jx.Linear(["x"], offset="o"), link="probit", levels=["lo", "hi"]),
        jx.MultivariateNormal(structure="diag", y=["a", "b"]),
        jx.MultivariateNormal(prior=jx.NormalInverseWishart([0, 0], 1, 4, np.eye(2))),
        jx.Mixture([jx.Normal(), jx.Multinomial(trials="n")], weights=jx.Dirichlet([1, 2]), labels="known"),
        jx.HMM(jx.Independent({0: jx.Bernoulli(jx.Choice([0.2, 0.5])), "own": jx.Binomial(trials=3)}), 2, sequence="s"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_description_gives_back_its_model(model, path):
    archive.write(path, {"model": describe(model)[0]})
    back = model_of(archive.read(path)["model"], None)
    assert repr(back) == repr(model) and repr(describe(back)) == repr(describe(model))


def test_labels_of_every_kind_come_back(path):
    stamp = pd.Timestamp("2024-03-31 12:00", tz="Europe/Paris")
    labels = ["é", True, 2**70, -np.inf, b"\0", (1, "a"), {1: None, "$": 2}, Decimal("1.10"), stamp, stamp - stamp]
    labels += [datetime.date(2024, 1, 2), datetime.time(3, 4), pd.Period("2024Q1"), pd.Interval(0.5, 1.5, "left")]
    archive.write(path, {"labels": labels})
    assert repr(archive.read(path)["labels"]) == repr(labels)


@pytest.mark.quick
def test_only_plain_formulas_are_taken_from_a_file():
    plain = ["x * C(g, Treatment('O\"B')) + np.log1p(`a b`)", "I(type[:, 0] > np.pi) + {x**2} + C(g, contr.sum)", "1"]
    assert all(map(is_safe, [*plain, "bs(x, knots=[1, 2]) + poly(Q('a b'), 2) + np.where((x > 0) & ~b, x, -1)"]))
    calls = ["__import__('os')", "np.load('f')", "I(x.to_csv('f'))", "I([v for v in x])", "I((lambda: 1)())"]
    calls += ["I(x[print])", "hashed(x, 2, hash_func=print)", "scale(x, '\"')", "Q(print('a')) ~ x", "I(f'{x}')"]
    assert not any(map(is_safe, [*calls, "I(np.add.reduce(x))"]))
    # Python would read this name as `eval`, but a formula takes it for a column.
    with pytest.raises(jx.DataError, match="There is no column"):
        jx.fit_mle(jx.Normal(jx.Linear("C(x, \N{FULLWIDTH LATIN SMALL LETTER E}val)"), y="y"), {"x": [1], "y": [1]})


def test_a_formula_with_code_is_run_only_if_the_model_is_passed(path):
    marker = path.with_name("ran")
    terms = f"I(x.to_csv('{marker}'))"
    with pytest.raises(jx.ModelError, match="not run from a file"):
        jx.load(rewritten(path, lambda file: file["model"]["with"]["rate"]["with"].update(terms=terms)))
    with pytest.raises(jx.ModelError, match="'load', which this jaxest lacks"):
        jx.load(rewritten(path, lambda file: file["model"].update(call="load")))
    assert not marker.exists()
    model = jx.Poisson(jx.Linear(FORMULA.replace("center(x)", "I(x.clip(0))")), y="claims")
    fit = jx.fit_mle(model, DATA, counts="n")
    assert_allclose(reloaded(fit, path, model=model).predict(DATA[1:3]), fit.predict(DATA[1:3]), rtol=1e-12)


@pytest.mark.quick
def test_damaged_foreign_and_newer_files_are_refused(path):
    whole, members = (OLD / "counts.npz").read_bytes(), dict(np.load(OLD / "counts.npz"))
    for damaged in (b"", b"text", whole[:-30], whole[:200] + bytes(20) + whole[220:], pickle.dumps({})):
        path.write_bytes(damaged)
        with pytest.raises(jx.ModelError, match="damaged"):
            jx.load(path)
    others = {
        "not a saved": {"x": np.ones(2)},
        "version 2.*Upgrade": members | {"jaxest_format_version": 2},
        "checksum": members | {"array_0": members["array_0"] + 1},
        "damaged": members | {"array_0": np.array([print])},
    }
    for message, arrays in others.items():
        np.savez(path.with_suffix(".npz"), **arrays)
        with pytest.raises(jx.ModelError, match=message):
            jx.load(path.with_suffix(".npz"))
    with pytest.raises(jx.ModelError, match="damaged"):
        jx.load(rewritten(path, lambda file: file.pop("learnt")))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    shutil.copy(OLD / "counts.npz", path)
    with pytest.raises(jx.ModelError, match="cannot be saved"):
        archive.write(path, {"levels": list(enum.Enum("Colour", "red green"))})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted("normal").save(path)
    assert path.read_bytes() == (OLD / "counts.npz").read_bytes() and os.listdir(path.parent) == ["result"]


def scaled_wait(p, row):
    return jnp.log(p["rate"]) - p["rate"] * row["u"] * SCALE


def test_a_custom_fit_pickles_unless_its_function_has_changed(monkeypatch):
    fit = fitted("custom")
    for twin in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert twin.summary() == fit.summary()
        assert_array_equal(twin.sample(3, seed=0), fit.sample(3, seed=0))
    pickled = pickle.dumps(jx.log_likelihood(jx.Model(scaled_wait, {"rate": jx.positive()}), DATA).args[0])
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    with pytest.raises(jx.ModelError, match="no longer computes"):
        pickle.loads(pickled)


def test_a_closure_comes_back_from_a_worker():
    from joblib.externals.loky import ProcessPoolExecutor

    def in_worker(shift):
        shifts = jnp.full(2, shift)
        model = jx.Model(lambda p, u: jnp.log(p["rate"]) - p["rate"] * (u + shifts[0]), {"rate": jx.positive()})
        return jx.fit_mle(model, [1.0, 2.0, 3.0])

    with ProcessPoolExecutor(1) as pool:
        fit = pool.submit(in_worker, 2.0).result()
    assert_allclose(fit.log_prob([2.0]), np.log(0.25) - 1, rtol=1e-6)


def test_awkward_names_in_a_formula(path, rng):
    data = {"m²": rng.normal(size=30), "âge moyen": rng.normal(size=30), "y": rng.normal(size=30)}
    fit = jx.fit_mle(jx.Normal(jx.Linear("center(`m²`) + `âge moyen`"), y="y"), data)
    new = {name: column[:3] for name, column in data.items()}
    assert_allclose(reloaded(fit, path).predict(new), fit.predict(data)[:3])
