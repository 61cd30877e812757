"""One column beside the model's distribution: a density, a Q-Q plot, a survival curve."""

import numpy as np

from jaxest.families.bernoulli import Bernoulli
from jaxest.plots.canvas import ACCENT, DATA, INK, MAIN, POINTS, Axes, colour, label, legend, ticks
from jaxest.plots.empirical import bulk, distribution, has_upper_ends, histogram, quantiles
from jaxest.plots.view import View

POINTS_IN_CURVE, MOST_BARS, MOST_QUANTILES = 200, 60, 500
FARTHEST, HALVINGS = 60.0, 56  # of the search for a quantile, in the asinh of its distance from the data's middle
NOTICEABLE = 1e-6  # a mass
MOST_COVERED = 1.05  # a user's density that integrates to more than this has left out its constants


def has_density(view: View) -> bool:
    """A user's log-likelihood of one column is a density unless it drops constants, which shows in its integral."""
    if not view.is_scalar:
        return False
    if None not in view.families:
        return True
    if not np.isfinite(view.y).all() or not np.ptp(view.y):
        return False
    x = np.unique(np.r_[_grid(view, *bulk(view.y, view.weights)), quantiles(view.y, np.linspace(0.01, 0.99, 99))])
    heights = np.nan_to_num(view.curves("density", x).sum(axis=1), posinf=0.0)
    mass = np.trapezoid(heights, x) + view.is_discrete * (heights[0] + heights[-1]) / 2
    return bool(0.6 < mass < MOST_COVERED)


def has_quantiles(view: View) -> bool:
    return view.is_scalar and view.all_have("has_tails") and not has_levels(view)


def has_levels(view: View) -> bool:
    return view.reading.levels is not None or isinstance(view.families[0], Bernoulli)


def density(view: View, ax: Axes) -> None:
    view.require(has_density(view), "density", "one column, and a log-likelihood with all its constants")
    view.require(not view.is_censored, "density", "uncensored values (for others, there is 'survival')")
    low, high = bulk(view.y, view.weights)
    if has_levels(view):
        levels = view.reading.levels or [0, 1]
        _bars(view, ax, np.arange(len(levels)))
        ticks(ax.xaxis, levels)
    elif view.is_discrete and high - low < MOST_BARS:
        _bars(view, ax, np.arange(np.floor(low), np.ceil(high) + 1))
        ax.xaxis.get_major_locator().set_params(integer=True)
    else:
        _histogram(view, ax)
    label(ax, view.column_names[0], "probability" if view.is_discrete else "density")
    legend(ax)


def _bars(view: View, ax: Axes, x: np.ndarray) -> None:
    ax.bar(x, np.histogram(view.y, np.r_[x, x[-1] + 1] - 0.5, weights=view.weights)[0], color=DATA, label="data")
    _model(view, ax, x, marker="o", markersize=4.5, linestyle="none" if has_levels(view) else "-", linewidth=1)


def _histogram(view: View, ax: Axes) -> None:
    has_atom = any(family and family.has_point_mass for family in view.families)
    spread = view.y != 0 if has_atom and view.y.any() else np.ones(len(view.y), bool)
    heights, edges = histogram(view.y[spread], view.weights[spread], min(view.rows.n_obs, 1e6))
    ax.stairs(heights, edges, fill=True, color=DATA, label="data")
    margin = 0.04 * (edges[-1] - edges[0])
    # A user's formula may go on beyond a support that it does not state.
    ends = bulk(view.y, view.weights) if None in view.families else (edges[0] - margin, edges[-1] + margin)
    x = _grid(view, *ends)
    top = _model(view, ax, x[x != 0] if has_atom else x, linewidth=1.8)
    ax.set_ylim(
        0, (1.25 if view.k > 1 else 1.08) * max(heights.max(), min(top, 2 * heights.max()))
    )  # a density may have no bound
    if has_atom:
        mass = view.curves("density", np.zeros(1)).sum()
        ax.axvline(0, color=ACCENT, label=f"at 0: {view.weights @ (view.y == 0):.1%} of data, {mass:.1%} of model")


def _model(view: View, ax: Axes, x: np.ndarray, **style: object) -> float:
    """Returns the greatest height."""
    parts = view.curves("density", x)
    total = parts.sum(axis=1)
    ax.plot(x, total, color=INK if view.k > 1 else MAIN, label="model", zorder=3, **style)
    for j, name in enumerate(view.component_names() if view.k > 1 else ()):
        ax.plot(x, parts[:, j], color=colour(j), label=name, **style | {"linewidth": 1.2, "markersize": 3})
        if "marker" not in style:
            ax.fill_between(x, parts[:, j], color=colour(j), alpha=0.18, linewidth=0)
    return float(total[np.isfinite(total)].max(initial=0))


def _grid(view: View, low: float, high: float) -> np.ndarray:
    """Even, and closer where the data are, so that a narrow peak is not stepped over."""
    near = quantiles(view.y, np.linspace(0, 1, POINTS_IN_CURVE // 2), view.weights)
    x = np.r_[np.linspace(low, high, POINTS_IN_CURVE), near[(near > low) & (near < high)]]
    return np.unique(np.round(x) if view.is_discrete else x)


def survival(view: View, ax: Axes) -> None:
    view.require(has_quantiles(view), "survival", "one column of numbers with a distribution function")
    low, high = _ranges(view)
    is_turnbull = has_upper_ends(low, high)
    # With delayed entry, both curves are of those who last until the first entry.
    entry = None if is_turnbull or "low" not in view.covariates else np.nan_to_num(view.covariates["low"], nan=-np.inf)
    steps = distribution(low, high, view.weights, entry)
    ends = np.concatenate(view.ranges)
    least, most = bulk(ends[np.isfinite(ends)])
    if 0 < least < most - least and not steps.below:
        least = 0.0
    x = _grid(view, least, most)
    inside = steps.values <= most
    times, shares = np.r_[least, steps.values[inside], most], 1 - np.r_[steps.below, steps.cdf[inside]]
    name = "Turnbull" if is_turnbull else "Kaplan-Meier" if view.is_censored else "data"
    if is_turnbull:  # which says nothing of what happens within a range
        known = inside & (steps.masses > NOTICEABLE)
        ax.plot(steps.values[known], 1 - steps.cdf[known], "o", color=POINTS, markersize=4, label=name)
    else:
        ax.step(np.maximum(times, least), np.r_[shares, shares[-1]], where="post", color=POINTS, label=name)
    changed = {} if entry is None else {"low": np.full(len(entry), entry.min())}
    style = "steps-post" if view.is_discrete else "default"
    ax.plot(x, 1 - view.curves("cdf", x, **changed).sum(axis=1), color=MAIN, drawstyle=style, label="model")
    ax.set_ylim(0, 1.03)
    label(ax, view.column_names[0], "share above")
    legend(ax)


def qq(view: View, ax: Axes) -> None:
    """Where covariates give each row its own distribution, this is of quantile residuals."""
    from scipy.special import ndtri

    view.require(has_quantiles(view), "qq", "one column of numbers with a distribution function")
    low, high = _residuals(view) if view.covariates else _ranges(view)
    steps = distribution(low, high, view.weights)
    if view.is_censored:  # a point for each step
        q = steps.cdf - steps.masses / 2 * (not has_upper_ends(low, high))
        known = np.flatnonzero((steps.masses > NOTICEABLE) & (q < 1 - NOTICEABLE))
        known = known[_spaced(len(known))]
        q, observed = q[known] - 1e-9, steps.values[known]
    else:
        n = len(view.rows) if len(view.rows) < view.n_rows else max(round(view.rows.n_obs), len(view.rows))
        q = (_spaced(n) + 0.5) / n
        observed = steps.values[np.searchsorted(steps.cdf[:-1], q)]
    expected = ndtri(q) if view.covariates else _model_quantiles(view, q)
    ax.plot(
        expected,
        observed,
        "o",
        color=MAIN,
        markersize=3 if len(q) > 50 else 5,
        markeredgewidth=0,
        alpha=0.8,
        label="quantiles",
    )
    ends = [expected.min(), expected.max()] if len(q) else []
    ax.plot(ends, ends, color=INK, linewidth=0.8, zorder=1)
    if view.covariates:
        label(ax, "normal quantile", "quantile residual")
    else:
        label(ax, "model's quantile", "data's quantile")


def _spaced(n: int) -> np.ndarray:
    """Positions below `n`: all of those near each end, and enough of the others."""
    tail = np.arange(min(n, 25))
    return np.unique(np.r_[tail, np.linspace(0, n - 1, min(n, MOST_QUANTILES)).round(), n - 1 - tail]).astype(int)


def _ranges(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Without their lower ends, which for counts takes a step down."""
    low, high = view.ranges
    return np.where(view.is_discrete & (low != high), np.ceil(low) - 0.5, low), high


def _model_quantiles(view: View, q: np.ndarray) -> np.ndarray:
    middle, unit = np.median(view.y), np.ptp(bulk(view.y)) or 1.0
    low, high = np.full(len(q), -FARTHEST), np.full(len(q), FARTHEST)
    for _ in range(HALVINGS):
        halfway = (low + high) / 2
        is_reached = view.curves("cdf", middle + unit * np.sinh(halfway)).sum(axis=1) >= q
        low, high = np.where(is_reached, low, halfway), np.where(is_reached, halfway, high)
    values = middle + unit * np.sinh(high)
    return np.round(values) if view.is_discrete else values


def _residuals(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Each row's range, as normal scores. A value that has a probability of its own gets a random share of it."""
    from scipy.special import ndtri

    def cdf(y: np.ndarray) -> np.ndarray:
        return np.sum(view.in_rows("cdf", np.arange(len(y)), y) * view.shares, axis=1).clip(1e-16, 1 - 1e-16)

    low, high = view.ranges
    before, after = cdf(np.ceil(low) - 1 if view.is_discrete else np.where(low == 0, -1e-300, low)), cdf(high)
    within = before + np.random.default_rng(0).random(len(low)) * (after - before)
    before, after = (ndtri(np.where(low == high, within, end)) for end in (before, after))
    return np.where(np.isfinite(low), before, low), np.where(np.isfinite(high), after, high)
