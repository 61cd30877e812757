"""A checkpoint on disk: a line that names the format and its version, a line with a checksum, and packed contents."""

import hashlib
from pathlib import Path
from typing import Any

from jaxest.data.files import replacing, writable_path
from jaxest.errors import ModelError
from jaxest.numerics.packing import pack, unpack

MAGIC = b"jaxest checkpoint "
VERSION = 1
REMEDY = "It has been left as it is. Give another path, or delete the file to start again."


def usable_path(given: Any) -> Path:
    return writable_path(given, "checkpoint")


def read(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        first = file.readline(64)
        if not (first.startswith(MAGIC) and (version := first.removeprefix(MAGIC).strip()).isdigit()):
            raise ModelError(f"{path} is not a jaxest checkpoint. {REMEDY}")
        if int(version) > VERSION:
            raise ModelError(
                f"The checkpoint {path} has format version {int(version)}, but this jaxest reads up to version "
                f"{VERSION}. Upgrade jaxest to go on from it."
            )
        checksum, contents = file.readline(65), file.read()
    if checksum != _checksum(contents) or int(version) < 1:
        raise ModelError(f"The checkpoint {path} is damaged. {REMEDY}")
    return dict(unpack(contents))


def write(path: Path, state: dict[str, Any]) -> None:
    """The temporary file has one name, so that what a kill leaves behind is taken over by the next write."""
    contents = pack(state)
    with replacing(path, "partial") as file:
        file.writelines([MAGIC + b"%d\n" % VERSION, _checksum(contents), contents])


def _checksum(contents: bytes) -> bytes:
    return hashlib.sha256(contents).hexdigest().encode() + b"\n"
