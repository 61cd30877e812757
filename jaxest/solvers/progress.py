"""A progress bar over a fit's starts, or a bootstrap's replicates."""

import time
from typing import Any

from jaxest.errors import ModelError

PATIENCE = 1.5  # seconds of work before an automatic bar appears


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
        return time.monotonic() - self.started > PATIENCE if self.wanted == "auto" else bool(self.wanted)

    def show(self, done: int, total: int, stage: str) -> None:
        if self.bar is None:
            from tqdm.auto import tqdm

            quiet = None if self.wanted == "auto" else False
            layout = "{desc}: {bar} {n_fmt}/{total_fmt} " + self.unit + " [{elapsed}{postfix}]"
            self.bar = tqdm(desc="Fitting", total=total, disable=quiet, leave=False, miniters=0, bar_format=layout)
        self.bar.total = total
        self.bar.set_postfix_str(stage, refresh=False)
        self.bar.update(done - self.bar.n)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()
