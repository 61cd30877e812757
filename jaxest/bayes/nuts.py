"""Chains of numpyro's NUTS kernel as one batch, in whitened coordinates, a round of iterations at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.bayes.target import Target
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, select

ROUND = 50  # the most iterations in one call
DEEPEST = 10  # doublings of a trajectory
UNKNOWN = 1e300  # the potential of a chain that has not been evaluated


class Metric(NamedTuple):
    """`x = center + root @ z`. A diagonal root is a vector."""

    center: Array
    root: Array

    def spread(self, z: Array) -> Array:
        return z * self.root if self.root.ndim == 1 else z @ self.root.T

    def position(self, z: Array) -> Array:
        return self.center + self.spread(z)

    def slope(self, gradient: Array) -> Array:
        return gradient * self.root if self.root.ndim == 1 else gradient @ self.root


class Chain(NamedTuple):
    z: Array
    potential: Array
    gradient: Array  # of the potential
    step: Array
    tuner: Any  # the state of dual averaging
    key: Array


class Iteration(NamedTuple):
    z: Array
    gradient: Array
    potential: Array
    energy: Array
    acceptance: Array
    n_steps: Array
    diverging: Array


def new_tuner(steps: np.ndarray) -> Any:
    zeros = np.zeros(len(steps))
    return zeros, zeros, zeros, zeros.astype(int), np.log(2 * steps)


def averaged_steps(chains: Chain) -> np.ndarray:
    return off_resonance(np.exp(chains.tuner[1]))


def off_resonance(steps: np.ndarray) -> np.ndarray:
    """A little shorter, where one doubling would take a trajectory from under half a turn to over a whole one.

    On a standard normal no U-turn is then seen, and it goes round hundreds of times.
    """
    angles = 2 * np.arcsin(np.minimum(steps / 2, 1))
    for leaps in (7, 15, 31):
        least = 0.94 * 2 * np.pi / leaps
        steps = np.where((least < angles) & (angles < np.pi / (leaps // 2)), 2 * np.sin(least / 2), steps)
    return steps


@jit
def advance(
    target: Target, metric: Metric, chains: Chain, first: Array, count: Array, acceptance: Array
) -> tuple[Chain, Iteration]:
    """`count` iterations, numbered from `first`. Steps are tuned to a mean `acceptance`, unless that is 0.

    Iteration 0 takes one step of length 0. That evaluates a chain whose potential is `UNKNOWN`, and saves
    compiling the model a second time.
    """
    from numpyro.infer.hmc import hmc
    from numpyro.infer.hmc_util import dual_averaging
    from numpyro.infer.util import ParamInfo

    @jax.custom_vjp
    def potential(z: Array) -> Array:
        return with_gradient(z)[0]

    def with_gradient(z: Array) -> tuple[Array, Array]:
        value, gradient = target.value_and_gradient(metric.position(z))
        return jnp.where(jnp.isfinite(value) & jnp.isfinite(gradient).all(), -value, jnp.inf), -metric.slope(gradient)

    potential.defvjp(with_gradient, lambda gradient, change: (change * gradient,))

    def iterate(i: Array, chain: Chain) -> tuple[Chain, Iteration]:
        begin, transition = hmc(potential, algo="NUTS")
        state = begin(
            ParamInfo(chain.z, chain.potential, chain.gradient),
            num_warmup=1,
            step_size=jnp.where(i == 0, 0.0, chain.step),
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=(1, DEEPEST),
            rng_key=chain.key,
        )
        state = transition(state._replace(i=i, rng_key=jax.random.fold_in(chain.key, i)))
        tuner = dual_averaging()[1](acceptance - state.accept_prob, chain.tuner)
        step, tuner = select(acceptance > 0, (jnp.exp(tuner[0]), tuner), (chain.step, chain.tuner))
        seen = state.z, state.z_grad, state.potential_energy, state.energy, state.accept_prob
        moved = Chain(state.z, state.potential_energy, state.z_grad, step, tuner, chain.key)
        return moved, Iteration(*seen, state.num_steps, state.diverging)

    def of_all(j: Array, so_far: tuple[Chain, Iteration]) -> tuple[Chain, Iteration]:
        def of_one(chain: Chain) -> tuple[Chain, Iteration]:
            return iterate(first + j, chain)

        is_batched = target.objective.likelihood.takes_lanes
        chains, latest = jax.vmap(of_one)(so_far[0]) if is_batched else jax.lax.map(of_one, so_far[0])
        return chains, jax.tree.map(lambda record, own: record.at[j].set(own), so_far[1], latest)

    vector, number = jnp.zeros((ROUND, *chains.z.shape)), jnp.zeros((ROUND, len(chains.z)))
    blank = Iteration(vector, vector, number, number, number, number.astype(int), number.astype(bool))
    return jax.lax.fori_loop(0, count, of_all, (chains, blank))
