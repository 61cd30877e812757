"""One device, three devices and two processes give one answer."""

import pickle
import socket
import subprocess
import sys

import device_cases as cases
import jax
import numpy as np
import pytest

import jaxest as jx


def run_together(folder, *commands):
    """What each process found."""
    paths = [folder / str(i) for i in range(len(commands))]
    processes = [subprocess.Popen([sys.executable, cases.__file__, path, *more]) for path, more in zip(paths, commands)]  # noqa: B905
    try:
        assert [process.wait(200) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads(path.read_bytes()) for path in paths]


def assert_same(found, expected):
    assert found[1:] == expected[1:]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-8), found[0], expected[0])


@pytest.fixture(scope="module")
def on_one():
    normal = cases.results(jx.fit_mle(jx.Normal(), cases.x))
    return {"regression": cases.regression(), "mixture": cases.mixture(), "streamed": normal, "small": normal}


def test_three_devices_agree_with_one(on_one, tmp_path):
    (found,) = run_together(tmp_path, [])
    # Two rows on three devices, in a model with a loop of its own.
    assert found.pop("scan") == pytest.approx((2.5, 0.5**0.5, 3))
    np.testing.assert_allclose(1 / found["many"], np.arange(1.5, 41, 2))
    assert found["posterior"] == pytest.approx(7 / 3)
    for name in ("regression", "mixture", "streamed"):
        assert_same(found[name], on_one[name])


def test_two_processes_with_their_own_rows_agree_with_one(on_one, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    first, second = run_together(tmp_path, [port, "0"], [port, "1"])
    np.testing.assert_equal(first, second)
    assert f"-1 in row {cases.N - 1}" in first["bad row"]
    assert first["no rows"].startswith("In process 1: The data are empty")
    for name in ("regression", "mixture", "small"):
        assert_same(first[name], on_one[name])


@pytest.mark.quick
@pytest.mark.parametrize("devices", [0, 10**6, True, "gpu", [], [0], 1.0])
def test_bad_devices_are_refused(devices):
    with pytest.raises(jx.ModelError, match="`devices`"):
        jx.fit_mle(jx.Normal(), [1.0, 2.0], devices=devices)
