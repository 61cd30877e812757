"""The hidden Markov model, as the user describes it."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.listed_sequences import as_steps
from jaxest.data.sequences import EMITTED, SEEN, SEQUENCE, TIME, Sequences
from jaxest.data.table import Table, is_name, quoted
from jaxest.errors import DataError, FitWarning, ModelError, name_rows, outside_the_package, shown
from jaxest.families.dirichlet import Dirichlet
from jaxest.families.family import Family
from jaxest.latent.chain import CHAIN, has_forbidden_moves, is_regressed, treats_states_alike
from jaxest.latent.hidden import HiddenMarkov
from jaxest.latent.hidden_summed import SummedHiddenMarkov
from jaxest.latent.hmm_gates import Gate
from jaxest.latent.hmm_reading import ChainReading, places
from jaxest.latent.mixture import Mixture, columns_named
from jaxest.latent.reading import Covariates
from jaxest.models.constraints import Simplex
from jaxest.models.custom import Model
from jaxest.models.likelihood import Binding, Estimable, Request
from jaxest.models.linear import Linear
from jaxest.models.parameters import Parameter, as_numbers
from jaxest.models.partly_fixed import PartlyFixed
from jaxest.models.space import Space
from jaxest.numerics.trees import Params, take


class HMM(Estimable):
    """Each step of a sequence comes from one of `k` hidden states, and the states follow a Markov chain.

    The data are one array, a list of arrays or tables of any lengths, or a table with a `sequence` column.

    Parameters
    ----------
    emission : family or Model, or a list of them
        As a `Mixture`'s component.
    k : int
        The number of states; left out with a list.
    initial, transition : array, Dirichlet or Linear, optional
        The first state's probabilities, and each move's as `[from][to]`; estimated if left out. An array fixes
        them, but for its NaN entries. `Linear` regresses them on the covariates of the step that is moved into.
    shared : list of str
        Slots that have one value for all states, such as `["cov"]`.
    sequence : str, optional
        The column that says which sequence a row belongs to. A sequence's rows are in time order, and need not be
        adjacent.

    Examples
    --------
    >>> import jaxest as jx
    >>> from jaxest.latent.hmm import HMM
    >>> model = HMM(jx.Normal([0, 5], 1), 2, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    >>> round(float(jx.log_likelihood(model, [0.0, 5.0])({})), 4)
    -4.1404
    """

    def __init__(
        self,
        emission: Any,
        k: int | None = None,
        initial: Any = None,
        transition: Any = None,
        shared: Sequence[str] = (),
        sequence: Hashable = None,
    ) -> None:
        self.emissions = _Emissions(emission, k, shared=shared)
        self.emission, self.k, self.shared, self.sequence = emission, self.emissions.k, self.emissions.shared, sequence
        if not (sequence is None or is_name(sequence)):
            raise ModelError(f"`sequence` must be the name of a column, but is a {type(sequence).__name__}.")
        if isinstance(emission, Model) and (taken := [name for name in CHAIN if name in emission.params]):
            raise ModelError(f"An HMM has {quoted(taken)} of its own. Give the emission's parameter another name.")
        self.initial = _checked("initial", initial, (self.k,))
        self.transition = _checked("transition", transition, (self.k, self.k))
        self.emissions.may_be_summed = self.k == 1 or not self.regressed

    def __repr__(self) -> str:
        chain = {name: v.round(4).tolist() if isinstance(v, np.ndarray) else v for name, v in self._chain.items()}
        options = chain | {"shared": self.shared or None, "sequence": self.sequence}
        first = [repr(self.emission)] + [str(self.k)] * (not self.emissions.is_unlike)
        return f"HMM({', '.join(first + [f'{name}={v!r}' for name, v in options.items() if v is not None])})"

    @property
    def has_prior(self) -> bool:
        on_chain = (isinstance(v, Dirichlet) or (isinstance(v, Linear) and v.has_prior) for v in self._chain.values())
        return any(on_chain) or self.emissions.has_prior

    @property
    def regressed(self) -> dict[str, Linear]:
        return {name: value for name, value in self._chain.items() if isinstance(value, Linear)}

    def read(self, data: Any) -> Table:
        table = as_steps(Table(data), self._has_vectors)
        shape = getattr(table.array, "shape", ())
        if shape[1:] > (1,) and isinstance(self.emission, Family) and not self._has_vectors:
            raise DataError(
                f"{self.emission} describes one column, but the data have shape {shape}. If each row is a sequence, "
                "pass list(data); for a vector at each step, use MultivariateNormal or Independent."
            )
        return table

    def bind(self, table: Table, request: Request) -> Binding:
        if self.sequence is not None and table.columns is None:
            table.column(self.sequence)  # which says what is wrong
        steps, counts = places(table, self.sequence), request.counts
        _check_counts(counts, steps)
        gates = {name: Gate(name, linear, table) for name, linear in self.regressed.items()}
        named = [*request.named, *(name for gate in gates.values() for name in gate.variables)]
        named += [self.sequence] * (self.sequence in (table.columns or ()))
        gates = gates if self.k > 1 else {}
        usable = self._usable(table, gates, steps[TIME], counts)
        emissions = self.emissions.bind(table, replace(request, counts=usable, named=named))
        coefficients = {n: g.learn(table, steps[TIME], counts, self.k, request.use_priors) for n, g in gates.items()}
        steps |= {n: gate.rows(table, steps[TIME], counts is None or counts > 0)[0] for n, gate in gates.items()}
        likelihood = self._likelihood(emissions.likelihood, self._space(coefficients, request.use_priors))
        start = emissions.start and partial(_start, emissions.start)
        rowless = Binding(likelihood, Dataset(None), self._reading(emissions, gates, table), False, start)
        return _on(rowless, Dataset(steps | _emitted(emissions.data, table.n_rows), counts).keep())

    @property
    def _chain(self) -> dict[str, Any]:
        return {"initial": self.initial, "transition": self.transition}

    @property
    def _has_vectors(self) -> bool:
        return any(isinstance(kind, Family) and kind.is_vector for kind in self.emissions.kinds)

    def _usable(self, table: Table, gates: dict[str, Gate], times: np.ndarray, counts: np.ndarray | None) -> Any:
        """The counts, with 0 where a step lacks a covariate. There is one warning of those."""
        linears = [v for kind in self.emissions.kinds if isinstance(kind, Family) for v in kind.regressed.values()]
        of_emission = [gap for linear in linears for gap in Covariates(linear, table).gaps(table).items()]
        of_chain = [gap for gate in gates.values() for gap in gate.gaps(table, times).items()]
        weights = np.ones(table.n_rows) if counts is None else counts
        if not (gaps := [(name, rows) for name, rows in of_emission + of_chain if weights @ rows]):
            return counts
        lack = np.any([rows for _, rows in gaps], axis=0) & (weights > 0)
        moves = " The chain takes a missing covariate at its mean." * any(weights @ rows for _, rows in of_chain)
        warnings.warn(
            f"{lack.sum():,} row{'s' * int(lack.sum() > 1)} with a missing value in {quoted(dict(gaps))}: the time "
            f"step stays, and its observation is left out.{moves}",
            FitWarning,
            stacklevel=outside_the_package(),
        )
        return weights * ~lack

    def _reading(self, emissions: Binding, gates: dict[str, Gate], table: Table) -> ChainReading:
        keys = emissions.reading.named(take(emissions.data.columns, slice(1)))
        responses = [name for key in keys if key is not None for name in (key if isinstance(key, tuple) else [key])]
        varying = [name for kind in self.emissions.kinds for name in columns_named(kind, table)]
        return ChainReading(emissions.reading, self.sequence, self._has_vectors, gates, responses, varying, self.k)

    def _space(self, coefficients: dict[str, Parameter], use_priors: bool) -> Space:
        """The chain's."""
        parameters: dict[str, Parameter] = {}
        fixed: Params = {}
        for rank, (name, given) in enumerate(self._chain.items(), 1):
            simplex = Simplex((self.k,) * rank)
            if own := coefficients.get(name):
                parameters[name] = own if rank == 1 else replace(own, constraint=own.constraint.stacked(self.k))
            elif self.k == 1 or isinstance(given, np.ndarray):
                partly = PartlyFixed.of(np.ones(simplex.shape) if self.k == 1 else given)
                parameters[name] = Parameter(partly if 0 < partly.size < simplex.size else simplex)
                fixed |= {} if partly.size else {name: partly.known}
            else:
                parameters[name] = Parameter(simplex, given)
        space = Space.of(parameters, fixed, use_priors)
        if any(prior.corner() for prior in space.priors.values()):
            raise ModelError("An HMM's coefficients need smooth priors, which Laplace is not.")
        return space

    def _likelihood(self, mixture: Any, chain: Space) -> HiddenMarkov:
        own = mixture.space

        def joined(first: Params, second: Params) -> Params:
            return first | {name: value for name, value in second.items() if name != "weights"}

        constraints = joined(chain.constraints, own.constraints)
        names = (*CHAIN, *own.names[1:])
        space = Space(constraints, joined(chain.fixed, own.fixed), chain.priors | own.priors, own.joint_prior, names)
        has_offset = any(linear.offset is not None for linear in self.regressed.values())  # which singles out state 0
        exchangeable = mixture.exchangeable and treats_states_alike(chain) and not has_offset
        kind = SummedHiddenMarkov if mixture.summed else HiddenMarkov
        return kind(
            space, mixture, self.k, exchangeable, has_forbidden_moves(chain) or is_regressed(chain, "transition")
        )


class _Emissions(Mixture):
    role, part = "An HMM's emission", "state"

    def check_enough_rows(self, likelihood: Any, data: Dataset) -> None:
        """States that emit alike may still differ in how they move, unless they can close in on single values."""
        if likelihood.can_collapse:
            super().check_enough_rows(likelihood, data)


def _on(rowless: Binding, data: Dataset) -> Binding:
    model = cast(HiddenMarkov, rowless.likelihood)
    sequences = model.arranged(data)
    model = replace(model, is_lone=np.bool_(len(sequences.lengths) == 1))
    return replace(rowless, likelihood=model, data=sequences, again=partial(_on, rowless))


def _start(of_emissions: Any, data: Sequences) -> Params:
    return of_emissions(data.emitted)


def _emitted(data: Dataset, n: int) -> Params:
    """A step with no observation borrows one, which is not counted, so that derivatives stay finite."""
    if data.kept is None:
        return {EMITTED: data.columns, SEEN: np.ones(n, bool)}
    return {EMITTED: take(data.columns, np.cumsum(data.kept) - 1), SEEN: data.kept}


def _check_counts(counts: np.ndarray | None, steps: Params) -> None:
    if counts is None:
        return
    of_sequence, opens = np.zeros(steps[SEQUENCE].max() + 1), steps[TIME] == 0
    of_sequence[steps[SEQUENCE][opens]] = counts[opens]
    if (differs := counts != of_sequence[steps[SEQUENCE]]).any():
        raise DataError(
            f"In an HMM a count or a weight belongs to a whole sequence, but it changes at {name_rows(differs)}. "
            "To leave out one observation, mark it missing with NaN."
        )


def _checked(name: str, given: Any, shape: tuple[int, ...]) -> Any:
    if given is None or isinstance(given, Linear):
        return given
    if isinstance(given, Family):
        if not isinstance(given, Dirichlet):
            raise ModelError(f"The prior on `{name}` must be a jx.Dirichlet, but is {given}.")
        given.check_as_prior(name, shape)
        return given
    values = as_numbers(given, f"`{name}`")
    if values.shape != shape:
        raise ModelError(f"`{name}` has shape {values.shape}, but {shape[0]} states need shape {shape}.")
    sums, has_free = np.nansum(values, axis=-1, keepdims=True), np.isnan(values).any(axis=-1, keepdims=True)
    if (values < 0).any() or (sums > 1 + 1e-6).any() or (~has_free & (sums < 1 - 1e-6)).any():
        rows = " in each row, as [from][to]" * (len(shape) > 1)
        raise ModelError(
            f"`{name}` must be non-negative and sum to 1{rows}, but is {shown(values)}. NaN marks a free entry."
        )
    return values / np.where(has_free, np.maximum(sums, 1), sums)
