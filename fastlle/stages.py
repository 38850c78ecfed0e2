"""The stages of a fit as separate functions, on SciPy sparse matrices.

They apply none of the estimator's repairs. `options` are parameters of `LocallyLinearEmbedding`,
and each stage ignores those that do not affect it.
"""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from fastlle.alignment.methods import compute_local_alignment
from fastlle.alignment.weights import compute_squared_residuals
from fastlle.coordinates.component_layout import orient_columns
from fastlle.data import (
    create_dataset,
    create_dataset_from_options,
)
from fastlle.data.validation import to_numeric_array
from fastlle.eigensolvers.operators import NormalOperator, create_operator
from fastlle.eigensolvers.solver import Eigensolver
from fastlle.errors import InputError
from fastlle.graph.components import find_classes
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.graph.user_graph import parse_user_edges
from fastlle.kernels.csr import CSRArrays, get_csr_arrays, validate_csr
from fastlle.kernels.types import Array
from fastlle.options import Options, Parameters, expand_options_signature
from fastlle.pipeline.neighborhoods import check_size, configure_search
from fastlle.runtime.communicator import SERIAL_COMM
from fastlle.runtime.threads import limit_threads

_ROW_SUM_TOLERANCE = 1e-5  # accepts weights that were stored in float32


@expand_options_signature
def neighbor_graph(
    X: Any, n_neighbors: int | str = "auto", **options: Unpack[Parameters]
) -> sparse.csr_array:
    """Find each sample's nearest neighbors.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    n_neighbors : int or "auto"
    **options
        Parameters of `LocallyLinearEmbedding`; those of the search and the metric apply.

    Returns
    -------
    graph : sparse array of shape (n_samples, n_samples)
        The distance from each sample to its neighbors, nearest first.

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> neighbor_graph(X, 12).nnz
    24000
    """
    validated = Options(**{"n_components": 1, **options}, n_neighbors=n_neighbors)
    with limit_threads(validated.n_jobs):
        dataset = create_dataset_from_options(X, validated)
        n_samples = len(dataset)
        check_size(n_samples, n_samples, dataset.n_features, validated)
        search = configure_search(dataset, validated, validated.get_seed())
        index = search.build_index(dataset)
        graph = search.build_graph(index)
        graph = graph.relabel_targets(index.order).scatter_samples(index.order, n_samples)
        if validated.symmetric:
            graph = graph.symmetrize_edges()
        return graph.to_csr_array(dataset.to_input_distances(graph.squared_distances))


def _build_method_matrix(X: Any, neighbors: Any, options: Options) -> CSRArrays:
    """Return W or M, as `compute_local_alignment` does, for the user's graph."""
    with limit_threads(options.n_jobs):
        dataset = create_dataset_from_options(X, options)
        sources, targets = parse_user_edges(neighbors, len(dataset))
        squared_distances = dataset.compute_squared_distances(sources, targets)
        graph = NeighborGraph.from_edges(len(dataset), sources, targets, squared_distances)
        sample = graph.degrees.argmin()
        if graph.degrees[sample] < options.min_neighbors:
            raise InputError(
                f"neighbors gives sample {sample} only {graph.degrees[sample]} neighbors, but "
                f"method={options.method!r} needs at least {options.min_neighbors}."
            )
        matrix, _ = compute_local_alignment(dataset, graph, options)
        return matrix


@expand_options_signature
def reconstruction_weights(
    X: Any, neighbors: Any, **options: Unpack[Parameters]
) -> sparse.csr_array:
    """Find the weights that best reconstruct each sample from its neighbors.

    These are the barycenter weights of Roweis and Saul (2000).

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    neighbors : array of shape (n_samples, k) or sparse matrix of shape (n_samples, n_samples)
    **options
        Parameters of `LocallyLinearEmbedding`; `reg`, `reg_rule` and the metric apply.

    Returns
    -------
    W : sparse array of shape (n_samples, n_samples)
        Each row sums to one.

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> W = reconstruction_weights(X, neighbor_graph(X, 12), reg=1e-3)
    >>> round(float(W.sum()))
    2000
    """
    validated = replace(Options(**options), method="standard")
    return _build_method_matrix(X, neighbors, validated).to_csr_array()


@expand_options_signature
def alignment_matrix(X: Any, neighbors: Any, **options: Unpack[Parameters]) -> sparse.csr_array:
    """Build the matrix M of any method, whose lowest eigenvectors are LLE's coordinates.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    neighbors : array of shape (n_samples, k) or sparse matrix of shape (n_samples, n_samples)
    **options
        Parameters of `LocallyLinearEmbedding`; `method`, `n_components` and `reg` apply.

    Returns
    -------
    M : sparse array of shape (n_samples, n_samples)

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> alignment_matrix(X, neighbor_graph(X, 12), method="ltsa").shape
    (2000, 2000)
    """
    validated = Options(**options)
    matrix = _build_method_matrix(X, neighbors, validated)
    return create_operator(matrix, validated.method).to_csr_array()


def _validate_weights(W: Any, n_samples: int | None = None) -> CSRArrays:
    """Return a copy of the square matrix `W` without stored zeros, whose rows sum to exactly 1."""
    if not sparse.issparse(W):
        W = sparse.csr_array(to_numeric_array(W))
    W = validate_csr(W, "W").astype(float)
    W.sum_duplicates()
    W.eliminate_zeros()
    expected_shape = (n_samples or W.shape[0],) * 2
    if W.shape != expected_shape:
        raise InputError(f"W has shape {W.shape}, but must have shape {expected_shape}.")
    row_sums = W.sum(axis=1)
    invalid_rows = np.flatnonzero(~(abs(row_sums - 1) < _ROW_SUM_TOLERANCE))  # includes NaN
    if len(invalid_rows):
        row = invalid_rows[0]
        raise InputError(
            f"Row {row} of W sums to {row_sums[row]:g}, but each must sum to 1, within "
            f"{_ROW_SUM_TOLERANCE:g}. Divide each row by its sum."
        )
    W.data /= np.repeat(row_sums, np.diff(W.indptr))
    return get_csr_arrays(W)


def reconstruction_error(
    X: Any, W: Any, *, per_point: bool = False, metric: Any = "euclidean", metric_params: Any = None
) -> Any:
    """Measure ‖X − WX‖².

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    W : sparse matrix of shape (n_samples, n_samples)
        Each row sums to one.
    per_point : bool
        Whether to return each sample's error, and not their sum.
    metric, metric_params
        As for `LocallyLinearEmbedding`.

    Returns
    -------
    error : float, or ndarray of shape (n_samples,) if `per_point`

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> W = reconstruction_weights(X, neighbor_graph(X, 12), reg=1e-3)
    >>> reconstruction_error(X, W, per_point=True).shape
    (2000,)
    """
    with limit_threads():
        dataset = create_dataset(X, metric, metric_params)
        weights = _validate_weights(W, len(dataset))
        distances = dataset.compute_squared_distances(weights.get_row_indices(), weights.indices)
        graph = NeighborGraph(weights.indptr, weights.indices, distances)  # in W's entry order
        errors = compute_squared_residuals(dataset, graph, weights.values)
    errors = errors / dataset.scale_factor / dataset.scale_factor  # its square could overflow
    return errors if per_point else float(errors.sum())


def embedding_matrix(W: Any) -> sparse.csr_array:
    """Build M = (I − W)ᵀ(I − W).

    Parameters
    ----------
    W : sparse matrix of shape (n_samples, n_samples)
        Each row sums to one.

    Returns
    -------
    M : sparse array of shape (n_samples, n_samples)

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> W = reconstruction_weights(X, neighbor_graph(X, 12), reg=1e-3)
    >>> embedding_matrix(W).shape
    (2000, 2000)
    """
    return NormalOperator(_validate_weights(W)).to_csr_array()


def embedding_operator(W: Any) -> LinearOperator:
    """Return M = (I − W)ᵀ(I − W) as an operator that never forms the product.

    Parameters
    ----------
    W : sparse matrix of shape (n_samples, n_samples)
        Each row sums to one.

    Returns
    -------
    M : scipy.sparse.linalg.LinearOperator of shape (n_samples, n_samples)

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> W = reconstruction_weights(X, neighbor_graph(X, 12), reg=1e-3)
    >>> (embedding_operator(W) @ X).shape
    (2000, 3)
    """
    operator = NormalOperator(_validate_weights(W))
    n_samples = len(operator)

    def apply_operator(block: Array) -> Array:
        return operator.apply(np.array(block, float, order="C").reshape(n_samples, -1))

    return LinearOperator(
        shape=(n_samples, n_samples),
        dtype=float,
        matvec=apply_operator,
        rmatvec=apply_operator,
        matmat=apply_operator,
        rmatmat=apply_operator,
    )


@expand_options_signature
def embedding_from_weights(
    W: Any, n_components: int = 2, **options: Unpack[Parameters]
) -> tuple[Array, Array]:
    """Find the lowest eigenvectors of (I − W)ᵀ(I − W), excluding the constant vector.

    Parameters
    ----------
    W : sparse matrix of shape (n_samples, n_samples)
        Each row sums to one. Its graph must have one closed class.
    n_components : int
    **options
        Parameters of `LocallyLinearEmbedding`; those of the eigensolver apply.

    Returns
    -------
    Y : ndarray of shape (n_samples, n_components)
    eigenvalues : ndarray of shape (n_components,)

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> W = reconstruction_weights(X, neighbor_graph(X, 12), reg=1e-3)
    >>> embedding_from_weights(W, 2)[0].shape
    (2000, 2)
    """
    validated = Options(n_components=n_components, **options)
    weights = _validate_weights(W)
    operator = NormalOperator(weights)
    n_samples = len(operator)
    check_size(n_samples, n_samples, n_samples, validated)
    with limit_threads(validated.n_jobs):
        classes = find_classes(weights, SERIAL_COMM)
        classes.require_single_closed_class(
            "W's graph", "Use LocallyLinearEmbedding, which repairs the graph"
        )
        grounded_index = int(classes.closed.argmax())  # any sample of the closed class
        solver = Eigensolver.from_options(validated, validated.get_seed())
        problem = solver.create_problem(operator, grounded_index, np.arange(n_samples))
        eigenpairs = problem.solve_eigenpairs(int(n_components))
    orient_columns(eigenpairs.vectors)
    return eigenpairs.vectors, eigenpairs.values
