"""jaxest.sklearn.GaussianMixture against scikit-learn's own. Searches share iris's shape, to compile little."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import datasets, mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxest.sklearn import GaussianMixture

IRIS = datasets.load_iris().data
KINDS = ["full", "tied", "diag", "spherical"]
PARAMETERS = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]
PRECISIONS = {"full": np.tile(np.eye(4), (3, 1, 1)), "tied": np.eye(4), "diag": np.ones((3, 4)), "spherical": [1, 2, 3]}


def both(X, k=3, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return [kind(k, random_state=0, **arguments).fit(X) for kind in (GaussianMixture, mixture.GaussianMixture)]


def assert_same(ours, theirs, names=PARAMETERS, tol=1e-8):
    for name in names:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=tol, atol=tol, err_msg=name)


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks_pass():
    results = check_estimator(GaussianMixture())
    assert {r["check_name"] for r in results if r["status"] != "passed"} <= {"check_array_api_input"}
    assert "check_sample_weight_equivalence_on_dense_data" in {r["check_name"] for r in results}
    assert GaussianMixture().get_params() == mixture.GaussianMixture().get_params()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", ["means", "all", "few steps", "no steps", "one component"])
def test_without_a_search_everything_is_scikit_learns(kind, start, compilations):
    arguments = {
        "means": {"means_init": IRIS[[100, 0, 50]], "reg_covar": 0.05},
        "all": {"means_init": IRIS[:3], "weights_init": [0.2, 0.3, 0.5], "precisions_init": PRECISIONS[kind]},
        "few steps": {"max_iter": 4, "tol": 0, "n_init": 3, "init_params": "random"},
        "no steps": {"max_iter": 0, "init_params": "k-means++", "reg_covar": 0.1},
        "one component": {"k": 1},
    }[start]
    ours, theirs = both(IRIS, covariance_type=kind, **arguments)
    assert_same(ours, theirs, [*PARAMETERS, "n_iter_", "converged_", "lower_bound_", "lower_bounds_"])
    new = np.tile(IRIS + 0.1, (70, 1))  # more than one block
    for method in ["predict", "predict_proba", "score_samples", "score", "aic", "bic"]:
        assert_allclose(getattr(ours, method)(new), getattr(theirs, method)(new), rtol=1e-8, atol=1e-10)
    assert_allclose(ours.sample(9)[0], theirs.sample(9)[0], rtol=1e-6)
    assert not compilations


@pytest.mark.parametrize("kind", KINDS)
def test_the_search_ends_at_the_best_of_many_exact_starts(kind):
    ours = GaussianMixture(3, covariance_type=kind, random_state=0)
    labels = ours.fit_predict(IRIS)
    best = mixture.GaussianMixture(3, covariance_type=kind, n_init=10, tol=1e-10, max_iter=999, random_state=0).fit(
        IRIS
    )
    assert ours.score(IRIS) >= best.score(IRIS) - 1e-6
    assert ours.converged_ and ours.n_iter_ == len(ours.lower_bounds_) and (np.diff(ours.means_[:, 0]) > 0).all()
    assert_array_equal(labels, pickle.loads(pickle.dumps(ours)).predict(IRIS))


def test_the_optimum_is_better_where_k_means_misleads_in_any_units(rng):
    X = rng.normal(size=(150, 4)) * [30, 1, 1, 1] + np.outer(np.arange(150) % 3, [0, 10, 0, 0])
    ours, theirs = both(X, reg_covar=0)
    assert ours.score(X) > theirs.score(X) + 0.3
    assert_allclose(ours.weights_, 1 / 3, atol=1e-4)
    for scale, shift in [(1e-8, 0), (1e8, 0), (1, 1e8)]:
        moved = clone(ours).fit(X * scale + shift)
        assert_allclose((moved.means_ - shift) / scale, ours.means_, atol=1e-4)


def test_reg_covar_is_added_as_scikit_learn_adds_it():
    ours = GaussianMixture(3, reg_covar=0.1, tol=1e-12, max_iter=1000, random_state=0).fit(IRIS)
    start = {"weights_init": ours.weights_, "means_init": ours.means_, "precisions_init": ours.precisions_}
    assert_same(ours, both(IRIS, reg_covar=0.1, max_iter=1, **start)[1], tol=1e-7)


def test_one_value_of_a_rounded_column_is_no_cluster(rng):
    X = rng.normal(size=(150, 4)) + np.outer(np.arange(150) % 3, [0, 6, 0, 0])
    X[:40, 0] = 0
    ours = GaussianMixture(3, covariance_type="diag", random_state=0).fit(X)
    assert_allclose(ours.weights_, 1 / 3, atol=0.02)
    X[:, 0] = np.arange(150) % 3 == 0  # an indicator, in which real clusters are constant
    assert_allclose(ours.fit(X).covariances_[:, 0], 1e-6, rtol=1e-3)


AWKWARD = {
    "a constant column": (np.c_[IRIS[:, :3], np.full(150, 7.0)], 3),
    "a duplicated column": (np.c_[IRIS[:, :3], IRIS[:, 0]], 3),
    "one-hot": (np.eye(4)[np.arange(150) % 4], 3),
    "some one-hot": (np.c_[IRIS[:, :2] + np.arange(150)[:, None] / 1e3, np.eye(2)[np.arange(150) % 2]], 3),
    "repeated points": (np.r_[IRIS, IRIS[[0] * 30]], 3),
    "one point": (np.ones((20, 4)), 3),
    "an outlier": (np.r_[IRIS, [[1e3] * 4]], 3),
    "float32": (IRIS.astype(np.float32), 3),
    "fewer rows than columns": (IRIS.T, 2),
    "nearly a component a row": (IRIS[:20], 18),
    "digits": (datasets.load_digits().data, 10),
}


@pytest.mark.parametrize(("X", "k"), AWKWARD.values(), ids=AWKWARD)
def test_what_needs_reg_covar_runs_and_scores_no_lower(X, k):
    ours, theirs = both(X, k)
    assert ours.score(X) >= theirs.score(X) - 1e-6
    assert {getattr(ours, name).dtype for name in PARAMETERS} == {X.dtype} == {ours.predict_proba(X).dtype}


@pytest.mark.parametrize(("kind", "max_iter"), [*((kind, 3) for kind in KINDS), ("full", 100)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_weight_of_two_is_the_row_twice(kind, max_iter, rng):
    counts = rng.choice(4, 150, p=[0.03, 0.57, 0.3, 0.1])
    model, rows = GaussianMixture(3, covariance_type=kind, max_iter=max_iter, random_state=0), IRIS.repeat(counts, 0)
    weighted, repeated = clone(model).fit(IRIS, sample_weight=counts), clone(model).fit(rows)
    assert_same(weighted, repeated, PARAMETERS[:3], 1e-8)
    assert weighted.score(IRIS, sample_weight=counts) == pytest.approx(repeated.score(rows), abs=1e-6)


def test_fractional_weights_matter_only_in_ratio(rng):
    weights = rng.uniform(0.5, 2, 150)
    assert_same(
        *(GaussianMixture(3, random_state=0).fit(IRIS, sample_weight=weights * c) for c in (1e-9, 1e6)), tol=1e-6
    )


def test_many_rows_are_left_to_the_search(rng):
    X = rng.normal(size=(70_000, 1)) + rng.choice([0, 10, 30], (70_000, 1), p=[0.9, 0.098, 0.002])
    ours = GaussianMixture(3, covariance_type="spherical", random_state=0).fit(X)
    assert_allclose(ours.weights_, np.bincount(np.digitize(X[:, 0], [5, 20])) / len(X), rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_clusters_far_apart_keep_their_digits(kind, rng):
    X = rng.normal(size=(40, 1)) + np.repeat([[0], [1e8]], 20, axis=0)
    ours = GaussianMixture(2, covariance_type=kind, means_init=[[0], [1e8]], reg_covar=0)
    ours.set_params(precisions_init=np.ones({"full": (2, 1, 1), "tied": (1, 1), "diag": (2, 1), "spherical": 2}[kind]))
    halves = X.reshape(2, 20)
    sds = np.sqrt(halves.var(axis=1).mean()) if kind == "tied" else halves.std(axis=1, keepdims=True)
    expected = stats.norm.logpdf(halves, halves.mean(axis=1, keepdims=True), sds) + np.log(0.5)
    assert_allclose(ours.fit(X).score_samples(X), expected.ravel(), atol=1e-6)


def test_a_warm_start_goes_on_step_by_step(capsys):
    shown = []
    models = both(IRIS, max_iter=2, warm_start=True)
    for model in models:
        with pytest.warns(ConvergenceWarning, match="did not converge"):
            model.set_params(verbose=1, verbose_interval=1).fit(IRIS)
        shown.append(capsys.readouterr().out)
    assert_same(*models, [*PARAMETERS, "lower_bounds_"])
    assert shown[0] == shown[1] and "Iteration 2" in shown[0]


@pytest.mark.parametrize(
    ("X", "arguments"),
    [
        (IRIS, {"covariance_type": "round"}),
        (IRIS[:2], {}),
        (IRIS[:, 0], {}),
        (IRIS * [1, 1, 1, np.nan], {}),
        (IRIS, {"weights_init": [0.5, 0.5, 0.5]}),
        (IRIS, {"means_init": IRIS[:2]}),
        (IRIS * [1, 1, 1, 0], {"reg_covar": 0}),
    ],
)
def test_errors_are_scikit_learns(X, arguments):
    messages = []
    for kind in (GaussianMixture, mixture.GaussianMixture):
        with pytest.raises(ValueError) as caught:
            kind(3, random_state=0, **arguments).fit(X)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_negative_weights_are_refused():
    with pytest.raises(ValueError, match=r"Negative.*sample_weight"):
        GaussianMixture().fit(IRIS, sample_weight=np.arange(150) - 1)


def test_a_pipeline_in_a_parallel_grid_search():
    table = pd.DataFrame(IRIS[::5], columns=list("abcd"))
    grid = {"gaussianmixture__n_components": [1, 3], "gaussianmixture__covariance_type": ["full", "diag"]}

    def searched(kind, n_jobs):
        pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), kind(random_state=0))
        return GridSearchCV(pipeline, grid, cv=3, n_jobs=n_jobs, error_score="raise").fit(table)

    ours, theirs = searched(GaussianMixture, 2), searched(mixture.GaussianMixture, None)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], rtol=1e-6)
    assert ours.best_estimator_[-1].feature_names_in_.tolist() == list("abcd")
