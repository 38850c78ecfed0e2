import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, kneighbors_graph

import fastlle
from fastlle import InputError, LocallyLinearEmbedding
from fastlle.data import create_dataset
from fastlle.io.checkpoint import Checkpoints
from fastlle.neighbors.search import NeighborSearch
from fastlle.options import Options
from fastlle.pipeline.fit import fit_model
from fastlle.pipeline.neighborhoods import find_neighborhoods
from fastlle.supervision.search import create_search
from fastlle.supervision.target import Target
from helpers.shapes import compute_1nn_accuracy, make_sheet, make_sparse

pytestmark = pytest.mark.filterwarnings("ignore::fastlle.EmbeddingWarning")
DIGITS, DIGIT_LABELS = load_digits(return_X_y=True)


def make_overlapping_classes(rng, n_samples=450):
    """Three classes, which differ along 2 of 8 features of equal variance."""
    y = np.arange(n_samples) % 3
    X = rng.normal(size=(n_samples, 8))
    X[:, :2] = 0.7 * X[:, :2] + np.c_[np.cos(2.1 * y), np.sin(2.1 * y)]
    return X, y


def fit_supervised(X, y, **options):
    return LocallyLinearEmbedding(**{"target_weight": 0.5} | options).fit(X, y)


@pytest.mark.parametrize("target_weight", [0.05, 0.2, 1])
def test_neighbors_are_nearest_under_modified_distances(rng, target_weight):
    X, y = make_overlapping_classes(rng, 200)
    y[:5] = 7  # fewer than k
    dataset = create_dataset(X)
    target = Target.from_input(y, dataset, Options(target_weight=target_weight))
    search = create_search(NeighborSearch(8), dataset, target, target_weight)
    samples = np.arange(len(X))
    graph = search.query_subset(dataset, samples, samples)
    true = cdist(X, X, "sqeuclidean") + np.diag(np.full(len(X), np.inf))
    expected = np.argsort(true + search.label_distance**2 * (y != y[:, None]))[:, :8]
    assert_array_equal(graph.indices.reshape(-1, 8), expected)
    restored = search.restore_distances(dataset, samples, graph).squared_distances
    assert_allclose(restored.reshape(-1, 8), np.sort(np.take_along_axis(true, expected, 1)))
    options = Options(n_neighbors=8, target_weight=target_weight, reg=1e-3)
    neighbors = find_neighborhoods(dataset, options, target=target)
    if target_weight == 1:  # each class is searched alone
        order = neighbors.dataset.indices
        actual = order[neighbors.graph.indices].reshape(-1, 8)
        assert_array_equal(np.sort(actual), np.sort(expected[order]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_components": 5},
        {"reg": 1e-3},
        {"reg": 1e-3, "method": "ltsa"},
        {"n_landmarks": 300},
        {"metric": "cosine", "symmetric": True},
        {"radius": 2.0},
        *({"coordinates": name} for name in ("isometric", "principal", "spread", "independent")),
    ],
    ids=str,
)
def test_classes_separate_and_new_samples_follow(rng, options):
    X, y = make_overlapping_classes(rng, 3450)
    model = fit_supervised(X[:450], y[:450], **options)
    assert compute_1nn_accuracy(model.embedding_, y[:450]) > 0.98
    expected = KNeighborsClassifier(10).fit(X[:450], y[:450]).score(X[450:], y[450:])
    classifier = KNeighborsClassifier(10).fit(model.embedding_, y[:450])
    assert classifier.score(model.transform(X[450:]), y[450:]) > expected - 0.05
    assert not [text for text in model.report_.warnings if "components" in text]


def test_every_kind_of_input_gives_the_same_graph(rng):
    X, y = make_overlapping_classes(rng)
    expected = fit_supervised(X, y, reg=1e-3).neighbors_.toarray()
    for data, metric in (make_sparse(X), "euclidean"), (cdist(X, X), "precomputed"):
        model = fit_supervised(data, y, reg=1e-3, metric=metric)
        assert_allclose(model.neighbors_.toarray(), expected)


def test_weight_zero_ignores_y():
    X, _ = make_sheet(300)
    expected = LocallyLinearEmbedding().fit_transform(X)
    assert_array_equal(LocallyLinearEmbedding().fit_transform(X, "anything"), expected)


def test_label_types_and_missing_markers_are_equivalent(rng):
    X, y = make_overlapping_classes(rng, 240)
    is_missing = rng.random(len(y)) < 0.3
    text = np.array(["a", "b", "c"], object)[y]
    expected = fit_supervised(X, np.where(is_missing, -1, y)).embedding_
    for labels in (
        np.where(is_missing, np.nan, y),
        np.where(is_missing, None, text).tolist(),
        np.where(is_missing, -1, text),
        pd.Series(text, dtype="category").mask(is_missing),
        pd.Series(text, dtype="string").mask(is_missing),
        pd.Series(y, dtype="Int64").mask(is_missing).to_frame(),
    ):
        Y, _ = fastlle.locally_linear_embedding(X, y=labels, target_weight=0.5)
        assert_array_equal(Y, expected)


def test_few_labels_improve_principal_coordinates(rng):
    labels = np.where(rng.random(len(DIGITS)) < 0.1, DIGIT_LABELS, -1)
    unsupervised, semisupervised = (
        compute_1nn_accuracy(
            fit_supervised(
                DIGITS, labels, coordinates="principal", target_weight=weight
            ).embedding_,
            DIGIT_LABELS,
        )
        for weight in (0, 0.5)
    )
    assert semisupervised > unsupervised + 0.1


@pytest.mark.parametrize("options", [{}, {"n_components": 4}, {"reg": 1e-3}], ids=str)
def test_continuous_target_orders_the_map(rng, options):
    X = rng.normal(size=(900, 10))
    y = X[:, 0] * 0.7 + X[:, 1] * 0.7 - 1
    labels = np.where(rng.random(600) < 0.05, np.nan, y[:600])
    model = fit_supervised(X[:600], labels, target_metric="euclidean", **options)
    regressor = KNeighborsRegressor(10).fit(model.embedding_, y[:600])
    assert regressor.score(model.transform(X[600:]), y[600:]) > 0.75


def test_equal_samples_merge_only_within_a_class(rng):
    X, y = make_overlapping_classes(rng, 300)
    X = np.r_[X, X[:20]]
    y = np.r_[y, y[:10], (y[10:20] + 1) % 3]
    model = fit_supervised(X, y)
    assert model.report_.duplicates == 10
    assert_array_equal(model.embedding_[300:310], model.embedding_[:10])
    assert compute_1nn_accuracy(model.embedding_, y) == 1


@pytest.mark.parametrize("options", [{}, {"reg": 1e-3}, {"n_components": 4}], ids=str)
def test_separated_classes_keep_their_arrangement(rng, options):
    y = np.arange(480) % 4
    X = rng.normal(size=(480, 8))
    X[:, 0] += np.array([0, 20, 1, 21])[y]
    model = fit_supervised(X, y, **options)
    means = np.array([(model.embedding_ * model.scales_)[y == label].mean(0) for label in range(4)])
    distances = cdist(means, means)
    assert distances[[0, 1], [2, 3]].mean() < distances[np.ix_([0, 2], [1, 3])].mean()


def test_saved_model_keeps_its_labels(rng, tmp_path):
    X, y = make_overlapping_classes(rng)
    model = fit_supervised(X[:300], np.array(["a", "b", None])[y[:300]])
    model.save(tmp_path / "model")
    assert_array_equal(fastlle.load(tmp_path / "model").transform(X), model.transform(X))


def test_checkpoint_depends_on_labels_and_init(rng, tmp_path):
    X, y = make_overlapping_classes(rng, 240)
    options = Options(target_weight=0.5)
    for inputs in {"y": y}, {"y": y[::-1] // 2}, {"y": y, "init": X[:, :2]}, {"y": y}:
        model = fit_model(X, options, stages=Checkpoints(tmp_path).run, **inputs)
        assert_array_equal(model.embedding, fit_model(X, options, **inputs).embedding)
    model = fit_model(X, replace(options, tol=1e-5), stages=Checkpoints(tmp_path).run, y=y)
    assert compute_1nn_accuracy(model.embedding, y) == 1
    assert len(list(tmp_path.glob("graph-*"))) == 2


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (None, {}, "target_weight=0.5 requires y"),
        ([0, 1], {}, "y has shape (2,), but must have (60,)"),
        (np.zeros((60, 2)), {}, "y has shape (60, 2)"),
        ([-1] * 60, {}, "Every value of y is missing"),
        (np.arange(60) / 7, {}, "use target_metric='euclidean'"),
        (["a"] * 60, {"target_metric": "euclidean"}, "needs numbers in y"),
        ([np.inf] * 60, {"target_metric": "euclidean"}, "y[0] is infinite"),
        ([0] * 60, {"target_weight": 1.5}, "target_weight=1.5 is out of range [0, 1]"),
    ],
)
def test_bad_target_is_refused(y, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        fit_supervised(make_sheet(60)[0], y, **options)


def test_sparse_distances_are_refused():
    graph = kneighbors_graph(make_sheet(60)[0], 15, mode="distance")
    with pytest.raises(InputError, match="target_weight does not support a sparse matrix"):
        fit_supervised(graph, np.arange(60) % 2, metric="precomputed")
