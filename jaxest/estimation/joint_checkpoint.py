"""`checkpoint=` for a fit that several processes may be making together."""

from typing import Any

import jax

from jaxest.data.hosts import agreed, together
from jaxest.data.placement import Placement
from jaxest.errors import ModelError
from jaxest.estimation.checkpoint import Checkpoint


def open_checkpoint(path: Any) -> Checkpoint | None:
    """Only the first process has a file, so that all go on from the same point."""
    if not Placement.current().everywhere:
        return None if path is None else Checkpoint(path)
    if agreed(lambda: path is None, "use of `checkpoint`", ModelError):
        return None
    is_first = jax.process_index() == 0
    first = together(lambda: Checkpoint(path) if is_first else None)[0]
    return first if is_first else _Unwritten(vars(first))


class _Unwritten(Checkpoint):
    def __init__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)

    def _save(self, **progress: Any) -> None:
        """The first process does."""
