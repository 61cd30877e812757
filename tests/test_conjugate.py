"""MAP by EM: the closed forms against the textbook's formulas and against the slope of what they maximise."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxest as jx
from jaxest.estimation import expected
from jaxest.estimation.fitting import pose

RNG = np.random.default_rng(0)
N = 40
SHARES = RNG.dirichlet([1, 1], N).T  # stand for responsibilities
SIZES = SHARES.sum(axis=1)
COUNTS = RNG.integers(0, 6, N).astype(float)
TIMES = RNG.gamma(2, size=N)
VECTORS = RNG.normal(size=(N, 2)) @ [[1, 0.5], [0, 2]] + 5
SCALE = np.array([[2.0, 0.5], [0.5, 1.0]])
NIW = jx.NormalInverseWishart([1, -1], 2, 5, SCALE)


def m_step(model, y):
    """The public values after an M step from `SHARES`, and the steepest slope of its objective there."""
    binding = pose(model, y, None, None, None, use_priors=True).binding
    likelihood, rows = binding.likelihood, binding.data.glance().columns

    @jax.jit
    def step(likelihood, rows, theta):
        origins = likelihood.origins(likelihood.space.constrain(theta))
        q = expected.Expected(likelihood, likelihood.summed_statistics(rows, origins, SHARES), origins)
        theta = q.maximise(theta)
        return likelihood.space.to_public(likelihood.space.constrain(theta)), jax.grad(q.value_and_natural, 0, True)(
            theta
        )[0]

    params, slopes = step(likelihood, rows, np.zeros(likelihood.space.size))
    return params, np.abs(slopes).max()


def normal_mode(y, centre, count, scale, rows):
    """Murphy's formulas, with `rows` more in the divisor."""
    means = SHARES @ y / SIZES[:, None]
    locs = (SIZES[:, None] * means + count * np.array(centre)) / (SIZES[:, None] + count)
    covs = [
        (scale + n * np.cov(y.T, aweights=r, ddof=0) + count * n / (count + n) * np.outer(m - centre, m - centre))
        / (n + rows)
        for r, n, m in zip(SHARES, SIZES, means, strict=True)
    ]
    return {"loc": locs, "cov": np.array(covs)}


NORMAL_MODE = normal_mode(TIMES[:, None], [1.0], 2, 8.0, 2 * 3 + 3)
NIW_MODE = normal_mode(VECTORS, [1, -1], 2, SCALE, 5 + 2 + 2)
LEVELS = SHARES @ (COUNTS[:, None] % 3 == np.arange(3)) + [1, 2, -0.5]
PAIRS = [
    (jx.Binomial(jx.Beta([2, 5], 3), 5), COUNTS, {"p": (SHARES @ COUNTS + [1, 4]) / (5 * SIZES + [3, 6])}),
    (jx.Poisson(jx.Gamma(3, 2)), COUNTS, {"rate": (SHARES @ COUNTS + 2) / (SIZES + 2)}),
    (jx.Exponential(jx.Gamma(3, mean=1.5)), TIMES, {"rate": (SIZES + 2) / (SHARES @ TIMES + 2)}),
    (jx.Gamma(4, jx.Gamma(3, 2)), TIMES, {"rate": (4 * SIZES + 2) / (SHARES @ TIMES + 2)}),
    (jx.Categorical(jx.Dirichlet([2, 3, 0.5])), COUNTS % 3, {"probs": LEVELS / LEVELS.sum(axis=1, keepdims=True)}),
    (
        jx.Normal(prior=jx.NormalInverseGamma(1, 2, 3, 4)),
        TIMES,
        {"loc": NORMAL_MODE["loc"].ravel(), "scale": np.sqrt(NORMAL_MODE["cov"].ravel())},
    ),
    (jx.MultivariateNormal(prior=NIW), VECTORS, NIW_MODE),
    (jx.MultivariateNormal(structure="diag", prior=NIW), VECTORS, {"cov": NIW_MODE["cov"] * np.eye(2)}),
    (
        jx.Independent({"a": jx.Categorical(jx.Dirichlet([2, 3, 0.5])), "b": jx.Poisson(jx.Gamma(3, 2))}),
        {"a": COUNTS % 3, "b": COUNTS},
        {"a.probs": LEVELS / LEVELS.sum(axis=1, keepdims=True), "b.rate": (SHARES @ COUNTS + 2) / (SIZES + 2)},
    ),
    (jx.MultivariateNormal(cov=jx.InverseWishart(5, SCALE)), VECTORS, normal_mode(VECTORS, [0, 0], 0, SCALE, 8)),
]


@pytest.mark.parametrize(("component", "y", "mode"), PAIRS, ids=lambda value: type(value).__name__)
def test_a_conjugate_m_step_is_the_textbooks_without_newton(component, y, mode, monkeypatch):
    monkeypatch.setattr(expected.Expected, "_by_newton", lambda self, theta, mask, is_settled: theta / is_settled)
    params, slope = m_step(jx.Mixture(component, 2, jx.Dirichlet([2, 4])), y)
    for slot, value in (mode | {"weights": (SIZES + np.array([1, 3])) / (N + 4)}).items():
        np.testing.assert_allclose(params[slot], value, rtol=1e-11)
    assert slope < 1e-10


def test_newton_finds_the_same_mode(monkeypatch):
    monkeypatch.setattr(expected, "pseudo_data", lambda *_: [])
    component, y, mode = PAIRS[5]
    params, _ = m_step(jx.Mixture(component, 2), y)
    for slot, value in mode.items():
        np.testing.assert_allclose(params[slot], value, rtol=1e-3)


def test_a_shared_slot_counts_its_prior_once():
    params, _ = m_step(jx.Mixture(jx.Poisson(jx.Gamma(30, 2)), 2, shared=["rate"]), COUNTS)
    assert params["rate"] == pytest.approx((COUNTS.sum() + 29) / (N + 2), rel=1e-4)


def test_a_mode_on_an_edge_is_approached_by_newton():
    y = (np.arange(N) == SHARES[0].argmin()).astype(float)
    params, _ = m_step(jx.Mixture(jx.Bernoulli(jx.Beta(0.5, 2)), 2), y)
    assert 0 <= params["p"][0] < 1e-6


def test_plain_em_never_lowers_the_log_posterior():
    y = np.r_[RNG.normal(0, 1, 60), RNG.normal(2.5, 0.7, 40)]
    model = jx.Mixture(jx.Normal(prior=jx.NormalInverseGamma(1, 0.5, 3, 4)), 2)
    fit = jx.fit_map(model, y, method="plain_em", restarts=1)
    weights, loc, scale = (fit.params[slot] for slot in ("weights", "loc", "scale"))
    loglik = special.logsumexp(stats.norm.logpdf(y[:, None], loc, scale), 1, weights).sum()
    prior = stats.invgamma.logpdf(scale**2, 3, scale=4) + stats.norm.logpdf(loc, 1, scale / np.sqrt(0.5))
    assert fit.status == "ok"
    assert fit.n_iter > 10
    assert np.diff(fit.history["log_posterior"]).min() > -1e-10
    assert fit.log_posterior == pytest.approx(loglik + prior.sum(), abs=1e-9)
