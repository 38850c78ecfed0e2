"""`quality`, against scikit-learn and against embeddings with known defects."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.manifold import trustworthiness

import fastlle
from fastlle import InputError, LocallyLinearEmbedding
from fastlle.analysis.quality import QualityEvaluator
from fastlle.data import create_dataset
from helpers.shapes import make_sheet, make_sparse, rotate_to_features

X, FLAT = make_sheet(600)


@pytest.mark.parametrize(
    ("data", "metric"),
    [
        (X, "euclidean"),
        (rotate_to_features(X, 50), "euclidean"),
        (make_sparse(X), "euclidean"),
        (cdist(X, X), "precomputed"),
    ],
    ids=["narrow", "wide", "sparse", "precomputed"],
)
def test_exact_scores_match_references(data, metric, rng):
    Y = X[:, :2] + 0.05 * rng.standard_normal((600, 2))
    scores = fastlle.quality(data, Y, n_neighbors=7, metric=metric)
    assert scores.trustworthiness == pytest.approx(trustworthiness(X, Y, n_neighbors=7), abs=1e-12)
    assert scores.continuity == pytest.approx(trustworthiness(Y, X, n_neighbors=7), abs=1e-12)
    assert ("PCA" in str(scores)) == (metric != "precomputed")
    # This reference omits the blur, which is a tenth of the noise in Y.
    input_ranks = cdist(X, X).argsort().argsort()
    is_input_neighbor = (input_ranks >= 1) & (input_ranks <= 10)
    isotropic = Y / abs(Y[:, None] - Y)[is_input_neighbor].mean(axis=0)
    ranks = cdist(isotropic, isotropic).argsort().argsort()
    precision = (input_ranks[(ranks >= 1) & (ranks <= 10)] <= 30).mean()
    recall = (ranks[is_input_neighbor] <= 30).mean()
    assert scores.neighbor_precision == pytest.approx(precision, abs=0.01)
    assert scores.neighbor_recall == pytest.approx(recall, abs=0.01)
    assert scores.score == pytest.approx(2 / (1 / precision + 1 / recall), abs=0.01)


def test_sampled_scores_are_close_to_exact_scores():
    X, _ = make_sheet(6000)
    exact = fastlle.quality(X, X[:, 1:], sample=None)
    sampled = fastlle.quality(X, X[:, 1:], sample=600)
    assert sampled.trustworthiness == pytest.approx(exact.trustworthiness, abs=0.02)
    assert sampled.visible_neighbors == pytest.approx(exact.visible_neighbors, abs=0.03)
    assert sampled.score == pytest.approx(exact.score, abs=0.03)


def test_score_falls_for_a_fold_and_for_a_collapse():
    X, flat = make_sheet(6000)
    correct = fastlle.quality(X, flat, sample=600)
    assert correct.score > 0.99
    assert correct.visible_neighbors > 0.95
    assert correct.notes == []

    folded = fastlle.quality(X, abs(flat - [1.75, 0]), sample=600)
    assert folded.visible_neighbors > 0.98
    assert folded.neighbor_precision == pytest.approx(0.5, abs=0.06)
    assert folded.score < 0.75
    assert ["overlap" in note for note in folded.notes] == [True]

    collapsed = fastlle.quality(X, flat.round() + 1e-9 * flat, sample=600)
    assert collapsed.trustworthiness > 0.98
    assert collapsed.visible_neighbors < 0.3
    assert collapsed.score < 0.3


def test_score_falls_for_tears(rng):
    X, flat = make_sheet(3000)
    strips = (flat[:, 0] * 10).astype(int)
    offsets = 0.3 * rng.permutation(35)[strips] - strips / 10
    torn = fastlle.quality(X, flat + offsets[:, None] * [1, 0], sample=600)
    assert torn.neighbor_recall < 0.8
    assert any("torn apart" in note for note in torn.notes)


def test_correct_embedding_scores_high_despite_elongation_scaling_and_duplicates(rng):
    strip = rng.random((3000, 2)) * [40, 1]
    strip[:500] = strip[0]
    scores = fastlle.quality(strip, strip / strip.std(axis=0))
    assert scores.score > 0.97
    assert scores.notes == []
    assert fastlle.quality(strip, strip * [1e-3, 1e3]).score == pytest.approx(scores.score)


def test_score_is_informative_on_tiny_data(rng):
    assert fastlle.quality(FLAT[:30], FLAT[:30]).score > 0.9
    assert fastlle.quality(FLAT[:30], rng.random((30, 2))).score < 0.4


def test_notes_state_defects_and_recommend_no_setting():
    scores = fastlle.quality(X, np.c_[FLAT[:, 0], FLAT[:, 0] ** 2])
    assert "function of the others" in str(scores)
    assert "=" not in str(scores)


def test_fitted_model_supplies_scales_and_metric():
    shifted = X + 3
    model = LocallyLinearEmbedding(metric="cosine").fit(shifted)
    Y = model.embedding_ * model.scales_
    assert fastlle.quality(shifted, model) == fastlle.quality(shifted, Y, metric="cosine")
    assert fastlle.quality(shifted, model, metric="euclidean") == fastlle.quality(shifted, Y)


def test_pca_is_scored_on_imputed_values(rng):
    complete = rotate_to_features(FLAT, 8)
    incomplete = np.where(rng.random(complete.shape) < 0.01, np.nan, complete)
    assert fastlle.quality(incomplete, FLAT, metric="nan_euclidean").pca.score > 0.95


def test_loaded_model_supplies_its_standardization(command):
    stretched = X * [1000, 1, 1]
    np.save("x.npy", stretched)
    command("embed x.npy -o y.npy --standardize --save-model x.model")
    assert fastlle.quality(stretched, fastlle.load("x.model")).score > 0.95


@pytest.mark.parametrize(
    ("Y", "options", "message"),
    [
        (FLAT[:10], {}, "Y has 10 samples, but X has 600"),
        (FLAT * [1, np.nan], {}, "Y contains NaN"),
        (LocallyLinearEmbedding(), {}, "Fit it first"),
        (FLAT, {"n_neighbors": 300}, r"n_neighbors=300 is out of range \[1, 299\]"),
        (FLAT, {"sample": 0}, "sample=0"),
    ],
)
def test_invalid_input_is_rejected(Y, options, message):
    with pytest.raises(InputError, match=message):
        fastlle.quality(X, Y, **options)


def test_embeddings_scored_together_get_their_own_scores(rng):
    X = rng.normal(size=(400, 40)) * np.geomspace(1, 0.01, 40)
    embeddings = [X[:, first : first + 2].copy() for first in range(7)]
    evaluator = QualityEvaluator(create_dataset(X), n_queries=30)
    expected = [evaluator.compute_scores([Y])[0] for Y in embeddings]
    assert len(set(expected)) == len(embeddings)
    assert evaluator.compute_scores(embeddings) == expected
