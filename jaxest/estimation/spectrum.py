"""Reading a Newton lane's curvature."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxest.estimation.objective import Objective
from jaxest.solvers.driver import Batch
from jaxest.solvers.lane import Code, Lane
from jaxest.solvers.newton import POLISH, Newton, flatness, own_scale

WEAK = 1e-7  # a scaled curvature that may be an artefact of rounding, or of a ridge's bend
WEAK_UNLESS_SETTLED = 1e-3  # short of the floor of a bent valley, the bend adds curvature along it


@dataclass(frozen=True)
class Spectrum:
    """A lane's information, scaled to a unit diagonal and diagonalised."""

    lane: Lane
    curvatures: np.ndarray
    directions: np.ndarray  # columns, in `theta`

    @classmethod
    def of(cls, lane: Lane, logarithmic: np.ndarray) -> "Spectrum":
        used = lane.memory.basis.any(axis=0)
        basis = lane.memory.basis[:, used]
        information = lane.memory.information[np.ix_(used, used)] + flatness(lane.value, basis, logarithmic)
        scale = own_scale(information, basis, lane.theta, np)
        curvatures, vectors = np.linalg.eigh(information / scale / scale[:, None])
        return cls(lane, curvatures, basis / scale @ vectors)

    @property
    def root(self) -> np.ndarray:
        """`root @ root.T` is the covariance; each column is one standard error long."""
        return self.directions / np.sqrt(np.maximum(self.curvatures, 1e-15))

    @property
    def is_weak(self) -> np.ndarray:
        is_settled = self.lane.code == Code.CONVERGED and abs(self.lane.memory.softening - 1) < 0.2
        return self.curvatures < (WEAK if is_settled else WEAK_UNLESS_SETTLED)

    def undetermined_part(self, among: np.ndarray, relative_error: float) -> np.ndarray:
        """The part of these coordinates of `theta` that has a relative error well above this one.

        It is the move nearest to them, in relative terms, that costs almost no likelihood.
        """
        theta, basis = self.lane.theta, self.lane.memory.basis
        relative = basis[among] / theta[among, None] / relative_error
        matrix = self.lane.memory.information + relative.T @ relative
        scale = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
        pull = relative.sum(axis=0) / relative_error
        return basis @ (np.linalg.lstsq(matrix / scale / scale[:, None], pull / scale)[0] / scale)

    def resolve_weak(self, objective: Objective, on_round: Callable[[], None]) -> tuple[np.ndarray, np.ndarray]:
        """Tell near collinearity from a true ridge: a basis for the directions with real curvature, and the rest.

        Along the eigenvectors, small curvatures are computed without cancellation. A real one stays
        the same after a tiny move in the other directions; one due to a ridge's bend does not.
        """
        strong, weak = self.root[:, ~self.is_weak], self.directions[:, self.is_weak]
        n = strong.shape[1]

        def profiled(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """The information along `weak` when the strong directions follow, and the directions so followed."""
            batch = Batch(Newton(), on_round)
            batch.run(objective, batch.add(Newton().init(objective, theta[None], _padded(strong, weak))), 0, POLISH, 1)
            information = np.nan_to_num(batch.lanes.memory.information[0])[
                : len(self.curvatures), : len(self.curvatures)
            ]
            follow = np.linalg.lstsq(information[:n, :n], information[:n, n:])[0]
            return information[n:, n:] - information[n:, :n] @ follow, weak - strong @ follow

        nudge = max(1e-5, 10 * np.sqrt(self.lane.gain)) * strong @ np.random.default_rng(0).uniform(0.5, 1, n)
        (here, followed), (nearby, _) = profiled(self.lane.theta), profiled(self.lane.theta + nudge)
        curvatures, vectors = np.linalg.eigh(here)
        change = np.abs(np.einsum("ij,ik,kj->j", vectors, nearby, vectors) - curvatures)
        size = np.abs(curvatures)
        is_real = (size > max(1e-24, (100 * objective.likelihood.blur) ** 2, 1e-13 * size.max())) & (
            change < 0.3 * size
        )
        directions = followed @ vectors
        return _padded(strong, directions[:, is_real]), directions[:, ~is_real]


def _padded(*blocks: np.ndarray) -> np.ndarray:
    """A square basis. Its zero columns hold nothing, and keep the compiled program's shape."""
    columns = np.hstack(blocks)
    return np.pad(columns, [(0, 0), (0, len(columns) - columns.shape[1])])
