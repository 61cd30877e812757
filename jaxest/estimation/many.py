"""`fit_many`."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxest.data.grouping import Grouping, beside, group, rows_of
from jaxest.data.placement import Placement
from jaxest.data.source import source_of
from jaxest.data.table import Table, is_name, quoted
from jaxest.errors import DataError, FitWarning, ModelError
from jaxest.estimation.data_sets import DataSets, read_data_sets
from jaxest.estimation.fit import frozen
from jaxest.estimation.fits import Fits, tally
from jaxest.estimation.fitting import pose
from jaxest.estimation.many_search import ManySearch
from jaxest.estimation.problem import Problem
from jaxest.estimation.settings import Options
from jaxest.models.likelihood import Estimable
from jaxest.solvers.progress import Progress


def fit_many(
    model: Estimable,
    data: Any,
    by: Any = None,
    estimator: str = "mle",
    *,
    counts: Any = None,
    sampling_weights: Any = None,
    init: Any = None,
    restarts: int | None = None,
    method: Any = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    progress: bool | str = "auto",
    devices: Any = None,
) -> Fits:
    """Fit one model to each of many data sets. Each has its own status, and a bad one does not stop the rest.

    Parameters
    ----------
    model : family, Mixture or Model
    data : list of data sets, array or dict of arrays with one more leading axis, or table
        The data sets may differ in size. They share their levels and the columns of their formulas.
    by : str, list of str, or array, optional
        The columns whose values split a table into data sets, or a label for each row. Groups come sorted.
    estimator : "mle" or "map"
    counts, sampling_weights : str or array, optional
        A column's name, or numbers laid out as the rows are.
    init, restarts, method, tol, max_iter, seed, progress
        As in `fit_mle`, for each data set.
    devices : "all", int or list of JAX devices, optional
        Those of this process that share out the data sets.

    Returns
    -------
    Fits

    Examples
    --------
    >>> import jaxest as jx
    >>> fits = jx.fit_many(jx.Normal(), [[1, 2, 6], [10, 20]])
    >>> print(fits.params["loc"].round(6), fits.status)
    [ 3. 15.] ['ok' 'ok']
    """
    use_priors, options = uses_priors(estimator), Options(init, restarts, method, tol, max_iter, seed)
    if (place := Placement.of(devices, None)).everywhere:
        raise ModelError("Each process fits its own data sets in fit_many. Pass devices=jax.local_devices().")
    grouping = group(data, by)
    weights = [beside(grouping, given, by is not None) for given in (counts, sampling_weights)]
    pose_rows = partial(_pose_rows, model, weights, options, use_priors)
    with place.in_use(), Progress(progress, "data sets") as bar:
        try:
            sets, notes = read_data_sets(grouping, partial(pose_rows, _without_groups(grouping)))
        except (DataError, ModelError) as error:
            if not any(repr(name) in str(error) for name in grouping.names):
                raise
            sets, notes = read_data_sets(grouping, partial(pose_rows, grouping.table))  # the model reads one of them
        fits = fit_each(sets, bar, grouping.keys, grouping.names)
    if notes := [*_failures(fits), *notes]:
        warnings.warn(" ".join(notes), FitWarning, stacklevel=2)
    return fits


def uses_priors(estimator: Any) -> bool:
    if not isinstance(estimator, str) or estimator not in ("mle", "map"):
        raise ModelError(f"`estimator` must be 'mle' or 'map', but is {estimator!r}.")
    return estimator == "map"


def fit_each(sets: DataSets, progress: Progress, keys: Sequence[Any], by: tuple[Any, ...] = ()) -> Fits:
    search = ManySearch(sets, progress).run()
    params, se, loglik, value = search.found
    each = {"loglik": loglik, "n_obs": search.n_obs, "status": search.status.astype(str), "message": search.message}
    return Fits(
        model=sets.problem.model,
        params=frozen(params),
        se=frozen(se),
        log_posterior=value if sets.problem.use_priors else None,
        keys=list(keys),
        _by=by,
        _sets=sets,
        _is_lane=search.is_lane,
        **frozen(each),
    )


def _pose_rows(
    model: Estimable, weights: list[Any], options: Options, use_priors: bool, table: Table, rows: np.ndarray | None
) -> Problem:
    data = table.columns or table.array
    if rows is None and source_of(data) is not None:  # a memory map is loaded, since lanes need their rows
        rows = np.arange(table.n_rows)
    if rows is not None:
        data = rows_of(table, rows)
        weights = [given if given is None or is_name(given) else np.asarray(given)[rows] for given in weights]
    return pose(model, data, weights[0], weights[1], options, use_priors=use_priors)


def _without_groups(grouping: Grouping) -> Table:
    """Without the columns that name the groups, which would be taken for a response."""
    table = grouping.table
    if not grouping.names or table.columns is None:
        return table
    return Table({name: column for name, column in table.columns.items() if name not in grouping.names})


def _failures(fits: Fits) -> list[str]:
    failed = np.flatnonzero((fits.status != "ok") & (fits.status != "boundary"))
    if not len(failed):
        return []
    keys = [fits.keys[i] for i in failed]
    return [
        f"{len(failed):,} of {len(fits):,} data sets have no regular maximum ({tally(fits.status[failed])}): "
        f"{quoted(keys)}. See `.status` and `.message`. For {keys[0]!r}: {fits.message[failed[0]]}"
    ]
