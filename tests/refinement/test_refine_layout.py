"""The refined layout and its score."""

import numpy as np
import pytest
from scipy.spatial import KDTree, procrustes
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from fastlle.coordinates.edge_score import score_layout
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.refinement import refine_layout
from fastlle.refinement.affinities import build_affinities
from fastlle.runtime.communicator import SERIAL_COMM
from fastlle.runtime.threads import limit_threads


def build_graph(X, n_neighbors=12):
    distances, indices = NearestNeighbors(n_neighbors=n_neighbors).fit(X).kneighbors()
    return NeighborGraph.from_dense(indices, distances**2)


def refine_principal_axes(X, n_axes=2, n_jobs=None):
    graph = build_graph(X)
    with limit_threads(n_jobs):
        return refine_layout(graph, PCA(n_axes, svd_solver="full").fit_transform(X))


def compute_visible_fraction(graph, layout):
    """The fraction of edges whose target is among the 30 nearest in the blurred layout."""
    noise = np.random.default_rng(0).normal(scale=0.005, size=layout.shape)
    layout = layout / layout.std(axis=0) + noise
    nearest = KDTree(layout).query(layout, 31)[1]
    return (nearest[graph.get_sources()] == graph.indices[:, None]).any(axis=1).mean()


@pytest.fixture(scope="module")
def digits():
    return load_digits(return_X_y=True)


def test_affinities_are_the_symmetrized_row_normalized_graph(rng):
    adjacency = (rng.random((40, 40)) < 0.15) & ~np.eye(40, dtype=bool)
    adjacency[3] = False
    sources, targets = np.nonzero(adjacency)
    with limit_threads():
        graph = NeighborGraph.from_edges(40, sources, targets, rng.random(len(sources)))
        matrix = build_affinities(graph, SERIAL_COMM).matrix.to_csr_array()
    transition = adjacency / np.maximum(adjacency.sum(axis=1, keepdims=True), 1)
    expected = 0.4 * (transition + transition.T + np.sqrt(transition * transition.T))
    np.testing.assert_allclose(matrix.toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize(("n_axes", "min_visible"), [(1, 0.55), (2, 0.8), (3, 0.8)])
@pytest.mark.parametrize("n_samples", [400, 1797], ids=["direct", "mesh"])
def test_digits_keep_neighbors_and_classes(digits, n_samples, n_axes, min_visible):
    X, labels = (array[:n_samples] for array in digits)
    layout = refine_principal_axes(X, n_axes)
    assert compute_visible_fraction(build_graph(X), layout) > min_visible
    assert KNeighborsClassifier(10).fit(layout, labels).score(None, labels) > 0.9


def test_result_is_the_same_for_any_thread_count(rng):
    X = rng.normal(size=(1500, 5))  # with one axis, enough for several deposit partitions
    np.testing.assert_array_equal(refine_principal_axes(X, 1, 1), refine_principal_axes(X, 1, 2))


def test_refits_are_stable(digits, rng):
    X = digits[0]
    layout = refine_principal_axes(X)
    order = rng.permutation(len(X))
    assert procrustes(layout, refine_principal_axes(X * 1e-7 + 3))[2] < 0.02
    assert procrustes(layout[order], refine_principal_axes(X[order]))[2] < 0.02
    assert procrustes(layout[1:], refine_principal_axes(X[1:]))[2] < 0.02


def test_components_are_separate_and_keep_their_arrangement(rng):
    centers = 30 * np.array([[0, 0], [1, 0], [4, 0], [0, 2], [5, 3], [2, 4]])
    labels = np.repeat(np.arange(6), [300, 200, 100, 100, 50, 50])
    X = rng.normal(size=(len(labels), 10))
    X[:, :2] += centers[labels]
    layout = refine_principal_axes(X)
    assert KNeighborsClassifier(10).fit(layout, labels).score(None, labels) == 1
    centroids = [layout[labels == label].mean(axis=0) for label in range(6)]
    # Each component's area follows its sample count, so the arrangement is distorted. The median
    # disparity of a random arrangement is 0.7.
    assert procrustes(centers, centroids)[2] < 0.3


@pytest.mark.parametrize("kind", ["outliers", "distant copy", "tight groups", "duplicates"])
def test_layout_does_not_collapse(digits, rng, kind):
    X = digits[0][:900]
    group_centers = np.repeat(rng.normal(scale=100, size=(30, 64)), 15, axis=0)
    added = {
        "outliers": rng.normal(scale=1e6, size=(5, 64)),
        "distant copy": X + 1e7,
        "tight groups": group_centers + rng.normal(scale=1e-3, size=group_centers.shape),
        "duplicates": np.repeat(group_centers[:1], 1000, axis=0),
    }[kind]
    layout = refine_principal_axes(np.vstack([X, added]))
    assert compute_visible_fraction(build_graph(X), layout[:900]) > 0.75
    assert np.ptp(layout[:900], axis=0).min() > 0.3 * np.ptp(layout, axis=0).max()


@pytest.mark.parametrize("n_distinct_axes", [0, 1])
def test_degenerate_start_unfolds(digits, n_distinct_axes):
    X = digits[0][:900]
    initial_layout = PCA(2).fit_transform(X)
    initial_layout[:, n_distinct_axes:] = 0
    graph = build_graph(X)
    with limit_threads():
        layout = refine_layout(graph, initial_layout)
    assert compute_visible_fraction(graph, layout) > 0.8
    assert np.linalg.cond(layout - layout.mean(axis=0)) < 2


def test_score_estimates_the_visible_fraction(digits):
    X = digits[0]
    graph = build_graph(X)
    refined = refine_principal_axes(X)
    collapsed = np.vstack([refined[:-2], [[1e6, 0], [0, 1e6]]])
    for layout in (refined, PCA(2).fit_transform(X), collapsed):
        expected = compute_visible_fraction(graph, layout)
        assert score_layout(graph, layout) == pytest.approx(expected, abs=0.03)
    assert score_layout(graph, collapsed) < 0.1
    assert score_layout(graph, np.zeros_like(refined)) < 0.1
