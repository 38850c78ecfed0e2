"""Graphs passed as `neighbors=`."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.neighbors import KNeighborsTransformer

from fastlle import InputError
from helpers import references
from helpers.comparisons import add_defects, assert_models_agree
from helpers.shapes import METHODS, assert_unrolled, embed_lle, fit_lle, make_sheet

X, FLAT = make_sheet(600)
QUERIES = make_sheet(40, seed=1)[0]
INDICES = references.find_nearest(X, 12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "graph",
    [
        INDICES,
        np.c_[np.arange(600), INDICES],
        np.c_[INDICES, np.full((600, 3), -1)],
        KNeighborsTransformer(n_neighbors=12).fit_transform(X),
    ],
    ids=["indices", "with self", "padded", "sparse"],
)
def test_user_graph_matches_the_search(method, graph):
    model = fit_lle(X, graph, method=method, n_neighbors="auto")
    assert_models_agree(model, fit_lle(X, method=method), QUERIES, QUERIES)


def test_search_result_matches_its_indices():
    distances, indices = KDTree(X).query(X, 13, distance_upper_bound=0.3)
    assert np.isinf(distances).any()  # SciPy pads the indices there with len(X)
    expected = embed_lle(X, neighbors=np.where(np.isinf(distances), -1, indices))
    for result in (indices, distances), [distances, indices], (indices, distances, None):
        np.testing.assert_array_equal(embed_lle(X, neighbors=result), expected)


def test_user_graph_is_repaired():
    data = add_defects(X)
    indices = references.find_nearest(data, 12)
    indices[100:104] = -1
    assert_unrolled(embed_lle(data, neighbors=indices, n_neighbors="auto"), slice(600), FLAT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neighbors": INDICES[:10]}, r"shape \(10, 12\).*600 samples"),
        ({"neighbors": np.eye(len(X), k=1, dtype=int)}, "adjacency matrix as a SciPy"),
        ({"neighbors": sparse.eye_array(5)}, r"shape \(5, 5\)"),
        ({"neighbors": INDICES + 1}, "neighbour 600, which is out of range"),
        ({"neighbors": INDICES * 1.0}, "integer sample indices"),
        ({"neighbors": (INDICES, INDICES)}, "Pass the indices alone"),
        ({"neighbors": (INDICES, np.ones((600, 3)))}, "of one shape"),
        ({"neighbors": [[1, 2], *INDICES[1:].tolist()]}, "rows of different lengths"),
        ({"neighbors": INDICES, "radius": 1}, "radius.*neighbors"),
    ],
)
def test_invalid_graph_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        fit_lle(X, **options)
