"""Maximum likelihood, MAP, posteriors and many-restart EM on JAX.

Importing this package turns on JAX's 64-bit mode, unless `JAX_ENABLE_X64` is set.
"""

from jaxest import plots  # noqa: F401  (gives results their pictures)
from jaxest.bayes.comparison import compare
from jaxest.bayes.fitting import fit_posterior
from jaxest.bayes.loading import load
from jaxest.bayes.posterior import Posterior
from jaxest.errors import DataError, FitWarning, ModelError
from jaxest.estimation.densities import log_likelihood, log_posterior
from jaxest.estimation.fit import Fit
from jaxest.estimation.fits import Fits
from jaxest.estimation.fitting import fit_map, fit_mle
from jaxest.estimation.many import fit_many
from jaxest.estimation.simulation import simulate
from jaxest.families.bernoulli import Bernoulli
from jaxest.families.beta import Beta
from jaxest.families.binomial import Binomial
from jaxest.families.categorical import Categorical
from jaxest.families.cauchy import Cauchy
from jaxest.families.censored import Censored
from jaxest.families.choice import Choice
from jaxest.families.dirichlet import Dirichlet
from jaxest.families.exponential import Exponential
from jaxest.families.gamma import Gamma
from jaxest.families.gev import GEV
from jaxest.families.gpd import GPD
from jaxest.families.half_cauchy import HalfCauchy
from jaxest.families.half_normal import HalfNormal
from jaxest.families.independent import Independent
from jaxest.families.inverse_gamma import InverseGamma
from jaxest.families.inverse_wishart import InverseWishart
from jaxest.families.joint_priors import NormalInverseGamma, NormalInverseWishart
from jaxest.families.laplace import Laplace
from jaxest.families.log_normal import LogNormal
from jaxest.families.multinomial import Multinomial
from jaxest.families.multivariate_normal import MultivariateNormal
from jaxest.families.multivariate_t import MultivariateT
from jaxest.families.negative_binomial import NegativeBinomial
from jaxest.families.normal import Normal
from jaxest.families.ordinal import Ordinal
from jaxest.families.poisson import Poisson
from jaxest.families.shifted import Shifted
from jaxest.families.student_t import StudentT
from jaxest.families.truncated import Truncated
from jaxest.families.uniform import Uniform
from jaxest.families.von_mises import VonMises
from jaxest.families.weibull import Weibull
from jaxest.families.zero_inflated import ZeroInflated
from jaxest.latent.hmm import HMM
from jaxest.latent.mixture import Mixture
from jaxest.models.custom import Model
from jaxest.models.linear import Linear
from jaxest.models.parameters import covariance, interval, nonnegative, ordered, positive, real, simplex
from jaxest.numerics.precision import enable_x64
from jaxest.uncertainty.bootstrap import Bootstrap, bootstrap
from jaxest.uncertainty.delta import delta
from jaxest.uncertainty.likelihood_ratio import lr_test
from jaxest.uncertainty.profile import profile_interval
from jaxest.uncertainty.robust import robust_se
from jaxest.uncertainty.selection import Selection, select
from jaxest.uncertainty.study import study

enable_x64()

__all__ = [
    "GEV",
    "GPD",
    "HMM",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Bootstrap",
    "Categorical",
    "Cauchy",
    "Censored",
    "Choice",
    "DataError",
    "Dirichlet",
    "Exponential",
    "Fit",
    "FitWarning",
    "Fits",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "InverseGamma",
    "InverseWishart",
    "Laplace",
    "Linear",
    "LogNormal",
    "Mixture",
    "Model",
    "ModelError",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateT",
    "NegativeBinomial",
    "Normal",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Ordinal",
    "Poisson",
    "Posterior",
    "Selection",
    "Shifted",
    "StudentT",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "bootstrap",
    "compare",
    "covariance",
    "delta",
    "fit_many",
    "fit_map",
    "fit_mle",
    "fit_posterior",
    "interval",
    "load",
    "log_likelihood",
    "log_posterior",
    "lr_test",
    "nonnegative",
    "ordered",
    "positive",
    "profile_interval",
    "real",
    "robust_se",
    "select",
    "simplex",
    "simulate",
    "study",
]
