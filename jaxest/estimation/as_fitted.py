"""Calls that take a fit, and go on as it was made."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def as_fitted(function: Function) -> Function:
    """On the fit's devices and, if it was given dtype="float32", whether or not 64-bit mode is on."""

    @functools.wraps(function)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        problem = next((given._problem for given in (*args, *kwargs.values()) if hasattr(given, "_problem")), None)
        with problem.place.in_use() if problem else nullcontext():
            return function(*args, **kwargs)

    return cast(Function, scoped)
