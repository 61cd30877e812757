"""Python values as JSON and arrays. What JSON has no form for is an object with the keys "$" and "value"."""

import datetime
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from jaxest.errors import ModelError

TAG = "$"


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Arrays of numbers are added to `arrays`, and referred to by name."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, Mapping) and all(type(key) is str and key != TAG for key in value):
        return {key: encode(item, arrays) for key, item in value.items()}
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        if (array := np.asarray(value)).dtype.kind not in "biuf":
            return encode(array.tolist(), arrays)
        arrays[name := f"array_{len(arrays)}"] = array
        return {TAG: "array", "value": name}
    for tag, (kind, parts_of, _) in _kinds().items():
        if isinstance(value, kind):
            return {TAG: tag, "value": encode(parts_of(value), arrays)}
    raise ModelError(
        f"{value!r}, a {type(value).__name__}, cannot be saved. Labels and column names may be text, numbers, dates, "
        "times, intervals or tuples of these. Convert them, or pickle the result."
    )


def decoder(arrays: Mapping[str, np.ndarray]) -> Callable[[dict[str, Any]], Any]:
    """An `object_hook` for `json.loads`."""
    builders = {tag: build for tag, (_, _, build) in _kinds().items()} | {"array": arrays.__getitem__}
    return lambda item: builders[item[TAG]](item["value"]) if TAG in item else item


def _kinds() -> dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]]:
    """By tag: the types, how to take one apart, and how to put it together. Subclasses come before their bases."""
    import pandas as pd

    def timestamp_parts(value: Any) -> list[Any]:
        stamp = pd.Timestamp(value)
        return [stamp.isoformat(), getattr(stamp.tz, "key", None) or getattr(stamp.tz, "zone", None)]

    def timestamp(parts: list[Any]) -> Any:
        return pd.Timestamp(parts[0]).tz_convert(parts[1]) if parts[1] else pd.Timestamp(parts[0])

    return {
        "float": (float, repr, float),
        "tuple": (tuple, list, tuple),
        "dict": (Mapping, lambda value: [list(pair) for pair in value.items()], dict),
        "bytes": (bytes, bytes.hex, bytes.fromhex),
        "decimal": (Decimal, str, Decimal),
        "fraction": (Fraction, str, Fraction),
        "timestamp": ((datetime.datetime, np.datetime64), timestamp_parts, timestamp),
        "timedelta": ((datetime.timedelta, np.timedelta64), lambda value: str(pd.Timedelta(value)), pd.Timedelta),
        "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
        "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
        "period": (pd.Period, lambda p: [p.ordinal, p.freqstr], lambda p: pd.Period(ordinal=p[0], freq=p[1])),
        "interval": (pd.Interval, lambda i: [i.left, i.right, i.closed], lambda parts: pd.Interval(*parts)),
    }
