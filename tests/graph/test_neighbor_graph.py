"""Operations on a neighbor graph."""

from itertools import pairwise

import numpy as np
import pytest

from fastlle import neighbor_graph
from fastlle.graph.neighbor_graph import NeighborGraph


def test_from_edges_sorts_and_keeps_shortest_duplicate(rng):
    sources = rng.integers(0, 5, 400)
    targets = rng.integers(5, 60, 400)
    squared_distances = rng.random(400)
    graph = NeighborGraph.from_edges(5, sources, targets, squared_distances)
    shortest = np.full((5, 60), np.inf)
    np.minimum.at(shortest, (sources, targets), squared_distances)
    for sample, row in enumerate(shortest):
        expected = np.argsort(row)[: np.isfinite(row).sum()]
        neighborhood = graph.take(np.array([sample]))
        np.testing.assert_array_equal(neighborhood.indices, expected)
        np.testing.assert_array_equal(neighborhood.squared_distances, row[expected])


def test_symmetrize_limits_degree_of_hub(rng):
    directions = rng.standard_normal((1500, 60))
    X = np.r_[np.zeros((1, 60)), directions / np.linalg.norm(directions, axis=1, keepdims=True)]
    degrees = np.diff(neighbor_graph(X, 12, symmetric=True).indptr)
    assert 256 <= degrees[0] <= 256 + 12


def make_random_graph(rng, n_samples):
    degrees = rng.integers(0, 6, n_samples)
    indices = rng.integers(0, n_samples, degrees.sum(), np.int32)
    return NeighborGraph.from_degrees(degrees, indices, rng.random(len(indices)))


def list_neighborhoods(graph):
    edges = list(zip(graph.indices.tolist(), graph.squared_distances.tolist(), strict=True))
    return [edges[start:stop] for start, stop in pairwise(graph.indptr)]


@pytest.mark.parametrize("n_samples", [1, 50, 20_000])
def test_selections_match_lists(rng, n_samples):
    graph = make_random_graph(rng, n_samples)
    rows = list_neighborhoods(graph)
    assert graph.max_degree == max(map(len, rows))
    for samples in rng.integers(0, n_samples, 2 * n_samples), np.empty(0, int):
        assert list_neighborhoods(graph.take(samples)) == [rows[i] for i in samples]
    short_edges = graph.filter_edges(graph.squared_distances < 0.5)
    assert list_neighborhoods(short_edges) == [[e for e in row if e[1] < 0.5] for row in rows]
    samples = rng.permutation(n_samples)[: 1 + n_samples // 3]
    replacement = make_random_graph(rng, len(samples))
    for sample, row in zip(samples, list_neighborhoods(replacement), strict=True):
        rows[sample] = row
    assert list_neighborhoods(graph.replace_neighborhoods(samples, replacement)) == rows


@pytest.mark.parametrize("sample", [-1, 9])
def test_take_rejects_out_of_range_sample(rng, sample):
    with pytest.raises(IndexError, match=r"out of range \[0, 9\)"):
        make_random_graph(rng, 9).take(np.array([0, sample]))


def test_relabel_targets_of_large_graph(rng):
    graph = make_random_graph(rng, 200_000)
    new_indices = rng.permutation(len(graph))
    relabeled = graph.relabel_targets(new_indices)
    np.testing.assert_array_equal(relabeled.indices, new_indices[graph.indices])
