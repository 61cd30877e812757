"""Sandwich standard errors."""

from typing import Any

import numpy as np

from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.fit import Fit, frozen
from jaxest.numerics.trees import Params
from jaxest.uncertainty.checks import require_maximum


@as_fitted
def robust_se(fit: Fit, cluster: Any = None) -> Params:
    """Sandwich errors, shaped like `fit.se`. They hold where the model's variance or shape is wrong.

    The sandwich is taken over all parameters, with no small-sample factor (HC0 and CR0).

    Parameters
    ----------
    fit : Fit
    cluster : str or array, optional
        A column's name, or a label for each row of the data. Rows in one cluster may be dependent.

    Examples
    --------
    >>> import jaxest as jx
    >>> fit = jx.fit_mle(jx.Normal(scale=1.0), [0.0, 0.0, 8.0, 8.0])
    >>> print(fit.se["loc"].round(6), jx.robust_se(fit)["loc"].round(6))
    0.5 2.0
    """
    require_maximum(fit, "robust_se")
    factor = fit._errors.in_scalars(fit._errors.sandwich_root(cluster))
    return frozen(fit._scalars.unflatten(np.linalg.norm(factor, axis=0)))
