"""Where a fit's rows lie, and in what precision they are summed: `devices=` and `dtype=`."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxest.errors import ModelError

AXIS = "devices"
SPLIT, SHARED = PartitionSpec(AXIS), PartitionSpec()
UNKNOWN_MEMORY = 2**33  # bytes, of an accelerator that does not say

_IN_USE: ContextVar["Placement | None"] = ContextVar("placement", default=None)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Placement:
    """It is part of a compiled program."""

    devices: tuple[Any, ...] = ()  # none stands for JAX's default
    memory: int = 0  # bytes in one of them, or 0 if they use the host's
    is_narrow: bool = False  # whether arithmetic on rows is float32; for a fit, while it climbs
    everywhere: tuple[Any, ...] = ()  # the devices of all the processes, if several take part

    @classmethod
    def of(cls, devices: Any, dtype: Any) -> "Placement":
        """From the user's options."""
        if devices is None:
            return replace(cls.current(), is_narrow=_is_float32(dtype))
        chosen = _listed(devices)
        own = tuple(device for device in chosen if device.process_index == jax.process_index())
        # A count must mean the same in every process, or one would fit alone while the others wait for it.
        is_for_all = jax.process_count() > 1 and isinstance(devices, str | int | np.integer)
        if is_joint := own != chosen or is_for_all:
            counts = Counter(device.process_index for device in chosen)
            if len(counts) < jax.process_count() or len(set(counts.values())) > 1:
                raise ModelError(
                    f"`devices` must have equally many from each of the {jax.process_count()} processes, as 'all' "
                    "does. For a fit of this process's rows alone, pass jax.local_devices()."
                )
        memory = min(map(_memory, own))
        if is_joint:  # other chunks would round otherwise, and the processes would fall out of step
            memory = int(multihost_utils.process_allgather(np.int32(memory >> 20)).min()) << 20
        return cls(own, memory, _is_float32(dtype), chosen * is_joint)

    @classmethod
    def current(cls) -> "Placement":
        """That of the fit under way."""
        return _IN_USE.get() or _on_default(jax.config.jax_default_device)  # type: ignore[attr-defined]

    @classmethod
    def for_rows(cls) -> "Placement":
        place = cls.current()
        return replace(place, is_narrow=False) if place.is_narrow else place

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around a fit, so that every set of rows that it places goes to these devices."""
        with ExitStack() as stack:
            stack.callback(_IN_USE.reset, _IN_USE.set(self))
            if self.devices:
                stack.enter_context(jax.default_device(self.devices[0]))
            if self.is_narrow:  # whose sums and verdict are float64 even if 64-bit mode is off
                stack.enter_context(jax.enable_x64(True))
            yield

    @property
    def count(self) -> int:
        return max(len(self.devices), 1)

    @property
    def is_joint(self) -> bool:
        """Whether the devices belong to several processes."""
        return bool(self.everywhere) and self.devices == self.everywhere

    @property
    def sharding(self) -> NamedSharding:
        """Of the first axis, in equal stretches."""
        return NamedSharding(Mesh(np.array(self.devices), (AXIS,)), SPLIT)

    @property
    def alone(self) -> "Placement":
        """As one of the devices sees it."""
        return replace(self, devices=())

    def for_lapack(self) -> "Placement":
        """Batched calls from several CPU devices can deadlock; see `numerics.linalg`."""
        return self if self.memory else replace(self, devices=self.devices[:1])

    def put(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self.sharding if self.devices else None)

    def on_each(self, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Callable[..., Any]:
        # The check would double a gradient that is taken inside and then summed, and refuse a user's `scan`.
        mesh = self.sharding.mesh
        return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)

    def __deepcopy__(self, memo: object) -> "Placement":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Whoever unpickles it may not have these devices."""
        return Placement, ((), 0, self.is_narrow)


ONE_CPU = Placement()


@cache
def _on_default(chosen: Any) -> Placement:
    """`chosen` is a device, a platform's name or None."""
    return Placement((), _memory(chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]))


def _memory(device: Any) -> int:
    """The limit, not what is free now, so that every run and every process cuts the same chunks."""
    return 0 if device.platform == "cpu" else int((device.memory_stats() or {}).get("bytes_limit", UNKNOWN_MEMORY))


def _listed(devices: Any) -> tuple[Any, ...]:
    if isinstance(devices, str) and devices == "all":
        return tuple(jax.devices())
    if isinstance(devices, int | np.integer) and not isinstance(devices, bool):
        if not 1 <= devices <= jax.device_count():
            raise ModelError(f"`devices` is {devices}, but must be from 1 to {jax.device_count()}, as many as JAX has.")
        return tuple(jax.devices()[:devices])
    listed = tuple(devices) if isinstance(devices, list | tuple) else (devices,)
    if not listed or not all(isinstance(device, jax.Device) for device in listed):
        raise ModelError(f"`devices` must be 'all', a count or a list from jax.devices(), but is {devices!r}.")
    if len(set(listed)) < len(listed) or len({device.platform for device in listed}) > 1:
        raise ModelError(f"`devices` must be distinct and of one kind, but is {devices!r}.")
    return listed


def _is_float32(dtype: Any) -> bool:
    try:
        name = np.dtype(dtype).name  # None gives float64
    except TypeError:
        name = ""
    if name not in ("float32", "float64"):
        raise ModelError(f"`dtype` must be 'float64' or 'float32', but is {dtype!r}.")
    return name == "float32"
