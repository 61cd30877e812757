"""Whether results are of the same rows."""

import numpy as np

from jaxest.estimation.fit import Fit


def how_rows_differ(a: Fit, b: Fit) -> str | None:
    """In a sentence; None if the fits are of the same rows, in any order."""
    if not np.isclose(a.n_obs, b.n_obs, rtol=1e-12):
        return f"The fits are of different rows: {a.n_obs:,} and {b.n_obs:,} observations, perhaps from missing values."
    first, second = a._observations.sketch(), b._observations.sketch()
    if first is None or second is None:
        return None
    censored = first.n_censored, second.n_censored
    if abs(censored[0] - censored[1]) > 1e-9 * a.n_obs:
        return f"The fits are of different rows: {censored[0]:,g} and {censored[1]:,g} of them are censored."
    kept = [mask for fit in (a, b) if (mask := fit._observations.kept) is not None]
    ours, theirs = first.moments, second.moments

    def agree(x: np.ndarray, y: np.ndarray) -> bool:
        return x.shape == y.shape and np.allclose(
            x, y, rtol=0, atol=1e-9 * np.abs(x[1:]).max(initial=0) + 1e-13 * abs(x[0]).max()
        )

    common = ours.keys() & theirs.keys()
    is_same = all(agree(ours[name], theirs[name]) for name in common) and any(
        agree(x, y) for x in ours.values() for y in theirs.values()
    )
    if not common and None not in {*ours, *theirs}:  # two columns of 0 and 1 easily share their moments
        is_same = is_same and _have_a_column_in_common(a, b)
    if is_same and (len(kept) < 2 or len(kept[0]) != len(kept[1]) or np.array_equal(kept[0], kept[1])):
        return None
    return "The fits are of different rows, responses or weights."


def _have_a_column_in_common(a: Fit, b: Fit) -> bool:
    """Row for row. True if that cannot be told, since one fit has its rows grouped."""
    if a._observations.are_withheld or b._observations.are_withheld:
        return True
    ours, theirs = (fit._reading.named(next(fit._observations.parts())[0].columns).values() for fit in (a, b))
    return any(x.shape != y.shape or np.array_equal(x, y, equal_nan=True) for x in ours for y in theirs)
