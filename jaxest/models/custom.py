"""A model written by the user as a JAX log-likelihood."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.table import Table, quoted
from jaxest.errors import ModelError
from jaxest.models.custom_columns import Columns, CustomReading, EStepError, Types, choose_types, numeric_columns
from jaxest.models.custom_indexes import refuse_stray_indexes
from jaxest.models.custom_steps import OwnSteps, refuse_narrow_floats
from jaxest.models.likelihood import Binding, Estimable, Likelihood, Request
from jaxest.models.parameters import Parameter
from jaxest.models.space import Space
from jaxest.numerics.tracing import Traced, trace
from jaxest.numerics.trees import Array, Params, pytree, static


class Model(Estimable):
    """A model given by its log-likelihood for one row.

    Parameters
    ----------
    loglik : callable
        `loglik(p, row)` returns one number, in pure JAX. `p` is a dict of parameters. `row` is one
        row of the data: a dict of columns if the data are a dict or a table, else an array.
    params : dict
        Maps each name to `jx.real`, `jx.positive`, `jx.nonnegative`, `jx.interval`, `jx.simplex`,
        `jx.ordered` or `jx.covariance`.
    log_prior : callable, optional
        `log_prior(p)` is a joint prior, added to those on single parameters.
    sample : callable, optional
        `sample(p, key, row)` draws a row's response. `Fit.sample` needs it.
    e_step, m_step : callable, optional
        `e_step(p, row)` returns a pytree of expected statistics, which are summed over the rows.
        `m_step(stats, p)` returns a dict of new parameters; those that it leaves out stay. With both, the model
        is fitted by EM, and the steps are checked against `loglik`.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> import jaxest as jx
    >>> waits = jx.Model(lambda p, t: jnp.log(p["rate"]) - p["rate"] * t, {"rate": jx.positive()})
    >>> print(round(jx.fit_mle(waits, [1.0, 2.0, 4.5]).params["rate"], 6))
    0.4
    """

    def __init__(
        self,
        loglik: Callable[..., Array],
        params: Mapping[str, Parameter],
        log_prior: Callable[..., Array] | None = None,
        sample: Callable[..., Array] | None = None,
        e_step: Callable[..., Any] | None = None,
        m_step: Callable[..., Params] | None = None,
    ) -> None:
        if not callable(loglik) or not all(f is None or callable(f) for f in (log_prior, sample, e_step, m_step)):
            raise ModelError(
                "`loglik`, `log_prior`, `sample`, `e_step` and `m_step` must be functions, as in loglik(p, row)."
            )
        if (e_step is None) != (m_step is None):
            raise ModelError("EM needs both `e_step(p, row)` and `m_step(stats, p)`, but only one was given.")
        if not isinstance(params, Mapping) or not params:
            raise ModelError("`params` must be a dict of at least one parameter, as in {'mu': jx.real()}.")
        for name, parameter in params.items():
            if not (isinstance(name, str) and isinstance(parameter, Parameter)):
                raise ModelError(
                    f"`params` maps {name!r} to {parameter!r}, but must map a name to a declaration such as "
                    "jx.real(3) or jx.positive(init=1.0)."
                )
        self.loglik, self.params, self.log_prior, self.sample = loglik, dict(params), log_prior, sample
        self.e_step, self.m_step = e_step, m_step
        self._spaces = {use_priors: Space.of(self.params, {}, use_priors) for use_priors in (False, True)}
        self.init = {name: p.init for name, p in params.items() if p.init is not None}

    def __repr__(self) -> str:
        return f"Model({getattr(self.loglik, '__name__', 'loglik')})"

    @property
    def has_prior(self) -> bool:
        return self.log_prior is not None or bool(self._spaces[True].priors)

    def bind(self, table: Table, request: Request) -> Binding:
        columns, unreadable = numeric_columns(table)
        types: Types = dict.fromkeys(columns, np.float64)
        try:
            try:
                loglik, sample, e_step, used = self._trace(columns, types)
            except (TypeError, IndexError):
                types = choose_types(columns, lambda types: self._trace(columns, types).used)
                loglik, sample, e_step, used = self._trace(columns, types)
            prior = trace(self.log_prior, self._shapes) if self.log_prior and request.use_priors else None
        except KeyError as error:
            (name,) = error.args
            if name in unreadable:
                raise unreadable[name] from None
            raise ModelError(
                f"The model asks for {name!r}, but its parameters are {quoted(self.params)} and the data's "
                f"columns are {quoted(table.columns or []) or 'unnamed'}."
            ) from error
        _check_one_number(
            loglik, "The log-likelihood of one row", "Sum over the row's own entries, and read data only through `row`."
        )
        if prior:
            _check_one_number(prior, "`log_prior`", "Sum over the parameters' entries.")
        parts = self._spaces[request.use_priors], loglik, prior, sample, loglik.values_computed()
        likelihood = CustomLikelihood(*parts)
        if e_step and self.m_step:
            likelihood = OwnEmLikelihood(*parts, OwnSteps.of(e_step, self.m_step, self._shapes))
        undrawn = [name for name, is_read in zip(used, sample.reads() if sample else (), strict=False) if not is_read]
        offered = {name: (values.shape[1:], types[name]) for name, values in columns.items()}
        reading = CustomReading({name: offered[name] for name in used}, undrawn, offered)
        return Binding(likelihood, Dataset(reading.rows(table)[0], request.counts).keep(), reading)

    @property
    def _shapes(self) -> Params:
        return {name: jax.ShapeDtypeStruct(p.constraint.shape, np.float64) for name, p in self.params.items()}

    def _trace(self, columns: Columns, types: Types) -> "_Traces":
        blank: Columns = {name: np.zeros(values.shape[1:], types[name]) for name, values in columns.items()}

        def on_columns(function: Callable[..., Array], used: list[Any], *inputs: Any) -> Traced:
            call = partial(_on_cells, function, list(self.params), blank, used)
            return trace(call, [blank[name] for name in used], self._shapes, *inputs)

        def each(used: list[Any]) -> _Traces:
            loglik = on_columns(self.loglik, used)
            sample = on_columns(self.sample, used, np.zeros(2, np.uint32)) if self.sample else None
            try:
                return _Traces(loglik, sample, on_columns(self.e_step, used) if self.e_step else None, used)
            except (TypeError, IndexError) as error:
                raise EStepError(error) from error

        names = list(columns)
        traces = each(names)
        reads = np.any([traced.reads()[: len(names)] for traced in traces[:-1] if traced], axis=0)
        used = [name for name, is_read in zip(names, reads, strict=True) if is_read] or names[:1]
        return traces if used == names else each(used)


def _on_cells(
    function: Callable[..., Array], names: list[str], blank: Columns, used: list[Any], cells: Any, p: Params, *rest: Any
) -> Array:
    row = blank | dict(zip(used, cells, strict=True))
    return function({name: p[name] for name in names}, *rest, row.get(None, row))


class _Traces(NamedTuple):
    """The user's functions of a row, as functions of the columns in `used`."""

    loglik: Traced
    sample: Traced | None
    e_step: Traced | None
    used: list[Any]


@pytree
class CustomLikelihood(Likelihood):
    space: Space
    loglik: Traced
    joint_prior: Traced | None
    sample: Traced | None
    values_per_row: int = static()
    is_opaque = True

    def width(self, lanes: int = 1) -> int:
        return lanes * (self.values_per_row // 4 + 1)  # most are fused away and never stored

    @property
    def takes_lanes(self) -> bool:
        # Batched LAPACK calls can deadlock; see `numerics.linalg`.
        return not any(traced and traced.calls_lapack() for traced in (self.loglik, self.joint_prior))

    @property
    def is_small(self) -> bool:
        return super().is_small and not self.loglik.uses(("scan", "while"))

    def check_rows(self, columns: Any) -> None:
        refuse_stray_indexes(self.loglik, self.space, columns)

    @property
    def has_prior(self) -> bool:
        return self.joint_prior is not None or super().has_prior

    def log_density(self, params: Params, row: Any) -> Array:
        return jnp.reshape(self.loglik(row, params), ())

    def log_prior(self, params: Params) -> Array:
        return super().log_prior(params) + (jnp.reshape(self.joint_prior(params), ()) if self.joint_prior else 0.0)

    def draw(self, params: Params, key: Array, row: Any) -> Array:
        if self.sample is None:
            raise ModelError("This model cannot draw data. Give it a sampler: jx.Model(..., sample=function).")
        return self.sample(row, params, key)

    def expected(self, params: Params, row: Any) -> Array:
        raise ModelError("A jx.Model does not say what its response's mean is. Compute it from `fit.params`.")


@pytree
class OwnEmLikelihood(CustomLikelihood):
    steps: OwnSteps
    has_own_steps = True

    @property
    def takes_lanes(self) -> bool:
        return super().takes_lanes and not self.steps.calls_lapack()


def _check_one_number(traced: Traced, label: str, remedy: str) -> None:
    result = traced.result
    if getattr(result, "size", None) != 1:
        came = f"has shape {result.shape}" if hasattr(result, "shape") else f"is a {type(result).__name__}"
        raise ModelError(f"{label} {came}, but must be one number. {remedy}")
    refuse_narrow_floats(traced, label)
    if not jnp.issubdtype(result.dtype, jnp.floating):
        raise ModelError(f"{label} has type {result.dtype}, but must be a real number.")
