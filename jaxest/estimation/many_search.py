"""Fitting many data sets: as lanes where the maximum is plainly regular, and else one at a time, with a verdict."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import jax
import numpy as np

from jaxest.data.placement import Placement
from jaxest.errors import DataError, ModelError
from jaxest.estimation import many_latent
from jaxest.estimation.data_sets import DataSets
from jaxest.estimation.fit import Fit
from jaxest.estimation.many_direct import Tops, climb, first_thetas
from jaxest.estimation.messages import STATUS_MESSAGES
from jaxest.estimation.parcels import LENGTHS, Found, Frame, Parcel, has_own_frames, parcels
from jaxest.estimation.settings import Settings
from jaxest.latent.base import LABEL
from jaxest.numerics.threads import in_threads
from jaxest.numerics.trees import put, take
from jaxest.solvers.progress import Progress

MOST_IN_A_LANE = 64  # coordinates; with more, a whole fit's own overhead no longer matters
FEW_ROWS = 25  # for each parameter
MOST_ENTRIES = 250_000_000  # data sets times the entries of `params`


class ManySearch:
    def __init__(self, sets: DataSets, progress: Progress) -> None:
        self.sets, self.progress, self.problem = sets, progress, sets.problem
        self.likelihood = likelihood = sets.problem.binding.likelihood
        self.settings = Settings.of(likelihood, 1.0, *self.problem.options)
        space, n = likelihood.space, len(sets)
        if space.size == 0:
            raise ModelError(f"{self.problem.model} has nothing to estimate.")
        shapes = {name: space.constraints[name].shape for name in space.names}
        if n * (entries := sum(np.prod(shape, dtype=int) for shape in shapes.values())) > MOST_ENTRIES:
            raise ModelError(f"{n:,} fits of {entries:,} values pass the limit of {MOST_ENTRIES:,} numbers.")
        params, se = ({name: np.full((n, *shape), np.nan) for name, shape in shapes.items()} for _ in range(2))
        self.found = Found(params, se, np.full(n, np.nan), np.full(n, np.nan))
        self.status, self.message = np.full(n, "", object), np.full(n, STATUS_MESSAGES["ok"], object)
        self.n_obs = sets.n_obs()
        self.is_lane = np.zeros(n, bool)  # whether its result came from one
        self.init = {**self.problem.model.init, **(self.settings.inits[0] if self.settings.inits else {})}
        space.locate(self.init)  # a wrong start is the caller's fault, and no data set's
        self._pilot: dict[str, Any] | None = None

    @np.errstate(all="ignore")  # one data set's overflow is reported by its status
    def run(self) -> "ManySearch":
        sizes = self.sets.sizes
        if (
            self.sets.are_pooled
            and self._takes_lanes()
            and len(index := np.flatnonzero((sizes > 0) & (sizes <= LENGTHS[-1])))
        ):
            # With few rows, or a width that is fixed, which maximum is found depends on the start.
            is_bumpy = (sizes[index] < FEW_ROWS * self.likelihood.space.size) | bool(self.likelihood.space.fixed)
            alone = is_bumpy & self._may_have_others() & has_own_frames(self.sets)
            lost = self._run_lanes(index, alone)
            if len(lost := np.setdiff1d(lost, index[alone])) and has_own_frames(self.sets):
                self._run_lanes(lost, np.ones(len(lost), bool))
        self.status[self.is_lane] = "ok"
        self._run_alone(np.flatnonzero(~self.is_lane))
        return self

    def _takes_lanes(self) -> bool:
        likelihood, settings, space = self.likelihood, self.settings, self.likelihood.space
        if likelihood.latent:
            is_whole = not settings.inits or not np.isnan(space.locate(self.init)).any()
            is_plain = settings.method == "em" and is_whole and LABEL not in self.sets.rows.columns
        else:
            is_plain = settings.method == "newton" and (settings.restarts or 1) == 1
        is_smooth = not (likelihood.kinked().any() or space.n_listed().any() or space.corners()[0].any())
        is_unweighted = self.problem.sampling is None
        is_usual = is_unweighted and not settings.is_capped and len(settings.inits) < 2
        return is_plain and is_smooth and is_usual and likelihood.takes_lanes and space.size <= MOST_IN_A_LANE

    def _may_have_others(self) -> bool:
        """Whether a single fit would try other starts, on finding that the objective is not concave."""
        likelihood = self.likelihood
        is_blind = not self.init and self.settings.restarts is None
        return is_blind and not (likelihood.latent or likelihood.summed or likelihood.has_one_peak)

    def _run_lanes(self, index: np.ndarray, alone: np.ndarray) -> np.ndarray:
        """Returns the data sets that came nowhere near a maximum."""
        is_lost = np.ones(len(self.sets), bool)
        for parcel, tops in _in_threads(self._search, parcels(self.sets, index, alone, self.init)):
            if self._may_have_others() and self.likelihood.is_opaque:
                tops = self._cross_checked(parcel, tops)
            elif self._may_have_others():
                # A climb that was not concave is redone from the data set's own start, and then as a whole fit.
                tops = tops._replace(is_regular=tops.is_regular & tops.was_concave, is_lost=~tops.was_concave)
            if len(places := np.flatnonzero(tops.is_regular)):
                put(self.found, parcel.index[places], parcel.found(places, *take(tops[:3], places)))
                self.is_lane[parcel.index[places]] = True
            is_lost[parcel.index] = tops.is_lost
            self._report(int(self.is_lane.sum()))
        return index[is_lost[index]]

    def _search(self, parcel: Parcel) -> tuple[Parcel, Tops]:
        settings = self.settings
        if self.likelihood.latent:
            if settings.inits:  # whose order is kept
                parcel = replace(parcel, frames=[_unsorted(frame) for frame in parcel.frames])
            return parcel, many_latent.search(parcel, settings.restarts, bool(settings.inits), settings.seed)
        return parcel, climb(parcel, np.arange(len(parcel.index)), first_thetas(parcel, bool(self.init)))

    def _cross_checked(self, parcel: Parcel, tops: Tops) -> Tops:
        """A climb that was not concave stands only if one from another data set's whole fit ends with it."""
        if not len(places := np.flatnonzero(~tops.was_concave)):
            return tops
        if self._pilot is None:
            self._pilot = {}
            with suppress(DataError, ModelError):
                fit = self.sets.problem_of(parcel.index[places[0]]).solve()
                self._pilot = fit._scalars.params
        thetas = np.array([frame.likelihood.space.guess(self._pilot) for frame in parcel.frames])[parcel.frame_of]
        first, second = take(tops, places), climb(parcel, places, thetas[places])
        with np.errstate(invalid="ignore"):
            agrees = first.is_regular & (np.abs(second.value - first.value) < 1e-6)
        stands_in = first.is_lost & second.is_regular & second.was_concave
        put(tops, places[stands_in], take(second, stands_in))
        tops.is_regular[places] = agrees | stands_in
        tops.is_lost[places] = ~tops.is_regular[places]
        return tops

    def _run_alone(self, index: np.ndarray) -> None:
        """Small data sets of counts often repeat one another, as those that are all 0 do."""
        firsts: dict[Any, int] = {}
        for done, i in enumerate(index.tolist(), len(self.sets) - len(index)):
            if (first := firsts.setdefault(self._contents(i), i)) == i:
                self._fit_one(i)
            else:
                put((self.found, self.status, self.message), i, take((self.found, self.status, self.message), first))
            self._report(done + 1)

    def _contents(self, i: int) -> Any:
        if not (self.problem.binding.discrete and self.problem.sampling is None and self.sets.sizes[i]):
            return i
        merged = self.sets.data(self.sets.span(i)).merge_repeats()
        return tuple(leaf.tobytes() for leaf in jax.tree.leaves((merged.columns, merged.counts)))

    def _fit_one(self, i: int) -> None:
        # Rows that were read with the others, and are refused alone, have no spread: their density has no bound.
        status = "no_maximum" if self.sets.are_pooled and self.sets.sizes[i] else "not_converged"
        try:
            problem, status = self.sets.problem_of(i), "not_converged"
            fit = problem.solve()
            put(self.found, i, _found(fit))
            self.status[i], self.message[i], self.n_obs[i] = fit.status, fit.message, fit.n_obs
        except (DataError, ModelError) as error:
            self.status[i], self.message[i] = status, str(error)

    def _report(self, done: int) -> None:
        if self.progress.is_due:
            self.progress.show(done, len(self.sets), "many fits")


def _unsorted(frame: Frame) -> Frame:
    return frame._replace(likelihood=replace(cast(Any, frame.likelihood), exchangeable=False))


def _found(fit: Fit) -> Found:
    value = fit.loglik if fit.log_posterior is None else fit.log_posterior
    return Found(fit.params, fit.se, np.array(fit.loglik), np.array(value))


def _in_threads(function: Any, items: Iterator[Any]) -> Iterator[Any]:
    """Several devices take one batch at a time between them."""
    return map(function, items) if Placement.current().devices else in_threads(function, items)
