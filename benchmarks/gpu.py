"""EM on a GPU: its answers against the CPU's, and its speed beside the card's own matrix rate and any peers."""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from timing import print_versions, timed

import jaxest as jx

# Structure, rows, columns and components.
SHAPES = [("spherical", 2**20, 128, 1024), ("full", 2**20, 32, 256), ("full", 2**20, 64, 64)]
SMALL_SHAPES = [("spherical", 8192, 8, 16), ("full", 8192, 4, 4)]
DTYPES = ("float64", "float32")
# Iterations in a short run and a long one. The difference in time leaves out reading the data and the verdict.
FEW, MANY, MANY_FOR_PEERS = 2, 402, 22


def clusters(n: int, d: int, k: int) -> tuple[np.ndarray, dict]:
    """Overlapping clusters, and a start near them."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(k, d)) * 3 / np.sqrt(d)
    start = {"weights": np.full(k, 1 / k), "loc": means + 0.1, "cov": np.tile(np.eye(d), (k, 1, 1))}
    return means[rng.integers(k, size=n)] + rng.normal(size=(n, d)), start


def matrix_rate(size: int, dtype: str) -> float:
    """In operations a second, at the full precision that jaxest asks for."""
    matrix = jnp.ones((size, size), dtype)
    product = jax.jit(partial(jnp.matmul, precision="highest"))
    return 2 * size**3 / timed(lambda: product(matrix, matrix).block_until_ready(), 5)[0]


def check_answers(device: Any, n: int) -> None:
    x, _ = clusters(n, 4, 3)
    table = {"x": x, "y": np.random.default_rng(1).random(n) < 1 / (1 + np.exp(-x[:, 0]))}
    cases = {
        "mixture": partial(jx.fit_mle, jx.Mixture(jx.MultivariateNormal(), 3), x, restarts=8),
        "logistic regression": partial(jx.fit_mle, jx.Bernoulli(p=jx.Linear(["x"]), y="y"), table),
    }
    for name, fit_on in cases.items():
        expected = fit_on(devices=jax.devices("cpu")[:1]).table()
        for dtype in DTYPES:
            fit = fit_on(devices=[device], dtype=dtype)
            apart = ((fit.table().estimate - expected.estimate) / expected.se).abs().max()
            errors = (fit.table().se / expected.se - 1).abs().max()
            print(f"{name}, {dtype}: {apart:.1e} standard errors from the CPU; errors differ by {errors:.1e}")
            if not (fit.status == "ok" and apart < 0.05 and errors < 1e-3):
                sys.exit("The answers differ from the CPU's.")


def per_iteration(run: Callable[[int], int], most: int = MANY) -> float:
    """`run(iterations)` returns how many it did."""
    (short, few), (long, many) = (timed(partial(run, iterations), 3) for iterations in (FEW, most))
    return (long - short) / (many - few)


def ours(structure: str, x: np.ndarray, start: dict, dtype: str, iterations: int) -> int:
    model = jx.Mixture(jx.MultivariateNormal(structure=structure), len(start["weights"]))
    with warnings.catch_warnings(action="ignore", category=jx.FitWarning):  # it is stopped short
        return jx.fit_mle(model, x, init=start, method="plain_em", tol=0, max_iter=iterations, dtype=dtype).n_iter


def gmmx(structure: str, x: np.ndarray, start: dict, iterations: int) -> int:
    """It takes only float32, and its nearest to a spherical covariance is a diagonal one."""
    from gmmx import EMFitter, GaussianMixtureModelJax

    covs, kind = (start["cov"], "full") if structure == "full" else (np.ones_like(start["loc"]), "diag")
    with jax.enable_x64(False):
        single = (values.astype(np.float32) for values in (start["loc"], covs, start["weights"]))
        model = GaussianMixtureModelJax.from_squeezed(*single, covariance_type=kind)
        return int(EMFitter(max_iter=iterations, tol=0.0).fit(x.astype(np.float32), model).n_iter)


def pomegranate(structure: str, x: np.ndarray, start: dict, iterations: int) -> int:
    """In float32, with a diagonal covariance in place of a spherical one."""
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    where = "cpu" if jax.default_backend() == "cpu" else "cuda"
    d, is_full = x.shape[1], structure == "full"
    spread, kind = (torch.eye(d), "full") if is_full else (torch.ones(d), "diag")
    parts = [Normal(torch.tensor(loc).float(), spread.clone(), kind, check_data=False) for loc in start["loc"]]
    model = GeneralMixtureModel(parts, max_iter=iterations, tol=-np.inf, check_data=False).to(where)
    model.fit(torch.from_numpy(x).float().to(where)).priors.cpu()
    return iterations


def measure(structure: str, n: int, d: int, k: int, rates: dict[str, float]) -> dict:
    x, start = clusters(n, d, k)
    statistics = d + 2 if structure == "spherical" else (d + 1) * (d + 2) // 2
    row = {"shape": f"{structure}, {n:,} x {d}, k = {k:,}"}
    for dtype in DTYPES:
        seconds = per_iteration(partial(ours, structure, x, start, dtype))
        share = 4 * n * k * statistics / seconds / rates[dtype]  # the E and M steps are a product each
        row |= {f"{dtype} ms": f"{1e3 * seconds:.1f}", f"of {dtype} rate": f"{share:.0%}"}
    for peer in (peer for peer in (gmmx, pomegranate) if find_spec(peer.__name__)):
        try:
            seconds = per_iteration(partial(peer, structure, x, start), MANY_FOR_PEERS)
            row[f"{peer.__name__} ms"] = f"{1e3 * seconds:.1f}"
        except (RuntimeError, AssertionError) as error:  # out of memory, or built without CUDA
            print(f"{peer.__name__} failed on {row['shape']}: {str(error).splitlines()[0]}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes, on any device, to show that it runs")
    is_small, device = parser.parse_args().small, jax.devices()[0]
    if device.platform != "gpu" and not is_small:
        sys.exit("There is no GPU: JAX sees only the CPU. Install jaxest[cuda] on a machine with one, or pass --small.")
    print_versions()
    check_answers(device, 8192 if is_small else 2**20)
    rates = {dtype: matrix_rate(512 if is_small else 8192, dtype) for dtype in DTYPES}
    print(f"\n{device.device_kind}:", ", ".join(f"{rate / 1e12:.3g} TFLOP/s in {name}" for name, rate in rates.items()))
    table = pd.DataFrame([measure(*shape, rates) for shape in (SMALL_SHAPES if is_small else SHAPES)])
    print(table.to_string(index=False, na_rep="failed"))
    print("Per iteration. Targets: 25 ms on an H100 for the first, half the matrix rate, and 10x the best peer.")


if __name__ == "__main__":
    main()
