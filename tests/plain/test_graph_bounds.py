"""The kernels of `fastlle.graph` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import numpy as np

from fastlle.graph import components
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels import elementwise
from fastlle.runtime.communicator import SERIAL_COMM
from fastlle.runtime.threads import limit_threads
from helpers.references import find_nearest
from helpers.shapes import make_sheet


def test_find_classes_separates_distant_groups(monkeypatch):
    monkeypatch.setattr(components, "_MAX_NODES_FOR_SCIPY", 0)
    X, _ = make_sheet(70)
    neighbors = find_nearest(np.r_[X[:30], X[:20] + 9], 6)
    graph = NeighborGraph.from_dense(neighbors, np.ones(neighbors.shape))
    with limit_threads():
        classes = components.find_classes(graph, SERIAL_COMM)
    assert (classes.n_components, classes.n_closed) == (2, 2)


def test_selections_keep_the_right_edges(monkeypatch):
    monkeypatch.setattr(elementwise, "_MIN_PARALLEL_GATHER_SIZE", 0)
    graph = NeighborGraph.from_dense(np.array([[1, 2], [2, 0], [0, 1]]), np.ones((3, 2)))
    with limit_threads():
        filtered = graph.filter_edges(graph.indices != 0)
        replaced = graph.replace_neighborhoods(np.array([0]), filtered.take(np.array([2])))
        relabeled = replaced.relabel_targets(np.array([5, 6, 7]))
    assert list(relabeled.indptr) == [0, 1, 3, 5]
    assert list(relabeled.indices) == [6, 7, 5, 5, 6]


def test_resident_array_is_touched_once_in_each_page(monkeypatch):
    monkeypatch.setattr(elementwise, "_MIN_RESIDENT_SIZE", 0)
    with limit_threads():
        array = elementwise.allocate_resident((9000, 2))
    assert array.shape == (9000, 2)
    assert not array.ravel()[::512].any()


def test_gather_keeps_all_bits_of_int64(monkeypatch):
    monkeypatch.setattr(elementwise, "_MIN_PARALLEL_GATHER_SIZE", 0)
    with limit_threads():
        gathered = elementwise.gather_indices(np.array([-(2**62), 2**40]), np.int32([1, 0, 1]))
    assert list(gathered) == [2**40, -(2**62), 2**40]
