"""What a whole process costs: a first small fit beside scikit-learn's, and the memory and time of large ones."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

SMALL = """
import time
import numpy as np
rng = np.random.default_rng(0)
x = rng.normal(size=(300, 2)) + 3 * rng.integers(3, size=(300, 1))
y = rng.random(300) < 0.5
{define_fit}
fit()
"""
AGAIN = "started = time.perf_counter(); fit(); print(time.perf_counter() - started)"
SMALL_FITS = {
    "Mixture of 300 x 2, k = 3, 32 restarts": {
        "jaxest": "import jaxest as jx; "
        "fit = lambda: jx.fit_mle(jx.Mixture(jx.MultivariateNormal(), 3), x, restarts=32)",
        "scikit-learn": "from sklearn.mixture import GaussianMixture as G; "
        "fit = lambda: G(3, n_init=32, tol=1e-8).fit(x)",
    },
    "Logistic regression of 300 x 2, with errors": {
        "jaxest": "import jaxest as jx; fit = lambda: jx.fit_mle(jx.Bernoulli(jx.Linear(['x'])), dict(x=x, y=y)).se",
        "statsmodels": "import statsmodels.api as sm; fit = lambda: sm.Logit(y, sm.add_constant(x)).fit(disp=0).bse",
    },
}
IMPORT = "import time, jax; started = time.perf_counter(); import jaxest; print(time.perf_counter() - started)"
LARGE = """
import resource, sys, time
import numpy as np
import jaxest as jx
sys.path.insert(0, {scripts!r})
from fit_simulated import random_mixture
model, truth = jx.Mixture(jx.MultivariateNormal(), {size}), random_mixture({size}, {size}, np.random.default_rng(0))
x = lazy = jx.simulate(model, truth, {rows}, seed=0, lazy=True)
if {is_stored}:  # a piece at a time, so that making the data sets no peak of its own
    x = np.empty((len(lazy), {size}))
    for start in range(0, len(x), 100_000):
        x[start : start + 100_000] = lazy[start : start + 100_000]
started = time.perf_counter()
status = jx.fit_mle(model, x, restarts={restarts}).status
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - started, peak / 1e9, status)
"""
SCRIPTS = str(Path(__file__).parents[1] / "scripts")


def run(code: str) -> tuple[float, str]:
    started = time.perf_counter()
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started, printed


def large_fit(rows: int, restarts: int, is_stored: bool, size: int = 8) -> tuple[float, str]:
    """Seconds, compiling included, and a description. There are `size` columns and components."""
    code = LARGE.format(scripts=SCRIPTS, rows=rows, restarts=restarts, is_stored=is_stored, size=size)
    seconds, peak, status = run(code)[1].split()
    return float(seconds), f"peak {float(peak):.2f} GB, {float(seconds):.1f} s, {status}"


def first_fit() -> None:
    print(f"import jaxest adds {min(float(run(IMPORT)[1]) for _ in range(3)):.2f} s to import jax (target 0.3 s)")
    for job, sides in SMALL_FITS.items():
        print(f"{job}; the target is 2.5 times the peer's new process")
        for name, define_fit in sides.items():
            code = SMALL.format(define_fit=define_fit)
            cold, warm = min(run(code)[0] for _ in range(3)), float(run(code + AGAIN)[1])
            print(f"  {name}: {cold:.2f} s for a new process, {1e3 * warm:.1f} ms for a second fit")


def in_memory(rows: int) -> None:
    size = rows * 8 * 8e-9
    print(f"{rows:,} x 8 in memory ({size:.2f} GB), k = 8; the target is a peak under {1.5 * size + 1:.2f} GB")
    for restarts in (8, 64):
        print(f"  {restarts} restarts: {large_fit(rows, restarts, True)[1]}", flush=True)


def lazily(most: int, size: int) -> None:
    print(f"Lazy rows x {size}, k = {size}, 32 restarts; the targets are a peak under 2 GB, and a steady cost a row")
    before = None
    for rows in (most // 100, most // 10, most * 3 // 10, most):
        seconds, text = large_fit(rows, 32, False, size)
        added = f"; {1e6 * (seconds - before[1]) / (rows - before[0]):.2f} s for each added million" if before else ""
        print(f"  {rows:,} rows: {text}{added}", flush=True)
        before = rows, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000, help="held in memory")
    parser.add_argument("--lazy-rows", type=int, default=100_000_000, help="the most that are drawn as they are read")
    parser.add_argument("--lazy-size", type=int, default=2, help="their columns, and their components")
    parser.add_argument("--only", choices=["first", "memory", "lazy"], help="one part alone")
    args = parser.parse_args()
    parts = {
        "first": first_fit,
        "memory": lambda: in_memory(args.rows),
        "lazy": lambda: lazily(args.lazy_rows, args.lazy_size),
    }
    for name in [args.only] if args.only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
