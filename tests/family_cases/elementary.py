import mpmath as mp
import numpy as np
from scipy import stats

from family_cases import Case
from jaxest.families.cauchy import Cauchy
from jaxest.families.exponential import Exponential
from jaxest.families.gev import GEV
from jaxest.families.gpd import GPD
from jaxest.families.half_cauchy import HalfCauchy
from jaxest.families.half_normal import HalfNormal
from jaxest.families.laplace import Laplace
from jaxest.families.log_normal import LogNormal
from jaxest.families.uniform import Uniform
from jaxest.families.von_mises import VonMises
from jaxest.families.weibull import Weibull


def straightened(y, loc, scale, shape):
    z = (y - loc) / scale
    return mp.log1p(shape * z) / shape if shape else z


def log_gpd(y, loc, scale, shape):
    return -(1 + shape) * straightened(y, loc, scale, shape) - mp.log(scale)


def log_gev(y, loc, scale, shape):
    return log_gpd(y, loc, scale, shape) - mp.exp(-straightened(y, loc, scale, shape))


def log_von_mises(y, loc, concentration):
    return concentration * mp.cos(y - loc) - mp.log(2 * mp.pi * mp.besseli(0, concentration))


def at_shapes(*pairs):
    return [(y, {"loc": 1.0, "scale": 2.0, "shape": shape}) for y, shape in pairs]


# Through 0, on both sides of the switch to a series, far out, and close to an upper end.
BENDS = at_shapes((4, 0.0), (4, 1e-12), (4, -1e-6), (3, 0.0099), (3, -0.0101), (1e30, 2.0), (1e6, 1e-9), (4.999, -0.5))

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
    "LogNormal": Case(
        LogNormal,
        {"loc": 1.0, "scale": 0.6},
        lambda p: stats.lognorm(p["scale"], scale=np.exp(p["loc"])),
        lambda y, loc, scale: mp.log(mp.npdf(mp.log(y), loc, scale) / y),
        [(1e-300, {"loc": 3.0, "scale": 2.0}), (1e200, {"loc": -1.0, "scale": 1e-3})],
    ),
    "HalfNormal": Case(
        HalfNormal,
        {"scale": 2.0},
        lambda p: stats.halfnorm(scale=p["scale"]),
        lambda y, scale: mp.log(2 * mp.npdf(y, 0, scale)),
        [(1e7, {"scale": 2.0}), (0.0, {"scale": 1e-30})],
        {"scale": 1},
    ),
    "Cauchy": Case(
        Cauchy,
        {"loc": 3.0, "scale": 2.0},
        lambda p: stats.cauchy(p["loc"], p["scale"]),
        lambda y, loc, scale: -mp.log(mp.pi * scale * (1 + ((y - loc) / scale) ** 2)),
        [(-1e200, {"loc": 3.0, "scale": 2.0}), (3.0, {"loc": 3.0, "scale": 1e-9}), (5.0, {"loc": 3.0, "scale": 2.0})],
        {"loc": 1, "scale": 1},
        ["loc"],
    ),
    "HalfCauchy": Case(
        HalfCauchy,
        {"scale": 2.0},
        lambda p: stats.halfcauchy(scale=p["scale"]),
        lambda y, scale: -mp.log(mp.pi / 2 * scale * (1 + (y / scale) ** 2)),
        [(1e200, {"scale": 2.0}), (0.0, {"scale": 1e-30})],
        {"scale": 1},
    ),
    "GEV": Case(
        GEV,
        {"loc": 3.0, "scale": 2.0, "shape": 0.2},
        lambda p: stats.genextreme(-p["shape"], p["loc"], p["scale"]),
        log_gev,
        BENDS + at_shapes((-2.9, 0.5), (-200, 1e-7), (-1e6, -0.3)),
        {"loc": 1, "scale": 1, "shape": 0},
        ["loc"],
    ),
    "GPD": Case(
        GPD,
        {"loc": 3.0, "scale": 2.0, "shape": 0.2},
        lambda p: stats.genpareto(p["shape"], p["loc"], p["scale"]),
        log_gpd,
        BENDS + at_shapes((1.0, 0.3)),
        {"loc": 1, "scale": 1, "shape": 0},
        ["loc"],
        status="boundary",
        is_smooth=False,
    ),
    "VonMises": Case(
        VonMises,
        {"loc": 2.8, "concentration": 2.0},
        lambda p: stats.vonmises(p["concentration"], p["loc"]),
        log_von_mises,
        [(1.0 + 1e-6, {"loc": 1.0, "concentration": 1e12})]
        + [(y, {"loc": 3.0, "concentration": k}) for y in (-3.1, 100) for k in (0, 1e-9, 0.01, 8, 499, 501, 1e5)],
    ),
}
