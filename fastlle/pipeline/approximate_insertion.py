"""Approximate neighbors for new samples, by beam searches through the stored graph.

An exact search for a tenth more samples costs more than a whole approximate search does.
"""

from dataclasses import replace

import numpy as np

from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph, concatenate_ranges
from fastlle.kernels.launch import allocate_aligned
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.neighbors.beam_search import search_beams, symmetrize_edge_keys
from fastlle.neighbors.edge_keys import EMPTY_KEY, pack_graph
from fastlle.neighbors.quantization import quantize_samples
from fastlle.neighbors.search import NeighborSearch
from fastlle.runtime import progress

_N_VALIDATION_SAMPLES = 128  # measure a recall to about 0.01
_N_ORIGIN_SAMPLES = 1000
# The searches start at the nearest of this fraction of the samples, which costs that fraction of
# an exact search.
_ENTRY_FRACTION = 0.02
_BEAM_WIDTHS = 32, 64, 128  # of successive passes; a wider beam is no cheaper than an exact search


def _pack_edges(graph: NeighborGraph, degree: int) -> Array:
    """Return `degree` edge keys for each sample, padded with empty ones."""
    graph = graph.truncate_neighbors(degree)
    edges = allocate_aligned(len(graph), degree, dtype=np.int64)
    edges[:] = EMPTY_KEY
    keys = pack_graph(replace(graph, indptr=np.arange(len(graph.indices) + 1))).ravel()
    edges[graph.get_sources(), concatenate_ranges(0 * graph.degrees, graph.degrees)] = keys
    edges.sort()
    return edges


def _measure_edges(dataset: Dataset, queries: Array, edges: Array) -> NeighborGraph:
    sources, slots = np.nonzero(edges != EMPTY_KEY)
    targets = edges[sources, slots].astype(np.int32)  # the lower half of a key
    lengths = dataset.compute_squared_distances(queries[sources], targets)
    return NeighborGraph.from_edges(len(queries), sources, targets, lengths)


def search_through_graph(
    graph: NeighborGraph, dataset: Dataset, search: NeighborSearch, degree: int, min_recall: float
) -> NeighborGraph | None:
    """Return up to `degree` neighbors for each dense sample that follows those of `graph`.

    Returns None unless the first `search.k` of them reach `min_recall` on a subsample.
    """
    n_old = len(graph)
    k = search.k
    samples = np.arange(len(dataset), dtype=np.int32)
    new = samples[n_old:]
    if len(new) <= _N_VALIDATION_SAMPLES:
        return None
    validation = sample_evenly(len(new), _N_VALIDATION_SAMPLES)
    exact = search.query_subset(dataset, new[validation], samples)
    limits = exact.squared_distances[exact.indptr[1:] - 1] * (1 + 1e-9)

    entries = sample_evenly(len(dataset), int(_ENTRY_FRACTION * len(dataset)) + 2 * degree)
    starts = search.query_subset(dataset, new, entries)
    edges = _pack_edges(NeighborGraph.concatenate([graph, starts]), k)
    rows = dataset.indices[sample_evenly(len(dataset), _N_ORIGIN_SAMPLES)]
    origin = dataset.data[rows].mean(axis=0, dtype=float)
    codes = quantize_samples(dataset, origin, dataset.min_separation, np.int8)
    for beam_width in _BEAM_WIDTHS:
        with progress.suppress_progress():
            found, _ = search_beams(codes, symmetrize_edge_keys(edges), new, beam_width, degree)
        edges[n_old:] = found[:, :k]
        trial = _measure_edges(dataset, new[validation], found[validation]).truncate_neighbors(k)
        n_hits = np.count_nonzero(trial.squared_distances <= limits[trial.get_sources()])
        if n_hits >= min_recall * len(exact.indices):
            return _measure_edges(dataset, new, found)
    return None
