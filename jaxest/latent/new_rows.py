"""Rows with gaps that a fitted model of multivariate normals has not seen."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxest.data.sequences import EMITTED
from jaxest.families.multivariate_normal import MultivariateNormal
from jaxest.latent.general import GATE
from jaxest.latent.incomplete import IncompleteMixtureLikelihood
from jaxest.latent.likelihood import MixtureLikelihood
from jaxest.models.likelihood import Likelihood


def for_new_rows(likelihood: Any, columns: Any) -> Any:
    """The same model, made ready for any gaps in these rows."""
    if likelihood.sequential:
        return replace(likelihood, mixture=for_new_rows(likelihood.mixture, columns[EMITTED]))
    if not _has_normals(likelihood):
        return likelihood
    y = _responses(columns)[0]
    return _ready(likelihood, y) if np.isnan(y).any() else likelihood


def for_filling_in(likelihood: Likelihood, columns: Any) -> tuple[Likelihood, Any, np.ndarray | None]:
    """The model and the columns to predict from, and the response if every component can condition on it."""
    if not _has_normals(likelihood):
        return likelihood, columns, None
    if len(ys := _responses(columns)) == max(len(_by_component(columns)), 1):
        return _ready(likelihood, ys[0]), columns | {"y": ys[0]}, ys[0]
    return likelihood, {key: _without_response(own) for key, own in columns.items()}, None


def _ready(likelihood: Likelihood, y: np.ndarray) -> Likelihood:
    parts = jax.tree.map(
        lambda node: node.for_gaps(y) if _is_normal(node) else node, _parts(likelihood), is_leaf=_is_normal
    )
    if type(likelihood) is MixtureLikelihood:
        return IncompleteMixtureLikelihood(space=likelihood.space, **parts | {"is_centred": True})
    return replace(likelihood, **parts)  # type: ignore[type-var]


def _by_component(columns: Any) -> list[Any]:
    """Unlike components each have their own columns."""
    return [own for key, own in columns.items() if isinstance(own, dict) and key != GATE]


def _responses(columns: Any) -> list[np.ndarray]:
    return [own["y"] for own in _by_component(columns) or [columns] if "y" in own]


def _has_normals(likelihood: Likelihood) -> bool:
    return any(map(_is_normal, jax.tree.leaves(_parts(likelihood), _is_normal)))


def _parts(likelihood: Likelihood) -> dict[str, Any]:
    """Without the space, in which a normal is a prior."""
    return {name: part for name, part in vars(likelihood).items() if name != "space"}


def _is_normal(node: Any) -> bool:
    return isinstance(node, MultivariateNormal)


def _without_response(own: Any) -> Any:
    return {key: values for key, values in own.items() if key != "y"} if isinstance(own, dict) else own
