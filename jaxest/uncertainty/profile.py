"""Profile-likelihood intervals."""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxest.errors import FitWarning
from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.fit import Fit, normal_quantile
from jaxest.estimation.nearby import climb_from
from jaxest.models.space import Space
from jaxest.numerics.precision import EPS
from jaxest.uncertainty.checks import require_maximum
from jaxest.uncertainty.tether import Tether

SLACK = 0.05  # of a step
MOST_STEPS = 200
LONGEST_LOG_STEP = 4.0
FARTHEST_LOG = 32.0  # a profile that has not fallen by then reaches the bound
FARTHEST = 1e7  # standard errors, for a scalar without bounds
OFF_THE_EDGE = 12.0  # a log or a logit
ACCURACY = 1e-6  # standard errors
RISE, MOST_POINTS = 0.3, 40  # of a curve: its signed root's from one point to the next, and its points on each side


@as_fitted
def profile_interval(fit: Fit, name: str, level: float = 0.95) -> tuple[float, float]:
    """The values of one scalar that a likelihood-ratio test would not reject, with the other parameters refitted.

    An end that the data do not limit is the parameter's own bound, which may be infinite. Under a `Choice`
    prior, the ends are the least and the greatest of the listed values that are not rejected.

    Parameters
    ----------
    fit : Fit
        For a MAP fit, the log posterior is profiled.
    name : str
        As in `fit.names` or the index of `fit.table()`: "scale", "rate[1]" or "rate[age]".
    level : float

    Examples
    --------
    >>> import jaxest as jx
    >>> fit = jx.fit_mle(jx.Bernoulli(), [0] * 10)
    >>> print([round(end, 4) for end in jx.profile_interval(fit, "p")])
    [0.0, 0.1748]
    """
    require_maximum(fit, "profile_interval")
    z, index = normal_quantile(level), fit._scalars.find(name)
    with fit._observations.unchanged():
        profile = _Profile(fit, index)
        low, high = profile.interval(z)
    if profile.highest > 0.01:
        cause = "Unless a component collapses along it, the" if fit._likelihood.latent else "So the"
        profile.troubles.append(
            f"The profile of {name} rises {profile.highest:.3g} above the fit. {cause} fit is not the highest "
            "maximum: refit with more `restarts` or another `init`."
        )
    for trouble in profile.troubles[:1]:
        warnings.warn(trouble, FitWarning, stacklevel=2)
    return low, high


@as_fitted
def profile_curve(fit: Fit, index: int, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Ascending values of one scalar, out to `reach` standard errors' worth, and the deviance's signed root at each."""
    require_maximum(fit, "A profile")
    with fit._observations.unchanged():
        profile = _Profile(fit, index)
        roots = {point.scalar: point.signed_root for point in profile.curve(reach)} | {profile.estimate: 0.0}
    values = np.array(sorted(roots))
    return values, np.sign(values - profile.estimate) * [roots[value] for value in values]


class _Point(NamedTuple):
    theta: np.ndarray
    scalar: float
    place: float  # the scalar, on the tether's scale
    signed_root: float  # of the deviance, which is nearly linear in the place


class _Lost(Exception):
    pass


class _Profile:
    def __init__(self, fit: Fit, index: int) -> None:
        self.fit, self.index, self.space = fit, index, fit._likelihood.space
        name, entry = fit._scalars.places[index]
        self.estimate, self.constraint = float(fit.params[name][entry]), self.space.constraints[name]
        self.tether = _tether_on(self.space, name, entry)
        self.is_log = bool(np.isfinite(self.tether.bounds).any())
        self.design_effect = _design_effect(fit, index)
        self.highest = 0.0
        self.troubles: list[str] = []

    def interval(self, z: float) -> tuple[float, float]:
        if self.constraint.n_listed:
            accepted = [point.scalar for point in self._listed() if point.signed_root <= z]
            return min(accepted), max(accepted)
        return self._end(-1, z), self._end(1, z)

    def curve(self, reach: float) -> list[_Point]:
        if self.constraint.n_listed:
            return self._listed()
        return [*self._slope(-1, reach), *self._slope(1, reach)]

    def _listed(self) -> list[_Point]:
        verdicts = climb_from(self.fit._objective, self._start(), self.fit._errors.verdict.is_rough)
        return [self._point(verdict.theta, verdict.value) for verdict in verdicts]

    def _slope(self, side: int, reach: float) -> list[_Point]:
        """Points down one side, as far as it can be followed."""
        points: list[_Point] = []
        if self.estimate == self.tether.bounds[int(side > 0)]:
            return points
        with suppress(_Lost):
            inner = self._first_point(side, RISE)
            unit = self._unit(inner)
            step, longest = RISE * unit, LONGEST_LOG_STEP / 4 if self.is_log else 2 * unit
            while len(points) < MOST_POINTS and inner.signed_root < reach and not self._is_at_bound(inner, side):
                point = self._at(inner.place + side * step, SLACK * step, inner.theta)
                if side * (point.place - inner.place) < step / 16:  # at a cliff in the likelihood
                    break
                rise = max(point.signed_root - inner.signed_root, RISE / 2)
                step, inner = min(step * RISE / rise, longest), point
                points.append(point)
        return points

    def _end(self, side: int, z: float) -> float:
        if self.estimate == self.tether.bounds[int(side > 0)]:
            return self.estimate
        try:
            inner = self._first_point(side, z)
            return self._walk(inner, side, z) if inner.signed_root < z else inner.scalar
        except _Lost as lost:
            label = self.fit._scalars.labels[self.index]
            self.troubles.append(f"One end for {label} is NaN, since a fit along its profile failed. {lost}")
            return np.nan

    def _start(self) -> np.ndarray:
        """The estimate, with components in the order reported, and each edge left by enough to feel a slope."""
        fit = self.fit
        theta = self.space.guess(fit._scalars.params) if fit._likelihood.latent else fit._scalars.theta
        if fit.status == "ok":
            return theta
        is_regular = np.all([~rows.any(axis=0) for rows in fit._errors.verdict.directions.values()], axis=0)
        may_move = self.space.logarithmic() & (fit._likelihood.latent | ~is_regular)
        return np.where(may_move, theta.clip(-OFF_THE_EDGE, OFF_THE_EDGE), theta)

    def _first_point(self, side: int, z: float) -> _Point:
        point = self._point(self._start(), self.fit._errors.verdict.value)
        if self.estimate not in self.tether.bounds:
            return point
        # On many rows, the whole interval may lie between the edge and the start.
        for target in point.place - side * np.arange(0, FARTHEST_LOG, LONGEST_LOG_STEP):
            point = self._at(target, SLACK, point.theta)
            if point.signed_root < z or self._is_at_bound(point, -side):
                break
        return point

    def _walk(self, inner: _Point, side: int, z: float) -> float:
        """Step outwards until the test rejects. A shorter step has a stiffer tether, which pulls harder."""
        origin, unit = inner.place, self._unit(inner)
        farthest = FARTHEST_LOG + OFF_THE_EDGE * (self.fit.status != "ok") if self.is_log else FARTHEST * unit
        step, is_blocked, lost = z * unit, False, None
        for _ in range(MOST_STEPS):
            travelled = abs(inner.place - origin)
            if travelled > farthest or self._is_at_bound(inner, side):
                return float(self.tether.bounds[int(side > 0)])
            if step < max(10 * ACCURACY * travelled, 1e-12 * unit, 1e3 * EPS * abs(inner.place)):
                if lost and not is_blocked:
                    raise lost
                return inner.scalar  # at a cliff in the likelihood
            try:
                point = self._at(inner.place + side * step, SLACK * step, inner.theta)
                if point.signed_root >= z:
                    point = self._crossing(inner, point, side * step, z)
            except _Lost as error:
                step, lost = step / 4, error
                continue
            if abs(point.signed_root - z) < 100 * ACCURACY:
                return point.scalar
            if is_blocked := side * (point.place - inner.place) < step / 2:
                step /= 16
            else:
                rise = max(point.signed_root - inner.signed_root, 1e-3)
                step *= min((1.1 * z - point.signed_root) / rise, 1 if lost else 4)
                step, lost = min(step, LONGEST_LOG_STEP) if self.is_log else step, None
            inner = point
        raise lost or _Lost("It made no headway.")

    def _crossing(self, inner: _Point, outer: _Point, step: float, z: float) -> _Point:
        """The point between these at which the test starts to reject; or the last before, if the profile jumps."""
        from scipy.optimize import brentq

        points = {0.0: inner, 1.0: outer}  # by their share of the step

        def excess(share: float) -> float:
            if share not in points:
                nearest = points[min(points, key=lambda known: abs(known - share))]
                points[share] = self._at(inner.place + share * step, SLACK * abs(step), nearest.theta)
            return 0.0 if abs(points[share].signed_root - z) < ACCURACY else points[share].signed_root - z

        brentq(excess, 0.0, 1.0, xtol=1e-2 * ACCURACY)
        accepted = [point for point in points.values() if point.signed_root < z + 100 * ACCURACY]
        return min(accepted, key=lambda point: abs(point.signed_root - z))

    def _unit(self, start: _Point) -> float:
        """A standard error on the tether's scale; without one, a length that errs on the long side."""
        se = self.fit._errors.se[self.index]
        if self.is_log:
            return min(se * np.sum(1 / np.abs(start.scalar - self.tether.bounds)), 1.0) if se > 0 else 1.0
        if se > 0:
            return float(se)
        return max(abs(start.scalar) / 16, *np.abs(self.fit._scalars.along(np.eye(self.space.size))[:, self.index]))

    def _is_at_bound(self, point: _Point, side: int) -> bool:
        """Whether it is so near that the gap has few digits left."""
        return bool(np.isclose(point.scalar, self.tether.bounds[int(side > 0)], rtol=1e-10, atol=0))

    def _at(self, target: float, slack: float, start: np.ndarray) -> _Point:
        fit = self.fit
        tether: Any = replace(self.tether, target=float(target), slack=float(slack))
        tethered = replace(fit._likelihood, space=replace(self.space, joint_prior=tether))  # type: ignore[type-var]
        verdict = climb_from(replace(fit._objective, likelihood=tethered), start, fit._errors.verdict.is_rough)[0]
        if verdict.status == "not_converged" or verdict.reason == "unbounded":
            raise _Lost(f"It ended as {verdict.status!r}.")
        pull = tether.pull(tether.scalar(self.space.values_at(verdict.theta)))
        return self._point(verdict.theta, verdict.value - pull)

    def _point(self, theta: np.ndarray, value: float) -> _Point:
        scalar, fall = float(self.tether.scalar(self.space.values_at(theta))), self.fit._errors.verdict.value - value
        self.highest = max(self.highest, -fall)
        signed_root = float(np.sqrt(2 * max(fall, 0) / self.design_effect))
        return _Point(theta, scalar, float(self.tether.unbounded(scalar)), signed_root)


def _tether_on(space: Space, name: str, entry: tuple[int, ...]) -> Tether:
    slots = tuple(dict.fromkeys([*space.free, *space.with_prior]))
    marks = {slot: np.zeros(space.constraints[slot].shape, bool) for slot in slots}
    marks[name][entry] = True
    position = np.concatenate([mark.ravel() for mark in marks.values()]).argmax()
    bounds = [np.broadcast_to(bound, marks[name].shape)[entry] for bound in space.constraints[name].bounds]
    return Tether(position, np.array(bounds, float), 0.0, 1.0, space.joint_prior, slots)


def _design_effect(fit: Fit, index: int) -> float:
    """With sampling weights, the deviance is chi-square times this: Rao and Scott's factor, or at an edge Kish's."""
    errors, rows = fit._errors, fit._observations
    if rows.sampling is None:
        return 1.0
    if errors.se[index] > 0:
        return float(errors.se[index] / np.linalg.norm(errors.in_scalars(errors.examined.root)[:, index])) ** 2
    return float(np.average(rows.sampling, weights=rows.weights))
