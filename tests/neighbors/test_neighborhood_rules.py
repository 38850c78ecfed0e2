"""The options `radius`, `symmetric` and `min_separation`."""

import re

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import fastlle
from fastlle.gallery import recovery, swiss_roll
from helpers import references
from helpers.shapes import embed_lle, fit_lle, make_sheet, make_sparse

X = make_sheet(600)[0]


@pytest.mark.parametrize("method", references.MATRICES)
@pytest.mark.parametrize("rule", ["radius", "symmetric"])
def test_neighborhoods_of_unequal_size_match_the_reference(method, rule):
    adjacency = np.zeros((600, 600), bool)
    np.put_along_axis(adjacency, references.find_nearest(X, 8), True, axis=1)
    if rule == "symmetric":
        adjacency |= adjacency.T
        model = fit_lle(X, method=method, n_neighbors=8, symmetric=True)
    else:
        adjacency |= (cdist(X, X) <= 0.25) & ~np.eye(600, dtype=bool)
        model = fit_lle(X, method=method, n_neighbors=8, radius=0.25)
    np.testing.assert_array_equal(model.neighbors_.toarray() > 0, adjacency)
    M = references.MATRICES[method](X, list(map(np.flatnonzero, adjacency)), 2)
    expected = references.compute_lowest_eigenvectors(M, 2)
    assert references.compute_subspace_angle(model.embedding_, expected) < 0.1


def test_radius_that_exceeds_memory_is_rejected_early():
    with pytest.raises(MemoryError, match="radius=50.*smaller radius"):
        embed_lle(swiss_roll(300_000)[0], radius=50)


@pytest.mark.parametrize("kind", ["narrow", "wide", "sparse", "precomputed", "manhattan"])
def test_min_separation_matches_brute_force(kind, rng):
    walk = rng.standard_normal((500, 40 if kind == "wide" else 3)).cumsum(axis=0)
    distances = cdist(walk, walk, "cityblock" if kind == "manhattan" else "euclidean")
    data = {"sparse": make_sparse(walk), "precomputed": distances.copy()}.get(kind, walk)
    distances[abs(np.subtract.outer(range(500), range(500))) <= 20] = np.inf
    metric = kind if kind in ("precomputed", "manhattan") else "euclidean"
    graph = fastlle.neighbor_graph(data, 6, min_separation=20, metric=metric)
    np.testing.assert_array_equal(graph.indices.reshape(500, 6), np.argsort(distances)[:, :6])


def test_min_separation_that_leaves_no_candidates_is_rejected():
    with pytest.raises(fastlle.InputError, match="min_separation=300 "):
        fit_lle(X, min_separation=300)


def test_suggested_min_separation_recovers_the_slow_coordinate(rng):
    n_samples = 20_000
    slow = np.empty((n_samples, 1))
    position = 1.0
    for step, noise in enumerate(rng.standard_normal(n_samples)):  # diffusion in a double well
        position += 0.01 * (position - position**3) + 0.07 * noise
        slow[step] = position
    fast = lfilter([0.07], [1, -0.97], rng.standard_normal((n_samples, 25)), axis=0)
    data = np.c_[slow, fast]
    (suggestion,) = re.findall(r"min_separation=(\d+)", fastlle.diagnose(data).summary())
    model = fastlle.LocallyLinearEmbedding(min_separation=int(suggestion))
    assert recovery(model.fit_transform(data), slow) > 0.85
    assert "min_separation" not in fastlle.diagnose(rng.permutation(data)[:4000]).summary()
