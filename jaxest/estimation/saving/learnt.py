"""What a model has learnt from its training rows about how to read others, and where a reading keeps that."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxest.families.independent_reader import ItemsReader
from jaxest.families.labels import LabelReader
from jaxest.families.reading import FamilyReading
from jaxest.latent.hmm_reading import ChainReading
from jaxest.latent.reading import MixtureReading
from jaxest.models.custom_columns import CustomReading
from jaxest.models.likelihood import Reading

TYPES = {np.float64: "real", np.int64: "whole", np.bool_: "boolean"}


def learnt_by(reading: Reading) -> dict[str, Any]:
    """Its size depends on the columns and their levels, and not on the rows."""
    gates, mixture = getattr(reading, "gates", {}), getattr(reading, "emission", reading)
    labels = getattr(mixture, "labels", None)
    return {
        "components": [_response(part) for _, part in components(reading)],
        "regressions": {name: owner.designs[key].learnt() for name, (owner, key) in regressions(reading).items()},
        "labels": labels.levels if labels else None,
        "typical": {
            name: {"terms": gate.typical["x loc"], "offset": gate.typical.get("offset loc")}
            for name, gate in gates.items()
        },
    }


def components(reading: Reading) -> Iterator[tuple[str, Reading]]:
    """Each family's or custom model's own reading, with the prefix of its slots."""
    if isinstance(reading, ChainReading):
        yield from components(reading.emission)
    elif isinstance(reading, MixtureReading):
        yield from ((prefix, part) for part, prefix, _ in reading.parts)
    else:
        yield "", reading


def regressions(reading: Reading) -> dict[str, tuple[FamilyReading, str]]:
    """For each regressed parameter, the reading that has its design, and the design's key there."""
    gates = {name: gate.covariates for name, gate in getattr(reading, "gates", {}).items()}
    if isinstance(reading, MixtureReading) and reading.gate:
        gates["weights"] = reading.gate
    found = {name: (gate.reading, gate.reading.keys["loc"]) for name, gate in gates.items()}
    for prefix, part in components(reading):
        if isinstance(part, FamilyReading):
            found |= {prefix + slot: (part, key) for slot, key in part.keys.items()}
    return found


def _response(part: Any) -> dict[str, Any]:
    if isinstance(part, CustomReading):
        return {
            "columns": {name: {"shape": shape, "type": TYPES[kind]} for name, (shape, kind) in part.offered.items()}
        }
    if isinstance(reader := part.reader, ItemsReader):
        return {"items": {name: _levels(own) for name, own in reader.readers.items()}, "width": reader.unnamed_width}
    return {"response": reader.response.names, "width": reader.width, "levels": _levels(reader)}


def _levels(reader: Any) -> list[Any] | None:
    return reader.levels if isinstance(reader, LabelReader) else None
