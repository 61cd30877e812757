"""How a table's columns reach a user's function."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxest.data.rows import Whole, widen
from jaxest.data.table import Table, numeric, quoted
from jaxest.errors import DataError, ModelError
from jaxest.models.likelihood import Reading

Columns = dict[Any, np.ndarray]  # a lone array is named None
Types = dict[Any, type]


class EStepError(TypeError):
    """It was `e_step`, and not `loglik`, that could not be traced."""


def numeric_columns(table: Table) -> tuple[Columns, dict[Hashable, DataError]]:
    """The numeric columns, and why each of the others is not."""
    if table.columns is None:
        return {None: numeric(table.array, "The data")}, {}
    columns, unreadable = {}, {}
    for name, column in table.columns.items():
        try:
            columns[name] = numeric(column, _label(name))
        except DataError as error:
            unreadable[name] = error
    if not columns:
        raise next(iter(unreadable.values()))
    return columns, unreadable


def choose_types(columns: Columns, names_read: Callable[[Types], list[Any]]) -> Types:
    """A type for each column, for a function that cannot take them all as floats.

    `names_read(types)` traces the function. Types follow from the values and their use, never from the
    dtype that they came in, and a column is whole only if it must be: integer arithmetic overflows,
    and `~` on an integer is not "not".
    """
    types: Types = {name: np.int64 if _fits(values, np.int64) else np.float64 for name, values in columns.items()}
    try:
        read = names_read(types)
    except (TypeError, IndexError) as error:
        raise ModelError(_why_untraceable(types, error)) from error
    for name in [name for name in read if types[name] is np.int64]:
        for simpler in (np.float64, np.bool_):
            if _fits(columns[name], simpler) and _traces(names_read, types | {name: simpler}):
                types[name] = simpler
                break
    return types


@dataclass(frozen=True)
class CustomReading(Reading):
    layout: dict[Any, tuple[tuple[int, ...], type]]  # each column's row shape and type
    undrawn: list[Any]  # the columns that `loglik` reads and `sample` does not
    offered: dict[Any, tuple[tuple[int, ...], type]]  # with the columns that a function may fetch, but does not use

    def rows(self, table: Table) -> tuple[list[Any], None]:
        return [_read(table, name, *form) for name, form in self.layout.items()], None

    def named(self, columns: Any) -> dict[Hashable, np.ndarray]:
        return dict(zip(self.layout, widen(columns), strict=True))

    def name_drawn(self, drawn: Any) -> dict[Hashable, np.ndarray]:
        if isinstance(drawn, dict):
            return drawn
        candidates = [None] if None in self.layout else self.undrawn
        if len(candidates) != 1:
            raise ModelError(
                f"It is not clear which of the columns {quoted(self.layout)} `sample` draws. Have it return a dict, "
                "as in {'y': draw}."
            )
        return {candidates[0]: drawn}

    def with_drawn(self, columns: Any, drawn: dict[Hashable, np.ndarray]) -> list[Any]:
        drawn = {None: next(iter(drawn.values()))} if None in self.layout else drawn
        if not drawn.keys() & self.layout.keys():
            raise ModelError(f"The draws are of {quoted(drawn)}, but the model reads {quoted(self.layout)}.")
        return [
            old if name not in drawn else drawn[name] if kind is np.float64 else Whole(drawn[name].astype(kind))
            for old, (name, (_, kind)) in zip(columns, self.layout.items(), strict=True)
        ]


def _read(table: Table, name: Any, shape: tuple[int, ...], kind: type) -> Any:
    if name is None and table.columns is not None:
        raise DataError("The model was fitted to one array, but these data have named columns.")
    values = numeric(table.array if name is None else table.column(name), _label(name))
    if values.shape[1:] != shape:
        raise DataError(f"{_label(name)} has rows of shape {values.shape[1:]}, but the fit had {shape}.")
    if not _fits(values, kind):
        raise DataError(f"{_label(name)} must hold {'0 and 1' if kind is np.bool_ else 'whole numbers'}, with no gaps.")
    return values if kind is np.float64 else Whole(values.astype(kind, copy=False))


def _fits(values: np.ndarray, kind: type) -> bool:
    if kind is np.bool_:
        return bool(((values == 0) | (values == 1)).all())
    if kind is np.float64 or values.dtype.kind != "f":
        return True
    return all((part == np.floor(part)).all() and np.isfinite(part).all() for part in (values[:64], values))


def _traces(names_read: Callable[[Types], list[Any]], types: Types) -> bool:
    try:
        names_read(types)
    except (TypeError, IndexError):
        return False
    return True


def _why_untraceable(types: Types, error: Exception) -> str:
    row = "an array, since the data have no column names" if None in types else f"a dict of {quoted(types)}"
    function = "e_step" if isinstance(error, EStepError) else "loglik"
    text = f"{function}(p, row) failed on one row, which is {row}: {str(error).splitlines()[0]}\n"
    if "index" in str(error).lower() and None not in types:
        floats = [name for name, kind in types.items() if kind is np.float64]
        return f"{text}An index must hold whole numbers with no gaps; these columns do not: {quoted(floats)}."
    return f"{text}It must be pure JAX: jax.numpy in place of NumPy, and jnp.where in place of `if`."


def _label(name: Any) -> str:
    return "The data" if name is None else f"Column {name!r}"
