"""The pictures of a model beside its rows, and which of them suit it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jaxest.plots.canvas import Panel, Pictures, refuse_unused
from jaxest.plots.distributions import density, has_density, has_quantiles, qq, survival
from jaxest.plots.groups import classes, ellipses, has_classes, has_ellipses, states
from jaxest.plots.regressions import has_response, response
from jaxest.plots.view import View

WHOLE = {"density": density, "qq": qq, "survival": survival, "response": response, "classes": classes}
BY_COLUMN = {"ellipses": ellipses, "states": states}
KINDS = (*WHOLE, *BY_COLUMN)


def pictures_of_rows(make_view: Callable[[], View], name: Any) -> Pictures:
    """The rows are read only if one of these is chosen."""
    return {kind: partial(lambda kind: [_panel(make_view(), kind, name)], kind) for kind in KINDS}


def suited_to(view: View) -> list[Panel]:
    """None, if the model does not say how its rows are distributed."""
    return [_panel(view, kind, None) for kind in _kinds_for(view)]


def _panel(view: View, kind: str, name: Any) -> Panel:
    if kind in BY_COLUMN:
        return partial(BY_COLUMN[kind], view, name)
    refuse_unused(f"The picture {kind!r}", name=name)
    return partial(WHOLE[kind], view)


def _kinds_for(view: View) -> list[str]:
    if view.likelihood.sequential:
        return ["states"]
    is_regressed = any(part.terms for part, _, _ in view.parts)
    if not view.is_scalar:
        return ["ellipses"] if has_ellipses(view) else ["classes"] * (has_classes(view) and not is_regressed)
    if view.is_censored and not is_regressed:
        return ["survival", "qq"] * has_quantiles(view)
    if is_regressed and has_response(view):
        first = ["response"]
    else:
        first = ["survival"] * has_quantiles(view) if view.is_censored else ["density"] * has_density(view)
    return first + ["qq"] * has_quantiles(view)
