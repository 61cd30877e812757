"""The delta method."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jaxest.errors import ModelError
from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.fit import Fit, normal_quantile
from jaxest.estimation.scalars import NOTICEABLE, public_values_of_each
from jaxest.numerics.trees import Array, Params, take
from jaxest.uncertainty.checks import require_maximum

STEP = 2.0**-8  # standard errors
CANCELLED = 1e-6  # of a sum's terms
OFFSETS, STENCIL = np.array([-2.0, -1.0, 1.0, 2.0]), np.array([1.0, -8.0, 8.0, -1.0]) / 12


class Derived(NamedTuple):
    """A function of the parameters. `interval` has low and high on a new last axis."""

    estimate: Array
    se: Array
    interval: Array


@as_fitted
def delta(fit: Fit, fn: Callable[[Params], Any], level: float = 0.95) -> Derived:
    """The estimate, standard error and Wald interval of `fn(fit.params)`.

    Parameters
    ----------
    fit : Fit
    fn : callable
        From a dict of parameters to a number or an array. It is differentiated numerically, so it may use
        NumPy, SciPy or JAX. The error is NaN where it depends on what the data do not determine.
    level : float

    Examples
    --------
    >>> import jaxest as jx
    >>> fit = jx.fit_mle(jx.Bernoulli(), [1, 0], counts=[75, 25])
    >>> odds = jx.delta(fit, lambda p: p["p"] / (1 - p["p"]))
    >>> print(odds.estimate.round(4), odds.se.round(4))
    3.0 0.6928
    """
    require_maximum(fit, "delta")
    z, scalars, verdict = normal_quantile(level), fit._scalars, fit._errors.examined
    if not callable(fn):
        raise ModelError(f"`fn` must be a function of the parameters, as in lambda p: 1 / p['rate']; got {fn!r}.")

    def call(params: Params) -> np.ndarray:
        value = fn({name: np.array(entry)[()] for name, entry in params.items()})
        with suppress(ValueError):  # a ragged list
            if (numbers := np.asarray(value)).dtype.kind in "biuf":
                return numbers.astype(float)
        raise ModelError(f"`fn` must return a real number or an array of them, but returned {value!r}.")

    def slopes(directions: np.ndarray) -> np.ndarray:
        thetas = scalars.theta + STEP * OFFSETS[:, None, None] * directions
        moved = public_values_of_each(scalars.likelihood, thetas.reshape(-1, len(scalars.theta)))
        values = np.array([call(take(moved, i)) for i in range(4 * len(directions))])
        return np.tensordot(STENCIL / STEP, values.reshape(4, len(directions), *estimate.shape) - estimate, 1)

    estimate, root = call(fit.params), fit._errors.root
    if root is None:
        return Derived(estimate[()], np.nan * estimate, np.full((*estimate.shape, 2), np.nan))
    with np.errstate(all="ignore"):
        se = np.linalg.norm(slopes(root.T), axis=0)
        lacks_error = np.isnan(fit._errors.se)
        if (ridges := verdict.directions.get("unidentified")) is not None:
            # A function is well determined if, along every ridge, the coordinates' effects on it cancel.
            lengths = np.linalg.norm(root, axis=1)
            lengths = np.where(lengths > 0, lengths, np.abs(scalars.theta) + 1)
            gradient, ways = slopes(np.diag(lengths)), ridges / lengths
            net, gross = np.tensordot(ways, gradient, 1), np.tensordot(np.abs(ways), np.abs(gradient), 1)
            se = np.where((np.abs(net) > NOTICEABLE * se + CANCELLED * gross).any(axis=0), np.nan, se)
            lacks_error &= ~scalars.concerned(verdict)["unidentified"]
        if lacks_error.any():
            poison = scalars.unflatten(np.where(lacks_error, np.nan, 0.0))
            se = se + 0 * call({name: value + poison[name] for name, value in fit.params.items()})
    return Derived(estimate[()], se[()], np.stack([estimate - z * se, estimate + z * se], axis=-1))
