"""Maximum likelihood, MAP and many-restart EM on JAX.

Importing this package turns on JAX's 64-bit mode, unless `JAX_ENABLE_X64` is set.
"""

from jaxest.errors import DataError, FitWarning, ModelError
from jaxest.estimation.densities import log_likelihood, log_posterior
from jaxest.estimation.fit import Fit
from jaxest.estimation.fitting import fit_map, fit_mle
from jaxest.families.bernoulli import Bernoulli
from jaxest.families.beta import Beta
from jaxest.families.binomial import Binomial
from jaxest.families.multivariate_normal import MultivariateNormal
from jaxest.families.normal import Normal
from jaxest.latent.mixture import Mixture
from jaxest.models.custom import Model
from jaxest.models.linear import Linear
from jaxest.models.parameters import covariance, interval, nonnegative, ordered, positive, real, simplex
from jaxest.numerics.precision import enable_x64

enable_x64()

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "DataError",
    "Fit",
    "FitWarning",
    "Linear",
    "Mixture",
    "Model",
    "ModelError",
    "MultivariateNormal",
    "Normal",
    "covariance",
    "fit_map",
    "fit_mle",
    "interval",
    "log_likelihood",
    "log_posterior",
    "nonnegative",
    "ordered",
    "positive",
    "real",
    "simplex",
]
