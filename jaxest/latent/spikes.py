"""Telling a component that has closed in on a few chance points from a tight, real cluster.

A mixture's likelihood is unbounded, and has local maxima at components that fit a few rows which
happen to lie close together, or nearly in a plane. The more starts, the likelier that the highest
maximum found is one of these.
"""

import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.families.independent_answers import answer_counts
from jaxest.families.independent_summed import SummedItems, is_unanswered
from jaxest.families.summed import SummedFamily
from jaxest.numerics.trees import Params

# Variances, in a component's thinnest direction, below which it counts as narrow.
BESIDE_THE_DATA = 1e-4
BESIDE_THE_COMPONENTS = 1e-2


def well_populated(d: int) -> float:
    """With this many rows, a component is real however narrow."""
    return 10 + 5 * d


def find_spikes(family: SummedFamily, components: list[Params], sizes: np.ndarray, data: Dataset) -> list[int]:
    if isinstance(family, SummedItems):
        return _spikes_in_items(family, components, sizes, data)
    d = data.columns["y"][0].size
    spikes = np.flatnonzero(sizes < family.fewest_rows(d)).tolist()
    doubtful = np.flatnonzero(sizes < well_populated(d))
    if spikes or not doubtful.size:
        return spikes
    spreads = np.array([family.spread(component) for component in components])
    within = np.tensordot(sizes / sizes.sum(), spreads, 1)
    glance = data.glance()
    overall = np.atleast_2d(np.cov(family.features(glance.columns).T, aweights=glance.weights, ddof=0))
    return [
        int(j)
        for j in doubtful
        if _thinness(spreads[j], overall) < BESIDE_THE_DATA and _thinness(spreads[j], within) < BESIDE_THE_COMPONENTS
    ]


def _spikes_in_items(family: SummedItems, components: list[Params], sizes: np.ndarray, data: Dataset) -> list[int]:
    """Each item is judged alone, by the rows that answer it. A width that the components share cannot narrow in one."""
    answers = np.tile(sizes[:, None], len(family.items))
    if np.isnan(data.columns["y"][:, [item.column for item in family.narrowing()]]).any():
        stacked = {slot: np.stack([component[slot] for component in components]) for slot in family.slots}
        answers = np.asarray(answer_counts(family, stacked, sizes, data.to_rows())[0]) * sizes.sum() / data.n_obs
    spikes: set[int] = set()
    for item in family.narrowing():
        own = [item.own(component) for component in components]
        unshared = [slot for slot in own[0] if any(np.any(c[slot] != own[0][slot]) for c in own)]
        if not item.family.can_collapse(unshared):
            continue
        # A component that skips the item has the width of all its answers, and is excused unless it has narrowed.
        spreads = np.ravel([item.family.spread(component) for component in own])
        skips = is_unanswered(item.family, unshared, answers[:, item.column], sizes)
        judged = np.flatnonzero(~skips | (spreads < BESIDE_THE_COMPONENTS * spreads[~skips].min(initial=np.inf)))
        found = find_spikes(item.family, [own[j] for j in judged], answers[judged, item.column], item.answered(data))
        spikes.update(judged[found].tolist())
    return sorted(spikes)


def _thinness(spread: np.ndarray, reference: np.ndarray) -> float:
    """The least ratio, over directions, of the variance under `spread` to that under `reference`."""
    sds = np.sqrt(np.diag(spread))
    values, vectors = np.linalg.eigh(spread / np.outer(sds, sds))
    whiten = vectors / np.sqrt(np.maximum(values, 1e-16)) / sds[:, None]
    return 1 / max(np.linalg.eigvalsh(whiten.T @ reference @ whiten)[-1], 1e-300)
