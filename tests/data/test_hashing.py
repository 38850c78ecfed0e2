"""Sample hashes are distinct, and stable under changes that should not affect a fit."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.neighbors import kneighbors_graph

from fastlle.data import create_dataset
from fastlle.data.hashing import SampleSummaries, hash_summaries
from fastlle.gallery import swiss_roll
from fastlle.runtime.communicator import Communicator
from helpers.shapes import make_sparse

N = 1500
GENERATORS = {
    "roll": lambda rng: swiss_roll(N, 0.1)[0],
    "offset": lambda rng: swiss_roll(N, 0.1)[0] + 300,
    "plane": lambda rng: rng.standard_normal((N, 2)),
    "line": lambda rng: rng.uniform(-1, 5, (N, 1)) * [1, 2, 0],
    "wide": lambda rng: rng.standard_normal((N, 300)),
    "counts": lambda rng: rng.poisson(5, (N, 64)).astype(float),
    "grid": lambda rng: rng.permutation(np.indices((30, 50)).reshape(2, -1).T + 1.0),
    "binary": lambda rng: rng.integers(2, size=(N, 60)).astype(float),
}


@pytest.fixture(params=GENERATORS)
def X(request, rng):
    return GENERATORS[request.param](rng)


def compute_hashes(X, metric="euclidean"):
    return create_dataset(X, metric).compute_sample_hashes()


def test_hashes_are_distinct_and_unrelated_to_position(X):
    hashes = compute_hashes(X)
    assert len(np.unique(hashes)) == N
    assert abs(spearmanr(hashes, X.sum(axis=1)).statistic) < 0.1


@pytest.mark.parametrize("unit", [2, 2.0**-400, 2.0**400, 0.1, 2.54, 1e9])
def test_hashes_ignore_the_unit(X, unit):
    np.testing.assert_array_equal(compute_hashes(unit * X), compute_hashes(X))


def test_hashes_ignore_sample_order_and_storage_format(X, rng):
    hashes = compute_hashes(X)
    order = rng.permutation(N)
    np.testing.assert_array_equal(compute_hashes(X[order]), hashes[order])
    np.testing.assert_array_equal(compute_hashes(make_sparse(X)), hashes)
    assert np.mean(compute_hashes(X.astype(np.float32)) != hashes) < 0.01


def test_added_sample_changes_few_hashes(X):
    assert np.mean(compute_hashes(X[:-1]) != compute_hashes(X)[:-1]) < 0.01


@pytest.mark.parametrize("name", ["roll", "offset", "plane", "line", "wide", "counts"])
def test_hashes_ignore_feature_order(name, rng):
    X = GENERATORS[name](rng)
    assert np.mean(compute_hashes(X[:, ::-1]) != compute_hashes(X)) < 0.01


@pytest.mark.parametrize(
    ("metric", "convert"),
    [
        ("cosine", np.asarray),
        ("manhattan", np.asarray),
        ("mahalanobis", np.asarray),
        ("manhattan", sparse.csr_array),
        ("precomputed", lambda X: cdist(X, X)),
        ("precomputed", lambda X: kneighbors_graph(X, 10, mode="distance")),
    ],
)
def test_hashes_are_stable_for_every_kind_of_input(metric, convert, rng):
    X = swiss_roll(N, 0.1)[0]
    hashes = compute_hashes(convert(X), metric)
    order = rng.permutation(N)
    assert len(np.unique(hashes)) == N
    np.testing.assert_array_equal(compute_hashes(convert(X) * 2.54, metric), hashes)
    np.testing.assert_array_equal(compute_hashes(convert(X[order]), metric), hashes[order])
    assert np.mean(compute_hashes(convert(X[:-1]), metric) != hashes[:-1]) < 0.01


def test_subsets_of_sorted_samples_keep_their_hashes(X):
    dataset = create_dataset(X).sort_by_hash()
    np.testing.assert_array_equal(dataset.compute_sample_hashes(), np.sort(compute_hashes(X)))
    subset = dataset.take(np.arange(0, N, 7))
    np.testing.assert_array_equal(subset.compute_sample_hashes(), compute_hashes(X)[subset.indices])


class ThreadCommunicator(Communicator):
    """One of three ranks that run as threads. The middle one has no samples."""

    size = 3
    offsets = (0, 900, 900, N)

    def __init__(self, rank, tables, barrier):
        self.rank = rank
        self.tables = tables
        self.barrier = barrier

    def exscan(self, n_local):
        return self.offsets[self.rank]

    def count_global(self, n_local):
        return N

    def send_to_owners(self, n_local, global_indices, *columns):
        self.tables[self.rank] = global_indices, *columns
        self.barrier.wait()
        indices, *columns = map(np.concatenate, zip(*self.tables, strict=True))
        self.barrier.wait()
        indices = indices - self.offsets[self.rank]
        is_local = (indices >= 0) & (indices < n_local)
        return tuple(column[is_local] for column in (indices, *columns))


def test_hashes_do_not_depend_on_the_ranks(X):
    summaries = create_dataset(X).summarize_samples()
    tables = [None] * 3
    barrier = Barrier(3, timeout=60)

    def hash_on_rank(rank):
        comm = ThreadCommunicator(rank, tables, barrier)
        rows = slice(*comm.offsets[rank : rank + 2])
        return hash_summaries(SampleSummaries(*(column[rows] for column in summaries)), comm)

    with ThreadPoolExecutor(3) as executor:
        hashes = np.concatenate(list(executor.map(hash_on_rank, range(3))))
    np.testing.assert_array_equal(hashes, compute_hashes(X))
