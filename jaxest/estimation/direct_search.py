"""The search for a model without latent variables: one climb, and more only if that one goes badly."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import total, widen
from jaxest.data.table import any_in_row
from jaxest.errors import DataError, ModelError, name_rows
from jaxest.estimation.certify import POLISH
from jaxest.estimation.finish import CHEAP, pick_winner
from jaxest.estimation.objective import SummedObjective, row_logliks, values_at
from jaxest.estimation.race import Race
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, power_of_two, take
from jaxest.solvers.driver import Batch
from jaxest.solvers.lane import Code
from jaxest.solvers.newton import STYLES, Newton

WIDEST = 8  # lanes in one compiled batch
SMALLEST_SAMPLE = 8192
HARD_CLIMB = 40  # iterations; a longer one may have wandered past a better maximum
EXTRA_STARTS = 16
CANDIDATES = 16  # scattered points that are screened for each start


def search_direct(race: Race, declared: Mapping[str, Any]) -> tuple[int, Verdict]:
    """`declared` holds the starting values that are part of the model."""
    return _Search(race, declared).run()


class _Search:
    def __init__(self, race: Race, declared: Mapping[str, Any]) -> None:
        self.race, self.settings, self.space = race, race.settings, race.likelihood.space
        self.declared = declared
        self.tol = POLISH if self.settings.method == "newton" else self.settings.tol / 100
        size = power_of_two(max(SMALLEST_SAMPLE, 64 * self.space.size))
        self.samples = (
            self.settings.may_subsample and not race.likelihood.summed and len(race.data) > 8 * size
        )
        self.size = size if self.samples else len(race.data)
        self.judged: dict[int, Verdict] = {}

    def run(self) -> tuple[int, Verdict]:
        race, settings = self.race, self.settings
        race.move_to(self.size, 1)
        starts = np.array([self._complete(init) for init in settings.inits or [{}]])
        kinds = ["init" if settings.inits else "default"] * len(starts)
        if (more := (settings.restarts or 1) - len(starts)) > 0:
            starts, kinds = np.r_[starts, self._scatter(starts[0], more)], kinds + ["scattered"] * more
        lane, verdict = self._climb(starts, kinds)
        is_cheap = race.whole.hessian_cost <= CHEAP
        may_retry = (
            not (settings.is_textbook or race.likelihood.summed)
            and race.lanes.n_iter[lane] <= settings.max_iter
        )
        if may_retry and settings.method == "newton" and np.isfinite(verdict.value) and is_cheap:
            if verdict.status not in ("ok", "boundary") or race.lanes.n_iter[lane] > HARD_CLIMB:
                start, styles = race.entries[lane].start, STYLES[1:]
                again = np.repeat(starts[start : start + 1], len(styles), axis=0)
                lane, verdict = self._climb(again, [kinds[start]] * len(styles), start=start, styles=styles)
        is_poor = not np.isfinite(verdict.value) or (
            is_cheap and verdict.status not in ("ok", "boundary") and verdict.reason != "cap"
        )
        if may_retry and is_poor and settings.restarts is None:
            lane, verdict = self._climb(self._scatter(starts[0], EXTRA_STARTS), ["scattered"] * EXTRA_STARTS)
        if not np.isfinite(verdict.value):
            self._explain_non_finite(starts[0])
        return self._unless_spike(lane, verdict)

    def _climb(self, starts: np.ndarray, kinds: list[str], **options: Any) -> tuple[int, Verdict]:
        race = self.race
        width = min(WIDEST, power_of_two(len(starts))) if race.whole.hessian_cost <= CHEAP / WIDEST else 1
        index = race.enter(starts, kinds, **options)
        race.climb(index, self.tol, width)
        if race.sample is not race.data:
            # A sample can have a runaway that the whole data do not, and that is no place to start from.
            lanes = take(race.lanes, index)
            is_lost = (lanes.code != Code.CONVERGED) | (lanes.memory.softening < 0.8)
            race.lanes.theta[index[is_lost]], race.lanes.n_iter[index[is_lost]] = starts[is_lost], 0
            race.prune_beyond_noise(WIDEST) if not is_lost.any() else None
            race.move_to(len(race.data), 1)
            race.climb(race.live(), self.tol, 1)
        # A later lane must be better by more than rounding, so that a ridge is reported near the first start.
        for earlier, verdict in self.judged.items():
            is_no_better = race.values[index] <= verdict.value + self.settings.tol
            if np.isfinite(verdict.value) and verdict.status != "not_converged":
                race.lanes.value[index[is_no_better]] = np.minimum(
                    race.lanes.value[index[is_no_better]], race.lanes.value[earlier]
                )
        return pick_winner(race, self.tol, width, self.judged)

    def _unless_spike(self, lane: int, verdict: Verdict) -> tuple[int, Verdict]:
        """Prefer a regular maximum to a density that blew up on a few rows. One that fits most rows exactly stands."""
        race, first = self.race, (lane, verdict)
        set_aside = []
        while verdict.reason == "unbounded" and len(others := race.live()[1:]):
            if np.median(race.row_logliks(lane, race.data) - race.row_logliks(others[-1], race.data)) > 5:
                break
            race.retire(lane, "no_maximum")
            set_aside.append(lane)
            lane, verdict = pick_winner(race, self.tol, 1, self.judged)
        return (lane, verdict) if verdict.converged else first

    def _complete(self, init: Any) -> np.ndarray:
        """A start, with whatever `init` leaves out fitted to what it gives."""
        race = self.race
        given = self.space.locate({**self.declared, **init} if isinstance(init, Mapping) else init)
        missing = np.isnan(given)
        if not missing.any():
            return given
        theta = np.where(missing, _closed_form(race.objective) if race.likelihood.summed else 0.0, given)
        if missing.all() or self.settings.method != "newton":
            return theta
        batch = Batch(Newton())
        batch.run(
            race.objective,
            batch.add(Newton().init(race.objective, theta[None], np.diag(1.0 * missing))),
            100,
            1e-3,
            1,
        )
        return batch.lanes.theta[0]

    def _scatter(self, around: np.ndarray, count: int) -> np.ndarray:
        """Random starts, near `around` and at the data's own magnitudes, the likeliest of many."""
        race, rng = self.race, self.race.rng
        shape = (count * CANDIDATES, self.space.size)
        is_log = self.space.logarithmic()
        magnitudes = rng.choice(_magnitudes(race.data.sample(256, rng)), shape) * np.exp(
            0.1 * rng.normal(size=shape)
        )
        from_data = np.where(is_log, np.log(np.abs(magnitudes)).clip(-20, 20), magnitudes)
        spread = np.where(is_log, 1.0, np.maximum(np.abs(around), 1.0)) * np.exp(
            rng.uniform(-1.5, 1.5, (shape[0], 1))
        )
        is_far = rng.random(shape) < rng.choice([0.0, 0.5, 1.0], (shape[0], 1))
        candidates = np.where(is_far, from_data, around + spread * rng.normal(size=shape))
        values = np.nan_to_num(values_at(race.objective, candidates), nan=-np.inf, posinf=-np.inf)
        best = values.reshape(count, CANDIDATES).argmax(axis=1)
        return candidates.reshape(count, CANDIDATES, -1)[np.arange(count), best]

    def _explain_non_finite(self, theta: np.ndarray) -> None:
        data = self.race.data
        params = self.space.values_at(theta)
        bad = ~np.isfinite(row_logliks(self.race.likelihood, params, data.columns))
        if not bad.any():
            raise ModelError("The log prior is not finite at any start tried. Give an `init` at which it is.")
        rows = name_rows(data.in_users_rows(bad))
        cells = [any_in_row(~np.isfinite(column[bad])) for column in jax.tree.leaves(data.columns)]
        if (empty := np.any(cells, axis=0)).any():
            bad[bad] = empty
            raise DataError(
                f"The data hold NaN or infinity in {name_rows(data.in_users_rows(bad))}, and the log-likelihood is "
                "not finite there. Drop those rows, or handle them in `loglik`."
            )
        remedy = "or the start is a poor one: give an `init` at which the log-likelihood is finite."
        if bad.all():
            raise ModelError(f"The log-likelihood is not finite in any row. The model may be wrong, {remedy}")
        raise DataError(
            f"The log-likelihood is not finite in {rows}. They may be outside the model's support, {remedy}"
        )


def _magnitudes(sample: Dataset) -> np.ndarray:
    """Numbers of the sizes that parameters tend to have: the data's values and spreads, their inverses, and 1."""
    columns = np.column_stack(
        [c.reshape(len(sample), -1) for c in jax.tree.leaves(widen(sample.columns))]
    ).astype(float)
    columns = np.where(np.isfinite(columns), columns, 0.0)
    levels = np.quantile(columns, np.linspace(0, 1, 9), axis=0).ravel()
    spans = np.ptp(columns, axis=0)
    sizes = np.r_[spans, spans / 10, 1.0]
    sizes = sizes[sizes > 0]
    pool = np.r_[
        levels,
        2 * spans + columns.max(axis=0),
        columns.min(axis=0) - spans / 10,
        sizes,
        -sizes,
        1 / sizes,
        -1 / sizes,
    ]
    return pool[pool != 0]


@jit
def _closed_form(objective: SummedObjective) -> Array:
    model, space = objective.likelihood, objective.space
    params = space.constrain(np.zeros(space.size))
    _, statistics = total(
        lambda chunk, weights: model.e_step(params, chunk, weights), objective.rows, model.width
    )
    theta = space.unconstrain(model.m_step(statistics, model.origins(params), {}))
    return jax.numpy.nan_to_num(theta, nan=0.0, posinf=0.0, neginf=0.0)
