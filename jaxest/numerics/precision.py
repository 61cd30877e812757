"""64-bit arithmetic."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxest.errors import ModelError

EPS = float(np.finfo(np.float64).eps)


def enable_x64() -> None:
    """Turn on JAX's 64-bit mode, unless the user has chosen through the environment."""
    if "JAX_ENABLE_X64" not in os.environ:
        jax.config.update("jax_enable_x64", True)


def require_x64() -> None:
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise ModelError(
            "JAX's 64-bit mode is off, so data and sums would be rounded to about 7 digits. Unset "
            "JAX_ENABLE_X64 or set it to 1, or call jax.config.update('jax_enable_x64', True)."
        )


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with matrix products at full precision on every device."""

    @functools.wraps(function)
    def exact(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return jax.jit(exact, **options)
