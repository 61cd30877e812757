"""What a whole process costs: a first small fit beside scikit-learn's, and the peak memory of a large one."""

import subprocess
import sys
import time

SMALL = """
import time
import numpy as np
rng = np.random.default_rng(0)
x = rng.normal(size=(300, 2)) + 3 * rng.integers(3, size=(300, 1))
{define_fit}
fit()
"""
AGAIN = "started = time.perf_counter(); fit(); print(time.perf_counter() - started)"
SMALL_FITS = {
    "jaxest": "import jaxest as jx\nfit = lambda: jx.fit_mle(jx.Mixture(jx.MultivariateNormal(), 3), x, restarts=32)",
    "scikit-learn": "from sklearn.mixture import GaussianMixture as G\nfit = lambda: G(3, n_init=32, tol=1e-8).fit(x)",
}
LARGE = """
import resource
import numpy as np
import jaxest as jx
rng = np.random.default_rng(0)
x = rng.normal(size=(10_000_000, 8))
for part in np.split(x, 8):
    part += 2 * rng.normal(size=8)
jx.fit_mle(jx.Mixture(jx.MultivariateNormal(), 8), x, restarts={restarts})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
"""


def run(code: str) -> tuple[float, str]:
    started = time.perf_counter()
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started, printed


def main() -> None:
    print("300 x 2, k = 3, 32 restarts")
    for name, define_fit in SMALL_FITS.items():
        code = SMALL.format(define_fit=define_fit)
        cold, warm = min(run(code)[0] for _ in range(3)), float(run(code + AGAIN)[1])
        print(f"  {name}: {cold:.1f} s for a new process, {1e3 * warm:.0f} ms for a second fit")
    print("10,000,000 x 8 (0.64 GB), k = 8")
    for restarts in (8, 64):
        print(f"  {restarts} restarts: peak {float(run(LARGE.format(restarts=restarts))[1]):.2f} GB")


if __name__ == "__main__":
    main()
