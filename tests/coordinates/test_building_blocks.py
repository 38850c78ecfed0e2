"""The numerical routines of the coordinates stage, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from fastlle.coordinates.centered_samples import CenteredSamples
from fastlle.coordinates.spanning_tree import find_spanning_tree
from fastlle.coordinates.synchronization import _compute_polar_factors
from fastlle.coordinates.voronoi import symmetrize_costs
from fastlle.data import DenseDataset, SparseDataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.graph.shortest_paths import find_nearest_nodes
from fastlle.kernels.csr import get_csr_arrays
from fastlle.runtime.threads import limit_threads


@pytest.mark.parametrize("density", [0.01, 0.3])  # the first has many components
def test_spanning_tree_has_the_minimum_length(rng, density):
    lengths = np.triu(rng.integers(1, 20, (90, 90)) * (rng.random((90, 90)) < density), 1)
    lengths = (lengths + lengths.T).astype(float)
    with limit_threads():
        # Edges of length 0 count too, so all are shortened by 1.
        graph = NeighborGraph.from_edges(90, *np.nonzero(lengths), lengths[lengths > 0] - 1)
        parents = find_spanning_tree(graph)
    tree_lengths = lengths[np.arange(90), parents]
    expected = minimum_spanning_tree(lengths).data
    np.testing.assert_array_equal(np.sort(tree_lengths[tree_lengths > 0]), np.sort(expected))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_polar_factors_match_scipy(rng, size):
    matrices = rng.normal(size=(50, size, size))
    factors, conditioning = _compute_polar_factors(matrices)
    np.testing.assert_allclose(factors, [linalg.polar(each)[0] for each in matrices], atol=1e-10)
    np.testing.assert_allclose(conditioning, 1 / np.linalg.cond(matrices))


def test_polar_factors_of_singular_matrices_are_orthogonal():
    factors, conditioning = _compute_polar_factors(np.array([[[0, 0], [0, 0]], [[1, 2], [2, 4.0]]]))
    np.testing.assert_allclose(factors @ factors.mT, [np.eye(2)] * 2, atol=1e-15)
    np.testing.assert_allclose(conditioning, 0, atol=1e-15)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_centered_products_match_their_definition(rng, is_sparse):
    X = rng.normal(size=(700, 13)) + 5
    rows = rng.permutation(700)[:601]
    axes = rng.normal(size=(13, 5))
    with limit_threads():
        dataset = (
            SparseDataset.from_input(sparse.csr_array(X))
            if is_sparse
            else DenseDataset.from_input(X)
        )
        centered = X[rows] - X.mean(axis=0)
        samples = CenteredSamples(dataset.take(rows), X.mean(axis=0))
        np.testing.assert_allclose(samples.project(axes), centered @ axes, atol=1e-11)
        np.testing.assert_allclose(samples.apply_scatter(axes), centered.T @ centered @ axes)


def draw_edges(rng, density):
    costs = rng.random((60, 60)) * (rng.random((60, 60)) < density)
    return costs, get_csr_arrays(sparse.csr_array(costs))


def test_symmetrized_costs_are_the_lesser_of_both_directions(rng):
    costs, edges = draw_edges(rng, 0.6)
    with limit_threads():
        graph = symmetrize_costs(edges)
    costs[(costs == 0) | np.eye(60, dtype=bool)] = np.inf
    expected = np.nan_to_num(np.minimum(costs, costs.T), posinf=0)
    np.testing.assert_array_equal(graph.arrays.to_csr_array().toarray(), expected)
    assert all((np.diff(row) > 0).all() for row in np.split(graph.squared_distances, graph.indptr))


@pytest.mark.parametrize("k", [1, 9, 60])
@pytest.mark.parametrize("density", [0.015, 0.2])
def test_nearest_nodes_match_dijkstra(rng, density, k):
    with limit_threads():
        graph = symmetrize_costs(draw_edges(rng, density)[1])
        nearest = find_nearest_nodes(graph.arrays, 50, k)
    lengths = dijkstra(graph.arrays.to_csr_array())[:50]
    expected = np.where(np.sort(lengths) < np.inf, np.argsort(lengths), -1)
    np.testing.assert_array_equal(nearest, expected[:, :k])
