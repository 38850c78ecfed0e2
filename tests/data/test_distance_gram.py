import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from fastlle.data.distance_gram import allocate_distance_workspace, convert_distances_to_gram
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_pointer, get_row_pointer


@Kernel
def convert_matrix(chunk, gram, workspace):
    convert_distances_to_gram(
        get_pointer(gram, 0), len(gram), get_row_pointer(workspace, chunk.worker)
    )


def generate_distances(n_samples, rng):
    """Yield condensed distances: of low and full rank, with ties, graded, and not a metric."""
    X = rng.normal(size=(n_samples, 3))
    yield pdist(X)
    yield pdist(X, "cityblock")
    yield pdist(X.round(), "chebyshev")
    yield pdist(X * np.logspace(0, -12, n_samples)[:, None], "cityblock")
    yield pdist(rng.normal(size=(n_samples, 200)))
    yield pdist(np.eye(n_samples))
    yield pdist(np.zeros((n_samples, 1)))
    yield rng.random(n_samples * (n_samples - 1) // 2)


@pytest.mark.parametrize("k", [1, 2, 3, 5, 12, 17, 130])
@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_gram_matrix_has_absolute_eigenvalues(k, scale, rng):
    for distances in generate_distances(k + 1, rng):
        squared = squareform(distances * scale) ** 2
        values, vectors = np.linalg.eigh((squared[0, 1:] + squared[1:, :1] - squared[1:, 1:]) / 2)
        gram = np.tril(squared[1:, 1:]) + np.diag(squared[0, 1:])
        convert_matrix.launch(1, gram, allocate_distance_workspace(k))
        expected = vectors * abs(values) @ vectors.T
        np.testing.assert_allclose(gram, expected, rtol=0, atol=1e-12 * abs(values).max())
