"""The compiler options and the processor that kernels are compiled for."""

import numba
from llvmlite import binding


def get_cpu_features() -> str:
    """The features that Numba compiles for, such as "+avx2,-avx512f"."""
    if numba.config.CPU_FEATURES is not None:  # NUMBA_CPU_FEATURES, or NUMBA_CPU_NAME=generic
        return numba.config.CPU_FEATURES
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot query this processor; Numba then assumes no features
        return ""


JIT_ENABLED = not numba.config.DISABLE_JIT
CPU_FEATURES = get_cpu_features()
# The "nnan" and "ninf" flags are omitted, so NaN and infinity keep their IEEE 754 semantics.
JIT_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}

LANES = 8 if "+avx512f" in CPU_FEATURES else 4  # float64 values in a SIMD vector
FLOAT32_PER_CACHE_LINE = 16
FLOAT64_PER_PAGE = 512
MASK_WIDTH = 16  # values that `simd.compare_less_equal` compares at once

# A tile's accumulators and operands must fit in the vector registers: 32 in AVX-512, 16 in AVX2.
TILE_ROWS = 8 if LANES == 8 else 4
TILE_VECTORS = 2 if LANES == 8 else 3
NARROW_TILE_ROWS = 8  # of a tile of one vector, which needs as many to hide the latency of FMA
DOT_TILE = (4, LANES // 2)  # rows, columns
