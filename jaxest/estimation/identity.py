"""What tells one fit from another, for a checkpoint."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.rows import cells_in_row, widen
from jaxest.data.sizes import block_size
from jaxest.data.streamed import Streamed
from jaxest.numerics.packing import signature
from jaxest.numerics.tracing import Traced
from jaxest.numerics.trees import take
from jaxest.solvers.first_order import Optimiser

if TYPE_CHECKING:
    from jaxest.estimation.problem import Problem


@cache
def build() -> str:
    """The code that is running. Signatures, coordinates and journals mean nothing to any other."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return signature([jax.__version__, np.__version__, sources])


def plain_facts(problem: "Problem") -> dict[str, Any]:
    """Those that every release states in the same way."""
    options, space = problem.options, problem.binding.likelihood.space
    optimiser = Optimiser.of(options.method)
    return {
        "model": sorted([name, list(np.shape(value))] for name, value in space.values_at(np.zeros(space.size)).items()),
        "data": len(problem.binding.data),
        "estimator": "map" if problem.use_priors else "mle",
        "`method`": "optax" if optimiser else options.method,
        "`batch_size`": optimiser and optimiser.batch_size,
        **{f"`{name}`": getattr(options, name) for name in ("restarts", "tol", "max_iter", "seed")},
    }


def signatures(problem: "Problem") -> dict[str, str]:
    """The model is signed as it was written, since what it works out from the data may round otherwise elsewhere."""
    parts = jax.tree.leaves(problem.binding.likelihood, lambda part: isinstance(part, Traced))
    optimiser = Optimiser.of(problem.options.method)
    return {
        "model": signature([problem.model, [part for part in parts if isinstance(part, Traced)]]),
        "data": signature([_pieces(problem.binding.data), problem.sampling]),
        "`init`": signature(problem.options.init),
        "`method`": signature(optimiser and optimiser.traced()),
    }


def _pieces(data: Dataset) -> Iterator[Any]:
    for part in data.stream if isinstance(data, Streamed) else [data]:
        size = block_size(cells_in_row(part.columns))
        for start in range(0, len(part), size):
            yield widen(take((jax.tree.leaves(part.columns), part.counts), slice(start, start + size)))
