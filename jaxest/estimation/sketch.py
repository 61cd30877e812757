"""A few sums that tell one set of responses from another, in any order."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.models.likelihood import Reading

Parts = Callable[[], Iterator[tuple[Dataset, np.ndarray]]]


class Sketch(NamedTuple):
    moments: dict[Any, np.ndarray]  # of each column: the mean, and two moments about it in the column's own units
    n_censored: float  # NaN if the model does not say

    @classmethod
    def of(cls, parts: Parts, reading: Reading) -> "Sketch":
        n_obs = n_censored = 0.0
        sums: dict[Any, np.ndarray] = {}
        for data, _ in parts():
            rows = reading.censored(data.columns)
            n_censored += np.nan if rows is None else float(np.sum(data.weights * rows))
            n_obs += data.n_obs
            for name, values in _responses(data, reading):
                sums[name] = sums.get(name, 0.0) + data.weights @ values
        means, spreads = {name: total / n_obs for name, total in sums.items()}, dict.fromkeys(sums, np.zeros((2, 1)))
        for data, _ in parts():
            for name, values in _responses(data, reading):
                gaps = np.abs(values - means[name])
                spreads[name] = spreads[name] + data.weights / n_obs @ np.stack([gaps, gaps**2])
        return cls({name: np.array([means[name], s[0], np.sqrt(s[1])]) for name, s in spreads.items()}, n_censored)


def _responses(data: Dataset, reading: Reading) -> Iterator[tuple[Any, np.ndarray]]:
    for name, column in reading.named(data.columns).items():
        yield name, np.nan_to_num(column.reshape(len(data), -1).astype(float), posinf=0.0, neginf=0.0)
