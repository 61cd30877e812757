"""A likelihood and its rows, as the functions of `theta` that solvers call."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.rows import Rows, each_row, in_blocks, in_threads, is_real, row_at, total, unpadded, weighted_sum
from jaxest.data.sizes import most_lanes
from jaxest.estimation.expected import Expected
from jaxest.models.likelihood import Likelihood, SummedLikelihood
from jaxest.models.space import Space
from jaxest.numerics.linalg import symmetric
from jaxest.numerics.narrowing import EPS32
from jaxest.numerics.precision import EPS, host_jit
from jaxest.numerics.special import RULED_OUT
from jaxest.numerics.trees import Array, Params, concatenate, pytree, static, take, to_host
from jaxest.solvers.em import EmStep
from jaxest.solvers.lane import rounding

# Data with gaps start from EM, which is run until a step gains less than this.
STARTING_GAIN, STARTING_STEPS = 0.01, 200
MOST_OBJECTING = 2**16
NARROW_MARGIN = 100  # float32 gives way where a log-density's terms are this much smaller than float64 allows

Kind = TypeVar("Kind", bound="Objective")


@pytree
class Objective:
    """The log-likelihood plus any log prior, differentiated by JAX inside each chunk."""

    likelihood: Likelihood
    rows: Rows
    n_obs: Array
    lanes: int = static(default=1)
    # Forward mode is slower, but is immune to NaN in the branch that a `where` does not take.
    forward: bool = static(default=False)
    is_light: bool = static(default=False)  # whether to keep a gradient's work in one core's cache

    @property
    def space(self) -> Space:
        return self.likelihood.space

    @property
    def n_rows(self) -> int:
        return int(cast(int, self.rows.used))

    @property
    def is_small(self) -> bool:
        return self.rows.is_small and self.likelihood.is_small

    @property
    def logarithmic(self) -> np.ndarray:
        return self.space.logarithmic()

    @property
    def is_careful(self) -> bool:
        return self.forward

    @property
    def hessian_cost(self) -> float:
        """In multiplications, roughly."""
        return self.n_rows * self.space.size * max(self.space.size, self.likelihood.width()) + self.space.size**3

    @property
    def has_prior(self) -> bool:
        return self.likelihood.has_prior

    def careful(self) -> "Objective":
        return replace(self, forward=True)

    def resolving(self) -> "Objective":
        """The same function, with derivatives that are taken directly along the basis."""
        return self

    def as_kind(self, kind: type[Kind], **more: Any) -> Kind:
        """The same likelihood and rows, as another kind of objective."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(Objective)}, **more)

    def for_lanes(self, lanes: int) -> "Objective":
        lanes = lanes if self.likelihood.takes_lanes else 1
        lanes = most_lanes(self.rows.place, self._lanes_width, lanes)
        return self if lanes == self.lanes else replace(self, lanes=lanes)

    def narrowed(self) -> "Objective":
        """With float32 arithmetic on the rows."""
        return replace(self, rows=self.rows._replace(place=replace(self.rows.place, is_narrow=True)))

    def evaluate(self, function: Callable[..., Any], *args: Array) -> Any:
        """On the host, a compiled `function(self, *args)` that is a sum over the rows plus a constant."""
        if not self.likelihood.takes_lanes:
            return to_host(function(self, *args))
        return in_threads(lambda rows: function(replace(self, rows=rows), *args), self.rows)

    def log_prior(self, theta: Array) -> Array:
        return self.likelihood.log_prior(self.space.constrain(theta))

    def value(self, theta: Array) -> Array:
        return self._sum(lambda f: f(theta), 1)

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return self._sum(lambda f: self._value_and_gradient(f, theta), len(theta) if self.forward else 1)

    def derivatives(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        """The value, and the gradient and minus the Hessian along the columns of `basis`."""

        def of_chunk(f: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
            return derivatives_along(partial(self._value_and_gradient, f), theta, basis)

        value, gradient, curvatures = self._sum(of_chunk, len(theta) ** (1 + self.forward))
        return value, gradient @ basis, symmetric(-curvatures @ basis)

    def score_products(self, theta: Array) -> tuple[Array, Array]:
        """Over the rows: the sum of the log-likelihood's magnitudes, and of its gradient's outer products."""

        def of_chunk(chunk: Any, weights: Array) -> tuple[Array, Array]:
            scores = self.likelihood.scores(theta, jnp.eye(len(theta)), chunk)
            logliks = self.likelihood.log_densities(self.space.constrain(theta), chunk)
            return weighted_sum(jnp.abs(logliks), weights), (scores.T * weights) @ scores

        magnitude, products = total(of_chunk, self.rows, self.likelihood.width(len(theta)))
        return magnitude + jnp.abs(self.log_prior(theta)), products

    def prior_information(self, theta: np.ndarray) -> Array:
        """On the host."""
        return np.asarray(_prior_information(self.likelihood, theta)) if self.has_prior else 0.0

    def possible_rows(self, theta: Array) -> Array:
        """Whether each row and the prior have any density, with padding at the end."""
        logliks = each_row(partial(self.likelihood.log_densities, self.space.constrain(theta)), self.rows, 1)
        return jnp.isfinite(logliks + self.log_prior(theta))

    def objecting_rows(self, theta: np.ndarray) -> np.ndarray:
        """On the host: the positions of the rows that have no density, or of some that are spread among them."""
        found, step = np.zeros(0, int), 1
        for start, block in in_blocks(self.rows):
            is_possible = unpadded(_possible_rows(replace(self, rows=block), theta), block)
            found = np.r_[found, start + np.flatnonzero(~is_possible & is_real(block))[::step]]
            if self.rows.feed and len(found) > MOST_OBJECTING:
                found, step = found[::2], 2 * step
        return found

    def is_possible(self, theta: Array, index: Array) -> Array:
        row = row_at(self.rows, index)
        return jnp.isfinite(self.likelihood.log_density(self.space.constrain(theta), row) + self.log_prior(theta))

    def _lanes_width(self, lanes: int) -> int:
        """With the solvers' own memory, as if it were spread over a few thousand rows."""
        return self.likelihood.width(lanes) + lanes * self.space.size // 64

    def _value_and_gradient(self, f: Callable[[Array], Array], theta: Array) -> tuple[Array, Array]:
        if self.forward:
            return jax.vmap(lambda v: jax.jvp(f, (theta,), (v,)), out_axes=(None, 0))(jnp.eye(len(theta)))
        return jax.value_and_grad(f)(theta)

    def _sum(self, evaluate: Callable[[Callable[[Array], Array]], Any], tangents: int) -> Any:
        """`evaluate(f)` for f each chunk's log-likelihood and for f the log prior, added up."""

        def of_chunk(chunk: Any, weights: Array) -> Any:
            return evaluate(lambda theta: self.likelihood.chunk_loglik(self.space.constrain(theta), chunk, weights))

        sums = total(of_chunk, self.rows, self.likelihood.width(self.lanes * tangents), light=self.is_light)
        return jax.tree.map(jnp.add, sums, evaluate(self.log_prior))


@pytree
class SummedObjective(Objective):
    """For a model that is linear in its statistics: one pass sums them, and the rest needs no data."""

    likelihood: SummedLikelihood

    @property
    def is_careful(self) -> bool:
        return self.likelihood.centred() is self.likelihood

    @property
    def hessian_cost(self) -> float:
        return super().hessian_cost if self.likelihood.latent else self.space.size**3

    def careful(self) -> "SummedObjective":
        return replace(self, likelihood=self.likelihood.centred())

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return Objective.value_and_gradient(self.careful(), theta)

    def closed_form(self) -> Array:
        """The maximum if nothing is latent and there are no priors, or else a start."""
        model, zeros = self.likelihood, jnp.zeros(self.space.size)

        def step(theta: Array) -> tuple[Array, Array]:
            params = self.space.constrain(theta)
            loglik, statistics = total(partial(model.e_step, params), self.rows, model.width())
            return loglik, self.space.start_from(model.m_step(statistics, model.origins(params), {}))

        if not model.has_gaps:
            return step(zeros)[1]

        # Newton creeps where columns are nearly collinear, and a step of EM costs far less than one of its.
        def go_on(state: tuple[Array, ...]) -> tuple[Array, ...]:
            count, _, before, _, theta = state
            loglik, after = step(theta)
            return count + 1, loglik - before, loglik, theta, after

        _, gain, _, theta, _ = jax.lax.while_loop(
            lambda state: (state[0] < STARTING_STEPS) & (state[1] > STARTING_GAIN),
            go_on,
            (0, np.inf, -np.inf, zeros, zeros),
        )
        return jnp.where(jnp.isnan(gain) | model.collapsed(self.space.constrain(theta)), zeros, theta)

    def em_step(self, theta: Array) -> EmStep:
        model, params = self.likelihood, self.space.constrain(theta)
        loglik, statistics = total(
            partial(model.e_step, params), self.rows, model.width(self.lanes), light=self.lanes == 1
        )
        expected = Expected(model, statistics, model.origins(params))
        gradient, natural = jax.grad(expected.value_and_natural, has_aux=True)(theta)
        value = finite_or_impossible(loglik) + model.log_prior(params)
        eps, magnified = (EPS32, NARROW_MARGIN * natural) if self.rows.place.is_narrow else (EPS, natural)
        noise = rounding(value) + 4 * eps * jnp.sum(jnp.abs(statistics * natural))
        flags = map(jnp.asarray, (model.collapsed(params), model.needs_centring(statistics, magnified)))
        return EmStep(value, gradient, expected.maximise(theta) - theta, noise, *flags)

    def derivatives(self, theta: Array, basis: Array) -> tuple[Array, Array, Array]:
        value, gradient, complete, missing = self.informations(theta, basis)
        return value, gradient, complete - missing

    def informations(self, theta: Array, basis: Array) -> tuple[Array, Array, Array, Array]:
        """The value and gradient, and Louis's complete and missing information, whose difference is observed."""
        model, params = self.likelihood.centred(), self.space.constrain(theta)

        def of_chunk(chunk: Any, weights: Array) -> Any:
            return *model.e_step(params, chunk, weights), model.statistics_variance(params, chunk, weights)

        width = model.width(self.lanes) + self.lanes * len(theta) * (model.latent or model.has_gaps)
        loglik, statistics, variance = total(of_chunk, self.rows, width)
        expected = Expected(model, statistics, model.origins(params))
        gradient, complete, jacobian = expected.curvature(theta, basis)
        if model.has_gaps:  # its variance is of statistics of its own

            def natural(theta: Array) -> Array:
                return cast(Any, model).natural_of_variance(self.space.constrain(theta), params).ravel()

            jacobian = jax.vmap(lambda column: jax.jvp(natural, (theta,), (column,))[1], 1)(basis)
        missing = jnp.zeros_like(complete) if variance is None else symmetric(jacobian @ variance @ jacobian.T)
        return finite_or_impossible(loglik) + model.log_prior(params), gradient, complete, missing


def derivatives_along(
    value_and_gradient: Callable[[Array], Any], theta: Array, basis: Array
) -> tuple[Array, Array, Array]:
    """The value, the gradient, and the gradient's change along each column of `basis`."""

    def along(column: Array) -> tuple[Array, Array, Array]:
        (value, gradient), (_, curvature) = jax.jvp(value_and_gradient, (theta,), (column,))
        return value, gradient, curvature

    return jax.vmap(along, 1, (None, None, 0))(basis)


def row_logliks(likelihood: Likelihood, public: Params, rows: Rows) -> np.ndarray:
    return likelihood.in_row_order(unpadded(_row_logliks(likelihood, public, rows), rows), rows)


def worst_rows(likelihood: Likelihood, public: Params, rows: Rows, count: int) -> np.ndarray:
    """The positions of the `count` rows with the lowest log-likelihoods."""
    if rows.feed is None:
        return _lowest(row_logliks(likelihood, public, rows), count)

    def among(blocks: Iterator[tuple[int, Rows]]) -> tuple[np.ndarray, np.ndarray]:
        positions, lowest = np.zeros(0, int), np.zeros(0)
        for start, block in blocks:
            logliks, index = row_logliks(likelihood, public, block), np.flatnonzero(is_real(block))
            positions, lowest = np.r_[positions, start + index], np.r_[lowest, logliks[index]]
            positions, lowest = take((positions, lowest), _lowest(lowest, count))
        return positions, lowest

    positions, lowest = concatenate(rows.feed.by_process(among, rows))
    return positions[_lowest(lowest, count)]


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    if len(values) <= count:
        return np.arange(len(values))
    low = np.flatnonzero(~(values > np.partition(values, count)[count]))  # several times as fast as `argpartition`
    return low[np.argpartition(values[low], count)[:count]]


@host_jit
def _possible_rows(objective: Objective, theta: Array) -> Array:
    return objective.possible_rows(theta)


@host_jit
def _prior_information(likelihood: Likelihood, theta: Array) -> Array:
    return -jax.hessian(lambda theta: likelihood.log_prior(likelihood.space.constrain(theta)))(theta)


@host_jit
def _row_logliks(likelihood: Likelihood, public: Params, rows: Rows) -> Array:
    params = likelihood.space.from_public(public)
    return finite_or_impossible(each_row(partial(likelihood.log_densities, params), rows, likelihood.width()))


def finite_or_impossible(loglik: Array) -> Array:
    return jnp.where(loglik < RULED_OUT, -jnp.inf, loglik)
