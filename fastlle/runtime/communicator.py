"""Collective operations among the processes that share one fit."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


class Communicator:
    """The serial communicator: one rank, which owns every sample. `fastlle.cluster` has MPI's.

    All ranks run the same steps, each on arrays of its own `n_local` samples. A sample's local
    index refers to those arrays. Its global index, which graph edges store, counts through the
    samples of all ranks in rank order.
    """

    rank = 0
    size = 1

    def allgather(self, local_values: Array) -> Array:
        """The concatenation of every rank's array."""
        return local_values

    def allreduce_sum(self, local_values: Array) -> Array:
        """The elementwise sum over ranks."""
        return local_values

    def allreduce_max(self, local_values: Array) -> Array:
        """The elementwise maximum over ranks."""
        return local_values

    def exscan(self, n_local: Any) -> Any:
        """The sum over lower ranks: for a sample count, this rank's first global index."""
        return 0 * n_local

    def count_global(self, n_local: Any) -> int:
        """The sum of a count over ranks."""
        return int(n_local)

    def select_kth(self, local_values: Array, k: int) -> Any:
        """`sorted(allgather(local_values))[k]`"""
        return np.partition(local_values, k)[k]

    def gather_values(self, local_values: Array, global_indices: Array) -> Array:
        """`allgather(local_values)[global_indices]`"""
        return local_values[global_indices]

    def select_local(
        self, n_local: int, global_indices: Array, *columns: Array
    ) -> tuple[Array, ...]:
        """From a table that every rank has, the rows of this rank's samples, by local index."""
        return global_indices, *columns

    def send_to_owners(
        self, n_local: int, global_indices: Array, *columns: Array
    ) -> tuple[Array, ...]:
        """Like `select_local`, on the concatenation of every rank's table."""
        return global_indices, *columns

    def index_halo(self, n_local: int, global_indices: Array) -> tuple[Array, Array]:
        """Local indices for `global_indices`, and the global indices of the halo.

        The halo is the referenced samples of other ranks. Its local indices start at `n_local`.
        """
        return global_indices, global_indices[:0]

    def exchange_halo(self, local_values: Array, global_indices: Array) -> tuple[Array, Array]:
        """`local_values` followed by the halo's values, and the local indices of `index_halo`."""
        return local_values, global_indices

    def compute_median(self, local_values: Array) -> float:
        n_global = self.count_global(len(local_values))
        lower = self.select_kth(local_values, (n_global - 1) // 2)
        upper = self.select_kth(local_values, n_global // 2)
        return float(lower + upper) / 2

    def find_smallest(self, local_keys: Array, count: int) -> Array:
        """The global indices of the `count` samples with the smallest keys, in key order."""
        # Any subset's count-th key is an upper bound, which avoids a partition of all keys.
        stride = max(1, math.isqrt(self.count_global(len(local_keys)) // count))
        subset = local_keys[-self.exscan(len(local_keys)) % stride :: stride]
        local_indices = np.flatnonzero(local_keys <= self.select_kth(subset, count - 1))
        keys = local_keys[local_indices]
        local_indices = local_indices[keys <= self.select_kth(keys, count - 1)]
        order = np.argsort(self.allgather(local_keys[local_indices]), kind="stable")[:count]
        return self.allgather(local_indices + self.exscan(len(local_keys)))[order]

    def find_group_leaders(
        self, n_local: int, local_indices: Array, labels: Array, *keys: Array
    ) -> Array:
        """For each of `local_indices`, the global index of the leader of its label's group.

        The leader is the member that `np.lexsort(keys)` puts first. Labels must be valid global
        indices, because the rank that owns that index elects the leader.
        """
        candidates = _select_first_per_label(labels, local_indices + self.exscan(n_local), *keys)
        owned_labels, leaders, *_ = _select_first_per_label(
            *self.send_to_owners(n_local, *candidates)
        )
        leader_by_label = np.empty(n_local, np.int32)
        leader_by_label[owned_labels] = leaders
        return self.gather_values(leader_by_label, labels)


def _select_first_per_label(labels: Array, global_indices: Array, *keys: Array) -> list[Array]:
    order = np.lexsort((*keys, labels))
    first_rows = order[np.diff(labels[order], prepend=-1) > 0]
    return [column[first_rows] for column in (labels, global_indices, *keys)]


SERIAL_COMM = Communicator()
