"""Model files of version 2, under the metrics whose internal distances have changed since."""

from pathlib import Path

import numpy as np
import pytest

import fastlle


@pytest.mark.parametrize(
    "metric", ["correlation", "sqeuclidean", "nan_euclidean", "dice", "russellrao", "yule"]
)
def test_model_keeps_its_coordinates_and_neighbor_distances(metric):
    path = Path(__file__).with_name("models") / f"{metric}-version-2.npz"
    model = fastlle.load(path)
    with np.load(path) as stored:
        np.testing.assert_array_equal(model.transform(stored["X"]), stored["embedding"])
        expected = np.sort(np.sqrt(stored["squared_distances"]))
    np.testing.assert_allclose(np.sort(model.neighbors_.data), expected, atol=1e-12)
