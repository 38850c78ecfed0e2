"""Closed classes are opened, and separate components stay separate."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from fastlle import EmbeddingWarning, LocallyLinearEmbedding
from fastlle.gallery import recovery, swiss_roll
from helpers.defects import FLAT, N_SHEET, SHEET, repeat_with_noise
from helpers.shapes import (
    METHODS,
    assert_unrolled,
    bend_to_cylinder,
    compute_1nn_accuracy,
    compute_roughness,
)


@pytest.mark.parametrize("method", METHODS)
def test_components_get_disjoint_boxes_and_one_warning(method):
    X = np.vstack([SHEET + 30 * i for i in range(4)])
    with pytest.warns(EmbeddingWarning, match="4 separate components") as warnings:
        Y = LocallyLinearEmbedding(method=method).fit_transform(X)
    assert len(warnings) == 1
    for start in range(0, len(X), N_SHEET):
        assert_unrolled(Y, slice(start, start + N_SHEET), FLAT)
    for a, b in itertools.combinations(Y.reshape(4, N_SHEET, 2), 2):
        assert ((a.min(axis=0) > b.max(axis=0)) | (a.max(axis=0) < b.min(axis=0))).any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("sizes", "cluster_std", "n_landmarks"),
    [
        ([30] * 10, 0.01, None),
        ([30] * 20, 0.3, None),
        ([600] + [40] * 8, 0.3, None),
        ([200] * 30, 0.3, 1000),
    ],
)
def test_small_clusters_are_separate_components(sizes, cluster_std, n_landmarks, method):
    X, labels = make_blobs(sizes, 10, cluster_std=cluster_std, random_state=0)
    model = LocallyLinearEmbedding(method=method, n_landmarks=n_landmarks).fit(X)
    assert len(model.report_.component_sizes) == len(sizes)
    assert compute_1nn_accuracy(model.embedding_, labels) > 0.98


@pytest.mark.parametrize("cluster_size", [9, 15, 60])
def test_thousand_clusters_stay_separate(cluster_size, rng):
    X = repeat_with_noise(rng.normal(0, 100, (1000, 8)), cluster_size, 1, rng)
    Y = LocallyLinearEmbedding().fit_transform(X)
    assert compute_1nn_accuracy(Y, np.arange(len(Y)) // cluster_size) > 0.97


def test_query_between_components_is_mapped_into_one():
    model = LocallyLinearEmbedding().fit(np.r_[SHEET, SHEET + [0, 0, 2.6]])
    queries = bend_to_cylinder(np.c_[np.linspace(0.5, 3, 40), np.full(40, 2.3)])
    # The queries are 0.3 beyond each sheet's edge, so their coordinates extrapolate out of both
    # bounding boxes. Instead, check that all of a query's weight is on one component.
    is_second_sheet = np.repeat([[0.0], [1]], N_SHEET, axis=0)
    fitted = model._model
    weight_sums = fitted.interpolator.interpolate(fitted.prepare_queries(queries), is_second_sheet)
    assert set(weight_sums.round(9).ravel()) == {0, 1}
    assert_unrolled(model.embedding_, slice(N_SHEET, None), FLAT)


@pytest.mark.parametrize("method", METHODS)
def test_weakly_connected_clusters_do_not_collapse(method, rng):
    blobs = rng.standard_normal((2, 600, 6)) + [[[0]], [[8]]]
    bridge = np.linspace(1, 7, 14)[:, None] + 0.2 * rng.standard_normal((14, 6))
    Y = LocallyLinearEmbedding(method=method).fit_transform(np.vstack([*blobs, bridge]))
    assert (Y[:1200].reshape(2, 600, 2).std(axis=1) > 0.05 * Y.std(axis=0)).all()
    assert compute_1nn_accuracy(Y[:1200], np.arange(1200) // 600) > 0.99
    assert compute_roughness(Y[:600], blobs[0]).min() < 0.4


def test_closed_classes_of_sparse_graph_are_opened():
    X, truth = swiss_roll(20_000)
    model = LocallyLinearEmbedding(n_neighbors=5).fit(X)
    assert model.report_.added_edges > 0
    assert recovery(model.embedding_, truth)[0] > 0.8
    assert len(model.report_.component_sizes) == 1
