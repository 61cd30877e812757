"""What the tests of large data share. They shrink every limit, so that a few thousand rows take several pieces."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from jaxest.data import sizes, source, survey


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(source, "MOST_LOADED", 0)
    monkeypatch.setattr(sizes, "LARGEST_BLOCK", 1024)
    monkeypatch.setattr(survey, "DIGEST", (128, 2**23))
    monkeypatch.setattr(survey, "POOL", (1024, 2**23))


@pytest.fixture
def on_disk(tmp_path, small_pieces):
    """An array as a memory map, a dict as a dict of them, and a pandas table as a Parquet file."""
    numbers = itertools.count()

    def write(data):
        path = tmp_path / f"{next(numbers)}.npy"
        if isinstance(data, dict):
            return {name: write(column) for name, column in data.items()}
        if isinstance(data, np.ndarray):
            np.save(path, data)
            return np.load(path, mmap_mode="r+")
        pq.write_table(pa.Table.from_pandas(data), path.with_suffix(".parquet"), row_group_size=700)
        return ds.dataset(path.with_suffix(".parquet"))

    return write


def assert_same_fit(fit, expected):
    assert (fit.status, fit.n_obs, fit.levels, fit.terms) == (
        expected.status,
        expected.n_obs,
        expected.levels,
        expected.terms,
    )
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-7)
    for name, value in expected.params.items():
        np.testing.assert_allclose(fit.params[name], value, rtol=1e-6, atol=1e-7)
        np.testing.assert_allclose(fit.se[name], expected.se[name], rtol=1e-5)
