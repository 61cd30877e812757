"""Quantiles of counted rows, on the host. They make starts that no outlier can spoil."""

import numpy as np


def quantile(values: np.ndarray, counts: np.ndarray | None, level: float) -> float:
    """Where the share of rows below crosses `level`; midway between two values if it sits on `level` there."""
    if counts is None:
        rank = level * len(values)
        k = int(rank)
        parted = np.partition(values, k)  # at one index, which is several times as fast as at two
        return float(parted[:k].max()) / 2 + float(parted[k]) / 2 if 0 < k == rank else float(parted[k])
    order = np.argsort(values)
    below = np.cumsum(counts[order])
    first, last = np.searchsorted(below[:-1], level * below[-1] * np.array([1 - 1e-14, 1 + 1e-14]))
    return float(values[order[first]]) / 2 + float(values[order[last]]) / 2


def typical_size(values: np.ndarray, counts: np.ndarray | None = None) -> float:
    """The median size of the values that are not 0, or 1 if there are none."""
    kept = values != 0
    return quantile(np.abs(values[kept]), None if counts is None else counts[kept], 0.5) if kept.any() else 1.0
