"""Hidden Markov models through the public interface. Compiling dominates, so a few fits serve many tests."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_fit, numerical_derivatives, warned_fit
from scipy import stats
from scipy.special import logsumexp, softmax

import jaxest as jx
from jaxest.estimation.fitting import pose

NORMALS = jx.HMM(jx.Normal(), 2)
TRUTH = {"initial": [0.4, 0.6], "transition": [[0.9, 0.1], [0.25, 0.75]], "loc": [0.0, 2.5], "scale": [1.0, 0.7]}
LENGTHS = [1, 2, 5, 9, 40, 64, 3, 50, 26, 30]
NAN = np.nan


def paths_of(initial, transition, scores):
    """Every path of one sequence, and the log of its joint density. `transition` may have a matrix for each step."""
    n, k = scores.shape
    paths, moves = np.array(list(itertools.product(range(k), repeat=n))), np.broadcast_to(transition, (n, k, k))
    with np.errstate(divide="ignore"):
        chain = np.log(initial)[paths[:, 0]] + np.log(moves[np.arange(1, n), paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    return paths, chain + np.nan_to_num(scores)[np.arange(n), paths].sum(axis=1)


def forward(initial, transition, scores):
    """The textbook's log-likelihood of one sequence, in logs. NaN marks a missing observation."""
    scores, moves = np.nan_to_num(scores), np.broadcast_to(transition, (len(scores), len(initial), len(initial)))
    with np.errstate(divide="ignore"):
        alpha = np.log(initial) + scores[0]
        for own, matrix in zip(scores[1:], np.log(moves[1:]), strict=True):
            alpha = np.logaddexp.reduce(alpha[:, None] + matrix) + own
    return np.logaddexp.reduce(alpha)


def normal_scores(params, x):
    return stats.norm.logpdf(x[:, None], params["loc"], params["scale"])


def free_scalars(p):
    return np.r_[p["initial"][0], p["transition"][:, 0], p["loc"], p["scale"]]


def logliks(v, sequences):
    """Of each sequence, at the `free_scalars` of two normal states."""
    chain, own = ([v[0], 1 - v[0]], np.c_[v[1:3], 1 - v[1:3]]), {"loc": v[3:5], "scale": v[5:]}
    return np.array([forward(*chain, normal_scores(own, x)) for x in sequences])


def assert_maximum_with_errors(fit, loglik, at, se):
    """`loglik` is an outside function of the free scalars, which are `at` with errors `se`."""
    gradient, hessian = numerical_derivatives(loglik, np.array(at))
    assert loglik(np.array(at)) == pytest.approx(fit.loglik, abs=1e-8)
    assert gradient @ np.linalg.solve(-hessian, gradient) < 1e-6
    np.testing.assert_allclose(se, np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=1e-3)


@pytest.fixture(scope="module")
def table():
    ids = np.repeat(list("jihgfedcba"), LENGTHS)
    drawn = jx.simulate(jx.HMM(jx.Normal(), 2, sequence="id"), TRUTH, len(ids), seed=1, covariates={"id": ids})
    return pd.DataFrame(drawn).assign(y=lambda t: t.y.mask(t.index.isin([3, 12, 13, 100])))


@pytest.fixture(scope="module")
def sequences(table):
    return np.split(table.y.to_numpy(), np.cumsum(LENGTHS)[:-1])


@pytest.fixture(scope="module")
def fit(sequences):
    return jx.fit_mle(NORMALS, sequences)


@pytest.mark.quick
def test_an_outlier_and_forbidden_moves_lose_no_path():
    chain = {"initial": np.array([1.0, 0, 0]), "transition": np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0, 0, 1]])}
    params, x = {"loc": np.array([0.0, 60, 120]), "scale": np.ones(3)}, np.array([0.3, 119, -0.2, NAN, 61, 120.5])
    paths, logs = paths_of(*chain.values(), normal_scores(params, x))
    known, exact = jx.fit_mle(jx.HMM(jx.Normal(**params), 3, **chain), x), logsumexp(logs)
    assert (known.status, known.n_params, known.loglik) == ("ok", 0, pytest.approx(exact, rel=1e-13))
    np.testing.assert_array_equal(known.classify(x), paths[logs.argmax()])
    assert "nothing was estimated" in known.summary()
    value, gradient = jax.value_and_grad(jx.log_likelihood(jx.HMM(jx.Normal(), 3), x))(chain | params)
    assert value == pytest.approx(exact, rel=1e-13)
    np.testing.assert_allclose(gradient["loc"], [0.3, 59 - 60.2 + 1, 0.5], atol=1e-9)


def test_a_million_steps_are_summed_exactly(rng):
    """With one forbidden move, a path is the time of its only change."""
    x = rng.normal(size=1_000_000) + 3 * (np.arange(1_000_000) > 600_000)
    x[[1000, 900_000]] = 500, -500
    scores = normal_scores({"loc": [0, 3], "scale": 1}, x)
    ratios = np.cumsum(scores[:, 0] - scores[:, 1] + np.log1p(-1e-6), dtype=np.longdouble)[:-1] - np.log1p(-1e-6)
    exact = scores[:, 1].sum() + np.log(1e-6) + logsumexp(ratios.astype(float))
    model = jx.HMM(jx.Normal([0, 3], 1), 2, [1, 0], [[1 - 1e-6, 1e-6], [0, 1]])
    assert jx.log_likelihood(model, x)({}) == pytest.approx(exact, abs=1e-6)


def test_the_estimate_and_its_errors_are_those_of_the_textbook_likelihood(fit, sequences):
    assert (fit.status, fit.n_obs, fit.n_params) == ("ok", sum(LENGTHS), 7)
    assert_maximum_with_errors(fit, lambda v: logliks(v, sequences).sum(), *map(free_scalars, (fit.params, fit.se)))


def test_each_steps_results_agree_with_summing_over_every_path(fit, sequences):
    p, x, at = fit.params, sequences[3], slice(8, 17)
    chain, scores = (p["initial"], p["transition"]), normal_scores(p, x)
    paths, logs = paths_of(*chain, scores)
    np.testing.assert_allclose(fit.responsibilities(sequences)[at, 1], softmax(logs) @ paths, atol=1e-12)
    np.testing.assert_array_equal(fit.classify(sequences)[at], paths[logs.argmax()])
    so_far = [paths_of(*chain, scores[:n]) for n in range(1, 10)]
    filtered = np.array([softmax(logs) @ np.eye(2)[paths[:, -1]] for paths, logs in so_far])
    np.testing.assert_allclose(fit.filtered(sequences)[at], filtered, atol=1e-12)
    np.testing.assert_allclose(fit.log_prob(sequences)[at].cumsum(), [logsumexp(logs) for _, logs in so_far])
    np.testing.assert_allclose(fit.predict(sequences)[at], np.vstack([chain[0], filtered[:-1] @ chain[1]]) @ p["loc"])
    ahead = fit.forecast(sequences, 200)
    np.testing.assert_allclose(ahead.states[3, 1], filtered[-1] @ chain[1] @ chain[1])
    np.testing.assert_allclose(ahead.mean[3], ahead.states[3] @ p["loc"])
    np.testing.assert_allclose(ahead.states[3, -1], fit.stationary())


def test_a_table_may_interleave_its_sequences(fit, table, sequences):
    mixed = table.iloc[np.argsort(table.groupby("id").cumcount(), kind="stable")]
    other = jx.fit_mle(jx.HMM(jx.Normal(), 2, sequence="id"), mixed)
    assert_same_fit(other, fit, 1e-5)
    np.testing.assert_allclose(other.responsibilities(mixed), fit.responsibilities(sequences)[mixed.index], atol=1e-5)


@pytest.mark.parametrize(("shift", "unit"), [(1e4, 1e-3), (0, 1e8), (0, 1e-8)])
def test_units_do_not_matter(fit, sequences, shift, unit):
    other = jx.fit_mle(NORMALS, [shift + unit * x for x in sequences])
    np.testing.assert_allclose(other.params["transition"], fit.params["transition"], rtol=1e-4)
    np.testing.assert_allclose(other.se["loc"] / unit, fit.se["loc"], rtol=1e-4)


def test_a_count_repeats_its_sequence(sequences):
    counts = [3, 1, 2, 1, 0, 1, 1, 1, 1, 2]
    repeated = [x for x, count in zip(sequences, counts, strict=True) for _ in range(count)]
    assert_same_fit(jx.fit_mle(NORMALS, sequences, counts=counts), jx.fit_mle(NORMALS, repeated), 1e-5)


def test_a_bootstrap_refits_whole_sequences(fit, sequences):
    replicates = jx.bootstrap(fit, 4, seed=3)
    for i, counts in enumerate(np.random.default_rng(3).multinomial(10, np.full(10, 0.1), 2)):
        again = jx.fit_mle(NORMALS, sequences, counts=counts)
        np.testing.assert_allclose(replicates.params["transition"][i], again.params["transition"], atol=1e-5)


def test_the_sandwich_is_of_the_sequences_scores(fit, sequences):
    at, kept = free_scalars(fit.params), [0, 2, 4, 6, 7, 8, 9]
    scores = np.array([logliks(at + h, sequences) - logliks(at - h, sequences) for h in 1e-6 * np.eye(7)]) / 2e-6
    expected = np.linalg.norm(fit.cov[np.ix_(kept, kept)] @ scores, axis=1)
    np.testing.assert_allclose(free_scalars(jx.robust_se(fit)), expected, rtol=1e-4)


def test_draws_follow_the_chain(fit):
    x, (a, b) = fit.sample(40_000, seed=0), fit.params["transition"][[0, 1], [1, 0]]
    between = a * b / (a + b) ** 2 * np.diff(fit.params["loc"])[0] ** 2
    assert x.mean() == pytest.approx(fit.stationary() @ fit.params["loc"], abs=0.05)
    assert np.cov(x[1:], x[:-1])[0, 1] == pytest.approx(between * (1 - a - b), rel=0.06)


def test_one_sequence_starts_in_one_state_and_that_is_no_fault():
    x = jx.simulate(NORMALS, TRUTH, 60, seed=2)
    fit = jx.fit_mle(NORMALS, x)
    assert (fit.status, fit.flagged, sorted(fit.params["initial"])) == ("ok", [], [0, 1])
    assert np.isnan(fit.se["initial"]).all() and np.isfinite(fit.se["transition"]).all()
    assert not warned_fit("not_converged", NORMALS, x, max_iter=1, restarts=64).converged
    with pytest.raises(jx.ModelError, match="parametric"):
        jx.bootstrap(fit, 10)
    assert np.ptp(jx.bootstrap(fit, 2, "parametric").params["loc"], axis=0).all()


def test_a_long_sequence_is_searched_and_judged_on_windows(monkeypatch):
    monkeypatch.setattr("jaxest.estimation.finish.CHEAP", 0)
    x = jx.simulate(NORMALS, TRUTH | {"initial": [0, 1]}, 20_000, seed=0)
    fit = jx.fit_mle(NORMALS, x, restarts=2)
    assert (fit.status, fit.params["initial"].tolist(), fit._errors.is_pending) == ("ok", [0, 1], True)
    assert fit.history.rows.iloc[0] < 9000 < fit.history.rows.iloc[-1]
    at = free_scalars(fit.params)
    assert logliks(at, [x])[0] == pytest.approx(fit.loglik, abs=1e-6)
    assert logliks(at + 1e-4 * (at % 1 > 0), [x])[0] < fit.loglik > logliks(at - 1e-4 * (at % 1 > 0), [x])[0]


def test_a_state_stuck_on_a_constant_stretch_is_a_collapse(sequences):
    stuck = [*sequences[:-1], np.full(LENGTHS[-1], 1.25)]
    fit = jx.fit_mle(NORMALS, stuck)
    assert "degenerate" in set(fit.restarts.status) and fit.params["scale"].min() > 0.1
    init = {"loc": [1.0, 1.25], "scale": [1.5, 0.01]}
    assert "scale[1]" in warned_fit("degenerate", NORMALS, stuck, init=[init] * 16).flagged


def test_a_state_never_left_is_flagged_though_every_other_start_collapses(rng):
    data = [np.r_[rng.normal(size=n), rng.normal(20)] for n in LENGTHS]
    inits = [{"loc": [0, 20]}] * 15 + [{"loc": [0, data[0][0]], "scale": [5, 1e-4]}]
    fit = warned_fit("unidentified", NORMALS, data, init=inits)
    assert (fit.flagged, fit.restarts.status[15]) == (["transition[1,0]", "transition[1,1]"], "degenerate")
    np.testing.assert_allclose(fit.params["transition"].sum(axis=1), 1)


def test_seen_states_give_counted_moves_with_known_entries_and_priors():
    """State 2 is never left. Row 0 keeps a tenth for it, and shares the rest as the moves do."""
    data = [list("aababc"), list("bbaab"), list("aaabbc")]
    known = [[NAN, NAN, 0.1], [NAN, NAN, NAN], [0, NAN, NAN]]
    model = jx.HMM(jx.Categorical(np.eye(3)), 3, jx.Dirichlet([2, 3, 4]), known)
    fit = warned_fit("unidentified", model, data, jx.fit_map, restarts=1)
    assert fit.flagged == ["transition[2,1]", "transition[2,2]"]
    np.testing.assert_allclose(fit.params["initial"], np.array([3, 3, 3]) / 9, atol=1e-7)
    np.testing.assert_allclose(fit.params["transition"][:2], [[0.45, 0.45, 0.1], [1 / 3, 1 / 3, 1 / 3]], atol=1e-7)
    assert fit.params["transition"][2].sum() == pytest.approx(1)
    assert (fit.n_params, fit.se["transition"][0, 2]) == (6, 0)


def test_covariates_on_the_moves_and_a_users_emission(rng):
    emission = jx.Model(
        lambda p, row: jax.scipy.stats.poisson.logpmf(row["y"], jnp.exp(p["level"])), {"level": jx.real()}
    )
    slopes = np.array([[[-1.5, 1.0]], [[1.0, -0.5]]])
    drawer = jx.HMM(jx.Poisson([1, 7]), 2, [0.5, 0.5], jx.Linear(["x"]))
    data = jx.simulate(drawer, {"transition": slopes}, 120, seed=0, covariates={"x": rng.normal(size=120)})
    data["x"][0] = NAN  # no move leads into the first step
    fit = jx.fit_mle(jx.HMM(emission, 2, [0.5, 0.5], jx.Linear(["x"])), data, restarts=1)

    def loglik(v):
        odds = np.c_[np.ones(120), np.nan_to_num(data["x"])] @ v[:4].reshape(2, 2).T
        moves = softmax(np.stack([0 * odds, odds], axis=-1), axis=-1)
        return forward([0.5, 0.5], moves, stats.poisson.logpmf(data["y"][:, None], np.exp(v[4:])))

    assert fit.params["level"][0] < fit.params["level"][1]
    assert_maximum_with_errors(fit, loglik, *(np.r_[p["transition"].ravel(), p["level"]] for p in (fit.params, fit.se)))


def test_only_the_steps_that_need_a_covariate_are_read():
    data = {"id": [1, 1, 1, 2, 2], "wave": ["first", "b", "c", "first", "b"], "y": np.arange(5.0)}
    model = jx.HMM(jx.Normal([0, 3], 1, y="y"), 2, [0.5, 0.5], jx.Linear("wave"), sequence="id")
    odds = np.array([[[0.5, 1.0]], [[-1.0, 2.0]]])
    moves = softmax([np.c_[[0, 0], odds[:, 0] @ [1, is_c]] for is_c in (0, 0, 1)], axis=-1)
    scores = normal_scores({"loc": [0, 3], "scale": 1}, data["y"])
    exact = forward([0.5, 0.5], moves, scores[:3]) + forward([0.5, 0.5], moves[:2], scores[3:])
    assert jx.log_likelihood(model, data)({"transition": odds}) == pytest.approx(exact)


def test_a_step_with_a_missing_covariate_stays(rng):
    x, y = rng.normal(size=(2, 8))
    x[2] = y[5] = NAN
    params = {"initial": np.array([0.3, 0.7]), "transition": np.array(TRUTH["transition"]), "loc": np.eye(2)}
    with pytest.warns(jx.FitWarning, match="1 row with a missing value in 'x': the time step stays") as caught:
        loglik = jx.log_likelihood(jx.HMM(jx.Normal(jx.Linear(["x"]), 1.0), 2), {"x": x, "y": y})
    scores = stats.norm.logpdf(y[:, None], np.c_[1 + 0 * x, x])
    assert len(caught) == 1
    assert loglik(params) == pytest.approx(logsumexp(paths_of(params["initial"], params["transition"], scores)[1]))


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"transition": [[0.9, 0.2], [0.1, 0.8]]}, r"\[from\]\[to\]"),
        ({"transition": [[NAN, 1.2], [NAN, NAN]]}, "sum to 1"),
        ({"transition": [0.5, 0.5]}, "shape"),
        ({"initial": [1.5, -0.5]}, "non-negative"),
        ({"initial": jx.Beta(1, 1)}, "Dirichlet"),
        ({"sequence": [1, 2]}, "name of a column"),
    ],
)
def test_a_wrong_model_is_refused(options, match):
    with pytest.raises(jx.ModelError, match=match):
        jx.HMM(jx.Normal(), 2, **options)


@pytest.mark.parametrize(
    ("sequence", "data", "counts", "match"),
    [
        ("id", {"id": [1, 1, None], "y": [1.0, 2, 3]}, None, "missing in row 2"),
        ("id", {"id": [1, 1, 2], "y": [1.0, 2, 3]}, [1, 2, 1], "whole sequence"),
        ("id", [1.0, 2, 3], None, "no column names"),
        (None, [np.ones(3), 2.0], None, "Item 1"),
        (None, [np.ones(3), np.ones((3, 2))], None, "one shape"),
        (None, np.eye(3), None, "If each row is a sequence"),
        (None, [[], []], None, "empty"),
        (None, [[NAN], [NAN, NAN]], None, "empty"),
    ],
)
def test_wrong_data_are_refused(sequence, data, counts, match):
    with pytest.raises(jx.DataError, match=match):
        jx.fit_mle(jx.HMM(jx.Normal(), 2, sequence=sequence), data, counts=counts)


@pytest.mark.parametrize(
    ("model", "is_sorted"),
    [
        (jx.HMM(jx.Normal(y="y"), 3, transition=np.where(np.eye(3), 0, NAN)), True),
        (jx.HMM(jx.Normal(y="y"), 2, transition=jx.Dirichlet([[5, 1], [1, 5]])), True),
        (jx.HMM(jx.Normal(y="y"), 2, transition=jx.Dirichlet([5, 1])), False),
        (jx.HMM(jx.Normal(y="y"), 2, initial=[1, 0]), False),
        (jx.HMM(jx.Normal(y="y"), 2, transition=jx.Linear("1", offset="x")), False),
        (jx.Mixture(jx.Normal(y="y"), 2, weights=jx.Linear("1", offset="x")), False),
    ],
)
def test_states_are_sorted_only_if_nothing_tells_them_apart(model, is_sorted):
    problem = pose(model, {"x": np.arange(4.0), "y": np.arange(4.0)}, None, None, None, use_priors=model.has_prior)
    assert problem.binding.likelihood.exchangeable == is_sorted


def test_tables_in_a_list_keep_their_own_sequences(fit, sequences):
    model, (a, b, c) = jx.HMM(jx.Normal(), 2, sequence="id"), sequences[3:6]
    first = {"id": np.repeat([1, 2], [len(a), len(b)]), "y": np.r_[a, b]}
    listed = jx.log_likelihood(model, [first, {"id": np.ones(len(c), int), "y": c}])(fit.params)
    assert listed == pytest.approx(fit.log_prob([a, b, c]).sum())


def test_what_cannot_happen_has_no_probability_and_cannot_be_fitted():
    def one_way(first_row):
        return jx.HMM(jx.Categorical(np.eye(2)), 2, initial=[1, 0], transition=[first_row, [0, 1]])

    known = jx.fit_mle(one_way([0.5, 0.5]), [0, 0, 1])
    assert np.exp(known.log_prob([0, 1, 0, 1])) == pytest.approx([1, 0.5, 0, 0])
    assert jx.log_likelihood(known.model, [0, 1, 0])({}) == -np.inf
    with pytest.raises(jx.DataError, match="from row 3"):
        jx.fit_mle(one_way([NAN, NAN]), [0, 0, 1, 0, 1], restarts=2)
