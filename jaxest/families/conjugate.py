"""Conjugate priors, as statistics that are added to the data's. The usual M step then gives the posterior's mode."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp

from jaxest.numerics.trees import Array, Params


class PseudoData(NamedTuple):
    """What a prior on these `slots` is worth."""

    slots: tuple[str, ...]
    statistics: Array  # (statistics,), or with a leading axis of components
    counts: slice | Array | None = None  # the totals that must be positive, or else the mode is on an edge
    narrowing: Array | None = None  # further rows that count only in the divisor of the last slot, a width

    def mode(self, estimates: Params, statistics: Array) -> Params:
        """From the M step's `estimates` for the data's `statistics` plus these."""
        mode = {slot: estimates[slot] for slot in self.slots}
        if self.narrowing is not None:
            sizes = (statistics + self.statistics)[..., 0]
            mode[self.slots[-1]] = (mode[self.slots[-1]].T * jnp.sqrt(sizes / (sizes + self.narrowing))).T
        return mode


@runtime_checkable
class HasConjugate(Protocol):
    """A family that is linear in its statistics, and knows priors that are too."""

    def pseudo_data(self, priors: Mapping[str, Any], joint: Any, origins: Array) -> PseudoData | None:
        """None unless one of the slots' `priors`, or the `joint` one, is conjugate."""


def stacked(*statistics: Array) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*statistics), axis=-1)
