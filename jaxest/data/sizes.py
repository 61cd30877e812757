"""How many rows go in a bucket, a block and a chunk."""

import math
from collections.abc import Callable

from jaxest.data.placement import Placement
from jaxest.numerics.trees import power_of_two

LARGEST_CHUNK = 4096
SMALLEST_CHUNK = 64
# Up to this many rows and cells, compiling takes far longer than any one fit.
SMALL_ROWS, SMALL_CELLS = 1024, 2**15
# Numbers that the work on one chunk may hold. Work too light to gain from threads stays in one core's cache.
SCRATCH, LIGHT_SCRATCH = 2**20, 2**14
# On an accelerator a chunk must fill the device, and may take this share of its memory several times over.
LARGEST_ACCELERATED, SCRATCH_SHARE = 2**18, 1 / 64
BLOCK_CELLS, LARGEST_BLOCK = 2**20, 2**17  # of rows that are not on the device, brought there at once


def block_size(width: int) -> int:
    """For rows of this many cells."""
    return min(power_of_two(max(BLOCK_CELLS / max(width, 1) / 1.5, SMALLEST_CHUNK)), LARGEST_BLOCK)


def chunk_size(length: int, place: Placement, width: int, light: bool) -> int:
    """For `length` rows in all, or in a block."""
    dividing = length & -length
    if place.memory:
        fitting = power_of_two(max(_scratch(place) / width, SMALLEST_CHUNK))
        return min(fitting, LARGEST_ACCELERATED, max(length // 4, 4 * LARGEST_CHUNK), dividing)
    fitting = power_of_two(max(SCRATCH // width, SMALLEST_CHUNK))
    if light:
        fitting = min(fitting, power_of_two(max(LIGHT_SCRATCH // width, 256)))
    # A small bucket is cut in eight, so that little of the work is on padding.
    return min(fitting, LARGEST_CHUNK, power_of_two(max(length // 8, 128)), dividing)


def most_lanes(place: Placement, width: Callable[[int], int], wanted: int) -> int:
    """As many of those wanted as leave an accelerator room for a chunk. `width` is a function of their number."""
    while wanted > 1 and place.memory and width(wanted) * LARGEST_CHUNK > _scratch(place):
        wanted //= 2
    return wanted


def _scratch(place: Placement) -> float:
    return SCRATCH_SHARE * place.memory / 8


def even_length(n: int, count: int) -> int:
    """Of arrays that `count` devices share. Fine buckets keep the last from getting little but padding."""
    share = -(-n // count)
    step = power_of_two(share) // (8 if share > LARGEST_CHUNK // 4 else 1)
    return count * -(-share // step) * step


def roomy_bucket(length: int, cells: int) -> int:
    """For rows of so many cells, whose padding is skipped. While that takes little memory, a power of four."""
    roomy = max(4 ** math.ceil(math.log2(length) / 2), SMALL_ROWS)
    return roomy if roomy * cells <= 8 * SMALL_CELLS else bucket(length)


def bucket(length: int) -> int:
    """A power of two; for large data, where the padding costs device memory, an eighth of the way to one."""
    coarse = power_of_two(length)
    step = coarse if coarse <= 2**20 else coarse // 16
    return -(-length // step) * step
