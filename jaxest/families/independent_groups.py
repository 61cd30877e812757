"""Like items as one stack, so that a compiled program grows with the kinds of item and not their number."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.families.family import Family
from jaxest.numerics.trees import Array, Params, pytree, static, take


@dataclass(frozen=True)
class Item:
    """One column and its family, on the host."""

    name: Hashable
    column: int  # of a row's "y"
    family: Family
    seen: Dataset  # some of its answers in the training data

    def answered(self, data: Dataset) -> Dataset:
        """The rows that have this answer, as its own family reads them."""
        y = data.columns["y"][:, self.column]
        known = {key: data.columns[qualified(self.name, key)] for key in self.family.columns}
        return Dataset({"y": y, **known}, data.counts).keep(~np.isnan(y))

    def answered_or_seen(self, data: Dataset) -> Dataset:
        """A sample can miss a rare item."""
        return own if len(own := self.answered(data)) else self.seen

    def own(self, values: Any) -> Params:
        """Those of the named values that are for this item's slots."""
        return {slot: values[name] for slot in self.family.slots if (name := qualified(self.name, slot)) in values}

    def among(self, names: Iterable[str]) -> list[str]:
        return list(self.own(dict.fromkeys(names)))


@pytree
class Group:
    """Every array has a leading axis over the items."""

    family: Any
    stand_in: Params  # a real row in place of a missing one, so that derivatives stay finite
    typical: Array  # the features of a missing answer
    center: Array
    names: tuple[str, ...] = static()
    columns: tuple[int, ...] = static()

    @classmethod
    def of(cls, items: Sequence[Item]) -> "Group":
        def leaves(family: Family, seen: Dataset) -> tuple[Any, ...]:
            typical = np.mean(family.features(seen.columns), axis=0)
            return family, take(seen.columns, 0), typical, family.location_and_scale(seen)[0]

        family, stand_in, typical, center = jax.tree.map(
            lambda *each: np.stack(each), *(leaves(item.family, item.seen) for item in items)
        )
        return cls(family, stand_in, typical, center, tuple(str(i.name) for i in items), tuple(i.column for i in items))

    def part(self, index: list[int]) -> "Group":
        if len(index) == len(self.names):
            return self
        names, columns = (tuple(values[i] for i in index) for values in (self.names, self.columns))
        return replace(take(self, np.array(index)), names=names, columns=columns)  # type: ignore[arg-type]

    def slots_in(self, names: Any, position: int) -> tuple[str, ...]:
        return tuple(slot for slot in self.family.slots if qualified(self.names[position], slot) in names)

    def stacked(self, params: Params) -> Params:
        return {s: jnp.stack([params[qualified(name, s)] for name in self.names]) for s in self.slots_in(params, 0)}

    def unstacked(self, slots: Params) -> Params:
        return {qualified(n, s): v for s in slots for n, v in zip(self.names, jnp.unstack(slots[s]), strict=True)}

    def known(self, rows: Params) -> Params:
        """The items' known columns, such as their trials, with the items last."""
        return {
            key: _filled(_arrays(rows).stack([rows[qualified(name, key)] for name in self.names], axis=-1), value)
            for key, value in self.stand_in.items()
            if key != "y"
        }

    def answers(self, rows: Params) -> tuple[Params, Array]:
        """The rows with stand-ins for missing answers, and which answers are real. The items come last."""
        y = rows["y"][..., as_index(self.columns)]
        is_real, own = y == y, {"y": y, **self.known(rows)}
        return {key: _arrays(rows).where(is_real, value, self.stand_in[key]) for key, value in own.items()}, is_real

    def features(self, rows: Params) -> Array:
        answers, is_real = self.answers(rows)
        is_real = is_real.reshape(is_real.shape + (1,) * (self.typical.ndim - 1))
        features = _arrays(rows).where(is_real, self.family.features(answers), self.typical)
        return features.reshape(*rows["y"].shape[:-1], self.typical.size)

    def over_answers(self, function: Callable[..., Array], rows: Params, *stacked: Any) -> Array:
        """`function(family, rows, *stacked)` for each item, along a first axis, and 0 where the answer is missing."""

        def of_item(family: Any, answers: Params, is_real: Array, *own: Any) -> Array:
            return jnp.where(is_real, function(family, answers, *own), 0.0)

        return jax.vmap(of_item, (0, -1, -1, *[0] * len(stacked)))(self.family, *self.answers(rows), *stacked)


@pytree
class ItemPriors:
    """The joint priors of some items, as one."""

    priors: list[Any]
    names: tuple[str, ...] = static()

    @property
    def slots(self) -> tuple[str, ...]:
        return tuple(qualified(name, s) for name, p in zip(self.names, self.priors, strict=True) for s in p.slots)

    def check_shapes(self, shapes: dict[str, tuple[int, ...]]) -> None:
        for prior, own in self._each(shapes):
            prior.check_shapes(own)

    def log_joint(self, public: Params) -> Array:
        return sum(prior.log_joint(own) for prior, own in self._each(public))

    def _each(self, values: Params) -> list[tuple[Any, Params]]:
        pairs = zip(self.names, self.priors, strict=True)
        return [(prior, {slot: values[qualified(name, slot)] for slot in prior.slots}) for name, prior in pairs]


def qualified(name: Hashable, slot: str) -> str:
    return f"{name}.{slot}"


def alike(keys: Iterable[Hashable]) -> list[list[int]]:
    """The positions of equal keys."""
    positions: dict[Hashable, list[int]] = {}
    for i, key in enumerate(keys):
        positions.setdefault(key, []).append(i)
    return list(positions.values())


def grouped(items: Sequence[Item]) -> list[Group]:
    def form(item: Item) -> Hashable:
        if item.family.has_moving_support:  # its features may depend on the range of its column
            return item.column
        leaves, structure = jax.tree.flatten(item.family)
        return structure, tuple(map(np.shape, leaves)), tuple(item.family.columns)

    return [Group.of([items[i] for i in index]) for index in alike(map(form, items))]


def as_index(positions: Sequence[int]) -> slice | np.ndarray:
    """A slice if there is one, since a gather is slower."""
    is_run = np.array_equal(positions, positions[0] + np.arange(len(positions)))
    return slice(positions[0], positions[-1] + 1) if is_run else np.array(positions)


def _filled(values: Array, stand_in: Array) -> Array:
    return _arrays(values).where(values == values, values, stand_in)


def _arrays(tree: Any) -> Any:
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)) else np
