"""A family with slots that depend on covariates: its coefficients, its likelihood and its start."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import GLANCE, Dataset
from jaxest.errors import ModelError
from jaxest.families.likelihood import FamilyLikelihood
from jaxest.models.coefficients import CoefficientPrior, Coefficients
from jaxest.models.constraints import Bounded, Constraint, Simplex
from jaxest.models.likelihood import LinearLikelihood
from jaxest.models.linear import Linear
from jaxest.models.links import LINKS
from jaxest.models.parameters import ListedPrior, Parameter
from jaxest.numerics.precision import EPS
from jaxest.numerics.trees import Array, Params, pytree, static

if TYPE_CHECKING:
    from jaxest.families.family import Family

FAR_FROM_ZERO = 10.0  # standard deviations; a covariate nearer than this is not centred


@pytree
class Regressor:
    """How one slot follows from its coefficients."""

    limits: tuple[Array, Array] | None  # the slot's range, where the link does not keep to it
    blur: Array
    link: str = static()
    key: str = static()  # of its covariates in a row


@pytree
class RegressionLikelihood(FamilyLikelihood, LinearLikelihood):
    regressors: dict[str, Regressor]

    @property
    def regressed(self) -> list[str]:
        return [name for name in self.space.free if name in self.regressors]

    def width(self, lanes: int = 1) -> int:
        return sum(len(self.coefficients(slot).center) for slot in self.regressed) + super().width(lanes)

    @property
    def has_cliffs(self) -> bool:
        return super().has_cliffs or any(regressor.limits is not None for regressor in self.regressors.values())

    @property
    def has_one_peak(self) -> bool:
        return super().has_one_peak and len(self.regressors) == 1 and not self.has_cliffs

    @property
    def blur(self) -> float:
        return max(float(regressor.blur) for regressor in self.regressors.values())

    def coefficients(self, slot: str) -> Coefficients:
        return cast(Coefficients, self.space.constraints[slot])

    def covariates(self, slot: str, row: Any) -> Array:
        return self.coefficients(slot).covariates(row[self.regressors[slot].key])

    def predictors(self, params: Params, row: Any) -> Params:
        return {
            slot: (self.coefficients(slot).predictor(params[slot], row[r.key]).T + row.get(f"offset {slot}", 0.0)).T
            for slot, r in self.regressors.items()
        }

    def log_density_given(self, params: Params, predictors: Params, row: Any) -> Array:
        slots = params | self._through_links(predictors)
        return self._within_limits(slots, self.family.log_density(slots, row), -jnp.inf)

    def draw(self, params: Params, key: Array, row: Any) -> Array:
        slots = self.slots_at(params, row)
        return self._within_limits(slots, self.family.draw(slots, key, row), jnp.nan)

    def _within_limits(self, slots: Params, value: Array, otherwise: float) -> Array:
        """`value`, unless a link has taken a slot out of its range."""
        for slot, regressor in self.regressors.items():
            if regressor.limits is not None:
                is_allowed = jnp.all((slots[slot] > regressor.limits[0]) & (slots[slot] < regressor.limits[1]))
                value = jnp.where(is_allowed | jnp.isnan(slots[slot]).any(), value, otherwise)
        return value

    def log_density(self, params: Params, row: Any) -> Array:
        return self.log_density_given(params, self.predictors(params, row), row)

    def log_densities(self, params: Params, chunk: Any) -> Array:
        return jax.vmap(self.log_density_given, (None, 0, 0))(params, self.predictors(params, chunk), chunk)

    def slots_at(self, params: Params, row: Any) -> Params:
        return params | self._through_links(self.predictors(params, row))

    def _through_links(self, predictors: Params) -> Params:
        forms = {slot: LINKS[self.regressors[slot].link].forms(eta) for slot, eta in predictors.items()}
        return {prefix + slot: value for slot in forms for prefix, value in forms[slot].items()}


def regress(
    slot: str, linear: Linear, own: Constraint, key: str, x: np.ndarray, has_intercept: bool, use_priors: bool
) -> tuple[Parameter, Regressor]:
    """The coefficients that take the place of a slot with constraint `own`. `x` is a glance at the covariates."""
    link = _choose_link(slot, linear.link, own)
    outputs = (own.size,) if own.shape else ()
    if not x.shape[1] + has_intercept:
        raise ModelError(f"The regression of `{slot}` has no terms and no intercept.")
    origin, unit = (np.broadcast_to(v, outputs)[..., None] for v in _predictor_scale(link, own))
    priors = (linear.intercept_prior, linear.prior) if use_priors else (None, None)
    has_corner = bool(priors[0] and priors[0].corner())
    intercept = Bounded((*outputs, int(has_intercept)), center=origin * (not has_corner), unit=unit)
    intercept = intercept.within(*priors[0].span()) if priors[0] else intercept
    # A bound on the intercept, or a corner in its prior, is about the intercept at 0.
    may_centre = has_intercept and not intercept.logarithmic().any() and not has_corner
    center, size = centre_and_size(x, may_centre)
    slopes = Bounded((*outputs, x.shape[1]), unit=unit / size)
    if any(isinstance(prior, ListedPrior) for prior in priors if prior):
        raise ModelError(f"The coefficients of `{slot}` cannot have a Choice prior. Write them in a jx.Model.")
    if priors[1]:
        priors[1].check_as_prior(f"{slot}'s slopes", slopes.shape)
        slopes = slopes.within(*priors[1].span())
    coefficients = Coefficients(intercept, slopes, center, own)
    (least, most), (low, high) = LINKS[link].span, own.bounds
    limits = None if np.all(low <= least) and np.all(most <= high) else (low, high)
    prior = CoefficientPrior(priors[0], priors[1], coefficients) if any(priors) else None
    return Parameter(coefficients, prior), Regressor(limits, EPS * np.abs(center / size).max(initial=0), link, key)


def centre_and_size(x: np.ndarray, may_centre: bool) -> tuple[np.ndarray, np.ndarray]:
    """What to take from each covariate, and the typical size of what is left."""
    mean, sd = x.mean(axis=0), x.std(axis=0) * (np.ptp(x, axis=0) > 0)
    center = np.where(may_centre & (sd > 0) & (np.abs(mean) > FAR_FROM_ZERO * sd), mean, 0.0)
    size = np.hypot(sd, mean - center)
    return center, np.where(size > 0, size, 1.0)


def start_regression(family: "Family", model: RegressionLikelihood, data: Dataset) -> Params:
    """Least squares for a location, and for other slots the one value that suits all rows."""
    data = data.glance(max(GLANCE, 4 * model.space.size))
    fitted, residuals = _fit_location(family, model, data)
    start = dict(family.start(residuals, family.fixed))
    y = residuals.columns["y"]
    ends = family.end_points(float(y.min()), float(y.max()))
    for slot, regressor in model.regressors.items():
        layout, has_offset = model.coefficients(slot), f"offset {slot}" in data.columns
        with np.errstate(all="ignore"):
            eta = LINKS[regressor.link].predictor(_inside(start.get(slot, 0.0), regressor, ends.get(slot), y))
        eta = np.broadcast_to(np.nan_to_num(eta, posinf=10.0, neginf=-10.0), layout.shape[:-1])
        start[slot] = fitted.get(slot, np.zeros(layout.shape))
        if slot in fitted or slot in family.has_own_intercept or (layout.first_slope and not has_offset):
            start[slot][..., : layout.first_slope] += eta[..., None]
        else:
            start[slot] = _least_squares(model, slot, data, np.broadcast_to(eta, (len(data), *eta.shape)))[0]
    return start


def _fit_location(family: "Family", model: RegressionLikelihood, data: Dataset) -> tuple[Params, Dataset]:
    """The coefficients of a slot that only shifts the response or its log, and the rows with that shift undone."""
    while family.inner and family.inner.slots == family.slots:
        family = family.inner
    # On positive values, a location can only shift the log.
    shifts_log = family.support[0] == 0 and not family.is_discrete and not family.inner
    slot = "loc" if shifts_log else family.location_slot
    if slot not in model.regressors or model.regressors[slot].link != "identity":
        return {}, data
    with np.errstate(divide="ignore"):
        features = family.features(data.columns)
    if not np.isfinite(features).all():  # as at a time of 0, censored
        return {}, data
    coefficients, residuals = _least_squares(model, slot, data, features)
    y = np.exp(residuals) if shifts_log else residuals
    return {slot: coefficients}, replace(data, columns=data.columns | {"y": y})


def _least_squares(
    model: RegressionLikelihood, slot: str, data: Dataset, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The public coefficients that bring the slot's predictor nearest to `target`, and the residuals."""
    layout, rows = model.coefficients(slot), data.columns
    target = (target.T - rows.get(f"offset {slot}", 0.0)).T
    level = target.mean(axis=0) * layout.first_slope  # taken out first, so that the ridge does not shrink it
    x = np.column_stack([np.ones((len(data), layout.first_slope)), rows[model.regressors[slot].key] - layout.center])
    lengths = np.sqrt(data.weights @ x**2) + 1e-300
    x /= lengths
    weighted = x.T * data.weights
    # A trace of ridge picks the shortest solution where columns are collinear.
    solution = np.linalg.solve(weighted @ x + 1e-12 * len(lengths) * np.eye(len(lengths)), weighted @ (target - level))
    coefficients = solution.T / lengths
    at_zero = level - coefficients[..., layout.first_slope :] @ layout.center
    coefficients[..., : layout.first_slope] += at_zero[..., None]
    return coefficients, target - level - x @ solution


def _inside(value: Array, regressor: Regressor, end: Any, y: np.ndarray) -> np.ndarray:
    """A slot's value, moved off any edge: of the link's range, or of the data for an end point."""
    value = np.asarray(value, float)
    if end:
        return value + (np.ptp(y) or 1.0) * (1 if np.isinf(end[1]) else -1)
    return np.clip(value, 1e-6, 1 - 1e-6) if LINKS[regressor.link].span == (0, 1) else value


def _choose_link(slot: str, asked: str | None, own: Constraint) -> str:
    if isinstance(own, Simplex):
        if asked not in (None, "softmax", "logit"):
            raise ModelError(f"`{slot}` takes only the softmax link, but was given {asked!r}.")
        return "softmax"
    if not isinstance(own, Bounded):
        raise ModelError(f"`{slot}` cannot be regressed: it must be {own.requirement}.")
    if asked == "softmax":
        raise ModelError(f"The softmax link is for a vector of probabilities, which `{slot}` is not.")
    return asked or ("identity" if own.low is None else "log" if own.high is None else "logit")


def _predictor_scale(link: str, own: Any) -> tuple[Array, Array]:
    """A typical predictor, and a moderate change in it."""
    if link == "identity":
        return own.center, own.unit
    if link == "inverse":
        return 0.0, 1 / np.hypot(own.center, own.unit)
    return np.log(np.hypot(own.center, own.unit)) if link == "log" else 0.0, 1.0
