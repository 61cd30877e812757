"""Covariates as an array or as a table, responses for them, and the design matrices that the peers need."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sweeping.libraries import formulaic, patsy, pd

FORMULA = "age + np.log(income) + score + age:score + region"
REGIONS = ["centre", "east", "north", "south", "west"]

Respond = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def linear(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return rng.normal(eta, 0.8)


def binary(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return 1.0 * (rng.logistic(eta) > 0)


def counts(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return 1.0 * rng.poisson(np.exp(eta))


def amounts(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return rng.gamma(3, np.exp(eta) / 3)


def spread_counts(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return 1.0 * rng.poisson(amounts(rng, eta + 1))


def grades(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return np.digitize(rng.logistic(eta), [-1, 0, 0.8, 2])


def choices(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return rng.gumbel(eta[:, None] * [0, 1, -0.7, 0.4]).argmax(axis=1)


def floored(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return np.maximum(linear(rng, eta), 0)


def arrays(respond: Respond, columns: int) -> Callable[[np.random.Generator, int], dict]:
    """Neighbouring columns have a correlation of about 0.5, as real covariates do."""

    def draw(rng: np.random.Generator, n: int) -> dict:
        x = rng.standard_normal((n, columns))
        for block in np.array_split(x, n // 50_000 + 1):  # in blocks, so that drawing does not set the peak memory
            block[:, 1:] += 0.8 * block[:, :-1]
        return {"x": x, "y": respond(rng, 0.3 + x @ (np.cos(2.0 * np.arange(columns)) * 0.8 / columns**0.5))}

    return draw


def table(respond: Respond) -> Callable[[np.random.Generator, int], Any]:
    def draw(rng: np.random.Generator, n: int) -> Any:
        age, log_income, score = rng.uniform(18, 80, n), rng.normal(10, 0.6, n), rng.normal(size=n)
        region = rng.integers(len(REGIONS), size=n)
        eta = 0.01 * (age - 45) + 0.4 * (log_income - 10) + (0.5 - 0.004 * age) * score + 0.1 * region
        columns = {"age": age, "income": np.exp(log_income), "score": score, "y": respond(rng, eta)}
        return pd.DataFrame(columns | {"region": pd.Categorical.from_codes(region, REGIONS)})

    return draw


def covariates(data: Any) -> np.ndarray:
    """Without an intercept. A table's go through formulaic."""
    if isinstance(data, dict):
        return data["x"]
    return np.asarray(formulaic.model_matrix(FORMULA, data, output="numpy"))[:, 1:]


def design(data: Any) -> np.ndarray:
    """With the intercept first. A table's goes through patsy, as statsmodels' formulas do."""
    if isinstance(data, dict):
        return np.column_stack([np.ones(len(data["x"])), data["x"]])
    return np.asarray(patsy.dmatrix(FORMULA, data))
