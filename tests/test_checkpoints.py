"""`checkpoint=`: a fit that is stopped anywhere goes on to the same answer, and another fit's file is refused."""

import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from streaming import on_disk, small_pieces  # noqa: F401

import jaxest as jx
from jaxest.estimation import checkpoint, checkpoint_file, identity
from jaxest.estimation.objective import Objective
from jaxest.solvers import driver, journal

VERSION_1 = Path(__file__).with_name("checkpoint_v1.bin")  # of `fit_mle(waits(), WAITS, **SLOW)`, stopped part-way
WAITS = np.linspace(0.5, 4.5, 200)
SLOW = {"method": optax.sgd(0.1), "tol": 0, "max_iter": 1000}


def waits(power=1.0, **declared):
    def loglik(p, t):
        return jnp.log(p["rate"]) - p["rate"] * t**power

    return jx.Model(loglik, {"rate": jx.positive(**declared)})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.ckpt"


@pytest.fixture
def work(monkeypatch):
    """Counts the steps and passes that are computed."""
    done, run_round, evaluate = Counter(), driver._round, Objective.evaluate

    def counted_round(*args):
        result = run_round(*args)
        done["steps"] += int(result[2])
        return result

    def counted_pass(*args):
        done["passes"] += 1
        return evaluate(*args)

    monkeypatch.setattr(driver, "_round", counted_round)
    monkeypatch.setattr(Objective, "evaluate", counted_pass)
    return done


@pytest.fixture
def versions(monkeypatch, work):
    """Every state that a kill could leave, with the work that had been done by then."""
    seen = []
    monkeypatch.setattr(checkpoint, "SHORTEST_WAIT", 0)
    monkeypatch.setattr(checkpoint, "WORK_PER_WRITE", 0)
    monkeypatch.setattr(checkpoint.Checkpoint, "_save", lambda self, **s: seen.append((self.state | s, work.copy())))
    return seen


def assert_identical(fit, expected):
    assert (fit.loglik, fit.status, fit.n_iter) == (expected.loglik, expected.status, expected.n_iter)
    np.testing.assert_equal(dict(fit.params), dict(expected.params))
    assert fit.history.equals(expected.history)
    assert fit.restarts.equals(expected.restarts)


def clusters():
    rng = np.random.default_rng(0)
    return rng.normal(size=20_000) + 3 * (rng.random(20_000) < 0.3)


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        (jx.Mixture(jx.Normal(), 2), clusters(), {"restarts": 2}),
        (waits(), WAITS, SLOW),
        (waits(), WAITS, {"method": "nelder_mead"}),
    ],
    ids=["samples", "one long climb", "on the host"],
)
def test_a_fit_stopped_anywhere_does_only_the_rest(model, data, options, path, work, versions):
    expected = jx.fit_mle(model, data, checkpoint=path, **options)
    states, total = versions.copy(), work.copy()
    assert len(states) > 8
    for state, done in [*states[: -2 : len(states) // 6], *states[-2:]]:
        checkpoint_file.write(path, state)
        work.clear()
        assert_identical(jx.fit_mle(model, data, checkpoint=path, **options), expected)
        assert work == total - done
    assert not work
    assert_identical(jx.fit_mle(model, data, **options), expected)


def test_a_killed_process_is_resumed(path, work):
    options = SLOW | {"max_iter": 50_000}
    call = "jx.fit_mle(waits(), WAITS, **SLOW | {'max_iter': 50_000}, checkpoint=sys.argv[1])"
    slowed = "driver.ROUND_SECONDS = 0"
    command = [sys.executable, "-c", f"from test_checkpoints import *; {slowed}; {call}", path]
    with subprocess.Popen(command, cwd=Path(__file__).parent) as process:
        try:
            while process.poll() is None and not (path.exists() and checkpoint_file.read(path)["points"][0][1] > 100):
                time.sleep(0.02)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    fit = jx.fit_mle(waits(), WAITS, checkpoint=path, **options)
    assert 0 < work["steps"] < 49_910
    assert_identical(fit, jx.fit_mle(waits(), WAITS, **options))
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("cause", ["another release", "a replay that diverges", "a journal that grew too large"])
def test_without_a_replay_the_search_goes_on_from_the_saved_points(cause, path, work, versions, monkeypatch):
    if cause == "a journal that grew too large":
        monkeypatch.setattr(journal, "LARGEST_JOURNAL", 2000)
    jx.fit_mle(waits(), WAITS, checkpoint=path, **SLOW)
    state, done = next((state, done) for state, done in versions if done["steps"] > 600)
    assert bool(state["journal"]) == (cause != "a journal that grew too large")
    changes = {"another release": {"build": ""}, "a replay that diverges": {"journal": state["journal"][1:]}}
    checkpoint_file.write(path, state | changes.get(cause, {}))
    work.clear()
    fit = jx.fit_mle(waits(), WAITS, checkpoint=path, **SLOW)
    assert (fit.params["rate"], fit.n_iter) == (pytest.approx(0.4), 1000)
    assert work["steps"] <= 1010 - done["steps"]


def test_a_file_of_version_1_is_resumed_or_refused(path, work):
    shutil.copy(VERSION_1, path)
    for model, data in [(waits(), np.r_[WAITS[:-1], 4.5001]), (waits(1.001), WAITS)]:
        with pytest.raises(jx.ModelError, match="other data or another model"):
            jx.fit_mle(model, data, checkpoint=path, **SLOW)
    fit = jx.fit_mle(waits(), WAITS, checkpoint=path, **SLOW)
    assert (fit.params["rate"], fit.n_iter) == (pytest.approx(0.4), 1000)
    assert work["steps"] < 500


def test_another_fits_file_is_refused_and_left_alone(path):
    call = {"model": waits(prior=jx.Gamma(2, 1)), "data": WAITS, "checkpoint": path, **SLOW}
    jx.fit_mle(**call)
    before = path.read_bytes()
    for change, name in [
        ({"data": np.r_[WAITS[:-1], np.nextafter(4.5, 5)]}, "other data"),
        ({"counts": np.r_[2, np.ones(199)]}, "other data"),
        ({"model": waits(1 + 1e-12, prior=jx.Gamma(2, 1))}, "another model"),
        ({"model": waits(prior=jx.Gamma(3, 1))}, "another model"),
        ({"method": optax.sgd(0.03)}, "another `method`"),
        ({"method": "newton"}, "another `method`"),
        ({"seed": 1}, "another `seed`"),
        ({"restarts": 2}, "another `restarts`"),
        ({"init": {"rate": 2.0}}, "another `init`"),
        ({"batch_size": 300}, "another `batch_size`"),
    ]:
        with pytest.raises(jx.DataError if name == "other data" else jx.ModelError, match=name):
            jx.fit_mle(**call | change)
    with pytest.raises(jx.ModelError, match="another estimator"):
        jx.fit_map(**call)
    assert path.read_bytes() == before


def test_fixed_values_and_streamed_cells_tell_fits_apart(on_disk):  # noqa: F811
    def signed(model, data):
        return identity.signatures(jx.estimation.fitting.pose(model, data, None, None, None, use_priors=False))

    rows, changed = clusters()[:3000], clusters()[:3000]
    changed[1777] += 1e-9
    first = signed(jx.Normal(scale=1.0), on_disk(rows))
    assert signed(jx.Normal(scale=1.0), on_disk(rows)) == first
    assert signed(jx.Normal(scale=1.0), on_disk(changed))["data"] != first["data"]
    assert signed(jx.Normal(scale=2.0), on_disk(rows))["model"] != first["model"]


def test_refits_leave_the_checkpoint_alone(path):
    fit = jx.fit_mle(waits(), WAITS, checkpoint=path, **SLOW)
    path.unlink()
    assert fit._problem.on(fit._observations.data).solve().loglik == fit.loglik
    assert not path.exists()


@pytest.mark.quick
def test_bad_files_and_paths_are_refused_before_the_data_are_read(path):
    good = VERSION_1.read_bytes()
    for contents, words in [
        (b"", "not a jaxest checkpoint"),
        (b"x,y\n1,2\n", "not a jaxest checkpoint"),
        (good[:-1], "damaged"),
        (good[:-1] + bytes([good[-1] ^ 1]), "damaged"),
        (good.replace(b"checkpoint 1", b"checkpoint 2"), "version 2.*Upgrade"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(jx.ModelError, match=words):
            jx.fit_mle(jx.Normal(), None, checkpoint=path)
        assert path.read_bytes() == contents
    for given, words in [(path.parent / "no" / "fit", "does not exist"), (path.parent, "a folder"), (True, "path")]:
        with pytest.raises(jx.ModelError, match=words):
            jx.fit_mle(jx.Normal(), None, checkpoint=given)
