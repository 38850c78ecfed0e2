"""Samples given by a dense matrix of their distances to the training samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastlle.data import validation
from fastlle.data.base import Dataset, make_index_range
from fastlle.data.distance_gram import allocate_distance_workspace, convert_distances_to_gram
from fastlle.data.gram import GramBatch, GramBuffer, get_local_gram, get_neighbor_indices
from fastlle.data.hashing import SampleSummaries, summarize_rows
from fastlle.errors import InputError
from fastlle.kernels.launch import Kernel
from fastlle.kernels.selection import hash_integers, sample_evenly
from fastlle.kernels.simd import get_row_pointer
from fastlle.kernels.types import Array, WorkChunk
from fastlle.runtime import memory

# Both tolerances are relative to a large distance.
NEGATIVE_TOLERANCE = 1e-5  # float32 rounding can leave a distance this far below zero
ZERO_TOLERANCE = 1e-3  # the square root of that rounding error in a squared distance
_ENTRIES_PER_CHUNK = 100_000  # enough work to outweigh scheduling a chunk
_N_SCALE_ROWS = 9  # the scale factor needs only an order of magnitude
# The checks read a subsample, because whole columns of a memory-mapped file are slow to read.
_N_SYMMETRY_ROWS = 200
_N_ZERO_ROWS = 32
_N_ZEROS_PER_ROW = 4
# A sample's signature hashes its smallest distances, so an added sample changes about this many.
N_HASHED_DISTANCES = 4


class RowStatistics(NamedTuple):
    minimum: Array
    maximum: Array  # NaN if the row holds a NaN
    zero_count: Array


@Kernel
def _fill_grams(
    chunk: WorkChunk,
    D: Array,
    rows: Array,
    center_distances: Array,
    center_rows: Array,
    scale_factor: float,
    grams: GramBuffer,
    workspace: Array,
) -> None:
    """G_i[a, b] = (d(i, a)² + d(i, b)² - D[a, b]²) / 2, with d from `center_distances`."""
    for sample in range(chunk.start, chunk.stop):
        gram, k = get_local_gram(grams, chunk, sample)
        neighbors = get_neighbor_indices(grams, sample)
        for a in range(k):
            row = rows[neighbors[a]]
            distance = max(center_distances[center_rows[sample], row], 0)
            gram[a * k + a] = (distance * scale_factor) ** 2
            for b in range(a):
                gram[a * k + b] = (D[row, rows[neighbors[b]]] * scale_factor) ** 2
        convert_distances_to_gram(gram, k, get_row_pointer(workspace, chunk.worker))


@Kernel
def _compute_row_statistics(chunk: WorkChunk, D: Array, out: RowStatistics) -> None:
    """Find the minimum, the maximum and the number of zeros of each row of D, in one pass."""
    for row in range(chunk.start, chunk.stop):
        distances = get_row_pointer(D, row)
        minimum = np.inf
        maximum = -np.inf
        zero_count = 0
        has_nan = False
        for column in range(D.shape[1]):
            value = np.float64(distances[column])
            minimum = value if value < minimum else minimum
            maximum = value if value > maximum else maximum
            zero_count += value == 0
            has_nan |= value != value
        out.minimum[row] = minimum
        out.maximum[row] = np.nan if has_nan else maximum
        out.zero_count[row] = zero_count


@Kernel
def _compute_fingerprints(
    chunk: WorkChunk, D: Array, rows: Array, max_distance: float, out: Array
) -> None:
    """Identify each sample by j, the first sample within `max_distance` of it.

    The high 32 bits are a hash of row j that ignores its order, and the low 32 bits are j.
    """
    for sample in range(chunk.start, chunk.stop):
        distances = get_row_pointer(D, rows[sample])
        first = 0
        while first < rows[sample] and distances[first] > max_distance:
            first += 1
        total = 0
        for column in range(D.shape[1]):
            bits: Any = np.float64(get_row_pointer(D, first)[column]).view(np.int64)
            total += bits >> 24
        out[sample] = hash_integers(total, 0) >> 32 << 32 | first


@Kernel
def _find_smallest_distances(
    chunk: WorkChunk, D: Array, rows: Array, smallest: Array, means: Array
) -> None:
    """Keep each row's smallest positive entries off the diagonal, ascending; and its mean."""
    last = smallest.shape[1] - 1
    for sample in range(chunk.start, chunk.stop):
        distances = get_row_pointer(D, rows[sample])
        kept = get_row_pointer(smallest, sample)
        total = 0.0
        for column in range(D.shape[1]):
            value = np.float64(distances[column])
            total += value
            if value < kept[last] and value > 0 and column != rows[sample]:
                slot = last
                while slot and kept[slot - 1] > value:
                    kept[slot] = kept[slot - 1]
                    slot -= 1
                kept[slot] = value
        means[sample] = total / D.shape[1]


def summarize_distances(smallest: Array, magnitudes: Array) -> SampleSummaries:
    """Summarize samples by their smallest distances, which are padded with infinity."""
    smallest = validation.to_kernel_array(np.where(smallest < np.inf, smallest, 0))
    summaries = summarize_rows(smallest, make_index_range(len(smallest)))
    return summaries._replace(magnitudes=magnitudes)


def _validate_distances(X: Any) -> tuple[Array, RowStatistics]:
    """Return X as a kernel array, if its entries are finite and not negative."""
    if sparse.issparse(X):
        raise InputError("This model was fitted on dense distances, but X is a sparse matrix.")
    D = validation.to_kernel_array(X)
    validation.check_shape(D.shape)
    statistics = RowStatistics(*np.empty((3, len(D))))
    chunk_size = 1 + _ENTRIES_PER_CHUNK // D.shape[1]
    _compute_row_statistics.launch(len(D), D, statistics, chunk_size=chunk_size)
    is_finite = np.isfinite(statistics.minimum) & np.isfinite(statistics.maximum)
    if not is_finite.all():
        row = is_finite.argmin()
        column = np.isfinite(D[row]).argmin()
        raise validation.make_nonfinite_error(D[row, column], row, column)
    is_negative = statistics.minimum < -NEGATIVE_TOLERANCE * np.median(statistics.maximum)
    if is_negative.any():
        row = is_negative.argmax()
        raise InputError(
            f"Negative values in data: the distance at row {row}, column {D[row].argmin()} is "
            f"{statistics.minimum[row]:g}. metric='precomputed' takes distances, not similarities."
        )
    return D, statistics


def _check_zero_distances(D: Array, zero_count: Array) -> None:
    """Samples at distance 0 are duplicates, so their other distances must roughly agree."""
    rows = np.flatnonzero(zero_count > 1)
    for i in rows[sample_evenly(len(rows), _N_ZERO_ROWS)]:
        distances = D[i].astype(float)
        duplicates = np.flatnonzero(distances == 0)
        for j in duplicates[sample_evenly(len(duplicates), _N_ZEROS_PER_ROW)]:
            differences = abs(D[j] - distances)
            if differences.max() > distances.max() / 2:
                m = differences.argmax()
                raise InputError(
                    f"Samples {i} and {j} are at distance 0, but at {distances[m]:g} and "
                    f"{D[j, m]:g} from sample {m}. If zeros mean 'no edge', pass a SciPy sparse "
                    "matrix, which stores only the known distances. "
                    "Convert similarities to distances."
                )


def expand_condensed(distances: Array) -> Array:
    """Return the square matrix for a vector of pairwise distances, as from SciPy's `pdist`."""
    from scipy.spatial.distance import squareform

    n = (1 + isqrt(1 + 8 * len(distances))) // 2
    if n * (n - 1) // 2 != len(distances) or n < 2:
        raise InputError(
            f"X is a vector of {len(distances):,} distances, but the condensed form that "
            "scipy.spatial.distance.squareform reads has n * (n - 1) / 2 for n >= 2 samples. Pass "
            "the result of pdist, or a square matrix."
        )
    memory.require_memory(
        float(n * n * distances.itemsize),
        f"The square distance matrix of {n:,} samples",
        "Pass a sparse graph of each sample's nearest distances instead.",
    )
    return squareform(distances)


def check_square(D: Any) -> None:
    if D.shape[0] != D.shape[1]:
        raise InputError(
            f"metric='precomputed' needs a square distance matrix, got shape {D.shape}. "
            "Pass the distances between all pairs of samples, or choose another metric."
        )


def _check_diagonal_and_symmetry(D: Array) -> None:
    rows = sample_evenly(len(D), _N_SYMMETRY_ROWS)
    block = D[np.ix_(rows, rows)].astype(float)
    tolerance = ZERO_TOLERANCE * block.max()
    i = int(D.diagonal().argmax())
    if D[i, i] > tolerance:
        raise InputError(
            f"The distance from sample {i} to itself is {D[i, i]:g}, not 0. "
            "metric='precomputed' takes distances, not similarities."
        )
    a, b = rows[list(divmod(np.abs(block - block.T).argmax(), len(rows)))]
    if abs(float(D[a, b]) - float(D[b, a])) > tolerance:
        raise InputError(
            f"The distance matrix is not symmetric: [{a}, {b}] is {D[a, b]:g} and [{b}, {a}] "
            f"is {D[b, a]:g}. Pass both triangles, or (D + D.T) / 2."
        )


@dataclass(frozen=True)
class PrecomputedDataset(Dataset):
    """`data` is the user's matrix, unscaled: kernels apply `scale_factor` as they read it."""

    @classmethod
    def from_input(cls, X: Any) -> Self:
        D, statistics = _validate_distances(X)
        check_square(D)
        _check_diagonal_and_symmetry(D)
        _check_zero_distances(D, statistics.zero_count)
        # Nearest neighbours set the scale, since a large entry may stand for an unknown distance.
        subsample = D[sample_evenly(len(D), _N_SCALE_ROWS)].astype(float)
        nearest_distances = np.where(subsample > 0, subsample, subsample.max()).min(axis=1)
        scale_factor = validation.choose_scale_factor(nearest_distances)
        validation.check_magnitude(statistics.maximum.max() * scale_factor, scale_factor)
        return cls(D, make_index_range(len(D)), "precomputed", scale_factor)

    def prepare_queries(self, X: Any) -> Self:
        D, statistics = _validate_distances(X)
        validation.check_magnitude(statistics.maximum.max() * self.scale_factor, self.scale_factor)
        return self.with_data(D)

    def compute_fingerprints(self, grid: float = 0.0) -> Array:
        fingerprints = np.empty(len(self), np.int64)
        max_distance = grid / self.scale_factor
        _compute_fingerprints.launch(
            len(self), self.data, self.indices, max_distance, fingerprints, chunk_size=32
        )
        return fingerprints

    def summarize_samples(self) -> SampleSummaries:
        smallest = np.full((len(self), N_HASHED_DISTANCES), np.inf)
        means = np.empty(len(self))
        _find_smallest_distances.launch(
            len(self), self.data, self.indices, smallest, means, chunk_size=32
        )
        return summarize_distances(smallest, means)

    def compute_rounding_grid(self) -> float:
        columns = sample_evenly(self.data.shape[1], validation.N_GRID_SAMPLES)
        distances = self.data[0, columns].astype(float) * self.scale_factor
        return validation.compute_rounding_grid(distances, self.data.dtype)

    def iterate_gram_batches(
        self, centers: Dataset, grams: GramBuffer, max_degree: int
    ) -> Iterator[GramBatch]:
        kernel = _fill_grams.bind_arguments(
            self.data,
            self.indices,
            centers.data,
            centers.indices,
            self.scale_factor,
            grams,
            allocate_distance_workspace(max_degree),
        )
        yield GramBatch(range(grams.n_samples), kernel)
