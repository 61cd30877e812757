"""The edges of the region in which an objective is finite, found by bisection.

Each row, and the prior, is taken to allow a region with a smooth edge. So one row's edge has a normal even
at a corner of the whole region, and it is cheap to find.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.numerics.precision import EPS, host_jit
from jaxest.numerics.trees import Array
from jaxest.solvers.evaluate import value_at, values_at

MOST_ROWS_TRIED = 100
TOUCHING = 1e-4  # of the way to the inside


class Contact(NamedTuple):
    """How a point touches the walls."""

    is_held: Array  # by coordinate
    is_undefined: Array  # whether the objective is NaN beyond, and not -inf


class Walls:
    """The objective gives `objecting_rows(theta)` and `is_possible(theta, row)`."""

    def __init__(self, objective: Any) -> None:
        self.objective, self.rng = objective, np.random.default_rng(0)
        self.inside: np.ndarray | None = None
        self.forget()

    def forget(self) -> None:
        self.planes: list[tuple[np.ndarray, np.ndarray, bool]] = []  # a point, the outward normal, and if NaN beyond

    def around(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Outward normals, and how far `theta` may go along each."""
        points, normals = (np.reshape([plane[i] for plane in self.planes], (-1, len(theta))) for i in (0, 1))
        return normals, np.sum(normals * (points - theta), axis=1).clip(0)

    def meet(self, outside: np.ndarray, value: float, theta: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Note the wall that `outside` is beyond, and return a point on it."""
        inside = self.inside = self._find_inside(theta, root) if self.inside is None else self.inside
        point, row = outside, 0
        for attempt in range(MOST_ROWS_TRIED):
            # Backing up to one row's edge at random halves the rows that still object.
            objecting = self.objective.objecting_rows(point)
            if not len(objecting):
                break
            row = self.rng.choice(objecting)
            share = float(self._crossings(row, inside[None], point - inside)[0])
            point = inside + share * (1 - EPS * 1.5**attempt * (share > 1 - 1e-9)) * (point - inside)
        way = point - inside
        spread = np.linalg.norm(root, axis=1)
        nudges = np.maximum(1e-5 * np.abs(way / spread).max() * spread, 1e4 * EPS * np.abs(point))
        starts = point - way / 2 + np.r_[np.diag(nudges), -np.diag(nudges)]
        normal = -np.subtract(*np.split(self._crossings(row, starts, way), 2)) / (2 * nudges)
        if normal.any():
            # A wall that is met again was curved, so the new plane replaces the old.
            cosines = _unit(self.around(theta)[0] * spread) @ _unit(normal * spread)
            self.planes = [plane for plane, cosine in zip(self.planes, cosines, strict=True) if cosine < 0.999]
            self.planes.append((point, normal, bool(np.isnan(value))))
        return point

    def contact(self, theta: np.ndarray, root: np.ndarray) -> Contact:
        normals, room = self.around(theta)
        touched = room < TOUCHING
        is_held = (np.abs(_unit(normals[touched] * np.linalg.norm(root, axis=1))) > 1e-6).any(axis=0)
        is_undefined = any(plane[2] and is_touched for plane, is_touched in zip(self.planes, touched, strict=True))
        return Contact(is_held, is_undefined)

    def _crossings(self, row: int, starts: np.ndarray, way: np.ndarray) -> np.ndarray:
        padded = np.resize(starts, (2 * len(way), len(way)))
        return np.asarray(_crossings(self.objective, np.int64(row), padded, way))[: len(starts)]

    def _find_inside(self, theta: np.ndarray, root: np.ndarray) -> np.ndarray:
        """The middle of the points around `theta` that are inside, at the largest distance that has a few."""
        for distance in 0.1 ** np.arange(10):
            points = theta + distance * self.rng.normal(size=(64, len(theta))) @ root.T
            points = points[np.isfinite(values_at(self.objective, points))]
            if len(points) > 2 and np.isfinite(value_at(self.objective, points.mean(axis=0))):
                return points.mean(axis=0)
        return theta


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@host_jit
def _crossings(objective: Any, row: Array, starts: Array, way: Array) -> Array:
    """How much of `way` each start can go before this row rules it out."""

    def of_start(start: Array) -> Array:
        def halve(i: Array, share: Array) -> Array:
            further = share + 0.5**i
            return jnp.where(objective.is_possible(start + further * way, row), further, share)

        return jax.lax.fori_loop(1, 54, halve, 0.0)

    return jax.lax.map(of_start, starts)
