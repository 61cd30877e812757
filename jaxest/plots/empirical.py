"""What weighted values look like, with no model: quantiles, histograms, smooth densities, and survival."""

from typing import NamedTuple

import numpy as np

MOST_BINS, FINE_BINS = 100, 400
TURNBULL_STEPS = 500


class Steps(NamedTuple):
    """A distribution on ascending values. Its masses add up to less than 1 if some lies beyond them."""

    values: np.ndarray
    masses: np.ndarray
    below: float = 0.0  # the mass known only to lie before them

    @property
    def cdf(self) -> np.ndarray:
        return self.below + self.masses.cumsum()


def quantiles(values: np.ndarray, q: object, weights: np.ndarray | None = None) -> np.ndarray:
    return np.quantile(values, np.asarray(q), weights=weights, method="inverted_cdf")


def bulk(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The range of the values, without any that are far beyond the rest."""
    low, high = quantiles(values, [0.01, 0.99], weights)
    reach = (high - low) / 2 if high > low else np.inf
    return max(values.min(), low - reach), min(values.max(), high + reach)


def histogram(values: np.ndarray, weights: np.ndarray, n: float) -> tuple[np.ndarray, np.ndarray]:
    """The weight per unit in each bin, and the edges. The values stand for `n` observations."""
    low, high = bulk(values, weights)
    span = high - low or abs(low) or 1.0
    by_spread = 2 * np.ptp(quantiles(values, [0.25, 0.75], weights)) / n ** (1 / 3) or span
    width = span / np.clip(max(span / by_spread, 2.5 * n ** (1 / 3)), 5, MOST_BINS)
    step = np.diff(np.unique(values)).min(initial=span)
    if step > width / 20:  # rounded values would fill the bins unevenly
        width, low = step * max(round(width / step), 1), low - step / 2
        edges = low + width * np.arange(int((high - low) / width) + 2)
    else:
        edges = np.linspace(low, high, round(span / width) + 1)
    return np.histogram(values, edges, weights=weights)[0] / np.diff(edges), edges


def smooth_density(draws: np.ndarray, x: np.ndarray, bounds: tuple[float, float], n: float) -> np.ndarray:
    """A kernel estimate at `x`, reflected at the bounds, with the width that suits `n` draws."""
    from scipy.ndimage import gaussian_filter1d

    width = 0.9 * min(draws.std(), np.ptp(quantiles(draws, [0.25, 0.75])) / 1.34 or np.inf) * n**-0.2
    low, high = quantiles(draws, [0.0005, 0.9995])
    low, high = max(max(low, x.min()) - 4 * width, bounds[0]), min(min(high, x.max()) + 4 * width, bounds[1])
    if not (width > 0 and high > low):
        return np.zeros(len(x))
    counts, edges = np.histogram(draws, 4 * FINE_BINS, (low, high))
    step = edges[1] - edges[0]
    heights = gaussian_filter1d(counts / (len(draws) * step), width / step, mode="reflect")
    return np.where((x >= low) & (x <= high), np.interp(x, edges[1:] - step / 2, heights), 0.0)


def distribution(low: np.ndarray, high: np.ndarray, weights: np.ndarray, entry: np.ndarray | None = None) -> Steps:
    """Of values that each lie in a range: Kaplan and Meier's estimate, or Turnbull's if a range has an upper end."""
    is_exact = low == high
    if has_upper_ends(low, high):
        return _turnbull(low, high, weights)
    times, which = np.unique(low[is_exact], return_inverse=True)
    at_risk = _weight_from(low, weights, times)
    if entry is not None:
        at_risk -= _weight_from(np.minimum(entry, np.nextafter(low, -np.inf)), weights, times)
    hazards = np.minimum(np.bincount(which, weights[is_exact]) / at_risk, 1.0)
    return Steps(times, -np.diff(np.r_[1.0, np.cumprod(1 - hazards)]))


def has_upper_ends(low: np.ndarray, high: np.ndarray) -> bool:
    return bool((high[low != high] < np.inf).any())


def _weight_from(values: np.ndarray, weights: np.ndarray, times: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    return np.r_[weights[order][::-1].cumsum()[::-1], 0.0][np.searchsorted(values[order], times)]


def _turnbull(low: np.ndarray, high: np.ndarray, weights: np.ndarray) -> Steps:
    """By self-consistency. Each mass is put at the upper end of its range, and a range leaves out its lower end."""
    ends = np.unique(high)
    last = np.searchsorted(ends, high) + 1
    first = np.where(low == high, last - 1, np.searchsorted(ends, low, side="right"))
    masses, n = np.full(len(ends), 1 / len(ends)), len(ends) + 1
    for _ in range(TURNBULL_STEPS):
        cdf = np.r_[0.0, masses.cumsum()]
        pulls = weights / weights.sum() / (cdf[last] - cdf[first])
        masses = masses * (np.bincount(first, pulls, n) - np.bincount(last, pulls, n)).cumsum()[:-1].clip(0)
    is_open = bool((low[high == ends[0]] == -np.inf).any())
    kept = np.isfinite(ends)
    return Steps(ends[kept], np.r_[masses[0] * (not is_open), masses[1:]][kept], masses[0] * is_open)


def binned_means(x: np.ndarray, y: np.ndarray, weights: np.ndarray, n_bins: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """Of both, in bins of `x` that hold equal weights."""
    which = np.unique(np.searchsorted(quantiles(x, np.arange(1, n_bins) / n_bins, weights), x), return_inverse=True)[1]
    totals = np.bincount(which, weights)
    return np.bincount(which, weights * x) / totals, np.bincount(which, weights * y) / totals
