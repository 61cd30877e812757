"""Searches that look at single rows, on data that are read a piece at a time."""

import numpy as np
import pytest
from streaming import on_disk, small_pieces  # noqa: F401

import jaxest as jx
from jaxest.data import survey
from jaxest.uncertainty.comparison import how_rows_differ

# ruff: noqa: F811


def test_a_rare_component_at_the_end_of_a_sorted_file(on_disk, rng, monkeypatch):
    monkeypatch.setattr(survey, "POOL", (8192, 2**23))
    x = np.sort(np.r_[rng.normal(size=40_000), rng.normal(30, 1, 25)])
    fit = jx.fit_mle(jx.Mixture(jx.Normal(), 2), on_disk(x), restarts=2)
    np.testing.assert_allclose(fit.params["loc"], [x[:-25].mean(), x[-25:].mean()], atol=1e-6)
    np.testing.assert_allclose(fit.se["loc"], [x[:-25].std() / 200, x[-25:].std() / 5], rtol=1e-4)
    assert fit.params["weights"][1] == pytest.approx(25 / len(x))


def test_fits_of_a_file_are_compared_piece_by_piece(on_disk, rng):
    x = np.sort(np.r_[rng.normal(size=2000), rng.normal(3, 1, 1000)])
    data, make = on_disk(x), lambda k: jx.Mixture(jx.Normal(), k, weights=np.arange(k, 0, -1) / sum(range(k + 1)))
    found, expected = (jx.select(make, [2], rows, restarts=2) for rows in (data, x))
    measures = ["bic", "icl", "entropy", "smallest"]
    np.testing.assert_allclose(found.table[measures], expected.table[measures], rtol=1e-6)
    assert how_rows_differ(found.best, expected.best) is None
