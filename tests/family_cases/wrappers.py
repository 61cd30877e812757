import numpy as np
from scipy import stats

import jaxest as jx
from family_cases import Case


def truncated_normal(p):
    return stats.truncnorm((1 - p["loc"]) / p["scale"], (8 - p["loc"]) / p["scale"], p["loc"], p["scale"])


def zero_inflated_poisson(p):
    counts = np.arange(60)
    probs = p["zero"] * (counts == 0) + (1 - p["zero"]) * stats.poisson.pmf(counts, p["rate"])
    return stats.rv_discrete(values=(counts, probs))()


CASES = {
    "Truncated": Case(
        lambda **slots: jx.Truncated(jx.Normal(**slots), 1, 8), {"loc": 3.0, "scale": 1.5}, truncated_normal
    ),
    "Shifted": Case(
        lambda shift=None, **slots: jx.Shifted(jx.LogNormal(**slots), shift),
        {"loc": 1.0, "scale": 0.5, "shift": -4.0},
        lambda p: stats.lognorm(p["scale"], p["shift"], np.exp(p["loc"])),
    ),
    "ZeroInflated": Case(
        lambda rate=None, zero=None: jx.ZeroInflated(jx.Poisson(rate), zero),
        {"rate": 3.5, "zero": 0.25},
        zero_inflated_poisson,
    ),
}
