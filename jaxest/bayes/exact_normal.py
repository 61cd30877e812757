"""Exact posteriors of a normal's mean and spread, with the mean regressed or not.

Each is a least-squares problem in which the prior is a few more rows. Means and coefficients are
worked with about the scatter's shift.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxest.bayes.belief import Belief
from jaxest.bayes.scatter import Scatter, upper_root
from jaxest.data.dataset import Dataset
from jaxest.families.inverse_gamma import InverseGamma
from jaxest.families.inverse_wishart import InverseWishart, draw_inverse_wishart, mean_of_inverse_wishart
from jaxest.families.joint_priors import NormalInverseGamma, NormalInverseWishart
from jaxest.families.multivariate_normal import MultivariateNormal
from jaxest.families.multivariate_t import MultivariateT
from jaxest.families.normal import Normal
from jaxest.models.likelihood import Likelihood
from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.trees import Params

COLLINEAR = 1e-13  # what is left of a column after the earlier ones, as a share of it
COVARIANCE_DRAWS = 2**22  # entries drawn, for the quantiles that have no formula


@dataclass(frozen=True)
class NormalPosterior(Belief):
    scatter: Scatter
    d: int  # responses
    loc_shape: tuple[int, ...] | None  # None if it is fixed
    prior_rows: np.ndarray  # the prior is that these times the coefficients are `prior_targets`, but for noise
    prior_targets: np.ndarray
    is_proper: bool  # the prior

    def stated(self) -> dict[str, Any]:
        scatter = self.scatter.about_means()
        return {"kind": "normal", "n": scatter.n, "origin": scatter.shift, "root": scatter.root}

    def as_stated(self, stated: dict[str, Any]) -> Self:
        return replace(self, scatter=replace(self.scatter, shift=stated["origin"], root=stated["root"], n=stated["n"]))

    def updated(self, data: Dataset) -> Self | None:
        has_gaps = self.d > 1 and np.isnan(data.digest().columns["y"]).any()
        return None if has_gaps else replace(self, scatter=self.scatter.plus(data))

    @property
    def p(self) -> int:
        """Coefficients for each response."""
        return len(self.scatter.shift) - self.d

    @cached_property
    def _unshift(self) -> tuple[np.ndarray, np.ndarray]:
        """Public coefficients are the first times the working ones, plus the second, as (p, d)."""
        matrix, offset = np.eye(self.p), np.zeros((self.p, self.d))
        if self.scatter.has_intercept:
            matrix[0], offset[0] = matrix[0] - self.scatter.shift[: self.p], self.scatter.shift[self.p :]
        return matrix, offset

    @cached_property
    @abstractmethod
    def root(self) -> np.ndarray:
        """The triangle of the least-squares problem, with the unknowns' columns first."""

    @abstractmethod
    def undetermined(self) -> list[str]:
        """The slots that make the posterior improper."""

    def _is_singular(self, columns: slice) -> bool:
        return bool((np.abs(np.diag(self.root)) <= COLLINEAR * np.linalg.norm(self.root, axis=0))[columns].any())

    def _log_predictive(self, columns: Any, coefficients: np.ndarray, df: float, spread: Any) -> np.ndarray:
        """A t's, or a normal's. `spread(x)` gives a matrix, and each row's multiple of it."""
        from scipy.special import betaln, gammaln

        x, y = np.split(self.scatter.shifted(columns), [self.p], axis=1)
        matrix, multiples = spread(x)
        gaps = (y - x @ coefficients) / np.sqrt(multiples)[:, None]
        logs = np.zeros(len(y))
        patterns, which = np.unique(np.isnan(y), axis=0, return_inverse=True) if np.isnan(y).any() else ([None], 0)
        for i, missing in enumerate(patterns):
            seen, rows = np.ones(self.d, bool) if missing is None else ~missing, np.broadcast_to(which == i, len(y))
            if k := seen.sum():
                root = np.linalg.cholesky(matrix[seen][:, seen])
                squares = np.sum((gaps[rows][:, seen] @ np.linalg.inv(root).T) ** 2, axis=1)
                shape = -k * LOG_ROOT_TWO_PI - squares / 2
                if np.isfinite(df):
                    peak = gammaln(k / 2) - betaln(df / 2, k / 2) - k / 2 * np.log(np.pi * df)
                    shape = peak - (df + k) / 2 * np.log1p(squares / df)
                logs[rows] = shape - _log_determinant(root) - k / 2 * np.log(multiples[rows])
        return logs


@dataclass(frozen=True)
class KnownSpread(NormalPosterior):
    """The unknowns are one response's coefficients, or the means of several."""

    cov: np.ndarray

    @cached_property
    def root(self) -> np.ndarray:
        p, data, whiten = self.p, self.scatter.root, np.linalg.inv(np.linalg.cholesky(self.cov))
        fitted = np.column_stack([np.kron(data[:p, :p], whiten), (data[:p, p:] @ whiten.T).ravel()])
        unexplained = np.r_[np.zeros(len(fitted)), np.linalg.norm(data[p:, p:] @ whiten.T)]
        targets = self.prior_targets - self.prior_rows @ self._unshift[1].ravel()
        return upper_root(fitted, unexplained[None], np.column_stack([self.prior_rows @ self._to_public, targets]))

    def undetermined(self) -> list[str]:
        return ["loc"] * self._is_singular(slice(-1))

    @property
    def log_evidence(self) -> float | None:  # type: ignore[override]
        if not self.is_proper:
            return None
        per_row = self.d * LOG_ROOT_TWO_PI + _log_determinant(self.cov) / 2
        shrinkage = _log_determinant(self.prior_rows) - _log_determinant(self.root[:-1, :-1])
        return float(shrinkage - self.scatter.n * per_row - self.root[-1, -1] ** 2 / 2)

    @property
    def exact(self) -> Any:
        mean, sd = (part["loc"] for part in self.moments())
        return MultivariateNormal(mean, self._factor @ self._factor.T) if self.loc_shape else Normal(mean, sd)

    @property
    def mode(self) -> Params:
        return self.moments()[0]

    def moments(self) -> tuple[Params, Params]:
        mean = self._to_public @ self._working + self._unshift[1].ravel()
        return tuple({"loc": v.reshape(self.loc_shape)} for v in (mean, np.linalg.norm(self._factor, axis=1)))  # type: ignore[return-value]

    def quantile(self, q: float) -> Params:
        return {"loc": Normal(*(part["loc"] for part in self.moments())).quantile(q)}

    def draw(self, n: int, rng: np.random.Generator) -> Params:
        mean = self.mode["loc"]
        return {"loc": mean + (rng.normal(size=(n, mean.size)) @ self._factor.T).reshape(n, *mean.shape)}

    def log_predictive(self, likelihood: Likelihood, columns: Any) -> np.ndarray:
        def spread(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if self.d > 1:
                return self.cov + self._factor @ self._factor.T, np.ones(len(x))
            return np.ones((1, 1)), self.cov[0, 0] + np.sum((x @ self._inverse) ** 2, axis=1)

        return self._log_predictive(columns, self._working.reshape(self.p, self.d), np.inf, spread)

    @property
    def _to_public(self) -> np.ndarray:
        return np.kron(self._unshift[0], np.eye(self.d))

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.root[:-1, :-1])

    @property
    def _working(self) -> np.ndarray:
        return self._inverse @ self.root[:-1, -1]

    @property
    def _factor(self) -> np.ndarray:
        return self._to_public @ self._inverse


@dataclass(frozen=True)
class UnknownSpread(NormalPosterior):
    """The covariance is inverse Wishart, and the coefficients' own covariance is in proportion to it."""

    slot: str  # "scale" or "cov"
    prior_df: float
    prior_root: np.ndarray  # of the prior's scale matrix; 0 if it is flat
    is_regressed: bool

    @cached_property
    def root(self) -> np.ndarray:
        matrix, offset = self._unshift
        on_loc = np.hstack([self.prior_rows @ matrix, self.prior_targets - self.prior_rows @ offset])
        return upper_root(self.scatter.root, on_loc, np.pad(self.prior_root, [(0, 0), (self.p, 0)]))

    @property
    def df(self) -> float:
        return self.prior_df + self.scatter.n - (self.p - len(self.prior_rows))

    @cached_property
    def squares(self) -> np.ndarray:
        return self.root[self.p :, self.p :].T @ self.root[self.p :, self.p :]

    def undetermined(self) -> list[str]:
        is_loose = self.df <= self.d - 1 or self._is_singular(slice(self.p, None))
        return ["loc"] * self._is_singular(slice(self.p)) + [self.slot] * is_loose

    @property
    def log_evidence(self) -> float | None:  # type: ignore[override]
        from scipy.special import multigammaln

        if not self.is_proper:
            return None
        p, d = self.p, self.d
        shrinkage = d * (_log_determinant(self.prior_rows) - _log_determinant(self.root[:p, :p]))
        before, after = (
            multigammaln(df / 2, d) - df * _log_determinant(root)
            for df, root in [(self.prior_df, self.prior_root), (self.df, self.root[p:, p:])]
        )
        return float(shrinkage + after - before - self.scatter.n * d / 2 * np.log(np.pi))

    @property
    def exact(self) -> Any:
        loc, halves = self._loc, (self.df / 2, self.squares[0, 0] / 2)
        if self.is_regressed:
            cov = self._factor @ self._factor.T * self.squares[0, 0] / self.df
            return {"loc": MultivariateT(df=self.df, loc=loc, cov=cov), "variance": InverseGamma(*halves)}
        if not self.p:
            return InverseWishart(self.df, self.squares) if self.slot == "cov" else {"variance": InverseGamma(*halves)}
        count = self.root[0, 0] ** 2
        if self.slot == "cov":
            return NormalInverseWishart(loc, count, self.df, self.squares)
        return NormalInverseGamma(loc, count, *halves)

    @property
    def mode(self) -> Params:
        # A flat prior is on the standard deviation, and a conjugate one on the variance.
        is_in_variance = self.slot == "cov" or self.prior_df > 0
        return self._named(self._loc, self._as_slot(self.squares / (self.df + self.d + self.p + is_in_variance)))

    def moments(self) -> tuple[Params, Params]:
        from scipy.special import poch

        freedom, squares = self.df - self.d + 1, self.squares
        loc = self._loc if freedom > 1 else np.nan * self._loc
        error = self._loc_scale * (np.sqrt(freedom / (freedom - 2)) if freedom > 2 else np.inf)
        mean: Any = mean_of_inverse_wishart(np.asarray(self.df), squares)
        if self.slot == "cov":
            terms = freedom * squares**2 + (freedom - 2) * np.outer(np.diag(squares), np.diag(squares))
            divisor = (freedom - 1) * (freedom - 2) ** 2 * (freedom - 4)
            sd = np.sqrt(terms / divisor) if freedom > 4 else np.full_like(squares, np.inf)
        else:
            variance = mean[0, 0]
            mean = np.sqrt(squares[0, 0] / 2) / poch((freedom - 1) / 2, 0.5) if freedom > 1 else np.inf
            # With many rows the difference of squares cancels, and its series does not.
            share = 1 - mean**2 / variance if 2 < freedom < 1e5 else 1 / (2 * freedom - 3.5) if freedom > 2 else 1.0
            sd = np.sqrt(variance * share)
        return self._named(loc, mean), self._named(error, sd)

    def quantile(self, q: float) -> Params:
        from scipy import stats

        freedom = self.df - self.d + 1
        spread = np.diag(np.diag(self.squares) / stats.chi2.isf(q, freedom))
        if self.d > 1:
            count = int(np.clip(COVARIANCE_DRAWS // self.d**2, 1000, 100_000))
            drawn = draw_inverse_wishart(np.asarray(self.df), self.squares, count, np.random.default_rng(0))
            spread = np.where(np.eye(self.d), spread, np.quantile(drawn, q, axis=0))
        return self._named(self._loc + self._loc_scale * stats.t.ppf(q, freedom), self._as_slot(spread))

    def draw(self, n: int, rng: np.random.Generator) -> Params:
        cov = draw_inverse_wishart(np.asarray(self.df), self.squares, n, rng)
        offsets = self._factor @ rng.normal(size=(n, self.p, self.d)) @ np.linalg.cholesky(cov).mT
        return self._named(self._loc + offsets.reshape(n, *self._loc.shape), self._as_slot(cov))

    def log_predictive(self, likelihood: Likelihood, columns: Any) -> np.ndarray:
        freedom = self.df - self.d + 1

        def spread(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self.squares / freedom, 1 + np.sum((x @ self._inverse) ** 2, axis=1)

        return self._log_predictive(columns, self._working, freedom, spread)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.root[: self.p, : self.p])

    @property
    def _working(self) -> np.ndarray:
        return self._inverse @ self.root[: self.p, self.p :]

    @property
    def _factor(self) -> np.ndarray:
        return self._unshift[0] @ self._inverse

    @property
    def _loc(self) -> np.ndarray:
        return (self._unshift[0] @ self._working + self._unshift[1]).reshape(self.loc_shape if self.p else 0)

    @property
    def _loc_scale(self) -> np.ndarray:
        """Of the t that each entry follows."""
        widths = np.sqrt(np.diag(self.squares) / (self.df - self.d + 1))
        return np.outer(np.linalg.norm(self._factor, axis=1), widths).reshape(self._loc.shape)

    def _as_slot(self, cov: np.ndarray) -> np.ndarray:
        return cov if self.slot == "cov" else np.sqrt(cov[..., 0, 0])

    def _named(self, loc: np.ndarray, spread: np.ndarray) -> Params:
        return ({"loc": loc} if self.p else {}) | {self.slot: spread}


def _log_determinant(matrix: np.ndarray) -> float:
    return float(np.linalg.slogdet(matrix)[1])
