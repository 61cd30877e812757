"""The binomial distribution."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.errors import ModelError
from jaxest.families.beta import Beta
from jaxest.families.conjugate import PseudoData, stacked
from jaxest.families.formulas import log_complement, log_of, whole_among
from jaxest.families.summed import Settle, SummedFamily
from jaxest.models.constraints import Bounded, Constraint
from jaxest.numerics.incomplete import log_beta_tails
from jaxest.numerics.special import LOG_ZERO, log_beta_kernel, log_choose
from jaxest.numerics.trees import Array, Params


class Binomial(SummedFamily):
    """The number of successes in a known number of trials.

    Parameters
    ----------
    p : number or family, optional
        The chance of success: estimated if left out, fixed if a number, given a prior if a family.
    trials : int or str
        The number of trials, or the column that holds it.
    y : str, optional
        The response's column.

    Examples
    --------
    >>> import jaxest as jx
    >>> print(round(jx.fit_mle(jx.Binomial(trials=100), [70]).params["p"], 6))
    0.7
    """

    support = (0.0, np.inf)
    support_text = "whole numbers from 0 to the number of trials"
    is_discrete = True

    def __init__(self, p: Any = None, trials: Any = None, *, y: Any = None) -> None:
        is_number = np.ndim(trials) == 0 and np.asarray(trials).dtype.kind in "iuf"
        is_count = is_number and trials >= 1 and trials % 1 == 0
        if not (is_count or isinstance(trials, str)):
            raise ModelError(f"Binomial needs `trials=`, a positive whole number or a column name; got {trials!r}.")
        super().__init__({"p": p}, y, known={"trials": float(trials) if is_count else trials})
        self.trials = int(trials) if is_count else trials

    def constraints(self, center: np.ndarray, unit: np.ndarray) -> dict[str, Constraint]:
        return {"p": Bounded(low=0.0, high=1.0, closed=True)}

    def in_support(self, row: Params) -> Array:
        return whole_among((row["y"] >= 0) & (row["y"] <= self.known(row, "trials")), row["y"])

    def span(self) -> tuple[Array, Array]:
        return 0.0, self.constants.get("trials", np.inf)

    def check_known(self, key: str, values: np.ndarray) -> tuple[np.ndarray, str]:
        return whole_among(np.isfinite(values) & (values >= 0), values), "whole numbers of trials"

    def log_density(self, params: Params, row: Params) -> Array:
        successes, failures = row["y"], self.known(row, "trials") - row["y"]
        log_p, log_q = log_of(params, "p", successes == 0), log_complement(params, "p", failures == 0)
        is_mixed = (successes > 0) & (failures > 0)
        # With many trials the binomial coefficient all but cancels the powers, so they are taken together.
        a, b = jnp.where(is_mixed, successes, 1.0), jnp.where(is_mixed, failures, 1.0)
        mixed = log_beta_kernel(a, b, params["p"], jnp.exp(log_q), log_p, log_q) + jnp.log(1 / a + 1 / b)
        return jnp.where(is_mixed, mixed, successes * log_p + failures * log_q)

    def log_tails(self, params: Params, row: Params) -> tuple[Array, Array]:
        failures = self.known(row, "trials") - row["y"]
        is_all = failures == 0
        log_p, log_q = log_of(params, "p"), log_complement(params, "p")
        shapes = row["y"] + 1.0, jnp.where(is_all, 1.0, failures)
        above, below = log_beta_tails(*shapes, params["p"], jnp.exp(log_q), log_p, log_q)
        return jnp.where(is_all, 0.0, below), jnp.where(is_all, -jnp.inf, above)

    def log_base(self, rows: Params) -> Array:
        return log_choose(self.known(rows, "trials"), rows["y"])

    def draw(self, params: Params, key: Array, row: Params) -> Array:
        return jax.random.binomial(key, self.known(row, "trials"), params["p"]).astype(int)

    def expected(self, params: Params, row: Params) -> Array:
        return self.known(row, "trials") * params["p"]

    def features(self, rows: Params) -> Array:
        trials = self.known(rows, "trials")
        return rows["y"] / (trials + (trials == 0))

    def statistics(self, rows: Params, origin: Array) -> Array:
        return jnp.stack([jnp.ones_like(rows["y"]), rows["y"], self.known(rows, "trials") - rows["y"]])

    def natural(self, params: Params, origin: Array) -> Array:
        return jnp.maximum(jnp.stack([0.0, jnp.log(params["p"]), jnp.log1p(-params["p"])]), LOG_ZERO)

    def estimate(self, means: Array, origins: Array, settle: Settle) -> Params:
        return {"p": settle("p", means[:, 1] / (means[:, 1] + means[:, 2]))}

    def pseudo_data(self, priors: Mapping[str, Any], joint: Any, origins: Array) -> PseudoData | None:
        if not isinstance(prior := priors.get("p"), Beta):
            return None
        # The size only divides the counts, and 1 more keeps that of an empty component from 0.
        return PseudoData(("p",), stacked(1.0, *prior.pseudo_counts), slice(1, None))

    def rough_slots(self, shared: Collection[str]) -> Collection[str]:
        return shared

    def scipy(self, params: Params) -> Any:
        from scipy import stats

        return stats.binom(self.trials, params["p"])

    def mode_of(self, params: Params) -> Array:
        return np.minimum(np.floor((self.trials + 1) * params["p"]), self.trials)

    def _settings_shown(self) -> list[str]:
        return [f"trials={self.trials!r}"]
