"""A sampled score of a layout that needs only the neighbor graph."""

import numpy as np

from fastlle.coordinates.ranks import BLUR, count_closer_samples
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array
from fastlle.refinement.points import generate_jitter
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

# About this many samples are scored, for a standard error near 0.005.
_N_QUERIES = 2_000
# A query's visible radius reaches 1% of about so many reference samples, and at least this many.
_MIN_VISIBLE = 30
_N_REFERENCES = 3_000


def _select_evenly(n_local: int, count: int, comm: Communicator) -> Array:
    """Return the local indices of about `count` samples, evenly spaced by global index."""
    stride = max(1, round(comm.count_global(n_local) / count))
    return np.arange(-comm.exscan(n_local) % stride, n_local, stride)


def score_layout(graph: NeighborGraph, layout: Array, comm: Communicator = SERIAL_COMM) -> float:
    """Estimate the fraction of edges whose target is among the source's nearest 1% in `layout`.

    Each axis is standardized and slightly blurred first, so a collapsed layout scores low.
    """
    n_local = len(layout)
    n_global = comm.count_global(n_local)
    columns = layout.T.copy()  # NumPy reduces and broadcasts slowly across a few columns
    columns -= comm.allreduce_sum(columns.sum(axis=1))[:, None] / n_global
    deviations = np.sqrt(comm.allreduce_sum(np.vecdot(columns, columns)) / n_global)
    columns /= np.where(deviations > 0, deviations, 1)[:, None]
    layout = BLUR * generate_jitter(layout.shape, comm) + columns.T

    references = comm.allgather(layout[_select_evenly(n_local, _N_REFERENCES, comm)])
    queries = _select_evenly(n_local, _N_QUERIES, comm)
    n_visible = min(max(_MIN_VISIBLE, len(references) // 100), len(references) // 2)
    edges = graph.take(queries)
    is_edge = np.arange(edges.max_degree) < edges.degrees[:, None]
    targets = np.zeros((*is_edge.shape, layout.shape[1]))
    targets[is_edge] = comm.gather_values(layout, edges.indices)
    is_visible = count_closer_samples(layout[queries], targets, references)[is_edge] <= n_visible
    return comm.count_global(is_visible.sum()) / comm.count_global(len(is_visible))
