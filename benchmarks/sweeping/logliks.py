"""Log-likelihoods for iminuit, as a careful user would write them. Each takes the data and returns a function."""

from collections.abc import Callable
from math import lgamma, log, pi

import numpy as np

from sweeping.libraries import special

LOG_ROOT_2PI = 0.5 * log(2 * pi)
IMPOSSIBLE = -1e30  # MIGRAD cannot step back from an infinity


def t_constant(df: float, d: int = 1) -> float:
    return lgamma((df + d) / 2) - lgamma(df / 2) - d / 2 * log(df * pi)


def student_t(x: np.ndarray) -> Callable:
    def loglik(df, loc, scale):
        tails = np.log1p((x - loc) ** 2 / (df * scale**2)).sum()
        return len(x) * (t_constant(df) - log(scale)) - (df + 1) / 2 * tails

    return loglik


def cauchy(x: np.ndarray) -> Callable:
    return lambda loc, scale: len(x) * log(scale / pi) - np.log((x - loc) ** 2 + scale**2).sum()


def half_cauchy(x: np.ndarray) -> Callable:
    squares = x * x
    return lambda scale: len(x) * log(2 * scale / pi) - np.log(squares + scale**2).sum()


def gev(x: np.ndarray) -> Callable:
    def loglik(loc, scale, shape):
        logs = np.log1p(shape / scale * (x - loc))
        total = -len(x) * log(scale) - (1 + 1 / shape) * logs.sum() - np.exp(logs / -shape).sum()
        return total if np.isfinite(total) else IMPOSSIBLE

    return loglik


def gpd(x: np.ndarray) -> Callable:
    def loglik(scale, shape):
        total = -len(x) * log(scale) - (1 + 1 / shape) * np.log1p(shape / scale * x).sum()
        return total if np.isfinite(total) else IMPOSSIBLE

    return loglik


def inverse_gamma(x: np.ndarray) -> Callable:
    logs, inverses = np.log(x).sum(), (1 / x).sum()
    return lambda shape, scale: len(x) * (shape * log(scale) - lgamma(shape)) - (shape + 1) * logs - scale * inverses


def weibull(x: np.ndarray, observed: np.ndarray | None = None) -> Callable:
    logs = np.log(x)
    events, total = (len(x), logs.sum()) if observed is None else (observed.sum(), logs @ observed)

    def loglik(shape, scale):
        hazard = np.exp(shape * (logs - log(scale))).sum()
        return events * (log(shape) - shape * log(scale)) + (shape - 1) * total - hazard

    return loglik


def dirichlet(x: np.ndarray) -> Callable:
    logs = np.log(x).sum(axis=0)
    return lambda *a: len(x) * (lgamma(sum(a)) - sum(map(lgamma, a))) + logs @ np.subtract(a, 1)


def multivariate_t(x: np.ndarray) -> Callable:
    """Of `df`, the location, and the lower triangle of the matrix that whitens."""
    n, d = x.shape
    columns, lower = np.ascontiguousarray(x.T), np.tril_indices(d)

    def loglik(df, *rest):
        whiten = np.zeros((d, d))
        whiten[lower] = rest[d:]
        z = whiten @ (columns - np.array(rest[:d])[:, None])
        tails = np.log1p(np.einsum("ij,ij->j", z, z) / df).sum()
        return n * (t_constant(df, d) + np.log(np.abs(whiten.diagonal())).sum()) - (df + d) / 2 * tails

    return loglik


def truncated_normal(x: np.ndarray) -> Callable:
    """Cut off below 0."""
    mean, variance = x.mean(), x.var()

    def loglik(loc, scale):
        spread = (variance + (mean - loc) ** 2) / (2 * scale**2)
        return -len(x) * (spread + log(scale) + LOG_ROOT_2PI + special.log_ndtr(loc / scale))

    return loglik


def shifted_gamma(x: np.ndarray) -> Callable:
    least, mean = x.min(), x.mean()

    def loglik(shape, rate, shift):
        if shift >= least:
            return IMPOSSIBLE
        logs = np.log(x - shift).sum()
        return len(x) * (shape * log(rate) - lgamma(shape) - rate * (mean - shift)) + (shape - 1) * logs

    return loglik


def tallied(log_pmf: Callable) -> Callable:
    """For counts, which repeat: `log_pmf(value, *params)` is taken once for each value, and lacks the factorial."""

    def make_loglik(x: np.ndarray) -> Callable:
        times = np.bincount(x)
        values = np.arange(len(times))
        factorials = times @ special.gammaln(values + 1)
        return lambda *params: times @ log_pmf(values, *params) - factorials

    return make_loglik


@tallied
def negative_binomial(y, mean, size):
    return special.gammaln(y + size) - lgamma(size) + size * log(size) + y * log(mean) - (y + size) * log(size + mean)


@tallied
def zero_inflated_poisson(y, rate, odds):
    return np.where(y == 0, log(odds + np.exp(-rate)), y * log(rate) - rate) - np.log1p(odds)


@tallied
def poisson_mixture(y, *params):
    """Of k rates, and then the log odds of each component after the first."""
    rates, odds = np.array(params[: len(params) // 2 + 1]), np.exp([0, *params[len(params) // 2 + 1 :]])
    return np.logaddexp.reduce(y[:, None] * np.log(rates) - rates + np.log(odds / odds.sum()), axis=1)


def two_normals(first: np.ndarray, second: np.ndarray, scales: tuple[float, float], log_odds: float) -> float:
    """A mixture's log-likelihood, from each row's residuals in the two components."""
    a = -0.5 / scales[0] ** 2 * first**2 - log(scales[0])
    b = -0.5 / scales[1] ** 2 * second**2 + (log_odds - log(scales[1]))
    return np.logaddexp(a, b).sum() - len(a) * (LOG_ROOT_2PI + np.logaddexp(0, log_odds))


def regression_mixture(data: dict) -> Callable:
    """Of two components: the log odds, the scales, and each one's coefficients."""
    x, y = data["x"], data["y"]

    def loglik(log_odds, first_scale, second_scale, *coefficients):
        residuals = [y - beta[0] - x @ beta[1:] for beta in np.reshape(coefficients, (2, -1))]
        return two_normals(*residuals, (first_scale, second_scale), log_odds)

    return loglik


def weibull_mixture(x: np.ndarray) -> Callable:
    """Of two components: the log odds, and each one's shape and scale."""
    logs = np.log(x)
    total = logs.sum()

    def loglik(log_odds, shape_a, scale_a, shape_b, scale_b):
        a, b = shape_a * (logs - log(scale_a)), shape_b * (logs - log(scale_b))
        each = np.logaddexp(a - np.exp(a) + log(shape_a), b - np.exp(b) + (log(shape_b) + log_odds))
        return each.sum() - total - len(x) * np.logaddexp(0, log_odds)

    return loglik


def decay(data: dict) -> Callable:
    """A falling curve with normal noise."""
    t, y = data["t"], data["y"]

    def loglik(floor, height, rate, noise):
        residuals = y - floor - height * np.exp(-rate * t)
        return -0.5 * (residuals @ residuals) / noise**2 - len(y) * (log(noise) + LOG_ROOT_2PI)

    return loglik
