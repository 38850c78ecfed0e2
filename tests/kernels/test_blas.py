"""The bindings to BLAS and LAPACK, with integers of either width."""

import ctypes

import numba
import numpy as np
import pytest

from fastlle.kernels import blas


@pytest.mark.parametrize("integer_type", [ctypes.c_int32, ctypes.c_int64])
def test_routine_exchanges_integers_of_either_width(integer_type, monkeypatch):
    pointer_type = ctypes.POINTER(integer_type)

    @ctypes.CFUNCTYPE(None, pointer_type, pointer_type, pointer_type)
    def multiply(a, b, result):
        result[0] = a[0] * b[0]

    address = ctypes.cast(multiply, ctypes.c_void_p).value
    monkeypatch.setattr(blas, "get_cython_function_address", lambda *_: address)
    routine = blas._bind_routine("blas", f"multiply_{integer_type.__name__}", "iii")
    factor = np.iinfo(integer_type).max // 8
    assert numba.njit(lambda a, b: routine((a, b, 0)))(factor, 7) == factor * 7
