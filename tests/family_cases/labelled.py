from functools import partial

import numpy as np
from scipy import stats

from family_cases import Case
from jaxest.families.categorical import Categorical
from jaxest.families.multinomial import Multinomial
from jaxest.families.ordinal import Ordinal

PROBS = {"probs": np.array([0.2, 0.5, 0.3])}
NOISE = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


def of_levels(probs):
    return stats.rv_discrete(values=(np.arange(len(probs)), probs))()


def ordinal(link):
    return Case(
        partial(Ordinal, link=link),
        {"cutpoints": np.array([-1.0, 0.6])},
        lambda p: of_levels(np.diff(NOISE[link].cdf(np.r_[-np.inf, p["cutpoints"], np.inf]))),
    )


CASES = {
    "Categorical": Case(Categorical, PROBS, lambda p: of_levels(p["probs"])),
    "Multinomial": Case(partial(Multinomial, trials=9), PROBS, lambda p: stats.multinomial(9, p["probs"])),
    "Ordinal": ordinal("logit"),
    "Ordinal-probit": ordinal("probit"),
    "Ordinal-cloglog": ordinal("cloglog"),
}
