"""A fit's options, checked, and the solver that they ask for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxest.errors import ModelError, whole_number
from jaxest.estimation.kinks import declared_solver
from jaxest.models.likelihood import Likelihood
from jaxest.solvers.em import AcceleratedEm, CheckedEm, PlainEm
from jaxest.solvers.first_order import FirstOrder, Optimiser, lbfgs
from jaxest.solvers.lane import Solver
from jaxest.solvers.nelder_mead import NelderMead
from jaxest.solvers.newton import POLISH, Newton

NEWTON_BY_DEFAULT = 256  # coordinates; beyond this, first-order steps are cheaper
LARGEST_HESSIAN = 3000  # coordinates
MOST_ITERATIONS = 20_000
MOST_RESTARTS = 10_000
NOISY_STARTS = 32  # of a mixture on minibatches, whose starts never end close enough to be seen to agree
EM_METHODS = ("em", "plain_em")
METHOD_NAMES = {
    "newton": "damped Newton",
    "lbfgs": "L-BFGS",
    "nelder_mead": "Nelder-Mead",
    "em": "EM",
    "plain_em": "plain EM",
    "hard_em": "hard EM",
    "optax": "an optax optimiser",
    "cutting_planes": "cutting planes",
    "proximal_newton": "proximal Newton",
}
SOLVERS = {
    "newton": Newton,
    "lbfgs": lbfgs,
    "nelder_mead": NelderMead,
    "em": AcceleratedEm,
    "plain_em": PlainEm,
    "hard_em": PlainEm,
}


class Options(NamedTuple):
    """As the user gave them."""

    init: Any = None
    restarts: Any = None
    method: Any = "auto"
    tol: Any = None
    max_iter: Any = None
    seed: Any = 0


@dataclass(frozen=True)
class Settings:
    method: str
    solver: Solver
    inits: list[Mapping[str, Any]]
    restarts: int | None
    tol: float  # the gain that the verdict allows
    max_iter: int
    is_capped: bool  # whether `max_iter` is the user's
    runs_out: bool  # `tol=0`: exactly `max_iter` iterations
    seed: int
    batch_size: int | None = None

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        n_obs: float,
        init: Any,
        restarts: Any,
        method: Any,
        tol: Any,
        max_iter: Any,
        seed: Any,
    ) -> "Settings":
        inits = [] if init is None else list(init) if isinstance(init, list | tuple) else [init]
        if wrong := [start for start in inits if not isinstance(start, Mapping)]:
            raise ModelError(f"`init` must be a dict of parameter values or a list of them, but holds {wrong[0]!r}.")
        if restarts is not None and not len(inits) <= whole_number(restarts, "`restarts`", 1) <= MOST_RESTARTS:
            raise ModelError(f"`restarts` is {restarts}, but must be from {len(inits) or 1} to {MOST_RESTARTS:,}.")
        if tol is not None and not (isinstance(tol, int | float | np.number) and 0 <= tol < np.inf):
            raise ModelError(f"`tol` must be a number of at least 0, but is {tol!r}.")
        if tol == 0 and max_iter is None:
            raise ModelError("`tol=0` runs exactly `max_iter` iterations, so it needs `max_iter`.")
        name, solver = _choose_solver(method, likelihood)
        cap = 3000 if name == "newton" else MOST_ITERATIONS
        cap = cap if max_iter is None else whole_number(max_iter, "`max_iter`", 0)
        batch_size = method.batch_size if isinstance(method, Optimiser) else None
        if batch_size and likelihood.sequential:
            raise ModelError("`batch_size` needs independent rows, but an HMM's are time steps. Leave it out.")
        restarts = restarts or len(inits) or (NOISY_STARTS if batch_size and likelihood.latent else None)
        return cls(
            name,
            solver,
            inits,
            restarts,
            float(tol or default_tol(n_obs)),
            cap,
            max_iter is not None,
            tol == 0,
            whole_number(seed, "`seed`", 0),
            batch_size,
        )

    @property
    def is_textbook(self) -> bool:
        """Whether every start runs on all rows to its own end, and the best is reported as it stands."""
        return self.runs_out or self.method in ("plain_em", "hard_em")

    @property
    def final_tol(self) -> float:
        """The gain that the solver is run to, by its own estimate, so that the verdict finds less than `tol`."""
        if self.method == "newton" or self.is_rough:
            return min(POLISH, self.tol)
        return self.tol / (2 if self.method == "em" else 100)

    @property
    def is_rough(self) -> bool:
        """Whether the solver is one for kinks."""
        return self.method in ("cutting_planes", "proximal_newton")

    @property
    def prunes(self) -> bool:
        return self.method == "em" and not self.runs_out

    def iterations_left(self, done: int) -> int:
        return 0 if self.is_textbook else max(self.max_iter - int(done), 0)

    @property
    def may_subsample(self) -> bool:
        return not self.is_textbook and self.method in ("em", "newton")


def default_tol(n_obs: float) -> float:
    """At its loosest, this leaves the estimates a seventieth of a standard error from the maximum."""
    return min(max(1e-6, 1e-10 * n_obs), 1e-4)


def _choose_solver(method: Any, likelihood: Likelihood) -> tuple[str, Solver]:
    size = likelihood.space.size
    if optimiser := Optimiser.of(method):
        return "optax", FirstOrder(optimiser.transform)
    names = ["auto", *SOLVERS]
    if not isinstance(method, str) or method not in names:
        raise ModelError(f"`method` must be one of {names} or an optax optimiser, but is {method!r}.")
    if likelihood.has_own_steps and method in ("auto", *EM_METHODS):
        if likelihood.space.n_listed().any():
            raise ModelError("`m_step` cannot move a parameter that has a Choice prior. Use method='newton'.")
        return ("plain_em", CheckedEm(PlainEm())) if method == "plain_em" else ("em", CheckedEm(AcceleratedEm()))
    if not likelihood.latent and likelihood.space.corners()[0].any() and size > LARGEST_HESSIAN:
        raise ModelError(f"A model with a Laplace prior takes up to {LARGEST_HESSIAN:,} parameters; this has {size:,}.")
    if method == "auto" and not likelihood.latent and (rough := declared_solver(likelihood)):
        return rough
    if method == "auto":
        is_small = size <= NEWTON_BY_DEFAULT and not likelihood.latent
        method = "newton" if is_small else "em" if likelihood.summed or likelihood.latent else "lbfgs"
    elif method.endswith("em") and not (likelihood.latent or (likelihood.has_gaps and method in EM_METHODS)):
        others = ", missing cells, or a jx.Model with `e_step` and `m_step`" * (method in EM_METHODS)
        raise ModelError(f"method={method!r} needs a model with latent variables, such as jx.Mixture{others}.")
    if method == "newton" and size > LARGEST_HESSIAN:
        raise ModelError(f"Newton's method takes up to {LARGEST_HESSIAN:,} parameters; this model has {size:,}.")
    return method, SOLVERS[method]()  # type: ignore[operator]
