"""The inverse Wishart distribution, a prior for covariance matrices."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError, whole_number
from jaxest.families.values import is_traced, short, unless_traced
from jaxest.models.constraints import Bounded
from jaxest.models.covariance import Covariance
from jaxest.models.parameters import as_numbers, checked_value
from jaxest.numerics.linalg import cholesky, invert_lower
from jaxest.numerics.precision import jit, require_x64
from jaxest.numerics.special import log_gamma_kernel
from jaxest.numerics.trees import Array


class PriorOnly:
    """A distribution that is never fitted. It is a pytree of its `arguments`, which are attributes."""

    arguments: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        def rebuild(_: None, values: Any) -> PriorOnly:
            prior = object.__new__(cls)
            vars(prior).update(zip(cls.arguments, values, strict=True))
            return prior

        jax.tree_util.register_pytree_node(cls, lambda p: ([getattr(p, name) for name in cls.arguments], None), rebuild)

    def __repr__(self) -> str:
        values = [f"{name}={short(getattr(self, name))}" for name in self.arguments]
        return f"{type(self).__name__}({', '.join(values)})"

    def _number(self, name: str, value: Any, above: float | None) -> np.ndarray:
        return checked_value(value, Bounded(low=above), f"{type(self).__name__}'s `{name}`")

    def _matrix(self, name: str, value: Any) -> np.ndarray:
        label = f"{type(self).__name__}'s `{name}`"
        if (matrix := as_numbers(value, label)).ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
            raise ModelError(f"{label} has shape {matrix.shape}, but must be a square matrix.")
        return checked_value(matrix, Covariance(matrix.shape), label)


class InverseWishart(PriorOnly):
    """A prior for a covariance matrix.

    Parameters
    ----------
    df : number
        The degrees of freedom: more than d - 1, for a matrix of d rows.
    scale : array
        A positive-definite matrix. The mode is `scale / (df + d + 1)`.

    Examples
    --------
    >>> import jaxest as jx
    >>> jx.InverseWishart(5, [[8, 0], [0, 16]]).mode.tolist()
    [[1.0, 0.0], [0.0, 2.0]]
    """

    arguments = ("df", "scale")

    def __init__(self, df: Any, scale: Any) -> None:
        self.scale = self._matrix("scale", scale)
        self.df = self._number("df", df, len(self.scale) - 1)

    def log_prob(self, x: Any) -> Array:
        """The log-density of the matrices on the last two axes; -inf unless symmetric and positive definite."""
        require_x64()
        x = numbers_ending_in(self.scale.shape, x, "`x`")
        return unless_traced(_log_prob(self.df, self.scale, x))

    def sample(self, n: int, *, seed: int) -> np.ndarray:
        """`n` independent draws, along a new first axis."""
        return draw_inverse_wishart(self.df, self.scale, n, generator(seed))

    @property
    def mean(self) -> np.ndarray:
        """Infinite on the diagonal and NaN off it, unless `df` is above d + 1."""
        return mean_of_inverse_wishart(self.df, self.scale)

    @property
    def mode(self) -> np.ndarray:
        return self.scale / (self.df + len(self.scale) + 1)

    def span(self) -> tuple[Array, Array]:
        return -np.inf, np.inf

    def corner(self) -> None:
        return None

    def check_as_prior(self, name: str, shape: tuple[int, ...]) -> None:
        if shape[-2:] != self.scale.shape:
            raise ModelError(
                f"The prior on `{name}` describes matrices of shape {self.scale.shape}, but `{name}` has shape {shape}."
            )

    def log_prior(self, value: Array) -> Array:
        return jnp.sum(log_inverse_wishart(self.df, self.scale, inverse_root(value)))


def inverse_root(cov: Array) -> Array:
    return invert_lower(cholesky(cov))


def log_inverse_wishart(df: Array, scale: Array, inverse: Array) -> Array:
    """The log-density at a matrix, from its `inverse_root`.

    Bartlett's factor has chi variables on its diagonal and normal ones below. In their densities
    nothing of the size of `df` cancels.
    """
    d = scale.shape[-1]
    bartlett, lost = inverse @ cholesky(scale), np.arange(d) / 2
    gammas, shapes = jnp.diagonal(bartlett, axis1=-2, axis2=-1) ** 2 / 2, df / 2 - lost
    own = log_gamma_kernel(shapes, gammas, jnp.log(gammas))
    jacobian = lost * jnp.log(gammas / np.pi) + (d + 1) * jnp.log(jnp.diagonal(inverse, axis1=-2, axis2=-1))
    return jnp.sum(own + jacobian, axis=-1) - 0.5 * jnp.sum(jnp.tril(bartlett, -1) ** 2, axis=(-2, -1))


def if_covariance(x: Array, log_density: Array) -> Array:
    """`log_density`, or -inf where `x` is no covariance matrix. What is missing stays NaN."""
    sds = jnp.sqrt(jnp.diagonal(x, axis1=-2, axis2=-1))
    is_symmetric = jnp.all(jnp.abs(x - x.mT) <= 1e-8 * sds[..., None] * sds[..., None, :], axis=(-2, -1))
    is_definite = jnp.all(jnp.diagonal(cholesky(x), axis1=-2, axis2=-1) > 0, axis=-1)
    outside = jnp.where(jnp.isnan(x).any(axis=(-2, -1)), jnp.nan, -jnp.inf)
    return jnp.where(is_symmetric & is_definite, log_density, outside)


def draw_inverse_wishart(df: np.ndarray, scale: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    from scipy import stats

    n = whole_number(n, "`n`", 0)
    return np.reshape(stats.invwishart.rvs(float(df), scale, max(n, 1), rng), (-1, *scale.shape))[:n]


def mean_of_inverse_wishart(df: np.ndarray, scale: np.ndarray) -> np.ndarray:
    d = len(scale)
    return scale / (df - d - 1) if df > d + 1 else np.where(np.eye(d), np.inf, np.nan)


def generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole_number(seed, "`seed`", 0))


def numbers_ending_in(shape: tuple[int, ...], x: Any, label: str) -> Array:
    x = x if is_traced(x) else as_numbers(x, label)
    if x.shape[max(x.ndim - len(shape), 0) :] != shape:
        raise ModelError(f"{label} has shape {x.shape}, but its last axes must have shape {shape}.")
    return x


@jit
def _log_prob(df: Array, scale: Array, x: Array) -> Array:
    return if_covariance(x, log_inverse_wishart(df, scale, inverse_root(x)))
