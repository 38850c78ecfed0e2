"""The kernels of `fastlle.coordinates` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np
import pytest

import fastlle
from fastlle.coordinates.centered_samples import CenteredSamples
from fastlle.data import DenseDataset
from fastlle.runtime.threads import limit_threads
from helpers.shapes import compute_roughness


@pytest.mark.parametrize("coordinates", ["isometric", "spread"])
def test_fitted_coordinates(coordinates, rng):
    angle = np.arange(48) * 2 * np.pi / 48  # so few random ones would leave a gap
    ring = np.c_[np.cos(angle), np.sin(angle), np.cos(2 * angle)] + rng.normal(0, 0.02, (48, 3))
    model = fastlle.LocallyLinearEmbedding(coordinates=coordinates, method="ltsa", n_neighbors=7)
    assert compute_roughness(model.fit_transform(ring), ring).max() < 0.2
    np.testing.assert_allclose(model.transform(ring[:3] + 1e-9), model.embedding_[:3], atol=1e-6)


def test_centered_products(rng):
    X = rng.normal(size=(19, 5))
    axes = rng.normal(size=(5, 3))
    with limit_threads():
        product = CenteredSamples(DenseDataset.from_input(X), X.mean(axis=0)).apply_scatter(axes)
    np.testing.assert_allclose(product, 18 * np.cov(X.T) @ axes)
