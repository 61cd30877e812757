"""The result of `fit_posterior`."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxest.bayes.batches import Batch
from jaxest.bayes.belief import Belief
from jaxest.bayes.inference import Inquiry
from jaxest.bayes.predictive import draw_each
from jaxest.bayes.summary import summarise
from jaxest.bayes.to_arviz import as_tree
from jaxest.data.dataset import Dataset, as_count
from jaxest.data.table import Table
from jaxest.errors import DataError, FitWarning, outside_the_package, whole_number
from jaxest.estimation.fit import frozen, normal_quantile
from jaxest.estimation.named import Named
from jaxest.estimation.observations import Observations
from jaxest.estimation.problem import Problem
from jaxest.estimation.scalars import Scalars
from jaxest.models.likelihood import Estimable, Likelihood, Reading
from jaxest.numerics.precision import require_x64
from jaxest.numerics.trees import Params
from jaxest.results import Report

if TYPE_CHECKING:
    import os

    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Named):
    """The distribution of a model's parameters given the data, and the checks on it.

    Dicts are shaped like `Fit.params`, fixed slots included.

    Attributes
    ----------
    method : str
        "exact", "grid", "laplace" or "nuts".
    n_obs : int
        The total count of rows used.

    Examples
    --------
    >>> import jaxest as jx
    >>> posterior = jx.fit_posterior(jx.Poisson(rate=jx.Gamma(2, 1)), [0, 1, 0])
    >>> print(posterior.mean["rate"], posterior.mode["rate"], posterior.update([5]).mean["rate"])
    0.75 0.5 1.6
    """

    model: Estimable
    method: str
    n_obs: float
    _belief: Belief = field()
    _inquiry: Inquiry = field()
    _batch: Batch = field()
    _likelihood: Likelihood = field()
    _reading: Reading = field()

    @classmethod
    def of(cls, inquiry: Inquiry, batch: Batch) -> "Posterior":
        problem = inquiry.pose(*batch.together())
        with problem.binding.data.plain_errors():
            (method, belief), binding = inquiry.answer(problem), problem.binding
        if belief.checks.status != "ok":
            text = f"{belief.checks.status}: {belief.checks.message}"
            warnings.warn(text, FitWarning, stacklevel=outside_the_package())
        n_obs = as_count(binding.data.n_obs)
        return cls(inquiry.model, method, n_obs, belief, inquiry, batch, binding.likelihood, binding.reading)

    @property
    def status(self) -> str:
        """Either "ok", "not_converged" for chains that fail a check, or "unreliable" for a grid or a normal."""
        return self._belief.checks.status

    @property
    def converged(self) -> bool:
        return self.status == "ok"

    @property
    def message(self) -> str:
        """What the status rests on, and what to do."""
        return self._belief.checks.message

    @property
    def flagged(self) -> list[str]:
        """The scalars whose chains disagree or are too short."""
        return list(self._belief.checks.flagged)

    @property
    def exact(self) -> Any:
        """For an exact posterior, the distribution itself, or a dict of its marginals; else None."""
        return self._belief.exact

    @property
    def log_evidence(self) -> float | None:
        """The log of the data's probability under the model and its priors. None with a flat prior, and for NUTS."""
        return self._belief.log_evidence

    @cached_property
    def draws(self) -> Params:
        """Each parameter's draws, as (chain, draw, ...). Only NUTS's depend on each other."""
        shape, space = self._inquiry.plan[:2], self._likelihood.space
        drawn = self._belief.chains(shape[0] * shape[1], np.random.default_rng(self._inquiry.options.seed))
        free = {name: values.reshape(*shape, *values.shape[1:]) for name, values in drawn.items()}
        every = free | space.fixed
        return {name: np.broadcast_to(every[name], (*shape, *space.constraints[name].shape)) for name in space.names}

    @cached_property
    def mean(self) -> Params:
        """Each parameter's posterior mean."""
        return self._with_fixed(self._moments[0])

    @cached_property
    def sd(self) -> Params:
        """Each parameter's posterior standard deviation."""
        return self._with_fixed(self._moments[1], as_zero=True)

    @cached_property
    def mode(self) -> Params:
        """The mode in the parameters as declared, which is `fit_map`'s."""
        if (mode := self._belief.mode) is not None:
            return self._with_fixed(mode)
        require_x64()
        if not (fit := self._problem.solve()).converged:
            warnings.warn(f"The mode is {fit.status}: {fit.message}", FitWarning, stacklevel=3)
        return fit.params

    @property
    def rhat(self) -> Params | None:
        """For NUTS, the rank-normalised split R-hat."""
        return self._by_scalar("rhat")

    @property
    def ess(self) -> Params | None:
        """For NUTS, the bulk effective sample size."""
        return self._by_scalar("ess")

    @property
    def divergences(self) -> int:
        """How many of NUTS's trajectories diverged."""
        return int(np.sum(self._belief.checks.by_draw.get("diverging", 0)))

    @property
    def efficiency(self) -> float | None:
        """For Laplace's approximation: its draws' effective share when they are weighted to the true posterior."""
        return self._belief.checks.efficiency

    def interval(self, level: float = 0.95) -> Params:
        """Equal-tailed credible intervals, with (low, high) on a new last axis."""
        normal_quantile(level)
        low, high = (self._with_fixed(self._belief.quantile((1 + side * level) / 2)) for side in (-1, 1))
        return {name: np.stack([low[name], high[name]], -1) for name in low}

    def table(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each estimated scalar: `mean`, `sd`, the interval's `low` and `high`, and NUTS's diagnostics."""
        import pandas as pd

        ends = self.interval(level)
        low, high = ({name: both[..., side] for name, both in ends.items()} for side in (0, 1))
        columns = {"mean": self.mean, "sd": self.sd, "low": low, "high": high}
        flat = {label: self._scalars.flatten(values, self._likelihood.space.free) for label, values in columns.items()}
        return pd.DataFrame(flat | self._belief.checks.by_scalar, index=self._scalars.labels)

    def _report(self) -> Report:
        return summarise(self)

    def log_prob(self, data: Any) -> np.ndarray:
        """Each row's posterior predictive log-density; 0 where the response is missing."""
        require_x64()
        columns, present = self._reading.rows(Table(data))
        with np.errstate(invalid="ignore"):
            values = self._belief.log_predictive(self._likelihood, columns)
        return values if present is None else np.where(present, values, 0.0)

    def sample(self, n: int, *, seed: int) -> np.ndarray:
        """`n` responses from the posterior predictive, each with its own draw of the parameters.

        Covariates are those of the rows used, in order and repeating.
        """
        require_x64()
        n, seed = whole_number(n, "`n`", 1), whole_number(seed, "`seed`", 0)
        values, columns = (
            self._belief.draw(n, np.random.default_rng(seed)),
            self._observations.to_draw_on.spread_over(n),
        )
        return self._reading.decode(draw_each(self._likelihood, values, jax.random.PRNGKey(seed), columns))

    def update(self, data: Any, *, counts: Any = None) -> "Posterior":
        """The posterior given these rows too. This one is unchanged.

        A conjugate posterior reads only the new rows. Any other is computed again from them all.
        """
        require_x64()
        batch = Batch.of(data, counts, self._batch)
        if self._likelihood.sequential:
            self._batch.require_rows()
            forms = {self._reading.holds_several(Table(own.data)) for own in (batch, self._batch)}  # type: ignore[attr-defined]
            if len(forms) > 1:
                raise DataError(
                    "One batch is a single sequence and the other is several. To add sequences, pass every batch as "
                    "a list; to continue one, pass arrays."
                )
        is_local = not self._inquiry.place.everywhere  # or the other processes have new rows too
        if is_local and (rows := self._as_before(batch)) and (belief := self._belief.updated(rows)):
            return replace(self, n_obs=as_count(self.n_obs + rows.n_obs), _belief=belief, _batch=batch)
        return Posterior.of(self._inquiry, batch)

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """In the form that ArviZ reads: the draws, the sampler's statistics, and what `loo` needs of each row."""
        require_x64()
        return as_tree(self, log_likelihood)

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write the posterior, without its rows, to one .npz file that `jx.load` opens."""
        from jaxest.bayes.saving import save_posterior

        save_posterior(self, path)

    @cached_property
    def _problem(self) -> Problem:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # each batch has given its own
            return self._inquiry.pose(*self._batch.together(is_later=True))

    @property
    def _observations(self) -> Observations:
        return self._batch.absent or Observations.of(self._problem.binding.data, None, None, self._reading, None)

    @cached_property
    def _moments(self) -> tuple[Params, Params]:
        return self._belief.moments()

    @cached_property
    def _scalars(self) -> Scalars:
        return Scalars(self._likelihood, np.zeros(0), self._reading.axes)

    def _as_before(self, batch: Batch) -> Dataset | None:
        """None if the batch may change how all the rows are read, by a new level or a formula's own estimates."""
        regressed = getattr(self.model, "regressed", {})
        if self.method != "exact" or any(isinstance(linear.terms, str) for linear in regressed.values()):
            return None
        if self._likelihood.space.n_listed().any():
            return None
        table = Table(batch.data)
        try:
            return self._reading.training_rows(table, table.weights(batch.counts, "counts"))  # type: ignore[attr-defined]
        except DataError:
            return None

    def _with_fixed(self, free: Params, as_zero: bool = False) -> Params:
        space = self._likelihood.space
        fixed = {name: np.zeros_like(value) if as_zero else value for name, value in space.fixed.items()}
        return frozen({name: np.array((free | fixed)[name], float) for name in space.names})

    def _by_scalar(self, measure: str) -> Params | None:
        if (flat := self._belief.checks.by_scalar.get(measure)) is None:
            return None
        shaped = self._scalars.unflatten(flat)
        return frozen({name: shaped[name] for name in self._likelihood.space.free})
