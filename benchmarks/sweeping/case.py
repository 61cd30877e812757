"""What a case is: data, and the same job as jaxest and as its peers do it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sweeping.libraries import jx

SMALL, MEDIUM, LARGE = SIZES = (330, 27_000, 2_900_000)
OURS = "jaxest"


class Answer(NamedTuple):
    """What the sides are compared on."""

    score: float | None = None  # higher is better, as a log-likelihood is
    values: Any = ()  # a few numbers on which the sides must agree
    status: str = "ok"


class Job(NamedTuple):
    """`call` is timed, and `answer` reads its result. A `bare` call gives only estimates, so `answer` is timed too."""

    call: Callable[[], Any]
    answer: Callable[[Any], Answer]
    bare: bool = False


Side = Callable[[Any], Job]  # takes the data; what it does before it returns is not in the warm time


@dataclass(frozen=True)
class Case:
    name: str
    draw: Callable[[np.random.Generator, int], Any]
    ours: Side
    peers: dict[str, Side]  # the likeliest to be fastest first, since it limits the time spent on the others
    slack: float = 0.01  # scores this close are the same
    rtol: float = 1e-3  # and so are values, relative to the largest
    most_rows: int = LARGE
    why_no_more: str = ""

    @property
    def sides(self) -> dict[str, Side]:
        return {OURS: self.ours, **self.peers}

    def data(self, rows: int) -> Any:
        return self.draw(np.random.default_rng(rows), rows)


def fit_answer(fit: Any) -> Answer:
    return Answer(fit.loglik, status=fit.status)


def fitting(make_model: Callable[[], Any], errors: bool = True, **options: Any) -> Side:
    """`jx.fit_mle`. Errors may wait for first use, so they are read where a peer gives them."""

    def side(data: Any) -> Job:
        model = make_model()

        def call() -> Any:
            fit = jx.fit_mle(model, data, progress=False, **options)
            return fit, errors and fit.se

        return Job(call, lambda result: fit_answer(result[0]))

    return side
