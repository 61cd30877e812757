"""64-bit arithmetic, and how functions are compiled."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError

EPS = float(np.finfo(np.float64).eps)
# For the CPU. Before JAX 0.11 the older emitters are still there, and take half the time.
QUICK_TO_COMPILE: dict[str, Any] = {
    "xla_cpu_parallel_codegen_split_count": 4,
    "xla_llvm_disable_expensive_passes": True,
}
QUICK_TO_COMPILE |= {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def enable_x64() -> None:
    """Turn on JAX's 64-bit mode, unless the user has chosen through the environment."""
    if "JAX_ENABLE_X64" not in os.environ:
        jax.config.update("jax_enable_x64", True)


def require_x64() -> None:
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise ModelError(
            "JAX's 64-bit mode is off, so data and sums would be rounded to about 7 digits. Unset "
            "JAX_ENABLE_X64 or set it to 1, or call jax.config.update('jax_enable_x64', True). To leave it off, fit "
            "with dtype='float32'."
        )


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with matrix products at full precision on every device."""

    @functools.wraps(function)
    def exact(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return jax.jit(exact, **options)


def host_jit(function: Callable[..., Any], level: int = 0, **options: Any) -> Callable[..., Any]:
    """`jit`, for a function that the host calls. For small arguments it is optimised only to this `level` of 3.

    On small work, optimising takes hundreds of times as long as it saves in a call. Only shapes decide, so the same
    call always gives the same digits.
    """
    hurried = QUICK_TO_COMPILE | {"xla_backend_optimization_level": level}
    thorough, quick = jit(function, **options), jit(function, compiler_options=hurried, **options)

    @functools.wraps(function)
    def by_size(*args: Any) -> Any:
        return (quick if is_small(*args) else thorough)(*args)

    return by_size


def is_small(*args: Any) -> bool:
    """Whether some say that they are, and none that they are not."""
    return {getattr(arg, "is_small", None) for arg in args} - {None} == {True}


def callback(function: Callable[..., Any], shapes: Any, *args: Any) -> Any:
    """`jax.pure_callback`. Its thread has the process's own mode, so if that is 32-bit the numbers travel as bytes."""
    if jax.enable_x64.get_global():
        return jax.pure_callback(function, shapes, *args, vmap_method="sequential")
    forms = jax.tree.map(jax.typeof, args)

    def on_bytes(*given: Any) -> Any:
        with jax.enable_x64(True):
            results = function(*jax.tree.map(lambda a, form: np.asarray(a).view(form.dtype)[..., 0], given, forms))
        return jax.tree.map(lambda a: np.ascontiguousarray(a)[..., None].view(np.uint8), results)

    def to_bytes(a: Any) -> Any:
        return (a.astype(np.uint8) if a.dtype == bool else a)[..., None].view(np.uint8)

    args = jax.tree.map(lambda a: to_bytes(jnp.asarray(a)), args)
    in_bytes = jax.eval_shape(lambda results: jax.tree.map(to_bytes, results), shapes)
    results = jax.pure_callback(on_bytes, in_bytes, *args, vmap_method="sequential")
    return jax.tree.map(lambda a, form: a.view(form.dtype)[..., 0], results, shapes)
