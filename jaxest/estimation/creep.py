"""Telling a bent valley that leads to infinity from a ridge, which looks the same from any one point far along it."""

from dataclasses import replace

import numpy as np

from jaxest.estimation.race import Race
from jaxest.estimation.verdict import Verdict

LONG_CLIMB = 100  # iterations
LEAST_GROWTH = 0.25  # in logs, over the second half of the climb


def with_creep_as_runaway(race: Race, lane: int, verdict: Verdict) -> Verdict:
    """Nothing draws a climb along a true ridge. One that went on and on along it was gaining all the way."""
    if verdict.status != "unidentified" or verdict.is_rough:
        return verdict
    traces = [trace for n_rows, trace in race.batch.history(lane) if n_rows == len(race.sample)]
    thetas, values = (np.concatenate([getattr(trace, part) for trace in traces]) for part in ("theta", "value"))
    if len(thetas) < LONG_CLIMB or not thetas.size or verdict.value - values[len(values) // 2] > 1:
        return verdict
    is_log, ridges = race.objective.logarithmic, verdict.directions["unidentified"]
    sizes = np.abs(thetas[[len(thetas) // 2, 3 * len(thetas) // 4, -1]])
    growths = np.diff(np.where(is_log, sizes, np.log(sizes + 1e-300)), axis=0)
    is_leaving = (growths > 0).all(axis=0) & (growths.sum(axis=0) > LEAST_GROWTH)
    if not (is_leaving & ridges.any(axis=0)).any():
        return verdict
    directions = {status: rows for status, rows in verdict.directions.items() if status != "unidentified"}
    return replace(verdict, status="no_maximum", directions=directions | {"no_maximum": ridges})
