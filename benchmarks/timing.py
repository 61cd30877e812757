"""What the benchmarks share."""

import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax


def timed(call: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The least seconds over some calls, after one that warms up, and the result. Slow calls are repeated less."""
    result, seconds = call(), []
    while len(seconds) < repeats and sum(seconds) < 10:
        started = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def print_versions(*peers: str) -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", *peers))
    print(f"Python {platform.python_version()}, {versions}, on {jax.devices()[0].device_kind}", flush=True)
