"""Neighbor search across ranks: a local search, then queries to the ranks of nearby regions."""

from typing import Any, NamedTuple

import numpy as np

from fastlle.data import Dataset, DenseDataset
from fastlle.data.base import make_index_range
from fastlle.data.validation import to_kernel_array
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array
from fastlle.neighbors.base import NeighborIndex, NeighborList
from fastlle.runtime import progress

_RELATIVE_ERROR = 1e-4  # bounds the rounding of the float32 projections in the bounding boxes


class _Candidates(NamedTuple):
    """Arrays of shape (n_queries, k), nearest first. A missing neighbor is infinitely far."""

    global_indices: Array
    input_indices: Array  # these break ties, as in a single process
    squared_distances: Array


class RingIndex(NeighborIndex):
    """Each rank passes its own queries, and gets global indices of all ranks' samples."""

    name = "across ranks"

    def __init__(self, dataset: Any, search: Any) -> None:
        self._comm = dataset.comm
        self._sketch = dataset.sketch
        self._search_config = search
        self._local_index = (
            search.build_index(dataset.get_local_dataset()) if len(dataset) else None
        )
        super().__init__(dataset, self._local_index.order if self._local_index else None)
        self._offset = self._comm.exscan(len(dataset))
        self._n_global = dataset.n_global
        points = self._project(dataset)
        box = points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)
        self._bounding_boxes = self._comm.mpi_comm.allgather(box)

    def _project(self, dataset: Dataset) -> Array:
        return self._sketch.project(dataset, self._sketch.axes)

    def _to_candidates(self, graph: NeighborGraph | None, n_queries: int, k: int) -> _Candidates:
        """Convert the result of a local search, which may have fewer than k neighbors."""
        candidates = _Candidates(
            global_indices=np.zeros((n_queries, k), np.int32),
            input_indices=np.zeros((n_queries, k), np.int32),
            squared_distances=np.full((n_queries, k), np.inf),
        )
        if graph:
            local_indices = graph.indices.reshape(n_queries, -1)
            filled = np.s_[:, : graph.max_degree]
            candidates.global_indices[filled] = local_indices + self._offset
            candidates.input_indices[filled] = self.dataset.get_input_indices()[local_indices]
            candidates.squared_distances[filled] = graph.squared_distances.reshape(n_queries, -1)
        return candidates

    def _answer_queries(self, data: Array, k: int) -> _Candidates:
        graph = None
        if self._local_index and len(data):
            queries = DenseDataset(to_kernel_array(data), make_index_range(len(data)))
            with progress.suppress_progress():
                graph = self._local_index.query_nearest(queries, k)
        return self._to_candidates(graph, len(data), k)

    def _merge_remote_neighbors(
        self, queries: Dataset, local_graph: NeighborGraph | None, k: int, skip_self: bool
    ) -> NeighborGraph:
        """Send each query to every rank whose bounding box is within its current k-th distance."""
        comm = self._comm
        k = min(k, self._n_global - skip_self)
        candidates = self._to_candidates(local_graph, len(queries), k)
        points = self._project(queries)
        margins = _RELATIVE_ERROR * np.linalg.norm(points, axis=1)
        for step in range(1, comm.size):
            server = (comm.rank + step) % comm.size
            client = (comm.rank - step) % comm.size
            low, high = self._bounding_boxes[server]
            gaps = np.linalg.norm(np.maximum(np.maximum(low - points, points - high), 0), axis=1)
            radii = np.sqrt(candidates.squared_distances[:, -1]) * self._sketch.scale
            sent = np.flatnonzero(gaps - margins <= radii * (1 + _RELATIVE_ERROR))
            request = queries.data[queries.indices[sent]]
            client_request = comm.pickle_comm.sendrecv(request, server, source=client)
            client_reply = self._answer_queries(client_request, k)
            reply = comm.pickle_comm.sendrecv(client_reply, client, source=server)
            merged = _Candidates._make(
                np.hstack([old[sent], new]) for old, new in zip(candidates, reply, strict=True)
            )
            nearest = np.lexsort((merged.input_indices, merged.squared_distances))[:, :k]
            for array, merged_array in zip(candidates, merged, strict=True):
                array[sent] = np.take_along_axis(merged_array, nearest, 1)
        return NeighborGraph.from_dense(
            candidates.global_indices.copy(), candidates.squared_distances
        )

    def query_nearest(self, queries: Dataset, k: int, skip_self: bool = False) -> NeighborGraph:
        local_graph = None
        if self._local_index and len(queries):
            local_queries = DenseDataset(queries.data, queries.indices)
            local_graph = self._local_index.query_nearest(local_queries, k, skip_self)
        return self._merge_remote_neighbors(queries, local_graph, k, skip_self)

    def build_graph(self, k: int) -> NeighborGraph:
        index = self._local_index
        local_graph = self._search_config.build_graph(index) if index else None
        self.recall = min(self._comm.mpi_comm.allgather(index.recall if index else 1.0))
        return self._merge_remote_neighbors(self.dataset, local_graph, k, skip_self=True)

    def _search(self, queries: Dataset, neighbors: NeighborList) -> None:
        raise NotImplementedError("`query_nearest` merges the searches of all ranks instead.")
