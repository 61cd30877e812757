"""The protocol between models and estimators.

An `Estimable` is what the user writes. Binding it to data gives a `Likelihood`: a pytree of pure
functions of one start's parameters, in their working form.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, weighted_sum
from jaxest.data.table import Table
from jaxest.models.space import Space
from jaxest.numerics.trees import Array, Params

LIGHT_ROW = 1024  # numbers


class Likelihood(ABC):
    space: Space
    summed: ClassVar[bool] = False  # declares the methods of `SummedLikelihood`
    linear: ClassVar[bool] = False  # declares those of `LinearLikelihood`
    latent: ClassVar[bool] = False  # declares those of `jaxest.latent.MixtureLikelihood`
    sequential: ClassVar[bool] = False  # whether rows are time steps, which reach the device as tracks of them
    has_gaps: ClassVar[bool] = False  # whether its statistics are expectations over missing cells
    has_own_steps: ClassVar[bool] = False  # whether the user has written its E and M steps
    is_opaque: ClassVar[bool] = False  # whether its kinks, limits and rounding are unknown, and must be looked for

    @abstractmethod
    def width(self, lanes: int = 1) -> int:
        """Roughly how many numbers the model holds for each row, when this many starts run together."""

    @property
    def is_small(self) -> bool:
        """Whether work on a few rows takes next to no time, beside compiling it."""
        return self.space.is_small and self.width() <= LIGHT_ROW

    @property
    def takes_lanes(self) -> bool:
        """Whether several starts may be evaluated as one batch."""
        return True

    @property
    def has_prior(self) -> bool:
        return bool(self.space.with_prior)

    @property
    def has_cliffs(self) -> bool:
        """Whether a row's density may drop to 0 at values that the parameters' constraints allow."""
        return False

    @property
    def has_one_peak(self) -> bool:
        """Whether other starts are needless, even if the objective is not concave."""
        return False

    @property
    def blur(self) -> float:
        """The rounding in covariates that are far from 0, as a share of their spread."""
        return 0.0

    def check_rows(self, columns: Any) -> None:  # noqa: B027
        """On the host: refuse rows that the model would misread, where only it can tell."""

    def kinked(self) -> np.ndarray:
        """The coordinates in which a row's log-density is known to have corners."""
        return np.zeros(self.space.size, bool)

    def hidden_odds(self) -> np.ndarray:
        """The coordinates that are coefficients of the log odds of something latent."""
        return np.zeros(self.space.size, bool)

    @abstractmethod
    def log_density(self, params: Params, row: Any) -> Array:
        """One row's log-likelihood, with all constants."""

    @abstractmethod
    def draw(self, params: Params, key: Array, row: Any) -> Array:
        """One row's response."""

    @abstractmethod
    def expected(self, params: Params, row: Any) -> Array:
        """The mean of one row's response."""

    def log_prior(self, params: Params) -> Array:
        return self.space.log_prior(params)

    def log_densities(self, params: Params, chunk: Any) -> Array:
        return jax.vmap(self.log_density, (None, 0))(params, chunk)

    def chunk_loglik(self, params: Params, chunk: Any, weights: Array) -> Array:
        return weighted_sum(self.log_densities(params, chunk), weights)

    def scores(self, theta: Array, along: Array, chunk: Any) -> Array:
        """Each row's slope along each column, as (rows, columns)."""

        def logliks(theta: Array) -> Array:
            return self.log_densities(self.space.constrain(theta), chunk)

        return jax.vmap(lambda column: jax.jvp(logliks, (theta,), (column,))[1], 1, 1)(along)

    def centred(self) -> Self:
        """The same model on its most accurate arithmetic; itself, if it is on that already."""
        return self

    def relabel(self, public: Params) -> Params:
        """The same model with its exchangeable parts in a standard order."""
        return public

    def spikes(self, public: Params, data: Dataset) -> list[int]:
        """The components that have closed in on a few of these rows."""
        return []

    def unanswered(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """The coordinates that none of these rows bears on, and whose only maximum would be a spike."""
        return np.zeros(len(theta), bool)

    def corners(self, theta: np.ndarray) -> np.ndarray:
        """If some parameter's maximum is always at one of a few corners: `theta` with it at each."""
        return np.zeros((0, len(theta)))

    def corner_gains(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """By how much the log-likelihood at each of the `corners` exceeds that at `theta`."""
        return np.zeros(0)

    def in_corner(self, public: Params) -> Params:
        """With such a parameter moved the last hair's breadth to its corner."""
        return public

    def arranged(self, data: Dataset) -> Dataset:
        """The same rows, as the kind of `Dataset` whose `to_rows` the model reads."""
        return data

    def in_row_order(self, values: Any, rows: Rows) -> Any:
        """On the host: the unpadded values of `each_row`, with one for each row of the `Dataset`."""
        return values

    def with_hidden(self, public: Params, key: Array, columns: Any, first: int = 0) -> Any:
        """The columns with a draw of whatever ties rows together, given which `draw` takes each alone."""
        return columns


class SummedLikelihood(Likelihood):
    """A model whose complete-data log-likelihood is `vdot(statistics, natural(params))` plus a constant."""

    summed = True

    @property
    @abstractmethod
    def numerical_slots(self) -> list[str]:
        """The free parameters for which `m_step` is only a rough guess, priors aside."""

    @abstractmethod
    def e_step(self, params: Params, chunk: Any, weights: Array) -> tuple[Array, Array]:
        """A chunk's log-likelihood and expected statistics, taken about `origins(params)`."""

    @abstractmethod
    def origins(self, params: Params) -> Array:
        """The points that the statistics are centred on."""

    @abstractmethod
    def natural(self, params: Params, origins: Array) -> Array:
        """The coefficients of the statistics."""

    @abstractmethod
    def m_step(self, statistics: Array, origins: Array, held: Params) -> Params:
        """The parameters that best fit the statistics, given the `held` ones."""

    def summarise(self, origins: Array, chunk: Any, weights: Array) -> tuple[Array, Array]:
        """If nothing is latent: a chunk's statistics, and the constant."""
        raise NotImplementedError

    def statistics_variance(self, params: Params, chunk: Any, weights: Array) -> Array | None:
        """The covariance of the flattened statistics given the data; None if nothing is latent."""
        return None

    def collapsed(self, params: Params) -> Array:
        """Whether a density has become a spike, as far as float64 can tell."""
        return False

    def needs_centring(self, statistics: Array, natural: Array) -> Array:
        """Whether rounding in the statistics calls for `centred()`."""
        return False


class LinearLikelihood(Likelihood):
    """A model that sees some of its parameters only through linear predictors."""

    linear = True

    @property
    @abstractmethod
    def regressed(self) -> list[str]:
        """The parameters that are coefficients, with a predictor's on their last axis."""

    @abstractmethod
    def covariates(self, name: str, row: Any) -> Array:
        """What the working coefficients multiply, for a row or a chunk."""

    @abstractmethod
    def predictors(self, params: Params, row: Any) -> Params:
        """For a row or a chunk."""

    @abstractmethod
    def log_density_given(self, params: Params, predictors: Params, row: Any) -> Array:
        """As `log_density`, without reading the coefficients."""


class Reading(ABC):
    """How a model that has been bound to one table reads others."""

    @property
    def response(self) -> str | None:
        """What to call it in a summary."""
        return None

    @property
    def levels(self) -> list[Any] | None:
        """The labels that the response's codes stand for."""
        return None

    @property
    def terms(self) -> dict[str, list[str]]:
        """The names of each regressed slot's coefficients."""
        return {}

    @property
    def axes(self) -> dict[str, list[list[Any] | None]]:
        """For some parameters, labels for the entries along each of their last axes."""
        return {}

    @abstractmethod
    def rows(self, table: Table) -> tuple[Any, np.ndarray | None]:
        """The columns, and which rows have a response (None if all do)."""

    @abstractmethod
    def named(self, columns: Any) -> dict[Hashable, np.ndarray]:
        """Those of the columns that any other model of the same rows would have too."""

    def censored(self, columns: Any) -> Array | None:
        """Which rows are known only to lie in a range, if the model says."""
        return None

    def covariates(self, table: Table) -> Any:
        """The columns, for a table that need not hold the response."""
        return self.rows(table)[0]

    def decode(self, drawn: np.ndarray) -> np.ndarray:
        """Drawn responses, as the user would write them."""
        return drawn

    @abstractmethod
    def name_drawn(self, drawn: Any) -> dict[Hashable, np.ndarray]:
        """Drawn responses, with the keys that `named` would give them."""

    @abstractmethod
    def with_drawn(self, columns: Any, drawn: dict[Hashable, np.ndarray]) -> Any:
        """The columns with other responses, which may have more leading axes."""


@dataclass(frozen=True)
class Binding:
    likelihood: Likelihood
    data: Dataset  # the rows used
    reading: Reading
    discrete: bool = False  # whether rows repeat enough to be worth merging
    start: Callable[[Dataset], Params] | None = None  # the model's own guess at the public values
    again: Callable[[Dataset], "Binding"] | None = None  # for a model whose parameter space depends on its rows

    def on(self, data: Dataset) -> "Binding":
        return self.again(data) if self.again else replace(self, data=data)


@dataclass(frozen=True)
class Request:
    """What the caller wants of a model."""

    counts: np.ndarray | None
    named: Sequence[Hashable]  # the columns that the call uses for something other than the response
    use_priors: bool
    fitting: bool  # whether to refuse data from which nothing can be estimated


class Estimable(ABC):
    init: Mapping[str, Any] = MappingProxyType({})  # starting values that the model itself declares

    @property
    @abstractmethod
    def has_prior(self) -> bool: ...

    def read(self, data: Any) -> Table:
        """The user's data, with a row for each observation."""
        return Table(data)

    @abstractmethod
    def bind(self, table: Table, request: Request) -> Binding:
        """Read and check the data."""
