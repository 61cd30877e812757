"""Responses drawn from a model with known parameters."""

from typing import Any

import jax
import numpy as np

from jaxest.data.rows import Rows, Whole, each_row, n_rows, to_rows, unpadded
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params


def draw_responses(likelihood: Likelihood, public: Params, key: Array, columns: Any, first: int = 0) -> Any:
    """Each row's draw depends on its number, counted from `first`."""
    columns = likelihood.with_hidden(public, key, columns, first)
    numbered = to_rows((Whole(first + np.arange(n_rows(columns))), columns), None)
    return unpadded(_draw(likelihood, public, key, numbered), numbered)


@host_jit
def _draw(likelihood: Likelihood, public: Params, key: Array, numbered: Rows) -> Array:
    params = likelihood.space.from_public(public)
    draw = jax.vmap(lambda i, row: likelihood.draw(params, jax.random.fold_in(key, i), row))
    return each_row(lambda chunk: draw(*chunk), numbered, likelihood.width())
