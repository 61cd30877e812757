"""A study's running sums, which take the same memory however many replicates there are."""

from typing import Any

import numpy as np


class _Mean:
    """A running mean along the last axis, with its spread. Blocks are centred, so a large mean cancels nothing."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0

    def add(self, values: np.ndarray) -> None:
        if n := values.shape[-1]:
            own, share = values.mean(axis=-1), n / (self.count + n)
            self.squares += np.sum((values.T - own) ** 2, axis=0) + (own - self.mean) ** 2 * self.count * share
            self.mean, self.count = self.mean * (1 - share) + own * share, self.count + n

    @property
    def value(self) -> Any:
        return self.mean if self.count else np.nan

    @property
    def sd(self) -> Any:
        return np.sqrt(self.squares / (self.count - 1)) if self.count > 1 else np.nan

    @property
    def se(self) -> Any:
        return self.sd / np.sqrt(max(self.count, 1))


class Tallies:
    def __init__(self) -> None:
        self.errors, self.squares, self.covers = _Mean(), _Mean(), _Mean()
        self.sum_of_se: Any = 0.0
        self.no_interval: Any = 0

    @property
    def count(self) -> int:
        return self.errors.count

    def add(self, truth: np.ndarray, estimates: np.ndarray, se: np.ndarray, intervals: np.ndarray) -> None:
        """Each is (scalars, replicates), and `intervals` has (low, high) last."""
        with np.errstate(invalid="ignore"):
            errors = np.where(estimates == truth, 0.0, estimates - truth)
            self.errors.add(errors)
            self.squares.add(errors**2)
        self.covers.add((errors == 0) | ((intervals[..., 0] <= truth) & (truth <= intervals[..., 1])))
        self.sum_of_se += np.nansum(se, axis=1)
        self.no_interval += np.isnan(se).sum(axis=1)

    def columns(self) -> dict[str, Any]:
        rmse = np.sqrt(self.squares.value)
        with np.errstate(invalid="ignore", divide="ignore"):
            return {
                "bias": self.errors.value,
                "bias_se": self.errors.se,
                "rmse": rmse,
                "rmse_se": np.where(rmse == 0, 0.0, self.squares.se / (2 * rmse)),
                "coverage": self.covers.value,
                "coverage_se": self.covers.se,
                "sd": self.errors.sd,
                "mean_se": self.sum_of_se / (self.count - self.no_interval),
                "no_interval": self.no_interval,
            }
