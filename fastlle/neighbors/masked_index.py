"""A view of an index without a few of its samples, which avoids building another."""

from fastlle.data import Dataset, DenseDataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.types import Array
from fastlle.neighbors.base import NeighborIndex, NeighborList

_BUILD_COST = 256  # of an index, in distances for each sample


def can_mask_samples(index: NeighborIndex, n_masked: int) -> bool:
    """Whether a `MaskedIndex` is faster than a new index, with masked queries too."""
    is_supported = type(index.dataset) is DenseDataset
    return is_supported and n_masked**2 <= _BUILD_COST * len(index.dataset)


class MaskedIndex(NeighborIndex):
    """No query finds the `masked_samples`. Results index `index.dataset`."""

    def __init__(self, index: NeighborIndex, masked_samples: Array) -> None:
        self._index = index
        self.name = index.name
        self.order = index.order
        self.dataset = index.dataset
        self._n_unmasked = len(index.dataset) - len(masked_samples)
        self._input_indices = index.dataset.indices.copy()
        self._input_indices[masked_samples] = -1

    def _search(self, queries: Dataset, neighbors: NeighborList) -> None:
        self._index._search(queries, neighbors._replace(input_indices=self._input_indices))

    def query_nearest(self, queries: Dataset, k: int, skip_self: bool = False) -> NeighborGraph:
        return super().query_nearest(queries, min(k, self._n_unmasked - skip_self), skip_self)
