"""What the files of fits and of posteriors both hold: the model, what it learnt, and a trace of the rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxest.errors import DataError, ModelError
from jaxest.estimation.observations import Observations
from jaxest.estimation.saving.description import PASS_IT, copy_of, describe, model_of
from jaxest.estimation.saving.learnt import learnt_by
from jaxest.estimation.saving.probe import invent_probe, probed
from jaxest.estimation.saving.rebinding import rebind
from jaxest.estimation.saving.rows import Withheld, trace_of
from jaxest.estimation.saving.stand_ins import Columns, kinds_of
from jaxest.estimation.settings import Options
from jaxest.models.likelihood import Binding, Estimable, Reading
from jaxest.numerics.trees import Params


class Opened(NamedTuple):
    model: Estimable
    binding: Binding  # to invented rows
    rows: Withheld


def shared_contents(
    result: Any, params: Params, use_priors: bool, weighing: dict[str, Any], rows: Observations | None
) -> dict[str, Any]:
    """`params` are values at which the model has a likelihood. `rows` is None if they cannot be read any more."""
    description, own = describe(result.model)
    contents = {
        "model": description,
        "learnt": learnt_by(result._reading),
        "uses_priors": use_priors,
        "params": {name: np.asarray(value) for name, value in params.items()},
        "n_obs": result.n_obs,
        "weighing": weighing,
        "has_sampling_weights": rows is not None and rows.sampling is not None,
        "rows": _trace(rows, result, params),
    }
    binding, stand_ins = _rehearsed(result, contents)
    if own:
        probe = invent_probe(contents["learnt"], (contents["rows"] or {}).get("moments", {}))
        contents["probe"] = {"columns": probe, "values": probed(binding, stand_ins, probe, params)}
    return contents


def opened(contents: dict[str, Any], given: Any) -> Opened:
    model = model_of(contents["model"], given)
    binding, stand_ins = _bound(copy_of(contents["model"], model), contents)
    params, space = contents["params"], binding.likelihood.space
    if {name: c.shape for name, c in space.constraints.items()} != {n: np.shape(v) for n, v in params.items()}:
        raise ModelError(f"The parameters in the file are not those of {model}. {PASS_IT}")
    if probe := contents.get("probe"):
        values = probed(binding, stand_ins, probe["columns"], params)
        if not np.allclose(values, probe["values"], rtol=1e-7, atol=1e-7, equal_nan=True):
            raise ModelError(f"{model} gives another log-likelihood or prior than the saved model did. {PASS_IT}")
    return Opened(model, binding, Withheld.of_file(binding, params, contents["rows"], contents["has_sampling_weights"]))


def stated_options(options: Options) -> dict[str, Any]:
    """An optax optimiser is code, so later refits choose their own method."""
    return options._asdict() | {"method": options.method if isinstance(options.method, str) else "auto"}


def _trace(rows: Observations | None, result: Any, params: Params) -> dict[str, Any] | None:
    try:
        return None if rows is None else trace_of(rows, result._likelihood, params)
    except DataError:  # they were too large to copy, and have changed or gone; the result is still worth keeping
        return None


def _bound(model: Estimable, contents: dict[str, Any]) -> tuple[Binding, Columns]:
    binding, stand_ins = rebind(model, contents["learnt"], contents["uses_priors"], [*contents["weighing"].values()])
    if binding.likelihood.latent:  # the components stay in the order of the saved parameters
        binding = replace(binding, likelihood=replace(binding.likelihood, exchangeable=False))  # type: ignore[type-var]
    return binding, stand_ins


def _rehearsed(result: Any, contents: dict[str, Any]) -> tuple[Binding, Columns]:
    """As `opened` will do it, so that no file is written that would not open."""
    try:
        binding, stand_ins = _bound(model := copy_of(contents["model"], result.model), contents)
    except (DataError, ModelError, TypeError) as error:
        raise ModelError(f"{result.model} cannot be saved ({error}) Pickle the result instead.") from error
    if _form(model, binding.reading) != _form(result.model, result._reading):
        raise ModelError(
            f"{result.model} cannot be saved, as it would come back as {model}. Pickle the result instead."
        )
    return binding, stand_ins


def _form(model: Estimable, reading: Reading) -> tuple[Any, ...]:
    """A family's pytree shows the options that its text may not."""
    return repr(model), jax.tree.structure(kinds_of(model)), reading.terms, reading.levels
