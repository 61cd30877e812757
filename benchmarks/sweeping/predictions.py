"""What a fit says about new rows. Each side fits the same training rows once, outside its warm time."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sweeping import latent
from sweeping import regression_data as draw
from sweeping.case import OURS, Answer, Case, Job, Side
from sweeping.libraries import glum, jx, jx_sklearn, sk_linear, sk_mixture, sm_discrete, stats

TRAINING_ROWS = 2000


def moments(values: Any) -> Answer:
    """The same whatever the order of the components."""
    return Answer(values=[np.mean(values), np.std(np.asarray(values))])


def shares(labels: np.ndarray) -> Answer:
    return Answer(values=np.sort(np.bincount(labels)) / len(labels))


def prediction(name: str, rows: Callable, summary: Callable, fitters: dict[str, Callable], rtol: float = 1e-3) -> Case:
    """Each fitter takes the training rows, and returns the function of new rows that is timed."""

    def make_side(fitter: Callable) -> Side:
        trained = cache(lambda: fitter(rows(np.random.default_rng(0), TRAINING_ROWS)))

        def side(data: Any) -> Job:
            predict = trained()
            return Job(lambda: predict(data), summary)

        return side

    sides = {label: make_side(fitter) for label, fitter in fitters.items()}
    return Case(name, rows, sides.pop(OURS), sides, rtol=rtol)


def ours(make_model: Callable[[], Any], method: str) -> Callable:
    return lambda data: getattr(jx.fit_mle(make_model(), data, progress=False), method)


def scikit_learn_logistic(data: dict) -> Callable:
    fitted = sk_linear.LogisticRegression(C=np.inf, solver="newton-cholesky").fit(data["x"], data["y"])
    return lambda new: fitted.predict_proba(new["x"])[:, 1]


def glum_poisson(table: Any) -> Callable:
    model = glum.GeneralizedLinearRegressor(family="poisson", alpha=0, formula=draw.FORMULA, drop_first=True)
    return model.fit(table, table.y).predict


def statsmodels_poisson(table: Any) -> Callable:
    return sm_discrete.Poisson.from_formula(f"y ~ {draw.FORMULA}", table, eval_env=0).fit(disp=0).predict


def mixture(name: str, our_method: str, their_method: str) -> Case:
    fitters = {
        OURS: ours(lambda: jx.Mixture(jx.MultivariateNormal(), 3), our_method),
        "scikit-learn": lambda x: getattr(latent.gaussian_mixture(sk_mixture, 3, x), their_method),
    }
    return prediction(name, latent.clusters(6, 3), moments, fitters)


CASES = [
    prediction(
        "predict: logistic x 11",
        draw.arrays(draw.binary, 11),
        moments,
        {OURS: ours(lambda: jx.Bernoulli(jx.Linear(["x"])), "predict"), "scikit-learn": scikit_learn_logistic},
    ),
    prediction(
        "predict: Poisson formula",
        draw.table(draw.counts),
        moments,
        {
            OURS: ours(lambda: jx.Poisson(jx.Linear(draw.FORMULA)), "predict"),
            "glum": glum_poisson,
            "statsmodels": statsmodels_poisson,
        },
    ),
    prediction(
        "log_prob: Gamma",
        lambda rng, n: rng.gamma(2.5, 2, n),
        moments,
        {
            OURS: ours(lambda: jx.Gamma(), "log_prob"),
            "scipy": lambda x: stats.gamma(*stats.gamma.fit(x, floc=0)).logpdf,
        },
    ),
    mixture("log_prob: Gaussian x 6, k = 3", "log_prob", "score_samples"),
    mixture("responsibilities: Gaussian x 6, k = 3", "responsibilities", "predict_proba"),
    prediction(
        "classify: HMM x 3, k = 3",
        latent.series,
        shares,
        {OURS: ours(latent.hmm_model, "classify"), "hmmlearn": lambda x: latent.gaussian_hmm(x).predict},
        rtol=0.02,  # a few rows lie on a border
    ),
    prediction(
        "sklearn: GaussianMixture.predict x 3, k = 5",
        latent.clusters(3, 5),
        shares,
        {
            OURS: lambda x: latent.gaussian_mixture(jx_sklearn, 5, x).predict,
            "scikit-learn": lambda x: latent.gaussian_mixture(sk_mixture, 5, x).predict,
        },
        rtol=0.02,
    ),
]
