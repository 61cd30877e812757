"""The cases of the sweep, and the parts that run them. Importing it loads no library but NumPy."""

from sweeping import estimators, families, latent, predictions, regressions, uncertainty

CASES = {
    case.name: case
    for module in (families, regressions, latent, estimators, uncertainty, predictions)
    for case in module.CASES
}
