"""Sample hashes, which choose seeds and subsamples so that a refit makes the same choices.

A sample's signature hashes its values relative to the largest of them, coarsely rounded and in any
order. So it depends on no other sample, nor on the unit or the order of the features, and float32
rounding rarely changes it. Only where signatures tie do more properties count: the magnitude, which
separates multiples of a sample, and then the order of the values, which separates permutations.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastlle.data.scaled_matrix import (
    PREFETCH_DISTANCE,
    ScaledMatrix,
    ScaledRow,
    as_scaled_matrix,
    get_entry,
    get_scaled_row,
    prefetch_row,
)
from fastlle.kernels.csr import CSRArrays, get_csr_arrays
from fastlle.kernels.launch import Kernel, jitable
from fastlle.kernels.selection import hash_integers
from fastlle.kernels.simd import get_pointer
from fastlle.kernels.sorting import sort_hashes
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime.communicator import Communicator

# Rounding levels, shared among a sample's nonzero values. Finer levels give fewer ties, but float32
# rounding changes the signature with a probability of about this times 2 ** -24. The number is
# irrational, so that no ratio of small integers lies on the boundary between two levels.
_N_LEVELS = 4096 * np.sqrt(2)
_MIN_LEVELS_PER_VALUE = 4 * np.sqrt(2)  # enough where thousands of values are counted by level
_MIN_RELATIVE_RANGE = 1e-6  # magnitudes that are closer may differ only by rounding error
_MIN_NORMAL = float(np.finfo(float).tiny)
_N_MULTIPLIERS = 2**16  # features beyond these reuse them, which bounds memory


class SampleSummaries(NamedTuple):
    signatures: Array  # int64; equal for X and c * X
    ordered_signatures: Array  # the same, but dependent on the order of the features
    magnitudes: Array  # proportional to c


@jitable
def _summarize_sample(
    x: ScaledRow, columns: Pointer, n: int, multipliers: Array, out: SampleSummaries, sample: int
) -> None:
    """Write sum(h), sum(multipliers * h) and max|x| * mean(|r| + r / 2) / 2.

    Here r = x / max|x| and h = hash(round(n_levels * r)), which is 0 where r is.
    """
    largest = _MIN_NORMAL
    n_nonzero = 0
    for entry in range(n):
        value = abs(get_entry(x, entry))
        largest = value if value > largest else largest
        n_nonzero += value != 0
    n_levels = max(_N_LEVELS / max(n_nonzero, 1), _MIN_LEVELS_PER_VALUE)
    signature = 0
    ordered_signature = 0
    total = 0.0
    for entry in range(n):
        ratio = get_entry(x, entry) / largest
        level: Any = np.int64(np.rint(ratio * n_levels))
        level_hash = hash_integers(level & 0xFFFFFFFF, 0)
        signature += level_hash
        ordered_signature += (
            level_hash * get_pointer(multipliers, 0)[columns[entry] % _N_MULTIPLIERS]
        )
        total += abs(ratio) + ratio / 2
    out.signatures[sample] = signature
    out.ordered_signatures[sample] = ordered_signature
    out.magnitudes[sample] = largest * (total / (2 * max(n_nonzero, 1)))


@Kernel
def _summarize_dense(
    chunk: WorkChunk,
    X: ScaledMatrix,
    rows: Array,
    columns: Array,
    multipliers: Array,
    out: SampleSummaries,
) -> None:
    for sample in range(chunk.start, chunk.stop):
        prefetch_row(X, rows[min(sample + PREFETCH_DISTANCE, chunk.stop - 1)])
        x = get_scaled_row(X, rows[sample])
        _summarize_sample(x, get_pointer(columns, 0), len(columns), multipliers, out, sample)


@Kernel
def _summarize_sparse(
    chunk: WorkChunk, X: CSRArrays, rows: Array, multipliers: Array, out: SampleSummaries
) -> None:
    for sample in range(chunk.start, chunk.stop):
        start = X.indptr[rows[sample]]
        nnz = X.indptr[rows[sample] + 1] - start
        x = get_pointer(X.values, start), 1.0
        _summarize_sample(x, get_pointer(X.indices, start), nnz, multipliers, out, sample)


def summarize_rows(data: Any, rows: Array) -> SampleSummaries:
    """Summarize some rows of a kernel array, or of a float64 CSR matrix."""
    n_features = data.shape[1]
    n_multipliers = min(n_features, _N_MULTIPLIERS)
    multipliers = _mix_hashes(np.zeros(n_multipliers, np.int64), np.arange(n_multipliers))
    out = SampleSummaries(
        signatures=np.empty(len(rows), np.int64),
        ordered_signatures=np.empty(len(rows), np.int64),
        magnitudes=np.empty(len(rows)),
    )
    if sparse.issparse(data):
        _summarize_sparse.launch(len(rows), get_csr_arrays(data), rows, multipliers, out)
    else:
        columns = np.arange(n_features, dtype=np.int32)
        _summarize_dense.launch(len(rows), as_scaled_matrix(data), rows, columns, multipliers, out)
    return out


def _mix_hashes(hashes: Array, salts: Array) -> Array:
    """Hash each pair with SplitMix64's finalizer."""
    bits = hashes.view(np.uint64) + (salts.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return (bits ^ bits >> 31).view(np.int64)


def _find_ties(hashes: Array) -> tuple[Array, Array, Array]:
    """Return the indices of repeated hashes, by group; each one's group; and the group starts."""
    order, sorted_hashes = sort_hashes(hashes)
    repeats = np.r_[False, sorted_hashes[1:] == sorted_hashes[:-1], False][: len(hashes) + 1]
    is_tied = repeats[:-1] | repeats[1:]
    is_first = ~repeats[:-1][is_tied]
    return order[is_tied], np.cumsum(is_first) - 1, np.flatnonzero(is_first)


def _break_ties(signatures: Array, ordered_signatures: Array, magnitudes: Array) -> Array:
    """Mix one property after another into the hashes that are still tied."""
    hashes = signatures.copy()
    tied, groups, starts = _find_ties(hashes)
    if not len(tied):
        return hashes
    # The magnitude's position in its group's range. Unlike a rank, it rarely changes when a sample
    # is added.
    tied_magnitudes = magnitudes[tied]
    minima = tied_magnitudes[starts]
    maxima = minima.copy()
    np.minimum.at(minima, groups, tied_magnitudes)  # for small groups, faster than `reduceat`
    np.maximum.at(maxima, groups, tied_magnitudes)
    ranges = np.maximum(maxima - minima, _MIN_RELATIVE_RANGE * maxima + _MIN_NORMAL)
    positions = (tied_magnitudes - minima[groups]) / ranges[groups]
    hashes[tied] = _mix_hashes(hashes[tied], np.rint(positions * _N_LEVELS))

    still_tied, groups, starts = _find_ties(hashes[tied])
    tied = tied[still_tied]
    is_different = ordered_signatures[tied] != ordered_signatures[tied[starts]][groups]
    permutations = tied[np.bincount(groups, is_different)[groups] > 0]
    hashes[permutations] = _mix_hashes(hashes[permutations], ordered_signatures[permutations])

    still_tied, groups, starts = _find_ties(hashes[tied])
    tied = tied[still_tied]
    tied = tied[np.lexsort((tied, magnitudes[tied], groups))]
    hashes[tied] = _mix_hashes(hashes[tied], np.arange(len(tied)) - starts[groups])
    return hashes


def hash_summaries(summaries: SampleSummaries, comm: Communicator) -> Array:
    """Return a distinct int64 for each sample, whichever rank has it."""
    if comm.size == 1:
        return _break_ties(*summaries)
    n_local = len(summaries.signatures)
    # Equal signatures meet on the rank that owns their remainder as a global index.
    _, global_indices, *received = comm.send_to_owners(
        n_local,
        summaries.signatures % comm.count_global(n_local),
        np.arange(n_local) + comm.exscan(n_local),
        *summaries,
    )
    local_indices, hashes = comm.send_to_owners(n_local, global_indices, _break_ties(*received))
    return hashes[np.argsort(local_indices)]
