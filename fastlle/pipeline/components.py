"""Splitting a repaired graph, and its matrix, into connected components."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastlle.coordinates.layout import Component
from fastlle.data import Dataset
from fastlle.graph.components import GraphClasses, count_labels
from fastlle.graph.neighbor_graph import (
    NeighborGraph,
    concatenate_ranges,
    counts_to_offsets,
    invert_indices,
)
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.elementwise import gather_indices
from fastlle.kernels.types import Array
from fastlle.options import Options
from fastlle.runtime.communicator import SERIAL_COMM


class Components(NamedTuple):
    """The solved samples, reordered so that component c is `starts[c]` to `starts[c + 1]`."""

    indices: Array  # the samples' indices before the reordering
    starts: Array
    sizes: Array  # on all ranks
    graph: NeighborGraph
    is_closed: Array  # whether each sample is in its component's closed class


def split_components(graph: NeighborGraph, classes: GraphClasses, dataset: Dataset) -> Components:
    """Order components by size, largest first; ties by content, so sample order does not matter."""
    comm = dataset.comm
    count = classes.n_components
    if count == 1 and not comm.count_global(classes.component.min(initial=0) < 0):
        return Components(
            indices=np.arange(len(graph), dtype=np.int32),
            starts=np.array([0, len(graph)]),
            sizes=np.array([dataset.n_global]),
            graph=graph,
            is_closed=classes.closed >= 0,
        )
    indices = np.flatnonzero(classes.component >= 0).astype(np.int32)
    labels = gather_indices(classes.component, indices)
    local_sizes = count_labels(labels, count, SERIAL_COMM)
    sizes = comm.allreduce_sum(local_sizes)
    order = np.zeros(1, int)
    if count > 1:
        min_hashes = np.full(count, np.iinfo(np.int64).max)
        np.minimum.at(min_hashes, labels, dataset.compute_sample_hashes()[indices])
        order = np.lexsort((~comm.allreduce_max(~min_hashes), -sizes))
        indices = indices[np.argsort(invert_indices(order, count)[labels], stable=True)]
    new_indices = invert_indices(indices, len(graph)) + comm.exscan(len(indices))
    return Components(
        indices=indices,
        starts=counts_to_offsets(local_sizes[order]),
        sizes=sizes[order],
        graph=graph.take(indices).relabel_targets(new_indices, comm),
        is_closed=gather_indices(classes.closed, indices) >= 0,
    )


def join_components(
    components: Components, matrix: CSRArrays, dataset: Dataset, options: Options
) -> Component:
    """All solved samples, for the layouts that cover every component at once."""
    return Component(
        dataset=dataset,
        n_samples=int(components.sizes.sum()),
        graph=components.graph,
        matrix=matrix,
        method=options.method,
        is_closed=components.is_closed,
        n_components=int(options.n_components),
    )


def _slice_rows(matrix: CSRArrays, rows: slice) -> CSRArrays:
    entries = slice(matrix.indptr[rows.start], matrix.indptr[rows.stop])
    indptr = matrix.indptr[rows.start : rows.stop + 1] - entries.start
    return CSRArrays(indptr, matrix.indices[entries], matrix.values[entries])


def iterate_components(components: Components, whole: Component) -> Iterator[Component]:
    """Yield each component with its diagonal blocks of the graph and the matrix, indexed from 0."""
    if len(components.sizes) == 1:
        yield whole
        return
    local_sizes = np.diff(components.starts)
    new_indices = concatenate_ranges(whole.comm.exscan(local_sizes), local_sizes).astype(np.int32)
    graph = whole.graph.relabel_targets(new_indices, whole.comm)
    matrix = whole.matrix._replace(
        indices=whole.comm.gather_values(new_indices, whole.matrix.indices)
    )
    for (start, stop), size in zip(pairwise(components.starts), components.sizes, strict=True):
        rows = slice(start, stop)
        yield replace(
            whole,
            dataset=whole.dataset.take(np.arange(start, stop)),
            n_samples=int(size),
            graph=NeighborGraph(*_slice_rows(graph.arrays, rows)),
            matrix=_slice_rows(matrix, rows),
            is_closed=whole.is_closed[rows],
        )
