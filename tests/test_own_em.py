"""A jx.Model with its own E and M steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import logsumexp

import jaxest as jx

LINKAGE = np.array([[125.0, 18, 20, 34]])


def linkage_loglik(p, y):
    return y @ jnp.log(jnp.stack([2 + p["theta"], 1 - p["theta"], 1 - p["theta"], p["theta"]]) / 4)


def linkage_e_step(p, y):
    return y[0] * p["theta"] / (2 + p["theta"]) + y[3], y[1] + y[2]


def linkage(extra=(0.0, 0.0), prior=None):
    """`extra` counts are what a Beta prior adds. They are an array, so that all values share one program."""
    extra = np.array(extra)

    def m_step(stats, p):
        counts = jnp.stack(stats) + extra
        return {"theta": counts[0] / counts.sum()}

    return jx.Model(linkage_loglik, {"theta": jx.interval(0, 1, prior=prior)}, e_step=linkage_e_step, m_step=m_step)


def log_joint(p, x):
    return jnp.log(p["weights"]) + jax.scipy.stats.norm.logpdf(x, p["loc"], p["scale"])


def gaussians(k=3):
    def e_step(p, x):
        shares = jax.nn.softmax(log_joint(p, x))
        return {"n": shares, "sum": shares * x, "squares": shares * x**2}

    def m_step(stats, p):
        loc = stats["sum"] / stats["n"]
        scale = jnp.sqrt(stats["squares"] / stats["n"] - loc**2)
        return {"weights": stats["n"] / stats["n"].sum(), "loc": loc, "scale": scale}

    params = {"weights": jx.simplex(k), "loc": jx.real(k), "scale": jx.positive(k)}
    return jx.Model(lambda p, x: logsumexp(log_joint(p, x)), params, e_step=e_step, m_step=m_step)


def three_clusters():
    rng = np.random.default_rng(0)
    return np.r_[rng.normal(0, 1, 60), rng.normal(5, 0.7, 35), rng.normal(11, 1.5, 25)]


def test_plain_em_gives_the_textbook_iterates():
    theta, iterates = 0.5, [0.5]
    for _ in range(4):
        hidden = 125 * theta / (2 + theta)
        iterates.append(theta := (hidden + 34) / (hidden + 72))
    with pytest.warns(jx.FitWarning, match="cap"):
        fit = jx.fit_mle(linkage(), LINKAGE, init={"theta": 0.5}, method="plain_em", tol=0, max_iter=3)
    np.testing.assert_allclose(fit.history["theta"], iterates[:4], rtol=1e-13)
    assert fit.params["theta"] == pytest.approx(iterates[3], rel=1e-13)


def test_own_steps_get_a_verdict_and_errors():
    fit = jx.fit_mle(linkage(), LINKAGE, init={"theta": 0.5})
    theta = (15 + np.sqrt(53809)) / 394
    assert (fit.method, fit.status, len(fit.restarts)) == ("em", "ok", 1)
    assert fit.params["theta"] == pytest.approx(theta, rel=1e-8)
    assert fit.se["theta"] == pytest.approx((125 / (2 + theta) ** 2 + 38 / (1 - theta) ** 2 + 34 / theta**2) ** -0.5)


def test_an_m_step_may_land_on_an_edge():
    fit = jx.fit_mle(linkage(), [[125.0, 0, 0, 34]], init={"theta": 0.5})
    assert (fit.status, fit.params["theta"]) == ("boundary", 1.0)


@pytest.mark.parametrize("method", ["em", "plain_em"])
@pytest.mark.parametrize("start, fault", [(0.63, "lowers the log-likelihood"), (0.05, "lowers|not a maximum")])
def test_steps_that_disagree_with_the_likelihood_are_refused(method, start, fault):
    with pytest.raises(jx.ModelError, match=fault):
        jx.fit_mle(linkage(extra=(0.0, 10.0)), LINKAGE, init={"theta": start}, method=method)


def test_an_m_step_that_leaves_the_allowed_values_is_named():
    with pytest.raises(jx.ModelError, match=r"returns theta = 1\.\d+, which must be between 0"):
        jx.fit_mle(linkage(extra=(0.0, -50.0)), LINKAGE, init={"theta": 0.5})


def test_map_needs_steps_that_include_the_prior():
    prior, start = jx.Beta(3, 11), {"theta": 0.5}
    fit = jx.fit_map(linkage((2.0, 10.0), prior), LINKAGE, init=start)
    theta = fit.params["theta"]
    assert fit.status == "ok" and 125 / (2 + theta) + 36 / theta == pytest.approx(48 / (1 - theta))
    with pytest.raises(jx.ModelError, match="must include the prior"):
        jx.fit_map(linkage(prior=prior), LINKAGE, init=start)


def test_a_parameter_that_is_left_out_stays():
    params = {"a": jx.real(), "b": jx.real()}
    model = jx.Model(
        lambda p, row: -((row["x"] - p["a"]) ** 2) - (p["b"] - 2) ** 2,
        params,
        e_step=lambda p, row: (row["copy"], 1),
        m_step=lambda stats, p: {"a": stats[0] / stats[1]},
    )
    data = {"x": [1.0, 5.0], "copy": [1.0, 5.0]}
    with pytest.raises(jx.ModelError, match=r"stop at a = 2, b = 7, which is not a maximum.*leaves out 'b'"):
        jx.fit_mle(model, data, counts=[3, 1], init={"b": 7.0})


@pytest.mark.parametrize("unit", [1.0, 1e-4, 1e5])
def test_a_hand_written_mixture_finds_the_best_maximum_that_has_not_collapsed(unit):
    x = three_clusters()
    x[:3] = 2.5 + 1e-4 * np.arange(3)  # a spike on these is higher than the true maximum
    x = (x + 20) * unit
    fit, built_in = jx.fit_mle(gaussians(), x), jx.fit_mle(jx.Mixture(jx.Normal(), 3), x)
    order = np.argsort(fit.params["loc"])
    assert fit.status == "ok" and fit.restarts.agrees.sum() > 5
    assert fit.loglik == pytest.approx(built_in.loglik, abs=1e-6)
    for name, errors in built_in.se.items():
        np.testing.assert_allclose(fit.se[name][order], errors, rtol=1e-4)


def test_a_collapse_onto_tied_values_is_set_aside_unless_there_is_nothing_else():
    for seed in range(4):
        fit = jx.fit_mle(gaussians(), np.round(three_clusters() / 1.5), seed=seed)
        assert fit.status == "ok" and fit.params["scale"].min() > 0.3
    with pytest.warns(jx.FitWarning, match="no_maximum"):
        jx.fit_mle(gaussians(), np.repeat([0.0, 1.0, 5.3], 40), restarts=32)


def test_a_collapse_in_one_step_is_not_blamed_on_the_steps():
    x, start = np.r_[three_clusters(), 80.0], {"loc": [0, 8, 70], "scale": [2, 3, 5]}
    with pytest.warns(jx.FitWarning, match="no_maximum"):
        assert "scale[2]" in jx.fit_mle(gaussians(), x, init=start).flagged


def test_a_start_at_a_spike_is_set_aside():
    x = three_clusters()
    x[:6] = 2.5 + 1e-5 * np.arange(6)
    spike = {"weights": [0.45, 0.05, 0.5], "loc": [0, 2.5, 7], "scale": [1, 1e-4, 3]}
    fit = jx.fit_mle(gaussians(), x, init=spike, restarts=32)
    assert fit.status == "ok" and fit.params["scale"].min() > 0.3
    assert fit.restarts.status[0] == "degenerate" and fit.restarts.loglik[0] > fit.loglik


@pytest.mark.parametrize(
    "steps, fault",
    [
        ({"m_step": None}, "only one was given"),
        ({"m_step": 3}, "must be functions"),
        ({"m_step": lambda s, p: s[0]}, "must return a dict"),
        ({"m_step": lambda s, p: {"t": s[0]}}, "returns 't', but the model's parameters are 'theta'"),
        ({"m_step": lambda s, p: {"theta": jnp.stack(s)}}, r"shape \(2,\), but it has \(\)"),
        ({"m_step": lambda s, p: {"theta": s[2]}}, r"m_step\(stats, p\) failed"),
        ({"e_step": lambda p, y: None}, "returns nothing"),
        ({"e_step": lambda p, y: np.log(y)}, r"e_step\(p, row\) failed"),
        ({"e_step": lambda p, y: p["t"]}, "asks for 't'"),
    ],
)
def test_malformed_steps_are_refused(steps, fault):
    steps = {"e_step": linkage_e_step, "m_step": lambda s, p: {"theta": s[0] / (s[0] + s[1])}} | steps
    with pytest.raises(jx.ModelError, match=fault):
        jx.fit_mle(jx.Model(linkage_loglik, {"theta": jx.interval(0, 1)}, **steps), LINKAGE)


def test_hard_em_needs_a_mixture():
    with pytest.raises(jx.ModelError, match="latent variables"):
        jx.fit_mle(linkage(), LINKAGE, method="hard_em")
