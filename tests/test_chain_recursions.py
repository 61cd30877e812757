"""The forward-backward passes and the packing of sequences, against every path and the textbook's loops."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxest.data.sequences import (
    EMITTED,
    GOES_ON,
    OPENS,
    POSITION,
    SEEN,
    SEQUENCE,
    TIME,
    WEIGHT,
    Sequences,
    in_step_order,
)
from jaxest.latent.arithmetic import LIKELIEST, LOGS, SCALED
from jaxest.latent.recursions import Sweep, Terms


def steps_of(lengths, counts=None):
    times = np.concatenate([np.arange(n) for n in lengths])
    columns = {
        EMITTED: times,
        SEQUENCE: np.repeat(np.arange(len(lengths)), lengths),
        TIME: times,
        SEEN: np.ones(len(times), bool),
    }
    return Sequences(columns, None if counts is None else np.repeat(counts, lengths))


def textbook(scores, moves):
    """One sequence's log-likelihood, states and expected moves, in logs. `scores` is (steps, k)."""
    alpha, beta = scores.copy(), np.zeros_like(scores)
    for t in range(1, len(scores)):
        alpha[t] += np.logaddexp.reduce(alpha[t - 1][:, None] + moves, axis=0)
        beta[-t - 1] = np.logaddexp.reduce(moves + scores[-t] + beta[-t], axis=1)
    loglik = logsumexp(alpha[-1])
    pairs = np.exp(alpha[:-1, :, None] + moves + (scores + beta)[1:, None] - loglik).sum(axis=0)
    return loglik, np.exp(alpha + beta - loglik), pairs


def swept(arithmetic, scores, moves, lengths, at_once, shape):
    """With the sequences end to end in tracks of this shape."""
    goes_on = np.concatenate([np.arange(n) > 0 for n in lengths])
    chunk = {"scores": scores.reshape(*shape, -1), "on": goes_on.reshape(shape)}
    sweep = Sweep(arithmetic, len(moves), at_once, lambda r: Terms(r["scores"].T, moves, r["on"], 1.0 + 0 * r["on"]))

    def run(chunk):
        by_step = sweep.by_step(lambda _, s: (s.logliks, s.states.T), chunk)
        return *by_step, sweep.summed(lambda _, s: s.moves, chunk)

    logliks, states, pairs = jax.jit(run)(chunk)
    return np.ravel(logliks), np.reshape(states, scores.shape), np.asarray(pairs)


@pytest.mark.parametrize(
    ("arithmetic", "k", "at_once", "shape"),
    [(SCALED, 3, 256, (2, 512)), (LOGS, 3, 256, (2, 512)), (SCALED, 11, 64, (2, 512))],
    ids=["scaled blocks", "blocks in logs", "many states in turns"],
)
def test_every_way_of_cutting_tracks_gives_the_textbooks_values(rng, arithmetic, k, at_once, shape):
    lengths, scores = [1, 300, 31, 180, 512], rng.normal(0, 2, (1024, k))
    scores[[40, 700]] *= 3000
    moves = np.log(rng.dirichlet(np.ones(k), k))
    moves[np.tril_indices(k, -1)] = -1e100 if arithmetic is LOGS else -100.0
    logliks, states, pairs = swept(arithmetic, scores, moves, lengths, at_once, shape)
    ends = np.cumsum(lengths)[:-1]
    each = [textbook(own, moves) for own in np.split(scores, ends)]
    np.testing.assert_allclose([own.sum() for own in np.split(logliks, ends)], [own[0] for own in each], rtol=1e-12)
    np.testing.assert_allclose(states, np.concatenate([own[1] for own in each]), atol=1e-9)
    np.testing.assert_allclose(pairs, sum(own[2] for own in each), atol=1e-7)


@pytest.mark.quick
def test_viterbi_finds_one_best_path_among_ties(rng):
    scores, moves = np.log(rng.integers(1, 3, (16, 3))), np.log(rng.integers(1, 3, (3, 3)))
    logliks, states, _ = swept(LIKELIEST, scores, moves, [7, 1, 8], 1, (1, 16))

    def value(own, path):
        return own[np.arange(len(own)), path].sum() + moves[path[:-1], path[1:]].sum()

    for own, path, found in zip(*(np.split(a, [7, 8]) for a in (scores, states.argmax(axis=1), logliks)), strict=True):
        best = max(value(own, np.array(other)) for other in itertools.product(range(3), repeat=len(own)))
        assert value(own, path) == pytest.approx(best)
        assert found.sum() == pytest.approx(best)


@pytest.mark.parametrize(
    "lengths",
    [
        [256] * 600,
        [50_000] + [100] * 500,
        [3] * 20_000,
        np.random.default_rng(0).lognormal(4, 1.5, 700).astype(int) + 1,
    ],
    ids=["equal", "one long", "short", "skewed"],
)
def test_packing_holds_each_step_once_and_wastes_little(rng, lengths):
    data = steps_of(lengths, rng.integers(1, 4, len(lengths)))
    rows = data.to_rows()
    assert rows.used * rows.columns[POSITION].shape[1] < 1.3 * len(data)
    assert rows.columns[WEIGHT].sum() == data.n_obs
    assert rows.columns[OPENS].sum() == len(lengths)
    np.testing.assert_array_equal(in_step_order(rows.columns[POSITION], rows), np.arange(len(data)))
    positions, goes_on = (np.asarray(rows.columns[key]) for key in (POSITION, GOES_ON))
    assert not goes_on[:, 0].any()
    assert goes_on.sum() == len(data) - len(lengths)
    assert (np.diff(positions)[goes_on[:, 1:]] == 1).all()


def test_a_sample_is_of_windows_that_stand_for_all_the_steps(rng):
    data = steps_of([100_000])
    sample = data.sample(4096, rng, np.array([77_777]))
    assert sample.n_obs == pytest.approx(data.n_obs, rel=0.02)
    assert sample.counts[sample.columns[TIME] == 77_777] == [1]
    assert (np.diff(sample.columns[TIME])[sample.ages[1:] > 0] == 1).all()
