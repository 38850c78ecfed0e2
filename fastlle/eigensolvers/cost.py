"""Predictions of the solvers' memory, and of the factor's time relative to iteration."""

from fastlle.eigensolvers.multifrontal.symbolic import SymbolicFactorization
from fastlle.eigensolvers.operators import NormalOperator, Operator

_ENTRIES_PER_ROW = 10  # a row's vectors cost as much time and memory as this many matrix entries
_RESIDENT_BYTES_PER_ENTRY = 18.0  # the samples, the graph and the matrix
_ITERATION_BYTES_PER_ENTRY = 32.0  # the transpose, the Laplacian and their float32 copies
_FLOPS_PER_PRODUCT_ENTRY = 60  # factorization flops that take as long as an entry of a product
_FLOPS_PER_FRESH_BYTE = 100  # the time of page faults on new memory
_REUSED_BYTES = 2.5e8  # memory that the allocator has already touched
_FLOPS_PER_CUBED_FRONT = 30  # a factor's flops, over the cube of its largest front's size


def count_entries(operator: Operator) -> int:
    return len(operator.arrays.values) + _ENTRIES_PER_ROW * len(operator)


def count_resident_bytes(operator: Operator, n_vectors: int) -> float:
    """The memory that any solver needs, with `n_vectors` vectors."""
    return _RESIDENT_BYTES_PER_ENTRY * count_entries(operator) + 8.0 * len(operator) * n_vectors


def count_iteration_bytes(operator: Operator, n_vectors: int) -> float:
    copies = _ITERATION_BYTES_PER_ENTRY * count_entries(operator)
    return count_resident_bytes(operator, n_vectors) + copies


def _count_plan_bytes(
    operator: Operator, plan: SymbolicFactorization, is_single: bool
) -> tuple[int, int]:
    """Return the bytes of the factors, and of the fronts."""
    n_factors = 2 if isinstance(operator, NormalOperator) else 1
    item_size = 4 if is_single else 8
    return n_factors * item_size * plan.entries, item_size * plan.workspace_entries


def count_factor_bytes(
    operator: Operator, plan: SymbolicFactorization, is_single: bool, n_vectors: int
) -> float:
    """The peak memory of a direct solve. The fronts are freed before the vectors are touched."""
    factor_bytes, front_bytes = _count_plan_bytes(operator, plan, is_single)
    factoring = count_resident_bytes(operator, 0) + front_bytes
    solving = count_resident_bytes(operator, n_vectors)
    return factor_bytes + max(factoring, solving)


def count_equivalent_products(
    operator: Operator, plan: SymbolicFactorization, is_single: bool
) -> float:
    """The products of M with one panel that take as long as the factorization."""
    n_bytes = sum(_count_plan_bytes(operator, plan, is_single))
    flops = plan.flops + _FLOPS_PER_FRESH_BYTE * max(n_bytes - _REUSED_BYTES, 0)
    return flops / (_FLOPS_PER_PRODUCT_ENTRY * count_entries(operator))


def compute_max_flops(memory_limit: int) -> float:
    """With more flops than this, the largest front alone would exceed `memory_limit` bytes."""
    return _FLOPS_PER_CUBED_FRONT * (memory_limit / 8) ** 1.5
