"""Distributing samples over ranks, so that each rank holds one region of the feature space."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlle.cluster.mpi_communicator import MPICommunicator
from fastlle.data import DenseDataset
from fastlle.data.base import make_index_range
from fastlle.data.validation import check_shape, to_kernel_array, to_numeric_array
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import NeighborGraph, invert_indices
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.neighbors.sketch import Sketch

# The subsample that determines the regions. Each region's size is then within about 1/8 of even.
_MIN_SUBSAMPLE_SIZE = 4096
_SUBSAMPLE_SIZE_PER_RANK = 64
_ROUNDING_GRID_SAMPLE_SIZE = 61  # as many samples as `DenseDataset` inspects
_SPLIT_OFFSET = 1e-4  # far above the rounding error of the float32 projections


@dataclass(frozen=True, kw_only=True)
class DistributedDataset(DenseDataset):
    """`data` holds the samples of this rank's region, in input order."""

    comm: MPICommunicator
    input_indices: Array  # for each row of `data`, its index in the concatenated input
    sketch: Sketch  # the same on every rank; regions are boxes on its axes

    def get_input_indices(self) -> Array:
        return self.input_indices[self.indices]

    def get_local_dataset(self) -> DenseDataset:
        """Return this rank's samples as a dataset without a communicator."""
        return DenseDataset(self.data, self.indices, scale_factor=self.scale_factor)

    def add_halo(self, graph: NeighborGraph) -> tuple[DenseDataset, NeighborGraph]:
        data, local_indices = self.comm.exchange_halo(self.data[self.indices], graph.indices)
        dataset = DenseDataset(
            to_kernel_array(data), make_index_range(len(data)), scale_factor=self.scale_factor
        )
        return dataset, replace(graph, indices=local_indices)

    def compute_rounding_grid(self) -> float:
        global_indices = sample_evenly(self.n_global, _ROUNDING_GRID_SAMPLE_SIZE)
        return self.gather_samples(global_indices).compute_rounding_grid()

    def gather_samples(self, global_indices: Array) -> DenseDataset:
        count = len(global_indices)
        local_indices, slots = self.comm.select_local(len(self), global_indices, np.arange(count))
        data = to_kernel_array(self.comm.allgather(self.data[self.indices[local_indices]]))
        indices = invert_indices(self.comm.allgather(slots), count)
        return DenseDataset(data, indices, scale_factor=self.scale_factor)


def _assign_ranks(subsample: Array, points: Array, n_ranks: int) -> Array:
    """Return a rank for each of `points`, by recursive coordinate bisection of `subsample`."""
    if n_ranks == 1 or not len(subsample):
        return np.zeros(len(points), np.int32)
    axis = int(subsample.var(axis=0).argmax())
    values = subsample[:, axis]
    n_lower = n_ranks // 2
    # The split avoids the subsample's values, so that rounding cannot separate their duplicates.
    split = np.quantile(values, n_lower / n_ranks) + _SPLIT_OFFSET * (1 + values.std())
    is_lower = points[:, axis] < split
    ranks = np.empty(len(points), np.int32)
    ranks[is_lower] = _assign_ranks(subsample[values < split], points[is_lower], n_lower)
    upper_ranks = _assign_ranks(subsample[values >= split], points[~is_lower], n_ranks - n_lower)
    ranks[~is_lower] = n_lower + upper_ranks
    return ranks


def _validate_local_input(X: Any) -> Array:
    """Validate one rank's input, which may have no samples."""
    X = to_numeric_array(X)
    check_shape(X.shape if X.ndim != 2 or len(X) else (1, X.shape[1]))
    if len(X):
        DenseDataset.from_input(X)
    return X


def distribute_samples(comm: MPICommunicator, X: Any, metric: str) -> DistributedDataset:
    """Validate each rank's input, and send every sample to the rank that owns its region."""
    X = comm.run_collectively(lambda: _validate_local_input(X))
    feature_counts = set(comm.mpi_comm.allgather(X.shape[1]))
    if len(feature_counts) > 1:
        raise InputError(
            f"X must have the same number of features on every rank, got {sorted(feature_counts)}."
        )
    n_samples = comm.count_global(len(X))
    offset = comm.exscan(len(X))
    check_shape((n_samples, X.shape[1]))
    subsample_size = max(_MIN_SUBSAMPLE_SIZE, _SUBSAMPLE_SIZE_PER_RANK * comm.size)
    (subsample_indices,) = comm.select_local(len(X), sample_evenly(n_samples, subsample_size))
    # Every rank preprocesses its samples as this common subsample was preprocessed.
    subsample = DenseDataset.from_input(comm.allgather(X[subsample_indices]), metric)
    empty = replace(subsample, data=subsample.data[:0], indices=make_index_range(0))
    local = comm.run_collectively(lambda: subsample.prepare_queries(X) if len(X) else empty)
    sketch = comm.mpi_comm.bcast(Sketch.fit(subsample) if comm.rank == 0 else None)
    ranks = _assign_ranks(
        sketch.project(subsample, sketch.axes), sketch.project(local, sketch.axes), comm.size
    )
    partitions = (np.flatnonzero(ranks == rank).astype(np.int32) for rank in range(comm.size))
    messages = comm.alltoall([(local.data[indices], offset + indices) for indices in partitions])
    data, input_indices = map(np.concatenate, zip(*messages, strict=True))
    return DistributedDataset(
        to_kernel_array(data),
        make_index_range(len(data)),
        scale_factor=subsample.scale_factor,
        comm=comm,
        input_indices=input_indices,
        sketch=sketch,
    )
