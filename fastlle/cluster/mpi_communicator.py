"""The `Communicator` of the ranks of an MPI job."""

import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import psutil
from mpi4py import MPI
from mpi4py.util import pkl5

from fastlle.errors import InputError
from fastlle.kernels.types import Array
from fastlle.runtime.communicator import Communicator
from fastlle.runtime.memory import get_memory_limit
from fastlle.runtime.threads import get_allowed_threads

_BARRIER_TIMEOUT_SECONDS = 20  # ranks that raise the same error do so within one stage's imbalance
_POLL_INTERVAL_SECONDS = 0.01


def _count_rank_threads(node_comm: Any) -> int:
    """Divide this rank's cores between the ranks of the node that are bound to any of them."""
    cores = set(getattr(psutil.Process(), "cpu_affinity", lambda: [0])())
    n_sharing_ranks = sum(bool(cores & other) for other in node_comm.allgather(cores))
    n_cores = len(cores) if len(cores) > 1 else get_allowed_threads()
    return max(1, min(get_allowed_threads(), n_cores // n_sharing_ranks))


class MPICommunicator(Communicator):
    def __init__(self, comm: Any) -> None:
        self.mpi_comm = comm
        self.rank = comm.rank
        self.size = comm.size
        self.pickle_comm = pkl5.Intracomm(comm)  # sends arrays without copies or a 2 GB limit
        self._error_comm = comm.Dup()  # cannot match a collective that other ranks still wait in
        node_comm = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.n_threads = _count_rank_threads(node_comm)
        self.memory_limit = get_memory_limit() // node_comm.size
        node_comm.Free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._error_comm.Free()

    def allgather(self, values: Array) -> Array:
        return np.concatenate(self.pickle_comm.allgather(np.ascontiguousarray(values)))

    def _allreduce(self, values: Array, operation: Any) -> Array:
        result = np.array(values, order="C")
        self.mpi_comm.Allreduce(MPI.IN_PLACE, result, operation)
        return result

    def allreduce_sum(self, values: Array) -> Array:
        return self._allreduce(values, MPI.SUM)

    def allreduce_max(self, values: Array) -> Array:
        return self._allreduce(values, MPI.LOR if values.dtype == bool else MPI.MAX)

    def exscan(self, n_local: Any) -> Any:
        offset = self.mpi_comm.exscan(n_local)
        return offset if self.rank else 0 * n_local

    def count_global(self, n_local: Any) -> int:
        return self.mpi_comm.allreduce(int(n_local))

    def select_kth(self, values: Array, k: int) -> Any:
        """Distributed quickselect, whose pivot is the median of the ranks' medians."""
        values = np.sort(values)
        while True:
            medians = np.sort(self.allgather(values[len(values) // 2 :][:1]))
            pivot = medians[len(medians) // 2]
            low = values.searchsorted(pivot)
            high = values.searchsorted(pivot, "right")
            n_less, n_less_or_equal = self.allreduce_sum(np.array([low, high]))
            if k < n_less:
                values = values[:low]
            elif k < n_less_or_equal:
                return pivot
            else:
                values = values[high:]
                k -= n_less_or_equal

    def _route_records(
        self, n_local: int, global_indices: Array, *columns: Array
    ) -> list[list[Array]]:
        """Send each record to the rank that owns its global index; return those from each rank."""
        offsets = np.cumsum([0, *self.mpi_comm.allgather(n_local)])
        order = np.argsort(global_indices, kind="stable")
        partitions = np.split(order, global_indices[order].searchsorted(offsets[1:-1]))
        messages = [
            [global_indices[records] - offset, *(column[records] for column in columns)]
            for records, offset in zip(partitions, offsets[:-1].tolist(), strict=True)
        ]
        return self.alltoall(messages)

    def send_to_owners(
        self, n_local: int, global_indices: Array, *columns: Array
    ) -> tuple[Array, ...]:
        messages = self._route_records(n_local, global_indices, *columns)
        return tuple(map(np.concatenate, zip(*messages, strict=True)))

    def select_local(
        self, n_local: int, global_indices: Array, *columns: Array
    ) -> tuple[Array, ...]:
        local_indices = global_indices - self.exscan(n_local)
        is_local = (local_indices >= 0) & (local_indices < n_local)
        return tuple(column[is_local] for column in (local_indices, *columns))

    def index_halo(self, n_local: int, global_indices: Array) -> tuple[Array, Array]:
        local_indices = global_indices - self.exscan(n_local)
        is_remote = (local_indices < 0) | (local_indices >= n_local)
        halo_indices, slots = np.unique(global_indices[is_remote], return_inverse=True)
        local_indices[is_remote] = n_local + slots
        return local_indices, halo_indices

    def exchange_halo(self, values: Array, global_indices: Array) -> tuple[Array, Array]:
        local_indices, halo_indices = self.index_halo(len(values), global_indices)
        requests = self._route_records(len(values), halo_indices)
        replies = self.alltoall([values[indices] for (indices,) in requests])
        return np.concatenate([values, *replies]), local_indices

    def gather_values(self, values: Array, global_indices: Array) -> Array:
        extended_values, local_indices = self.exchange_halo(values, global_indices)
        return extended_values[local_indices]

    def alltoall(self, messages: list[Any]) -> list[Any]:
        """Send one message to each rank; return the one from each."""
        return self.pickle_comm.alltoall(messages)

    def run_collectively[Result](self, action: Callable[[], Result]) -> Result:
        """Run `action`. If it rejects its input on any rank, raise InputError on all of them."""
        local_message = None
        try:
            result = action()
        except (InputError, TypeError) as error:
            local_message = str(error)
        messages = self.mpi_comm.allgather(local_message)
        for rank, message in enumerate(messages):
            if message is not None:
                is_common = len(set(messages)) == 1
                raise InputError(message if is_common else f"On rank {rank}: {message}")
        return result

    def wait_for_all_ranks(self) -> bool:
        """Return whether every rank calls this before the timeout, as after a collective error."""
        request = self._error_comm.Ibarrier()
        deadline = time.monotonic() + _BARRIER_TIMEOUT_SECONDS
        while not (is_complete := request.Test()) and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
        return is_complete
