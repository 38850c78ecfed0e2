"""Feature importance, against ridge regression in each neighborhood and known answers."""

import itertools
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize

import fastlle
from fastlle import InputError, LocallyLinearEmbedding
from fastlle.analysis import jacobian
from fastlle.analysis.importance import compute_feature_importance
from fastlle.gallery import swiss_roll
from helpers.feature_shares import compute_feature_shares
from helpers.shapes import fit_lle, make_sheet, make_sparse


def to_dense(shares):
    return shares.toarray() if sparse.issparse(shares) else shares


def make_noisy_sheet(rng):
    return np.c_[make_sheet(300)[0], 0.02 * rng.standard_normal((300, 2))] + 2


@pytest.mark.parametrize(
    ("metric", "is_sparse"),
    [
        *itertools.product(["euclidean", "cosine", "manhattan"], [False, True]),
        ("seuclidean", False),
        ("mahalanobis", False),
    ],
)
def test_shares_match_ridge_regression(metric, is_sparse, rng, monkeypatch):
    monkeypatch.setattr(jacobian, "_VALUES_PER_BATCH", 4000)
    X = make_noisy_sheet(rng)
    model = fit_lle(make_sparse(X) if is_sparse else X, metric=metric, repair=False)
    if metric == "cosine":
        X = normalize(X)
    elif metric in ("seuclidean", "mahalanobis"):
        X = X / X.std(axis=0)
    expected = compute_feature_shares(X, model.embedding_, model.neighbors_)

    per_sample = compute_feature_importance(model, per_sample=True)
    assert sparse.issparse(per_sample.shares) == is_sparse
    np.testing.assert_allclose(to_dense(per_sample.shares)[..., :5], expected, atol=1e-9)
    labels = rng.choice(["b", "a", "c"], len(X))
    grouped = compute_feature_importance(model, labels)
    assert grouped.groups.tolist() == ["a", "b", "c"]
    means = [expected[labels == label].mean(axis=0) for label in "abc"]
    np.testing.assert_allclose(to_dense(grouped.shares)[..., :5], means, atol=1e-9)
    for overall in grouped.overall, compute_feature_importance(model).shares:
        np.testing.assert_allclose(to_dense(overall)[:, :5], expected.mean(axis=0), atol=1e-9)


def test_shares_of_a_cylinder_are_its_squared_tangents():
    X, flat = make_sheet(2000)
    shares = compute_feature_importance(LocallyLinearEmbedding().fit(X), per_sample=True).shares
    tangents = np.c_[np.sin(flat[:, 0]), np.cos(flat[:, 0]), np.zeros(len(X))]
    assert abs(shares[:, 0] - tangents**2).mean() < 0.02
    assert abs(shares[:, 1] - [0, 0, 1]).mean() < 0.02


@pytest.mark.parametrize("metric", ["euclidean", "nan_euclidean"])
def test_true_features_of_roll_outrank_noise(metric, rng):
    X = np.c_[0.3 * rng.standard_normal((1500, 20)), swiss_roll(1500)[0]]
    if metric == "nan_euclidean":
        X[:, :20][rng.random((1500, 20)) < 0.05] = np.nan
    frame = pd.DataFrame(X, columns=[*(f"noise {i}" for i in range(20)), "x", "y", "z"])
    model = LocallyLinearEmbedding(metric=metric).fit(frame)
    ranking = compute_feature_importance(model).rank_features(4)
    assert {name for name, _ in ranking[:3]} == {"x", "y", "z"}
    assert ranking[2][1] > 2 * ranking[3][1]


def test_important_pixels_of_digit_follow_its_own_strokes():
    X, y = load_digits(return_X_y=True)
    shares = compute_feature_importance(LocallyLinearEmbedding().fit(X), y).shares.mean(axis=1)
    variances = [X[y == digit].var(axis=0) for digit in range(10)]
    assert cdist(shares, variances, "correlation").argmin(axis=1).tolist() == list(range(10))
    assert not shares[:, np.ptp(X, axis=0) == 0].any()


@pytest.mark.parametrize("unit", [1e-160, 1e160])
def test_shares_do_not_depend_on_unit(unit, rng):
    X = make_noisy_sheet(rng)
    expected = compute_feature_importance(fit_lle(X)).shares
    np.testing.assert_allclose(compute_feature_importance(fit_lle(X * unit)).shares, expected, 1e-3)


def test_unsolved_sample_has_shares_of_nearest_solved(rng, tmp_path):
    X = make_noisy_sheet(rng)
    X = np.r_[X, X[:20], np.full((1, 5), 90)]
    model = fit_lle(X, n_landmarks=250)
    model.save(tmp_path / "model.npz")
    shares = compute_feature_importance(
        fastlle.load(tmp_path / "model.npz"), per_sample=True
    ).shares
    solved = np.flatnonzero(model.rows_["status"] == "solved")
    np.testing.assert_allclose(shares, shares[solved[cdist(X, X[solved]).argmin(axis=1)]])
    np.testing.assert_allclose(shares.sum(axis=2), 1)


def test_very_wide_sparse_input_is_never_dense(rng):
    X = sparse.coo_array(make_noisy_sheet(rng))
    wide = sparse.csr_array((X.data, (X.row, X.col * 10**8)), (300, 10**9))
    model = fit_lle(wide)
    expected = compute_feature_importance(fit_lle(X.toarray())).rank_features()
    tracemalloc.start()
    importance = compute_feature_importance(model, np.arange(300) % 3)
    ranking = importance.rank_features()
    figure = importance.plot()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pyplot.close(figure)
    assert peak_bytes < 2e8
    heat_map = figure.axes[0].images[0].get_array()
    np.testing.assert_allclose(heat_map.mean(axis=1), [share for _, share in ranking])
    assert [name for name, _ in ranking] == [f"x{int(name[1:]) * 10**8}" for name, _ in expected]


@pytest.fixture(scope="module")
def named_model():
    X = np.random.default_rng(0).random((400, 4)) * [1, 0.01, 4, 0.02]
    return LocallyLinearEmbedding().fit(pd.DataFrame(X, columns=["$short$", "a", "long", "b"]))


def test_ranking_and_plots_use_names_and_labels(named_model):
    overall = compute_feature_importance(named_model)
    summary = json.loads(json.dumps(overall.to_dict(1)))
    assert [ranking[0][0] for ranking in summary["axes"]] == ["long", "$short$"]
    bars = overall.plot(2).axes[1]
    assert max(bar.get_width() for bar in bars.patches) == overall.shares[0, 2]

    grouped = compute_feature_importance(named_model, ["$^$", None] * 200)
    assert grouped.rank_features(1, axis=1, group="$^$") == [("$short$", grouped.shares[0, 1, 0])]
    figure = grouped.plot(2)
    figure.canvas.draw()  # raises if a label is parsed as math
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["$^$", "None"]
    image = grouped.plot(image_shape=(2, 2)).axes[1].images[0].get_array()
    np.testing.assert_allclose(image.ravel(), grouped.shares[1].mean(axis=0))
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: compute_feature_importance(LocallyLinearEmbedding()), "must be a fitted"),
        (lambda model: compute_feature_importance(model, [1, 2]), r"groups has shape \(2,\)"),
        (lambda model: compute_feature_importance(model, [1], per_sample=True), "only one"),
        (lambda model: compute_feature_importance(model).rank_features(0), "count=0"),
        (lambda model: compute_feature_importance(model).rank_features(axis=2), "axis=2"),
        (lambda model: compute_feature_importance(model).rank_features(group=3), "group=3"),
        (lambda model: compute_feature_importance(model).plot(image_shape=(3, 3)), "n_features=4"),
        (lambda model: compute_feature_importance(model, range(400)).plot(), "400 labels"),
    ],
)
def test_invalid_argument_is_rejected(call, message, named_model):
    with pytest.raises(InputError, match=message):
        call(named_model)


def test_precomputed_input_is_rejected():
    X, _ = make_sheet(100)
    with pytest.raises(InputError, match="metric='precomputed'"):
        compute_feature_importance(fit_lle(cdist(X, X), metric="precomputed"))
