"""Refusing, before it starts, work that this machine's memory or a device's cannot hold."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from jaxest.data.placement import Placement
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
    _require(numbers, machine_memory(), "this machine", subject, remedy, error)


def require_device_memory(numbers: float, subject: str, remedy: str) -> None:
    """For what each device holds whole."""
    _require(numbers, Placement.current().memory or machine_memory(), "the device", subject, remedy, ModelError)


def _require(numbers: float, limit: float, holder: str, subject: str, remedy: str, error: type[ValueError]) -> None:
    if 8 * numbers > limit:
        needed, held = gigabytes(numbers), gigabytes(limit / 8)
        raise error(f"{subject} would need about {needed} of memory, and {holder} has {held}. {remedy}")
