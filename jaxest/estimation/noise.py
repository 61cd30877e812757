"""A log-likelihood that loses its digits on the way to a limit, as differences of log-gammas do.

Rounding there makes maxima of its own. So the climb is redone from further back, and stopped while it is still sound.
"""

import numpy as np

from jaxest.estimation.objective import Objective
from jaxest.numerics.trees import take
from jaxest.solvers.driver import Batch
from jaxest.solvers.evaluate import values_at
from jaxest.solvers.lane import Code, Lane, rounding
from jaxest.solvers.newton import POLISH, Newton

SOUND = 1e-4  # the noise that a climb may have, as a share of the gain left
FAR_OUT = 10.0  # a log coordinate
MOST_STEPS = 100


def is_noisy(objective: Objective, theta: np.ndarray, value: float) -> bool:
    """Built-in families keep their digits, so only a user's function is tried."""
    is_far_out = (np.abs(theta) > FAR_OUT) & objective.logarithmic
    is_suspect = objective.likelihood.is_opaque and is_far_out.any() and np.isfinite(value)
    return bool(
        is_suspect and _noise(objective, theta) > POLISH + 10 * rounding(min(abs(value), 1e3 * objective.n_obs))
    )


def last_sound_lane(objective: Objective, theta: np.ndarray, held: np.ndarray) -> Lane | None:
    """Newton's lane where noise begins to tell, if it is then taking equal steps down an exponential."""
    batch = Batch(Newton(), keeps_history=False)
    index = batch.add(Newton().init(objective, _backed_off(objective, theta)[None], np.diag(1.0 * ~held)))
    for until in range(1, MOST_STEPS):
        batch.run(objective, index, until, POLISH, 1)
        lane = take(batch.lanes, 0)
        is_steady = lane.memory.softening < 0.8 and 0.85 < lane.memory.persistence < 1.15
        if is_steady and _noise(objective, lane.theta) > SOUND * lane.gain:
            return lane
        if lane.code != Code.RUNNING:
            break
    return None


def _backed_off(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """Halve the far log coordinates one at a time, for as long as that quietens the objective."""
    noise = _noise(objective, theta)
    while len(far := np.flatnonzero((np.abs(theta) > FAR_OUT / 2) & objective.logarithmic)):
        trials = [np.where(np.arange(len(theta)) == j, theta / 2, theta) for j in far]
        noises = [_noise(objective, trial) for trial in trials]
        if not min(noises) < noise / 2:
            break
        theta, noise = trials[int(np.argmin(noises))], min(noises)
    return theta


def _noise(objective: Objective, theta: np.ndarray) -> float:
    """From third differences over steps too short to show a curve. Their median is blind to a kink."""
    values = values_at(objective, theta + 1e-6 * np.arange(32)[:, None] * objective.logarithmic)
    return float(np.median(np.abs(np.diff(values, 3))) / 3) if np.isfinite(values).all() else 0.0
