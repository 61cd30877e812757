"""A posterior's pictures: each scalar's prior, likelihood and posterior; the chains; the model at its mean."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxest.bayes.points import Points
from jaxest.bayes.posterior import Posterior
from jaxest.errors import DataError, FitWarning, ModelError
from jaxest.estimation.fit import Fit
from jaxest.estimation.fitting import pose
from jaxest.numerics.trees import Params
from jaxest.plots.canvas import ACCENT, MAIN, POINTS, Axes, Pictures, colour, label, legend, refuse_unused, show
from jaxest.plots.empirical import quantiles, smooth_density
from jaxest.plots.fit import fall_between
from jaxest.plots.priors import bounds_of, is_entrywise, prior_density
from jaxest.plots.rows import KINDS, pictures_of_rows
from jaxest.plots.scalars import chosen, estimates, name_for_kind
from jaxest.plots.view import View
from jaxest.results import draw
from jaxest.uncertainty.profile import profile_curve

REACH = 4.0  # of the likelihood's curve, in standard errors' worth
WIDEST = 4  # times the posterior's own range, on each side of it
MOST_PROFILED = 1e6  # rows times parameters; beyond this a profile is slow, and as good as normal
DRAWN_CELLS = 4_000_000
OF_DRAWS = ("trace", "estimates")
LIKELIHOOD = "C1"


@draw.register(Posterior)
def _draw_posterior(posterior: Posterior, kind: str | None, name: Any, ax: Any, data: Any, counts: Any) -> Any:
    scalars, marginals = posterior._scalars, _Marginals(posterior, data, counts)
    kind, name = name_for_kind(["posterior", *KINDS, *OF_DRAWS], scalars, kind, name, "posterior")
    if kind in OF_DRAWS:
        refuse_unused(f"The picture {kind!r}", data=data, counts=counts)
    pictures: Pictures = {
        "posterior": lambda: [partial(marginals.draw, i) for i in chosen(scalars, name)],
        "trace": lambda: [partial(_trace, posterior, i) for i in chosen(scalars, name)],
        "estimates": lambda: [partial(estimates, posterior.table(), scalars, name, "mean and 95% interval")],
        **pictures_of_rows(lambda: View.of(posterior, posterior.mean, data, counts), name),
    }
    with posterior._inquiry.place.in_use():
        return show(pictures, kind or "posterior", ax)


def _trace(posterior: Posterior, index: int, ax: Axes) -> None:
    owner, entry = posterior._scalars.places[index]
    for j, chain in enumerate(posterior.draws[owner][:, :, *entry][:10]):
        ax.plot(chain, color=colour(j), linewidth=0.5, alpha=0.7)
    label(ax, "draw", posterior._scalars.labels[index])


@dataclass
class _Marginals:
    """What the panels of several scalars share."""

    posterior: Posterior
    data: Any
    counts: Any

    def draw(self, index: int, ax: Axes) -> None:
        owner, entry = self.posterior._scalars.places[index]
        is_listed = self.posterior._likelihood.space.constraints[owner].n_listed
        (self._masses if is_listed else self._densities)(index, ax)
        marks = [("MLE", self._mle and self._mle.params, LIKELIHOOD, "--"), ("MAP", self._mode, ACCENT, ":")]
        for title, params, shade, style in marks:
            if params and np.isfinite(value := params[owner][entry]):
                ax.axvline(value, color=shade, linestyle=style, linewidth=1.3, label=f"{title} {value:.4g}")
        label(ax, self.posterior._scalars.labels[index], "probability" if is_listed else "density")
        legend(ax)

    def _densities(self, index: int, ax: Axes) -> None:
        space, (owner, entry) = self.posterior._likelihood.space, self.posterior._scalars.places[index]
        draws, bounds, profile = self._draws[owner][:, *entry], bounds_of(space, owner, entry), self._profile(index)
        x = _grid(draws, bounds, profile)
        exact: Any = self.posterior.exact
        exact = exact.get(owner) if isinstance(exact, dict) else exact
        if is_entrywise(exact) and not entry:
            heights = np.exp(exact.log_prob(x))
        else:
            # A grid's draws repeat its points, and a chain's depend on each other.
            worth = {"exact": len(draws), "nuts": len(draws) / 4}.get(self.posterior.method, min(len(draws), 4000))
            heights = smooth_density(draws, x, bounds, worth)
        tops = [heights[(x >= quantiles(draws, 0.02)) & (x <= quantiles(draws, 0.98))].max(initial=0)]
        if (prior := prior_density(space, owner, entry, x)) is not None:
            ax.plot(x, prior, color=POINTS, linewidth=1.5, label="prior")
            tops.append(np.quantile(prior, 0.95))
        if profile is not None:
            likelihood = np.exp(fall_between(*profile, x))
            likelihood /= np.trapezoid(np.nan_to_num(likelihood), x) or 1.0
            title = (
                "likelihood" if space.size == 1 else "profile likelihood" if self._is_small else "likelihood (normal)"
            )
            ax.plot(x, likelihood, color=LIKELIHOOD, linewidth=1.5, label=title)
            tops.append(np.nan_to_num(likelihood).max())
        ax.plot(x, heights, color=MAIN, linewidth=2, label="posterior")
        ax.fill_between(x, heights, color=MAIN, alpha=0.15, linewidth=0)
        ax.set_ylim(0, 1.12 * max(tops) or 1.0)

    def _masses(self, index: int, ax: Axes) -> None:
        """The likelihood of a listed value is its posterior over its prior."""
        space, (owner, entry) = self.posterior._likelihood.space, self.posterior._scalars.places[index]
        points: Any = self.posterior._belief
        choice: Any = space.priors[owner]
        listed = choice.values[:, *entry] if choice.values.ndim > 1 else choice.values
        values, which = np.unique(listed, return_inverse=True)
        nearest = np.searchsorted((values[1:] + values[:-1]) / 2, points.values[owner][:, *entry])
        prior, masses = np.bincount(which, choice.probs), np.bincount(nearest, points.shares, len(values))
        style = {"marker": "o", "markersize": 6 if len(values) < 30 else 2, "linestyle": "none"}
        ax.plot(values, prior, color=POINTS, label="prior", markerfacecolor="none", **style)
        ax.plot(
            values,
            masses / prior / np.sum(masses / prior),
            color=LIKELIHOOD,
            label="likelihood",
            **style | {"marker": "x"},
        )
        ax.plot(values, masses, color=MAIN, label="posterior", **style)
        ax.vlines(values, 0, masses, color=MAIN, linewidth=1.5)
        ax.set_ylim(bottom=0)

    @cached_property
    def _draws(self) -> Params:
        belief, size = self.posterior._belief, sum(np.size(value) for value in self.posterior.mean.values())
        if isinstance(belief, Points) and belief.weights is None:
            return belief.values
        return belief.draw(int(np.clip(DRAWN_CELLS // size, 1000, 100_000)), np.random.default_rng(0))

    @cached_property
    def _mode(self) -> Params | None:
        """None if it takes a search, and the rows are not at hand."""
        if self.data is None or self.posterior._belief.mode is not None:
            with suppress(DataError):
                return self.posterior.mode
            return None
        fit = self._fit(self.posterior.model.has_prior)
        return fit.params if fit else None

    @cached_property
    def _mle(self) -> Fit | None:
        return self._fit(use_priors=False)

    def _fit(self, use_priors: bool) -> Fit | None:
        """None if the rows are not at hand, or give no maximum. Components keep the posterior's order."""
        posterior, options = self.posterior, self.posterior._inquiry.options
        if self.data is not None:
            View.of(posterior, posterior.mean, self.data, self.counts)  # whose complaints must not be suppressed
        if posterior._likelihood.latent:
            options = options._replace(init=posterior.mean, restarts=None)
        with suppress(DataError, ModelError), warnings.catch_warnings(action="ignore", category=FitWarning):
            rows = posterior._batch.together(is_later=True) if self.data is None else (self.data, self.counts)
            fit = pose(posterior.model, *rows, None, options, use_priors=use_priors).solve()
            if fit.status in ("ok", "boundary") and fit.names == posterior._scalars.names:
                return fit
        return None

    @property
    def _is_small(self) -> bool:
        return self._mle is not None and self._mle._observations.n_rows * self._mle.n_params <= MOST_PROFILED

    def _profile(self, index: int) -> tuple[np.ndarray, np.ndarray] | None:
        if (fit := self._mle) is None:
            return None
        if self._is_small:
            with suppress(ModelError):  # at an end point, there may be no maximum to start from
                return profile_curve(fit, index, REACH)
            return None
        (owner, entry), roots = fit._scalars.places[index], np.linspace(-REACH, REACH, 17)
        se = fit.se[owner][entry]
        return (fit.params[owner][entry] + se * roots, roots) if se > 0 else None


def _grid(draws: np.ndarray, bounds: tuple[float, float], profile: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    """Over the posterior and, unless it is far wider, the likelihood; up to a bound that is near."""
    low, first, third, high = quantiles(draws, [0.001, 0.25, 0.75, 0.999])
    if third > first:  # without the far reaches of a heavy tail
        low, high = max(low, first - 6 * (third - first)), min(high, third + 6 * (third - first))
    own, width = np.linspace(low, high, 200), high - low or abs(low) or 1.0
    if profile is not None:
        values = profile[0][np.abs(profile[1]) < REACH - 0.5]
        peak = profile[0][np.abs(profile[1]).argmin()]
        low = min(low, max(values[0], min(low, peak) - WIDEST / 2 * width))
        high = max(high, min(values[-1], max(high, peak) + WIDEST / 2 * width))
    margin = 0.1 * (high - low or width)
    low = bounds[0] if low - bounds[0] < 5 * margin else low - margin
    high = bounds[1] if bounds[1] - high < 5 * margin else high + margin
    return np.unique(np.r_[own, np.linspace(low, high, 400)])
