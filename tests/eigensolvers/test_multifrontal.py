"""The sparse factorization on random matrices."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from sklearn.neighbors import kneighbors_graph

from fastlle.eigensolvers.multifrontal import adjacency
from fastlle.eigensolvers.multifrontal.adjacency import build_adjacency
from fastlle.eigensolvers.multifrontal.coarsening import coarsen_graph
from fastlle.eigensolvers.multifrontal.substitution import Factor
from fastlle.eigensolvers.operators import NormalOperator, SymmetricOperator
from fastlle.eigensolvers.solver import Eigensolver
from fastlle.gallery import swiss_roll
from fastlle.kernels.csr import get_csr_arrays
from fastlle.runtime.threads import limit_threads
from helpers.shapes import fit_lle


@given(
    n=st.integers(2, 2500),
    entries_per_row=st.floats(0.3, 8),
    is_symmetric=st.booleans(),
    block_size=st.integers(1, 11),
    n_threads=st.integers(1, 2),
)
def test_factor_solves_any_pattern(n, entries_per_row, is_symmetric, block_size, n_threads):
    rng = np.random.default_rng(n)
    matrix = sparse.random_array((n, n), density=min(1, entries_per_row / n), format="csr", rng=rng)
    matrix = sparse.csr_array(matrix / (1 + matrix.sum(axis=1).max()))
    if is_symmetric:
        matrix = sparse.csr_array(matrix @ matrix.T + sparse.eye_array(n))
    operator = (SymmetricOperator if is_symmetric else NormalOperator)(get_csr_arrays(matrix))
    b = rng.random((n, block_size))
    with limit_threads(n_threads):
        plan = Eigensolver().plan_factorization(operator, rng.integers(n))
        factor = Factor(plan, operator.shifted_matrix, is_symmetric=is_symmetric)
        A = operator.shifted_matrix.to_csr_array()
        np.testing.assert_allclose(A @ factor.solve(b, False), b, atol=1e-10)
        np.testing.assert_allclose(A.T @ factor.solve(b, True), b, atol=1e-10)


@given(
    n=st.integers(2, 2500),
    entries_per_row=st.floats(0.3, 8),
    block_size=st.integers(1, 11),
    n_threads=st.integers(1, 2),
)
def test_single_factor_solves_any_grounded_pattern(n, entries_per_row, block_size, n_threads):
    rng = np.random.default_rng(n)
    W = sparse.random_array((n, n), density=min(1, entries_per_row / n), format="csr", rng=rng)
    W += sparse.csr_array((np.ones(n), (np.arange(n), np.roll(np.arange(n), 1))))  # one cycle
    operator = NormalOperator(get_csr_arrays(sparse.csr_array(W / W.sum(axis=1)[:, None])))
    grounded_index = rng.integers(n)
    matrix = operator.shifted_matrix._replace(diagonal=1.0 + (np.arange(n) == grounded_index))
    A = matrix.to_csr_array()
    b = rng.random((n, block_size))
    with limit_threads(n_threads):
        plan = Eigensolver().plan_factorization(operator, grounded_index)
        factor = Factor(plan, matrix, is_symmetric=False, is_single=True)
        for transposed in False, True:
            expected = splu(A.tocsc()).solve(b, "T" if transposed else "N")
            np.testing.assert_allclose(factor.solve(b, transposed), expected, rtol=1e-5)


@given(n=st.integers(1, 300), entries_per_row=st.floats(0, 40), max_degree=st.integers(0, 100))
def test_adjacency_is_the_union_of_a_pattern_and_its_transpose(n, entries_per_row, max_degree):
    matrix = sparse.random_array((n, n), density=min(1, entries_per_row / n), format="csr", rng=n)
    with limit_threads(), patch.object(adjacency, "_MAX_SCANNED_DEGREE", max_degree):
        graph = build_adjacency(NormalOperator(get_csr_arrays(matrix)))
    counts = sparse.csr_array((np.ones(len(graph.indices)), graph.indices, graph.indptr), (n, n))
    np.testing.assert_array_equal(counts.toarray(), (matrix + matrix.T).toarray() > 0)


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_large_fronts_give_the_same_solution_on_any_thread_count(is_symmetric, rng):
    graph = kneighbors_graph(rng.random((4000, 5)), 10)
    matrix = sparse.csr_array(graph.multiply(rng.random((4000, 1)) / 11))
    if is_symmetric:
        matrix = sparse.csr_array(matrix @ matrix.T + sparse.eye_array(4000))
    operator = (SymmetricOperator if is_symmetric else NormalOperator)(get_csr_arrays(matrix))
    b = rng.random((4000, 8))
    solutions = []
    for n_threads in 1, 2:
        with limit_threads(n_threads):
            plan = Eigensolver().plan_factorization(operator, 0)
            factor = Factor(plan, operator.shifted_matrix, is_symmetric=is_symmetric)
            solutions.append(factor.solve(b, False))
    assert plan.fronts.size.max() > 500  # above the sizes at which threads and BLAS take over
    np.testing.assert_array_equal(*solutions)
    np.testing.assert_allclose(operator.shifted_matrix.to_csr_array() @ solutions[0], b, atol=1e-10)


@given(n=st.integers(1, 300), entries_per_row=st.floats(0, 3))
def test_coarse_graph_contracts_the_components_of_each_run(n, entries_per_row):
    matrix = sparse.random_array((n, n), density=min(1, entries_per_row / n), format="csr", rng=n)
    with limit_threads():
        coarse, contraction = coarsen_graph(build_adjacency(NormalOperator(get_csr_arrays(matrix))))
    runs = np.arange(n) // 32
    is_edge = (matrix + matrix.T).toarray() > 0
    n_coarse, labels = connected_components(is_edge & (runs == runs[:, None]), directed=False)
    np.testing.assert_array_equal(contraction.run_offsets[runs] + contraction.components, labels)
    for source in range(n_coarse):
        expected = set(labels[is_edge[labels == source].any(axis=0)]) - {source}
        neighbors = coarse.indices[coarse.indptr[source] : coarse.indptr[source + 1]]
        assert set(neighbors) <= expected
        assert len(neighbors) == len(set(neighbors)) == min(len(expected), 32)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_factor_of_a_sheet_is_nearly_as_sparse_as_with_minimum_degree(is_shuffled, rng):
    X = swiss_roll(20_000)[0]
    order = rng.permutation(len(X)) if is_shuffled else KDTree(X).indices
    operator = NormalOperator(get_csr_arrays(fit_lle(X).weights_[order][:, order]))
    with limit_threads():
        plan = Eigensolver().plan_factorization(operator, 0)
    pattern = abs(operator.shifted_matrix.to_csr_array())
    pattern = (pattern + pattern.T + 1000 * sparse.eye_array(len(X))).tocsc()
    peer = splu(pattern, "MMD_AT_PLUS_A", options={"SymmetricMode": True})
    assert plan.entries < 1.65 * peer.L.nnz  # 1.5, since dense fronts store zeros
