"""How many answers to each item a mixture's components hold, since a class may skip an item altogether."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import Rows, total
from jaxest.families.independent_summed import SummedItems, is_unanswered
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params, to_host


@host_jit
def answer_counts(family: SummedItems, components: Params, weights: Array, rows: Rows) -> tuple[Array, Array]:
    """As (components, items), and the components' sizes."""

    def shares(row: Params) -> Array:
        return jax.nn.softmax(jnp.log(weights) + jax.vmap(family.log_density, (0, None))(components, row))

    def of_chunk(chunk: Params, counts: Array) -> tuple[Array, Array]:
        members = jax.vmap(shares, out_axes=1)(chunk) * counts
        return members @ ~jnp.isnan(chunk["y"]), members.sum(axis=1)

    return total(of_chunk, rows, len(weights) * rows.columns["y"].shape[1])


def unanswered_coordinates(mixture: Any, theta: np.ndarray, rows: Rows) -> np.ndarray:
    """Those of a continuous item in a component that never answers it. They have no maximum but a spike."""
    family, space, mask = mixture.family, mixture.space, np.zeros(len(theta), bool)
    if not isinstance(family, SummedItems):
        return mask
    items = [item for item in family.items if not item.family.is_discrete]
    if not items or not np.isnan(np.asarray(rows.columns["y"])[:, [item.column for item in items]]).any():
        return mask
    public = space.values_at(theta)
    answers, sizes = to_host(answer_counts(family, mixture.components(public), public["weights"], rows))
    places = {name: at for name, _, at in space.blocks() if name not in [*mixture.shared, *space.with_prior]}
    for item in items:
        own = item.own(places)
        for at in own.values():
            mask[at] = is_unanswered(item.family, own, answers[:, item.column], sizes)
    return mask
