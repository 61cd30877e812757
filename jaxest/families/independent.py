"""Columns that are independent, each with its own family: the component of a latent class model."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxest.data.response import Response
from jaxest.data.table import Table
from jaxest.errors import ModelError, listing
from jaxest.families.censored import Censored
from jaxest.families.family import Family
from jaxest.families.independent_items import Items
from jaxest.families.independent_reader import ItemsReader, item_readers, read_item
from jaxest.families.independent_summed import SummedItems
from jaxest.families.reader import Reader
from jaxest.numerics.trees import Params


class Independent(Items):
    """Several columns that are independent, so that a `Mixture` of them is a latent class or profile model.

    The parameters are named "column.slot". A missing answer is integrated out, and a row with no
    answer is left out.

    Parameters
    ----------
    items : family, or dict from column to family
        One family describes each of the columns in its `y=`, or else each that the call does not
        otherwise name. The columns of an array are 0, 1, 2 and so on.

    Examples
    --------
    >>> import jaxest as jx
    >>> model = jx.Independent({"pet": jx.Categorical(), "walks": jx.Poisson()})
    >>> fit = jx.fit_mle(model, {"pet": ["cat", "dog", "dog", "dog", None], "walks": [0, 3, None, 4, 1]})
    >>> print(fit.params["pet.probs"].round(6), fit.params["walks.rate"].round(6))
    [0.25 0.75] 2.0
    """

    def __init__(self, items: Family | Mapping[Hashable, Family]) -> None:
        self.described = dict(items) if isinstance(items, Mapping) else items
        if isinstance(self.described, dict):
            if not self.described:
                raise ModelError("Independent needs at least one column, as in {'age': jx.Normal()}.")
            for name, family in self.described.items():
                _check_item(family, f"The item for column {name!r}")
                if family.y is not None and list(np.ravel(family.y)) != [name]:
                    raise ModelError(f"The item for column {name!r} has `y={family.y!r}`. Leave `y=` out.")
        else:
            _check_item(self.described, "Independent's item")
        super().__init__([])  # the table tells the columns, and each one's levels
        self.is_summed = all(family.is_summed for family in self._families)

    @property
    def has_prior(self) -> bool:
        return any(family.has_prior for family in self._families)

    def reader(self, table: Table, named: Sequence[Any]) -> Reader:
        columns = table.by_column()
        readers = item_readers(self.described, columns, named)
        items = [read_item(name, j, reader, columns) for j, (name, reader) in enumerate(readers.items())]
        levels = [reader.levels for reader in readers.values()]
        return ItemsReader(
            (SummedItems if self.is_summed else Items)(items),
            Response(tuple(readers)),
            levels=levels if any(levels) else None,
            readers=readers,
            unnamed_width=len(columns.columns or ()) if table.columns is None else None,
        )

    def __repr__(self) -> str:
        if isinstance(self.described, Family):
            return f"Independent({self.described})"
        return f"Independent({{{listing([f'{name!r}: {family}' for name, family in self.described.items()])}}})"

    @property
    def _families(self) -> list[Family]:
        return [self.described] if isinstance(self.described, Family) else list(self.described.values())

    def _values(self, subject: str | None = None) -> Params:
        raise ModelError(f"{subject or self} takes its columns from data, so it is not a distribution. Fit it first.")


def _check_item(family: Any, subject: str) -> None:
    if not isinstance(family, Family):
        raise ModelError(f"{subject} must be a family, as in jx.Categorical(); got {family!r}.")
    if family.regressed:
        raise ModelError(f"{subject}, {family}, has a jx.Linear, but the items of Independent take no covariates.")
    if family.is_vector or isinstance(family, Censored):
        raise ModelError(f"{subject} must describe one uncensored column, which {family} does not.")
