"""What happened to each start, and its climb, as tables."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.estimation.race import Race
from jaxest.estimation.scalars import Scalars, flat_values_of_each
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import concatenate, power_of_two, take
from jaxest.solvers.driver import Trace
from jaxest.solvers.lane import Code

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Record:
    starts: dict[str, list[Any]]
    climb: Trace  # one entry for the start and one for each iteration
    rows: np.ndarray  # that each entry of `climb` ran on
    others: dict[str, np.ndarray] = field(default_factory=dict)  # the other starts' steps, as columns

    @classmethod
    def of(cls, race: Race, winner: int, verdict: Verdict, log_priors: np.ndarray) -> "Record":
        pieces = race.batch.history(winner)
        last = max((trace.n_iter.max(initial=0) for _, trace in pieces), default=0)
        for n_rows, trace in verdict.steps:
            pieces.append((n_rows, trace._replace(n_iter=trace.n_iter + last)))
        climb = concatenate([trace for _, trace in pieces])
        rows = np.concatenate([np.full(len(trace.n_iter), n_rows) for n_rows, trace in pieces])
        # A point is evaluated again on each change of rows; keep its latest evaluation.
        later_least = np.minimum.accumulate(np.r_[climb.n_iter[1:], np.inf][::-1])[::-1]
        kept = climb.n_iter < later_least
        climb = take(climb, kept)

        agreeing = set(race.agreeing(winner))
        by_start = {race.entries[i].start: i for i in [*np.argsort(race.values, kind="stable"), winner]}
        lanes = [by_start[start] for start in sorted(by_start)]
        starts: dict[str, list[Any]] = {
            "kind": [race.entries[i].kind for i in lanes],
            "loglik": [float(race.lanes.value[i] - log_priors[i]) for i in map(race.stand_in, lanes)],
            "status": [verdict.status if i == winner else _status(race, i, i in agreeing, verdict) for i in lanes],
            "rows": [race.entries[i].rows for i in lanes],
            "n_iter": [int(climb.n_iter[-1] if i == winner else race.lanes.n_iter[i]) for i in lanes],
            "agrees": [i in agreeing for i in lanes],
        }
        return cls(starts, climb, rows[kept], _steps_of(race, [i for i in lanes if i != winner]))

    def restarts(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.starts).rename_axis("start")

    def climbs(self) -> "pd.DataFrame":
        """A row for each step: its `start` (-1 for the winner), `iteration`, the `value` climbed, and its `rows`."""
        import pandas as pd

        own = {"start": -1, "iteration": self.climb.n_iter, "value": self.climb.value, "rows": self.rows}
        steps = pd.concat([pd.DataFrame(part) for part in (own, self.others) if part], ignore_index=True)
        return steps.drop_duplicates(["start", "iteration"], keep="last").sort_values(["start", "iteration"])

    def history(self, scalars: Scalars, with_prior: bool) -> "pd.DataFrame":
        import pandas as pd

        columns = {
            "loglik": self.climb.loglik,
            **({"log_posterior": self.climb.value} if with_prior else {}),
            "rows": self.rows,
        }
        table = pd.DataFrame(columns, index=pd.Index(self.climb.n_iter, name="iteration"))
        if not self.climb.theta.size:
            return table
        thetas = np.resize(self.climb.theta, (power_of_two(max(len(table), 64)), self.climb.theta.shape[1]))
        values = np.asarray(flat_values_of_each(scalars.likelihood, thetas))[: len(table)]
        return pd.concat([table, pd.DataFrame(values, table.index, scalars.names)], axis=1)


def _steps_of(race: Race, lanes: list[int]) -> dict[str, np.ndarray]:
    """In one sweep over the rounds, since every fit pays for it."""
    if not lanes or not race.batch.rounds:
        return {}
    starts = np.full(len(race.entries), -1)
    starts[lanes] = [race.entries[i].start for i in lanes]
    parts = []
    for block, n_rows, trace in race.batch.rounds:
        at = np.nonzero(trace.moved[:, : len(block)] & (starts[block] >= 0))
        parts.append((starts[block[at[1]]], trace.n_iter[at], trace.value[at], np.full(len(at[0]), n_rows)))
    return dict(
        zip(("start", "iteration", "value", "rows"), map(np.concatenate, zip(*parts, strict=True)), strict=True)
    )


def _status(race: Race, lane: int, agrees: bool, verdict: Verdict) -> str:
    if retired := race.entries[lane].retired:
        return retired
    if agrees:
        return verdict.status
    return "ok" if race.lanes.code[lane] == Code.CONVERGED else "not_converged"
