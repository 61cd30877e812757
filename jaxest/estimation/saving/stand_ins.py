"""Invented rows with the columns and levels of the training data, for a loaded model to be bound to."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxest.data.table import Table, is_name
from jaxest.estimation.outlines import stand_in_for
from jaxest.families.censored import Censored
from jaxest.families.family import Family
from jaxest.families.independent import Independent
from jaxest.families.multinomial import Multinomial
from jaxest.latent.hmm import HMM
from jaxest.latent.mixture import Mixture

N_ROWS = 2
KNOWN = {"low": -np.inf, "high": np.inf, "event": 1.0}  # any other, such as `trials`, is `MANY`
MANY = 1e6
OF_TYPE = {"real": 0.5, "whole": 2.0, "boolean": 1.0}  # each rules out the types that are narrower
Columns = dict[Hashable, Any]  # data that are one array are under None


def kinds_of(model: Any) -> list[Any]:
    """The families and custom models that it is made of."""
    model = model.emissions if isinstance(model, HMM) else model
    return model.kinds if isinstance(model, Mixture) else [model]


def stand_ins(model: Any, learnt: dict[str, Any], covariates: Sequence[Hashable]) -> Columns:
    pairs = list(zip(kinds_of(model), learnt["components"], strict=True))
    columns: Columns = dict.fromkeys(covariates, np.zeros(N_ROWS))
    for _, own in pairs:
        for name, form in own.get("columns", {}).items():
            columns[name] = np.full((N_ROWS, *form["shape"]), OF_TYPE[form["type"]])
    alike = [kind for kind, own in pairs if "response" in own and not kind.is_vector]
    for kind, own in sorted(pairs, key=lambda pair: bool(pair[1].get("levels"))):  # levels must not be overwritten
        if isinstance(kind, Family):
            responses = _items(kind, own) if isinstance(kind, Independent) else _response(kind, alike, own)
            columns |= {
                name: np.reshape(y, np.shape(columns[name])) if np.ndim(columns.get(name, 0)) > np.ndim(y) else y
                for name, y in responses.items()
            }
    if isinstance(model, HMM) and model.sequence is not None:
        columns.setdefault(model.sequence, np.zeros(N_ROWS))
    if isinstance(model, Mixture) and is_name(model.labels):
        columns[model.labels] = _labelled(learnt["labels"])
    return columns


def _items(model: Independent, learnt: dict[str, Any]) -> Columns:
    columns: Columns = {}
    for name, levels in learnt["items"].items():
        family = model.described if isinstance(model.described, Family) else model.described[name]
        columns |= _response(family, [family], {"response": [name], "width": 1, "levels": levels})
    return columns


def _response(family: Family, alike: list[Family], learnt: dict[str, Any]) -> Columns:
    """With the columns that the family takes as known. It suits all of `alike`, which share it."""
    names = learnt["response"] or [None]
    known: Columns = {
        name: np.full(N_ROWS, KNOWN.get(key, MANY)) for f in [family, *alike] for key, name in f.columns.items()
    }
    if learnt["levels"]:
        return known | {names[0]: _labelled(learnt["levels"])}
    if family.is_vector:
        row = {key: known[name] for key, name in family.columns.items()}
        takes_any_total = isinstance(family, Multinomial) and not family.has_trials
        y = np.broadcast_to(
            1.0 if takes_any_total else family.stand_in(row, learnt["width"]), (N_ROWS, learnt["width"])
        )
        if len(names) == 1:
            return known | {names[0]: y}
        *singles, rest = np.split(y, range(1, len(names)), axis=1)
        return known | dict(zip(names, [*singles, rest], strict=True))
    uncensored = [own.inner if isinstance(own, Censored) else own for own in alike]
    y = stand_in_for(uncensored, uncensored[0], {}, Table(known | {None: np.zeros(N_ROWS)}))
    return known | dict.fromkeys(names, y)  # a range's two ends are equal


def _labelled(levels: list[Any]) -> Any:
    import pandas as pd

    return pd.Categorical.from_codes([0] * N_ROWS, pd.Index(levels, dtype=object, tupleize_cols=False), ordered=True)
