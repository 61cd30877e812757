"""Models and outside computations that several test files use."""

import jax
import numpy as np
import pytest
from jax.scipy import stats

import jaxest as jx

TWO_NORMALS = jx.Mixture(jx.Normal(), 2)


def logistic(n):
    def loglik(p, row):
        score = row["x"] @ p["beta"]
        return row["y"] * score - jax.nn.softplus(score)

    return jx.Model(loglik, {"beta": jx.real(n)})


def linear(n):
    def loglik(p, row):
        return stats.norm.logpdf(row["y"], row["x"] @ p["beta"], p["sigma"])

    return jx.Model(loglik, {"beta": jx.real(n), "sigma": jx.positive()})


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def coin_flips(rng, scores):
    return rng.random(len(scores)) < 1 / (1 + np.exp(-np.clip(scores, -50, 50)))


def irls(x, y):
    """Logistic regression's estimates and errors by the textbook iteration."""
    beta = np.zeros(x.shape[1])
    for _ in range(30):
        p = 1 / (1 + np.exp(-x @ beta))
        information = x.T @ (x * (p * (1 - p))[:, None])
        beta += np.linalg.solve(information, x.T @ (y - p))
    return beta, np.sqrt(np.diag(np.linalg.inv(information)))


def numerical_derivatives(function, at, step=1e-4):
    """The gradient and Hessian by central differences."""
    steps = step * np.eye(len(at))
    gradient = np.array([function(at + a) - function(at - a) for a in steps]) / (2 * step)
    corners = [
        [function(at + a + b) - function(at + a - b) - function(at - a + b) + function(at - a - b) for a in steps]
        for b in steps
    ]
    return gradient, np.array(corners) / (4 * step**2)


def warned_fit(status, model, data, estimator=jx.fit_mle, **options):
    with pytest.warns(jx.FitWarning, match=status) as caught:
        fit = estimator(model, data, **options)
    assert len(caught) == 1
    assert fit.status == status
    return fit


def assert_same_fit(a, b, rtol=1e-7):
    assert a.status == b.status
    assert a.n_obs == b.n_obs
    assert a.loglik == pytest.approx(b.loglik, abs=1e-7)
    for name in a.params:
        np.testing.assert_allclose(a.params[name], b.params[name], rtol=rtol, atol=1e-9)
        np.testing.assert_allclose(a.se[name], b.se[name], rtol=100 * rtol)
