"""`checkpoint=`: a search that saves itself as it goes, and goes on from what was saved.

The code that wrote a file replays its journal, or reads its result. Any other code, or a replay that diverges, goes on
from its `points`. Those, `facts` and `probe` are in the user's terms, and are all that a later release must read.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.errors import DataError, ModelError
from jaxest.estimation import checkpoint_file, identity
from jaxest.estimation.race import Entry, Race
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import Params, take
from jaxest.solvers.driver import Trace
from jaxest.solvers.evaluate import value_at
from jaxest.solvers.journal import Diverged, Journal, keeping
from jaxest.solvers.lane import Lane

if TYPE_CHECKING:
    from jaxest.estimation.problem import Problem

SHORTEST_WAIT = 0.1  # seconds between writes
WORK_PER_WRITE = 30  # and at least this many times what the last one took
SAME_VALUE = 1e-10  # relative, between releases

Search = Callable[[Race], tuple[int, Verdict]]


class Checkpoint:
    """The path and the file are checked at once, before the data are read."""

    def __init__(self, path: Any) -> None:
        self.path = checkpoint_file.usable_path(path)
        self.state = checkpoint_file.read(self.path) or {}
        self.due = 0.0

    def run(self, problem: "Problem", race: Race, search: Search) -> tuple[Race, int, Verdict]:
        saved, settings = self.state, race.settings
        self.state = {"build": identity.build(), "facts": identity.plain_facts(problem)}
        self.state["signatures"] = identity.signatures(problem)
        if not saved:
            return self._search(race, search, [], [])
        self._refuse_if_other(saved["facts"], self.state["facts"])
        if saved["build"] != self.state["build"]:
            self._refuse_other_values(race, saved["probe"])
            return self._search(race, search, saved["points"], [])
        self._refuse_if_other(saved["signatures"], self.state["signatures"])
        if "result" in saved:
            return race, *_restore(race, saved["result"])
        self.state["probe"] = saved["probe"]
        if pages := [page.tobytes() for page in saved.pop("journal")]:
            try:
                return self._search(race, search, saved["origins"], pages)
            except Diverged:
                race = Race(race.likelihood, race.data, settings, race.progress)
        return self._search(race, search, saved["points"], [])

    def _search(self, race: Race, search: Search, origins: list[Any], pages: list[bytes]) -> tuple[Race, int, Verdict]:
        def save_if_due() -> None:
            if race.entries and time.monotonic() >= self.due:
                if "probe" not in self.state:
                    self.state["probe"] = _probe(race)
                started, pages = time.monotonic(), [np.frombuffer(page, np.uint8) for page in journal.pages()]
                self._save(points=_points(race, journal), origins=origins, journal=pages)
                self.due = time.monotonic() + max(SHORTEST_WAIT, WORK_PER_WRITE * (time.monotonic() - started))

        race.saved = [(race.likelihood.space.guess(params), n_iter, kind) for params, n_iter, kind in origins]
        journal = Journal(pages, save_if_due)
        try:
            with keeping(journal):
                lane, verdict = search(race)
        finally:
            journal.on_write, journal.answer, journal.running = lambda: None, None, None  # cycles would hold the rows
        race.lanes.theta[lane], race.lanes.value[lane] = verdict.theta, verdict.value
        self._save(points=_points(race, journal), result=_result(race, lane, verdict))
        return race, lane, verdict

    def _save(self, **progress: Any) -> None:
        checkpoint_file.write(self.path, self.state | progress)

    def _refuse_if_other(self, saved: dict[str, Any], now: dict[str, Any]) -> None:
        if others := [name for name in saved if saved[name] != now[name]]:
            named = " and ".join("other data" if name == "data" else f"another {name}" for name in others)
            kind = DataError if others == ["data"] else ModelError
            raise kind(f"The checkpoint {self.path} is of a fit with {named}. {checkpoint_file.REMEDY}")

    def _refuse_other_values(self, race: Race, probe: list[Any]) -> None:
        points, values = zip(*probe, strict=True)
        if not np.allclose(_values(race, points), values, SAME_VALUE, SAME_VALUE * race.data.n_obs, equal_nan=True):
            raise ModelError(
                f"The checkpoint {self.path} is of a fit with other data or another model. {checkpoint_file.REMEDY}"
            )
        self.state["probe"] = probe


def _probe(race: Race) -> list[Any]:
    """The objective at the first start, and beside it: where coefficients are 0, it is blind to their covariates."""
    space, theta = race.likelihood.space, race.lanes.theta[0]
    shift = 0.01 * np.random.default_rng(0).normal(size=space.size) * (space.n_listed() == 0)
    points = [dict(space.values_at(at)) for at in (theta, theta + shift * np.where(theta == 0, 1, np.abs(theta)))]
    return list(zip(points, _values(race, points), strict=True))


def _values(race: Race, points: Any) -> list[float]:
    with keeping(None):
        return [value_at(race.whole.careful(), race.likelihood.space.guess(params)) for params in points]


def _points(race: Race, journal: Journal) -> list[tuple[Params, int, str]]:
    """Where each sound lane stands, how many iterations it has done and its kind, the best first."""
    thetas, n_iter = race.lanes.theta.copy(), race.lanes.n_iter.copy()
    if (run := journal.running) and run.owner is race.batch:
        thetas[run.block], n_iter[run.block] = (
            np.asarray(a)[: len(run.block)] for a in (run.lanes.theta, run.lanes.n_iter)
        )
    pruned = [i for i in np.argsort(-race.values, kind="stable") if race.entries[i].retired == "pruned"]
    return [
        (dict(race.likelihood.space.values_at(thetas[i])), int(n_iter[i]), race.entries[i].kind)
        for i in [*race.live(), *pruned]
    ]


def _result(race: Race, lane: int, verdict: Verdict) -> dict[str, Any]:
    """All that a `Fit` is made from."""
    return {
        "lane": lane,
        "verdict": vars(verdict),
        "entries": [vars(replace(entry, verdict=None)) for entry in race.entries],
        "lanes": race.lanes._replace(memory=None),
        "careful": race.batch.careful,
        "history": race.batch.history(lane),
        "method": race.settings.method,
    }


def _restore(race: Race, result: dict[str, Any]) -> tuple[int, Verdict]:
    lane, batch, verdict = int(result["lane"]), race.batch, Verdict(**result["verdict"])
    race.entries = [Entry(**entry) for entry in result["entries"]]
    race.settings = replace(race.settings, method=result["method"])
    batch.lanes, batch.careful = Lane(*result["lanes"]), result["careful"]
    batch.rounds = [(np.array([lane]), rows, take(Trace(*trace), np.s_[:, None])) for rows, trace in result["history"]]
    return lane, replace(verdict, steps=[(rows, Trace(*trace)) for rows, trace in verdict.steps])
