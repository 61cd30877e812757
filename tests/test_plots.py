"""What each picture draws, against closed forms."""

import sys
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxest as jx
from jaxest.plots.empirical import distribution, histogram

matplotlib = pytest.importorskip("matplotlib")
pyplot = pytest.importorskip("matplotlib.pyplot")

X = np.random.default_rng(0).normal(size=60)
TWO = np.r_[X[:40], 6 + X[40:]]


def axes():
    return matplotlib.figure.Figure().subplots()


def line(ax, label):
    (found,) = [line for line in ax.lines if line.get_label().startswith(label)]
    return found.get_xydata().T


@pytest.fixture(scope="module")
def normal():
    return jx.fit_mle(jx.Normal(), {r"_é $\x$": X})


@pytest.mark.quick
def test_a_density_and_its_quantiles(normal):
    settings = dict(matplotlib.rcParams)
    left = normal.plot()
    _, right = left.figure.axes
    left.figure.canvas.draw()  # as mathematics, the name would not parse
    pyplot.close(left.figure)
    fitted = stats.norm(X.mean(), X.std())
    x, heights = line(left, "model")
    np.testing.assert_allclose(heights, fitted.pdf(x), rtol=1e-6)
    bars = left.patches[0].get_data()
    np.testing.assert_allclose(bars.values, np.histogram(X, bars.edges, density=True)[0])
    expected = [fitted.ppf((np.arange(60) + 0.5) / 60), np.sort(X)]
    np.testing.assert_allclose(line(right, "quantiles"), expected, atol=1e-6)
    assert left.get_xlabel() == r"_é $\x$"
    assert {key for key, value in settings.items() if matplotlib.rcParams[key] != value} <= {"backend"}


def test_given_axes_and_rows(normal):
    name, counts, ax = r"_é $\x$", np.arange(60) % 3, axes()
    assert normal.plot(ax) is ax and len(ax.figure.axes) == 1 and not pyplot.get_fignums()
    counted = normal.plot("qq", ax=axes(), data={name: np.r_[X, np.nan]}, counts=np.r_[counts, 5])
    repeated = normal.plot("qq", ax=axes(), data={name: np.repeat(X, counts)})
    np.testing.assert_allclose(line(counted, "quantiles"), line(repeated, "quantiles"))
    rowless = replace(normal, _observations=replace(normal._observations, columns=None))
    many = rowless.plot("qq", ax=axes(), data={name: np.resize(X, 1_000_000)})
    assert line(many, "quantiles").shape[1] < 600


def test_refusals_leave_no_figure(normal, monkeypatch):
    for arguments, text in [(["pie"], "must be one of"), (["states"], "needs a jx.HMM"), (["profile", "z"], "scalars")]:
        with pytest.raises(jx.ModelError, match=text):
            normal.plot(*arguments)
    with pytest.raises(jx.ModelError, match="takes no `data`"):
        normal.plot("restarts", data=X)
    assert not pyplot.get_fignums()
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ImportError, match=r"jaxest\[plot\]"):
        normal.plot()


def test_a_profile(normal):
    x, fall = line(normal.plot("loc", ax=axes()), "profile")
    np.testing.assert_allclose(fall, -30 * np.log1p((x - X.mean()) ** 2 / X.var()), atol=2e-3)
    assert fall[0] < -4.5 > fall[-1]


def test_a_mixtures_components_climbs_and_choice():
    chosen = jx.select(lambda k: jx.Mixture(jx.Normal(), k) if k > 1 else jx.Normal(), [1, 2], TWO, restarts=4)
    fit, ax = chosen.best, chosen.best.plot(ax=axes())
    for j, (weight, loc, scale) in enumerate(zip(*fit.params.values(), strict=True)):
        x, heights = line(ax, f"component {j}")
        np.testing.assert_allclose(heights, weight * stats.norm.pdf(x, loc, scale), rtol=1e-9)
    ax = fit.plot("restarts", ax=axes())
    np.testing.assert_allclose(line(ax, "the winner")[1], fit.history.loglik - fit.loglik, atol=1e-9)
    gaps = line(ax, "reached the best")[1]
    ends = gaps[np.flatnonzero(np.isnan(gaps)) - 1]
    assert len(ends) == fit.restarts.agrees.sum() - 1 > 0 and np.abs(ends).max() < 0.01
    np.testing.assert_array_equal(line(chosen.plot(ax=axes()), "BIC"), [[1, 2], chosen.table.bic])
    assert "Best by BIC: k = 2" in chosen._repr_html_()


def test_a_censored_fit_has_kaplan_and_meiers_curve():
    times, events = np.abs(X).round(1) + 0.1, np.arange(60) % 3 > 0
    fit = jx.fit_mle(jx.Censored(jx.Exponential(), event="e"), {"t": times, "e": events})
    ax = fit.plot(ax=axes())
    x, shares = line(ax, "Kaplan-Meier")
    np.testing.assert_allclose(shares, stats.ecdf(stats.CensoredData.right_censored(times, ~events)).sf.evaluate(x))
    x, shares = line(ax, "model")
    np.testing.assert_allclose(shares, np.exp(-x * events.sum() / times.sum()), rtol=1e-6)


def test_estimates_from_ranges_and_from_rounded_values():
    ones = np.ones(3)
    late = distribution(np.array([1.0, 2, 3]), np.array([1.0, 2, 3]), ones, entry=np.array([0, 0, 1.5]))
    np.testing.assert_allclose(late.masses, [0.5, 0.25, 0.25])
    # The likelihood is p (1 - p)^2, and the last range holds everything.
    ranges = distribution(np.array([0.0, 1, 0]), np.array([1.0, 2, 2]), np.array([1.0, 2, 5]))
    np.testing.assert_allclose(ranges.cdf, [1 / 3, 1])
    heights, _ = histogram(np.arange(30) / 10, np.full(30, 1 / 30), 1000)
    np.testing.assert_allclose(heights, 1 / 3)


def test_a_regression_has_its_line_and_quantile_residuals():
    table = pd.DataFrame({"x": X, "y": TWO + X})
    left, right = jx.fit_mle(jx.Normal(jx.Linear(["x"]), y="y"), table).plot([axes(), axes()])
    x, means = line(left, "fitted mean")
    np.testing.assert_allclose(means, np.polyval(own := np.polyfit(X, table.y, 1), x), atol=1e-6)
    residuals = table.y - np.polyval(own, X)
    np.testing.assert_allclose(line(right, "quantiles")[1], np.sort(residuals) / residuals.std(ddof=0), atol=1e-6)


def test_an_ellipse_holds_95_percent():
    table = pd.DataFrame({"a": X, "b": TWO, "c": X**2})
    points = line(jx.fit_mle(jx.MultivariateNormal(), table).plot("ellipses", ["c", "a"], ax=axes()), "model").T
    gaps, cov = points - table[["c", "a"]].mean().to_numpy(), table[["c", "a"]].cov(ddof=0)
    np.testing.assert_allclose(np.sum(gaps @ np.linalg.inv(cov) * gaps, axis=1), stats.chi2.ppf(0.95, 2), rtol=1e-6)


def test_a_profile_of_answers():
    answers = {"_a": ["no", "yes", "yes", None], r"$\b$": ["x", "y", "z", "z"]}
    ax = jx.fit_mle(jx.Independent(jx.Categorical()), answers).plot(ax=axes())
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_xticklabels()][:2] == ["_a = yes", r"$\b$ = x"]
    np.testing.assert_allclose(line(ax, "model")[1], [2 / 3, 0.25, 0.25, 0.5], rtol=1e-6)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], [2 / 3, 0.25, 0.25, 0.5])


def test_states_lie_along_the_series():
    chain = jx.HMM(jx.Normal([0.0, 6.0], 1.0), 2, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]])
    fit = jx.fit_mle(chain, series := np.where(np.arange(60) == 5, np.nan, TWO))
    ax = fit.plot(ax=axes())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), series)
    spans = [[tuple(path.get_extents().intervalx) for path in bands.get_paths()] for bands in ax.collections[:2]]
    assert spans == [[(-0.5, 39.5)], [(39.5, 59.5)]]


def test_a_users_model_is_drawn_as_a_density_only_if_it_is_one():
    def fitted(constant):
        model = jx.Model(lambda p, t: jnp.log(p["rate"]) - p["rate"] * t + constant, {"rate": jx.positive()})
        return jx.fit_mle(model, np.abs(X)).plot(ax=axes())

    x, heights = line(fitted(0.0), "model")
    np.testing.assert_allclose(heights, stats.expon.pdf(x, scale=np.abs(X).mean()), rtol=1e-6)
    np.testing.assert_allclose(line(fitted(1.0), "estimate")[0], 1 / np.abs(X).mean(), rtol=1e-6)


def test_prior_likelihood_and_posterior():
    posterior = jx.fit_posterior(jx.Bernoulli(p=jx.Beta(3, 3)), [1, 1] + [0] * 8)
    ax = posterior.plot(ax=axes())
    for name, shapes, error in [("prior", (3, 3), 1e-9), ("likelihood", (3, 9), 0.01), ("posterior", (5, 11), 1e-9)]:
        x, heights = line(ax, name)
        np.testing.assert_allclose(np.nan_to_num(heights), stats.beta.pdf(x, *shapes), atol=error)
    np.testing.assert_allclose([line(ax, "MLE")[0, 0], line(ax, "MAP")[0, 0]], [0.2, 4 / 14], rtol=1e-6)
    bars = posterior.plot("density", ax=axes())
    np.testing.assert_allclose([bar.get_height() for bar in bars.patches], [0.8, 0.2])
    np.testing.assert_allclose(line(bars, "model")[1], [11 / 16, 5 / 16])


def test_results_that_are_made_of_fits(normal):
    replicates = jx.Bootstrap({"loc": X, "scale": np.abs(X)}, np.full(60, "ok"), normal)
    bars = replicates.plot("scale", ax=axes()).patches[0].get_data()
    np.testing.assert_allclose(bars.values, np.histogram(np.abs(X), bars.edges, density=True)[0])
    ax = jx.delta(normal, lambda p: 2 * p["loc"]).plot(ax=axes())
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], 2 * normal.conf_int()["loc"], rtol=1e-6)
    x, heights = line(jx.uncertainty.likelihood_ratio.LikelihoodRatio(4.0, 3, 0.26).plot(ax=axes()), "chi-square")
    np.testing.assert_allclose(heights, stats.chi2.pdf(x, 3))
    fits = jx.fit_many(jx.Normal(), {"site": list("aabb"), "y": [1, 3, 10, 20]}, by="site")
    np.testing.assert_allclose(line(fits.plot(ax=axes()), "estimate")[0], [2, 15])


def test_loaded_results(tmp_path):
    from matplotlib.figure import Figure

    model, counts, path = jx.Poisson(jx.Gamma(2, 1)), [0, 1, 1, 2, 5], tmp_path / "result.npz"
    jx.fit_posterior(model, counts).save(path)
    curves = {line.get_label(): line.get_xydata().T for line in jx.load(path).plot(ax=Figure().subplots()).lines}
    assert curves["posterior"][1] == pytest.approx(stats.gamma(11, scale=1 / 6).pdf(curves["posterior"][0]), abs=0.01)
    jx.fit_mle(model, counts).save(path)
    assert jx.load(path).plot(ax=Figure().subplots(), data=counts).patches
    with pytest.raises(jx.DataError, match="data="):
        jx.load(path).plot("density", ax=Figure().subplots())
