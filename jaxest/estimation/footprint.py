"""The memory that a search needs whatever the number of rows, so that one too large is refused before it starts."""

from typing import cast

from jaxest.data.memory import require_device_memory, require_memory
from jaxest.data.sizes import SMALLEST_CHUNK
from jaxest.estimation.settings import Settings
from jaxest.latent.base import Latent
from jaxest.models.likelihood import Likelihood

PER_PARAMETER = 64  # numbers in a lane: its point and its solver's last steps, twice over while lanes are added
HESSIANS = 6  # the same for Newton's method, in matrices
USUAL_STARTS, RUNNING = 32, 16  # of a mixture, and those of them that are evaluated together


def refuse_large_search(likelihood: Likelihood, settings: Settings, n_rows: int) -> None:
    size = likelihood.space.size
    starts = settings.restarts or (USUAL_STARTS if likelihood.latent else 1)
    lane = size * (HESSIANS * size if settings.method == "newton" else PER_PARAMETER)
    numbers: float = starts * lane
    if likelihood.latent:
        mixture = cast(Latent, likelihood)
        numbers += SMALLEST_CHUNK * likelihood.width(min(starts, RUNNING))
        # A start gives each of a sample's rows a share in each component, and holds a few such tables.
        numbers += 4 * mixture.k * min(n_rows, 4 * mixture.k * max(mixture.fewest_rows, 8))
    subject = f"A search over {size:,} parameters from {starts:,} start{'s' * (starts > 1)}"
    require_memory(numbers, subject, "Use fewer restarts, components or columns.")
    # Lanes take turns on the device, so there it is one that must fit.
    require_device_memory(lane + SMALLEST_CHUNK * likelihood.width(), subject, "Use fewer components or columns.")
