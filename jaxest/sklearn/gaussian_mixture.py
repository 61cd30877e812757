"""scikit-learn's `GaussianMixture`, started from the best optimum of the engine's search."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxest.data.dataset import Dataset
from jaxest.sklearn.search import can_search, search
from jaxest.sklearn.steps import Components, Steps, log_joint, share_out

FEWEST_ITERATIONS = 10  # a program that allows fewer is watching the steps, and wants no search
CHEAP_ROWS = 2**16  # on up to this many, scikit-learn's own starts cost little beside the search
FLOATS = [np.float64, np.float32]


class Climb(NamedTuple):
    components: Components
    bounds: list[float]  # the mean log-likelihood before each step
    converged: bool

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -np.inf


class GaussianMixture(mixture.GaussianMixture):
    """A stand-in for `sklearn.mixture.GaussianMixture`, with its arguments, attributes and methods.

    jaxest's search over many starts supplies the start. scikit-learn's iteration goes on from there, so
    `reg_covar`, `tol` and `max_iter` keep their meaning. `fit`, `fit_predict` and `score` also take
    `sample_weight`, in which a weight of 2 equals the row twice.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxest.sklearn import GaussianMixture
    >>> X = np.array([[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]])
    >>> model = GaussianMixture(2, random_state=0).fit(X, sample_weight=[1, 1, 1, 3, 3, 3])
    >>> np.sort(model.weights_).round(6).tolist()
    [0.25, 0.75]
    """

    lower_bound_: float

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the parameters from the rows of `X`, each counted `sample_weight` times. `y` is ignored."""
        self._fit(X, sample_weight)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """`fit`, and then each row's likeliest component."""
        return self._each_row(self._fit(X, sample_weight), _likeliest, np.intp)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest component."""
        return self._each_row(self._new_rows(X), _likeliest, np.intp)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each component."""
        return self._each_row(self._new_rows(X), lambda scores: share_out(scores)[1].T, shape=self.weights_.shape)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density."""
        return self._each_row(self._new_rows(X), lambda scores: share_out(scores)[0])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows, weighted by `sample_weight`. `y` is ignored."""
        logliks, counts = _counted(self.score_samples(X).astype(float, copy=False), sample_weight)
        return float(np.average(logliks, weights=counts))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def _fit(self, X: Any, sample_weight: Any) -> np.ndarray:
        """Returns the checked rows."""
        self._validate_params()
        X = validate_data(self, X, dtype=FLOATS, ensure_min_samples=2)
        steps = Steps(*_counted(X, sample_weight), self.covariance_type, float(self.reg_covar))
        if (n := min(len(X), max(len(steps.x), int(steps.n_obs)))) < self.n_components:
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {self.n_components}, n_samples = {n}"
            )
        self._check_parameters(X, xp=np)
        if self.warm_start and hasattr(self, "converged_"):
            best = self._climb(steps, Components(*self._get_parameters()), 0, self.lower_bound_)
        else:
            best = self._best_climb(steps, check_random_state(self.random_state))
        self._set_parameters(tuple(best.components.astype(X.dtype)))
        self.converged_, self.n_iter_ = best.converged, len(best.bounds)
        self.lower_bound_, self.lower_bounds_ = best.bound, best.bounds
        if not best.converged and self.max_iter > 0:
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters, or increase "
                "max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return X

    def _best_climb(self, steps: Steps, random_state: np.random.RandomState) -> Climb:
        is_given = any(part is not None for part in (self.weights_init, self.means_init, self.precisions_init))
        if not is_given and self.max_iter >= FEWEST_ITERATIONS:
            if self.n_components == 1:
                return self._climb(steps, steps.m_step(np.ones((1, len(steps.x)))), 0)
            if can_search(steps, self.n_components):
                best = self._searched(steps, random_state)
                return best._replace(components=best.components.sorted(steps.kind))
        return _highest(self._usual_climbs(steps, random_state, range(self.n_init)))

    def _searched(self, steps: Steps, random_state: np.random.RandomState) -> Climb:
        """The better of the search's optimum and, where that is cheap or in doubt, scikit-learn's own."""
        seed = int(copy.deepcopy(random_state).randint(2**31 - 1))  # so that scikit-learn's starts stay its own
        found = search(steps, self.n_components, self.tol, self.n_init, seed)
        if found.best is None:
            return _highest(self._usual_climbs(steps, random_state, range(self.n_init)))
        best = self._climb(steps, found.best, 0)
        if len(steps.x) <= CHEAP_ROWS or found.passed_over:
            with suppress(ValueError):  # a start that collapses cannot spoil a fit that is already in hand
                usual = _highest(self._usual_climbs(steps, random_state, range(1, 1 + self.n_init)))
                return max(best, usual, key=lambda climb: steps.e_step(climb.components)[0])
        return best

    def _usual_climbs(self, steps: Steps, random_state: np.random.RandomState, numbers: range) -> Iterator[Climb]:
        """From scikit-learn's own starts, which know no weights and so are given the rows repeated."""
        rows = steps.x if steps.counts is None else _repeated(steps)
        for number in numbers:
            self.covariances_ = np.nan  # which a start from `precisions_init` does not set
            self._initialize_parameters(rows.astype(float, copy=False), random_state, xp=np)
            start = Components(*self._get_parameters())
            if self.precisions_init is not None:
                start = start._replace(covariances=_inverse(self.precisions_init, steps.kind))
            yield self._climb(steps, start, number)

    def _climb(self, steps: Steps, components: Components, number: int, bound: float = -np.inf) -> Climb:
        self._print_verbose_msg_init_beg(number)
        bounds: list[float] = []
        converged = False
        while len(bounds) < self.max_iter and not converged:
            before, (bound, memberships) = bound, steps.e_step(components)
            components, converged = steps.m_step(memberships), bool(abs(bound - before) < self.tol)
            bounds.append(bound)
            self._print_verbose_msg_iter_end(len(bounds), bound - before)
        if bounds:
            self._print_verbose_msg_init_end(bound, converged)
        return Climb(components, bounds, converged)

    def _new_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=FLOATS, reset=False)

    def _each_row(
        self, X: np.ndarray, of_scores: Callable[[np.ndarray], np.ndarray], dtype: Any = None, shape: tuple = ()
    ) -> np.ndarray:
        values = np.empty((len(X), *shape), dtype or np.result_type(X, self.means_))
        # As in scikit-learn, a program may set the fitted attributes itself, and need not set `covariances_`.
        components = Components(self.weights_, self.means_, np.zeros(0), self.precisions_cholesky_)
        for rows, scores in log_joint(X, components, self.covariance_type):
            values[rows] = of_scores(scores)
        return values


def _likeliest(scores: np.ndarray) -> np.ndarray:
    return scores.argmax(axis=0)


def _highest(climbs: Iterator[Climb]) -> Climb:
    return max(climbs, key=lambda climb: climb.bound)


def _inverse(precisions: np.ndarray, kind: str) -> np.ndarray:
    return np.linalg.inv(precisions) if kind in ("full", "tied") else 1 / precisions


def _counted(rows: np.ndarray, sample_weight: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows that have any weight, with counts. Weights that are not whole numbers matter only in ratio."""
    if sample_weight is None:
        return rows, None
    weights = _check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
    data = Dataset(rows, weights).keep()
    return data.columns, data.weights / (data.weights.mean() if (data.weights % 1).any() else 1.0)


def _repeated(steps: Steps) -> np.ndarray:
    """Each row as often as its count; if that is too many, in proportion to it."""
    n = int(np.clip(round(steps.n_obs), len(steps.x), max(len(steps.x), CHEAP_ROWS)))
    data = Dataset(steps.x, steps.counts)
    return Dataset(steps.x, data.weights * (n / steps.n_obs)).spread_over(n)
