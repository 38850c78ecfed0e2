"""The public stage functions: `pytest bench/stages.py`."""

from types import SimpleNamespace

import pytest

import fastlle
from bench.data import load_dataset


@pytest.fixture(scope="module", params=["roll:2000", "roll:100000", "box:20000:5:256"])
def stages(request):
    """X, and the inputs of the later stages."""
    X = load_dataset(request.param)[0]
    graph = fastlle.neighbor_graph(X)
    return SimpleNamespace(X=X, graph=graph, W=fastlle.reconstruction_weights(X, graph))


def test_neighbor_graph(benchmark, stages):
    assert benchmark(fastlle.neighbor_graph, stages.X).nnz == stages.graph.nnz


def test_weights(benchmark, stages):
    W = benchmark(fastlle.reconstruction_weights, stages.X, stages.graph, reg=1e-3)
    assert W.nnz == stages.graph.nnz


@pytest.mark.parametrize("method", ["modified", "hessian", "ltsa"])
def test_alignment_matrix(benchmark, stages, method):
    M = benchmark(fastlle.alignment_matrix, stages.X, stages.graph, method=method)
    assert M.shape == stages.graph.shape


def test_eigenvectors(benchmark, stages):
    assert len(benchmark(fastlle.embedding_from_weights, stages.W)[0]) == len(stages.X)
