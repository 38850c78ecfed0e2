"""Neighborhood preserving embedding: the linear projection that minimizes LLE's objective."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from fastlle.alignment.methods import compute_local_alignment
from fastlle.data import Dataset, create_dataset_from_options
from fastlle.eigensolvers.operators import Operator, create_operator
from fastlle.errors import InputError
from fastlle.estimator import Transformer
from fastlle.kernels.types import Array
from fastlle.options import Options
from fastlle.pipeline.fit import prepare_graph
from fastlle.pipeline.neighborhoods import find_neighborhoods
from fastlle.runtime import memory
from fastlle.runtime.threads import enable_blas_threads, limit_threads

_VALUES_PER_BATCH = 2_000_000  # limits each dense float64 copy to 16 MB
_MIN_BATCH_SIZE = 256  # smaller matrix products are inefficient
_MIN_VARIANCE_RATIO = 1e-10  # to the correlation matrix's largest eigenvalue: numerically zero
_CONSTANT_FEATURE_RATIO = 1e-14  # standard deviation to mean: the rounding error of centering


def _iterate_batches(dataset: Dataset) -> Iterator[slice]:
    batch_size = max(_MIN_BATCH_SIZE, _VALUES_PER_BATCH // dataset.n_features)
    return (slice(start, start + batch_size) for start in range(0, len(dataset), batch_size))


def _center_samples(dataset: Dataset, samples: slice | Array, mean: Array | float) -> Array:
    """Return `samples` minus `mean`, as a dense float64 array."""
    X = dataset.data[dataset.indices[samples]]
    return np.subtract(X.toarray() if sparse.issparse(X) else X, mean, dtype=float)


def _compute_mean(dataset: Dataset) -> Array:
    sums = [_center_samples(dataset, batch, 0).sum(axis=0) for batch in _iterate_batches(dataset)]
    return np.sum(sums, axis=0) / len(dataset)


def _get_operator_matrix(operator: Operator) -> sparse.csr_array:
    """Return A if M = A'A, since (AX)'(AX) is cheaper and more accurate than X'(MX); or else M."""
    return (operator.shifted_matrix if operator.is_normal else operator).to_csr_array()


def _compute_scatter_matrices(
    dataset: Dataset, operator: Operator, mean: Array
) -> tuple[Array, Array]:
    """Return X'MX and X'X for the centered X, without a dense copy of all of X."""
    local_scatter = np.zeros((len(mean), len(mean)))
    total_scatter = np.zeros((len(mean), len(mean)))
    matrix = _get_operator_matrix(operator)
    for batch in _iterate_batches(dataset):
        X = _center_samples(dataset, batch, mean)
        rows = matrix[batch]
        columns = np.flatnonzero(np.bincount(rows.indices))
        product = rows[:, columns] @ _center_samples(dataset, columns, mean)
        local_scatter += (product if operator.is_normal else X).T @ product
        total_scatter += X.T @ X
    return (local_scatter + local_scatter.T) / 2, total_scatter


def _compute_feature_scales(squared_norms: Array, mean: Array, n_samples: int) -> Array:
    """Return the factors that give each centered feature unit norm; 0 for a constant one."""
    norms = np.sqrt(squared_norms)
    is_varying = norms > _CONSTANT_FEATURE_RATIO * abs(mean) * np.sqrt(n_samples)
    return np.divide(1, norms, out=np.zeros(len(norms)), where=is_varying)


def _compute_principal_axes(scatter: Array, n_components: int) -> tuple[Array, Array]:
    """Return the eigenvalues of `scatter` that are not numerically zero, and their eigenvectors."""
    variances, axes = np.linalg.eigh(scatter)
    has_variance = variances > _MIN_VARIANCE_RATIO * variances[-1]
    rank = has_variance.sum()
    if rank < n_components:
        raise InputError(
            f"n_components={n_components}, but the samples span only {rank} dimensions. Use "
            f"n_components <= {rank}."
        )
    return variances[has_variance], axes[:, has_variance]


def _solve_primal(dataset: Dataset, operator: Operator, mean: Array, d: int) -> tuple[Array, Array]:
    """Return the `d` lowest eigenpairs of X'MX v = value X'X v, from D x D matrices."""
    local_scatter, total_scatter = _compute_scatter_matrices(dataset, operator, mean)
    scales = _compute_feature_scales(total_scatter.diagonal(), mean, len(dataset))
    variances, axes = _compute_principal_axes(total_scatter * scales * scales[:, None], d)
    whitening = scales[:, None] * axes / np.sqrt(variances)
    eigenvalues, eigenvectors = np.linalg.eigh(whitening.T @ local_scatter @ whitening)
    return eigenvalues[:d], whitening @ eigenvectors[:, :d]


def _solve_dual(dataset: Dataset, operator: Operator, mean: Array, d: int) -> tuple[Array, Array]:
    """`_solve_primal` from N x N matrices: the whitened samples are the eigenvectors of X X'."""
    X = _center_samples(dataset, slice(None), mean)
    scales = _compute_feature_scales(np.einsum("ij,ij->j", X, X), mean, len(dataset))
    X *= scales
    variances, whitened = _compute_principal_axes(X @ X.T, d)
    product = _get_operator_matrix(operator) @ whitened
    local_scatter = (product if operator.is_normal else whitened).T @ product
    eigenvalues, eigenvectors = np.linalg.eigh(local_scatter)
    coefficients = whitened @ (eigenvectors[:, :d] / variances[:, None])
    return eigenvalues[:d], scales[:, None] * (X.T @ coefficients)


class NeighborhoodPreservingEmbedding(Transformer):
    """The linear map whose output best preserves LLE's local structure.

    Parameters
    ----------
    n_neighbors, n_components, reg, reg_rule, neighbors_algorithm, radius, symmetric, n_landmarks
        As for `LocallyLinearEmbedding`.
    metric, metric_params, min_separation, random_state, n_jobs
        The same, except that `metric` cannot be "precomputed" or "nan_euclidean".
    method : {"standard", "modified", "hessian", "ltsa"}
        "standard" is NPE, and "ltsa" is LLTSA.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    mean_ : ndarray of shape (n_features,)
        The output is `(X - mean_) @ components_.T`; for the cosine metric, X is normalized first.
    eigenvalues_ : ndarray of shape (n_components,)
    n_neighbors_, reg_ : int, float

    References
    ----------
    NPE : He, Cai, Yan and Zhang, "Neighborhood preserving embedding", ICCV 2005.
    LLTSA : Zhang, Yang, Zhao and Ge, "Linear local tangent space alignment and application to face
        recognition", Neurocomputing 70, 2007.

    Examples
    --------
    >>> from fastlle.gallery import curved_box
    >>> X, _ = curved_box(500, 2, 6)
    >>> NeighborhoodPreservingEmbedding().fit(X).components_.shape
    (2, 6)
    """

    def __init__(
        self,
        *,
        n_neighbors: int | str = Options.n_neighbors,
        n_components: int = Options.n_components,
        reg: float | str = Options.reg,
        method: str = Options.method,
        neighbors_algorithm: str = Options.neighbors_algorithm,
        metric: Any = Options.metric,
        metric_params: dict[str, Any] | None = None,
        min_separation: int = 0,
        radius: float | None = None,
        symmetric: bool = False,
        reg_rule: str = Options.reg_rule,
        n_landmarks: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.method = method
        self.neighbors_algorithm = neighbors_algorithm
        self.metric = metric
        self.metric_params = metric_params
        self.min_separation = min_separation
        self.radius = radius
        self.symmetric = symmetric
        self.reg_rule = reg_rule
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, *, neighbors: Any = None) -> Self:
        """Find the projection.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : ignored
        neighbors : array of shape (n_samples, k), or sparse matrix, optional
            A graph that replaces the search: sample indices, where -1 is padding, or a square
            matrix whose stored entries are the edges. Edges from a sample to itself are ignored.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastlle.gallery import curved_box
        >>> X, _ = curved_box(500, 2, 6)
        >>> NeighborhoodPreservingEmbedding(method="ltsa").fit(X).mean_.shape
        (6,)
        """
        options = replace(self._options(), coordinates="lowest")
        if options.metric in ("precomputed", "nan_euclidean"):
            raise InputError(
                f"metric={options.metric!r} gives no features to project. Use "
                "LocallyLinearEmbedding."
            )
        with limit_threads(options.n_jobs):
            dataset = create_dataset_from_options(X, options)
            n_features = dataset.n_features
            matrix_size = min(n_features, len(dataset), options.n_landmarks or n_features)
            memory.require_memory(
                # Eight square float64 matrices; the dual form also has dense samples.
                8.0 * matrix_size * (7 * matrix_size + n_features),
                f"A projection of {len(dataset):,} samples of {n_features:,} features",
                "Reduce the number of features first, or use n_landmarks.",
            )
            neighbor_result = find_neighborhoods(dataset, options, neighbors)
            prepared = prepare_graph(neighbor_result, options).components
            solved = neighbor_result.dataset.take(prepared.indices)
            matrix, ridge = compute_local_alignment(solved, prepared.graph, options)
            mean = _compute_mean(solved)
            d = options.n_components
            solve = _solve_dual if len(solved) < n_features else _solve_primal
            with enable_blas_threads(matrix_size):
                operator = create_operator(matrix, options.method)
                eigenvalues, directions = solve(solved, operator, mean, d)
        components = directions.T
        components *= np.sign(components[np.arange(d), abs(components).argmax(axis=1)])[:, None]
        self._note_features(X, n_features)
        self._store_projection(dataset, components, mean)
        self._n_features_out = d
        self.eigenvalues_ = np.maximum(eigenvalues, 0)
        self.n_neighbors_ = neighbor_result.search.k
        self.reg_ = ridge.reg
        return self

    def _store_projection(self, dataset: Dataset, components: Array, mean: Array) -> None:
        """Keep the projection in `dataset`'s preprocessed space, and expose it in X's units."""
        self._projection = components, mean
        # Without samples, a dataset still preprocesses queries as it did X.
        self._empty_dataset = replace(
            dataset, data=dataset.data[:0].copy(), indices=dataset.indices[:0], source=None
        )
        origin = getattr(dataset, "origin", None)
        self.components_ = components * dataset.scale_factor
        self.mean_ = mean / dataset.scale_factor + (0 if origin is None else origin)
        if linear_map := getattr(dataset, "linear_map", None):
            map_matrix = linear_map.to_matrix()
            self.components_ = self.components_ @ map_matrix.T
            self.mean_ = self.mean_ @ np.linalg.pinv(map_matrix) + linear_map.center

    def transform(self, X: Any) -> Array:
        """Project samples.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_queries, n_features)

        Returns
        -------
        Y : ndarray of shape (n_queries, n_components)

        Examples
        --------
        >>> from fastlle.gallery import curved_box
        >>> X, _ = curved_box(500, 2, 6)
        >>> NeighborhoodPreservingEmbedding().fit(X).transform(X[:5]).shape
        (5, 2)
        """
        X = self._check_features(X)
        queries = self._empty_dataset.prepare_queries(X)
        components, mean = self._projection
        if sparse.issparse(queries.data):
            return queries.data @ components.T - components @ mean
        batches = _iterate_batches(queries)
        return np.vstack([_center_samples(queries, rows, mean) @ components.T for rows in batches])
