"""Ordered labels, as a hidden number that is cut into intervals."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.table import Table, quoted
from jaxest.errors import DataError, ModelError
from jaxest.families.labelled import Labelled, pick
from jaxest.families.labels import are_numbers
from jaxest.families.regression import RegressionLikelihood, centre_and_size
from jaxest.models.coefficients import Coefficients
from jaxest.models.constraints import Bounded, Constraint, Ordered
from jaxest.models.likelihood import Binding, Request
from jaxest.models.links import LINKS
from jaxest.models.space import Space
from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.tails import log1mexp, log_logistic_tails, log_normal_tails, log_survival_tails
from jaxest.numerics.trees import Array, Params, pytree, static

ORDINAL_LINKS = ("logit", "probit", "cloglog")
SMALLEST_GAP = 1e-100  # cutpoints that have rounded together still need finite derivatives
NARROW = 0.05  # a normal interval over which the log-density changes by less than this takes a series


@pytree
class Cutpoints(Ordered):
    """A gap above 1 is linear in its coordinate, so that cutpoints which run away do so in a straight line."""

    may_meet: bool = static(default=True)  # they cannot if every level has rows, and then no gap has an edge

    def logarithmic(self) -> np.ndarray:
        return super().logarithmic() & self.may_meet

    def constrain(self, theta: Array) -> Array:
        theta = theta.reshape(self.shape)
        is_wide = theta > 0
        gaps = jnp.where(is_wide, 1 + theta, jnp.exp(jnp.where(is_wide, 0.0, theta)))
        return jnp.cumsum(jnp.concatenate([theta[..., :1], gaps[..., 1:]], axis=-1), axis=-1)

    def unconstrain(self, value: Array) -> Array:
        gaps = jnp.diff(value, axis=-1)
        return jnp.concatenate([value[..., :1], jnp.where(gaps > 1, gaps - 1, jnp.log(gaps))], axis=-1)


@pytree
class CentredSpace(Space):
    """The working cutpoints are those at the centre of `loc`'s covariates, as a working intercept would be."""

    def to_public(self, params: Params) -> Params:
        return self._moved(super().to_public(params), 1.0)

    def from_public(self, params: Params) -> Params:
        return self._moved(super().from_public(params), -1.0)

    def log_prior(self, params: Params) -> Array:
        return super().log_prior(self._moved(params, 1.0))

    def _moved(self, params: Params, sign: float) -> Params:
        if not {"loc", "cutpoints"} <= params.keys():
            return params
        center = cast(Coefficients, self.constraints["loc"]).center
        return params | {"cutpoints": params["cutpoints"] + sign * (params["loc"] @ center)}


class Ordinal(Labelled):
    """One of several ordered labels: `link(P(level <= j)) = cutpoints[j] - loc`.

    Parameters
    ----------
    loc : number, family or Linear, optional
        Shifts the response towards higher levels. It is 0 if left out, and its regression has no
        intercept, since the cutpoints act as one.
    cutpoints : array or family, optional
        Increasing, and one fewer than the levels: estimated if left out, fixed if an array, given a
        prior if a family.
    link : {"logit", "probit", "cloglog"}
        "logit" gives proportional odds, and "cloglog" proportional hazards.
    levels : list of labels, optional
        From lowest to highest. Not needed for numbers or an ordered categorical. Without data they
        are 0, 1, 2 and so on.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(round(jx.Ordinal(cutpoints=[0.0, 2.0], levels=["low", "middle", "high"]).cdf("low"), 6))
    0.5
    """

    vector_slot = "cutpoints"
    entries_short = 1
    slot_axes: ClassVar[dict[str, int]] = {"cutpoints": 1}
    has_own_intercept = ("loc",)

    def __init__(
        self, loc: Any = None, cutpoints: Any = None, link: str = "logit", *, levels: Any = None, y: Any = None
    ) -> None:
        if link not in ORDINAL_LINKS:
            raise ModelError(f"Ordinal's `link` must be one of {ORDINAL_LINKS}, but is {link!r}.")
        super().__init__({"loc": 0.0 if loc is None else loc, "cutpoints": cutpoints}, levels, y, link)

    @property
    def link(self) -> str:
        return str(self.option.variant)

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"loc": Bounded(), "cutpoints": Cutpoints(self.vector_shape(center))}

    def bind(self, table: Table, request: Request) -> Binding:
        return _suited_to_rows(super().bind(table, request))

    def levels_from(self, seen: list[Any]) -> list[Any]:
        if not are_numbers(seen):
            raise DataError(
                f"Ordinal cannot tell the order of {quoted(seen)}. List them from lowest to highest with "
                "`levels=`, or pass an ordered categorical."
            )
        return super().levels_from(sorted(seen))

    def log_density(self, params: Params, row: Params) -> Array:
        cuts, y = params["cutpoints"], row["y"]
        # The open ends get finite stand-ins, which are masked below.
        edges = jnp.concatenate([cuts[..., :1] - 1, cuts, cuts[..., -1:] + 1], axis=-1)
        low, high = pick(edges[..., :-1], y) - params["loc"], pick(edges[..., 1:], y) - params["loc"]
        gaps = jnp.maximum(jnp.diff(edges), SMALLEST_GAP)
        is_first, is_last = y == 0, y == self.n_levels - 1
        if self.link == "probit":
            return _log_normal_between(low, high, pick(gaps, y), is_first, is_last)
        # The chance of passing `low` times that of then stopping by `high`, so that no difference is taken.
        levels = np.arange(self.n_levels)
        log_share = pick(jnp.where(levels == 0, 0.0, log1mexp(-gaps)), y)
        if self.link == "logit":
            passes, stops = log_logistic_tails(low)[1], log_logistic_tails(high)[0] + log_share
        else:
            passes, stops = log_survival_tails(low)[1], log_survival_tails(high + log_share)[0]
        return jnp.where(is_first, 0.0, passes) + jnp.where(is_last, 0.0, stops)

    def expected(self, params: Params, row: Params) -> Array:
        by_level = {"loc": jnp.asarray(params["loc"])[..., None], "cutpoints": params["cutpoints"][..., None, :]}
        return jnp.exp(self.log_density(by_level, {"y": np.arange(self.n_levels)}))

    def start(self, data: Dataset, fixed: Params) -> Params:
        counts = np.bincount(data.columns["y"].astype(int), data.weights, self.n_levels)
        # A level without rows starts with half of one, since cutpoints must differ.
        counts = np.where(counts > 0, counts, data.weights.min() / 2)
        quantiles = LINKS[self.link].predictor(np.cumsum(counts)[:-1] / counts.sum())
        loc = fixed.get("loc", np.mean(fixed.get("cutpoints", quantiles) - quantiles))
        return {"loc": loc, "cutpoints": loc + quantiles + np.mean(data.columns.get("offset loc", 0.0))}

    def _settings_shown(self) -> list[str]:
        return [f"link={self.link!r}"] * (self.link != "logit") + super()._settings_shown()


def _suited_to_rows(binding: Binding) -> Binding:
    """Coordinates for a regression: centred covariates, if the cutpoints are free to follow them."""
    model, space = binding.likelihood, binding.likelihood.space
    if not isinstance(model, RegressionLikelihood) or "cutpoints" in [*space.fixed, *space.priors]:
        return binding
    layout, data, shape = model.coefficients("loc"), binding.data, space.constraints["cutpoints"].shape
    center, size = centre_and_size(data.glance().columns[model.regressors["loc"].key], True)
    constraints: dict[str, Constraint] = {
        "loc": replace(layout, slopes=replace(layout.slopes, unit=1 / size), center=center),
        "cutpoints": Cutpoints(shape, not np.bincount(data.columns["y"].astype(int), data.counts, shape[0] + 1).all()),
    }
    space = CentredSpace(**vars(replace(space, constraints=constraints)))
    return replace(binding, likelihood=replace(model, space=space), again=partial(_bind_again, binding.again))


def _bind_again(bind: Any, data: Dataset) -> Binding:
    return _suited_to_rows(bind(data))


def _log_normal_between(low: Array, high: Array, gap: Array, is_first: Array, is_last: Array) -> Array:
    """The log of the normal area from `low` to `high`, taken in whichever tail is the smaller."""
    middle, is_end = (low + high) / 2, is_first | is_last
    is_mirrored = is_first | (~is_last & (middle < 0))
    ends = jnp.stack([jnp.where(is_mirrored, -high, low), jnp.where(is_mirrored, -low, high)])
    near, far = log_normal_tails(ends)[1]
    is_narrow = ~is_end & (gap * (1 + jnp.abs(middle)) < NARROW)
    wide = near + jnp.where(is_end, 0.0, log1mexp(jnp.where(is_end | is_narrow, -1.0, far - near)))
    # The density's mean over the interval, in Hermite polynomials at its middle.
    h, m = jnp.where(is_narrow, gap / 2, 0.0) ** 2, middle**2
    bend = h * ((m - 1) / 6 + h * ((m * (m - 6) + 3) / 120 + h * (m * (m * (m - 15) + 45) - 15) / 5040))
    return jnp.where(is_narrow, jnp.log(gap * (1 + bend)) - m / 2 - LOG_ROOT_TWO_PI, wide)
