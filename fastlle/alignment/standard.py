"""Standard LLE (Roweis and Saul 2000): one weight vector for each sample."""

from fastlle.alignment.methods import choose_ridge
from fastlle.alignment.weights import Ridge, solve_weights
from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.options import Options


def build_weight_matrix(
    dataset: Dataset, graph: NeighborGraph, options: Options
) -> tuple[CSRArrays, Ridge]:
    """Return W. The eigensolvers work on I - W, and never form M = (I - W)'(I - W)."""
    ridge = choose_ridge(dataset, graph, options)
    return CSRArrays(graph.indptr, graph.indices, solve_weights(dataset, graph, ridge)), ridge
