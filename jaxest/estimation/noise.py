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
FAR_OUT, ON_THE_WAY = 10.0, 25.0  # log coordinates
MOST_STEPS = 100


def noisy_point(objective: Objective, theta: np.ndarray) -> np.ndarray | None:
    """`theta` or a point on the way to it, if the objective is noisy there. Built-in families never are."""
    sizes = np.abs(theta) * objective.logarithmic
    if not (objective.likelihood.is_opaque and FAR_OUT < sizes.max() < np.inf):
        return None
    # Much further out, terms that should cancel may vanish altogether, and leave a smooth but wrong function.
    on_the_way = [_with(theta, j, np.copysign(ON_THE_WAY, theta[j])) for j in np.flatnonzero(sizes > ON_THE_WAY)[:8]]
    return next((point for point in [*on_the_way, theta] if _noise(objective, point) > POLISH), None)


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
        trials = [_with(theta, j, theta[j] / 2) for j in far]
        noises = [_noise(objective, trial) for trial in trials]
        if not min(noises) < noise / 2:
            break
        theta, noise = trials[int(np.argmin(noises))], min(noises)
    return theta


def _noise(objective: Objective, theta: np.ndarray) -> float:
    """Beyond the sum's own rounding, from third differences over short steps. Their median is blind to a kink."""
    values = values_at(objective, theta + 1e-6 * np.arange(32)[:, None] * objective.logarithmic)
    if not np.isfinite(values).all():
        return 0.0
    return max(float(np.median(np.abs(np.diff(values, 3))) / 3 - 10 * rounding(values[0])), 0.0)


def _with(theta: np.ndarray, j: np.integer, value: float) -> np.ndarray:
    return np.where(np.arange(len(theta)) == j, value, theta)
