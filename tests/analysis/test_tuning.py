"""`sweep`: one search, failed settings, and the choice of the best one."""

from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

import fastlle
from fastlle.gallery import swiss_roll
from fastlle.neighbors.search import NeighborSearch
from helpers.shapes import make_sheet

X, FLAT = make_sheet(600)


def test_sweep_searches_once_and_records_failed_settings():
    with mock.patch.object(
        NeighborSearch, "build_graph", autospec=True, side_effect=NeighborSearch.build_graph
    ) as build_graph:
        result = fastlle.sweep(
            X, n_neighbors=[4, 10, 600], reg=[1e-3, "auto"], method=["standard", "hessian"]
        )
    assert build_graph.call_count == 1
    errors = {(row["method"], row["n_neighbors"]): row["error"] for row in result.table}
    failed_settings = {setting for setting, error in errors.items() if error}
    assert failed_settings == {("standard", 600), ("hessian", 4), ("hessian", 600)}
    assert "n_neighbors=4" in errors["hessian", 4]
    assert errors["hessian", 4] in str(result)
    np.testing.assert_array_equal(clone(result.best_).fit_transform(X), result.best_.embedding_)
    assert sum(bool(ax.collections) for ax in result.plot_embeddings(FLAT[:, 0]).axes) >= 5
    assert len(result.plot_errors().axes[1].lines) == 3


def test_sweep_ranks_by_the_score_of_quality():
    X, _ = swiss_roll(800)
    result = fastlle.sweep(X, n_neighbors=[30, 8], reg=1e-3, coordinates="lowest", symmetric=True)
    qualities = [fastlle.quality(X, embedding) for embedding in result.embeddings]
    assert [row["score"] for row in result.table] == [each.score for each in qualities]
    assert qualities[0].score < qualities[1].score - 0.1  # 30 neighbors fold the roll
    assert result.best_params_["n_neighbors"] == 8
    assert result.pca == qualities[0].pca
    assert "symmetric=True" in str(result).splitlines()[-1]


def test_default_sweep_includes_the_default_fit(rng):
    X = rng.standard_normal((300, 6))
    result = fastlle.sweep(X)
    (row,) = (row for row in result.table if row["n_neighbors"] == 12)
    model = fastlle.LocallyLinearEmbedding().fit(X)
    assert row["coordinates"] == model.report_.coordinates == "refined"
    assert row["score"] == pytest.approx(fastlle.quality(X, model).score, abs=0.005)
    np.testing.assert_array_equal(clone(result.best_).fit_transform(X), result.best_.embedding_)


def test_sweep_emits_the_warnings_of_the_best_fit():
    with pytest.warns(fastlle.EmbeddingWarning, match="2 separate"):
        fastlle.sweep(np.r_[X, X + 50], n_neighbors=12, reg="auto")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": 0.5}, "radius=0.5 must be None"),
        ({"n_neighbors": []}, "at least one value"),
        ({"n_neighbors": 600}, "No setting worked. n_neighbors=600"),
    ],
)
def test_invalid_grid_is_rejected(options, message):
    with pytest.raises(fastlle.InputError, match=message):
        fastlle.sweep(X, **options)
