"""A model as the calls that would make it: {"call": a public name, "with": its arguments}.

What no file can hold is {"own": what kind of part it is}, and is taken from the model that the user passes back in.
"""

import inspect
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from jaxest.data.safe_formula import is_safe
from jaxest.data.table import is_name
from jaxest.errors import DataError, ModelError
from jaxest.families.family import Family
from jaxest.latent.mixture import Mixture
from jaxest.models.custom import Model
from jaxest.models.likelihood import Estimable
from jaxest.models.linear import Linear

PASS_IT = "Pass the model that was fitted, as in jx.load(path, model=model)."
ELSEWHERE = {"family": "inner", "items": "described", "prior": "joint_prior", "structure": "option"}  # in a family


class WithheldLabels:
    """In place of a mixture's array of `labels`, which has an entry for each training row."""

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise DataError(f"The mixture's `labels` were an array, which a saved file does not hold. {PASS_IT}")


def describe(model: Estimable) -> tuple[dict[str, Any], list[Any]]:
    """The description, and the user's own parts in the order that it names them."""
    own: list[Any] = []

    def of(value: Any) -> Any:
        if type(value) in _constructors().values():
            return {"call": type(value).__name__, "with": {name: of(v) for name, v in _arguments(value)}}
        if _is_part(type(value)):
            own.append(value)
            return _outline(value)
        if isinstance(value, WithheldLabels):
            return {"withheld": "labels"}
        if isinstance(value, dict):
            return {"by_column": {name: of(item) for name, item in value.items()}}
        if isinstance(value, list | tuple | range):
            return (tuple if isinstance(value, tuple) else list)(map(of, value))
        return value.tolist() if hasattr(value, "tolist") and np.asarray(value).dtype.kind != "f" else value

    return of(model), own


def model_of(description: dict[str, Any], given: Any) -> Estimable:
    """The model described. If the user has `given` one, that one, once it is seen to match."""
    if given is None:
        return _build(description, None)
    if not isinstance(given, Estimable):
        raise ModelError(f"`model` must be a family, a jx.Mixture, a jx.HMM or a jx.Model, but is {given!r}.")
    theirs, own = describe(given)
    # Built and described again, so that arguments added since the file was written get their defaults.
    saved = _build(description, iter(own))
    if not _are_same(describe(saved)[0], theirs):
        raise ModelError(f"The file is of {saved}, but `model` is {given}, which differs. {PASS_IT}")
    return given


def copy_of(description: dict[str, Any], model: Estimable) -> Estimable:
    """As a file would give it back: no built-in part is in two places."""
    return _build(description, iter(describe(model)[1]))


def _build(description: dict[str, Any], own: Iterator[Any] | None) -> Any:
    """`own` is None if the user has passed no model, and so has not vouched for its formulas."""

    def of(value: Any) -> Any:
        match value:
            case list() | tuple():
                return type(value)(map(of, value))
            case {"by_column": items}:
                return {name: of(item) for name, item in items.items()}
            case {"withheld": _}:
                return WithheldLabels()
            case {"own": _}:
                return _borrowed(value, own)
            case {"call": name, "with": arguments}:
                if name not in _constructors():
                    raise ModelError(f"The file's model has a {name!r}, which this jaxest lacks. Upgrade jaxest.")
                part = _constructors()[name](**{key: of(item) for key, item in arguments.items()})
                if own is None and isinstance(part, Linear) and isinstance(part.terms, str) and not is_safe(part.terms):
                    raise ModelError(f"The formula {part.terms!r} has code that is not run from a file. {PASS_IT}")
                return part
        return value

    return of(description)


def _borrowed(outline: dict[str, Any], own: Iterator[Any] | None) -> Any:
    if own is None:
        raise ModelError(f"The file's model has a custom {outline['own']}, whose code is not saved. {PASS_IT}")
    if (part := next(own, None)) is None or not _are_same(outline, _outline(part)):
        shapes = {name: shape for name, (shape, *_) in outline.get("params", {}).items()}
        has = f" with parameters of shapes {shapes}" * bool(shapes)
        raise ModelError(
            f"The file's model has a custom {outline['own']}{has}, which `model` does not match. {PASS_IT}"
        )
    return part


def _outline(part: Any) -> dict[str, Any]:
    if not isinstance(part, Model):
        return {"own": type(part).__name__}
    constraints = {name: parameter.constraint for name, parameter in part.params.items()}
    ranges = {name: [c.shape, *(np.asarray(end, float) for end in c.bounds)] for name, c in constraints.items()}
    return {"own": "Model", "params": ranges}


def _arguments(part: Any) -> Iterator[tuple[str, Any]]:
    """A part keeps each argument under its name; a family, as a slot or as something known."""
    names = inspect.signature(type(part)).parameters
    if isinstance(part, Family):
        slots = {s: v for s, v in part.given.items() if part.inner is None or s not in part.inner.slots}
        renamed = {name: getattr(part, held) for name, held in ELSEWHERE.items() if hasattr(part, held)}
        found = renamed | part.constants | part.columns | slots
        # Every family has properties such as `mean`, which are no arguments unless they are slots.
        names_kept = [name for name in names if name in found or not hasattr(Family, name)]
        kept = {name: found[name] if name in found else getattr(part, name, None) for name in names_kept}
        yield from ((name, value) for name, value in kept.items() if value is not None or name in slots)
        return
    kept = {name: getattr(part, name) for name in names}
    if isinstance(part, Mixture) and not (part.labels is None or is_name(part.labels)):
        kept["labels"] = WithheldLabels()
    yield from ((name, value) for name, value in kept.items() if value is not None)


@cache
def _constructors() -> dict[str, type]:
    """The only things that a file can call: the parts of models that the package exports."""
    package = import_module("jaxest")
    exported = {name: getattr(package, name) for name in package.__all__}
    return {name: kind for name, kind in exported.items() if _is_part(kind) and kind is not Model}


def _is_part(kind: Any) -> bool:
    return isinstance(kind, type) and (
        issubclass(kind, Estimable | Linear) or hasattr(kind, "check_as_prior") or hasattr(kind, "log_joint")
    )


def _are_same(a: Any, b: Any) -> bool:
    """But for rounding, since weights are normalised each time that they are given."""
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return _are_same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_are_same, a, b))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True)
    return not (isinstance(a, np.ndarray) or isinstance(b, np.ndarray)) and bool(a == b)
