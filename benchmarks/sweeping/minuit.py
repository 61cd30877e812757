"""iminuit on a log-likelihood written in NumPy: the peer wherever no library has the model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sweeping.case import Answer, Job, Side
from sweeping.libraries import iminuit


def climb(
    loglik: Callable, start: Sequence[float], positive: Sequence[int] = (), gradient: Callable | None = None
) -> Any:
    """Strategy 0 is the quickest. The functions take one vector."""
    search = iminuit.Minuit(lambda p: -loglik(p), np.array(start, float), grad=gradient and (lambda p: -gradient(p)))
    search.errordef, search.strategy = iminuit.Minuit.LIKELIHOOD, 0
    for index in positive:
        search.limits[index] = 1e-9, None
    return search.migrad()


def maximise(*args: Any) -> Any:
    """`climb`, and then the errors."""
    return climb(*args).hesse()


def minuit_answer(search: Any) -> Answer:
    return Answer(-search.fval)


def by_minuit(make_loglik: Callable[[Any], Callable], start: Sequence[float], positive: Sequence[int] = ()) -> Side:
    """`make_loglik(data)` takes sums and logs once. The start is a good guess: near the truth, whatever the data."""

    def side(data: Any) -> Job:
        def call() -> Any:
            loglik = make_loglik(data)
            return maximise(lambda p: loglik(*p), start, positive)

        return Job(call, minuit_answer)

    return side
