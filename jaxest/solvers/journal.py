"""The results of a search's costly steps, in order, so that the same search can be replayed without computing them.

A search is led by the host and does not depend on the clock. Given the same results it asks the same questions,
which restores all that it holds: its generator, its samples, even a SciPy solver's state.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import numpy as np

from jaxest.numerics.packing import pack, signature, unpack
from jaxest.numerics.trees import concatenate
from jaxest.solvers.lane import Lane

LARGEST_JOURNAL = 2**28  # bytes

T = TypeVar("T")
_OPEN: ContextVar["Journal | None"] = ContextVar("journal", default=None)


class Diverged(Exception):
    """The search has asked for something other than what it asked for when the journal was written."""


class Journal:
    def __init__(self, pages: list[bytes], on_write: Callable[[], None]) -> None:
        self.on_write, self.unread = on_write, pages[::-1]
        self.closed: list[bytes] = []
        self.size = 0
        self.question: str | None = None  # of the open page
        self.answer: Callable[[], Any] | None = None  # put together only when it is needed
        self.running: Run | None = None

    def pages(self) -> list[bytes]:
        """None at all once they are too large."""
        if self.size > LARGEST_JOURNAL:
            return []
        return self.closed + ([pack([self.question, self.answer()])] if self.answer else [])

    def turn(self, *question: Any) -> Any:
        """Open the next page, and give its answer if it has one."""
        if self.answer and self.size <= LARGEST_JOURNAL:
            self._close(pack([self.question, self.answer()]))
        self.question, self.answer, self.running = signature(question), None, None
        if not self.unread:
            return None
        asked, answer = unpack(page := self.unread.pop())
        if asked != self.question:
            raise Diverged
        self.answer = lambda: unpack(page)[1]
        return answer

    def write(self, answer: Callable[[], Any]) -> None:
        self.answer = answer
        self.on_write()

    def _close(self, page: bytes) -> None:
        self.closed.append(page)
        self.size += len(page)
        if self.size > LARGEST_JOURNAL:
            self.closed = []


@contextmanager
def keeping(journal: Journal | None) -> Iterator[None]:
    token = _OPEN.set(journal)
    try:
        yield
    finally:
        _OPEN.reset(token)


def remembered(compute: Callable[[], T], *question: Any) -> T:
    """`compute()`, which gives an array or a sequence of them. `question` is what it depends on, beside the rows."""
    if (journal := _OPEN.get()) is None:
        return compute()
    if (answer := journal.turn(*question)) is None:
        with keeping(None):
            answer = compute()
        kept = jax.tree.map(np.array, answer)
        journal.write(lambda: kept)
    return answer


class Run:
    """The page of one block of lanes, which is rewritten after each round."""

    def __init__(self, owner: object, block: np.ndarray, lanes: Lane, *question: Any) -> None:
        self.owner, self.block, self.lanes, self.journal = owner, block, lanes, _OPEN.get()
        self.traces: list[Any] = []
        if self.journal is None:
            return
        if answer := self.journal.turn(lanes._replace(memory=None), *question):
            self.lanes, self.traces = jax.tree.unflatten(jax.tree.structure(lanes), answer[0]), answer[1]
        self.journal.running = self

    def write(self, lanes: Lane, traces: list[Any]) -> None:
        if self.journal:
            self.lanes, self.traces = lanes, self.traces + [list(trace) for trace in traces]
            self.journal.write(self._answer)

    def _answer(self) -> Any:
        return jax.tree.leaves(self.lanes), [concatenate(self.traces)] if self.traces else []
