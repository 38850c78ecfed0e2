"""One pass of neighbour-of-neighbour search: each sample runs a beam search on a fixed graph.

A search reads only the graph and writes only its own list, so the thread count cannot change it.
"""

import numpy as np

from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace, jitable
from fastlle.kernels.simd import get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.neighbors.edge_keys import (
    EMPTY_KEY,
    get_target,
    insert_key,
    merge_key,
    pack_edge,
    prefetch_edges,
    replace_target,
)
from fastlle.neighbors.quantization import QuantizedSamples, is_allowed_pair, write_products
from fastlle.runtime.threads import get_thread_count

_EXPANSIONS_PER_BATCH = 4  # together they give enough candidates to hide the memory latency


@Kernel
def _merge_reverse_edges(chunk: WorkChunk, edges: Array, adjacency: Array) -> None:
    """Fill the lists of `chunk`. Every thread scans all edges, so none writes to another's list."""
    n_samples, degree = edges.shape
    max_degree = adjacency.shape[1]
    for sample in range(chunk.start, chunk.stop):
        keys = get_row_pointer(edges, sample)
        merged_keys = get_row_pointer(adjacency, sample)
        for slot in range(max_degree):
            merged_keys[slot] = keys[slot] if slot < degree else EMPTY_KEY
    for source in range(n_samples):
        keys = get_row_pointer(edges, source)
        upcoming_keys = get_row_pointer(edges, min(source + 1, n_samples - 1))
        for slot in range(degree):
            if chunk.start <= get_target(upcoming_keys[slot]) < chunk.stop:
                prefetch_edges(adjacency, get_target(upcoming_keys[slot]))
            target = get_target(keys[slot])
            if chunk.start <= target < chunk.stop:
                reverse_key = replace_target(keys[slot], source)
                merge_key(get_row_pointer(adjacency, target), max_degree, reverse_key)


def symmetrize_edge_keys(edges: Array) -> Array:
    """Return lists of twice the length: each sample's shortest edges, in either direction."""
    n_samples, degree = edges.shape
    adjacency = allocate_aligned(n_samples, 2 * degree, dtype=np.int64)
    chunk_size = -(-n_samples // get_thread_count())
    _merge_reverse_edges.launch(n_samples, edges, adjacency, chunk_size=chunk_size)
    return adjacency


@jitable
def _expand_beam(
    adjacency: Array, beam: Pointer, beam_width: int, marks: Pointer, seen: int, batch: Pointer
) -> int:
    """Write the unseen neighbours of the beam's nearest unexpanded samples to `batch`.

    Return their count, or -1 if the whole beam is expanded. A sample's mark is `seen` once it has a
    distance, and `seen + 1` once it is expanded. Empty keys all map to the mark after the last.
    """
    n_samples, degree = adjacency.shape
    n_candidates = 0
    n_expanded = 0
    for rank in range(beam_width):
        sample = min(get_target(beam[rank]), n_samples)
        if marks[sample] == seen:
            marks[sample] = seen + 1
            keys = get_row_pointer(adjacency, sample)
            for slot in range(degree):
                candidate = min(get_target(keys[slot]), n_samples)
                mark = marks[candidate]
                is_unseen = mark | 1 != seen + 1
                marks[candidate] = seen if is_unseen else mark
                batch[n_candidates] = candidate
                n_candidates += is_unseen
            n_expanded += 1
            if n_expanded == _EXPANSIONS_PER_BATCH:
                break
    return n_candidates if n_expanded else -1


@Kernel
def _search_beams(
    chunk: WorkChunk,
    samples: QuantizedSamples,
    adjacency: Array,
    queries: Array,
    beam_width: int,
    edges: Array,
    candidate_counts: Array,
    workspace: tuple[Array, Array, Array, Array],
) -> None:
    """Expand each query's `beam_width` nearest candidates, until none of them is unexpanded."""
    n_samples, degree = adjacency.shape
    capacity = max(beam_width, edges.shape[1])
    marks = get_row_pointer(workspace[0], chunk.worker)
    beam = get_row_pointer(workspace[1], chunk.worker)
    batch = get_row_pointer(workspace[2], chunk.worker)
    products = get_row_pointer(workspace[3], chunk.worker)
    for i in range(chunk.start, chunk.stop):
        query = queries[i]
        code = get_row_pointer(samples.codes, query)
        factors = get_row_pointer(samples.factors, query)
        keys = get_row_pointer(adjacency, query)
        seen = 2 * (query + 1)
        marks[query] = seen
        for slot in range(degree):
            marks[min(get_target(keys[slot]), n_samples)] = seen
        marks[n_samples] = seen + 1
        for rank in range(capacity):
            beam[rank] = keys[rank] if rank < degree else EMPTY_KEY
        for rank in range(min(beam_width, degree)):
            prefetch_edges(adjacency, min(get_target(beam[rank]), n_samples - 1))
        candidate_counts[i] = 0
        while True:
            n_batch = _expand_beam(adjacency, beam, beam_width, marks, seen, batch)
            if n_batch < 0:
                break
            candidate_counts[i] += n_batch
            write_products(samples, code, batch, n_batch, products)
            for j in range(n_batch):
                candidate = batch[j]
                squared_norms = factors[1] + get_row_pointer(samples.factors, candidate)[1]
                key = pack_edge(squared_norms - 2 * factors[0] * products[j], candidate)
                if (
                    key < beam[capacity - 1]
                    and is_allowed_pair(samples, query, candidate)
                    and insert_key(beam, capacity, key) < beam_width
                ):
                    prefetch_edges(adjacency, candidate)
        for slot in range(edges.shape[1]):
            get_row_pointer(edges, i)[slot] = beam[slot]


def search_beams(
    samples: QuantizedSamples, adjacency: Array, queries: Array, beam_width: int, degree: int
) -> tuple[Array, float]:
    """Return `degree` edge keys for each of the distinct `queries`, and their mean candidates."""
    n_samples = len(adjacency)
    edges = allocate_aligned(len(queries), degree, dtype=np.int64)
    counts = np.empty(len(queries), np.int32)
    batch_size = _EXPANSIONS_PER_BATCH * adjacency.shape[1]
    workspace = (
        allocate_workspace(n_samples + 1, np.uint32, zeroed=True),
        allocate_workspace(max(beam_width, degree), np.int64),
        allocate_workspace(batch_size, np.int32),
        allocate_workspace(batch_size),
    )
    arguments = samples, adjacency, queries, beam_width, edges, counts, workspace
    _search_beams.launch_interruptible(len(queries), *arguments, chunk_size=64)
    return edges, float(counts.mean())
