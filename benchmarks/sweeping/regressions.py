"""Regressions, from arrays and from pandas tables with a formula."""

from collections.abc import Callable

import numpy as np

from sweeping import regression_data as draw
from sweeping import regression_peers as peer
from sweeping.case import LARGE, MEDIUM, Case, Side, fitting
from sweeping.libraries import jx, sm_linear
from sweeping.regression_peers import by_glum, by_scikit_learn, by_statsmodels, newton


def regression(
    name: str, family: Callable, respond: draw.Respond, columns: int, peers: dict[str, Side], table_rows: int = MEDIUM
) -> list[Case]:
    """L-BFGS is left out for the table, whose unscaled columns take it hundreds of steps."""
    return [
        Case(
            f"arrays: {name} x {columns}",
            draw.arrays(respond, columns),
            fitting(lambda: family(jx.Linear(["x"]))),
            peers,
        ),
        Case(
            f"formula: {name}",
            draw.table(respond),
            fitting(lambda: family(jx.Linear(draw.FORMULA))),
            {label: side for label, side in peers.items() if "lbfgs" not in label},
            most_rows=table_rows,
            why_no_more="the linear and logistic rows time the reading of a large table, and the arrays' rows the fit",
        ),
    ]


def scikit_learn(name: str, loglik: peer.Loglik, **settings: float) -> dict[str, Side]:
    return {
        f"scikit-learn {solver}": by_scikit_learn(name, loglik, solver=solver, **settings)
        for solver in ("newton-cholesky", "lbfgs")
    }


CASES = [
    *regression(
        "linear",
        lambda terms: jx.Normal(terms),
        draw.linear,
        13,
        {
            # The normal equations, which are quicker than LinearRegression's SVD.
            "scikit-learn": by_scikit_learn("Ridge", peer.normal_loglik, alpha=0, solver="cholesky"),
            "statsmodels": by_statsmodels(lambda y, x: sm_linear.OLS(y, x, hasconst=True).fit()),
        },
        table_rows=LARGE,
    ),
    *regression(
        "logistic",
        lambda terms: jx.Bernoulli(terms),
        draw.binary,
        11,
        scikit_learn("LogisticRegression", peer.logistic_loglik, C=np.inf)
        | {"glum": by_glum("binomial", peer.logistic_loglik), "statsmodels": by_statsmodels(newton("Logit"))},
        table_rows=LARGE,
    ),
    *regression(
        "Poisson",
        lambda terms: jx.Poisson(terms),
        draw.counts,
        7,
        scikit_learn("PoissonRegressor", peer.poisson_loglik, alpha=0)
        | {"glum": by_glum("poisson", peer.poisson_loglik), "statsmodels": by_statsmodels(newton("Poisson"))},
    ),
    *regression(
        "negative binomial",
        lambda terms: jx.NegativeBinomial(terms),
        draw.spread_counts,
        6,
        {"statsmodels": by_statsmodels(newton("NegativeBinomial"))},  # glum must be told the size
    ),
    *regression(
        "gamma",
        lambda terms: jx.Gamma(mean=terms),
        draw.amounts,
        9,
        scikit_learn("GammaRegressor", peer.gamma_loglik, alpha=0)
        | {"statsmodels": by_statsmodels(peer.gamma_glm, peer.gamma_loglik)},
    ),
    *regression(
        "ordinal", lambda terms: jx.Ordinal(terms), draw.grades, 6, {"statsmodels": by_statsmodels(peer.ordered_logit)}
    ),
    *regression(
        "multinomial",
        lambda terms: jx.Categorical(terms),
        draw.choices,
        7,
        scikit_learn("LogisticRegression", peer.multinomial_loglik, C=np.inf)
        | {"statsmodels": by_statsmodels(newton("MNLogit"))},
    ),
    *regression(
        "censored", lambda terms: jx.Censored(jx.Normal(terms), lower=0), draw.floored, 6, {"iminuit": peer.tobit}
    ),
]
