"""Extending values from some samples to all others, along the neighbor graph."""

import numpy as np
from scipy.sparse import csgraph

from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array

# Enough to outvote a wrong nearest sample. Many more would flatten the values between few sources.
_SMOOTHING_STEPS = 10


def propagate_values(graph: NeighborGraph, values: Array) -> Array:
    """Return `values` with each row of NaN filled, unless no path leads to a known row.

    A sample starts from its nearest known sample along the graph, and is then repeatedly replaced
    by the mean of its neighbors (Zhu, Ghahramani and Lafferty 2003).
    """
    is_known = ~np.isnan(values[:, 0])
    if is_known.all() or not is_known.any():
        return values
    lengths = graph.to_csr_array(np.sqrt(graph.squared_distances))
    *_, nearest = csgraph.dijkstra(
        lengths, False, np.flatnonzero(is_known), return_predecessors=True, min_only=True
    )
    unknown = np.flatnonzero(~is_known & (nearest >= 0))
    values = values.copy()
    values[unknown] = values[nearest[unknown]]
    edges = graph.take(unknown)
    means = edges.to_csr_array(1 / np.repeat(edges.degrees, edges.degrees), len(graph))
    for _ in range(_SMOOTHING_STEPS):
        values[unknown] = means @ values
    return values
