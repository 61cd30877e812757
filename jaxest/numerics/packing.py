"""Lists, dicts, numbers and arrays as bytes: JSON, then the arrays' contents. Reading them runs no code."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import FunctionType, MethodType
from typing import Any

import jax
import numpy as np

ARRAY = "__array__"


def pack(tree: Any) -> bytes:
    """Tuples come back as lists."""
    contents = bytearray()

    def place(value: Any) -> dict[str, Any]:
        array, offset = np.asarray(value), len(contents)
        contents.extend(array.tobytes())
        return {ARRAY: [array.dtype.str, array.shape, offset]}

    return json.dumps(tree, default=place).encode() + b"\n" + contents


def unpack(packed: bytes) -> Any:
    end = packed.index(b"\n")

    def fetch(item: dict[str, Any]) -> Any:
        if ARRAY not in item:
            return item
        dtype, shape, offset = item[ARRAY]
        return np.frombuffer(packed, dtype, math.prod(shape), end + 1 + offset).reshape(shape).copy()[()]

    return json.loads(packed[:end], object_hook=fetch)


def signature(value: Any) -> str:
    """The same in every process for equal contents. A function counts for nothing: sign what it traces to."""
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(part)
    return digest.hexdigest()[:32]


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, list | tuple | Iterator):
        yield b"["
        for item in value:
            yield from _parts(item)
        yield b"]"
    elif isinstance(value, Mapping):
        yield from _parts(sorted(value.items(), key=lambda item: repr(item[0])))
    elif isinstance(value, set | frozenset):
        yield from _parts(sorted(map(repr, value)))
    elif isinstance(value, type | FunctionType | MethodType):
        yield value.__name__.encode() if isinstance(value, type) else b"function"
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield f"{array.dtype}{array.shape}".encode()
        yield repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    elif type(value).__module__.startswith("jaxest.") and is_dataclass(value):
        yield from _parts([type(value), *(getattr(value, field.name) for field in fields(value) if field.compare)])
    elif type(value).__module__.startswith("jaxest.") and hasattr(value, "__dict__"):
        # A name that the class has too is a cached property's, which is there only once it has been used.
        own = {name: v for name, v in vars(value).items() if not hasattr(getattr(type(value), name, 0), "attrname")}
        yield from _parts([type(value), own])
    else:
        yield re.sub(" at 0x[0-9a-f]+", "", f"{value!r},").encode()
