"""NUTS, the grid and Laplace's approximation against exact answers, and what each says when it fails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from scipy import integrate, stats

import jaxest as jx
from jaxest.bayes.diagnostics import measures
from jaxest.families.ordinal import Cutpoints
from jaxest.models.constraints import Bounded, Ordered, Simplex
from jaxest.models.covariance import Covariance, DiagonalRoot

NORMAL = jx.Normal(prior=jx.NormalInverseGamma(0, 1, 3, 4))
SCHOOLS = {
    "y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    "se": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
    "j": np.arange(8),
}


def assert_close(sampled, reference, tolerance=0.08):
    assert sampled.status == "ok"
    for name, sd in reference.sd.items():
        assert (np.abs(sampled.mean[name] - reference.mean[name]) <= tolerance * sd + 1e-12).all()
        np.testing.assert_allclose(sampled.sd[name], sd, rtol=tolerance)


@pytest.mark.parametrize(
    "constraint",
    [
        Bounded((2,), center=3.0, unit=np.array([2.0, 5.0])),
        Bounded((2,), high=1.0, unit=3.0),
        Bounded((2,), -1.0, 4.0),
        Simplex((2, 3)),
        Ordered((3,)),
        Cutpoints((4,)),
        Covariance((3, 3), np.array([1.0, 2.0, 5.0])),
        DiagonalRoot((2, 2), np.array([2.0, 3.0])),
    ],
    ids=lambda constraint: type(constraint).__name__,
)
def test_each_jacobian_is_the_determinant(constraint):
    def free_entries(theta):
        public = constraint.to_public(constraint.constrain(theta))
        return public[..., :-1].ravel() if isinstance(constraint, Simplex) else public[constraint.scalars()]

    def both(theta):
        own = constraint.log_jacobian(constraint.to_public(constraint.constrain(theta)))
        return own, jax.jacfwd(free_entries)(theta)

    own, matrix = jax.jit(both)(np.cos(2.0 * np.arange(constraint.size)))
    assert own == pytest.approx(np.linalg.slogdet(matrix)[1])


@pytest.mark.quick
def test_nuts_agrees_with_the_exact_posterior_and_arviz_reads_it(rng, compilations):
    import arviz as az

    y = rng.normal(2, 1.5, 20)
    sampled, exact = jx.fit_posterior(NORMAL, y, "nuts"), jx.fit_posterior(NORMAL, y)
    assert_close(sampled, exact)
    assert sampled.log_evidence is None and sampled.exact is None and sampled.divergences == 0
    np.testing.assert_allclose(sampled.log_prob(y), exact.log_prob(y), atol=0.03)
    tree = sampled.to_arviz()
    assert sampled.rhat["loc"] == pytest.approx(float(az.rhat(tree)["loc"]), abs=1e-6)
    assert sampled.ess["scale"] == pytest.approx(float(az.ess(tree)["scale"]), rel=0.05)
    left_out = [jx.fit_posterior(NORMAL, np.delete(y, i)).log_prob(y[i : i + 1])[0] for i in range(20)]
    loo = az.loo(tree)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(sum(left_out), abs=0.2)

    later = sampled.update(more := rng.normal(2, 1.5, 30))
    assert later.sd["loc"] < 0.75 * sampled.sd["loc"]
    assert_close(later, exact.update(more))
    compilations.clear()
    assert np.array_equal(jx.fit_posterior(NORMAL, y, "nuts").draws["loc"], sampled.draws["loc"])
    assert jx.fit_posterior(NORMAL, more, "nuts", draws=700).converged and not compilations
    with pytest.warns(jx.FitWarning, match="not_converged.*(too few effective|disagree)"):
        assert jx.fit_posterior(NORMAL, y, "nuts", draws=12).flagged


def test_nuts_is_calibrated(rng):
    """Simulation-based calibration: a true value drawn from the prior has a uniform rank among the draws."""
    truths, ranks = NORMAL.joint_prior.sample(120, seed=3), []
    for seed, (loc, variance) in enumerate(zip(truths["loc"], truths["variance"], strict=True)):
        y = rng.normal(loc, np.sqrt(variance), 4)
        with pytest.warns(jx.FitWarning, match="not_converged"):  # the chains are short
            draws = jx.fit_posterior(NORMAL, y, "nuts", draws=15, seed=seed, target_accept=0.9).draws
        ranks.append([(draws[name][:, ::3] < true).sum() for name, true in [("loc", loc), ("scale", variance**0.5)]])
    for own in np.transpose(ranks):
        assert stats.chisquare(np.bincount(own // 3, minlength=7)).pvalue > 0.01


def test_a_badly_correlated_regression_is_sampled_from_its_statistics(rng):
    x = 1e3 + rng.normal(size=(2000, 1)) + 1e-2 * rng.normal(size=(2000, 3))
    data, model = {"x": x, "y": 1e-4 * (x @ [1, 2, 3] + rng.normal(size=2000))}, jx.Normal(loc=jx.Linear(["x"]))
    sampled = jx.fit_posterior(model, data, "nuts")
    assert_close(sampled, jx.fit_posterior(model, data))
    assert sampled.to_arviz(log_likelihood=False)["sample_stats"]["n_steps"].mean() < 8


def test_laplace_is_centred_with_the_jacobian_and_checks_itself():
    model = jx.Poisson(rate=jx.Gamma(2, 1))
    posterior = jx.fit_posterior(model, [0, 1, 0], "laplace")
    assert np.log(posterior.interval(0.5)["rate"]).mean() == pytest.approx(np.log(0.75))
    assert posterior.mode["rate"] == pytest.approx(0.5)
    peak = stats.gamma(2).logpdf(0.75) + stats.poisson(0.75).logpmf([0, 1, 0]).sum() + np.log(0.75)
    assert posterior.log_evidence == pytest.approx(peak + 0.5 * np.log(2 * np.pi / 3))
    assert jx.fit_posterior(model, [30, 41, 38], "laplace").efficiency > 0.99
    with pytest.warns(jx.FitWarning, match="unreliable.*efficiency"):
        assert jx.fit_posterior(jx.Poisson(rate=jx.Gamma(0.1, 1)), [0, 0], "laplace").status == "unreliable"


def test_a_prior_that_a_range_cuts_is_normalised_in_the_evidence():
    y, prior = np.array([0.3, 2.0, 0.9]), stats.truncnorm(-0.5, np.inf, 1, 2)
    posterior = jx.fit_posterior(jx.Exponential(rate=jx.Normal(1, 2)), y, "grid")
    evidence = integrate.quad(lambda rate: prior.pdf(rate) * rate**3 * np.exp(-rate * y.sum()), 0, 30)[0]
    assert posterior.log_evidence == pytest.approx(np.log(evidence))


def test_a_listed_parameter_is_summed_out_and_then_drawn(rng):
    y, scales = rng.normal(2, 1.3, 15), np.array([1, 1.5, 2])
    model = jx.Normal(loc=jx.Cauchy(0, 1e4), scale=jx.Choice(scales))
    shares = scales**-14.0 * np.exp(-7.5 * y.var() / scales**2)
    grid = jx.fit_posterior(model, y, "grid")
    assert grid.mean["scale"] == pytest.approx(shares @ scales / shares.sum())
    assert_close(jx.fit_posterior(model, y), grid, 0.1)


def test_an_angle_near_the_cut_has_one_peak(rng):
    y = rng.vonmises(np.pi, 2, 12)
    posterior = jx.fit_posterior(jx.VonMises(concentration=2.0), y, "grid")
    resultant = np.exp(1j * y).sum()
    assert np.exp(1j * posterior.mean["loc"]) == pytest.approx(resultant / abs(resultant))
    assert posterior.sd["loc"] == pytest.approx(np.sqrt(stats.vonmises(2 * abs(resultant)).expect(np.square)), 1e-5)


def test_mixture_draws_have_one_labelling(rng):
    y = np.r_[rng.normal(3, 1, 50), rng.normal(-3, 1, 50)]
    model = jx.Mixture(jx.Normal(loc=jx.Normal(0, 10), scale=1.0), 2, weights=[0.5, 0.5])
    sampled, grid = jx.fit_posterior(model, y, chains=8, draws=500), jx.fit_posterior(model, y, "grid")
    assert_close(sampled, grid)
    assert (np.diff(sampled.draws["loc"]) > 4).all() and sampled.draws["weights"].shape == (8, 500, 2)
    axis = np.linspace(-4.5, 4.5, 181)
    each, prior = stats.norm.pdf(y, axis[:, None]), stats.norm(0, 10).logpdf(axis)
    logs = np.log((each[:, None] + each) / 2).sum(axis=-1) + prior + prior[:, None]
    assert grid.log_evidence == pytest.approx(np.logaddexp.reduce(logs.ravel()) + 2 * np.log(0.05))


def test_separate_peaks_are_found_and_reported(rng):
    model = jx.Model(lambda p, y: norm.logpdf(y, p["root"] ** 2), {"root": jx.real(prior=jx.Normal(0.5, 2))})
    y = rng.normal(4, 1, 50)
    with pytest.warns(jx.FitWarning, match="2 separate peaks") as caught:
        sampled = jx.fit_posterior(model, y, draws=200)
    assert len(caught) == 1 and (sampled.status, sampled.flagged) == ("not_converged", ["root"])
    odds = np.exp(np.sqrt(y.mean()) / 4)
    assert jx.fit_posterior(model, y, "grid").mean["root"] == pytest.approx(
        np.sqrt(y.mean()) * (odds - 1) / (odds + 1), rel=0.01
    )


def test_a_funnel_is_sampled_without_a_peak_and_flagged():
    model = jx.Model(
        lambda p, row: norm.logpdf(row["y"], p["effect"][row["j"]], row["se"]),
        {"mu": jx.real(prior=jx.Normal(0, 5)), "tau": jx.positive(), "effect": jx.real(8)},
        log_prior=lambda p: norm.logpdf(p["effect"], p["mu"], p["tau"]).sum(),
    )
    with pytest.warns(jx.FitWarning, match="not_converged.*diverged"):
        posterior = jx.fit_posterior(model, SCHOOLS, draws=500, target_accept=0.6)
    assert posterior.divergences > 0 and 2 < posterior.mean["tau"] < 11
    with pytest.raises(jx.ModelError, match="needs a regular peak"):
        jx.fit_posterior(model, SCHOOLS, "laplace")
    with pytest.raises(jx.ModelError, match="up to 3 parameters"):
        jx.fit_posterior(model, SCHOOLS, "grid")


X = np.linspace(-1, 1, 40)
DECAY = jx.Model(lambda p, y: norm.logpdf(y, jnp.exp(-p["rate"]), 0.05), {"rate": jx.positive()})


@pytest.mark.parametrize(
    ("model", "data", "suggestion"),
    [
        (jx.StudentT(loc=0.0, scale=1.0), np.tan(1.55 * X), r"df=jx.Gamma"),
        (jx.Mixture(jx.Normal(), 2), X + 100 * (X > 0), r"loc=jx.Normal.* and scale=jx.HalfNormal"),
        (jx.Bernoulli(p=jx.Linear(["x"])), {"x": X, "y": X > 0}, r"p=jx.Linear\(\.\.\., prior=jx.Normal"),
        (jx.Normal(loc=jx.Linear(["x", "z"])), {"x": X, "z": 2 * X + 1, "y": X**2}, r"loc=jx.Linear"),
        (jx.Normal(), [1.0, 2.0], r"scale=jx.HalfNormal"),
        (jx.Normal(), [1.0], r"scale=jx.HalfNormal"),
        (jx.MultivariateNormal(), np.c_[X, X**2][::8], r"cov=jx.InverseWishart"),
        (jx.LogNormal(), [1.0, 2.0], r"scale=jx.HalfNormal"),
        (jx.Mixture([jx.Normal(0, 1), jx.Normal(6.0)]), X, r"scale=jx.HalfNormal"),
        (jx.Normal(jx.Normal(0, 10), jx.HalfNormal(5)), [3.0, 3.0, 3.0], r"vanishes at 0"),
        (DECAY, 0.5 + 0.05 * X, r"prior=jx.HalfNormal.* for `rate`"),
    ],
    ids=[
        "df",
        "mixture",
        "separation",
        "collinear",
        "two rows",
        "one row",
        "covariance",
        "tail",
        "unlike",
        "constant",
        "plateau",
    ],
)
def test_an_improper_posterior_is_refused_with_a_prior(model, data, suggestion):
    with pytest.raises(jx.ModelError, match=f"improper.*{suggestion}"):
        jx.fit_posterior(model, data)


def test_a_barely_proper_posterior_is_not():
    y = np.array([1.0, 2.0, 4.0])
    grid, exact = jx.fit_posterior(jx.LogNormal(), y, "grid"), jx.fit_posterior(jx.Normal(), np.log(y))
    np.testing.assert_allclose(grid.interval(0.5)["scale"], exact.interval(0.5)["scale"], rtol=0.01)


def test_chains_that_differ_only_in_spread_are_caught(rng):
    draws = rng.standard_cauchy((4, 1000, 2)) * np.array([[1, 1], [1, 1], [1, 1], [1, 3]])[:, None]
    rhat = measures(draws)[0]
    assert rhat[0] < 1.005 and rhat[1] > 1.02


def test_a_prior_that_conflicts_with_the_data_has_its_own_peak():
    model, y = jx.Normal(jx.Normal(0, 1), jx.HalfCauchy(1)), np.linspace(11.2, 12.8, 20)
    loc, scale = np.meshgrid(np.linspace(-5, 13, 400), np.linspace(0.2, 40, 800))
    logs = -20 * np.log(scale) - 10 * (y.var() + (loc - 12) ** 2) / scale**2 - loc**2 / 2 - np.log1p(scale**2)
    posterior = jx.fit_posterior(model, y, "laplace", draws=10)
    assert posterior.mean["loc"] == pytest.approx(np.average(loc, weights=np.exp(logs)), abs=0.2)
    assert posterior.mode["loc"] == pytest.approx(loc.flat[logs.argmax()], abs=0.05)


def test_a_non_centred_hierarchy_is_proper_though_its_density_rises_for_ever():
    model = jx.Model(
        lambda p, row: norm.logpdf(row["y"], p["mu"] + p["tau"] * p["z"][row["j"]], row["se"]),
        {"mu": jx.real(), "tau": jx.positive(), "z": jx.real(8, prior=jx.Normal(0, 1))},
    )
    taus = np.linspace(0, 300, 6001)
    precisions = 1 / (SCHOOLS["se"] ** 2 + taus[:, None] ** 2)
    means = precisions @ SCHOOLS["y"] / precisions.sum(axis=1)
    squares = np.sum(precisions * (SCHOOLS["y"] - means[:, None]) ** 2, axis=1)
    density = np.sqrt(precisions.prod(axis=1) / precisions.sum(axis=1) * np.exp(-squares))
    posterior = jx.fit_posterior(model, SCHOOLS)
    assert posterior.mean["tau"] == pytest.approx(np.average(taus, weights=density), abs=0.5)
    with pytest.raises(jx.ModelError, match=r"improper.*`tau`"):
        jx.fit_posterior(model, {name: column[:2] for name, column in SCHOOLS.items()})
