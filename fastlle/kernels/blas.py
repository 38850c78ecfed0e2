"""SciPy's BLAS and LAPACK, for kernels. Each routine takes one tuple of its Fortran arguments.

SciPy may be built with 32-bit or 64-bit BLAS integers. Integers are therefore passed by reference
to 64 bits, whose first 32 hold the same non-negative value on a little-endian processor. An integer
array, such as IWORK, must have 8 bytes for each element.
"""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic

from fastlle.kernels.launch import jitable
from fastlle.kernels.target import JIT_ENABLED
from fastlle.kernels.vectors import allocate_variable, define_intrinsic, emit_call, unpack_tuple

# Values of the character arguments TRANS, JOBZ, UPLO and RANGE.
NO_TRANSPOSE = ord("N")
TRANSPOSED = ord("T")
VECTORS = ord("V")
LOWER = ord("L")
BY_INDEX = ord("I")

_NUMBA_TYPES = {"c": types.uint8, "i": types.int64, "s": types.float32, "d": types.float64}
_C_TYPES: dict[str, Any] = {
    "c": ctypes.c_uint8,
    "i": ctypes.c_int64,
    "s": ctypes.c_float,
    "d": ctypes.c_double,
}


def _bind_routine(library: str, name: str, type_codes: str) -> Any:
    """Make a Fortran routine callable from kernels. It returns its last argument, LAPACK's INFO.

    `type_codes` has one character for each parameter: a key of _NUMBA_TYPES, or * for a pointer.
    """
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    symbol = f"fastlle_{name}"
    binding.add_symbol(symbol, address)

    def call_with_ctypes(arguments: tuple[Any, ...]) -> int:
        pointers = [
            value.get_view(0, 1).ctypes if code == "*" else ctypes.pointer(_C_TYPES[code](value))
            for code, value in zip(type_codes, arguments, strict=True)
        ]
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(pointers))(address)(*pointers)
        return pointers[-1][0]

    def emit_body(builder: Any, packed: Any) -> Any:
        pointers = [
            value if code == "*" else allocate_variable(builder, value)
            for code, value in zip(type_codes, unpack_tuple(builder, packed), strict=True)
        ]
        emit_call(builder, symbol, ir.VoidType(), *pointers)
        return builder.load(pointers[-1])

    def define_routine(_: Any, arguments: Any) -> Any:
        item_types = [
            argument if code == "*" else _NUMBA_TYPES[code]
            for code, argument in zip(type_codes, arguments, strict=True)
        ]
        return define_intrinsic(types.int64(types.Tuple(item_types)), emit_body)

    return intrinsic(define_routine) if JIT_ENABLED else call_with_ctypes


sgemm = _bind_routine("blas", "sgemm", "cciiis*i*is*i")
dgemm = _bind_routine("blas", "dgemm", "cciiid*i*id*i")
dsyevr = _bind_routine("lapack", "dsyevr", "ccci*iddiidi**i**i*ii")


@jitable
def check_lapack_info(info: int) -> None:
    if info:
        raise ArithmeticError("A LAPACK decomposition of a local matrix returned INFO != 0.")
