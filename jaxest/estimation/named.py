"""The names that a fit or a posterior has learnt from its data."""

from typing import Any

from jaxest.results import Result


class Named(Result):
    _reading: Any

    @property
    def response(self) -> str | None:
        """The response's columns, if they have names."""
        return self._reading.response

    @property
    def levels(self) -> list[Any] | None:
        """The labels of a categorical response, in the order of its probabilities."""
        return None if self._reading.levels is None else list(self._reading.levels)

    @property
    def terms(self) -> dict[str, list[str]]:
        """For each regressed slot, the names of its coefficients."""
        return self._reading.terms
