"""`simulate`."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxest.data.memory import gigabytes
from jaxest.data.table import Table
from jaxest.errors import ModelError, whole_number
from jaxest.estimation.draws import draw_responses
from jaxest.estimation.lazy import LazyData
from jaxest.estimation.unseen import Unseen, bind_unseen
from jaxest.models.likelihood import Estimable
from jaxest.numerics.trees import concatenate

BLOCK_CELLS = 2**21  # of covariates and responses on the device at once
MOST_CELLS = 10**9


def simulate(
    model: Estimable, params: Mapping[str, Any], n: int, *, seed: int, covariates: Any = None, lazy: bool = False
) -> Any:
    """Draw a data set from a model. Row `i` depends only on the seed, `i` and its own covariates.

    Parameters
    ----------
    model : family, Mixture or Model
    params : dict
        Shaped like a fit's `params`. Fixed slots may be left out.
    n : int
        The number of rows.
    seed : int
    covariates : dict of arrays or table, optional
        `n` rows of the columns that the model reads besides its response. With `lazy`, fewer rows are used in order
        and then again.
    lazy : bool
        Draw the same rows whenever they are read, on the device, and never store them.

    Returns
    -------
    array, dict of arrays or pandas table
        Data that `fit_mle(model, data)` accepts. An array if the model names no column, a pandas table if
        `covariates` is one and can hold the response, and else a dict. A response with no name is "y".
        With `lazy`, an object that every fit accepts, which has a `len()` and whose slices are ordinary data.

    Examples
    --------
    >>> import jaxest as jx
    >>> data = jx.simulate(jx.Normal(), {"loc": 3.0, "scale": 2.0}, 10_000, seed=0)
    >>> print(jx.fit_mle(jx.Normal(), data).params["loc"].round(0))
    3.0
    >>> endless = jx.simulate(jx.Normal(), {"loc": 3.0, "scale": 2.0}, 10**9, seed=0, lazy=True)
    >>> print(len(endless), abs(endless[:10_000] - data).max() < 1e-12)
    1000000000 True
    """
    n, seed = whole_number(n, "`n`", 1), whole_number(seed, "`seed`", 0)
    if lazy:
        return LazyData(bind_unseen(model, params, min(_length(covariates), n), covariates), n, _key(seed))
    unseen = bind_unseen(model, params, n, covariates)
    data = unseen.as_data(draw_rows(unseen, seed, 0, n), unseen.covariates)
    if hasattr(covariates, "iloc") and isinstance(data, dict) and all(column.ndim == 1 for column in data.values()):
        return type(covariates)(data, index=covariates.index)
    return data


def draw_rows(unseen: Unseen, seed: int, first: int, count: int) -> Any:
    """The raw draws of the rows numbered from `first`."""
    width = sum(leaf[0].size for leaf in jax.tree.leaves(unseen.data.columns))
    if count * width > MOST_CELLS:
        raise ModelError(
            f"{count:,} rows would take {gigabytes(count * width)}; the limit is {MOST_CELLS:,} numbers. "
            "Use `lazy=True`."
        )
    key, step, end = _key(seed), max(BLOCK_CELLS // width, 1), first + count
    step = count if unseen.likelihood.sequential else step
    return concatenate(
        [
            draw_responses(unseen.likelihood, unseen.params, key, unseen.columns(at, min(step, end - at)), at)
            for at in range(first, end, step)
        ]
    )


def _key(seed: int) -> jax.Array:
    return jax.random.PRNGKey(seed % 2**63)


def _length(covariates: Any) -> int:
    return 1 if covariates is None or (isinstance(covariates, Mapping) and not covariates) else Table(covariates).n_rows
