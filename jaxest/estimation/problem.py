"""A model bound to its data with a fit's options, and the way from that to a `Fit`."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from jaxest.data.dataset import Dataset, as_count
from jaxest.data.in_place import in_place_if_large
from jaxest.data.placement import Placement
from jaxest.data.table import Table
from jaxest.estimation.chain_search import ChainSearch
from jaxest.estimation.checkpoint import Checkpoint
from jaxest.estimation.direct_search import search_direct
from jaxest.estimation.fit import Fit, frozen
from jaxest.estimation.footprint import refuse_large_search
from jaxest.estimation.latent_search import LatentSearch
from jaxest.estimation.messages import message
from jaxest.estimation.observations import Observations
from jaxest.estimation.race import Race
from jaxest.estimation.record import Record
from jaxest.estimation.scalars import Scalars
from jaxest.estimation.settings import Options, Settings
from jaxest.estimation.standard_errors import StandardErrors
from jaxest.estimation.verdict import Verdict
from jaxest.latent.base import Latent
from jaxest.models.likelihood import Binding, Estimable, Likelihood
from jaxest.numerics.precision import host_jit
from jaxest.numerics.trees import Array, Params
from jaxest.solvers.narrow import NarrowBatch
from jaxest.solvers.progress import Progress


@dataclass(frozen=True)
class Problem:
    model: Estimable
    binding: Binding
    use_priors: bool
    options: Options
    sampling: np.ndarray | None = None  # the weights of the rows used, which their counts already include
    # Of streamed rows, only the mean of those weights is kept, and there is no table.
    table: Table | None = None
    place: Placement = field(default_factory=Placement.current)
    weighing: dict[str, Any] = field(default_factory=dict)  # `counts` and `sampling_weights`, where they name columns

    def __getstate__(self) -> dict[str, Any]:
        """An optax optimiser is made of closures, which do not pickle."""
        method = self.options.method if isinstance(self.options.method, str) else "auto"
        return vars(self) | {"options": self.options._replace(method=method)}

    def on(self, data: Dataset, **options: Any) -> "Problem":
        """The same model on other rows of the same layout."""
        chosen = self.options._replace(**options)
        return replace(self, binding=self.binding.on(data), options=chosen, sampling=None, table=None)

    def solve(self, progress: bool | str = False, checkpoint: Checkpoint | None = None) -> Fit:
        place = self.place if self.binding.likelihood.takes_lanes else self.place.for_lapack()
        with place.in_use(), (data := in_place_if_large(self.binding.data)).plain_errors():
            return replace(self, binding=replace(self.binding, data=data))._search(progress, checkpoint)

    def race(self, likelihood: Likelihood, bar: Progress, **options: Any) -> tuple[Race, Params]:
        """A race with no starts yet, for the model's likelihood or a variant of it; and the model's own guess."""
        binding = self.binding
        settings = Settings.of(likelihood, binding.data.n_obs, *self.options._replace(**options))
        refuse_large_search(likelihood, settings, len(binding.data))
        rows = binding.data.merge_repeats() if binding.discrete else binding.data
        if likelihood.latent:
            likelihood = cast(Latent, likelihood).for_method(settings.method)
        return Race(likelihood, rows, settings, bar), binding.start(rows.digest()) if binding.start else {}

    def _search(self, progress: bool | str, checkpoint: Checkpoint | None) -> Fit:
        def search(race: Race) -> tuple[int, Verdict]:
            if race.likelihood.latent:
                return latent_search(race, guess).best()
            return search_direct(race, self.model.init, guess)

        with Progress(progress) as bar:
            race, guess = self.race(self.binding.likelihood, bar)
            if self.place.is_narrow:
                race.batch = NarrowBatch(race.batch, race.settings.max_iter)
            return self._assemble(*(checkpoint.run(self, race, search) if checkpoint else (race, *search(race))))

    def _assemble(self, race: Race, lane: int, verdict: Verdict) -> Fit:
        binding = self.binding
        likelihood = binding.likelihood.centred() if race.batch.careful[lane] else binding.likelihood
        if likelihood.latent and race.entries[lane].kind == "init":
            likelihood = replace(likelihood, exchangeable=False)  # type: ignore[type-var]
        race.lanes.theta[lane], race.lanes.value[lane] = verdict.theta, verdict.value
        log_priors = np.array([_log_prior(likelihood, t) if self.use_priors else 0.0 for t in race.lanes.theta])
        record = Record.of(race, lane, verdict, log_priors)

        scalars = Scalars(likelihood, verdict.theta, binding.reading.axes)
        concerned = scalars.concerned(verdict)
        params = scalars.at_edges(verdict)
        is_flagged: Any = concerned.get(verdict.status, [])
        if verdict.status == "degenerate":
            is_flagged = cast(Latent, likelihood).blame(params, race.data.outline(), scalars.places)
        flagged = [scalars.names[i] for i in np.flatnonzero(is_flagged)]
        objective = replace(race.whole, likelihood=likelihood)
        placed = None if binding.discrete or likelihood.sequential else objective.rows
        observations = Observations.of(binding.data, placed, self.sampling, binding.reading, self.table)
        is_own_choice = isinstance(asked := self.options.method, str) and asked != "auto"
        method = asked if is_own_choice else race.settings.method
        return Fit(
            model=self.model,
            params=frozen(params),
            loglik=float(verdict.value - log_priors[lane]),
            log_posterior=float(verdict.value) if self.use_priors else None,
            n_params=likelihood.space.size,
            n_obs=as_count(binding.data.n_obs),
            n_iter=int(record.climb.n_iter[-1]),
            status=verdict.status,
            message=message(verdict, scalars.described(flagged)),
            flagged=flagged,
            method=method,
            _scalars=scalars,
            _errors=StandardErrors(objective, scalars, verdict, observations),
            _record=record,
            _objective=objective,
            _observations=observations,
            _problem=replace(self, binding=replace(binding, data=Dataset(None)), sampling=None, table=None),
        )


def latent_search(race: Race, guess: Params) -> LatentSearch:
    return (ChainSearch if race.likelihood.sequential else LatentSearch)(race, guess)


@host_jit
def _log_prior(likelihood: Likelihood, theta: Array) -> Array:
    return likelihood.log_prior(likelihood.space.constrain(theta))
