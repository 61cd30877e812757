"""A checkpoint on disk: a line that names the format and its version, a line with a checksum, and packed contents."""

import hashlib
import os
from pathlib import Path
from typing import Any

from jaxest.errors import ModelError
from jaxest.numerics.packing import pack, unpack

MAGIC = b"jaxest checkpoint "
VERSION = 1
REMEDY = "It has been left as it is. Give another path, or delete the file to start again."


def usable_path(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ModelError(f"`checkpoint` must be the path of a file, but is {given!r}.")
    path = Path(given).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise ModelError(f"`checkpoint` must be the path of a file, but {path} is a folder or a device.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ModelError(f"The checkpoint's folder, {path.parent}, does not exist or cannot be written to.")
    return path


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
    contents, temporary = pack(state), path.with_name(f".{path.name}.partial")
    try:
        with temporary.open("wb") as file:
            file.writelines([MAGIC + b"%d\n" % VERSION, _checksum(contents), contents])
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _checksum(contents: bytes) -> bytes:
    return hashlib.sha256(contents).hexdigest().encode() + b"\n"
