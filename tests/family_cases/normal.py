import mpmath as mp
import numpy as np
from scipy import stats

import jaxest as jx
from family_cases import Case


def multivariate(structure, cov, **options):
    return Case(
        lambda **slots: jx.MultivariateNormal(structure=structure, **slots),
        {"loc": np.array([1.0, -2.0]), "cov": np.array(cov)},
        lambda p: stats.multivariate_normal(p["loc"], p["cov"]),
        **options,
    )


CASES = {
    "Normal": Case(
        jx.Normal,
        {"loc": 3.0, "scale": 2.0},
        lambda p: stats.norm(p["loc"], p["scale"]),
        lambda y, loc, scale: mp.log(mp.npdf(y, loc, scale)),
        [(1e5, {"loc": 3.0, "scale": 2.0}), (1e8, {"loc": 1e8 + 1e-3, "scale": 1e-4})],
        {"loc": 1, "scale": 1},
        ["loc"],
    ),
    "MultivariateNormal": multivariate("full", [[2.0, 0.8], [0.8, 1.0]], powers={"loc": 1, "cov": 2}, shifts=["loc"]),
    "diag": multivariate("diag", [[2.0, 0.0], [0.0, 0.5]]),
    "spherical": multivariate("spherical", [[2.0, 0.0], [0.0, 2.0]]),
}
