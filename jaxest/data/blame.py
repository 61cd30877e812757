"""The rows that an error's message names, so that one about some of the rows can be made to speak of all."""

import re
import traceback
from typing import NamedTuple, TypeVar

import numpy as np

from jaxest.errors import DataError

NAMED = re.compile(r"(?<= in )rows? (\d+(?:, \d+)*)(?: and ([\d,]+) more)?")  # as `name_rows` writes them
MOST_NAMED = 8

Error = TypeVar("Error", bound=ValueError)


class Blame(NamedTuple):
    first: np.ndarray  # the positions of the first few
    total: int

    @classmethod
    def of(cls, error: ValueError) -> "Blame":
        if not (found := NAMED.search(str(error))):
            return cls(np.zeros(0, int), 0)
        first = np.array(found[1].split(", "), int)
        return cls(first, len(first) + int((found[2] or "0").replace(",", "")))

    def plus(self, positions: np.ndarray, total: int | None = None) -> "Blame":
        """With later rows: all of them, or the first few of `total`."""
        first = np.r_[self.first, positions[:MOST_NAMED]][:MOST_NAMED]
        return Blame(first, self.total + (len(positions) if total is None else total))

    def __str__(self) -> str:
        more = f" and {self.total - len(self.first):,} more" * (self.total > len(self.first))
        return f"row{'s' * (self.total > 1)} {', '.join(map(str, self.first))}{more}"

    def in_place_of(self, error: Error) -> Error:
        return type(error)(NAMED.sub(str(self), str(error), count=1))


NO_ROWS = Blame(np.zeros(0, int), 0)


def are_alike(a: DataError, b: DataError) -> bool:
    """Whether one check raised both."""
    first, second = (traceback.extract_tb(error.__traceback__)[-1] for error in (a, b))
    return (first.filename, first.lineno) == (second.filename, second.lineno)
