"""A fitted model does not change when the caller changes the input."""

import numpy as np
import pytest

from helpers.shapes import fit_lle, make_sheet, rotate_to_features


@pytest.mark.parametrize("mode", ["r+", "c"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "nan_euclidean"])
def test_writable_memory_map_is_copied(mode, metric, tmp_path):
    X = rotate_to_features(make_sheet(700)[0], 4) + 3
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode=mode)
    read_only_view = mapped[:600]
    read_only_view.flags.writeable = False
    model = fit_lle(read_only_view, metric=metric)
    mapped[:] = 1
    np.testing.assert_array_equal(model.transform(X[:600]), model.embedding_)
    np.testing.assert_array_equal(model.inverse_transform(model.embedding_), X[:600])


@pytest.mark.parametrize("order", ["C", "F"])
def test_large_array_is_copied(order, monkeypatch):
    monkeypatch.setattr("fastlle.data.ownership._MIN_PARALLEL_COPY_BYTES", 0)
    expected = make_sheet(1000)[0]
    X = expected.copy(order)
    model = fit_lle(X)
    X[:] = 1
    np.testing.assert_array_equal(model.inverse_transform(model.embedding_), expected)


def test_read_only_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "X.npy", make_sheet(100)[0])
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert np.shares_memory(fit_lle(mapped)._model.dataset.data, mapped)
