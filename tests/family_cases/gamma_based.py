from scipy import stats

import jaxest as jx
from family_cases import Case

CASES = {
    "Bernoulli": Case(jx.Bernoulli, {"p": 0.3}, lambda p: stats.bernoulli(p["p"])),
    "Binomial": Case(lambda **s: jx.Binomial(trials=12, **s), {"p": 0.3}, lambda p: stats.binom(12, p["p"])),
    "Beta": Case(jx.Beta, {"a": 2.0, "b": 0.7}, lambda p: stats.beta(p["a"], p["b"])),
}
