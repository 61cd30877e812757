"""The .npz file: a format version, JSON, the arrays that it refers to, and a checksum of them all."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxest.data.files import replacing, writable_path
from jaxest.errors import DataError, ModelError
from jaxest.estimation.saving.values import decoder, encode

VERSION = 1
FORMAT, CONTENTS, CHECKSUM = "jaxest_format_version", "contents", "sha256"


def write(path: Any, contents: dict[str, Any]) -> None:
    target, arrays = writable_path(path, "path"), dict[str, Any]()
    text = json.dumps(encode(contents, arrays), allow_nan=False)
    arrays |= {FORMAT: np.array(VERSION), CONTENTS: np.frombuffer(text.encode(), np.uint8)}
    arrays[CHECKSUM] = _checksum(arrays)
    # Given a name, NumPy would add ".npz" to it. The suffix keeps two writers of one path apart.
    with replacing(target, f"{secrets.token_hex(4)}.partial") as file:
        np.savez_compressed(file, **arrays)


def read(path: Any) -> dict[str, Any]:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"`path` must be the path of a file, but is {path!r}.")
    arrays = _arrays(path)
    if FORMAT not in arrays:
        raise ModelError(f"{path} is not a saved jaxest fit or posterior: it has no format version.")
    with blaming(path):
        if (version := int(arrays[FORMAT])) > VERSION:
            raise ModelError(
                f"{path} has format version {version}, which is newer than this jaxest reads (up to {VERSION}). "
                "Upgrade jaxest to open it."
            )
        if not np.array_equal(arrays.pop(CHECKSUM), _checksum(arrays)):
            raise ValueError("its checksum is wrong")
        return dict(json.loads(arrays[CONTENTS].tobytes(), object_hook=decoder(arrays)))


@contextmanager
def blaming(path: Any) -> Iterator[None]:
    """Around code that takes a file's contents to be as `write` left them."""
    try:
        yield
    except (ModelError, DataError):
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelError(f"{path} is damaged ({type(error).__name__}: {error}). Restore it, or refit.") from error


def _arrays(path: Any) -> dict[str, np.ndarray]:
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        except Exception as error:  # zipfile, zlib and NumPy raise a dozen kinds, by where the bytes are wrong
            raise ModelError(f"{path} is damaged, or is not a saved jaxest fit or posterior ({error}).") from error


def _checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {list(array.shape)}\n".encode())
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
