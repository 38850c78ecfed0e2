"""Sparse samples, and invalid sparse matrices."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import fastlle
from helpers.comparisons import add_defects, assert_models_agree
from helpers.references import compute_subspace_angle
from helpers.shapes import METHODS, embed_lle, fit_lle, make_sheet, make_sparse, rotate_to_features

X = make_sheet(600)[0]
QUERIES = make_sheet(40, seed=1)[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("data", [X, add_defects(X)], ids=["clean", "defects"])
def test_sparse_samples_match_dense_samples(method, data):
    options = {"method": method, "reg": "auto", "coordinates": "lowest"}
    model = fit_lle(sparse.coo_array(data), **options)
    assert_models_agree(model, fit_lle(data, **options), sparse.csc_matrix(QUERIES), QUERIES)


def test_memory_does_not_grow_with_empty_columns():
    n_features = 2**28 + 1
    columns = np.tile([3, 10**6, 2**28], 600)
    matrix = sparse.csr_array((X.ravel(), columns, 3 * np.arange(601)), (600, n_features))
    tracemalloc.start()
    model = fit_lle(matrix)
    assert tracemalloc.get_traced_memory()[1] < 5e8
    tracemalloc.stop()
    in_empty_columns = sparse.csr_array(([0.03, 0.04], [5, 9], [0, 2]), (1, n_features))
    assert model.training_distance(matrix[:1] + in_empty_columns) == pytest.approx(0.05)
    assert compute_subspace_angle(model.embedding_, embed_lle(X)) < 0.01
    assert sparse.issparse(model.inverse_transform(model.embedding_[:3]))


@pytest.mark.parametrize("method", METHODS)
def test_projection_of_sparse_rank_deficient_samples(method):
    data = add_defects(X)
    padded = make_sparse(np.c_[rotate_to_features(data, 8), np.ones(len(data))])
    model = fastlle.NeighborhoodPreservingEmbedding(method=method)
    assert compute_subspace_angle(model.fit_transform(padded), model.fit_transform(data)) < 0.1


def make_out_of_range_matrix(sparse_format):
    matrix = sparse.csr_array(np.ones((60, 60)) / 60).asformat(sparse_format)
    if sparse_format == "coo":
        matrix.row[-1] = 10**8
    elif sparse_format == "lil":
        matrix.rows[3][-1] = 10**8
    else:
        matrix.indices += 1
    return matrix


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "bsr", "coo", "lil"])
@pytest.mark.parametrize(
    "entry_point",
    [
        fit_lle,
        lambda matrix: fit_lle(matrix, metric="precomputed"),
        lambda matrix: fit_lle(matrix, metric="manhattan"),
        lambda matrix: fit_lle(X[:60], matrix),
        lambda matrix: fit_lle(rotate_to_features(X[:99], 60)).transform(matrix),
        lambda matrix: fit_lle(sparse.csr_array(rotate_to_features(X[:99], 60))).transform(matrix),
        lambda matrix: fastlle.NeighborhoodPreservingEmbedding().fit(matrix),
        lambda matrix: fastlle.quality(matrix, X[:60]),
        fastlle.embedding_matrix,
    ],
)
def test_every_entry_point_rejects_out_of_range_indices(sparse_format, entry_point):
    with pytest.raises(fastlle.InputError, match="not a valid sparse matrix"):
        entry_point(make_out_of_range_matrix(sparse_format))
