"""The columns that a model describes, worked out from the model and its parameters before there are any data."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any

import numpy as np

from jaxest.data.formula import FormulaDesign
from jaxest.data.table import Table, is_name, quoted
from jaxest.errors import DataError, ModelError
from jaxest.families.censored import Censored
from jaxest.families.family import Family
from jaxest.families.independent import Independent
from jaxest.families.labelled import Labelled
from jaxest.families.labels import decode
from jaxest.latent.hmm import HMM
from jaxest.latent.mixture import Mixture
from jaxest.models.custom import Model
from jaxest.models.custom_outline import drawn_shapes
from jaxest.models.linear import Linear
from jaxest.models.parameters import as_numbers
from jaxest.numerics.trees import Params

Columns = dict[Hashable, Any]  # a response that the model does not name is under None


@dataclass(frozen=True)
class Outline:
    stand_ins: Columns  # responses that the model accepts, for binding it
    write: Callable[[Any], Columns]  # from draws to the columns that a user would hold
    reads: list[Hashable] = field(default_factory=list)  # the covariates that it needs
    takes_all: bool = False  # whether it would take any other column for a response
    limits: tuple[float, float] | None = None  # what draws are clipped to


@singledispatch
def outline(model: Any, params: Params, covariates: Table) -> Outline:
    """`covariates` has named columns, and a stand-in is made for each of its rows."""
    raise ModelError(f"The model must be a family, a jx.Mixture or a jx.Model, as in jx.Normal(); got {model!r}.")


@outline.register
def _of_family(family: Family, params: Params, covariates: Table) -> Outline:
    return _of_alike([family], family, params, covariates)


@outline.register
def _of_censored(family: Censored, params: Params, covariates: Table) -> Outline:
    inner = outline(family.inner, params, covariates)
    if family.option == "limits":
        lower, upper = family.constants.get("lower", -np.inf), family.constants.get("upper", np.inf)
        least, most = inner.limits or (-np.inf, np.inf)
        return replace(inner, limits=(max(lower, least), min(upper, most)))

    def uncensored(columns: Columns) -> Columns:
        (y,) = columns.values()
        if family.option == "event":
            return columns | {family.columns["event"]: np.ones(len(y), int)}
        return {family.columns["lower"]: y, family.columns["upper"]: y.copy()}

    return replace(inner, stand_ins=uncensored(inner.stand_ins), write=lambda drawn: uncensored(inner.write(drawn)))


@outline.register
def _of_independent(model: Independent, params: Params, covariates: Table) -> Outline:
    described, is_unnamed = model.described, False
    if isinstance(described, Family):
        is_unnamed = described.y is None
        described = dict.fromkeys(_item_names(model, params) if is_unnamed else _names(described.y), described)
    items = {name: outline(family, _under(f"{name}.", params), covariates) for name, family in described.items()}
    reads = [name for item in items.values() for name in item.reads]

    def write(drawn: np.ndarray) -> Columns:
        each = zip(items.items(), drawn.T, strict=True)
        columns = {
            name: _only(item.write(y if item.limits is None else y.clip(*item.limits))) for (name, item), y in each
        }
        is_array = is_unnamed and not reads and list(columns) == list(range(len(columns)))
        return {None: np.column_stack(list(columns.values()))} if is_array else columns

    return Outline({name: _only(item.stand_ins) for name, item in items.items()}, write, reads, is_unnamed)


@outline.register
def _of_custom(model: Model, params: Params, covariates: Table) -> Outline:
    shapes = drawn_shapes(model, covariates)
    stand_ins: Columns = {name: np.zeros((covariates.n_rows, *shape)) for name, shape in shapes.items()}

    def write(drawn: Any) -> Columns:
        return {name: drawn[name] for name in shapes} if isinstance(drawn, dict) else dict.fromkeys(shapes, drawn)

    return Outline(stand_ins, write, takes_all=None in shapes)


@outline.register
def _of_mixture(model: Mixture, params: Params, covariates: Table) -> Outline:
    whole = (
        _of_unlike(model.kinds, params, covariates) if model.is_unlike else outline(model.component, params, covariates)
    )
    if isinstance(model.weights, Linear):
        whole = replace(whole, reads=[*whole.reads, *_variables(model.weights, covariates)])
    if not is_name(labels := model.labels):
        return whole
    if labels in (covariates.columns or ()):
        return replace(whole, reads=[*whole.reads, labels])

    def unlabelled(columns: Columns) -> Columns:
        return columns | {labels: np.full(len(_only(columns)), np.nan)}

    return replace(whole, stand_ins=unlabelled(whole.stand_ins), write=lambda drawn: unlabelled(whole.write(drawn)))


@outline.register
def _of_hmm(model: HMM, params: Params, covariates: Table) -> Outline:
    whole = outline(model.emissions, params, covariates)
    reads = [name for linear in model.regressed.values() for name in _variables(linear, covariates)]
    reads += [] if model.sequence is None else _require([model.sequence], covariates)
    return replace(whole, reads=[*whole.reads, *reads])


def _of_unlike(kinds: Sequence[Any], params: Params, covariates: Table) -> Outline:
    each = [outline(kind, _under(f"{j}.", params), covariates) for j, kind in enumerate(kinds)]
    whole = next((own for own in each if None not in own.stand_ins), each[0])
    if all(isinstance(kind, Family) and not isinstance(kind, Censored | Independent) for kind in kinds):
        lead = next((j for j, kind in enumerate(kinds) if kind.y is not None), 0)
        whole = _of_alike(kinds, kinds[lead], _under(f"{lead}.", params), covariates)
    reads = [name for own in each for name in own.reads]
    return replace(whole, reads=reads, takes_all=any(own.takes_all for own in each))


def _of_alike(families: Sequence[Family], lead: Family, params: Params, covariates: Table) -> Outline:
    """One response that suits all of the families. `lead` names it, and `params` are its own."""
    names = [None] if lead.y is None else _names(lead.y)
    y = stand_in_for(families, lead, params, covariates)
    if len(names) > 1 and y.shape[1:] != (len(names),):
        raise ModelError(f"`y=` names {len(names)} columns, but with these parameters {lead} describes {y[0].size}.")
    levels, is_whole = getattr(lead, "levels", None), all(family.is_discrete for family in families)

    def split(values: Any) -> Columns:
        return {names[0]: values} if len(names) == 1 else dict(zip(names, values.T, strict=True))

    def write(drawn: np.ndarray) -> Columns:
        return split(decode(drawn, levels) if levels else drawn.astype(int if is_whole else float, copy=False))

    if isinstance(lead, Labelled) and not levels:
        import pandas as pd

        n_levels = _length(lead, lead.vector_slot, params) + lead.entries_short
        stand_ins = split(pd.Categorical.from_codes(y.astype(int), range(n_levels), ordered=True))
    else:
        stand_ins = write(y)
    reads = [*lead.columns.values(), *(v for linear in lead.regressed.values() for v in _variables(linear, covariates))]
    return Outline(stand_ins, write, reads, lead.y is None, _open_support(families))


def stand_in_for(families: Sequence[Family], lead: Family, params: Params, covariates: Table) -> np.ndarray:
    _require([name for family in families for name in family.columns.values()], covariates)
    n, known = covariates.n_rows, [{k: covariates.numbers(name) for k, name in f.columns.items()} for f in families]
    if lead.is_vector:
        d = max(_length(lead, slot, params) for slot in lead.slot_axes)
        return np.broadcast_to(lead.stand_in(known[families.index(lead)], d), (n, d))
    spans = [family.span_in(row) for family, row in zip(families, known, strict=True)]
    low = np.max([np.broadcast_to(low, n) for low, _ in spans], axis=0).astype(float)
    high = np.min([np.broadcast_to(high, n) for _, high in spans], axis=0).astype(float)
    with np.errstate(invalid="ignore"):
        above, below = low + np.maximum(1, np.abs(low)), high - np.maximum(1, np.abs(high))
        y = np.select([np.isfinite(high - low), np.isfinite(low), np.isfinite(high)], [(low + high) / 2, above, below])
    if all(family.is_discrete for family in families):
        return np.where(np.isfinite(low), np.ceil(low), np.floor(y))
    return np.ceil(y) if any(family.is_discrete for family in families) else y


def _open_support(families: Sequence[Family]) -> tuple[float, float] | None:
    """A draw may round to an end of the support, where there is no density."""
    low, high = families[0].support
    is_open = all(f.support == (low, high) and not (f.is_discrete or f.has_point_mass) for f in families)
    if not is_open or (low, high) == (-np.inf, np.inf):
        return None
    return float(np.nextafter(low, high) + np.finfo(float).tiny), float(np.nextafter(high, low))


def _length(family: Family, slot: str, params: Params) -> int:
    """Of a slot that is a vector. A regressed one has a row for each entry, or each probability after the first."""
    if slot not in params and slot not in family.fixed:
        raise ModelError(f"`params` has no value for `{slot}`, which {family} needs.")
    shape = np.shape(family.fixed[slot] if slot in family.fixed else as_numbers(params[slot], f"`{slot}`"))
    if slot not in family.regressed:
        return shape[-1] if shape else 1
    if len(shape) < 2:
        raise ModelError(f"`{slot}` has shape {shape}, but needs a row of coefficients for each of its entries.")
    return shape[-2] + (slot == "probs")


def _item_names(model: Independent, params: Params) -> list[Hashable]:
    names = list(dict.fromkeys(str(name).rsplit(".", 1)[0] for name in params if "." in str(name)))
    if not names:
        raise ModelError(f"{model} takes its columns from `params`, whose names must be such as 'column.slot'.")
    is_numbered = set(names) == set(map(str, range(len(names))))
    return list(range(len(names))) if is_numbered else list(names)


def _variables(linear: Linear, covariates: Table) -> list[Hashable]:
    terms, offset = linear.terms, [] if linear.offset is None else [linear.offset]
    names = FormulaDesign(terms, True, False, covariates.columns or ()).variables if isinstance(terms, str) else terms
    return _require([*names, *offset], covariates)


def _require(names: list[Hashable], covariates: Table) -> list[Hashable]:
    if absent := [name for name in dict.fromkeys(names) if name not in (covariates.columns or ())]:
        raise DataError(f"The model reads {quoted(absent)}. Pass such columns in `covariates=`.")
    return names


def _names(y: Any) -> list[Hashable]:
    return list(y) if np.ndim(y) else [y]


def _under(prefix: str, params: Mapping[str, Any]) -> Params:
    return {name.removeprefix(prefix): value for name, value in params.items() if name.startswith(prefix)}


def _only(columns: Columns) -> Any:
    return next(iter(columns.values()))
