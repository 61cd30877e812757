"""Finish by Newton's method, and read from the Hessian what kind of point has been reached.

A small Newton decrement shows that little is left to gain nearby. It is also small at an edge, along
a ridge, and on the way to a supremum at infinity. Each of those shows as a direction with almost no
curvature, which is probed, named and held still while the rest is finished.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxest.estimation.noise import last_sound_lane, noisy_point
from jaxest.estimation.objective import Objective
from jaxest.estimation.poles import pole_at
from jaxest.estimation.spectrum import WEAK_UNLESS_SETTLED, Spectrum
from jaxest.estimation.verdict import STATUSES, Verdict
from jaxest.numerics.trees import Array, take
from jaxest.solvers.driver import Batch, Trace
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.lane import HUGE, Code, Lane, rounding
from jaxest.solvers.newton import POLISH, Newton

ROUNDING_GAIN = 1e-4  # a stall with less than this left is put down to rounding
CHECKING_STEPS = 100
MOST_PASSES = 20
LARGEST_LOG_ERROR = 1e3  # a log or logit with a larger standard error is at an edge or on a ridge
LARGEST_RELATIVE_ERROR = 100  # any other coordinate with a larger one may be running away
BLOWN_UP = 25.0  # a log coordinate this far out, at a stall, has run away
SEPARATED = 12.0  # a coefficient of log odds, on a standardised covariate
CLEAR_FALL = 1e-2  # a runaway's probe may fall by less, its direction being only approximate
RUNGS = 2.0 ** np.arange(8)
NEAR_THE_MIDDLE = np.array([0, 2, 4, 7, 10, 14, 19, 25.0])


def certify(
    objective: Objective,
    theta: np.ndarray,
    budget: int,
    tol: float,
    on_round: Callable[[], None],
    lane: Lane | None = None,
    held: Array = False,
) -> Verdict:
    """Take up to `budget` Newton steps from `theta`, or from Newton's own `lane`, and judge the end.

    Steps past the budget serve only to examine a point that is already within `tol` of the maximum.
    The coordinates in `held` stay where they are, and so do those that pick from a list.
    """
    held = held | (objective.space.n_listed() > 0)
    if (unanswered := objective.likelihood.unanswered(theta, objective.rows) & ~held).any():
        return _with_ridges(certify(objective, theta, budget, tol, on_round, None, held | unanswered), unanswered)
    if verdict := _from_best_corner(objective, theta, budget, tol, on_round, held):
        return verdict
    verdict = _Examination(objective, theta, budget, tol, on_round, held).run(None if held.any() else lane)
    if budget == 0 or (noisy := noisy_point(objective, verdict.theta)) is None:
        return verdict
    if (sound := last_sound_lane(objective, noisy, held)) is None:
        return verdict
    step = sound.memory.basis @ sound.memory.move
    edge = 1e6 * step * (objective.logarithmic & (np.abs(step) > 0.1))
    examination = _Examination(objective, sound.theta, CHECKING_STEPS, tol, on_round, held | (edge != 0))
    examination.edges.append(edge)
    limit = examination.run(None)
    # Down an exponential, what is left to gain is twice Newton's estimate.
    return replace(limit, value=sound.value + 2 * sound.gain, steps=[]) if edge.any() and limit.converged else verdict


def _from_best_corner(
    objective: Objective, theta: np.ndarray, budget: int, tol: float, on_round: Callable[[], None], held: np.ndarray
) -> Verdict | None:
    """A corner that the maximum is always in is nothing to flag. None if there is none, or none to be held in."""
    verdict = None
    for _ in range(len(corners := objective.likelihood.corners(theta))):
        if ((is_own := np.ptp(corners, axis=0) > 0) & held).any():
            return None
        gains = objective.likelihood.corner_gains(theta, objective.rows)
        if verdict and not gains.max() > tol:
            break
        if not np.ptp(gains) > tol or (budget == 0 and gains.max() > tol):
            return None
        verdict = certify(
            objective, corners[gains.argmax()] if budget else theta, budget, tol, on_round, None, held | is_own
        )
        corners = objective.likelihood.corners(theta := verdict.theta)
    return verdict


def _with_ridges(verdict: Verdict, coordinates: np.ndarray) -> Verdict:
    if not verdict.converged:
        return verdict
    ridges = np.vstack([*verdict.directions.get("unidentified", []), 1e6 * np.eye(len(coordinates))[coordinates]])
    return replace(verdict, status="unidentified", directions=verdict.directions | {"unidentified": ridges})


def outwards(theta: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
    """The signs of the coordinates that are so far out that a stall there is a runaway."""
    return np.sign(theta) * (np.abs(theta) > np.where(logarithmic, BLOWN_UP, HUGE))


class _Examination:
    def __init__(
        self,
        objective: Objective,
        theta: np.ndarray,
        budget: int,
        tol: float,
        on_round: Callable[[], None],
        held: Array,
    ) -> None:
        self.always_held = held
        self.objective, self.theta, self.budget, self.tol, self.on_round = (objective, theta, budget, tol, on_round)
        self.logarithmic = objective.logarithmic
        self.steps: list[tuple[int, Trace]] = []
        self.last_allowed: tuple[np.ndarray, float] | None = None  # where the budget ran out
        self._forget()

    def _forget(self) -> None:
        self.held = self.always_held.copy()
        self.chart = self._local_chart()  # `held` picks among its coordinates
        self.basis = self.chart * ~self.held
        self.edges: list[np.ndarray] = []  # directions in which the objective levels off, or never falls
        self.ridges: list[np.ndarray] = []
        self.nulls: list[np.ndarray] = []
        self.runaways: list[np.ndarray] = []

    def _local_chart(self) -> np.ndarray:
        chart = np.eye(len(self.theta))
        for _, constraint, at in self.objective.space.blocks():
            if not self.always_held[at].any():
                chart[at, at] = constraint.chart(self.theta[at])
        return chart

    def run(self, lane: Lane | None) -> Verdict:
        for _ in range(MOST_PASSES):
            lane = self._climb(lane)
            if not np.isfinite(lane.value) or lane.code == Code.NON_FINITE:
                return self._failure(lane, "non-finite")
            spectrum = Spectrum.of(lane, self.logarithmic)
            if not self._is_near_the_top(spectrum):
                return self._failure(lane, "cap" if lane.code == Code.RUNNING else "stall")
            if not (self._hold_inert(spectrum) or self._find_runaway(spectrum) or self._resolve_weak(spectrum)):
                return self._success(lane, spectrum)
            last, lane = lane, None
        return self._failure(last, "stall")

    def _climb(self, lane: Lane | None) -> Lane:
        batch = Batch(Newton(), self.on_round)
        start = Newton().init(self.objective, self.theta[None], self.basis) if lane is None else take(lane, None)
        index = batch.add(start._replace(n_iter=np.zeros(1, int)))
        batch.run(self.objective, index, self.budget, POLISH, 1)
        if self.last_allowed is None:
            self.steps += batch.history(0)
            self.budget -= batch.lanes.n_iter[0]
            if self.budget == 0:
                self.last_allowed = batch.lanes.theta[0].copy(), batch.lanes.value[0]
        if batch.lanes.gain[0] <= self.tol:
            batch.run(self.objective, index, batch.lanes.n_iter[0] + CHECKING_STEPS, POLISH, 1)
        if batch.careful[0]:
            self.objective = self.objective.careful()
        self.theta = batch.lanes.theta[0]
        return take(batch.lanes, 0)

    def _is_near_the_top(self, spectrum: Spectrum) -> bool:
        lane = spectrum.lane
        allowed = {Code.STALLED: max(self.tol, ROUNDING_GAIN), Code.BLOCKED: 10 * POLISH}.get(lane.code, self.tol)
        # A slight upward curve may be only a ridge's bend, which the examination goes on to test.
        is_saddle = (spectrum.curvatures < -WEAK_UNLESS_SETTLED).any()
        return lane.code == Code.CONVERGED or (lane.gain <= allowed and not is_saddle)

    def _hold_inert(self, spectrum: Spectrum) -> bool:
        """Probe and hold the log coordinates that barely matter. True if the climb must be redone."""
        if (self.held == self.always_held).all():
            self.chart = self._local_chart()
        root, found = self.chart @ spectrum.root, False
        largest = min(LARGEST_LOG_ERROR, 0.03 / np.sqrt(rounding(spectrum.lane.value)))
        while (errors := np.linalg.norm(root, axis=1) * (self.logarithmic & ~self.held)).max() > largest:
            j, found = errors.argmax(), True
            along = root[j] / errors[j]
            direction = self.chart @ (root @ along) / errors[j]  # the others follow coordinate j as best they can
            side = self._probe(spectrum.lane, direction, abs(self.chart[j] @ self.theta), 0.0)
            if side is None:
                return True
            (self.edges if side else self.ridges).append((side or 1e6) * direction)
            root = root - np.outer(root @ along, along)
            self.held[j] = True
        if found:
            self.basis, self.nulls = self.chart * ~self.held, []
        return found

    def _find_runaway(self, spectrum: Spectrum) -> bool:
        """Look at the part of `theta` that is tiny beside its own error. True if the climb must be redone.

        If the objective falls when that part is taken away, and not when it is doubled, it is running away.
        """
        if self.runaways:
            return False
        errors = np.linalg.norm(spectrum.root, axis=1)
        relative_errors = errors / np.where(self.logarithmic | (self.theta == 0), np.inf, np.abs(self.theta))
        side: int | None = 0
        if (is_suspect := relative_errors > LARGEST_RELATIVE_ERROR).any():
            part, least = spectrum.undetermined_part(is_suspect, LARGEST_RELATIVE_ERROR / 3), LARGEST_RELATIVE_ERROR
            side = self._probe(spectrum.lane, part / 32, 32, CLEAR_FALL)
        # Among logs, as for ordered values, a runaway follows a curve, on which Newton gives up much sooner.
        is_bent = self.objective.likelihood.is_opaque and self.logarithmic.any()
        if side == 0 and is_bent and (is_suspect := (relative_errors > 3) & (np.abs(self.theta) > 5)).any():
            j, least = np.argmax(relative_errors * is_suspect), 3
            part = spectrum.root @ spectrum.root[j] * self.theta[j] / errors[j] ** 2
            side = self._probe(spectrum.lane, part / 32, 32, CLEAR_FALL / 100, straight=True)
        if side:
            # A sound coordinate that happens to be near 0 is suspect too, so go by the directions without curvature.
            axes, lengths, _ = np.linalg.svd(spectrum.root, full_matrices=False)
            is_far = lengths > least * np.maximum(np.abs(self.theta @ axes), 1)
            # The less extreme they are, the more of the sound directions is mixed into them.
            self.runaways = list((axes * lengths).T[is_far] * least / LARGEST_RELATIVE_ERROR) or [errors * is_suspect]
        return side is None

    def _resolve_weak(self, spectrum: Spectrum) -> bool:
        """True if the climb must be redone, in a better basis."""
        if not spectrum.is_weak.any():
            return False
        self.objective = self.objective.resolving()
        self.basis, nulls = spectrum.resolve_weak(self.objective, self.on_round)
        self.nulls += list(1e6 * nulls.T)
        return True

    def _probe(
        self, lane: Lane, direction: np.ndarray, to_middle: float, slack: float, straight: bool = False
    ) -> int | None:
        """Try long steps each way: 1 or -1 for a side that never falls by `slack` while the other clearly does, else 0.

        None if a step found a higher point, from which the examination then starts again. The steps are `straight`
        in the public values, or else in `theta`.
        """
        rungs = np.r_[RUNGS, np.maximum(to_middle - NEAR_THE_MIDDLE, 1)]
        rungs = np.r_[rungs, -rungs]
        thetas = self.theta + rungs[:, None] * direction
        if straight:
            thetas = self.objective.space.along_tangent(self.theta, direction, rungs)
        # Only finite values count, since a model may overflow at the far rungs.
        over_a_cliff = -1.0 * (self.objective.likelihood.has_cliffs and self.always_held.any())
        rises = np.nan_to_num(values_at(self.objective, thetas) - lane.value, posinf=0.0, neginf=over_a_cliff)
        noise = 10 * rounding(lane.value) + 100 * POLISH + 10 * lane.gain
        if rises.max() > noise:
            self.theta = thetas[rises.argmax()]
            self._forget()
            return None
        falls = -rises.reshape(2, -1).min(axis=1) - noise
        if falls.min() > slack or falls.max() < CLEAR_FALL:
            return 0
        return 1 if falls[0] < falls[1] else -1

    def _success(self, lane: Lane, spectrum: Spectrum) -> Verdict:
        root, space = spectrum.root, self.objective.space
        found = {"boundary": [], "unidentified": self.ridges + self.nulls, "no_maximum": self.runaways}
        reached, errors = [], np.linalg.norm(self.chart @ root, axis=1)
        for edge in (self.chart @ edge for edge in self.edges):
            moving = np.abs(edge) > np.maximum(1e-3 * errors, 0.01 * self.logarithmic)
            is_finite, edge = space.reaches_edge(edge)[moving].all(), self.chart @ (1e6 * edge * moving)
            # One positive parameter that grows alone leads to a simpler model, as a t's `df` does.
            is_limit = is_finite or (self.objective.likelihood.is_opaque and space.is_one_bounded(moving))
            status = "boundary" if is_limit else "no_maximum"
            found[status if space.has_arrived(lane.theta, edge) else "unidentified"].append(edge)
            reached += [edge] * bool(is_finite)
        # At a regular maximum the curvature has stopped changing. If it fades with each step, the
        # steps either keep their length (a runaway) or close in slowly (a singular maximum).
        if lane.memory.softening < 0.8 and lane.memory.persistence > 0.3:
            step = lane.memory.basis @ lane.memory.move / np.sqrt(2 * lane.gain + 1e-300)
            found["no_maximum" if lane.memory.persistence > 0.85 else "unidentified"].append(step)
        directions = {status: np.array(rows) for status, rows in found.items() if rows}
        status = max(directions, key=STATUSES.index, default="ok")
        theta, value = self.last_allowed or (lane.theta, lane.value)
        if lane.value - value > self.tol + rounding(value):
            return Verdict("not_converged", theta, value, lane.value - value, "cap", steps=self.steps)
        gain, edges = lane.gain + lane.value - value, np.array(reached) if reached else None
        return Verdict(status, theta, value, gain, "", root, directions, self.steps, edges)

    def _failure(self, lane: Lane, reason: str) -> Verdict:
        theta, value = self.last_allowed or (lane.theta, lane.value)
        if reason != "cap" and (pole := pole_at(self.objective, theta, value)):
            return replace(pole, steps=self.steps)
        # Separated odds of what is latent leave only rounding in their curvature, on which the examination stalls.
        is_separated = self.objective.likelihood.hidden_odds() & (np.abs(theta) > SEPARATED)
        self.runaways = self.runaways or list(1e6 * np.eye(len(theta))[is_separated])
        blown_up = outwards(theta, self.logarithmic) * ~self.held
        if reason == "cap" or not np.isfinite(value) or not (blown_up.any() or self.runaways):
            return Verdict("not_converged", theta, value, lane.gain, reason, steps=self.steps)
        reason, directions = ("", np.array(self.runaways)) if self.runaways else ("unbounded", blown_up[None])
        return Verdict("no_maximum", theta, value, lane.gain, reason, None, {"no_maximum": directions}, self.steps)
