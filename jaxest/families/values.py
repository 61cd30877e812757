"""The numbers that a distribution holds and returns, which may be on the host or under a JAX trace."""

from typing import Any

import jax
import numpy as np

from jaxest.numerics.trees import Array


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def unless_traced(value: Array) -> Array:
    """The value on the host, as a scalar if it has no axes."""
    return value if is_traced(value) else np.array(value)[()]


def short(value: Any) -> str:
    """The value as a model's repr shows it."""
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.size > 6:
        return f"<{' x '.join(map(str, value.shape))}>"
    return " ".join(np.array2string(value, separator=", ", formatter={"all": "{:g}".format}).split())
