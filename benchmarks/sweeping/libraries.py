"""Libraries that load on first use, so that a side's cold time and memory hold only what it needs."""

from importlib import import_module
from typing import Any


class Library:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(import_module(self._module), name))
        return getattr(self, name)


jx = Library("jaxest")
jx_sklearn = Library("jaxest.sklearn")
jax = Library("jax")
jnp = Library("jax.numpy")

pd = Library("pandas")
formulaic = Library("formulaic")
patsy = Library("patsy")
optimize = Library("scipy.optimize")
special = Library("scipy.special")
stats = Library("scipy.stats")

glum = Library("glum")
hmmlearn = Library("hmmlearn.hmm")
iminuit = Library("iminuit")
numpyro = Library("numpyro")
sk_linear = Library("sklearn.linear_model")
sk_mixture = Library("sklearn.mixture")
stepmix = Library("stepmix")

# `statsmodels.api` would load all of statsmodels.
sm_delta = Library("statsmodels.stats._delta_method")
sm_discrete = Library("statsmodels.discrete.discrete_model")
sm_families = Library("statsmodels.genmod.families")
sm_glm = Library("statsmodels.genmod.generalized_linear_model")
sm_linear = Library("statsmodels.regression.linear_model")
sm_ordinal = Library("statsmodels.miscmodels.ordinal_model")
sm_sandwich = Library("statsmodels.stats.sandwich_covariance")
