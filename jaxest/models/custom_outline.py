"""Which columns a user's `sample` draws, found by tracing it before there are any data."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.table import Table, quoted
from jaxest.errors import DataError, ModelError
from jaxest.models.custom import Model
from jaxest.models.custom_columns import choose_types, numeric_columns

UNTRACEABLE = (TypeError, IndexError, AttributeError, ValueError)


class _Row(dict[Any, Any]):
    """It notes the columns that are asked for and absent, and answers with zeros."""

    def __init__(self, cells: dict[Any, Any], shape: tuple[int, ...], absent: list[Any]) -> None:
        super().__init__(cells)
        self._shape, self._absent = shape, absent

    def __missing__(self, name: Any) -> Any:
        if isinstance(name, str) and name not in self._absent:
            self._absent.append(name)
        return jnp.zeros(self._shape)


def drawn_shapes(model: Model, covariates: Table) -> dict[Hashable, tuple[int, ...]]:
    """The shape of one row of each drawn column. The name is None if a row is one array."""
    if (sample := model.sample) is None:
        raise ModelError("This model cannot draw data. Give it a sampler: jx.Model(..., sample=function).")
    columns = numeric_columns(covariates)[0]
    types = choose_types(columns, lambda _: [])
    cells: dict[Any, Any] = {name: np.zeros(values.shape[1:], types[name]) for name, values in columns.items()}

    def probe(function: Callable[..., Any], cells: dict[Any, Any], shape: tuple[int, ...]) -> tuple[Any, list[Any]]:
        """The shapes that `function(p, row)` returns, or else its error, and the absent columns that it asked for."""
        absent: list[Any] = []
        try:
            return jax.eval_shape(lambda p, own: function(p, _Row(own, shape, absent)), model._shapes, cells), absent
        except KeyError as error:
            raise ModelError(f"The model asks for {error}, but its parameters are {quoted(model.params)}.") from None
        except UNTRACEABLE as error:
            return error, absent

    key = np.zeros(2, np.uint32)
    drawn, unmet = probe(lambda p, row: sample(p, key, row), cells, ())
    if isinstance(drawn, Exception):
        _refuse_absent(unmet)
        drawn = _from_an_array(model, sample, drawn)
    if isinstance(drawn, dict):
        _refuse_absent([name for name in unmet if name not in drawn])
        return {name: value.shape for name, value in drawn.items()}
    if not hasattr(drawn, "shape"):
        raise ModelError(f"`sample` returns a {type(drawn).__name__}, but must return an array or a dict of them.")
    asked = probe(model.loglik, cells, drawn.shape)[1]
    responses = [name for name in asked if name not in unmet] or asked[:1]
    if len(responses) > 1:
        raise DataError(
            f"`loglik` reads {quoted(responses)}, but `sample` draws one column. Pass the others in `covariates=`, "
            "or have `sample` return a dict of them."
        )
    _refuse_absent([name for name in unmet if name not in responses])
    return {responses[0] if responses else None: drawn.shape}


def _from_an_array(model: Model, sample: Callable[..., Any], error: Exception) -> Any:
    """A sampler whose rows are arrays may ask one for its shape."""
    try:
        return jax.eval_shape(lambda p, row: sample(p, np.zeros(2, np.uint32), row), model._shapes, np.zeros(()))
    except UNTRACEABLE:
        raise ModelError(f"sample(p, key, row) failed on one row: {str(error).splitlines()[0]}") from error


def _refuse_absent(names: list[Any]) -> None:
    if names:
        raise DataError(f"`sample` reads {quoted(names)}. Pass such columns in `covariates=`.")
