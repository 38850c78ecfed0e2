"""`Dataset`, the interface between any kind of input and the stages of a fit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastlle.data.gram import GramBatch, GramBuffer, get_local_gram
from fastlle.data.hashing import SampleSummaries, hash_summaries, summarize_rows
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.elementwise import gather_indices
from fastlle.kernels.launch import BoundKernel, Kernel, jitable, launch_kernels_interruptible
from fastlle.kernels.selection import hash_integers
from fastlle.kernels.sorting import sort_hashes
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime import progress
from fastlle.runtime.communicator import SERIAL_COMM, Communicator

# These grow with the square of a small displacement. Taken as lengths, they would distort it.
_ANGULAR_METRICS = ("cosine", "correlation")  # 1 - cos, which is |x - y|² / 2 for unit vectors
_SQUARED_METRICS = ("sqeuclidean", "yule")


@Kernel
def _copy_squared_distances(chunk: WorkChunk, grams: GramBuffer, out: Array) -> None:
    """out[i] = G_i[0, 0], the squared distance from sample i to its only neighbour."""
    for sample in range(chunk.start, chunk.stop):
        gram, _ = get_local_gram(grams, chunk, sample)
        out[sample] = gram[0]


@dataclass(frozen=True)
class Dataset(ABC):
    """A view of some samples of the input, in some order. Views share `data`.

    A sample's local index is its position in `indices`. Its global index counts through the
    views of all MPI ranks, and equals the local index in a single process.
    """

    data: Any
    indices: Array  # the row of `data` for each sample
    metric: str = "euclidean"
    scale_factor: float = 1.0  # distances in `data` are the input's times this power of two
    source: Any = None  # the user's input, in its own dtype
    comm: Communicator = SERIAL_COMM
    min_separation: int = 0  # samples whose input indices differ by at most this are not neighbours
    row_hashes: Array | None = None  # sample hashes by row of `data`, kept by `sort_by_hash`

    # Whether the Gram matrices read the graph's squared distances, which must then be filled.
    needs_edge_distances: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def n_features(self) -> int:
        return self.data.shape[1]

    @property
    def max_rank(self) -> int:
        """An upper bound on the rank of a local Gram matrix."""
        return self.n_features

    @property
    def n_global(self) -> int:
        """The number of samples on all ranks."""
        return self.comm.count_global(len(self))

    @property
    def complete_source(self) -> Any:
        """`source`, with any missing values imputed."""
        return self.source

    def take(self, local_indices: Array) -> Self:
        return replace(self, indices=gather_indices(self.indices, local_indices))

    def with_data(self, data: Any) -> Self:
        """Return a dataset of all rows of `data`, which is preprocessed as `self.data` is."""
        return replace(self, data=data, indices=make_index_range(data.shape[0]), row_hashes=None)

    def get_input_indices(self) -> Array:
        """Return each sample's index in the user's input, which breaks ties."""
        return self.indices

    def add_halo(self, graph: NeighborGraph) -> tuple[Dataset, NeighborGraph]:
        """Append the neighbours that other ranks own, and give `graph` local indices."""
        return self, graph

    def gather_samples(self, global_indices: Array) -> Dataset:
        """Return a small subset of the samples, complete on every rank."""
        return self.take(global_indices)

    @abstractmethod
    def prepare_queries(self, X: Any) -> Dataset:
        """Validate new samples, and preprocess them as the training samples were."""

    @abstractmethod
    def compute_fingerprints(self, grid: float = 0.0) -> Array:
        """Return an int64 for each sample, equal for samples in one cell of width `grid`.

        With `grid=0` only identical samples share a fingerprint.
        """

    def summarize_samples(self) -> SampleSummaries:
        """Return what `compute_sample_hashes` hashes."""
        return summarize_rows(self.data, self.indices)

    def compute_sample_hashes(self) -> Array:
        """Return a distinct int64 for each sample, which is stable under refits; see `hashing`."""
        if self.row_hashes is not None:
            return gather_indices(self.row_hashes, self.indices)
        return hash_summaries(self.summarize_samples(), self.comm)

    def sort_by_hash(self) -> Self:
        """Return the samples in hash order. Subsets of the result reuse these hashes."""
        hashes = self.compute_sample_hashes()
        row_hashes = np.zeros(self.data.shape[0], np.int64)
        row_hashes[self.indices] = hashes
        return replace(self.take(sort_hashes(hashes)[0]), row_hashes=row_hashes)

    @abstractmethod
    def compute_rounding_grid(self) -> float:
        """Return a cell width far above the input's rounding error, and far below its range."""

    @abstractmethod
    def iterate_gram_batches(
        self, centers: Dataset, grams: GramBuffer, max_degree: int
    ) -> Iterator[GramBatch]:
        """Yield the kernels that fill `grams` for `centers`, whose neighbours are in `self`."""

    def apply_gram_kernel(
        self, centers: Dataset, grams: GramBuffer, max_degree: int, consumer: BoundKernel
    ) -> None:
        """Run `consumer` on each chunk of Gram matrices, directly after the chunk is filled."""
        for batch in self.iterate_gram_batches(centers, grams, max_degree):
            chunk_starts = batch.samples[:: grams.chunk_size]
            launch_kernels_interruptible([batch.kernel, consumer], chunk_starts, grams.n_samples)

    def compute_squared_distances(self, sources: Array, targets: Array) -> Array:
        """Return the squared distance for each pair of a local source and a global target index."""
        pairs = NeighborGraph.from_dense(targets[:, None], np.empty((len(targets), 1)))
        with_halo, pairs = self.add_halo(pairs)
        with progress.suppress_progress():
            with_halo.write_edge_distances(sources, pairs)
        return pairs.squared_distances

    def write_edge_distances(self, sources: Array, pairs: NeighborGraph) -> None:
        """Fill the squared distances of `pairs`, which has one edge for each of `sources`."""
        grams = GramBuffer.from_graph(pairs, self.n_features)
        consumer = _copy_squared_distances.bind_arguments(grams, pairs.squared_distances)
        self.apply_gram_kernel(self.take(sources), grams, 1, consumer)

    def to_input_distances(self, squared_distances: Array) -> Array:
        """Convert a graph's squared distances to distances in the user's metric and unit."""
        if self.metric in _ANGULAR_METRICS:
            return squared_distances / 2
        if self.metric in _SQUARED_METRICS:
            return squared_distances / self.scale_factor / self.scale_factor
        return np.sqrt(squared_distances) / self.scale_factor

    def from_input_distances(self, distances: Array) -> Array:
        """The inverse of `to_input_distances`."""
        if self.metric in _ANGULAR_METRICS:
            return 2 * distances
        if self.metric in _SQUARED_METRICS:
            return distances * self.scale_factor * self.scale_factor
        return (distances * self.scale_factor) ** 2


class FingerprintTable(NamedTuple):
    """Finds identical samples by their fingerprints."""

    fingerprints: Array  # distinct and sorted
    first_indices: Array

    @classmethod
    def from_fingerprints(cls, fingerprints: Array) -> Self:
        return cls(*np.unique(fingerprints, return_index=True))

    def find(self, fingerprints: Array) -> Array:
        """Return the index of the first sample with each fingerprint, or -1."""
        slots = np.searchsorted(self.fingerprints, fingerprints) % len(self.fingerprints)
        return np.where(self.fingerprints[slots] == fingerprints, self.first_indices[slots], -1)


def make_index_range(n: int) -> Array:
    return np.arange(n, dtype=np.int32)


@jitable
def hash_entry(value: float, column: Any, inverse_grid: float) -> int:
    """Return one entry's term in the sum that is a fingerprint; 0 for a zero of either sign."""
    if inverse_grid > 0:
        value = np.rint(value * inverse_grid)
    bits: Any = np.float64(value).view(np.int64)
    return 0 if value == 0 else hash_integers(bits, column)
