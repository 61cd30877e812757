"""From a sample's regular maximum to that of all the rows, with as few Hessians as can be.

A step by the sample's covariance needs only a gradient, and gains all but about `parameters / rows` of what is left.
"""

from collections.abc import Callable

import numpy as np

from jaxest.estimation.objective import Objective
from jaxest.estimation.verdict import Verdict
from jaxest.numerics.trees import concatenate
from jaxest.solvers.driver import trace_of
from jaxest.solvers.evaluate import derivatives_at, gradient_at
from jaxest.solvers.lane import rounding

MOST_PASSES = 12
CLOSE = 1e-11  # a gain per observation, within which the errors no longer change in their sixth digit
SLOW = 0.05  # a step that leaves this share of the gain calls for a new Hessian


def refine(objective: Objective, sample: Verdict, tol: float, on_pass: Callable[[], None]) -> Verdict | None:
    """None unless every step gains, and the curvature at the end is much as it was before."""
    assert sample.root is not None
    theta, root, steps = sample.theta, sample.root, []
    close, value, gain, is_exact = min(tol, CLOSE * float(objective.n_obs)), -np.inf, np.inf, False
    for n_iter in range(MOST_PASSES):
        on_pass()
        last_value, last_gain, is_steady = value, gain, False
        value, gradient, *information = (derivatives_at if is_exact else gradient_at)(objective, theta)
        if not (np.isfinite(value + gradient.sum() + np.sum(information)) and value > last_value - rounding(value)):
            return None
        if is_exact:
            curvatures, directions = np.linalg.eigh(root.T @ information[0] @ root)
            if not 0.01 < curvatures[0] <= curvatures[-1] < 100:
                return None
            root, is_steady = root @ directions / np.sqrt(curvatures), 0.5 < curvatures[0] <= curvatures[-1] < 2
        steps.append(trace_of(objective, n_iter, value, theta))
        slopes = gradient @ root
        theta, gain = theta + root @ slopes, 0.5 * float(slopes @ slopes)
        if is_steady and gain <= close:  # so short a step needs no checking
            steps.append(trace_of(objective, n_iter + 1, value + gain, theta))
            return Verdict("ok", theta, value + gain, 0.0, root=root, steps=[(objective.n_rows, concatenate(steps))])
        left = gain / max(last_gain, 1e-300)
        is_exact = left > SLOW or gain * (left or SLOW) <= close
    return None
