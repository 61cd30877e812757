"""Packing sequences end to end into tracks of one length, so that padding is a small part of the work."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from jaxest.numerics.trees import power_of_two

SHORTEST_TRACK = 64
FEW_STEPS = 4096  # with no more, sharing a compiled program saves more than padding costs
CANDIDATES = 12  # lengths of track that are tried
NEARLY_AS_GOOD = 1.15  # a shorter track stays in the cache


def track_length(lengths: np.ndarray) -> int:
    """A bucket that holds the longest of these sequences, and into which they pack well."""
    is_small = lengths.sum() <= FEW_STEPS
    buckets = [_bucket(max(lengths.max(), SHORTEST_TRACK), is_small)]
    if is_small or len(lengths) == 1:
        return buckets[0]
    while len(buckets) < CANDIDATES:
        buckets.append(_bucket(buckets[-1] + 1, False))
    tally = np.unique(lengths, return_counts=True)
    costs = [length * _visited(sum(times for _, times in _fillings(*tally, length))) for length in buckets]
    return next(length for length, cost in zip(buckets, costs, strict=True) if cost <= NEARLY_AS_GOOD * min(costs))


def pack(lengths: np.ndarray, length: int) -> np.ndarray:
    """Where each sequence begins, with tracks of this `length` laid end to end."""
    distinct, counts = np.unique(lengths, return_counts=True)
    places: dict[int, list[np.ndarray]] = {own: [] for own in distinct.tolist()}
    first = 0
    for filling, times in _fillings(distinct, counts, length):
        ends = length * np.arange(first, first + times)[:, None]
        for own, copies in filling:
            places[own].append((ends + own * np.arange(copies)).ravel())
            ends = ends + own * copies
        first += times
    beginnings = np.empty(len(lengths), int)
    beginnings[np.argsort(lengths, kind="stable")] = np.concatenate([part for own in places.values() for part in own])
    return beginnings


def _fillings(distinct: np.ndarray, counts: np.ndarray, length: int) -> Iterator[tuple[list[tuple[int, int]], int]]:
    """Ways to fill a track, longest first, as lengths and their copies; each with how many tracks are filled so."""
    sizes, left = distinct.tolist(), dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    while sizes:
        filling, room, at = [], length, len(sizes)
        while at := bisect_right(sizes, room, hi=at):
            own = sizes[at := at - 1]
            filling.append((own, copies := min(left[own], room // own)))
            room -= own * copies
        times = min(left[own] // copies for own, copies in filling)
        for own, copies in filling:
            left[own] -= times * copies
            if not left[own]:
                del sizes[bisect_right(sizes, own) - 1]
        yield filling, times


def _visited(tracks: int) -> int:
    """With the padding that the last chunk brings."""
    step = min(power_of_two(tracks), 64)
    return -(-tracks // step) * step


def _bucket(length: int, is_coarse: bool) -> int:
    """A power of two, or else a quarter of the way to one."""
    step = power_of_two(length) // (1 if is_coarse else 8)
    return -(-int(length) // step) * step
