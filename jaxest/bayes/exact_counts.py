"""Exact posteriors of probabilities and of rates, from summed statistics."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from jaxest.bayes.belief import Belief
from jaxest.data.dataset import Dataset
from jaxest.data.rows import Rows, each_row, rows_last, to_rows, total, unpadded
from jaxest.families.beta import Beta
from jaxest.families.binomial import Binomial
from jaxest.families.categorical import Counted
from jaxest.families.dirichlet import Dirichlet
from jaxest.families.exponential import Exponential
from jaxest.families.gamma import Gamma
from jaxest.families.likelihood import SummedFamilyLikelihood
from jaxest.families.poisson import Poisson
from jaxest.models.likelihood import Binding, Likelihood
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, Params

AT_ONCE = 2**22  # statistics of rows, on the host


@dataclass(frozen=True)
class _Conjugate(Belief):
    """A distribution whose own parameters, `totals`, grow by some of each row's statistics."""

    likelihood: SummedFamilyLikelihood
    order: np.ndarray  # the statistic that adds to each total
    merges: bool  # whether rows repeat enough to be worth merging
    totals: np.ndarray
    log_evidence: float | None

    @abstractmethod
    def log_gain(self, more: np.ndarray) -> np.ndarray:
        """The log of the factor by which the normaliser grows with `more` on the last axis of `totals`."""

    def stated(self) -> dict[str, Any]:
        return {"kind": "counts", "totals": self.totals, "log_evidence": self.log_evidence}

    def as_stated(self, stated: dict[str, Any]) -> Self:
        return replace(self, totals=stated["totals"], log_evidence=stated["log_evidence"])

    def updated(self, data: Dataset) -> Self:
        statistics, base = _summed(self.likelihood, (data.merge_repeats() if self.merges else data).to_rows())
        more = np.asarray(statistics)[self.order]
        evidence = None if self.log_evidence is None else float(self.log_evidence + self.log_gain(more) + float(base))
        return replace(self, totals=self.totals + more, log_evidence=evidence)

    def log_predictive(self, likelihood: Likelihood, columns: Any) -> np.ndarray:
        step, parts = max(AT_ONCE // len(self.totals), 1), []
        for start in range(0, len(columns["y"]), step):
            rows = to_rows({key: column[start : start + step] for key, column in columns.items()}, None)
            statistics, base = unpadded(_each(self.likelihood, rows), rows)
            parts.append(self.log_gain(statistics[:, self.order]) + base)
        return np.concatenate(parts)


class _Shares(_Conjugate):
    """A Dirichlet, of which a beta is the first of two shares."""

    def log_gain(self, more: np.ndarray) -> np.ndarray:
        return _log_rising(self.totals, more).sum(axis=-1) - _log_rising(self.totals.sum(), more.sum(axis=-1))

    @property
    def exact(self) -> Any:
        return Beta(*self.totals) if "p" in self.likelihood.space.names else Dirichlet(self.totals)

    @property
    def mode(self) -> Params:
        excess = (self.totals - 1).clip(0) if self.totals.max() > 1 else self.totals == self.totals.max()
        return self._named(excess / excess.sum())

    def moments(self) -> tuple[Params, Params]:
        size = self.totals.sum()
        return self._named(self.totals / size), self._named(np.sqrt(self.totals * self._rest / (size + 1)) / size)

    def quantile(self, q: float) -> Params:
        from scipy.special import betaincinv

        return self._named(betaincinv(self.totals, self._rest, q))

    def draw(self, n: int, rng: np.random.Generator) -> Params:
        return self._named(rng.dirichlet(self.totals, n))

    @property
    def _rest(self) -> np.ndarray:
        return self.totals[::-1] if len(self.totals) == 2 else self.totals.sum() - self.totals

    def _named(self, shares: np.ndarray) -> Params:
        return {"p": shares[..., 0]} if "p" in self.likelihood.space.names else {"probs": shares}


class _Rate(_Conjugate):
    """A gamma, whose totals are events and exposure."""

    def log_gain(self, more: np.ndarray) -> np.ndarray:
        (shape, rate), (events, exposure) = self.totals, more.T
        return _log_rising(shape, events) - shape * np.log1p(exposure / rate) - events * np.log(rate + exposure)

    @property
    def exact(self) -> Gamma:
        return Gamma(*self.totals)

    @property
    def mode(self) -> Params:
        return {"rate": self.exact.mode}

    def moments(self) -> tuple[Params, Params]:
        shape, rate = self.totals
        return {"rate": shape / rate}, {"rate": np.sqrt(shape) / rate}

    def quantile(self, q: float) -> Params:
        return {"rate": self.exact.quantile(q)}

    def draw(self, n: int, rng: np.random.Generator) -> Params:
        return {"rate": rng.gamma(self.totals[0], size=n) / self.totals[1]}


def counts_prior(binding: Binding) -> _Conjugate | None:
    """The belief before any row. None unless the prior is conjugate, as a flat one is."""
    model = binding.likelihood
    if type(model) is not SummedFamilyLikelihood or len(model.space.names) != 1:
        return None
    family, prior = model.family, next(iter(model.space.priors.values()), None)
    given: Any = getattr(prior, "fixed", {})
    kind: type[_Conjugate]
    if isinstance(family, Binomial) and isinstance(prior, Beta | None):
        shapes = given["precision"] * np.array([given["mean"], 1 - given["mean"]]) if "mean" in given else None
        kind, order, totals = _Shares, [1, 2], [given.get("a", 1), given.get("b", 1)] if shapes is None else shapes
    elif isinstance(family, Counted) and isinstance(prior, Dirichlet | None):
        kind, order = _Shares, list(range(1, 1 + model.center.size))
        totals = np.broadcast_to(given.get("concentration", 1), len(order))
    elif isinstance(family, Poisson | Exponential) and isinstance(prior, Gamma | None):
        kind, order = _Rate, [1, 0] if isinstance(family, Poisson) else [0, 1]
        totals = [given.get("shape", 1), given["shape"] / given["mean"] if "mean" in given else given.get("rate", 0)]
    else:
        return None
    return kind(model, np.array(order), binding.discrete, np.array(totals, float), None if prior is None else 0.0)


def _log_rising(start: Array, steps: Array) -> np.ndarray:
    """log Gamma(start + steps) - log Gamma(start), without their cancellation."""
    from scipy.special import betaln, gammaln

    some = np.where(steps > 0, steps, 1.0)
    return np.where(steps > 0, gammaln(some) - betaln(start, some), 0.0)


@jit
def _summed(model: SummedFamilyLikelihood, rows: Rows) -> tuple[Array, Array]:
    return total(partial(model.summarise, model.center), rows, model.width())


@jit
def _each(model: SummedFamilyLikelihood, rows: Rows) -> tuple[Array, Array]:
    def of_chunk(chunk: Any) -> tuple[Array, Array]:
        statistics = model.family.statistics(rows_last(chunk), model.center)
        return statistics.T, model.family.log_base(rows_last(chunk)) * statistics[0]

    return each_row(of_chunk, rows, model.width())
