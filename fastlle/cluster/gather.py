"""Collective operations for the command: global column statistics, and gathering on rank 0."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fastlle.cluster.mpi_communicator import MPICommunicator
from fastlle.data import DenseDataset
from fastlle.data.base import make_index_range
from fastlle.data.scaling import Scaling
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array
from fastlle.pipeline.model import Model

_MIN_RELATIVE_STD = 1e-14  # a column that varies less is constant to rounding


def compute_global_scaling(comm: MPICommunicator, X: Array) -> Scaling:
    """Return the scaling that standardizes the columns of all ranks' `X`."""
    n_samples = comm.count_global(len(X))
    mean = comm.allreduce_sum(X.sum(axis=0, dtype=float)) / n_samples
    std = np.sqrt(comm.allreduce_sum(((X - mean) ** 2).sum(axis=0)) / n_samples)
    return Scaling(mean, np.where(std > _MIN_RELATIVE_STD * abs(mean), std, 1.0))


def gather_to_root(
    comm: MPICommunicator,
    local_values: Array,
    global_indices: Array | None = None,
    directory: Path | None = None,
) -> Array:
    """Return all ranks' values on rank 0, at their `global_indices` or else concatenated.

    With a `directory`, the result is a memory map of a temporary file there.
    """
    offset = comm.exscan(len(local_values))
    shape = (comm.count_global(len(local_values)), *local_values.shape[1:])
    local_slice = slice(offset, offset + len(local_values))
    message = (local_slice if global_indices is None else global_indices), local_values
    if comm.rank:
        comm.pickle_comm.ssend(message, 0)
        return local_values[:0]
    if directory:
        with tempfile.TemporaryFile(dir=directory) as file:
            gathered: Array = np.memmap(file, local_values.dtype, "w+", shape=shape)
    else:
        gathered = np.empty(shape, local_values.dtype)
    for rank in range(comm.size):
        indices, values = comm.pickle_comm.recv(source=rank) if rank else message
        gathered[indices] = values
    return gathered


def gather_model(comm: MPICommunicator, model: Model, X: Array, directory: Path) -> Model:
    """Return, on rank 0, the model of all ranks' samples. `X` is this rank's input."""
    gather = partial(gather_to_root, comm, directory=directory)
    input_indices = model.dataset.get_input_indices()
    graph = model.graph
    data = gather(X)
    return replace(
        model,
        dataset=DenseDataset(data, make_index_range(len(data)), source=data),
        graph=NeighborGraph.from_degrees(
            gather(graph.degrees), gather(graph.indices), gather(graph.squared_distances)
        ),
        embedding=gather(model.embedding, input_indices),
        status=gather(model.status, input_indices),
        component=gather(model.component, input_indices),
        solved=gather(input_indices[model.solved]),
    )
