"""What `Independent` becomes once it has seen a table: the product of its items' densities."""

from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import GLANCE, Dataset
from jaxest.data.response import Response
from jaxest.errors import ModelError
from jaxest.families.binding import refuse_flat_data
from jaxest.families.family import Family
from jaxest.families.independent_groups import Group, Item, ItemPriors, as_index, grouped, qualified
from jaxest.families.labelled import Labelled
from jaxest.models.constraints import Constraint
from jaxest.numerics.trees import Array, Params

WORTH_MERGING = 0.95  # the share of a glance's rows that are distinct


class Items(Family):
    """The features come group by group; slots, answers and expectations come in the order of the columns."""

    is_vector = True

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = list(items)
        given = {qualified(i.name, slot): value for i in items for slot, value in i.family.given.items()}
        super().__init__(given, None, known={"groups": grouped(items)})
        if joint := {str(i.name): i.family.joint_prior for i in items if i.family.joint_prior}:
            self.joint_prior = ItemPriors(list(joint.values()), tuple(joint))  # type: ignore[assignment]

    @property
    def groups(self) -> list[Group]:
        return self.constants["groups"]

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        """In any item, since a mixture's starts must then keep clear of probabilities of 0."""
        return any(group.family.is_discrete for group in self.groups)

    @property
    def has_one_peak(self) -> bool:  # type: ignore[override]
        return all(group.family.has_one_peak for group in self.groups)

    @property
    def has_moving_support(self) -> bool:
        return any(group.family.has_moving_support for group in self.groups)

    @property
    def kinked_slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(qualified(name, s) for g in self.groups for name in g.names for s in g.family.kinked_slots)

    def location_and_scale(self, glance: Dataset) -> tuple[np.ndarray, np.ndarray]:
        each = (item.family.location_and_scale(item.answered_or_seen(glance)) for item in self._in_feature_order())
        centers, units = zip(*each, strict=True)
        return np.hstack(centers), np.hstack(units)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        ends = np.cumsum([group.center[0].size for group in self.groups for _ in group.names], dtype=int)
        return {
            qualified(item.name, slot): constraint
            for item, *own in zip(self._in_feature_order(), np.split(center, ends), np.split(unit, ends), strict=False)
            for slot, constraint in item.family.constraints(*own).items()
        }

    def features(self, rows: Params) -> Array:
        """A missing answer is put at its item's mean."""
        parts = [group.features(rows) for group in self.groups]
        return parts[0].__array_namespace__().concatenate(parts, axis=-1)

    def log_density(self, params: Params, row: Params) -> Array:
        def of_item(family: Family, answer: Params, slots: Params) -> Array:
            return family.log_density(slots, answer)

        return sum(group.over_answers(of_item, row, group.stacked(params)).sum(axis=0) for group in self.groups)

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        def of_item(family: Family, slots: Params, column: Array, known: Params) -> Array:
            return family.draw(slots, jax.random.fold_in(key, column), known).astype(float)[..., None]

        return self._side_by_side(
            [
                jax.vmap(of_item, (0, 0, 0, -1), -2)(g.family, g.stacked(params), np.array(g.columns), g.known(row))
                for g in self.groups
            ]
        )

    def expected(self, params: Params, row: Params) -> Array:
        """Each item's mean, or its probability of each level. An answer that the row holds is certain."""

        def of_item(family: Family, slots: Params, answer: Params, is_real: Array) -> Array:
            if isinstance(family, Labelled):
                expected, given = family.expected(slots, answer), answer["y"][..., None] == np.arange(family.n_levels)
            else:
                expected, given = family.expected(slots, answer)[..., None], answer["y"][..., None]
            return jnp.where(is_real[..., None], given, expected)

        row = {"y": jnp.full(sum(len(group.names) for group in self.groups), jnp.nan)} | row
        each = jax.vmap(of_item, (0, 0, -1, -1), -2)
        return self._side_by_side([each(g.family, g.stacked(params), *g.answers(row)) for g in self.groups])

    def start(self, data: Dataset, fixed: Params) -> Params:
        return {
            qualified(item.name, slot): value
            for item in self.items
            for slot, value in item.family.start(item.answered_or_seen(data), item.own(fixed)).items()
        }

    def as_observed(self, drawn: np.ndarray, rows: Params) -> Params:
        return {"y": np.where(np.isnan(rows["y"]), np.nan, drawn)}

    def has_repeats(self, data: Dataset) -> bool:
        if not all(group.family.is_discrete for group in self.groups):
            return False
        glance = data.glance(4 * GLANCE)
        return len(glance.merge_repeats()) < WORTH_MERGING * len(glance)

    def extremes(self, rows: Params) -> tuple[Array, Array]:
        least, most = np.array([i.family.extremes(i.answered_or_seen(Dataset(rows)).columns) for i in self.items]).T
        return least, most

    def end_points(self, least: Array, most: Array) -> dict[str, tuple[float, float]]:
        each = zip(self.items, *(np.broadcast_to(ends, len(self.items)) for ends in (least, most)), strict=True)
        return {qualified(i.name, s): at for i, *ends in each for s, at in i.family.end_points(*ends).items()}

    def can_collapse(self, free: Collection[str]) -> bool:
        free = set(free)
        return any(g.family.can_collapse(g.slots_in(free, i)) for g in self.groups for i in range(len(g.names)))

    def can_collapse_on(self, rows: Params, free: Collection[str]) -> bool:
        data = Dataset(rows)
        return any(i.family.can_collapse_on(i.answered_or_seen(data).columns, i.among(free)) for i in self.items)

    def rows_to_span(self, data: Dataset) -> None:
        """No rows as a whole: each item needs a spread in its own answers, and is refused here if it has none."""
        for item in self.items:
            family, own = item.family, item.answered(data)
            free = [slot for slot, value in family.given.items() if value is None and not family.joint_prior]
            if family.can_collapse(free) or family.can_collapse_on(own.columns, free):
                refuse_flat_data(family, own, Response((item.name,)))

    def scipy(self, params: Params) -> Any:
        raise ModelError("Independent has no distribution function.")

    def mode_of(self, params: Params) -> Array:
        return np.array([item.family.mode_of(item.own(params)) for item in self.items], object)

    def __repr__(self) -> str:
        return f"Independent({len(self.items)} columns)"

    def _check_fixed(self) -> None:
        """Each item has checked its own."""

    def _in_feature_order(self) -> list[Item]:
        return [self.items[column] for group in self.groups for column in group.columns]

    def _side_by_side(self, parts: list[Array]) -> Array:
        """Each group's values, as (..., items, entries), along one last axis in the order of the columns."""
        owners = np.concatenate([np.repeat(g.columns, p.shape[-1]) for g, p in zip(self.groups, parts, strict=True)])
        flat = jnp.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)
        return flat[..., as_index(np.argsort(owners, kind="stable").tolist())]
