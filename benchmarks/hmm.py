"""Hidden Markov models, side by side with hmmlearn and dynamax: same data, public interfaces, warm."""

import argparse
import logging
import warnings

import jax
import numpy as np
import pandas as pd
from dynamax.hidden_markov_model import GaussianHMM as DynamaxHMM
from hmmlearn.hmm import GaussianHMM
from timing import print_versions, timed

import jaxest as jx

STATES, COLUMNS, STARTS = 4, 2, 16
PEER_ITERATIONS = 20
TRUTH = {
    "initial": np.full(STATES, 1 / STATES),
    "transition": 0.9 * np.eye(STATES) + 0.1 / STATES,
    "loc": 1.5 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]]),
    "cov": np.eye(COLUMNS),
}
MODEL = jx.HMM(jx.MultivariateNormal(), STATES)


def layouts(steps: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    skewed = np.ceil(rng.lognormal(0, 1.5, steps // 256))
    return {
        "equal": np.full(steps // 256, 256),
        "one long": np.array([steps]),
        "very unequal": np.ceil(skewed * steps / skewed.sum()).astype(int),
    }


def ours(sequences: list[np.ndarray], starts: int, iterations: int) -> float:
    """Seconds per iteration per start. It includes reading the data, making the starts and the verdict."""
    options = {"method": "plain_em", "restarts": starts, "tol": 0, "max_iter": iterations, "progress": False}
    seconds, fit = timed(lambda: jx.fit_mle(MODEL, sequences, **options), 2)
    return seconds / fit.restarts.n_iter.sum()


def hmmlearn(sequences: list[np.ndarray]) -> float:
    """From a given start, so that its k-means is not counted."""
    x, lengths = np.concatenate(sequences), [len(sequence) for sequence in sequences]

    def fit() -> GaussianHMM:
        peer = GaussianHMM(
            STATES, "full", n_iter=PEER_ITERATIONS, tol=-np.inf, init_params="", implementation="scaling"
        )
        peer.startprob_, peer.transmat_, peer.means_ = TRUTH["initial"], TRUTH["transition"], 1.1 * TRUTH["loc"]
        peer.covars_ = np.tile(TRUTH["cov"], (STATES, 1, 1))
        return peer.fit(x, lengths)

    seconds, peer = timed(fit, 2)
    return seconds / peer.monitor_.iter


def dynamax(sequences: list[np.ndarray]) -> float:
    """Its E and M steps compiled once, since `fit_em` compiles on every call. Each length is a batch."""
    peer = DynamaxHMM(STATES, COLUMNS)
    start, properties = peer.initialize(
        initial_probs=TRUTH["initial"],
        transition_matrix=TRUTH["transition"],
        emission_means=1.1 * TRUTH["loc"],
        emission_covariances=np.tile(TRUTH["cov"], (STATES, 1, 1)),
    )
    # With unequal lengths, padding each to a power of two changes its answer, but is the least work that it could do.
    buckets = np.array([1 << (len(sequence) - 1).bit_length() for sequence in sequences])
    padded = [np.resize(sequence, (length, COLUMNS)) for sequence, length in zip(sequences, buckets, strict=True)]
    batches = [np.stack([padded[i] for i in np.flatnonzero(buckets == length)]) for length in np.unique(buckets)]

    @jax.jit
    def step(params, batches):
        each = [jax.vmap(lambda x: peer.e_step(params, x, None))(batch)[0] for batch in batches]
        statistics = jax.tree.map(lambda *parts: jax.numpy.concatenate(parts), *each)
        return peer.m_step(params, properties, statistics, peer.initialize_m_step_state(params, properties))[0]

    def fit():
        params, placed = start, jax.device_put(batches)
        for _ in range(PEER_ITERATIONS):
            params = step(params, placed)
        return jax.block_until_ready(params)

    return timed(fit, 2)[0] / PEER_ITERATIONS


def per_iteration(label: str, lengths: np.ndarray, iterations: int, seed: int) -> list[dict]:
    sequences = np.split(jx.simulate(MODEL, TRUTH, int(lengths.sum()), seed=seed), np.cumsum(lengths)[:-1])
    peers = {"hmmlearn": hmmlearn(sequences), "dynamax": dynamax(sequences)}
    rows = []
    for starts in (STARTS, 1):
        seconds = ours(sequences, starts, iterations)
        row = {"lengths": label, "longest": lengths.max(), "starts": starts, "jaxest ms": f"{1e3 * seconds:.1f}"}
        rows.append(row | {name: f"{1e3 * own:.1f} ms, {own / seconds:.1f}x" for name, own in peers.items()})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=512 * 256, help="in all")
    parser.add_argument("--iterations", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="for the data")
    args = parser.parse_args()
    warnings.simplefilter("ignore", jx.FitWarning)  # runs of a fixed length do not converge
    logging.disable(logging.WARNING)
    print_versions("hmmlearn", "dynamax")
    print(f"\nPer EM iteration per start: {args.steps:,} steps, k = {STATES}, d = {COLUMNS}")
    print("Targets with 16 starts: equal, 8x hmmlearn and 3x dynamax; one long, 3x hmmlearn. Elsewhere 1x.", flush=True)
    cases = layouts(args.steps, np.random.default_rng(args.seed))
    rows = [row for case in cases.items() for row in per_iteration(*case, args.iterations, args.seed)]
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
