"""`load`."""

import os
from typing import Any

from jaxest.bayes.saving import posterior_with_rows, posterior_without_rows
from jaxest.errors import ModelError
from jaxest.estimation.saving import archive
from jaxest.estimation.saving.loaded_fits import fit_with_rows, fit_without_rows
from jaxest.estimation.saving.results import opened
from jaxest.numerics.precision import require_x64

READERS: dict[str, Any] = {
    "fit": (fit_without_rows, fit_with_rows),
    "posterior": (posterior_without_rows, posterior_with_rows),
}


def load(
    path: str | os.PathLike[str],
    model: Any = None,
    data: Any = None,
    *,
    counts: Any = None,
    sampling_weights: Any = None,
) -> Any:
    """Open a file that `Fit.save` or `Posterior.save` wrote. No code in it is run.

    Parameters
    ----------
    path : str or path
    model : Model, Mixture, HMM or family, optional
        The model that was fitted. It is needed only if it holds code: a `jx.Model`, a family of your own, or a
        formula that calls more than transforms and elementwise functions. Any other model is refused.
    data : optional
        The rows that were fitted, for profiles, the bootstrap and whatever else reads them. Others are refused.
    counts, sampling_weights : array, optional
        With `data`, those that the fit had. The file remembers a column's name.

    Returns
    -------
    Fit or Posterior

    Examples
    --------
    >>> import tempfile
    >>> import jaxest as jx
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jx.fit_mle(jx.Bernoulli(), [1, 0], counts=[70, 30]).save(f"{folder}/coin.npz")
    ...     print(round(jx.load(f"{folder}/coin.npz").params["p"], 4))
    0.7
    """
    require_x64()
    given = {key: v for key, v in {"counts": counts, "sampling_weights": sampling_weights}.items() if v is not None}
    if given and data is None:
        raise ModelError(f"`{next(iter(given))}` belong to the rows, so they need `data=` too.")
    contents = archive.read(path)
    with archive.blaming(path):
        without_rows, with_rows = READERS[contents["result"]]
        result = without_rows(contents, file := opened(contents, model))
    return result if data is None else with_rows(contents, file, result, data, contents["weighing"] | given)
