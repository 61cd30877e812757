"""The engine's search over many starts, asked only for the best optimum: no verdict, no errors, no tables."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxest.data.dataset import GLANCE, Dataset
from jaxest.estimation.fitting import pose
from jaxest.estimation.problem import latent_search
from jaxest.estimation.settings import MOST_RESTARTS, default_tol
from jaxest.latent.mixture import Mixture
from jaxest.sklearn.blurred_normal import BlurredNormal
from jaxest.sklearn.steps import Components, Steps
from jaxest.solvers.progress import Progress

ROWS_FOR_EACH, ROWS_PER_COLUMN = 10, 3  # a component; with fewer, nearly every optimum has a spike
MOST_PARAMETERS, MOST_ENTRIES = 20_000, 2**20  # the second in covariances written as full matrices
SMALL_DATA, SMALL_MODEL, LARGE_MODEL = 2**14, 400, 1000  # rows, and parameters
FEWEST_TIES, EVEN_SHARE, NO_SPREAD = 4.5, 0.99, 1e-5  # the last as a share of a column's variance
FINER = 1e-4  # than `tol`, which stops scikit-learn's steps well short of a maximum


class Found(NamedTuple):
    best: Components | None  # None if every start collapsed
    passed_over: bool  # whether a collapsed start scored higher


def can_search(steps: Steps, k: int) -> bool:
    d = steps.x.shape[1]
    rows_for_each = max(ROWS_FOR_EACH, ROWS_PER_COLUMN * d * (steps.kind == "full"))
    if steps.n_obs < k * rows_for_each or _size(steps, k) > MOST_PARAMETERS or k * d * d > MOST_ENTRIES:
        return False
    # Where most columns are coarse, as pixels are, optima differ mainly in which variances sit on `reg_covar`.
    return steps.kind in ("tied", "spherical") or bool(np.mean(k * _commonest(steps) >= EVEN_SHARE) <= 0.5)


def search(steps: Steps, k: int, tol: float, n_init: int, seed: int) -> Found:
    """`tol` is in the mean log-likelihood."""
    steps = _merged(steps) if len(steps.x) <= SMALL_DATA else steps
    restarts, max_iter = _effort(len(steps.x), _size(steps, k), n_init)
    gain = max(FINER * tol * steps.n_obs, default_tol(steps.n_obs))
    # Posed without options, the model takes any data that have a density, such as a constant column.
    problem = pose(_model(steps, k), steps.x, steps.counts, None, None, use_priors=False)
    with Progress(False) as bar:
        race, guess = problem.race(
            problem.binding.likelihood, bar, restarts=restarts, tol=gain, max_iter=max_iter, seed=seed
        )
        latent_search(race, guess).climb()
    if not len(live := race.live()):
        return Found(None, True)
    collapsed = race.values[[entry.retired == "degenerate" for entry in race.entries]]
    params = race.params_of(live[0])
    best = Components.of(steps.kind, params["weights"], params["loc"], _compact(params["cov"], steps.kind))
    return Found(best, bool((collapsed > race.values[live[0]]).any()))


def _effort(n: int, size: int, n_init: int) -> tuple[int | None, int]:
    """The starts, and the iterations of each. Few rows cannot be raced on a sample, so a large model gets less."""
    if n <= SMALL_DATA and size <= SMALL_MODEL:
        return None, 1000  # until they agree
    return (8, 100) if n <= SMALL_DATA and size > LARGE_MODEL else (min(max(n_init, 32), MOST_RESTARTS), 1000)


def _merged(steps: Steps) -> Steps:
    """Small data have many optima. Which is found must not depend on row order, or on how repeats are given."""
    rows, places = np.unique(steps.x, axis=0, return_inverse=True)
    return replace(steps, x=rows, counts=np.bincount(places.ravel(), steps.counts).astype(float))


def _size(steps: Steps, k: int) -> int:
    """Roughly the number of parameters. A tied covariance costs the search as much as full ones."""
    d = steps.x.shape[1]
    return k * (d + {"diag": d, "spherical": 1}.get(steps.kind, d * (d + 1) // 2))


def _model(steps: Steps, k: int) -> Mixture:
    is_tied = steps.kind == "tied"
    family = BlurredNormal("full" if is_tied else steps.kind, steps.reg_covar, _least_variances(steps, k))
    return Mixture(family, k, shared=["cov"] * is_tied)


def _commonest(steps: Steps) -> np.ndarray:
    """For each column, the share of the rows that have its commonest value."""
    glance = Dataset(steps.x, steps.counts).glance()
    shares = glance.weights / glance.n_obs
    return np.array([np.bincount(np.unique(cells, return_inverse=True)[1], shares).max() for cells in glance.columns.T])


def _least_variances(steps: Steps, k: int) -> np.ndarray:
    """A component's own, in the columns whose ties are too few to be a real cluster; 0 in the others."""
    shares, glance = _commonest(steps), Dataset(steps.x).glance()
    is_rounded = (shares * min(steps.n_obs, GLANCE) > FEWEST_TIES) & (k * shares < EVEN_SHARE)
    return is_rounded * np.minimum(steps.reg_covar, NO_SPREAD * glance.columns.var(axis=0))


def _compact(covariances: np.ndarray, kind: str) -> np.ndarray:
    """From full matrices to scikit-learn's shapes."""
    if kind in ("full", "tied"):
        return covariances
    return np.diagonal(covariances, axis1=1, axis2=2).copy() if kind == "diag" else covariances[:, 0, 0]
