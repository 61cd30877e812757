import mpmath as mp
from scipy import stats

from family_cases import Case
from jaxest.families.exponential import Exponential
from jaxest.families.laplace import Laplace
from jaxest.families.uniform import Uniform
from jaxest.families.weibull import Weibull

CASES = {
    "Laplace": Case(
        Laplace,
        {"loc": 3.0, "scale": 2.0},
        lambda p: stats.laplace(p["loc"], p["scale"]),
        lambda y, loc, scale: -abs(y - loc) / scale - mp.log(2 * scale),
        [(1e9, {"loc": 3.0, "scale": 2.0}), (1e8, {"loc": 1e8 + 1e-3, "scale": 1e-4})],
        {"loc": 1, "scale": 1},
        ["loc"],
        is_smooth=False,
    ),
    "Uniform": Case(
        Uniform,
        {"low": -1.0, "high": 2.0},
        lambda p: stats.uniform(p["low"], p["high"] - p["low"]),
        lambda y, low, high: -mp.log(high - low),
        [(0.0, {"low": -1e100, "high": 2e100}), (1e8, {"low": 1e8, "high": 1e8 + 1e-3})],
        {"low": 1, "high": 1},
        ["low", "high"],
        status="boundary",
        is_smooth=False,
    ),
    "Exponential": Case(
        Exponential,
        {"rate": 0.4},
        lambda p: stats.expon(scale=1 / p["rate"]),
        lambda y, rate: mp.log(rate) - rate * y,
        [(1e12, {"rate": 3.0}), (0.0, {"rate": 1e100}), (1e-30, {"rate": 1e-30})],
        {"rate": -1},
    ),
    "Weibull": Case(
        Weibull,
        {"shape": 1.7, "scale": 3.0},
        lambda p: stats.weibull_min(p["shape"], scale=p["scale"]),
        lambda y, shape, scale: mp.log(shape / y) + shape * mp.log(y / scale) - (y / scale) ** shape,
        [
            (1e-250, {"shape": 0.01, "scale": 1e50}),
            (1e9, {"shape": 4.0, "scale": 2.0}),
            (2.001, {"shape": 5e3, "scale": 2.0}),
            (3.0, {"shape": 1.0, "scale": 2.0}),
        ],
        {"shape": 0, "scale": 1},
    ),
}
