"""Sparse graphs of distances."""

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph
from sklearn.pipeline import make_pipeline

import fastlle
from fastlle import LocallyLinearEmbedding
from fastlle.data import create_dataset
from fastlle.gallery import recovery, swiss_roll
from helpers.shapes import METHODS, assert_unrolled, fit_lle, make_sheet

X, FLAT = make_sheet(400)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("noise", [0, 0.2])
def test_distance_graph_is_unrolled(method, noise):
    data, truth = swiss_roll(6000, noise)
    graph = kneighbors_graph(data[:5000], 15, mode="distance")
    model = LocallyLinearEmbedding(metric="precomputed", method=method).fit(graph)
    assert recovery(model.embedding_, truth[:5000]).min() > 0.95
    np.testing.assert_array_equal(model.transform(graph), model.embedding_)
    queries = KNeighborsTransformer(n_neighbors=15).fit(data[:5000]).transform(data[5000:])
    assert recovery(np.r_[model.embedding_, model.transform(queries)], truth).min() > 0.95
    Y = model.embedding_ * model.scales_
    assert fastlle.quality(graph, Y, metric="precomputed", sample=100).continuity > 0.99


def test_distance_graph_under_cross_validation():
    data, truth = swiss_roll(2500)
    steps = LocallyLinearEmbedding(metric="precomputed"), LinearRegression()
    pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=15), *steps)
    assert cross_val_score(pipeline, data, truth, cv=3).min() > 0.95
    graph = kneighbors_graph(data, 25, mode="distance")
    assert cross_val_score(make_pipeline(*steps), graph, truth, cv=3).min() > 0.95


def test_distance_graph_is_repaired():
    graph = KNeighborsTransformer(n_neighbors=15).fit_transform(np.r_[X, X[:9], X[:99] + 50])
    model = LocallyLinearEmbedding(metric="precomputed").fit(graph)
    assert model.report_.duplicates == 9
    assert model.report_.component_sizes == [400, 99]
    assert_unrolled(model.embedding_, slice(400), FLAT)


def test_connectivity_matrix_is_rejected():
    with pytest.raises(fastlle.InputError, match="not connectivities"):
        fit_lle(kneighbors_graph(X, 12), metric="precomputed")


@pytest.mark.parametrize("n_targets", [1, 30, 400])
def test_pair_distances_are_shortest_paths(n_targets, rng):
    graph = kneighbors_graph(X, 8, mode="distance")
    rows = rng.permutation(400).astype(np.int32)
    dataset = create_dataset(graph, "precomputed").take(rows)
    sources = rng.integers(400, size=2000)
    targets = rng.integers(n_targets, size=2000)
    expected = shortest_path(graph, directed=False)[rows[sources], rows[targets]]
    np.testing.assert_allclose(dataset.compute_squared_distances(sources, targets), expected**2)
    assert dataset.compute_squared_distances(sources[:0], targets[:0]).shape == (0,)
