"""Independent items that all have sufficient statistics.

After the row's own 1, each item has a block of its family's statistics, which is 0 where the answer
is missing. So each item keeps its own count, and a missing answer is a factor of 1.
"""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import rows_last
from jaxest.families.binomial import Binomial
from jaxest.families.categorical import Counted
from jaxest.families.conjugate import HasConjugate, PseudoData
from jaxest.families.independent_groups import Group, alike, qualified
from jaxest.families.independent_items import Items
from jaxest.families.summed import Settle, SummedFamily
from jaxest.numerics.trees import Array, Params, take

NEGLIGIBLE = 1e-12  # a share of a component's rows
STRAY_RATE = 0.05  # of the rate at which all the rows answer


class SummedItems(Items, SummedFamily):
    @property
    def has_origin(self) -> bool:
        return any(group.family.has_origin for group in self.groups)

    def origin_of(self, params: Params) -> Array:
        origins = [g.family.origin_of(g.stacked(params)) if g.family.has_origin else g.center for g in self.groups]
        return jnp.concatenate([origin.ravel() for origin in origins])

    def n_statistics(self, d: int) -> int:
        return 1 + sum(len(group.names) * _block_length(group) for group in self.groups)

    def statistics(self, rows: Params, origin: Array) -> Array:
        def of_item(family: SummedFamily, answers: Params, origin: Array) -> Array:
            return family.statistics(answers, origin)[_first_kept(family) :]

        n, rows = rows["y"].shape[-1], rows_last(rows)
        blocks = [group.over_answers(of_item, rows, own).reshape(-1, n) for group, own in self._with(origin)]
        return jnp.concatenate([jnp.ones((1, n)), *blocks])

    def natural(self, params: Params, origin: Array) -> Array:
        def of_item(family: SummedFamily, slots: Params, origin: Array) -> Array:
            return family.natural(slots, origin)[_first_kept(family) :]

        blocks = [jax.vmap(of_item)(g.family, g.stacked(params), own).ravel() for g, own in self._with(origin)]
        return jnp.concatenate([jnp.zeros(1), *blocks])

    def log_base(self, rows: Params) -> Array:
        # XLA would add up even the zeros, once for each start.
        groups = [group for group in self.groups if not isinstance(group.family.log_base(group.stand_in), float)]
        return sum(g.over_answers(lambda f, own: f.log_base(own), rows_last(rows)).sum(axis=0) for g in groups)

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        raise NotImplementedError("Each item is settled by its own count, in `estimate_components`.")

    def estimate_components(self, held: Params, statistics: Array, origins: Array, shared: Collection[str]) -> Params:
        estimates: Params = {}
        start, sizes = 1, statistics[:, 0]
        for group, own_origins in self._with(origins):
            n_items, length = len(group.names), _block_length(group)
            blocks = statistics[:, start : start + n_items * length].reshape(-1, n_items, length)
            start += n_items * length
            for index in alike((group.slots_in(held, i), group.slots_in(shared, i)) for i in range(n_items)):
                at = np.array(index) if len(index) < n_items else slice(None)
                estimates |= _estimates(group.part(index), held, blocks[:, at], sizes, own_origins[:, at], shared)
        return estimates

    def pseudo_data(self, priors: Mapping[str, Any], joint: Any, origins: Array) -> PseudoData | None:
        """The items' priors that are only counts. Those on a width are left to Newton."""
        slots: list[str] = []
        blocks, counts = [jnp.zeros((*origins.shape[:-1], 1))], [np.zeros(1, bool)]
        for group, own_origins in self._with(origins):
            first, length = _first_kept(group.family), _block_length(group)
            for i, name in enumerate(group.names):
                family, own = take(group.family, i), {s: priors[qualified(name, s)] for s in group.slots_in(priors, i)}
                origin = jnp.take(own_origins, i, origins.ndim - 1)
                pseudo = family.pseudo_data(own, None, origin) if own and isinstance(family, HasConjugate) else None
                block, is_count = jnp.zeros((*origins.shape[:-1], length)), np.zeros(first + length, bool)
                if pseudo and pseudo.counts is not None:
                    block, is_count[pseudo.counts] = block + pseudo.statistics[..., first:], True
                    slots += [qualified(name, slot) for slot in pseudo.slots]
                blocks.append(block)
                counts.append(is_count[first:])
        return (
            PseudoData(tuple(slots), jnp.concatenate(blocks, -1), np.flatnonzero(np.hstack(counts))) if slots else None
        )

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        return {
            qualified(name, slot)
            for group in self.groups
            for i, name in enumerate(group.names)
            for slot in group.family.rough_slots(group.slots_in(shared, i))
        }

    def collapsed(self, params: Params) -> Array:
        def of_item(family: SummedFamily, slots: Params) -> Array:
            return jnp.asarray(family.collapsed(slots))

        return jnp.any(jnp.concatenate([jax.vmap(of_item)(g.family, g.stacked(params)) for g in self.groups]))

    def spread(self, params: Params) -> np.ndarray:
        """Of the items that can narrow."""
        return np.diag(np.hstack([np.diag(i.family.spread(i.own(params))) for i in self.narrowing()]))

    def narrowing(self) -> list[Any]:
        """The items whose width is estimated."""
        return [i for i in self.items if i.family.can_collapse([s for s in i.family.slots if s not in i.family.fixed])]

    def _with(self, origins: Array) -> list[tuple[Group, Array]]:
        """Each group with its items' part of the last axis."""
        parts = jnp.split(origins, np.cumsum([group.center.size for group in self.groups])[:-1], axis=-1)
        return [(g, p.reshape(*p.shape[:-1], *g.center.shape)) for g, p in zip(self.groups, parts, strict=True)]


def is_unanswered(item: Any, own_slots: Collection[str], answers: Array, sizes: Array) -> Array:
    """Which components have nothing to estimate an item from, given the slots that each is free to choose.

    A density that can narrow would collapse on the few strays that it takes from the tails of the others.
    """
    if not item.can_collapse(own_slots):
        return answers < NEGLIGIBLE * sizes
    return (answers < item.fewest_rows(1)) & (answers < STRAY_RATE * sizes * answers.sum() / sizes.sum())


def _first_kept(family: SummedFamily) -> int:
    """Tallies of outcomes add up to a count, so theirs would only widen the matrix products."""
    return int(isinstance(family, Counted | Binomial))


def _block_length(group: Group) -> int:
    return group.family.n_statistics(group.center[0].size) - _first_kept(group.family)


def _estimates(group: Group, held: Params, blocks: Array, sizes: Array, origins: Array, shared: Any) -> Params:
    """The group's items have the same slots held and shared. `blocks` is (components, items, features)."""
    tied = group.slots_in(shared, 0)

    def of_item(family: SummedFamily, held: Params, statistics: Array, origins: Array) -> Params:
        if _first_kept(family):
            statistics = jnp.concatenate([statistics.sum(axis=1, keepdims=True), statistics], axis=1)
        # Any estimate suits a component that never answers an item, so it gets that of all the rows.
        skips = is_unanswered(family, set(family.slots) - {*held, *tied}, statistics[:, 0], sizes)
        statistics = jnp.where(skips[:, None], NEGLIGIBLE * statistics.sum(axis=0), statistics)
        return family.estimate_components(held, statistics, origins, tied)

    return group.unstacked(jax.vmap(of_item, (0, 0, 1, 1))(group.family, group.stacked(held), blocks, origins))
