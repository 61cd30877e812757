"""Compiled calls on several cores. XLA runs a loop mostly on one, and lets go of the interpreter while it does."""

import contextvars
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

MOST_THREADS = 8


def _as_here(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with the settings of this thread in whichever one calls it."""
    context, errors, device = contextvars.copy_context(), np.geterr(), jax.config.jax_default_device  # type: ignore[attr-defined]

    def call(*args: Any) -> Any:
        with jax.enable_x64(True), jax.default_device(device), np.errstate(**errors):
            return function(*args)

    return lambda *args: context.copy().run(call, *args)


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """The results in order, with only a few items in hand at a time."""
    n_threads, pending, call = min(os.cpu_count() or 1, MOST_THREADS), [], _as_here(function)
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            pending.append(pool.submit(call, item))
            if len(pending) > n_threads:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)
