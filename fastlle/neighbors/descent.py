"""Approximate search of dense samples: NN-Descent on quantized samples, to a measured recall.

A forest gives the first graph. Each pass then searches the neighbours of neighbours, with a beam
that is only as wide as the target recall needs. Only the final neighbours get exact distances.
"""

import logging
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from fastlle.data import DenseDataset
from fastlle.data.scaled_matrix import (
    ScaledMatrix,
    as_scaled_matrix,
    compute_squared_distance,
    get_scaled_row,
    prefetch_row,
)
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.launch import Kernel
from fastlle.kernels.simd import get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.neighbors.base import (
    GraphRequest,
    NeighborIndex,
    NeighborList,
    insert_neighbor,
    reset_neighbors,
)
from fastlle.neighbors.beam_search import search_beams, symmetrize_edge_keys
from fastlle.neighbors.edge_keys import EMPTY_KEY, get_target, insert_key, pack_edge, pack_graph
from fastlle.neighbors.forest import search_forest
from fastlle.neighbors.quantization import (
    QuantizedSamples,
    compute_code_distance,
    prefetch_sample,
    quantize_samples,
)
from fastlle.neighbors.recall import ExactNeighborSample, RecallEstimate
from fastlle.neighbors.sketch import Sketch
from fastlle.runtime import progress

logger = logging.getLogger(__name__)

_N_FOREST_AXES = 64  # of a sketch; one cache line of int8, and enough to find the candidates
_MIN_DEGREE = 16  # a graph of lower degree has too few paths between neighbours
# The beam width of each pass that is not the last. A narrow beam improves a poor graph as much.
_BEAM_WIDTHS = 8, 16, 32, 64, 128, 256
# The multiples of that width that are tried for a last pass. Up to 3, it beats two passes.
_LAST_PASS_FACTORS = 0.25, 0.5, 0.75, 1, 1.5, 2, 3
# While the misses exceed the allowed ones by this ratio, each pass lengthens the lists, up to
# a multiple of their first length that bounds the memory.
_MISS_RATIO_TO_WIDEN = 2
_MAX_DEGREE_FACTOR = 3
# A code's step, relative to the k-distance, up to which rounding moves a neighbour by about a rank.
_MAX_RELATIVE_STEP = 0.01
# Measured costs, in float32 multiply-adds. Fetching a candidate's code dominates.
_CANDIDATE_COST = 1300
_CANDIDATE_FEATURE_COST = 2
# The whole search of easy data, in candidates per list slot and each unit of -log10(1 - recall).
_MIN_CANDIDATES_PER_SLOT = 20


@Kernel
def _measure_edges(
    chunk: WorkChunk,
    X: ScaledMatrix,
    queries: Array,
    edges: Array,
    n_measured: int,
    neighbors: NeighborList,
) -> None:
    """Insert the first `n_measured` edges of each query in `neighbors`, at exact distances."""
    rows = neighbors.input_indices
    for i in range(chunk.start, chunk.stop):
        reset_neighbors(neighbors, i)
        x = get_scaled_row(X, rows[queries[i]])
        keys = get_row_pointer(edges, i)
        for slot in range(n_measured):
            if keys[slot] == EMPTY_KEY:
                break
            if slot + 1 < n_measured and keys[slot + 1] != EMPTY_KEY:
                prefetch_row(X, rows[get_target(keys[slot + 1])])
            target = get_target(keys[slot])
            y = get_scaled_row(X, rows[target])
            insert_neighbor(neighbors, i, target, compute_squared_distance(x, y, X.values.shape[1]))


@Kernel
def _update_distances(chunk: WorkChunk, samples: QuantizedSamples, edges: Array) -> None:
    """Replace the distance in each edge key by that of `samples`, and sort the lists again."""
    for sample in range(chunk.start, chunk.stop):
        keys = get_row_pointer(edges, sample)
        upcoming_keys = get_row_pointer(edges, min(sample + 1, len(edges) - 1))
        for slot in range(edges.shape[1]):
            if upcoming_keys[slot] != EMPTY_KEY:
                prefetch_sample(samples, get_target(upcoming_keys[slot]))
            if keys[slot] != EMPTY_KEY:
                target = get_target(keys[slot])
                distance = compute_code_distance(samples, sample, target)
                insert_key(keys, slot + 1, pack_edge(distance, target))


class SketchedIndex(NeighborIndex):
    """An exact index of dense samples, with what NN-Descent needs to approximate its graph."""

    sketch: Sketch

    @abstractmethod
    def is_exact_cheaper(self, k: int, cost: float) -> bool:
        """Return whether `build_graph(k)` takes under `cost` float32 multiply-adds."""

    @abstractmethod
    def get_sketches(self, max_axes: int) -> Array | None:
        """Return the samples on their leading principal axes, if a sketch describes them well."""

    def build_approximate_graph(self, request: GraphRequest) -> NeighborGraph | None:
        return _search_by_descent(self, request)


class _PassPlan(NamedTuple):
    beam_width: int
    degree: int  # of the lists that the pass writes
    n_candidates: float  # per sample, that this and all later passes need at least


class _Descent:
    """The state of one search: the codes, the current graph, and the validation sample."""

    def __init__(self, index: SketchedIndex, request: GraphRequest) -> None:
        self._index = index
        self._request = request
        self._all_samples = np.arange(len(index.dataset), dtype=np.int32)
        self._validation = ExactNeighborSample(index, request)
        self._min_degree = _get_min_degree(request.k)
        self._samples = self._quantize()
        self._adjacency = symmetrize_edge_keys(self._find_initial_edges())

    def _quantize(self) -> QuantizedSamples:
        """Return int8 codes, or int16 codes if those are too coarse for too many samples."""
        dataset = self._index.dataset
        origin = self._index.sketch.origin
        separation = self._index.limit_separation(self._request.k)
        trial_dataset = dataset.take(self._validation.samples)
        steps = quantize_samples(trial_dataset, origin, separation, np.int8).factors[:, 0]
        is_coarse = _is_too_coarse(steps, self._validation.squared_k_distances)
        dtype = np.int16 if is_coarse.mean() > 1 - self._request.min_recall else np.int8
        return quantize_samples(dataset, origin, separation, dtype)

    def _find_initial_edges(self) -> Array:
        request = self._request
        if request.initial_graph is not None:
            return pack_graph(request.initial_graph)
        sketches = self._index.get_sketches(_N_FOREST_AXES)
        if sketches is None:
            return search_forest(self._samples, self._min_degree, request.seed)
        sketch_codes = quantize_samples(
            DenseDataset(sketches, self._all_samples),
            np.zeros(sketches.shape[1]),
            self._samples.min_separation,
            self._samples.codes.dtype,
        )._replace(input_indices=self._samples.input_indices)
        del sketches
        edges = search_forest(sketch_codes, self._min_degree, request.seed)
        _update_distances.launch_interruptible(len(edges), self._samples, edges, chunk_size=256)
        return edges

    def _measure(self, queries: Array, edges: Array) -> NeighborGraph:
        """Return the k nearest by exact distance. An empty slot has an infinite distance."""
        dataset = self._index.dataset
        k = self._request.k
        neighbors = self._index.allocate_neighbors(dataset.take(queries), k, skip_self=True)
        n_measured = min(k + 1 + k // 16, edges.shape[1])  # rounding moves a neighbour a few ranks
        X = as_scaled_matrix(dataset.data)
        _measure_edges.launch_interruptible(
            len(queries), X, queries, edges, n_measured, neighbors, chunk_size=32
        )
        return NeighborGraph.from_dense(neighbors.indices, neighbors.squared_distances)

    def _needs_exact_search(self, queries: Array, graph: NeighborGraph) -> Array:
        """Flag the queries with under k candidates, and those for which int16 is too coarse.

        Those lie in clusters so compact that the exact search skips almost every tile for them.
        """
        squared_k_distances = graph.squared_distances[graph.indptr[1:] - 1]
        is_flagged = np.isinf(squared_k_distances)
        if self._samples.codes.dtype == np.int16:
            is_flagged |= _is_too_coarse(self._samples.factors[queries, 0], squared_k_distances)
        return is_flagged

    def _estimate_recall(self, edges: Array) -> RecallEstimate:
        """Return the recall that `build_graph` would have, from the validation samples' edges."""
        validation = self._validation
        graph = self._measure(validation.samples, edges)
        flagged = np.flatnonzero(self._needs_exact_search(validation.samples, graph))
        graph = graph.replace_neighborhoods(flagged, validation.graph.take(flagged))
        return validation.estimate_recall(graph)

    def estimate_recall(self) -> RecallEstimate:
        return self._estimate_recall(self._adjacency[self._validation.samples])

    def plan_pass(self, default_width: int) -> _PassPlan:
        """Try beams on the validation samples; return the narrowest that reaches the target.

        If none does, return a pass of `default_width`, which more passes will follow.
        """
        queries = self._validation.samples
        min_recall = self._request.min_recall
        for factor in _LAST_PASS_FACTORS:
            width = int(factor * default_width)
            with progress.suppress_progress():
                edges, n_candidates = search_beams(
                    self._samples, self._adjacency, queries, width, self._min_degree
                )
                recall = self._estimate_recall(edges)
            if recall.lower_bound >= min_recall:
                return _PassPlan(width, self._min_degree, n_candidates)
        miss_ratio = max(1.0, (1 - recall.mean) / (1 - min_recall))
        degree = max(self._adjacency.shape[1] // 2, self._min_degree)
        if miss_ratio > _MISS_RATIO_TO_WIDEN:
            degree = min(degree + self._min_degree, _MAX_DEGREE_FACTOR * self._min_degree)
        # On data that needs several passes, the misses fall no faster than the candidates grow.
        return _PassPlan(default_width, degree, n_candidates * miss_ratio)

    def run_pass(self, plan: _PassPlan) -> None:
        edges, _ = search_beams(
            self._samples, self._adjacency, self._all_samples, plan.beam_width, plan.degree
        )
        del self._adjacency  # lowers the peak memory
        self._adjacency = symmetrize_edge_keys(edges)

    def build_graph(self) -> NeighborGraph:
        """Return the current graph, at exact distances."""
        samples = self._all_samples
        graph = self._measure(samples, self._adjacency)
        is_flagged = self._needs_exact_search(samples, graph)
        del self._samples, self._adjacency  # lowers the peak memory
        return self._index.complete_neighborhoods(graph, samples, is_flagged, self._request.k)


def _is_too_coarse(steps: Array, squared_k_distances: Array) -> Array:
    return steps > _MAX_RELATIVE_STEP * np.sqrt(squared_k_distances)


def _get_min_degree(k: int) -> int:
    return max(_MIN_DEGREE, k + 1 + k // 8)


def _search_by_descent(index: SketchedIndex, request: GraphRequest) -> NeighborGraph | None:
    """Return a graph of the requested recall, or None once the exact search would cost less."""

    def should_stop(n_candidates: float, min_cost: float = 0.0) -> bool:
        candidate_cost = _CANDIDATE_COST + _CANDIDATE_FEATURE_COST * index.dataset.n_features
        cost = max(len(index.dataset) * n_candidates * candidate_cost, min_cost)
        return not request.force_nndescent and index.is_exact_cheaper(request.k, cost)

    accuracy_digits = -np.log10(1 - request.min_recall)
    min_candidates = _MIN_CANDIDATES_PER_SLOT * _get_min_degree(request.k) * accuracy_digits
    if request.k < 1 or should_stop(min_candidates, request.negligible_cost):
        return None
    descent = _Descent(index, request)
    recall = descent.estimate_recall()
    for beam_width in _BEAM_WIDTHS:
        if recall.lower_bound >= request.min_recall:
            break
        plan = descent.plan_pass(beam_width)
        if should_stop(plan.n_candidates):
            return None
        descent.run_pass(plan)
        recall = descent.estimate_recall()
        logger.debug("NN-Descent: %s gave recall %.4f", plan, recall.mean)
    if recall.lower_bound < request.min_recall:
        return None
    recall.write_to(index, "nndescent")
    return descent.build_graph()
