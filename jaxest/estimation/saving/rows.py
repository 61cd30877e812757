"""The training rows of a loaded result: absent, or given back and checked against the trace that they left."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.sequences import EMITTED
from jaxest.errors import DataError, ModelError
from jaxest.estimation.objective import row_logliks
from jaxest.estimation.observations import Observations
from jaxest.estimation.sketch import Sketch
from jaxest.models.likelihood import Binding, Likelihood
from jaxest.numerics.tracing import trace
from jaxest.numerics.trees import Params, take

NEEDS_ROWS = (
    "This needs the rows that were fitted, and a saved file does not hold them. Pass them when loading, as in "
    "jx.load(path, data=data)."
)
LARGEST_LOG = 1e4  # of a row's density, as it is summed; a collapsed component's is lost in rounding


@dataclass(frozen=True, kw_only=True)
class Withheld(Observations):
    """`sampling` only says whether there were sampling weights."""

    invented: Binding
    params: Params
    trace: dict[str, Any] | None
    are_withheld: ClassVar[bool] = True

    @classmethod
    def of_file(cls, invented: Binding, params: Params, trace: Any, is_weighted: bool) -> "Withheld":
        sampling = np.ones(1) if is_weighted else None
        return cls(None, 0, None, sampling, None, invented.reading, None, invented=invented, params=params, trace=trace)

    @property
    def data(self) -> Dataset:
        raise DataError(NEEDS_ROWS)

    @property
    def to_draw_on(self) -> Dataset:
        return self.data if _draws_on_rows(self.invented, self.params) else self.invented.data

    def sketch(self) -> Sketch | None:
        return None if self.trace is None else Sketch(self.trace["moments"], self.trace["n_censored"])

    def unchanged(self) -> AbstractContextManager[None]:
        raise DataError(NEEDS_ROWS)

    def cluster_codes(self, cluster: Any) -> np.ndarray:
        raise DataError(NEEDS_ROWS)


def trace_of(rows: Observations, likelihood: Likelihood, params: Params) -> dict[str, Any] | None:
    """Sums by which the rows can be known again. The log-likelihood at `params` covers their covariates."""
    if isinstance(rows, Withheld):
        return rows.trace
    with rows.unchanged():
        sums = np.sum([[w @ logs, w @ np.abs(logs)] for w, logs in _logliks(rows, likelihood, params)], axis=0)
        sketch = Sketch.of(rows.parts, rows.reading)
    return {"at": params, "loglik": sums[0], "size": sums[1], **sketch._asdict()}


def require_same_rows(saved: dict[str, Any], rows: Observations, given: Binding, invented: Binding) -> None:
    """`saved` is a file's contents."""
    if (before := saved["rows"]) is None:
        raise DataError("The rows were out of reach when this was saved, so `data` cannot be checked. Refit.")
    ours, theirs = invented.reading, given.reading
    remedy = "Pass the same data, with any array of `counts=` or `sampling_weights=` that the fit had."
    if not np.isclose(given.data.n_obs, saved["n_obs"], rtol=1e-9, atol=0):
        raise DataError(
            f"The file is of {saved['n_obs']:,} observations, but `data` has {given.data.n_obs:,}. {remedy}"
        )
    shapes = [{name: c.shape for name, c in b.likelihood.space.constraints.items()} for b in (given, invented)]
    is_same = (ours.levels, ours.terms, shapes[0]) == (theirs.levels, theirs.terms, shapes[1])
    is_same &= (rows.sampling is not None) == saved["has_sampling_weights"]
    if not (is_same and _agree(before, trace_of(rows, given.likelihood, before["at"]))):
        raise DataError(f"`data` does not hold the rows that were fitted. {remedy}")


def _agree(before: dict[str, Any], now: Any) -> bool:
    def are_close(a: np.ndarray, b: np.ndarray) -> bool:
        return a.shape == b.shape and bool(np.all(np.abs(a - b) <= 1e-9 * a[2] + 1e-12 * np.abs(a[0])))

    moments = now["moments"]
    if not all(are_close(own, moments[name]) for name, own in before["moments"].items() if name in moments):
        return False
    return bool(abs(now["loglik"] - before["loglik"]) <= 1e-6 + 1e-9 * before["size"])


def _logliks(rows: Observations, likelihood: Likelihood, params: Params) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for data, _ in rows.parts():
        logs = row_logliks(likelihood.centred(), params, likelihood.arranged(Dataset(data.columns)).to_rows())
        yield data.weights, np.nan_to_num(logs).clip(-LARGEST_LOG, LARGEST_LOG)


def _draws_on_rows(binding: Binding, params: Params) -> bool:
    """Whether a draw reads anything of its row, such as a covariate, a number of trials or a known component."""
    model: Any = binding.likelihood
    row, working = take(binding.data.columns, 0), model.space.from_public(params)
    if model.sequential:
        if binding.reading.gates:  # type: ignore[attr-defined]
            return True
        model, row, working = model.mixture, row[EMITTED], model.emission_params(working)
    try:
        return _reads(model, working, _without_responses(row))
    except ModelError:  # as from a multinomial that takes its trials from the response
        return _reads(model, working, row)


def _reads(model: Likelihood, working: Params, row: Any) -> bool:
    row, others = jax.tree.map(np.asarray, (row, (model, working, np.zeros(2, np.uint32))))
    reads = trace(lambda own, model, params, key: model.draw(params, key, own), row, *others).reads()
    return any(is_read and leaf.size for is_read, leaf in zip(reads, jax.tree.leaves(row), strict=False))


def _without_responses(row: Any) -> Any:
    return {key: _without_responses(own) for key, own in row.items() if key != "y"} if isinstance(row, dict) else row
