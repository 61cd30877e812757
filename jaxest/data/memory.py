"""Refusing, before it starts, work that this machine's memory cannot hold."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from jaxest.errors import ModelError

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def machine_memory() -> float:
    """In bytes. Infinite where the system does not say."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def gigabytes(numbers: float) -> str:
    """The size of this many float64 numbers."""
    size = 8e-9 * numbers
    return f"{size:,.0f} GB" if size >= 10 else f"{size:.2g} GB"


def require_memory(numbers: float, subject: str, remedy: str, error: type[ValueError] = ModelError) -> None:
    if 8 * numbers > machine_memory():
        raise error(
            f"{subject} would need about {gigabytes(numbers)} of memory, and this machine has "
            f"{gigabytes(machine_memory() / 8)}. {remedy}"
        )
