"""The small dense products, against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastlle.kernels.launch import Kernel
from fastlle.kernels.linalg import gemm, gemm_transposed
from fastlle.kernels.simd import get_pointer


@Kernel
def _compute_products(chunk, A, B, B_transposed, C_gemm, C_transposed, add):
    shape = (A.shape[0], B.shape[1], A.shape[1])
    _, n, k = shape
    a = get_pointer(A, 0)
    c_stride = C_gemm.shape[1]
    gemm(shape, 1.0, a, (k, 1), get_pointer(B, 0), n, get_pointer(C_gemm, 0), c_stride, add)
    b_transposed = get_pointer(B_transposed, 0)
    gemm_transposed(shape, a, b_transposed, get_pointer(C_transposed, 0), c_stride, add)


@given(st.integers(1, 20), st.integers(1, 700), st.integers(0, 90), st.booleans())
def test_products_write_only_their_block(m, n, k, add):
    rng = np.random.default_rng(n)
    A = rng.random((m, k))
    B = rng.random((k, n))
    expected = rng.random((m + 2, n + 3))
    C_gemm = expected.copy()
    C_transposed = expected.copy()
    expected[:m, :n] = A @ B + add * expected[:m, :n]
    _compute_products.launch(1, A, B, B.T.copy(), C_gemm, C_transposed, add)
    np.testing.assert_allclose(C_gemm, expected, rtol=1e-13)
    np.testing.assert_allclose(C_transposed, expected, rtol=1e-13)


@Kernel
def _subtract_product(chunk, A, B, C):
    shape = (A.shape[0], B.shape[1], A.shape[1])
    a, b, c = get_pointer(A, 0), get_pointer(B, 0), get_pointer(C, 0)
    gemm(shape, -1.0, a, (shape[2], 1), b, shape[1], c, C.shape[1], True)


@given(st.integers(1, 20), st.integers(1, 70), st.integers(0, 30))
def test_single_precision_product_writes_only_its_block(m, n, k):
    rng = np.random.default_rng(n)
    A, B, C = (rng.random(shape, np.float32) for shape in ((m, k), (k, n), (m + 2, n + 3)))
    expected = C.astype(float)
    expected[:m, :n] -= A.astype(float) @ B
    _subtract_product.launch(1, A, B, C)
    np.testing.assert_allclose(C, expected, atol=1e-5)
