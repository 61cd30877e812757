"""A fit as the contents of a file."""

from typing import Any

import numpy as np

from jaxest.errors import DataError, ModelError
from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.fit import Fit
from jaxest.estimation.saving import archive
from jaxest.estimation.saving.results import shared_contents, stated_options
from jaxest.estimation.saving.stored_errors import StoredErrors
from jaxest.models.constraints import Bounded
from jaxest.numerics.precision import require_x64

FACTS = ("loglik", "log_posterior", "n_params", "n_iter", "status", "message", "flagged", "method")


@as_fitted
def save_fit(fit: Fit, path: Any) -> None:
    require_x64()
    problem, history = fit._problem, fit.history
    n_scores = 2 + problem.use_priors  # the columns before the parameters, which may have the same names
    contents = shared_contents(fit, fit.params, problem.use_priors, problem.weighing, fit._observations)
    contents |= {"result": "fit", "options": stated_options(problem.options), "ends": _ends(fit)}
    contents |= {name: getattr(fit, name) for name in FACTS}
    contents |= {
        "errors": _errors(fit),
        "restarts": fit.restarts.to_dict("list"),
        "history": {
            "iteration": history.index.to_numpy(),
            **{name: column.to_numpy() for name, column in history.iloc[:, :n_scores].items()},
            "params": history.iloc[:, n_scores:].to_numpy(float),
        },
        "climbs": fit._record.others,
    }
    archive.write(path, contents)


def _errors(fit: Fit) -> dict[str, Any]:
    errors = fit._errors
    if isinstance(errors, StoredErrors):
        return errors.stated
    stated = {"is_at_maximum": errors.verdict.root is not None or errors.is_pending, "reason": errors.verdict.reason}
    try:
        root = errors.root
    except (DataError, ModelError):  # there are too many parameters for errors, or the rows have gone
        return stated | {"cov_root": None, "whole_root": None, "ridges": None}
    ridges = errors.examined.directions.get("unidentified")
    cov_root = errors.cov_root
    has_gaps = root is not None and root.size > 0 and np.isnan(cov_root).any()
    return stated | {
        "cov_root": cov_root,
        "whole_root": fit._scalars.along(root.T) if root is not None and has_gaps else None,
        "ridges": None if ridges is None else fit._scalars.along(ridges),
    }


def _ends(fit: Fit) -> dict[str, Any]:
    """The range of each end point of the support, at which its interval is cut off."""
    blocks = fit._likelihood.space.blocks() if fit._likelihood.has_cliffs else ()
    bounded = {name: c.bounds for name, c, _ in blocks if isinstance(c, Bounded) and c.closed}
    return {name: [np.asarray(end, float) for end in ends] for name, ends in bounded.items()}
