"""A progress bar over a fit's starts, or a bootstrap's replicates."""

import sys
import time
from typing import Any

from jaxest.errors import ModelError

PATIENCE = 1.5  # seconds of work before an automatic bar appears
PAUSE, PAUSE_IN_LOGS = 0.1, 10.0  # seconds between redrawings


class Progress:
    """With "auto", the bar appears only on long work and only on a terminal or in a notebook."""

    def __init__(self, wanted: bool | str, unit: str = "starts") -> None:
        if wanted not in ("auto", True, False):
            raise ModelError(f"`progress` must be True, False or 'auto', but is {wanted!r}.")
        self.wanted, self.started = wanted, time.monotonic()
        self.unit = unit
        self.bar: Any = None

    @property
    def is_due(self) -> bool:
        if self.wanted == "auto":
            return time.monotonic() - self.started > PATIENCE and _is_watched()
        return bool(self.wanted)

    def show(self, done: int, total: int, stage: str) -> None:
        if self.bar is None:
            from tqdm import tqdm  # as text, which a notebook redraws too, with no widgets installed

            layout = "Fitting: {bar} {n_fmt}/{total_fmt} " + self.unit + " [{elapsed}{postfix}]"
            pause = PAUSE if _is_watched() else PAUSE_IN_LOGS
            self.bar = tqdm(
                total=total, initial=done, postfix=stage, leave=False, miniters=0, mininterval=pause, bar_format=layout
            )
        self.bar.total = total
        self.bar.set_postfix_str(stage, refresh=False)
        self.bar.update(done - self.bar.n)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell, and not a pipe or a file."""
    return type(sys.stderr).__module__.startswith("ipykernel") or getattr(sys.stderr, "isatty", bool)()
