"""Writing a file so that it is whole or as it was, whatever happens meanwhile."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from jaxest.errors import ModelError


def writable_path(given: Any, option: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ModelError(f"`{option}` must be the path of a file, but is {given!r}.")
    path = Path(given).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise ModelError(f"`{option}` must be the path of a file, but {path} is a folder or a device.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ModelError(f"The {option}'s folder, {path.parent}, does not exist or cannot be written to.")
    return path


@contextmanager
def replacing(path: Path, suffix: str) -> Iterator[BinaryIO]:
    """A temporary file beside `path`, which takes its place once it is on the disk."""
    temporary = path.with_name(f".{path.name}.{suffix}")
    try:
        with temporary.open("wb") as file:
            if path.exists():  # a private file stays private
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
