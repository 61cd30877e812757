"""A posterior as the contents of a file, and back."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from jaxest.bayes.batches import Batch
from jaxest.bayes.belief import Belief
from jaxest.bayes.conjugacy import normal_prior
from jaxest.bayes.exact_counts import counts_prior
from jaxest.bayes.hypotheses import Hypotheses
from jaxest.bayes.inference import Inquiry
from jaxest.bayes.points import Points
from jaxest.bayes.posterior import Posterior
from jaxest.bayes.sampling import Plan
from jaxest.data.placement import Placement
from jaxest.data.table import is_name
from jaxest.errors import DataError, FitWarning, ModelError
from jaxest.estimation.fit import frozen
from jaxest.estimation.observations import Observations
from jaxest.estimation.saving import archive
from jaxest.estimation.saving.results import Opened, shared_contents, stated_options
from jaxest.estimation.saving.rows import require_same_rows
from jaxest.estimation.settings import Options
from jaxest.models.likelihood import Binding
from jaxest.numerics.precision import require_x64
from jaxest.numerics.trees import Params, take


def save_posterior(posterior: Posterior, path: Any) -> None:
    require_x64()
    inquiry, belief, counts = posterior._inquiry, posterior._belief, posterior._batch.counts
    point = posterior._with_fixed(take(belief.draw(1, np.random.default_rng(0)), 0))
    weighing = {"counts": counts} if is_name(counts) else {}
    contents = shared_contents(posterior, point, inquiry.model.has_prior, weighing, _rows(posterior))
    contents |= {"result": "posterior", "method": posterior.method, "distribution": belief.stated()}
    contents |= {"options": stated_options(inquiry.options), "method_asked": inquiry.method}
    contents |= {"plan": inquiry.plan._asdict(), "mode": _mode(posterior), "draws": _draws_seen(posterior)}
    archive.write(path, contents)


def posterior_without_rows(contents: dict[str, Any], file: Opened) -> Posterior:
    binding, plan, options = file.binding, Plan(**contents["plan"]), Options(**contents["options"])
    inquiry = Inquiry(file.model, contents["method_asked"], plan, options, "auto", Placement.current())
    belief = _belief(contents["distribution"], binding)
    batch = Batch.without_rows(file.rows, contents["weighing"].get("counts"))
    parts = belief, inquiry, batch, binding.likelihood, binding.reading
    return _with_stored(Posterior(file.model, contents["method"], contents["n_obs"], *parts), contents)


def posterior_with_rows(
    contents: dict[str, Any], file: Opened, posterior: Posterior, data: Any, weighing: dict[str, Any]
) -> Posterior:
    if "sampling_weights" in weighing:
        raise ModelError("A posterior has no `sampling_weights`. Leave them out.")
    batch = Batch.of(data, weighing.get("counts"))
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the posterior gave them
        binding = posterior._inquiry.pose(*batch.together()).binding
    require_same_rows(contents, Observations.of(binding.data, None, None, binding.reading, None), binding, file.binding)
    parts = {"_batch": batch, "_likelihood": binding.likelihood, "_reading": binding.reading}
    return _with_stored(replace(posterior, **parts), contents)  # type: ignore[arg-type]


def _belief(stated: dict[str, Any], binding: Binding) -> Belief:
    if (kind := stated["kind"]) in ("points", "hypotheses"):
        return (Points if kind == "points" else Hypotheses).from_stated(stated)
    prior: Any = {"normal": normal_prior, "counts": counts_prior}[kind](binding)
    return prior.as_stated(stated)


def _with_stored(posterior: Posterior, contents: dict[str, Any]) -> Posterior:
    """Both are cached properties."""
    if (mode := contents["mode"]) is not None:
        vars(posterior)["mode"] = frozen({name: np.array(value) for name, value in mode.items()})
    if (drawn := contents["draws"]) is not None:
        every, shape = contents["params"] | drawn, posterior._inquiry.plan[:2]
        shapes = {name: (*shape, *value.shape) for name, value in contents["params"].items()}
        vars(posterior)["draws"] = {name: np.broadcast_to(every[name], own) for name, own in shapes.items()}
    return posterior


def _rows(posterior: Posterior) -> Observations | None:
    try:
        return posterior._observations
    except DataError:  # they were too large to copy, and have changed or gone
        return None


def _mode(posterior: Posterior) -> Params | None:
    """Where it takes a search, that needs the rows."""
    try:
        return posterior.mode
    except (DataError, ModelError):
        return None


def _draws_seen(posterior: Posterior) -> Params | None:
    """Another NumPy may draw others from the same seed. Chains are in the distribution already."""
    if "draws" not in vars(posterior) or posterior.method in ("nuts", "laplace"):
        return None
    return {name: posterior.draws[name] for name in posterior._likelihood.space.free}
