"""Choosing the number of components, by criteria and by the bootstrap."""

import numpy as np
import pytest
from scipy import stats

import jaxest as jx
from jaxest.estimation.problem import Problem
from jaxest.uncertainty.likelihood_ratio import _statistics_under
from jaxest.uncertainty.selection import _no_lower, select
from jaxest.uncertainty.splitting import _split


def normals(k):
    return jx.Mixture(jx.Normal(), k)


def two_clusters(seed=0, gap=4.0):
    rng = np.random.default_rng(seed)
    return np.r_[rng.normal(0, 1, 70), rng.normal(gap, 1, 40)]


def test_the_table_holds_each_criterion_and_counts_are_repeated_rows():
    x, counts = two_clusters(), np.resize([0, 1, 2, 3], 110)
    chosen = select(normals, [2, 1], x, counts=counts, restarts=3)
    repeated, p, row = np.repeat(x, counts), chosen.best.params, chosen.table.loc[2]
    joint, n = p["weights"] * stats.norm.pdf(repeated[:, None], p["loc"], p["scale"]), counts.sum()
    loglik, shares = np.log(joint.sum(axis=1)).sum(), joint / joint.sum(axis=1, keepdims=True)
    expected = {
        "loglik": loglik,
        "n_params": 5,
        "aic": 10 - 2 * loglik,
        "bic": 5 * np.log(n) - 2 * loglik,
        "sabic": 5 * np.log((n + 2) / 24) - 2 * loglik,
        "icl": 5 * np.log(n) - 2 * np.log(joint.max(axis=1)).sum(),
        "entropy": 1 - stats.entropy(shares, axis=1).mean() / np.log(2),
        "smallest": p["weights"].min(),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert (row.agreed, row.starts, row.status) == (chosen.best.restarts.agrees.sum(), 3, "ok")
    assert chosen.table.index.tolist() == [1, 2] and chosen.best is chosen.fits[2]
    assert chosen.table.icl[1] == chosen.table.bic[1] and "Best by BIC: k = 2" in repr(chosen)


def test_the_criterion_decides():
    x = two_clusters(gap=2.8)
    assert [select(normals, [1, 2], x, restarts=3, criterion=name).k for name in ("aic", "icl")] == [2, 1]


def test_a_larger_k_that_comes_out_lower_is_refitted_from_a_split():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0, 1, 70), rng.normal(30, 1, 40)]
    small = jx.fit_mle(normals(2), x, restarts=3)
    with pytest.warns(jx.FitWarning):
        stuck = jx.fit_mle(normals(3), x, init={"loc": [9, 10, 11], "scale": 15}, max_iter=2)
    assert stuck.loglik < small.loglik <= _no_lower(stuck, small).loglik


def test_a_larger_k_that_collapses_is_refitted_from_a_split():
    x = np.random.default_rng(32).standard_t(1.5, 110)
    with pytest.warns(jx.FitWarning, match="degenerate"):
        jx.fit_mle(normals(3), x, restarts=1, seed=32)
    small, large = select(normals, [2, 3], x, restarts=1, seed=32).fits.values()
    assert large.status == "ok" and large.loglik > small.loglik and (np.diff(large.params["loc"]) > 0).all()


def test_a_split_is_the_same_distribution():
    x = two_clusters()
    fits = [jx.fit_mle(model, x, restarts=3) for model in (jx.Normal(), normals(2), normals(3))]
    for small in fits[:2]:
        p = _split(fits[2], small, small.params, 0)
        densities = stats.norm.pdf(x[:, None], p["loc"], p["scale"]) @ p["weights"]
        assert np.log(densities).sum() == pytest.approx(small.loglik, abs=1e-9)


def test_a_collapsed_fit_is_never_best_and_there_is_one_warning():
    x = np.repeat([0.0, 1.0, 5.0], [40, 40, 30])
    with pytest.warns(jx.FitWarning, match="k = 2 is .*k = 3 is ") as caught:
        chosen = select(normals, [1, 2, 3], x, restarts=3)
    assert len(caught) == 1 and chosen.k == 1
    with pytest.warns(jx.FitWarning):
        chosen = select(normals, [3], x, restarts=3)
    assert chosen.table.status[3] == "degenerate" and np.isnan(chosen.table.bic[3])
    with pytest.raises(jx.ModelError, match="No fit converged"):
        _ = chosen.best


@pytest.mark.parametrize(
    "given, fault",
    [
        ({"make_model": normals(2)}, "function of k"),
        ({"ks": 3}, "must list"),
        ({"ks": []}, "must list"),
        ({"ks": [0, 1]}, "at least 1"),
        ({"criterion": "dic"}, "must be one of"),
        ({"init": {"loc": 0}}, "no `init`"),
        ({"sampling_weights": np.ones(110)}, "no AIC or BIC"),
    ],
)
def test_bad_calls_are_refused(given, fault):
    with pytest.raises(jx.ModelError, match=fault):
        select(**{"make_model": normals, "ks": [1, 2], "data": two_clusters()} | given)


def test_the_bootstrap_rejects_one_component_for_two_clear_ones():
    small, large = (jx.fit_mle(normals(k), two_clusters(gap=6), restarts=3) for k in (1, 2))
    test = jx.lr_test(small, large, bootstrap=19)
    assert (test.pvalue, test.df, test.n_failed) == (1 / 20, 3, 0)


def test_replicates_keep_the_pattern_of_missing_cells(monkeypatch, rng):
    x = rng.normal(size=(60, 2)) + 8 * (np.arange(60) % 2)[:, None]
    x[:9, 0] = x[9:15, 1] = np.nan
    small, large = (jx.fit_mle(jx.Mixture(jx.MultivariateNormal(), k), x, restarts=1) for k in (1, 2))
    fitted, on = [], Problem.on
    monkeypatch.setattr(
        Problem, "on", lambda self, data, **kw: fitted.append(data.columns["y"]) or on(self, data, **kw)
    )
    assert jx.lr_test(small, large, bootstrap=3).pvalue == 1 / 4
    assert len(fitted) >= 6 and all((np.isnan(y) == np.isnan(x)).all() and (y != x).all() for y in fitted)


@pytest.mark.filterwarnings("ignore::jaxest.FitWarning")
def test_replicates_follow_the_null_distribution_and_are_never_negative():
    def fits(seed):
        x = np.random.default_rng(seed).normal(3, 2, 110)
        return select(normals, [1, 2], x, restarts=1).fits.values()

    observed = [2 * (large.loglik - small.loglik) for small, large in map(fits, range(50)) if large.converged]
    drawn = _statistics_under(*fits(0), 50, 0, False)
    assert drawn.min() >= -1e-3 and stats.ks_2samp(observed, drawn).pvalue > 0.05
