"""Whether chains have converged: rank-normalised R-hat, effective sample sizes and divergences."""

import numpy as np

from jaxest.bayes.belief import Checks
from jaxest.bayes.nuts import Iteration
from jaxest.errors import listing
from jaxest.estimation.problem import Problem
from jaxest.estimation.scalars import Scalars
from jaxest.numerics.trees import Params

FEWEST_DRAWS = 8  # in a chain, for any diagnosis
OVER_A_CLIFF = 0.005  # a share of the trajectories
AT_ONCE = 256  # scalars


def diagnose(problem: Problem, values: Params, seen: Iteration, n_peaks: int) -> Checks:
    """`seen` is (chain, draw), and `values` has one chain after another."""
    likelihood, (n_chains, n_draws) = problem.binding.likelihood, seen.diverging.shape
    scalars = Scalars(likelihood, np.zeros(0), problem.binding.reading.axes)
    flat = np.hstack([values[name][:, c.scalars()] for name, c, _ in likelihood.space.blocks()])
    draws = flat.reshape(n_chains, n_draws, -1)
    rhat, bulk, tail = np.hstack([measures(draws[..., i : i + AT_ONCE]) for i in range(0, flat.shape[1], AT_ONCE)])
    # Short chains get the slack that their own noise needs.
    is_mixed = ~(rhat > 1 + np.clip(10 / n_draws, 0.01, 0.05))
    is_enough = ~(np.fmin(bulk, tail) < np.clip(flat.shape[0] / 10, 100, 400)) & (n_draws >= FEWEST_DRAWS)
    flagged = [scalars.names[i] for i in np.flatnonzero(~is_mixed | ~is_enough)]

    faults, named = [], listing(scalars.described(flagged))
    # Where the support depends on the parameters, a step that leaves it counts as a divergence.
    divergences = int(seen.diverging.sum())
    if divergences > OVER_A_CLIFF * len(flat) * likelihood.has_cliffs:
        remedy = ", declare any bound as a constraint, or write a hierarchical model in its non-centred form"
        faults.append(
            f"{divergences:,} of {len(flat):,} trajectories diverged, so the draws may miss part of the posterior. "
            f"Use tighter priors{remedy * likelihood.is_opaque}."
        )
    if not is_mixed.all():
        remedy = f"The posterior has {n_peaks} separate peaks: tell them apart with a prior or a constraint."
        remedy = remedy if n_peaks > 1 else "Use more `draws`, tighter priors, or another form of the model."
        faults.append(f"The chains disagree about {named}, with R-hat up to {np.nanmax(rhat):.3g}. {remedy}")
    elif flagged:
        faults.append(f"There are too few effective draws of {named}. Use more `draws`.")
    by_draw = {"diverging": seen.diverging, "energy": seen.energy, "lp": -seen.potential}
    by_draw |= {"acceptance_rate": seen.acceptance, "n_steps": seen.n_steps}
    by_scalar = {"rhat": rhat, "ess": bulk, "ess_tail": tail}
    if faults:
        return Checks("not_converged", " ".join(faults), flagged, by_scalar, by_draw)
    worst = f"R-hat is at most {np.nanmax(rhat):.3f}, with {np.nanmin([bulk, tail]):,.0f} effective draws or more"
    ends = f"{divergences} stepped outside the support" if divergences else "none diverged"
    return Checks("ok", f"The chains agree: {worst}, and {ends}.", [], by_scalar, by_draw)


def measures(draws: np.ndarray) -> np.ndarray:
    """R-hat and the bulk's and tails' effective sizes, of (chain, draw, scalar). NaN for what never varies."""
    from numpyro.diagnostics import effective_sample_size, gelman_rubin

    if draws.shape[1] < FEWEST_DRAWS:
        return np.full((3, draws.shape[2]), np.nan)
    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    low, median, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=(0, 1))
    scores, folded = _normal_scores(split), _normal_scores(np.abs(split - median))
    most = split[..., 0].size * np.log10(split[..., 0].size)
    with np.errstate(all="ignore"):
        sizes = [effective_sample_size(part) for part in (scores, 1.0 * (split <= low), 1.0 * (split <= high))]
        # Strongly antithetic chains can make the estimate of the autocorrelation time negative.
        bulk, left, right = np.where(np.less(sizes, 0), most, np.minimum(sizes, most))
        found = np.array([np.fmax(gelman_rubin(scores), gelman_rubin(folded)), bulk, np.fmin(left, right)])
    return np.where(np.ptp(draws, axis=(0, 1)) > 0, found, np.nan)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    def ranked(values: np.ndarray) -> np.ndarray:
        _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
        return np.asarray(ties.cumsum() - (ties - 1) / 2)[which]

    ranks = np.apply_along_axis(ranked, 0, draws.reshape(-1, draws.shape[2]))  # scipy.stats is slow to import
    return ndtri((ranks - 0.375) / (len(ranks) + 0.25)).reshape(draws.shape)
