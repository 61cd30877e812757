"""Finish by Newton's method, and read from the Hessian what kind of point has been reached.

A small Newton decrement shows that little is left to gain nearby. It is also small at an edge, along
a ridge, and on the way to a supremum at infinity. Each of those shows as a direction with almost no
curvature, which is probed, named and held still while the rest is finished.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxest.estimation.objective import Objective, values_at
from jaxest.estimation.verdict import STATUSES, Verdict
from jaxest.numerics.trees import take
from jaxest.solvers.driver import Batch, Trace
from jaxest.solvers.lane import Code, Lane, rounding
from jaxest.solvers.newton import POLISH, SADDLE, Newton, flatness

ROUNDING_GAIN = 1e-4  # a stall with less than this left is put down to rounding
CHECKING_STEPS = 100
MOST_PASSES = 20
WEAK = 1e-7  # a scaled curvature that may be an artefact of rounding or of a ridge's bend
WEAK_UNLESS_SETTLED = 1e-3  # short of the floor of a bent valley, the bend adds curvature along it
LARGEST_LOG_ERROR = 1e3  # a log or logit with a larger standard error is at an edge or on a ridge
BLOWN_UP = 25.0  # a log coordinate this far out, at a stall, has run away
RUNGS = 2.0 ** np.arange(8)
NEAR_THE_MIDDLE = np.array([0, 2, 4, 7, 10, 14, 19, 25.0])


def certify(
    objective: Objective,
    theta: np.ndarray,
    budget: int,
    tol: float,
    on_round: Callable[[], None],
    lane: Lane | None = None,
) -> Verdict:
    """Take up to `budget` Newton steps from `theta`, or from Newton's own `lane`, and judge the end.

    Steps past the budget serve only to examine a point that is already within `tol` of the maximum.
    """
    return _Examination(objective, theta, budget, tol, on_round).run(lane)


@dataclass(frozen=True)
class Spectrum:
    """A lane's information, scaled to a unit diagonal and diagonalised."""

    curvatures: np.ndarray
    directions: np.ndarray  # columns, in `theta`

    @classmethod
    def of(cls, lane: Lane, logarithmic: np.ndarray) -> "Spectrum":
        used = lane.memory.basis.any(axis=0)
        basis = lane.memory.basis[:, used]
        information = lane.memory.information[np.ix_(used, used)] + flatness(lane.value, basis, logarithmic)
        scale = np.sqrt(np.abs(np.diag(information)))
        scale[scale == 0] = 1.0
        curvatures, vectors = np.linalg.eigh(information / scale / scale[:, None])
        return cls(curvatures, basis / scale @ vectors)

    @property
    def root(self) -> np.ndarray:
        return self.directions / np.sqrt(np.maximum(self.curvatures, 1e-15))


class _Examination:
    def __init__(
        self, objective: Objective, theta: np.ndarray, budget: int, tol: float, on_round: Callable[[], None]
    ) -> None:
        self.objective, self.theta, self.budget, self.tol, self.on_round = (
            objective,
            theta,
            budget,
            tol,
            on_round,
        )
        self.logarithmic = objective.logarithmic
        self.steps: list[tuple[int, Trace]] = []
        self.last_allowed: tuple[np.ndarray, float] | None = None  # where the budget ran out
        self._forget()

    def _forget(self) -> None:
        self.basis = np.eye(len(self.theta))
        self.held = np.zeros(len(self.theta), bool)
        self.edges: list[np.ndarray] = []  # directions in which the objective levels off, or never falls
        self.ridges: list[np.ndarray] = []
        self.nulls: list[np.ndarray] = []

    def run(self, lane: Lane | None) -> Verdict:
        for _ in range(MOST_PASSES):
            lane = self._climb(lane)
            if not np.isfinite(lane.value) or lane.code == Code.NON_FINITE:
                return self._failure(lane, "non-finite")
            spectrum = Spectrum.of(lane, self.logarithmic)
            allowed = max(self.tol, ROUNDING_GAIN) if lane.code == Code.STALLED else self.tol
            if lane.code != Code.CONVERGED and not (
                lane.gain <= allowed and (spectrum.curvatures > SADDLE).all()
            ):
                return self._failure(lane, "stall" if lane.code == Code.STALLED else "cap")
            if not (self._hold_inert(lane, spectrum) or self._resolve_weak(lane, spectrum)):
                return self._success(lane, spectrum)
            last, lane = lane, None
        return self._failure(last, "stall")

    def _climb(self, lane: Lane | None) -> Lane:
        batch = Batch(Newton(), self.on_round)
        start = (
            Newton().init(self.objective, self.theta[None], self.basis) if lane is None else take(lane, None)
        )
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

    def _hold_inert(self, lane: Lane, spectrum: Spectrum) -> bool:
        """Probe and hold the log coordinates that barely matter. True if the climb must be redone."""
        root, found = spectrum.root, False
        largest = min(LARGEST_LOG_ERROR, 0.03 / np.sqrt(rounding(lane.value)))
        while (errors := np.linalg.norm(root, axis=1) * (self.logarithmic & ~self.held)).max() > largest:
            j, found = errors.argmax(), True
            along = root[j] / errors[j]
            direction = root @ along / errors[j]  # the others follow coordinate j as best they can
            if self._probe(lane, direction, abs(self.theta[j]), self.edges, self.ridges):
                return True
            root = root - np.outer(root @ along, along)
            self.held[j] = True
        if found:
            self.basis, self.nulls = np.diag(1.0 * ~self.held), []
        return found

    def _resolve_weak(self, lane: Lane, spectrum: Spectrum) -> bool:
        """Tell near collinearity from a true ridge. True if the climb must be redone, in a better basis.

        Along the eigenvectors, small curvatures are computed without cancellation. A real one stays
        the same after a tiny move in the other directions; one due to a ridge's bend does not.
        """
        is_settled = lane.code == Code.CONVERGED and abs(lane.memory.softening - 1) < 0.2
        is_weak = spectrum.curvatures < (WEAK if is_settled else WEAK_UNLESS_SETTLED)
        if not is_weak.any():
            return False
        strong, weak = spectrum.root[:, ~is_weak], spectrum.directions[:, is_weak]
        nudge = (
            max(1e-5, 10 * np.sqrt(lane.gain))
            * strong
            @ np.random.default_rng(0).uniform(0.5, 1, strong.shape[1])
        )
        here, followed = self._profiled_information(self.theta, strong, weak)
        nearby, _ = self._profiled_information(self.theta + nudge, strong, weak)
        curvatures, vectors = np.linalg.eigh(here)
        change = np.abs(np.einsum("ij,ik,kj->j", vectors, nearby, vectors) - curvatures)
        size = np.abs(curvatures)
        is_real = (size > max(1e-24, 1e-13 * size.max())) & (change < 0.3 * size)
        directions = followed @ vectors
        self.basis = self._padded(strong, directions[:, is_real])
        if (nulls := directions[:, ~is_real]).size:
            # A coefficient may have run so far that its effect underflowed, which also looks flat.
            outwards = nulls @ np.linalg.lstsq(nulls, self.theta)[0]
            if not self._probe(lane, outwards / 32, 32, self.edges, []):
                self.nulls += list(1e3 * nulls.T)
        return True

    def _profiled_information(
        self, theta: np.ndarray, strong: np.ndarray, weak: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The information along `weak` when the `strong` directions follow, and the directions so followed."""
        batch = Batch(Newton(), self.on_round)
        index = batch.add(Newton().init(self.objective, theta[None], self._padded(strong, weak)))
        batch.run(self.objective, index, 0, POLISH, 1)
        n, m = strong.shape[1], strong.shape[1] + weak.shape[1]
        information = batch.lanes.memory.information[0]
        follow = np.linalg.lstsq(information[:n, :n], information[:n, n:m])[0]
        return information[n:m, n:m] - information[n:m, :n] @ follow, weak - strong @ follow

    def _probe(
        self,
        lane: Lane,
        direction: np.ndarray,
        to_middle: float,
        edges: list[np.ndarray],
        ridges: list[np.ndarray],
    ) -> bool:
        """Try long steps each way, and file the direction. True if one found a higher point to go on from."""
        rungs = np.r_[RUNGS, np.maximum(to_middle - NEAR_THE_MIDDLE, 1)]
        thetas = self.theta + np.r_[rungs, -rungs][:, None] * direction
        values = values_at(self.objective, thetas)
        noise = 10 * rounding(lane.value) + 100 * POLISH + 2 * lane.gain
        if (is_higher := np.isfinite(values) & (values > lane.value + noise)).any():
            self.theta = thetas[np.where(is_higher, values, -np.inf).argmax()]
            self._forget()
            return True
        # Only finite values count, since a model may overflow at the far rungs.
        falls = (np.isfinite(values) & (values < lane.value - 100 * noise)).reshape(2, -1).any(axis=1)
        if falls[0] == falls[1]:
            ridges.append(1e6 * direction)
        else:
            edges.append(-direction if falls[0] else direction)
        return False

    def _padded(self, *blocks: np.ndarray) -> np.ndarray:
        columns = np.hstack(blocks)
        return np.pad(columns, [(0, 0), (0, len(columns) - columns.shape[1])])

    def _success(self, lane: Lane, spectrum: Spectrum) -> Verdict:
        root = spectrum.root
        found: dict[str, list[np.ndarray]] = {status: [] for status in STATUSES}
        found["unidentified"] = self.ridges + self.nulls
        for edge in self.edges:
            moving = np.abs(edge) > np.maximum(1e-3 * np.linalg.norm(root, axis=1), 0.01 * self.logarithmic)
            ends = self.objective.space.reaches_edge(edge)[moving].all()
            found["boundary" if ends else "no_maximum"].append(1e6 * edge * moving)
        # At a regular maximum the curvature has stopped changing. If it fades with each step, the
        # steps either keep their length (a runaway) or close in slowly (a singular maximum).
        if lane.memory.softening < 0.8 and lane.memory.persistence > 0.3:
            step = lane.memory.basis @ lane.memory.move / np.sqrt(2 * lane.gain + 1e-300)
            found["no_maximum" if lane.memory.persistence > 0.85 else "unidentified"].append(step)
        directions = {status: np.array(rows) for status, rows in found.items() if rows}
        status = list(directions)[-1] if directions else "ok"
        theta, value = self.last_allowed or (lane.theta, lane.value)
        if lane.value - value > self.tol + rounding(value):
            return Verdict("not_converged", theta, value, lane.value - value, "cap", steps=self.steps)
        return Verdict(status, theta, value, lane.gain + lane.value - value, "", root, directions, self.steps)

    def _failure(self, lane: Lane, reason: str) -> Verdict:
        theta, value = self.last_allowed or (lane.theta, lane.value)
        outwards = np.sign(theta) * (self.logarithmic & ~self.held & (np.abs(theta) > BLOWN_UP))
        if reason != "cap" and np.isfinite(value) and outwards.any():
            return Verdict(
                "no_maximum",
                theta,
                value,
                lane.gain,
                "unbounded",
                None,
                {"no_maximum": outwards[None]},
                self.steps,
            )
        return Verdict("not_converged", theta, value, lane.gain, reason, steps=self.steps)
