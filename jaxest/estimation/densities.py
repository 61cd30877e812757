"""A model and its data as pure functions of the parameters."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxest.data.rows import Rows, total
from jaxest.errors import ModelError
from jaxest.estimation.fitting import pose
from jaxest.estimation.objective import finite_or_impossible
from jaxest.models.likelihood import Estimable, Likelihood
from jaxest.numerics.precision import jit
from jaxest.numerics.trees import Array, Params


def log_likelihood(model: Estimable, data: Any, *, counts: Any = None) -> jax.tree_util.Partial:
    """The total log-likelihood as a function of `params`, for use under `jit`, `grad` and `vmap`.

    `params` is a dict shaped like `Fit.params`; fixed slots may be left out. The function is a
    pytree, so when it is passed to a jitted function its data are arguments and not constants.

    Examples
    --------
    >>> import jax
    >>> import jaxest as jx
    >>> loglik = jx.log_likelihood(jx.Normal(scale=1.0), [1.0, 2.0, 6.0])
    >>> print(jax.grad(loglik)({"loc": 0.0})["loc"])
    9.0
    """
    return _density(model, data, counts, use_priors=False)


def log_posterior(model: Estimable, data: Any, *, counts: Any = None) -> jax.tree_util.Partial:
    """As `log_likelihood`, plus the log prior. There is no Jacobian, so its maximum is `fit_map`'s."""
    return _density(model, data, counts, use_priors=True)


def _density(model: Estimable, data: Any, counts: Any, use_priors: bool) -> jax.tree_util.Partial:
    use_priors = use_priors and getattr(model, "has_prior", True)
    binding = pose(model, data, counts, None, None, use_priors=use_priors).binding
    return jax.tree_util.Partial(_evaluate, binding.likelihood.centred(), binding.data.to_rows(differentiable=True))


def _evaluate(likelihood: Likelihood, rows: Rows, params: Params) -> Array:
    space = likelihood.space
    if not set(space.free) <= set(params) <= set(space.names):
        raise ModelError(f"`params` has {list(params)}, but the model's parameters are {space.free}.")
    values = {name: jnp.asarray(value, float) for name, value in params.items()}
    for name, value in values.items():
        if value.shape != (shape := space.constraints[name].shape):
            raise ModelError(f"`{name}` has shape {value.shape}, but needs shape {shape}.")
    return _total(likelihood, rows, values)


@jit
def _total(likelihood: Likelihood, rows: Rows, values: Params) -> Array:
    params = likelihood.space.from_public(likelihood.space.fixed | values)
    loglik = total(partial(likelihood.chunk_loglik, params), rows, likelihood.width())
    return finite_or_impossible(loglik) + likelihood.log_prior(params)
