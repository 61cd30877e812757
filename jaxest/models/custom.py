"""A model written by the user as a JAX log-likelihood."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Whole
from jaxest.data.table import Table, numeric, quoted
from jaxest.errors import DataError, ModelError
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
    ) -> None:
        if not callable(loglik) or not all(f is None or callable(f) for f in (log_prior, sample)):
            raise ModelError("`loglik`, `log_prior` and `sample` must be functions, as in loglik(p, row).")
        if not isinstance(params, Mapping) or not params:
            raise ModelError("`params` must be a dict of at least one parameter, as in {'mu': jx.real()}.")
        for name, parameter in params.items():
            if not (isinstance(name, str) and isinstance(parameter, Parameter)):
                raise ModelError(
                    f"`params` maps {name!r} to {parameter!r}, but must map a name to a declaration such as "
                    "jx.real(3) or jx.positive(init=1.0)."
                )
        self.loglik, self.params, self.log_prior, self.sample = loglik, dict(params), log_prior, sample
        self._spaces = {use_priors: Space.of(self.params, {}, use_priors) for use_priors in (False, True)}
        self.init = {name: p.init for name, p in params.items() if p.init is not None}

    def __repr__(self) -> str:
        return f"Model({getattr(self.loglik, '__name__', 'loglik')})"

    @property
    def has_prior(self) -> bool:
        return self.log_prior is not None or bool(self._spaces[True].priors)

    def bind(self, table: Table, request: Request) -> Binding:
        columns, unreadable = _numeric_columns(table)
        try:
            likelihood, used, whole = self._trace_as_floats_or_whole(columns, request.use_priors)
        except KeyError as error:
            (name,) = error.args
            if name in unreadable:
                raise unreadable[name] from None
            raise ModelError(
                f"The model asks for {name!r}, but its parameters are {quoted(self.params)} and the data's "
                f"columns are {quoted(table.columns or []) or 'unnamed'}."
            ) from error
        read = partial(_read, {name: (columns[name].shape[1:], name in whole) for name in used})
        return Binding(likelihood, Dataset(read(table)[0], request.counts).keep(), read, None)

    def _trace_as_floats_or_whole(
        self, columns: dict[Any, np.ndarray], use_priors: bool
    ) -> tuple[Likelihood, list[Any], set[Any]]:
        """Integer arithmetic overflows and gives float32, so columns stay whole only if the model needs it."""
        integers = {name for name, values in columns.items() if values.dtype.kind in "iu"}
        booleans = {name for name, values in columns.items() if values.dtype.kind == "b"}
        failures = []
        for whole in dict.fromkeys(map(frozenset, [(), integers, booleans, integers | booleans])):
            row = {
                name: jax.ShapeDtypeStruct(
                    values.shape[1:], _whole_type(values) if name in whole else np.float64
                )
                for name, values in columns.items()
            }
            try:
                return *self._trace(row, use_priors), set(whole)
            except (TypeError, IndexError) as error:
                failures.append(error)
        raise ModelError(
            f"The model could not be traced for one row, of shape {_describe(row)}. It must be pure JAX: "
            f"jax.numpy in place of NumPy, and jnp.where in place of `if`. JAX says: {failures[-1]}"
        ) from failures[-1]

    def _trace(self, row: dict[Any, Any], use_priors: bool) -> tuple[Likelihood, list[Any]]:
        """Trace on the columns that the model reads, so that the others are never copied."""
        space = self._spaces[use_priors]
        params, key = space.shapes(), jax.ShapeDtypeStruct((2,), np.uint32)
        names = list(row)

        def on_columns(function: Callable[..., Array], used: list[Any], *inputs: Any) -> tuple[Traced, Any]:
            def call(cells: list[Array], p: Params, *rest: Any) -> Array:
                blank = {name: np.zeros(row[name].shape, row[name].dtype) for name in names}
                full = blank | dict(zip(used, cells, strict=True))
                return function({name: p[name] for name in self.params}, *rest, full.get(None, full))

            return trace(call, [row[name] for name in used], params, *inputs)

        def both(used: list[Any]) -> tuple[Traced, Traced | None]:
            loglik = _one_number(
                *on_columns(self.loglik, used), f"log-likelihood of one row, {_describe(row)},"
            )
            return loglik, on_columns(self.sample, used, key)[0] if self.sample else None

        traces = both(names)
        used = [name for i, name in enumerate(names) if any(t and t.reads()[i] for t in traces)] or names[:1]
        loglik, sample = traces if used == names else both(used)
        prior = (
            _one_number(*trace(self.log_prior, params), "`log_prior`")
            if self.log_prior and use_priors
            else None
        )
        return CustomLikelihood(space, loglik, prior, sample, loglik.values_computed()), used


@pytree
class CustomLikelihood(Likelihood):
    space: Space
    loglik: Traced
    joint_prior: Traced | None
    sample: Traced | None
    values_per_row: int = static()

    def width(self, lanes: int = 1) -> int:
        return lanes * (self.values_per_row // 4 + 1)  # most are fused away and never stored

    @property
    def takes_lanes(self) -> bool:
        # Batched LAPACK calls can deadlock; see `numerics.linalg`.
        return not any(traced and traced.calls_lapack() for traced in (self.loglik, self.joint_prior))

    def log_density(self, params: Params, row: Any) -> Array:
        return jnp.reshape(self.loglik(row, params), ())

    def log_prior(self, params: Params) -> Array:
        return super().log_prior(params) + (
            jnp.reshape(self.joint_prior(params), ()) if self.joint_prior else 0.0
        )

    def draw(self, params: Params, key: Array, row: Any) -> Array:
        if self.sample is None:
            raise ModelError(
                "This model cannot draw data. Give it a sampler: jx.Model(..., sample=function)."
            )
        return self.sample(row, params, key)


def _numeric_columns(table: Table) -> tuple[dict[Any, np.ndarray], dict[Hashable, DataError]]:
    """The numeric columns, a lone array being named None, and why each of the others is not numeric."""
    if table.columns is None:
        return {None: numeric(table.array, "The data")}, {}
    columns, unreadable = {}, {}
    for name, column in table.columns.items():
        try:
            columns[name] = numeric(column, f"Column {name!r}")
        except DataError as error:
            unreadable[name] = error
    if not columns:
        raise next(iter(unreadable.values()))
    return columns, unreadable


def _read(layout: dict[Any, tuple[tuple[int, ...], bool]], table: Table) -> tuple[list[Any], None]:
    columns: list[Any] = []
    for name, (shape, whole) in layout.items():
        if name is None and table.columns is not None:
            raise DataError("The model was fitted to one array, but these data have named columns.")
        label = "The data" if name is None else f"Column {name!r}"
        values = numeric(table.array if name is None else table.column(name), label)
        if values.shape[1:] != shape or (whole and values.dtype.kind == "f"):
            expected = f"{'whole numbers in ' * whole}rows of shape {shape}"
            raise DataError(
                f"{label} has {values.dtype} rows of shape {values.shape[1:]}; expected {expected}."
            )
        columns.append(Whole(values.astype(_whole_type(values), copy=False)) if whole else values)
    return columns, None


def _whole_type(values: np.ndarray) -> type:
    return np.bool_ if values.dtype.kind == "b" else np.int64


def _one_number(traced: Traced, result: Any, label: str) -> Traced:
    if getattr(result, "size", None) != 1:
        came = f"has shape {result.shape}" if hasattr(result, "shape") else f"is a {type(result).__name__}"
        raise ModelError(
            f"The {label} {came}, but must be one number. Sum over the row's own entries, and read data "
            "only through `row`."
        )
    if narrow := traced.narrow_float():
        raise ModelError(
            f"The {label} computes in {narrow}, which keeps too few digits to find a maximum. Remove casts "
            "to it, and import jaxest before making any JAX array."
        )
    if not jnp.issubdtype(result.dtype, jnp.floating):
        raise ModelError(f"The {label} has type {result.dtype}, but must be a real number.")
    return traced


def _describe(row: dict[Any, Any]) -> str:
    shapes = {name: cell.shape for name, cell in row.items()}
    return str(shapes.get(None, shapes))
