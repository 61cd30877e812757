"""The conjugate priors on a normal's mean and spread together."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.families.inverse_wishart import (
    PriorOnly,
    draw_inverse_wishart,
    generator,
    if_covariance,
    inverse_root,
    log_inverse_wishart,
    mean_of_inverse_wishart,
    numbers_ending_in,
)
from jaxest.families.values import unless_traced
from jaxest.models.constraints import Bounded
from jaxest.models.parameters import checked_value
from jaxest.numerics.precision import jit, require_x64
from jaxest.numerics.special import LOG_ROOT_TWO_PI
from jaxest.numerics.trees import Array, Params


class NormalAndSpread(PriorOnly, ABC):
    """The covariance is inverse Wishart and, given it, the mean is normal with `1 / count` of that covariance.

    A scalar is worked with as a vector of length 1.
    """

    slots: tuple[str, ...]
    spread: ClassVar[str]  # what a value calls its variance or covariance
    loc: np.ndarray
    count: np.ndarray

    @abstractmethod
    def wishart(self) -> tuple[Array, Array]:
        """The covariance's `df` and `scale`."""

    def log_prob(self, x: Mapping[str, Any]) -> Array:
        """The log-density at a dict like `mode`, whose values may have leading axes."""
        require_x64()
        if not (isinstance(x, Mapping) and set(x) == {"loc", self.spread}):
            raise ModelError(f"`x` must be a dict of 'loc' and {self.spread!r}, but is {x!r}.")
        loc = numbers_ending_in(self.loc.shape, x["loc"], "`loc`")
        spread = numbers_ending_in(self.loc.shape * 2, x[self.spread], f"`{self.spread}`")
        return unless_traced(_log_prob(self, *self._as_vectors(loc, spread)))

    def sample(self, n: int, *, seed: int) -> Params:
        """`n` independent draws, as a dict like `mode` with a new first axis."""
        rng = generator(seed)
        cov = draw_inverse_wishart(*self.wishart(), n, rng)
        offsets = np.linalg.cholesky(cov / self.count) @ rng.normal(size=(*cov.shape[:2], 1))
        return self._value(self.loc + offsets[..., 0], cov)

    @property
    def mean(self) -> Params:
        """NaN or infinite where the tails are too heavy for one."""
        df, scale = self.wishart()
        loc = np.where(df > len(scale), self.loc.ravel(), np.nan)
        return self._value(loc, mean_of_inverse_wishart(df, scale))

    @property
    def mode(self) -> Params:
        df, scale = self.wishart()
        return self._value(self.loc.flatten(), scale / (df + len(scale) + 2))

    def check_shapes(self, shapes: dict[str, tuple[int, ...]]) -> None:
        loc, spread = (shapes[slot] for slot in self.slots)
        if self.loc.ndim and loc[-1:] != self.loc.shape:
            raise ModelError(f"`prior=` describes {self.loc.size} columns, but the response has {loc[-1]}.")
        if len(loc) - self.loc.ndim < len(spread) - 2 * self.loc.ndim:
            raise ModelError(
                f"{type(self).__name__} makes `loc` depend on one `{self.slots[1]}`, so `loc` cannot be shared alone. "
                "Give each slot a prior of its own."
            )

    def log_parts(self, loc: Array, cov: Array) -> tuple[Array, Array]:
        """The log-density of `cov`, and that of `loc` given it."""
        inverse = inverse_root(cov)
        z = jnp.einsum("...ij,...j->...i", inverse, loc - self.loc)
        log_precisions = jnp.log(jnp.diagonal(inverse, axis1=-2, axis2=-1)) + 0.5 * jnp.log(self.count)
        given = jnp.sum(log_precisions - 0.5 * self.count * z**2 - LOG_ROOT_TWO_PI, axis=-1)
        return log_inverse_wishart(*self.wishart(), inverse), given

    def log_joint(self, public: Params) -> Array:
        # Summed apart, so that a covariance which components share is counted once.
        spread = public["cov"] if self.loc.ndim else public["scale"] ** 2
        return sum(map(jnp.sum, self.log_parts(*self._as_vectors(public["loc"], spread))))

    def _as_vectors(self, loc: Array, spread: Array) -> tuple[Array, Array]:
        return (loc, spread) if self.loc.ndim else (loc[..., None], spread[..., None, None])

    def _value(self, loc: np.ndarray, cov: np.ndarray) -> Params:
        if self.loc.ndim:
            return {"loc": loc, self.spread: cov}
        return {"loc": loc[..., 0][()], self.spread: cov[..., 0, 0][()]}


class NormalInverseGamma(NormalAndSpread):
    """The conjugate prior of a `Normal`, given as its `prior=`.

    It is a density of the mean and the variance, so `fit_map` finds the mode in those and reports the
    variance's root as `scale`. Its own values are dicts of "loc" and "variance". If the normal's `loc` is
    regressed, each coefficient has the mean's prior.

    Parameters
    ----------
    loc : number
        The centre of the mean.
    count : number
        How many rows that centre is worth: the mean has variance `variance / count`.
    shape, scale : number
        Those of the variance's inverse gamma distribution.

    Examples
    --------
    >>> import jaxest as jx
    >>> model = jx.Normal(prior=jx.NormalInverseGamma(loc=0, count=1, shape=2.5, scale=8))
    >>> print(model.joint_prior.mode["variance"])
    2.0
    """

    arguments = ("loc", "count", "shape", "scale")
    slots = ("loc", "scale")
    spread = "variance"

    def __init__(self, loc: Any, count: Any, shape: Any, scale: Any) -> None:
        self.loc, self.count = self._number("loc", loc, None), self._number("count", count, 0)
        self.shape, self.scale = self._number("shape", shape, 0), self._number("scale", scale, 0)

    def wishart(self) -> tuple[Array, Array]:
        return 2 * self.shape, 2 * self.scale[None, None]


class NormalInverseWishart(NormalAndSpread):
    """The conjugate prior of a `MultivariateNormal`, given as its `prior=`.

    Its own values are dicts of "loc" and "cov".

    Parameters
    ----------
    loc : number or array
        The centre of the mean.
    count : number
        How many rows that centre is worth: the mean has covariance `cov / count`.
    df, scale : number and array
        Those of the covariance's `InverseWishart`.

    Examples
    --------
    >>> import jaxest as jx
    >>> prior = jx.NormalInverseWishart(loc=[0, 0], count=1, df=4, scale=[[8, 0], [0, 16]])
    >>> model = jx.MultivariateNormal(prior=prior)
    >>> prior.mode["cov"].tolist()
    [[1.0, 0.0], [0.0, 2.0]]
    """

    arguments = ("loc", "count", "df", "scale")
    slots = ("loc", "cov")
    spread = "cov"

    def __init__(self, loc: Any, count: Any, df: Any, scale: Any) -> None:
        self.scale = self._matrix("scale", scale)
        self.loc = checked_value(loc, Bounded((len(self.scale),)), "NormalInverseWishart's `loc`")
        self.count, self.df = self._number("count", count, 0), self._number("df", df, len(self.scale) - 1)

    def wishart(self) -> tuple[Array, Array]:
        return self.df, self.scale


@jit
def _log_prob(prior: NormalAndSpread, loc: Array, cov: Array) -> Array:
    return if_covariance(cov, jnp.add(*prior.log_parts(loc, cov)))
