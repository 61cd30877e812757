"""The delta method."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxest.errors import ModelError
from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.fit import Fit, normal_quantile
from jaxest.estimation.scalars import NOTICEABLE, public_values_of_each
from jaxest.estimation.summary import HEADINGS, scalar_cells
from jaxest.numerics.trees import Array, Params, take
from jaxest.results import Report, Result
from jaxest.uncertainty.checks import require_maximum

if TYPE_CHECKING:
    import pandas as pd

STEP = 2.0**-8  # standard errors
CANCELLED = 1e-6  # of a sum's terms
OFFSETS, STENCIL = np.array([-2.0, -1.0, 1.0, 2.0]), np.array([1.0, -8.0, 8.0, -1.0]) / 12


class _Estimate(NamedTuple):
    estimate: Array
    se: Array
    interval: Array


class Derived(Result, _Estimate):
    """A function of the parameters, as (estimate, se, interval). `interval` has low and high on a new last axis."""

    level = 0.95

    @classmethod
    def of(cls, estimate: np.ndarray, se: np.ndarray, level: float) -> "Derived":
        reach = normal_quantile(level) * se
        derived = cls(estimate[()], se[()], np.stack([estimate - reach, estimate + reach], axis=-1))
        derived.level = level
        return derived

    def table(self) -> "pd.DataFrame":
        """A row for each entry of the value: `estimate`, `se`, and the interval's `low` and `high`."""
        import pandas as pd

        names = [f"value{list(at) if at else ''}".replace(" ", "") for at in np.ndindex(np.shape(self.estimate))]
        columns = np.column_stack([np.ravel(self.estimate), np.ravel(self.se), self.interval.reshape(-1, 2)])
        return pd.DataFrame(columns, names, ["estimate", "se", "low", "high"])

    def _report(self) -> Report:
        cells, more = scalar_cells(table := self.table(), list(table.index), [])
        ends = {HEADINGS[end]: f"{100 * self.level:g}% {end}" for end in ("low", "high")}
        return Report("Delta method", {}, cells.rename(columns=ends), [more])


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
    normal_quantile(level)
    scalars, verdict = fit._scalars, fit._errors.examined
    if not callable(fn):
        raise ModelError(f"`fn` must be a function of the parameters, as in lambda p: 1 / p['rate']; got {fn!r}.")

    def call(params: Params) -> np.ndarray:
        value = fn({name: np.array(params[name])[()] for name in fit.params})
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
    if root is None or not root.size:
        return Derived.of(estimate, np.nan * estimate, level)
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
    return Derived.of(estimate, se, level)
