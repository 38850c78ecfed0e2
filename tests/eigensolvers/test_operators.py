"""Both operator types against dense matrices."""

import numpy as np
import pytest
from scipy import sparse

from fastlle.eigensolvers.operators import NormalOperator, SymmetricOperator
from fastlle.kernels.csr import get_csr_arrays
from fastlle.runtime.threads import limit_threads


@pytest.mark.parametrize("operator_type", [NormalOperator, SymmetricOperator])
def test_operator_matches_its_dense_matrix(operator_type, rng):
    W = rng.random((40, 40)) * (rng.random((40, 40)) < 0.3)
    W /= W.sum(axis=1, keepdims=True)
    M = (np.eye(40) - W).T @ (np.eye(40) - W)
    stored = W if operator_type is NormalOperator else M
    operator = operator_type(get_csr_arrays(sparse.csr_array(stored)))
    block = np.linalg.qr(rng.random((40, 5)))[0].copy("C")
    with limit_threads():
        np.testing.assert_allclose(operator.to_csr_array().toarray(), M, atol=1e-12)
        np.testing.assert_allclose(operator.apply(block), M @ block, atol=1e-12)
        np.testing.assert_allclose(operator.compute_diagonal(), M.diagonal())
        ritz_values = operator.compute_ritz_pairs(block[None])[0]
    np.testing.assert_allclose(ritz_values, np.linalg.eigvalsh(block.T @ M @ block))
