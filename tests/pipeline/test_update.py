import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits

import fastlle
from fastlle import InputError, LocallyLinearEmbedding
from fastlle.pipeline import graph_extension, update
from fastlle.pipeline.approximate_insertion import search_through_graph
from helpers.shapes import compute_1nn_accuracy, make_sheet, make_sparse

pytestmark = pytest.mark.filterwarnings("ignore::fastlle.EmbeddingWarning")
DIGITS, DIGIT_LABELS = (
    values[np.argsort(np.arange(1797) % 11)] for values in load_digits(return_X_y=True)
)
SHEET, FLAT = make_sheet(880)
CASES = {
    "refined": (DIGITS[:880], {}),
    "principal": (DIGITS[:880], {"n_components": 5}),
    "isometric": (SHEET, {}),
    "lowest": (SHEET, {"reg": 1e-3, "method": "modified"}),
}


def compute_drift(old, new):
    """The old samples' mean squared movement over the map's variance, with no realignment."""
    return np.square(new[: len(old)] - old).mean(axis=0).sum() / old.var(axis=0).sum()


def pad_with_nan(Y, n_samples):
    return np.pad(Y, ((0, n_samples - len(Y)), (0, 0)), constant_values=np.nan)


@pytest.mark.parametrize("case", CASES)
def test_update_keeps_the_map_and_matches_a_fresh_fit(case, tmp_path):
    X, options = CASES[case]
    model = LocallyLinearEmbedding(**options).fit(X[:800])
    old = model.embedding_
    assert model.update(X[800:]) is model
    assert (model.report_.coordinates, model.report_.n_rows) == (case, 880)
    assert compute_drift(old, model.embedding_) < 0.02
    fresh = LocallyLinearEmbedding(**options).fit(X)
    assert fastlle.quality(X, model).score > fastlle.quality(X, fresh).score - 0.02
    model.save(tmp_path / "model")
    assert_array_equal(fastlle.load(tmp_path / "model").transform(X), model.embedding_)
    assert_allclose(model.weights_.sum(axis=1), 1)


@pytest.mark.parametrize("case", CASES)
def test_ten_updates_drift_little(case):
    X, options = CASES[case]
    model = LocallyLinearEmbedding(**options, output_scale="unit_variance").fit(X[:440])
    old = model.embedding_
    for batch in np.split(X[440:], 10):
        model.update(batch)
    assert compute_drift(old, model.embedding_) < 0.1


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (np.asarray, {}),
        (make_sparse, {}),
        (np.asarray, {"metric": "seuclidean"}),
        (np.asarray, {"radius": 0.25}),
        (np.asarray, {"min_separation": 20}),
        (lambda X: X * 1e-170, {}),
    ],
)
def test_updated_graph_is_that_of_a_fresh_search(convert, options):
    X = convert(SHEET)
    model = LocallyLinearEmbedding(**options).fit(X[:800]).update(X[800:])
    actual = model.neighbors_.toarray()
    expected = LocallyLinearEmbedding(**options).fit(X).neighbors_.toarray()
    assert_allclose(actual[800:], expected[800:])
    is_shared = (actual > 0) & (expected > 0)
    assert_allclose(actual[is_shared], expected[is_shared])
    assert is_shared.sum() > 0.99 * max(np.count_nonzero(actual), np.count_nonzero(expected))


@pytest.mark.parametrize(("n_components", "min_purity"), [(2, 0.95), (5, 0.85)])
def test_held_out_class_gets_its_own_cluster(n_components, min_purity):
    is_new = DIGIT_LABELS == 4
    model = LocallyLinearEmbedding(n_components=n_components).fit(DIGITS[~is_new])
    old = model.embedding_
    Y = model.update(DIGITS[is_new]).embedding_
    assert compute_drift(old, Y) < 0.02
    assert (KDTree(Y).query(Y[len(old) :], 20)[1] >= len(old)).mean() > min_purity


@pytest.mark.parametrize("options", [{}, {"reg": 1e-3}, {"coordinates": "principal"}], ids=str)
def test_distant_component_gets_its_own_region(options):
    model = LocallyLinearEmbedding(**options).fit(SHEET)
    old = model.embedding_
    Y = model.update(SHEET[:200] / 2 + [0, 0, 9]).embedding_
    assert compute_drift(old, Y) < 0.02
    assert compute_1nn_accuracy(Y, np.arange(len(Y)) < len(old)) == 1
    assert model.report_.component_sizes == [880, 200]


def test_isometric_map_grows_beyond_its_edge():
    order = np.argsort(FLAT[:, 0])
    model = LocallyLinearEmbedding(output_scale="input").fit(SHEET[order[:600]])
    old = model.embedding_
    model.update(SHEET[order[600:]])
    assert compute_drift(old, model.embedding_) < 1e-3
    assert_allclose(pdist(model.embedding_ * model.scales_), pdist(FLAT[order]), atol=0.1)


@pytest.mark.parametrize("options", [{}, {"reg": 1e-3}, {"coordinates": "refined"}], ids=str)
def test_duplicates_and_outliers_keep_their_roles(options):
    X = np.r_[SHEET[:400], SHEET[:5], [[0, 0, 900]]]
    model = LocallyLinearEmbedding(**options).fit(X).update(X[3:8])
    Y = model.update(np.r_[SHEET[400:410], np.tile(SHEET[410], (40, 1))]).embedding_
    assert model.report_.duplicates == 5 + 5 + 39
    assert model.rows_["status"][405] == "outlier"
    assert_array_equal(Y[406:411], Y[3:8])
    assert not np.ptp(Y[-40:], axis=0).any()


def test_new_samples_have_the_same_fraction_of_landmarks():
    model = LocallyLinearEmbedding(n_landmarks=400, output_scale="input").fit(SHEET[:800])
    model.update(SHEET[800:])
    assert model.report_.n_solved == 440
    assert_allclose(pdist(model.embedding_), pdist(FLAT), atol=0.1)


@pytest.mark.parametrize("options", [{}, {"n_components": 5}, {"reg": 1e-3}], ids=str)
def test_supervised_update_takes_new_labels_or_none(options):
    is_old = DIGIT_LABELS < 4
    X = DIGITS[is_old]
    y = DIGIT_LABELS[is_old]
    model = LocallyLinearEmbedding(target_weight=0.5, **options).fit(X[:655], y[:655])
    old = model.embedding_
    assert compute_drift(old, model.update(X[655:]).embedding_) < 0.02
    is_new = DIGIT_LABELS == 8
    model.update(DIGITS[is_new], ["eight"] * is_new.sum())
    assert compute_1nn_accuracy(model.embedding_, np.r_[y, DIGIT_LABELS[is_new]]) > 0.99


@pytest.mark.parametrize("version", [1, 2])
def test_old_model_files_can_be_updated(version, tmp_path):
    model = fastlle.load(Path(__file__).parents[1] / "io" / f"model-version-{version}.npz")
    old = model.embedding_
    X = pd.DataFrame(
        model.inverse_transform(0.9 * old[:10] + 0.1 * old[10:20]), columns=list("abc")
    )
    expected = model.transform(X)
    model.update(X).save(tmp_path / "model")
    Y = fastlle.load(tmp_path / "model").embedding_
    assert compute_drift(np.r_[old, expected], Y) < 0.02


def test_failed_update_changes_nothing(monkeypatch):
    model = LocallyLinearEmbedding().fit(DIGITS[:300])
    before = model.embedding_.copy(), model.transform(DIGITS[300:320]), str(model.report_)
    with pytest.raises(InputError, match="NaN"):
        model.update(np.full((3, 64), np.nan))
    with pytest.raises(InputError, match="has 3 features"):
        model.update(SHEET)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(update, "interpolate_non_landmarks", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.update(DIGITS[300:400])
    after = model._model.embedding, model.transform(DIGITS[300:320]), str(model._model.report)
    np.testing.assert_equal(after, before)


def test_update_refuses_precomputed_distances():
    distances = cdist(SHEET[:100], SHEET[:90])
    model = LocallyLinearEmbedding(metric="precomputed").fit(distances[:90])
    with pytest.raises(InputError, match="update does not support metric='precomputed'"):
        model.update(distances[90:])


@pytest.mark.parametrize("case", CASES)
def test_fit_ends_aligned_with_a_rotated_init(case):
    X, options = CASES[case]
    earlier = LocallyLinearEmbedding(**options).fit(X[:800])
    d = earlier.n_components
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(d, d)))[0]
    init = earlier.embedding_ * (1 if case == "lowest" else earlier.scales_) @ rotation
    model = LocallyLinearEmbedding(**options).fit(X, init=pad_with_nan(init + 5, len(X)))
    assert compute_drift(init / np.linalg.norm(init, axis=0), model.embedding_) < 0.05
    assert_allclose(np.linalg.norm(model.embedding_, axis=0), 1)
    assert_array_equal(model.transform(X), model.embedding_)
    if case == "isometric":
        assert_allclose(pdist(model.embedding_ * model.scales_), pdist(FLAT), atol=0.05)


def test_plain_fit_with_init_is_a_rotation():
    plain = LocallyLinearEmbedding(reg=1e-3).fit(SHEET)
    model = LocallyLinearEmbedding(reg=1e-3).fit(SHEET, init=FLAT @ [[1, 1], [-1, 1]])
    rotation = plain.embedding_.T @ model.embedding_
    assert_allclose(rotation.T @ rotation, np.eye(2), atol=1e-9)
    assert_allclose(model.eigenvalues_, plain.eigenvalues_ @ rotation**2, rtol=1e-3)


@pytest.mark.parametrize(
    ("init", "message"),
    [
        (FLAT[:50], "init has shape (50, 2), but must have (60, 2)"),
        (np.full((60, 2), np.nan), "more than n_components=2"),
        (np.ones((60, 2)), "none of its columns may be constant"),
        (np.full((60, 2), np.inf), "init contains infinity"),
        ("pca", "init must be a dense array"),
    ],
)
def test_bad_init_is_refused(init, message):
    with pytest.raises(InputError, match=re.escape(message)):
        fastlle.locally_linear_embedding(SHEET[:60], init=init)


@pytest.mark.parametrize("held_out_class", [None, 4])
def test_approximate_update_finds_most_neighbors(held_out_class, monkeypatch):
    order = np.argsort(held_out_class == DIGIT_LABELS, stable=True)
    X = DIGITS[order]
    model = LocallyLinearEmbedding(neighbors_algorithm="nndescent").fit(X[:1616])
    results = []

    def record_search(*arguments):
        results.append(search_through_graph(*arguments))
        return results[-1]

    monkeypatch.setattr(graph_extension, "search_through_graph", record_search)
    graph = model.update(X[1616:]).neighbors_[1616:].tocoo()
    assert results[0] is not None
    distances = cdist(X[1616:], X)
    assert_allclose(graph.data, distances[graph.row, graph.col])
    assert (graph.data <= np.sort(distances)[graph.row, 12] + 1e-9).mean() > 0.92
    assert (np.bincount(graph.row) == 12).all()
