"""The accuracy of Gram matrices that are looked up in a table of products."""

import numpy as np
import pytest

from fastlle.alignment.gram_loop import apply_to_grams
from fastlle.data import create_dataset, dense_gram
from fastlle.data.gram import GramBuffer, get_local_gram
from fastlle.gallery import curved_box
from fastlle.kernels.launch import Kernel
from fastlle.neighbors.search import NeighborSearch


@Kernel
def _copy_grams(chunk, grams, max_rank, workspace, out):
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        for entry in range(k * k):
            out[sample, entry // k, entry % k] = gram[entry]


@pytest.mark.parametrize(("n_samples", "dimension"), [(300, 8), (1500, 1)])
def test_product_table_keeps_full_precision(n_samples, dimension):
    k = 60
    X = curved_box(n_samples, dimension, 300)[0]
    X[:100] = 1e-6 * X[:100] + 50  # a compact cluster, far from the table's origin
    index = NeighborSearch(k).build_index(create_dataset(X))
    graph = index.build_graph(k)
    assert dense_gram._choose_groups(GramBuffer.from_graph(graph, 300), 300)
    grams = np.empty((n_samples, k, k))
    apply_to_grams(_copy_grams, index.dataset, graph, grams)
    X = X[index.order]
    for x, neighbors, gram in zip(X, graph.indices.reshape(n_samples, k), grams, strict=True):
        expected = (X[neighbors] - x) @ (X[neighbors] - x).T
        assert abs(gram - expected).max() < 5e-15 * expected.trace()
