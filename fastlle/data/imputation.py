"""Imputing missing values from neighbours, so that `nan_euclidean` can use the Euclidean path.

Distances over the features that two samples share are no substitute: a sample that lacks a feature
is close to every layer of a folded manifold, and joins them. Imputed from its nearest donors, it
lies on one layer. A donor is a sample that has few missing values, or none.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np

from fastlle.data import validation
from fastlle.data.base import make_index_range
from fastlle.data.dense import DenseDataset
from fastlle.data.hashing import hash_summaries, summarize_rows
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import counts_to_offsets
from fastlle.kernels.launch import Kernel, allocate_workspace, jitable
from fastlle.kernels.linalg import factor_cholesky, fill_vector, solve_cholesky, syrk
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.simd import get_pointer, get_row_pointer
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime.communicator import SERIAL_COMM

_MIN_DONOR_FRACTION = 1 / 3  # the donors are at least this fraction, taking the most complete first
_N_DONORS = 16  # for each sample; enough to span the tangent space, and to average out noise
_N_PROBES = 8  # cells searched for each sample; the nearest donors need not be exact
_RIDGE = 0.03  # times a donor's squared distance; limits extrapolation, which magnifies noise
_N_DONOR_PASSES = 3  # each cuts the error of incomplete donors by about their missing fraction


class _Cells(NamedTuple):
    """Donors without missing values, sorted by their nearest pivot."""

    pivots: Array
    offsets: Array
    donors: Array


class _Nearest(NamedTuple):
    """A list in ascending order of distance. Arrays have a row for each thread."""

    distances: Pointer
    indices: Pointer


@jitable
def _scan_candidates(
    x: Pointer, candidates: Array, span: range, excluded: int, nearest: _Nearest, k: int
) -> None:
    """Keep the k smallest sums of (x_f - y_f)² over the features f that x has."""
    for candidate in range(span.start, span.stop):
        y = get_row_pointer(candidates, candidate)
        distance = 0.0
        for feature in range(candidates.shape[1]):
            term = (x[feature] - y[feature]) ** 2
            distance += term if term == term else 0.0
        if distance < nearest.distances[k - 1] and candidate != excluded:
            slot = k - 1
            while slot and nearest.distances[slot - 1] > distance:
                nearest.distances[slot] = nearest.distances[slot - 1]
                nearest.indices[slot] = nearest.indices[slot - 1]
                slot -= 1
            nearest.distances[slot] = distance
            nearest.indices[slot] = candidate


@Kernel
def _find_nearest_pivots(
    chunk: WorkChunk, X: Array, pivots: Array, out: Array, distances: Array
) -> None:
    """Fill each row of `out` with the nearest pivots to that row of X."""
    k = out.shape[1]
    for sample in range(chunk.start, chunk.stop):
        nearest = _Nearest(get_row_pointer(distances, chunk.worker), get_row_pointer(out, sample))
        fill_vector(nearest.distances, np.inf, k)
        _scan_candidates(get_row_pointer(X, sample), pivots, range(len(pivots)), -1, nearest, k)


@jitable
def _solve_donor_weights(
    x: Pointer, donors: Array, nearest: _Nearest, k: int, workspace: Pointer
) -> None:
    """Solve (G + _RIDGE * diag(d² * max(d² / r², 1))) w = 1 into the start of `workspace`.

    G and r, the distance to the farthest donor, cover only the features that x has. d is each
    donor's distance over all features, with the nearest donor's values for the missing ones. So a
    donor on another layer of the manifold gets almost no weight.
    """
    n_features = donors.shape[1]
    weights = workspace
    ridges = get_pointer(weights, k)
    gram = get_pointer(ridges, k)
    offsets = get_pointer(gram, k * k)
    nearest_donor = get_row_pointer(donors, nearest.indices[0])
    for a in range(k):
        y = get_row_pointer(donors, nearest.indices[a])
        distance = nearest.distances[a]
        for feature in range(n_features):
            is_missing = x[feature] != x[feature]
            offsets[a * n_features + feature] = 0.0 if is_missing else y[feature] - x[feature]
            distance += (y[feature] - nearest_donor[feature]) ** 2 if is_missing else 0.0
        ridges[a] = _RIDGE * distance * max(distance / nearest.distances[k - 1], 1.0)
    syrk(offsets, k, n_features, gram, False)
    for a in range(k):
        gram[a * k + a] += ridges[a]
    factor_cholesky(gram, k, 0.0)
    fill_vector(weights, nearest.distances[0], k)  # any constant; this one cannot overflow
    solve_cholesky(gram, k, weights)


@Kernel
def _impute_samples(
    chunk: WorkChunk,
    X: Array,
    probes: Array,
    own_donors: Array,
    cells: _Cells,
    out: Array,
    nearest_lists: _Nearest,
    workspace: Array,
) -> None:
    """out[i, f] = sum(w * y_f) / sum(w) over the nearest donors y, where X[i, f] is missing."""
    nearest = _Nearest(
        get_row_pointer(nearest_lists.distances, chunk.worker),
        get_row_pointer(nearest_lists.indices, chunk.worker),
    )
    for sample in range(chunk.start, chunk.stop):
        x = get_row_pointer(X, sample)
        fill_vector(nearest.distances, np.inf, _N_DONORS)
        for probe in range(probes.shape[1]):
            cell = probes[sample, probe]
            span = range(cells.offsets[cell], cells.offsets[cell + 1])
            _scan_candidates(x, cells.donors, span, own_donors[sample], nearest, _N_DONORS)
        k = 0
        while k < _N_DONORS and nearest.distances[k] < np.inf:
            k += 1
        if k == 0:
            continue
        weights = get_row_pointer(workspace, chunk.worker)
        if nearest.distances[0] == 0:  # an exact match is copied
            k = 1
            weights[0] = 1.0
        else:
            _solve_donor_weights(x, cells.donors, nearest, k, weights)
        for feature in range(X.shape[1]):
            if x[feature] != x[feature]:
                first_value = cells.donors[nearest.indices[0], feature]
                total = 0.0
                weight_sum = 0.0
                for a in range(k):
                    total += weights[a] * (cells.donors[nearest.indices[a], feature] - first_value)
                    weight_sum += weights[a]
                out[sample, feature] = first_value + total / weight_sum


def _choose_cells(X: Array, pivots: Array, n_cells: int) -> Array:
    cells = np.empty((len(X), min(n_cells, len(pivots))), np.int32)
    workspace = allocate_workspace(n_cells)
    _find_nearest_pivots.launch_interruptible(len(X), X, pivots, cells, workspace, chunk_size=16)
    return cells


def _build_cells(donors: Array) -> tuple[_Cells, Array]:
    """Return the cells of complete `donors`, which are in random order; and each one's position."""
    pivots = donors[: isqrt(_N_PROBES * len(donors))].copy()  # balances the two steps of a search
    labels = _choose_cells(donors, pivots, 1)[:, 0]
    order = np.argsort(labels, kind="stable")
    offsets = counts_to_offsets(np.bincount(labels, minlength=len(pivots)))
    return _Cells(pivots=pivots, offsets=offsets, donors=donors[order]), np.argsort(order)


def _impute_from_cells(X: Array, cells: _Cells, own_donors: Array, means: Array) -> Array:
    """Return X without NaN. Sample i does not use the donor `own_donors[i]`."""
    out = np.where(np.isnan(X), means, X)
    _impute_samples.launch_interruptible(
        len(X),
        X,
        _choose_cells(X, cells.pivots, _N_PROBES),
        own_donors,
        cells,
        out,
        _Nearest(allocate_workspace(_N_DONORS), allocate_workspace(_N_DONORS, np.int32)),
        allocate_workspace(_N_DONORS * (2 + _N_DONORS + X.shape[1])),
        chunk_size=16,
    )
    return out


def _validate_samples(X: Any) -> Array:
    """Return a float64 copy of X, whose values are finite or missing."""
    X = validation.to_dense_array(X)
    validation.check_shape(X.shape)
    X = np.array(X, float, order="C")
    is_missing = np.isnan(X)
    if (is_empty := is_missing.all(axis=1)).any():
        raise InputError(
            f"Row {is_empty.argmax()} of X (counting from 0) has no value at all. Drop it."
        )
    validation.compute_max_magnitude(np.where(is_missing, 0, X))
    return X


class Imputer:
    """Imputes a sample identically in every batch, so training samples keep their coordinates."""

    def __init__(self, X: Array) -> None:
        missing_counts = np.isnan(X).sum(axis=1)
        max_missing = np.quantile(missing_counts, _MIN_DONOR_FRACTION, method="higher")
        values = X.ravel()[sample_evenly(X.size, validation.N_SCALE_VALUES)]
        self._scale_factor = validation.choose_scale_factor(abs(values))
        self._incomplete_donors = self._rescale(X[missing_counts <= max_missing])
        n_present = np.maximum(np.isfinite(X).sum(axis=0), 1)
        self._means = np.nansum(X / n_present, axis=0) * self._scale_factor

    def _rescale(self, X: Array) -> Array:
        """Scale X in place, so that squared distances neither overflow nor underflow."""
        with np.errstate(over="ignore"):
            X *= self._scale_factor
        validation.check_magnitude(np.nanmax(abs(X), initial=0), self._scale_factor)
        return X

    @cached_property
    def _cells(self) -> _Cells:
        """The donors, which are first imputed from one another."""
        X = self._incomplete_donors
        zero_filled = validation.to_kernel_array(np.nan_to_num(X))
        summaries = summarize_rows(zero_filled, make_index_range(len(X)))
        X = X[np.argsort(hash_summaries(summaries, SERIAL_COMM))]
        donors = np.where(np.isnan(X), self._means, X)
        incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
        for _ in range(_N_DONOR_PASSES if len(incomplete) else 0):
            cells, positions = _build_cells(donors)
            donors[incomplete] = _impute_from_cells(
                X[incomplete], cells, positions[incomplete], self._means
            )
        return _build_cells(donors)[0]

    def impute(self, X: Array) -> Array:
        """Replace the missing values of X in place, and return it."""
        incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
        if len(incomplete):
            samples = self._rescale(X[incomplete])
            no_donors = np.full(len(samples), -1)
            imputed = _impute_from_cells(samples, self._cells, no_donors, self._means)
            X[incomplete] = imputed / self._scale_factor
        return X


@dataclass(frozen=True)
class ImputedDataset(DenseDataset):
    """Euclidean samples, in which the input's missing values were imputed."""

    imputer: Any = None
    imputed_source: Any = None  # shares memory with `data`, unless that was rescaled

    @classmethod
    def from_incomplete_input(cls, X: Any) -> Self:
        X = _validate_samples(X)
        imputer = Imputer(X)
        dataset = cls.from_input(imputer.impute(X), "nan_euclidean")
        return replace(dataset, imputer=imputer, imputed_source=X)

    @property
    def complete_source(self) -> Any:
        return self.imputed_source

    def prepare_queries(self, X: Any) -> Self:
        return super().prepare_queries(self.imputer.impute(_validate_samples(X)))
