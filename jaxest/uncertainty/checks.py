"""What the calls in this layer ask of a fit."""

from jaxest.errors import ModelError
from jaxest.estimation.fit import Fit
from jaxest.numerics.precision import require_x64


def require_fit(fit: object, call: str) -> None:
    require_x64()
    if not isinstance(fit, Fit):
        raise ModelError(f"{call} takes the result of jx.fit_mle or jx.fit_map, but got {type(fit).__name__}.")


def require_maximum(fit: Fit, call: str) -> None:
    """A runaway will do, since the other estimates are sound."""
    require_fit(fit, call)
    if fit._errors.verdict.root is None and not fit._errors.is_pending:
        raise ModelError(f"{call} starts from the likelihood's maximum, and this fit is not at one. {fit.message}")
