"""A posterior in the layout that ArviZ reads."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.bayes.predictive import pointwise
from jaxest.errors import DataError, ModelError
from jaxest.numerics.trees import take

if TYPE_CHECKING:
    from jaxest.bayes.posterior import Posterior

MOST_POINTWISE = 250_000_000  # draws times rows


def as_tree(posterior: "Posterior", with_log_likelihood: bool) -> Any:
    import arviz
    import xarray as xr

    n_chains, n_draws = posterior._inquiry.plan[:2]
    coords: dict[str, Any] = {"chain": np.arange(n_chains), "draw": np.arange(n_draws)}

    def group(arrays: dict[str, np.ndarray], axes: dict[str, list[Any]]) -> Any:
        variables, own = {}, dict(coords)
        for name, values in arrays.items():
            dims = [f"{name}_dim_{i}" for i in range(values.ndim - 2)]
            labels = [*[None] * len(dims), *axes.get(name, [])][::-1]
            for dim, length, known in zip(dims[::-1], values.shape[::-1], labels, strict=False):
                own[dim] = known or np.arange(length)
            variables[name] = ([*coords, *dims], values)
        return xr.Dataset(variables, own)

    draws = {name: np.array(posterior.draws[name]) for name in posterior._likelihood.space.free}
    groups = {"posterior": group(draws, posterior._reading.axes)}
    if by_draw := posterior._belief.checks.by_draw:
        groups["sample_stats"] = group(by_draw, {})
    if with_log_likelihood:
        values = {name: own.reshape(n_chains * n_draws, *own.shape[2:]) for name, own in draws.items()}
        logliks = pointwise(posterior._likelihood, values, _each_observation(posterior, n_chains * n_draws))
        groups["log_likelihood"] = group({"obs": logliks.reshape(n_chains, n_draws, -1)}, {})
    # ArviZ 1 needs Python 3.12, and the versions before it have a container of their own.
    return arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xr.DataTree.from_dict(groups)


def _each_observation(posterior: "Posterior", n_draws: int) -> Any:
    """The columns, with a row as often as its count."""
    if (entries := n_draws * posterior.n_obs) > MOST_POINTWISE:
        raise ModelError(
            f"Pointwise log-likelihoods would take {8e-9 * entries:,.1f} GB, and the limit is 2 GB. Use fewer draws, "
            "or to_arviz(log_likelihood=False)."
        )
    data = posterior._problem.binding.data
    if (data.weights % 1).any():
        raise DataError("A row with a fractional count cannot be left out. Use to_arviz(log_likelihood=False).")
    return take(data.columns, np.arange(len(data)).repeat(data.weights.astype(int)))
