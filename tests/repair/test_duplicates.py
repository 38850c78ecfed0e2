"""Which samples count as duplicates."""

import numpy as np
import pytest

from fastlle import LocallyLinearEmbedding
from fastlle.data import create_dataset
from fastlle.gallery import recovery
from fastlle.repair import duplicates
from helpers.defects import SHEET


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_samples_that_differ_by_rounding_are_duplicates(dtype, rng):
    phase = (2 * np.pi / 80 * np.arange(6000)).reshape(-1, 1)
    windows = np.sin(phase + 0.1 * np.arange(20))
    relative_errors = np.finfo(dtype).eps * rng.integers(-2, 3, windows.shape)
    model = LocallyLinearEmbedding().fit((windows * (1 + relative_errors)).astype(dtype))
    assert model.report_.duplicates > 5850
    assert len(model.report_.component_sizes) == 1
    assert recovery(model.embedding_, np.c_[np.cos(phase), np.sin(phase)]).min() > 0.98


def test_dense_samples_and_distant_sheets_are_not_duplicates(rng):
    for X in [rng.random((50_000, 1)), np.r_[SHEET, SHEET + 1e9, SHEET - 1e12]]:
        assert LocallyLinearEmbedding(n_components=1).fit(X).report_.duplicates == 0


@pytest.mark.parametrize("n_threads", [1, 3, 16])
@pytest.mark.parametrize("n_values", [1, 300, 10**6])
def test_first_duplicates_match_unique(rng, monkeypatch, n_threads, n_values):
    monkeypatch.setattr(duplicates, "get_thread_count", lambda: n_threads)
    X = rng.integers(0, n_values, (70_000, 2)).astype(float)
    _, starts, groups = np.unique(X @ [1, n_values], return_index=True, return_inverse=True)
    actual = duplicates.find_first_duplicates(create_dataset(X))
    np.testing.assert_array_equal(actual, starts[groups])
