"""Sampling gaps are bridged, and separate parts are not."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from fastlle import LocallyLinearEmbedding
from fastlle.data import create_dataset_from_options
from fastlle.options import Options
from fastlle.pipeline.neighborhoods import find_neighborhoods
from fastlle.repair.connectivity import GraphRepair
from helpers.shapes import make_sparse, rotate_to_features


def make_spiral(n_samples, gap_size, rng):
    """Return a spiral that lacks `gap_size` mean spacings at its middle, and its arc lengths."""
    arc_lengths = np.sort(rng.uniform(0, n_samples, n_samples))
    arc_lengths = arc_lengths[abs(arc_lengths - n_samples / 2) > gap_size / 2]
    angles = 1.5 * np.pi * np.sqrt(1 + 8 * arc_lengths / n_samples)
    return np.c_[angles * np.cos(angles), angles * np.sin(angles)], arc_lengths


def repair_graph(X, neighbors=None, **options):
    """Return the number of components, and the repaired edges as pairs of input indices."""
    options = Options(n_components=1, **options).resolve_coordinates()
    result = find_neighborhoods(create_dataset_from_options(X, options), options, neighbors)
    graph, classes = GraphRepair(result.dataset, result.graph, result.search, options).run()
    return classes.n_components, result.dataset.indices[np.c_[graph.get_sources(), graph.indices]]


@pytest.mark.parametrize("seed", range(10))
def test_gap_is_bridged_along_curve(seed):
    X, arc_lengths = make_spiral(2000, 18, np.random.default_rng(seed))
    n_components, edges = repair_graph(X)
    assert n_components == 1
    assert np.ptp(arc_lengths[edges], axis=1).max() < 50  # the next turn is over 700 away


def test_segment_between_two_gaps_is_not_contracted(rng):
    positions = np.r_[np.arange(-500.0, -22), np.linspace(0, 15, 22), np.arange(25.0, 500)]
    n_components, edges = repair_graph(np.c_[positions + rng.uniform(0, 0.3, len(positions))])
    assert n_components == 1
    assert len(np.unique(edges)) == len(positions)


def test_gap_in_thin_strip_is_bridged(rng):
    X = rng.random((2000, 2)) * [300, 1]
    assert repair_graph(X[abs(X[:, 0] - 150) > 1.5])[0] == 1


def test_curve_with_many_gaps_is_one_component(rng):
    positions = np.arange(10_000) + rng.uniform(0, 0.5, 10_000)
    assert repair_graph(np.c_[positions[positions % 100 > 20]])[0] == 1


INPUT_KINDS = {
    "wide": lambda X: (rotate_to_features(X, 30), {}),
    "sparse": lambda X: (make_sparse(X), {}),
    "cosine": lambda X: (np.c_[X, np.full(len(X), 100)], {"metric": "cosine"}),
    "manhattan": lambda X: (X, {"metric": "manhattan"}),
    "nan_euclidean": lambda X: (X, {"metric": "nan_euclidean"}),
    "distances": lambda X: (cdist(X, X), {"metric": "precomputed"}),
    "paths": lambda X: (kneighbors_graph(X, 40, mode="distance"), {"metric": "precomputed"}),
    "given graph": lambda X: (X, {"neighbors": kneighbors_graph(X, 12)}),
    "radius": lambda X: (X, {"radius": 0.5, "n_neighbors": 12}),
    "symmetric": lambda X: (X, {"symmetric": True}),
    "min_separation": lambda X: (X, {"min_separation": 1}),
}


@pytest.mark.parametrize(("gap_size", "expected"), [(22, 1), (70, 2)])
@pytest.mark.parametrize("kind", INPUT_KINDS)
def test_only_plausible_gap_is_bridged(kind, gap_size, expected, rng):
    X, options = INPUT_KINDS[kind](make_spiral(1000, gap_size, rng)[0])
    assert repair_graph(X, **options)[0] == expected


def make_two_grids(shape, offset, rng):
    grid = np.indices(shape).reshape(len(shape), -1).T
    X = np.r_[grid, grid + offset]
    return X + rng.uniform(-0.2, 0.2, X.shape)


@pytest.mark.parametrize(
    ("shape", "offset"),
    [
        pytest.param((500, 1), [0, 14], id="parallel curves"),
        pytest.param((25, 25, 1), [0, 0, 4], id="stacked sheets"),
        pytest.param((25, 25), [0, 28], id="adjacent sheets"),
    ],
)
def test_parts_that_face_each_other_stay_separate(shape, offset, rng):
    assert repair_graph(make_two_grids(shape, offset, rng))[0] == 2


def test_components_of_given_graph_stay_separate_where_they_overlap(rng):
    X = make_two_grids((300, 1), [299.5, 0], rng)
    within_parts = cdist(X, X) + 1e9 * (np.arange(600)[:, None] // 300 != np.arange(600) // 300)
    assert repair_graph(X, np.argsort(within_parts, axis=1)[:, 1:13])[0] == 2


def test_report_counts_bridges(rng):
    X, _ = make_spiral(1000, 22, rng)
    report = LocallyLinearEmbedding(n_components=1).fit(X).report_
    assert len(report.component_sizes) == 1
    assert report.added_edges >= 2 * report.n_neighbors
