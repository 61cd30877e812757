"""How the search over a hidden Markov model's optima differs from a mixture's."""

from typing import Any, cast

import numpy as np

from jaxest.data.sequences import Sequences
from jaxest.data.table import in_all_rows
from jaxest.errors import DataError
from jaxest.estimation.chain_objective import in_best_order
from jaxest.estimation.latent_search import LatentSearch
from jaxest.estimation.objective import finite_or_impossible, row_logliks
from jaxest.estimation.verdict import Verdict
from jaxest.latent.chain import has_forbidden_moves, treats_states_alike
from jaxest.latent.hmm_starts import ChainStarts
from jaxest.solvers.driver import trace_of
from jaxest.solvers.evaluate import value_at


class ChainSearch(LatentSearch):
    kind_of_starts = ChainStarts

    def best(self) -> tuple[int, Verdict]:
        return super().best() if self.model.space.size else self._as_given()

    @property
    def _mixture(self) -> Any:
        return cast(Any, self.model).mixture

    def _may_sample(self) -> bool:
        """Not if windows would let any state follow any."""
        sequences = cast(Sequences, self.race.data)
        return super()._may_sample() and not (
            has_forbidden_moves(self.model.space) and sequences.is_cut_for(self.first_size)
        )

    def _grow_samples(self) -> None:
        super()._grow_samples()
        for lane in () if treats_states_alike(self.model.space) else self.race.live():
            self.race.lanes.theta[lane] = in_best_order(self.race.whole, self.race.lanes.theta[lane])

    def _refuse_rows(self, theta: np.ndarray) -> None:
        is_bad = ~np.isfinite(row_logliks(self.model, self.model.space.values_at(theta), self.race.whole.rows))
        if is_bad.any():
            raise DataError(
                f"The log-likelihood is not finite from row {in_all_rows(is_bad, self.race.data.kept).argmax()}. "
                "Either the model's fixed zeros rule that step out, or a jx.Model got a missing value and must return "
                "0 for it."
            )

    def _as_given(self) -> tuple[int, Verdict]:
        """A model with everything fixed still has states to decode."""
        race, theta, n = self.race, np.zeros(0), len(self.race.data)
        lane, value = int(race.enter(theta[None], ["fixed"])[0]), value_at(race.whole, theta)
        if not np.isfinite(finite_or_impossible(value)):
            raise DataError("The model has nothing to estimate, and gives these data probability 0.")
        race.entries[lane].rows = n
        steps = [(n, trace_of(race.whole, 0, value, theta))]
        return lane, Verdict("ok", theta, value, 0.0, "fixed", np.zeros((0, 0)), steps=steps)
