"""The manual's examples, the demo, and what happens to a whole process."""

import os
import re
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import jaxest as jx

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text("utf-8"))
]


def python(*args, **environment):
    return subprocess.run(
        [sys.executable, *args], env=os.environ | environment, capture_output=True, text=True, check=True
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the examples that write files
    names = {}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        with pytest.warns(jx.FitWarning) if "# warns" in example else nullcontext():
            exec(example, names)


def test_the_demo():
    flags = ["--rows", "3000", "--dimensions", "2", "--components", "2", "--restarts", "4", "--seed", "1"]
    done = python(ROOT / "scripts" / "fit_simulated.py", *flags)
    assert "Status: ok" in done.stdout and "true fitted" in done.stdout
    assert "/4 starts" in done.stderr


def test_importing_is_light_and_respects_the_environment():
    code = "import sys, jax, jaxest; print(jax.numpy.ones(1).dtype, {'pandas', 'optax', 'tqdm'} & set(sys.modules))"
    assert python("-c", code).stdout.split() == ["float64", "set()"]
    assert python("-c", code, JAX_ENABLE_X64="0").stdout.split()[0] == "float32"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_a_fit_and_leaves_the_process_usable():
    code = """if True:
        import signal, warnings, numpy as np, jaxest as jx
        signal.signal(signal.SIGINT, signal.default_int_handler)
        warnings.simplefilter("ignore")
        x = np.random.default_rng(0).normal(size=100_000)
        fit = lambda n: jx.fit_mle(jx.Mixture(jx.Normal(), 2), x, method="plain_em", tol=0, max_iter=n)
        before = fit(2).loglik
        try:
            signal.signal(signal.SIGALRM, lambda *_: print("running", flush=True))
            signal.alarm(1)
            fit(10**9)
        except KeyboardInterrupt:
            print("stopped", fit(2).loglik == before)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "stopped True\n"
        finally:
            child.kill()
