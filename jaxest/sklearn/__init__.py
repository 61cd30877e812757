"""Estimators that stand in for scikit-learn's. Unlike `jaxest` itself, this module imports scikit-learn."""

from jaxest.sklearn.gaussian_mixture import GaussianMixture

__all__ = ["GaussianMixture"]
