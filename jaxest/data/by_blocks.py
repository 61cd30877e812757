"""A value for each of many rows, without a copy of them all."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxest.data.placement import ONE_CPU, Placement
from jaxest.data.rows import Rows, cells_in_row, n_rows, to_rows
from jaxest.data.sizes import block_size
from jaxest.numerics.threads import in_threads
from jaxest.numerics.trees import take

IN_CACHE = 4  # times smaller than the usual block


def over_rows(function: Callable[[Rows], np.ndarray], columns: Any, may_overlap: bool) -> np.ndarray:
    """On the host. On the CPU the rows go a block at a time, and on several cores if the calls `may_overlap`."""
    n, size = n_rows(columns), block_size(IN_CACHE * cells_in_row(columns))
    if n <= size or Placement.for_rows() != ONE_CPU:
        return function(to_rows(columns, None))

    def of_block(start: int) -> np.ndarray:
        return function(to_rows(take(columns, slice(start, start + size)), None, capacity=size))

    def write(start: int) -> None:
        values[start : start + size] = of_block(start)

    first = of_block(0)  # which also compiles
    values = np.empty((n, *first.shape[1:]), first.dtype)
    values[:size] = first
    list((in_threads if may_overlap else map)(write, range(size, n, size)))
    return values
