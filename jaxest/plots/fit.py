"""A fit's pictures: the model beside its rows, the starts' climbs, and profiles."""

from functools import partial
from typing import Any

import numpy as np

from jaxest.estimation.as_fitted import as_fitted
from jaxest.estimation.fit import Fit, normal_quantile
from jaxest.plots.canvas import (
    ACCENT,
    DATA,
    INK,
    MAIN,
    POINTS,
    Axes,
    Panel,
    Pictures,
    label,
    legend,
    refuse_unused,
    show,
)
from jaxest.plots.rows import KINDS, pictures_of_rows, suited_to
from jaxest.plots.scalars import chosen, estimates, name_for_kind
from jaxest.plots.view import View
from jaxest.results import draw
from jaxest.uncertainty.profile import profile_curve, profile_interval

REACH = 3.0  # of a profile, in standard errors' worth
OF_ESTIMATES = ("restarts", "profile", "estimates")
FATES = {
    "reached the best": MAIN,
    "ended lower": "C1",
    "fell behind": DATA,
    "collapsed": ACCENT,
    "did not converge": POINTS,
}


@draw.register(Fit)
@as_fitted
def _draw_fit(fit: Fit, kind: str | None, name: Any, ax: Any, data: Any, counts: Any) -> Any:
    kind, name = name_for_kind([*KINDS, *OF_ESTIMATES], fit._scalars, kind, name, "profile")
    if kind in OF_ESTIMATES:
        refuse_unused(f"The picture {kind!r}", data=data, counts=counts)
    view = partial(View.of, fit, fit.params, data, counts)

    def of_estimates() -> list[Panel]:
        return [partial(estimates, fit._printable_table(), fit._scalars, name, "estimate and 95% interval")]

    pictures: Pictures = {
        None: lambda: suited_to(view()) or of_estimates(),
        **pictures_of_rows(view, name),
        "restarts": lambda: [partial(_restarts, fit)],
        "profile": lambda: [partial(_profile, fit, i) for i in chosen(fit._scalars, name)],
        "estimates": of_estimates,
    }
    return show(pictures, kind, ax)


def _restarts(fit: Fit, ax: Axes) -> None:
    """The axis is logarithmic away from the best, so that both the first steps and the last can be told apart."""
    steps, starts = fit._record.climbs(), fit.restarts
    names = {"ok": "ended lower", "pruned": "fell behind", "degenerate": "collapsed"}
    fates = starts.status.map(names).fillna("did not converge").mask(starts.agrees, "reached the best")
    climbs = {start: _climb(fit, own, starts.loglik.get(start, fit.loglik)) for start, own in steps.groupby("start")}
    winner = climbs.pop(-1)
    for depth, (fate, shade) in enumerate(FATES.items()):
        own = [np.vstack([climbs[start], [np.nan] * 2]) for start in fates.index[fates == fate] if start in climbs]
        if own:
            title = f"{fate} ({(fates == fate).sum()})"
            ax.plot(*np.vstack(own).T, color=shade, linewidth=0.8, alpha=0.7, zorder=1.9 - depth / 10, label=title)
    ax.plot(*winner.T, ".-" if len(winner) < 30 else "-", color=INK, linewidth=1.8, label="the winner")
    if any((climb[:, 1] < -10).any() for climb in [winner, *climbs.values()]):
        ax.set_yscale("symlog", linthresh=1)
    ax.set_ylim(top=min(ax.get_ylim()[1], 10))  # a collapse rises without limit
    if steps.iteration.max() > 100:
        ax.set_xscale("symlog", linthresh=10)
        ax.set_xlim(left=0)
    else:
        ax.xaxis.get_major_locator().set_params(integer=True)
    label(ax, "iteration", f"{_climbed(fit)} less the best")
    legend(ax)


def _climb(fit: Fit, steps: Any, loglik: float) -> np.ndarray:
    """Iterations, and values less the best. `loglik` is where the table of starts says that it ended."""
    values, rows = steps.value.to_numpy(), steps.rows.to_numpy()
    if (rows == fit._record.rows[-1]).all():
        gaps = values - fit._record.climb.value[-1]
    else:  # values on a sample compare only with each other, so its gains are counted back from the end
        with np.errstate(invalid="ignore"):
            gains = np.where(np.diff(rows) == 0, np.diff(values), 0.0)
            gaps = loglik - fit.loglik - np.r_[gains[::-1].cumsum()[::-1], 0.0]
    return np.column_stack([steps.iteration, gaps])


def _profile(fit: Fit, index: int, ax: Axes) -> None:
    values, roots = profile_curve(fit, index, REACH)
    name, (owner, entry) = fit._scalars.labels[index], fit._scalars.places[index]
    if fit._likelihood.space.constraints[owner].n_listed:
        ax.plot(values, -(roots**2) / 2, "o", color=MAIN, label="profile")
    else:
        x = np.unique(np.r_[values, np.linspace(values[0], values[-1], 200)])
        ax.plot(x, fall_between(values, roots, x), color=MAIN, linewidth=1.8, label="profile")
    ends = np.clip(profile_interval(fit, fit.names[index]), values[0], values[-1])
    ax.axvspan(*ends, color=MAIN, alpha=0.12, linewidth=0, label="95% interval")
    ax.axhline(-(normal_quantile(0.95) ** 2) / 2, color=POINTS, linewidth=0.8, linestyle="--")
    ax.plot(fit.params[owner][entry], 0, "o", color=INK, label="estimate")
    label(ax, name, f"{_climbed(fit)} less the best")
    legend(ax, loc="lower center")


def fall_between(values: np.ndarray, roots: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A profile at `x`, from the signed roots of its deviance, which are nearly linear. NaN beyond the `values`."""
    from scipy.interpolate import PchipInterpolator

    if len(values) == 1:
        return np.where(x == values[0], 0.0, np.nan)
    return -(PchipInterpolator(values, roots, extrapolate=False)(x) ** 2) / 2


def _climbed(fit: Fit) -> str:
    return "log-likelihood" if fit.log_posterior is None else "log posterior"
