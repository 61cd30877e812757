"""A check that the code passed back in computes what the saved model's did, on rows that are made up for it."""

from typing import Any

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.table import Table
from jaxest.estimation.objective import row_logliks
from jaxest.estimation.saving.stand_ins import N_ROWS, Columns
from jaxest.models.likelihood import Binding
from jaxest.numerics.trees import Params

TIMES = 6  # that the stand-in rows are repeated


def invent_probe(learnt: dict[str, Any], moments: dict[Any, np.ndarray]) -> Columns:
    """Values for the columns that only custom models read: half near their means, and half plain."""
    components, rng = learnt["components"], np.random.default_rng(0)
    checked = {
        name for own in components if "columns" not in own for name in own.get("items") or own["response"] or [None]
    }
    columns: Columns = {}
    for name, form in (pair for own in components for pair in own.get("columns", {}).items()):
        noise = rng.uniform(-1, 1, (2, TIMES * N_ROWS // 2, *form["shape"]))
        mean, spread, _ = moments[name].reshape(3, *form["shape"]) if name in moments else (1.0, 1.0, 1.0)
        near, plain = mean + spread * noise[0] / 2, np.abs(noise[1])
        near[1::2], plain[1::2] = near[1::2].round(), plain[1::2].round()  # for counts, and for flags
        values = np.concatenate([near, plain])
        if name not in checked:
            columns[name] = {"real": values, "whole": values.round(), "boolean": values > 0.5}[form["type"]]
    return columns


def probed(binding: Binding, stand_ins: Columns, probe: Columns, params: Params) -> np.ndarray:
    """Each row's log-likelihood, and then the log prior."""
    model, again = binding.likelihood, np.tile(np.arange(N_ROWS), TIMES)
    columns = {name: column[again] for name, column in stand_ins.items()} | probe
    with np.errstate(all="ignore"):
        rows = model.arranged(Dataset(binding.reading.rows(Table(columns.get(None, columns)))[0])).to_rows()
    return np.append(row_logliks(model, params, rows), model.log_prior(model.space.from_public(params)))
