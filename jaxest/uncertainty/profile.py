"""Profile-likelihood intervals."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxest.errors import FitWarning
from jaxest.estimation.fit import Fit, normal_quantile
from jaxest.estimation.nearby import climb_from
from jaxest.uncertainty.checks import require_maximum
from jaxest.uncertainty.tether import Tether

SLACK = 0.1  # standard errors
FARTHEST_LOG = 32.0  # from the estimate; a profile that has not fallen by then reaches the bound
FARTHEST = 1e7  # standard errors, for a scalar without bounds
OFF_THE_EDGE = 12.0  # a log or a logit
ACCURACY = 1e-6  # standard errors


def profile_interval(fit: Fit, name: str, level: float = 0.95) -> tuple[float, float]:
    """The values of one scalar that a likelihood-ratio test would not reject, with the other parameters refitted.

    An end that the data do not limit is the parameter's own bound, which may be infinite.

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
    z, profile = normal_quantile(level), _Profile(fit, fit._scalars.find(name))
    low, high = (profile.end(side, z) for side in (-1, 1))
    if profile.highest > 0.01:
        profile.troubles.append(
            f"The profile of {name} rises {profile.highest:.3g} above the fit, which is therefore not the highest "
            "maximum. Refit with more `restarts` or another `init`."
        )
    for trouble in profile.troubles[:1]:
        warnings.warn(trouble, FitWarning, stacklevel=2)
    return low, high


class _Point(NamedTuple):
    target: float
    theta: np.ndarray
    scalar: float
    signed_root: float  # of the deviance, which is nearly linear in the target


class _Lost(Exception):
    pass


class _Profile:
    def __init__(self, fit: Fit, index: int) -> None:
        self.fit, self.label = fit, fit._scalars.labels[index]
        self.name, self.entry = fit._scalars.places[index]
        self.space = space = fit._likelihood.space
        self.highest = 0.0
        self.troubles: list[str] = []
        constraint = space.constraints[self.name]
        self.bounds = [float(np.broadcast_to(bound, constraint.shape)[self.entry]) for bound in constraint.bounds]
        position = np.int64(np.ravel_multi_index(self.entry, constraint.shape)) if self.entry else np.int64(0)
        low, high = (None if np.isinf(bound) else bound for bound in self.bounds)
        self.tether = Tether(position, (low, high), 0.0, 1.0, space.joint_prior, self.name)
        self.is_log = low is not None or high is not None

        # Components are put in the order reported, and a coordinate on its edge where it can still feel a slope.
        self.theta = space.guess(fit._scalars.params) if fit._likelihood.latent else fit._scalars.theta
        if fit.status != "ok":
            self.theta = np.where(space.logarithmic(), self.theta.clip(-OFF_THE_EDGE, OFF_THE_EDGE), self.theta)
        self.estimate = float(fit.params[self.name][self.entry])
        inside = float(space.values_at(self.theta)[self.name][self.entry])
        self.centre = float(self.tether.unbounded(inside))
        se = fit._errors.se[index]
        slope = sum(1 / abs(inside - bound) for bound in self.bounds) if self.is_log else 1.0
        self.unit = se * slope if se > 0 else 1.0 if self.is_log else abs(inside) / 16 or 1.0
        self.unit = min(self.unit, 1.0) if self.is_log else self.unit
        # Rao and Scott's correction: with sampling weights, the deviance is chi-square times this.
        self.design_effect = 1.0
        if fit._observations.sampling is not None and se > 0:
            self.design_effect = (se / np.linalg.norm(fit._errors.in_scalars(fit._errors.examined.root)[:, index])) ** 2

    def end(self, side: int, z: float) -> float:
        bound = self.bounds[side > 0]
        if self.estimate == bound:
            return bound
        try:
            return self._crossing(side, z, bound)
        except _Lost as lost:
            self.troubles.append(f"One end for {self.label} is NaN, since a fit along its profile failed. {lost}")
            return np.nan

    def _crossing(self, side: int, z: float, bound: float) -> float:
        from scipy.optimize import brentq

        points = [_Point(self.centre, self.theta, self.estimate, 0.0)]

        def excess(target: float) -> float:
            nearest = min(points, key=lambda point: abs(point.target - target))
            if nearest.target != target:
                points.append(nearest := self._at(target, nearest.theta))
            return 0.0 if abs(nearest.signed_root - z) < ACCURACY else nearest.signed_root - z

        distance = z * self.unit
        while excess(self.centre + side * distance) < 0:
            if distance >= (FARTHEST_LOG if self.is_log else FARTHEST * self.unit):
                return bound
            distance *= np.clip(1.1 * z / max(points[-1].signed_root, 1e-3), 1.1, 2 if self.is_log else 4)
        target = brentq(excess, points[-2].target, points[-1].target, xtol=1e-2 * ACCURACY * self.unit)
        return min(points, key=lambda point: abs(point.target - target)).scalar

    def _at(self, target: float, start: np.ndarray) -> _Point:
        fit = self.fit
        tether: Any = replace(self.tether, target=float(target), slack=float(SLACK * self.unit))
        tethered = replace(fit._likelihood, space=replace(self.space, joint_prior=tether))  # type: ignore[type-var]
        verdict = climb_from(replace(fit._objective, likelihood=tethered), start, fit._errors.verdict.is_rough)
        if verdict.status == "not_converged" or verdict.reason == "unbounded":
            raise _Lost(f"It ended as {verdict.status!r}.")
        scalar = float(self.space.values_at(verdict.theta)[self.name][self.entry])
        fall = fit._errors.verdict.value - (verdict.value - tether.pull(scalar))
        self.highest = max(self.highest, -fall)
        return _Point(target, verdict.theta, scalar, float(np.sqrt(2 * max(fall, 0) / self.design_effect)))
