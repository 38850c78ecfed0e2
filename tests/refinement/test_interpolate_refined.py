"""New samples in a refined layout."""

import numpy as np
import pytest
from scipy import sparse

from fastlle.refinement import interpolate_refined
from fastlle.runtime.threads import limit_threads


def interpolate(weights, layout):
    with limit_threads():
        return interpolate_refined(sparse.csr_array(weights), layout)


@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_sample_lands_inside_the_cluster_with_more_weight(rng, n_axes):
    layout = rng.uniform(-0.1, 0.1, (12, n_axes))
    layout[6:] += 5
    first_cluster_weight = np.r_[rng.uniform(0.1, 0.48, 50), rng.uniform(0.52, 0.9, 50)][:, None]
    weights = np.hstack(
        [
            first_cluster_weight * rng.dirichlet(np.ones(6), 100),
            (1 - first_cluster_weight) * rng.dirichlet(np.ones(6), 100),
        ]
    )
    expected = np.where(first_cluster_weight > 0.5, 0, 5)
    assert np.abs(interpolate(weights, layout) - expected).max() < 0.12


def test_training_samples_keep_their_coordinates(rng):
    layout = rng.normal(scale=10, size=(20, 2))
    np.testing.assert_array_equal(interpolate(np.eye(20), layout), layout)


def test_sample_beside_a_training_sample_lands_beside_it(rng):
    layout = rng.normal(scale=2, size=(20, 2))
    perturbation = rng.normal(scale=1e-4, size=(20, 20))
    weights = np.eye(20) + perturbation - perturbation.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(interpolate(weights, layout), layout, atol=1e-3)


def test_close_neighbors_give_their_weighted_mean(rng):
    layout = rng.normal(scale=0.01, size=(8, 2))
    weights = rng.dirichlet(np.ones(8), 30)
    np.testing.assert_allclose(interpolate(weights, layout), weights @ layout, atol=2e-5)
