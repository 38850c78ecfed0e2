"""Telling similarities from distances, when a zero diagonal no longer gives them away.

Two samples that are close relate alike to all the others. So in a distance matrix small entries
join such pairs, and in a similarity matrix large ones do. Both scores use the entries' ranks.
Each gives a score from -1 for distances to 1 for similarities, which is 0 without any structure.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastlle.data.validation import to_dense_array
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import concatenate_ranges
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array

_N_ROWS = 200  # a subsample of this size estimates a score to about 0.03
_MAX_EDGES_PER_ROW = 16  # bounds the time for graphs of high degree
# Distances score at most 0, but for chance, and for the regular patterns in a lattice's graph.
_MAX_MATRIX_SCORE = 0.05
_MAX_GRAPH_SCORE = 0.25
_N_STANDARD_ERRORS = 5  # subtracted from each score


def _rank_values(values: Array) -> Array:
    """Return each value's rank. Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[groups]


def _compute_eigenvalue_skewness(values: Array) -> float:
    """The skewness after row and column effects, of a symmetric matrix without its diagonal."""
    n = len(values)
    values = values / (values.max() or 1)
    np.fill_diagonal(values, 0)
    sums = values.sum(axis=0)
    residuals = values - (sums + sums[:, None]) / (n - 2) + sums.sum() / (n - 1) / (n - 2)
    np.fill_diagonal(residuals, 0)
    norm = np.linalg.norm(residuals) + 1e-9  # so that mere rounding error scores 0
    return float(((residuals @ residuals) * residuals).sum() / norm**3)


def _score_complete_matrix(block: Array) -> float:
    """The dominant eigenvalues are negative for distances, as in classical scaling.

    Ranks resist outliers, but can reverse the sign for clusters of unequal spread; both must agree.
    """
    block = np.maximum(block, block.T, dtype=float)
    if _compute_eigenvalue_skewness(block) <= 0:
        return -1.0
    return _compute_eigenvalue_skewness(_rank_values(block)) - _N_STANDARD_ERRORS / len(block)


def _score_graph(matrix: sparse.csr_array, rows: Array) -> float:
    """Return the correlation, within rows, of an edge's rank and its ends' shared neighbours."""
    degrees = np.diff(matrix.indptr)
    counts = np.minimum(degrees[rows], _MAX_EDGES_PER_ROW)
    sources = np.repeat(rows, counts)
    slots = concatenate_ranges(np.zeros(len(rows), np.int64), counts)
    entries = matrix.indptr[sources] + slots * degrees[sources] // np.repeat(counts, counts)
    is_edge = matrix.indices[entries] != sources
    sources = sources[is_edge]
    entries = entries[is_edge]
    targets = matrix.indices[entries]
    pattern = sparse.csr_array(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
    )
    pattern = pattern + sparse.eye_array(matrix.shape[0], dtype=bool)
    n_shared = pattern[sources].multiply(pattern[targets]).sum(axis=1)
    _, groups, sizes = np.unique(sources, return_inverse=True, return_counts=True)
    ranks, overlaps = (
        values - (np.bincount(groups, values) / sizes)[groups]
        for values in map(_rank_values, (matrix.data[entries], n_shared))
    )
    correlation = ranks @ overlaps / (np.linalg.norm(ranks) * np.linalg.norm(overlaps) + 1)
    n_informative = np.count_nonzero(ranks * overlaps)
    return float(correlation - _N_STANDARD_ERRORS / np.sqrt(n_informative + 1))


def check_not_similarities(matrix: Any) -> None:
    """Raise InputError if the entries of a valid dense or CSR distance matrix are similarities."""
    rows = sample_evenly(matrix.shape[0], _N_ROWS)
    n = len(rows)
    if n <= _N_STANDARD_ERRORS:  # no score can be significant
        return
    block = matrix[np.ix_(rows, rows)]
    if sparse.issparse(block) and block.nnz < n * (n - 1):
        is_similarity = _score_graph(matrix, rows) > _MAX_GRAPH_SCORE
    else:
        is_similarity = _score_complete_matrix(to_dense_array(block)) > _MAX_MATRIX_SCORE
    if is_similarity:
        raise InputError(
            "X holds similarities: its large entries join samples that relate alike to the others. "
            "metric='precomputed' takes distances. Convert them, as with np.sqrt(2 - 2 * S) for "
            "cosines or a kernel of unit diagonal, and set the diagonal to 0."
        )
