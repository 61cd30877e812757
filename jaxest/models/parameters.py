"""Declaring the parameters of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from jaxest.errors import ModelError, shown, whole_number
from jaxest.models.constraints import Bounded, Constraint, Ordered, Simplex
from jaxest.models.covariance import Covariance
from jaxest.numerics.trees import Array, Params

Shape = int | Sequence[int]


@runtime_checkable
class Prior(Protocol):
    """A distribution with nothing left to estimate. It is a pytree."""

    def span(self) -> tuple[Array, Array]:
        """The least and the most that an entry can be."""

    def corner(self) -> tuple[Array, Array] | None:
        """If the log-density is a constant less `slope * abs(value - at)`: `at` and `slope`."""

    def check_as_prior(self, name: str, shape: tuple[int, ...]) -> None:
        """Raise a `ModelError` unless this can be the prior of a value of `shape`."""

    def log_prior(self, value: Array) -> Array:
        """The log-density, summed over the value's entries."""


@runtime_checkable
class ListedPrior(Prior, Protocol):
    def listed_values(self) -> np.ndarray:
        """The only values that it allows: numbers for each entry, or whole values along the first axis."""


@runtime_checkable
class JointPrior(Protocol):
    """A prior on all of a family's slots together. It is a pytree."""

    slots: tuple[str, ...]

    def check_shapes(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Raise a `ModelError` unless this suits slots of these shapes, which in a mixture have a leading axis."""

    def log_joint(self, public: Params) -> Array:
        """The log-density, summed over any leading axis."""


@dataclass(frozen=True)
class Parameter:
    constraint: Constraint
    prior: Prior | None = None
    init: Any = None


def real(shape: Shape = (), *, prior: Prior | None = None, init: Any = None) -> Parameter:
    """A parameter that may take any value.

    Parameters
    ----------
    shape : int or tuple of int
        A scalar by default.
    prior : family with every slot fixed, optional
        Applies to each entry; a `MultivariateNormal` applies to the last axis.
    init : number or array, optional
        Where the search starts.

    Examples
    --------
    >>> import jaxest as jx
    >>> params = {"beta": jx.real(3, prior=jx.Normal(0, 10)), "sigma": jx.positive(init=2.0)}
    """
    return Parameter(Bounded(_shape(shape)), prior, init)


def positive(shape: Shape = (), *, prior: Prior | None = None, init: Any = None) -> Parameter:
    """A parameter above 0. The arguments are those of `real`."""
    return Parameter(Bounded(_shape(shape), low=0.0), prior, init)


def nonnegative(shape: Shape = (), *, prior: Prior | None = None, init: Any = None) -> Parameter:
    """A parameter that is 0 or more. The arguments are those of `real`."""
    return Parameter(Bounded(_shape(shape), low=0.0, closed=True), prior, init)


def interval(low: Any, high: Any, shape: Shape = (), *, prior: Prior | None = None, init: Any = None) -> Parameter:
    """A parameter from `low` to `high`, which may be arrays. The other arguments are those of `real`."""
    low, high = as_numbers(low, "`low`"), as_numbers(high, "`high`")
    if not np.all(low < high):
        raise ModelError(f"An interval needs low < high, but got low={low} and high={high}.")
    if any(np.isinf(bound).any() and not np.isinf(bound).all() for bound in (low, high)):
        raise ModelError("An interval's bound must be finite for all entries or for none. Split the parameter.")
    constraint = Bounded(np.broadcast_shapes(_shape(shape), low.shape, high.shape), closed=True)
    return Parameter(constraint.within(low, high), prior, init)


def simplex(k: int, *, prior: Prior | None = None, init: Any = None) -> Parameter:
    """`k` probabilities that sum to 1."""
    return Parameter(Simplex((whole_number(k, "A simplex's length", 2),)), prior, init)


def ordered(k: int, *, prior: Prior | None = None, init: Any = None) -> Parameter:
    """`k` increasing numbers."""
    return Parameter(Ordered((whole_number(k, "An ordered vector's length", 1),)), prior, init)


def covariance(d: int, *, prior: Prior | None = None, init: Any = None) -> Parameter:
    """A symmetric positive-definite matrix of `d` rows and columns."""
    d = whole_number(d, "A covariance's dimension", 1)
    return Parameter(Covariance((d, d)), prior, init)


def as_numbers(value: Any, label: str) -> np.ndarray:
    try:
        if isinstance(value, str):
            raise TypeError
        return np.array(np.ma.filled(np.ma.asarray(value, dtype=float), np.nan))
    except (TypeError, ValueError):
        raise ModelError(f"{label} must be a number or an array of numbers, but is {value!r}.") from None


def checked_value(value: Any, constraint: Constraint, label: str) -> np.ndarray:
    """A user's value for a parameter, broadcast to its shape."""
    value = as_numbers(value, label)
    try:
        full = np.broadcast_to(value, constraint.shape)
    except ValueError:
        raise ModelError(f"{label} has shape {value.shape}, but needs shape {constraint.shape}.") from None
    if not constraint.contains(full):
        raise ModelError(f"{label} must be {constraint.requirement}, but is {shown(value)}.")
    return full.copy()


def _shape(shape: Shape) -> tuple[int, ...]:
    lengths = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(whole_number(length, "Each length in a parameter's shape", 1) for length in lengths)
