"""The posterior's log-density in `theta`, in the form that is quickest to evaluate many times."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from jaxest.bayes.peaks import Peaks
from jaxest.estimation.direct_starts import each_listed
from jaxest.estimation.objective import Objective, SummedObjective
from jaxest.estimation.summarised import SummarisedObjective
from jaxest.families.likelihood import SummedFamilyLikelihood
from jaxest.families.linear_normal import LinearNormal
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, power_of_two, pytree, static

WORTH_SUMMARISING = 256  # rows
WELL_CONDITIONED = 1e5  # sums of products square a regression's condition number
LANES, BLOCKS = 32, 32  # points in one batch, and batches in one call


class _AboutThePeak(LinearNormal):
    """Its statistics are about the likelihood's `center`."""

    origin_slot = None  # type: ignore[assignment]


def on_statistics(peaks: Peaks) -> Objective:
    """The objective, reading sufficient statistics in place of rows if it has them and they keep its digits."""
    objective, model = peaks.objective, peaks.objective.likelihood
    if objective.n_rows < WORTH_SUMMARISING or isinstance(objective, SummarisedObjective):
        return objective
    if LinearNormal.suits(model) and peaks.root is not None and np.linalg.cond(peaks.root) < WELL_CONDITIONED:
        center = np.asarray(_working(model.space, peaks.thetas[0])["loc"])
        if objective.n_rows > len(center):
            model = SummedFamilyLikelihood(model.space, _AboutThePeak.of(model, center), center)
    if not model.summed or model.latent or model.has_gaps:
        return objective
    summarised = SummarisedObjective.of(replace(objective, likelihood=model).as_kind(SummedObjective))
    return summarised if isinstance(summarised, SummarisedObjective) else objective


def log_densities(objective: Objective, thetas: np.ndarray) -> np.ndarray:
    """At many points. A point at which the model has no value has no density."""
    objective = objective.for_lanes(LANES)
    per_call = min(BLOCKS, power_of_two(len(thetas) / objective.lanes)), objective.lanes
    calls = np.resize(thetas, (-(-len(thetas) // np.prod(per_call)), *per_call, thetas.shape[1]))
    values = np.concatenate([objective.evaluate(_of_blocks, blocks).ravel() for blocks in calls])
    return np.nan_to_num(values[: len(thetas)], nan=-np.inf, posinf=-np.inf, neginf=-np.inf)


_working = jit(lambda space, theta: space.constrain(theta))


@jit
def _of_blocks(objective: Objective, blocks: Array) -> Array:
    return jax.lax.map(jax.vmap(objective.value), blocks)


@pytree
class Target:
    """A function of the continuous coordinates alone. Those that pick from a list are summed out."""

    objective: Objective
    hypotheses: Array | None  # a `theta` for each combination of listed values
    continuous: tuple[int, ...] = static()

    @classmethod
    def of(cls, objective: Objective) -> "Target":
        n_listed = objective.space.n_listed()
        hypotheses = each_listed(np.zeros(len(n_listed)), n_listed) if n_listed.any() else None
        return cls(objective, hypotheses, tuple(np.flatnonzero(n_listed == 0).tolist()))

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        if self.hypotheses is None:
            return self.objective.value_and_gradient(x)
        own = np.array(self.continuous)
        values, gradients = jax.lax.map(self.objective.value_and_gradient, self.hypotheses.at[:, own].set(x))
        shares = jax.nn.softmax(values)
        return logsumexp(values), shares @ jnp.where(shares[:, None] > 0, gradients[:, own], 0.0)

    def completed(self, xs: np.ndarray, rng: np.random.Generator) -> Any:
        """Whole `theta`s, with listed values drawn given each point."""
        if self.hypotheses is None:
            return xs
        thetas, best = np.empty((len(xs), self.hypotheses.shape[1])), np.full(len(xs), -np.inf)
        for hypothesis in self.hypotheses:
            trial = np.tile(hypothesis, (len(xs), 1))
            trial[:, self.continuous] = xs
            scores = log_densities(self.objective, trial) + rng.gumbel(size=len(xs))
            thetas[scores >= best], best = trial[scores >= best], np.maximum(scores, best)
        return thetas
