"""The one warning about rows that lack a covariate."""

import warnings
from collections.abc import Hashable, Iterable

from jaxest.data.table import quoted
from jaxest.errors import FitWarning, outside_the_package


class LeftOut:
    def __init__(self) -> None:
        self.count = 0
        self.columns: dict[Hashable, bool] = {}  # every covariate, in order, and whether it has gaps

    def add(self, count: int, covariates: Iterable[Hashable], with_gaps: Iterable[Hashable]) -> None:
        self.count += count
        self.columns = dict.fromkeys(covariates, False) | self.columns | dict.fromkeys(with_gaps, True)

    def merge(self, other: "LeftOut") -> None:
        self.add(other.count, other.columns, (name for name, has_gaps in other.columns.items() if has_gaps))

    @property
    def with_gaps(self) -> str:
        return quoted(name for name, has_gaps in self.columns.items() if has_gaps)

    def warn(self) -> None:
        if count := self.count:
            warnings.warn(
                f"{count:,} row{'s' * (count > 1)} with a missing value in {self.with_gaps} "
                f"{'were' if count > 1 else 'was'} left out.",
                FitWarning,
                stacklevel=outside_the_package(),
            )
