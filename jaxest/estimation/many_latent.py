"""A parcel of mixtures: waves of starts for each data set, until enough of them agree on the best."""

import math
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np

from jaxest.data.rows import each_row, widen
from jaxest.estimation.lanes import Own
from jaxest.estimation.latent_search import POOLED_STEPS, RACING_GAIN, STARTING_STEPS
from jaxest.estimation.many_direct import Tops, climb
from jaxest.estimation.numerical_em import _Expected, _fit_memberships
from jaxest.estimation.objective import Objective
from jaxest.estimation.parcels import Parcel
from jaxest.estimation.race import SAME_OPTIMUM
from jaxest.latent.base import Latent
from jaxest.latent.stacked_starts import StackedStarts, standardised
from jaxest.latent.starts import summed_m_step
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, take
from jaxest.solvers.em import AcceleratedEm
from jaxest.solvers.lane import Code

EM_LAPS = [8, 16, 24, 36, 54, 81, 128, 256, 256]
# Each wave's fresh starts and moves from the best, and the share of fresh starts that must have reached the best.
WAVES = [(18, 12, 0.75), (42, 48, 0.2), (90, 48, 0.01)]
MOST_JUDGED = 4  # optima of one data set that may be set aside as spikes


def search(parcel: Parcel, restarts: int | None, has_init: bool, seed: int) -> Tops:
    """A data set whose starts do not agree is not marked regular, and so gets the whole search."""
    race, places = _Race(parcel, np.random.default_rng([seed, int(parcel.index[0])])), np.arange(len(parcel.index))
    is_settled = np.ones(len(places), bool)
    if has_init:
        race.enter(places, parcel.starts[None])
    if restarts is not None or has_init or race.model.k == 1:
        race.enter_fresh(places, (restarts or 1) - has_init)
    else:
        open_ = places
        for fresh, moves, share in WAVES:
            race.enter_fresh(open_, fresh)
            race.enter_moves(open_, moves)
            if not len(open_ := open_[race.agreement(open_) < share]):
                break
        is_settled[open_] = False
    tops = climb(parcel, places, race.best)
    is_sound = tops.is_regular & is_settled & np.isfinite(race.best_value)
    has_moved = np.flatnonzero(is_sound & (tops.value > race.best_value + SAME_OPTIMUM))
    is_sound[has_moved] = ~race.are_spikes(has_moved, tops.theta[has_moved])
    return tops._replace(is_regular=is_sound, is_lost=np.zeros_like(is_sound))


class _Race:
    def __init__(self, parcel: Parcel, rng: np.random.Generator) -> None:
        self.parcel, self.rng, self.model = parcel, rng, cast(Latent, parcel.likelihood)
        n, self.used = len(parcel.index), parcel.sizes.max()
        self.best, self.best_value = parcel.starts, np.full(n, -np.inf)
        self.fresh_values = np.zeros((0, n))  # NaN where a data set sat a wave out
        self.pooled: np.ndarray | None = None
        is_closed_form = self.model.summed and not (cast(Any, self.model).numerical_slots or self.model.has_prior)
        self.calls_lapack = not is_closed_form
        columns = take(jax.tree.map(np.asarray, parcel.stack.own.columns), np.s_[:n, : self.used])
        flat = jax.tree.map(lambda a: a.reshape(n * self.used, *a.shape[2:]), columns)
        points = self.model.points(widen(flat)).reshape(n, self.used, -1)
        self.points, self.shares = standardised(points, parcel.weights[:n, : self.used].astype(float))

    def enter(self, places: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        """Climb from `thetas`, as (starts, data sets, size), keep each data set's best, and return the values."""
        lanes = self.parcel.stack.climb(
            AcceleratedEm(),
            np.tile(places, len(thetas)),
            thetas.reshape(-1, thetas.shape[2]),
            EM_LAPS,
            RACING_GAIN,
            calls_lapack=self.calls_lapack,
        )
        is_alive = np.isin(lanes.code, [Code.CONVERGED, Code.RUNNING]) & np.isfinite(lanes.value)
        values = np.where(is_alive, lanes.value, -np.inf).reshape(thetas.shape[:2])
        self._keep_best(places, lanes.theta.reshape(thetas.shape), values.copy())
        return values

    def enter_fresh(self, places: np.ndarray, count: int) -> None:
        if count:
            first, values = len(self.fresh_values), np.full((count, len(self.best)), np.nan)
            starts = self._starts(places)
            values[:, places] = self.enter(places, self._coordinates(places, starts.fresh, range(first, first + count)))
            self.fresh_values = np.r_[self.fresh_values, values]

    def enter_moves(self, places: np.ndarray, count: int) -> None:
        stack, starts = self.parcel.stack, self._starts(places)
        current = _memberships(stack.objective, stack.own, *self._padded(places, self.best[places]))
        current = np.nan_to_num(np.asarray(current)[: len(places), : self.used].mT, nan=1 / self.model.k)
        self.enter(places, self._coordinates(places, lambda number: starts.near(current, number), range(count)))

    def agreement(self, places: np.ndarray) -> np.ndarray:
        """The share of the fresh starts that reached the best."""
        with np.errstate(invalid="ignore"):
            return np.mean(np.abs(self.fresh_values[:, places] - self.best_value[places]) < SAME_OPTIMUM, axis=0)

    def are_spikes(self, places: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        parcel, found = self.parcel, np.zeros(len(places), bool)
        if not (self.model.can_collapse and len(places)):
            return found
        params = jax.tree.map(np.asarray, _unsorted(*parcel.stack[:2], *self._padded(places, thetas)))
        for j, place in enumerate(places):
            model, rows = parcel.frames[parcel.frame_of[place]].likelihood, parcel.sets.span(parcel.index[place])
            found[j] = bool(model.spikes({name: v[j] for name, v in params.items()}, parcel.sets.data(rows)))
        return found

    def _keep_best(self, places: np.ndarray, thetas: np.ndarray, values: np.ndarray) -> None:
        """The highest that is no spike. A data set with too many spikes above it is left with no best."""
        open_ = np.arange(len(places))
        for _ in range(MOST_JUDGED):
            open_ = open_[values[:, open_].max(axis=0) > self.best_value[places[open_]] + 0.1 * SAME_OPTIMUM]
            top = values[:, open_].argmax(axis=0)
            is_spike, highest = self.are_spikes(places[open_], thetas[top, open_]), values[top, open_]
            sound = places[open_[~is_spike]]
            self.best[sound], self.best_value[sound] = thetas[top, open_][~is_spike], highest[~is_spike]
            values[:, open_] = np.where(values[:, open_] > highest - 0.1 * SAME_OPTIMUM, -np.inf, values[:, open_])
            open_ = open_[is_spike]
        self.best_value[places[open_[values[:, open_].max(axis=0) > self.best_value[places[open_]]]]] = np.inf

    def _starts(self, places: np.ndarray) -> StackedStarts:
        needs_rows = self.model.can_collapse or not self.model.summed
        fewest = math.ceil(self.model.fewest_rows) if needs_rows else 1
        return StackedStarts(self.points[places], self.shares[places], self.model.k, fewest, self.rng)

    def _coordinates(self, places: np.ndarray, make: Callable[[int], np.ndarray], numbers: range) -> np.ndarray:
        """Starts as (starts, data sets, size), by an M step from the memberships that `make` gives."""
        if self.pooled is None:
            self.pooled, every = self.parcel.starts, np.arange(len(self.best))
            if not self.model.summed:
                self.pooled = self._m_step(every, np.ones((len(every), self.model.k, self.used)), POOLED_STEPS)
        thetas, shares = [], self.shares[places]
        for members in map(make, numbers):
            if self.model.is_discrete:  # a probability of exactly 0 or 1 is a fixed point of EM
                members = members + 0.02 * np.maximum(members @ shares[..., None], 1 / self.used)
            thetas.append(self._m_step(places, members, STARTING_STEPS))
        return np.array(thetas)

    def _m_step(self, places: np.ndarray, members: np.ndarray, steps: int) -> np.ndarray:
        parcel = self.parcel
        laid = np.zeros((parcel.room, parcel.length, self.model.k))
        laid[: len(places), : self.used] = members.mT
        arguments = *self._padded(places, cast(np.ndarray, self.pooled)[places]), laid, steps
        return parcel.stack.call(_m_steps, *arguments, calls_lapack=not self.model.summed)[: len(places)]

    def _padded(self, places: np.ndarray, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.resize(places, self.parcel.room), np.resize(thetas, (self.parcel.room, thetas.shape[1]))


@jit
def _m_steps(shared: Objective, own: Own, places: Array, thetas: Array, members: Array, steps: Array) -> Array:
    def of_one(i: Array, theta: Array, members: Array) -> Array:
        objective = own.objective(shared, i)
        model: Any = objective.likelihood
        rows = objective.rows._replace(columns=(objective.rows.columns, members))
        if model.summed:
            return summed_m_step(model.centred(), rows, {})
        return _fit_memberships(_Expected(model, rows, np.float64(0)), theta, steps).theta

    return jax.vmap(of_one)(places, thetas, members)


@jit
def _memberships(shared: Objective, own: Own, places: Array, thetas: Array) -> Array:
    def of_one(i: Array, theta: Array) -> Array:
        objective = own.objective(shared, i)
        model, params = cast(Latent, objective.likelihood), objective.space.constrain(theta)
        return each_row(lambda chunk: model.memberships(params, chunk)[1].T, objective.rows, model.width(len(places)))

    return jax.vmap(of_one)(places, thetas)


@jit
def _unsorted(shared: Objective, own: Own, places: Array, thetas: Array) -> Any:
    def of_one(i: Array, theta: Array) -> Any:
        space = own.objective(shared, i).space
        return space.to_public(space.constrain(theta))

    return jax.vmap(of_one)(places, thetas)
