"""The exceptions and the warning that jaxest raises."""

import inspect
from collections.abc import Sequence

import numpy as np


class DataError(ValueError):
    """The data cannot be fitted. The message names the rows or columns."""


class ModelError(ValueError):
    """The model, or the way it was called, is wrong. The message names the slot or shape."""


class FitWarning(UserWarning):
    """A fit left rows out, or ended without a regular maximum. The message says which, and what to do."""


def outside_the_package() -> int:
    """The `stacklevel` that points the caller's warning at the user's own line."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("jaxest."):
        frame, level = frame.f_back, level + 1
    return level


def listing(items: Sequence[object] | np.ndarray, most: int = 8) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def name_rows(mask: np.ndarray) -> str:
    """The positions, counted from 0, at which `mask` is set."""
    rows = np.flatnonzero(mask)
    return f"row{'s' * (len(rows) > 1)} {listing(rows)}"


def shown(values: np.ndarray) -> str:
    return np.array2string(np.asarray(values, float), threshold=12, formatter={"all": "{:g}".format})


def whole_number(value: object, name: str, least: int) -> int:
    """`value` as an int, or a `ModelError` that names it."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(value)
