"""Numeric multifrontal factorization: LU, or Cholesky for a symmetric matrix.

For a panel whose diagonal block is F₁₁ = LU, the lower factor stores L⁻¹ and (F₂₁ U⁻¹)', and the
upper factor U⁻ᵀ and L⁻¹ F₁₂. Solves are then matrix products, swapping the factors transposes the
system, and a symmetric matrix needs only one. Pivoting stays inside a panel, so the caller must
check a residual.

In float32, each pivot row's diagonal entry is recomputed from its other entries, as in the GTH
algorithm for Markov chains. Rounding errors then act only on the differences between a vector's
entries, which are small for the smooth vectors of the lowest eigenvalues.
"""

from typing import NamedTuple

import numpy as np

from fastlle.eigensolvers.multifrontal.assembly import (
    FrontArena,
    add_matrix_entries,
    export_schur,
    extend_add,
    get_front,
)
from fastlle.eigensolvers.multifrontal.fronts import MAX_PANEL_WIDTH, Fronts, get_panel_offset
from fastlle.eigensolvers.multifrontal.storage import (
    TriangularFactor,
    allocate_factor,
)
from fastlle.eigensolvers.multifrontal.symbolic import SymbolicFactorization
from fastlle.eigensolvers.shifted_matrix import ShiftedMatrix
from fastlle.kernels.blas import NO_TRANSPOSE, TRANSPOSED, dgemm, sgemm
from fastlle.kernels.entry_points import inlined
from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace, jitable
from fastlle.kernels.linalg import axpy, copy_scaled, fill_vector, gemm, subtract_row_combination
from fastlle.kernels.simd import (
    fma,
    get_lane_count,
    get_pointer,
    get_row_pointer,
    load,
    splat,
    sum_lanes,
)
from fastlle.kernels.target import LANES
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime.threads import get_thread_count

_ASSEMBLE, _SOLVE_PANEL, _UPDATE_SCHUR, _EXPORT_SCHUR, _ALL_STEPS = range(5)
_TILE_SIZE = 128  # rows or columns of a front in one product, which then stays in cache
_SMALL_TILE_SIZE = 32  # follows the diagonal of a small symmetric front more closely
_MIN_BLAS_COLUMNS = 400  # from here, BLAS's packing of the operands is faster than `gemm`
_MIN_SHARED_FRONT_SIZE = 400  # smaller fronts do not repay the synchronization of threads
_SLICES_PER_THREAD = 4  # balances the load
_MIN_PIVOT = 1e-15  # replaces a pivot that is zero to rounding
_PIVOT_THRESHOLD = 0.25  # rows are swapped if the pivot is below this fraction of the largest


class _FactorTask(NamedTuple):
    step: int
    panel_index: int  # the update of panel -1 only inverts the first diagonal block
    n_slices: int  # chunks that share one front


class _Panel(NamedTuple):
    """A panel of a front, and its part of the factors."""

    width: int
    n_later: int  # the front's rows after the panel
    stride: int  # of the front
    block: Pointer  # F₁₁, in the front
    lower_inverse: Pointer  # L⁻¹
    upper_inverse: Pointer  # U⁻ᵀ
    lower: Pointer  # (F₂₁ U⁻¹)'
    upper: Pointer  # L⁻¹ F₁₂


@jitable
def _get_panel(
    fronts: Fronts, node: int, pivot: int, front: Pointer, factors: tuple[Array, Array]
) -> _Panel:
    """The panel that starts at `pivot`."""
    size = fronts.size[node]
    width = min(fronts.panel_width[node], fronts.n_pivots[node] - pivot)
    offset = get_panel_offset(fronts, node, pivot)
    return _Panel(
        width=width,
        n_later=size - pivot - width,
        stride=size,
        block=get_pointer(front, pivot * (size + 1)),
        lower_inverse=get_pointer(factors[0], offset),
        upper_inverse=get_pointer(factors[1], offset),
        lower=get_pointer(factors[0], offset + width * width),
        upper=get_pointer(factors[1], offset + width * width),
    )


@jitable
def _is_single(pointer: Pointer) -> bool:
    return get_lane_count(pointer) > LANES


@jitable
def _sum_entries(x: Pointer, n: int) -> float:
    """The sum, in float64."""
    sums = splat(0.0)
    for j in range(0, n, LANES):
        sums = fma(1.0, load(x, j, n - j), sums)
    return sum_lanes(sums)


@jitable
def _invert_diagonal_block(
    panel: _Panel, is_symmetric: bool, last_row_sum: float, workspace: Pointer
) -> None:
    """Factor F₁₁ = LU by Gaussian elimination, and write L⁻¹ and U⁻ᵀ."""
    width = panel.width
    stride = 2 * width
    for i in range(width):  # workspace = [block | I]
        row = get_pointer(workspace, i * stride)
        copy_scaled(row, 1.0, get_pointer(panel.block, i * panel.stride), width)
        fill_vector(get_pointer(row, width), 0.0, width)
        row[width + i] = 1.0
        if _is_single(panel.block):
            front_row = get_pointer(panel.block, i * panel.stride)
            row_sum = last_row_sum if i == width - 1 else 0.0
            row[i] += row_sum - _sum_entries(front_row, width + panel.n_later)
    for j in range(width):  # workspace = [U | L⁻¹]
        pivot_row = get_pointer(workspace, j * stride)
        largest_index = j
        largest = 0.0
        for i in range(j, j + 1 if is_symmetric else width):
            magnitude = abs(workspace[i * stride + j])
            largest_index = i if magnitude > largest else largest_index
            largest = max(magnitude, largest)
        if abs(pivot_row[j]) < _PIVOT_THRESHOLD * largest:
            row = get_pointer(workspace, largest_index * stride)
            for column in range(stride):
                pivot_row[column], row[column] = row[column], pivot_row[column]
        if is_symmetric or largest < _MIN_PIVOT:
            pivot_row[j] = max(abs(pivot_row[j]), _MIN_PIVOT)
        scale = -1 / pivot_row[j]
        for i in range(j + 1, width):
            row = get_pointer(workspace, i * stride)
            axpy(row, (pivot_row[i] if is_symmetric else row[j]) * scale, pivot_row, stride)
    for j in range(width):
        row = get_pointer(workspace, j * stride)
        scale = 1 / np.sqrt(row[j]) if is_symmetric else 1.0
        copy_scaled(
            get_pointer(panel.lower_inverse, j * width), scale, get_pointer(row, width), width
        )
    inverse = get_pointer(workspace, width)
    for j in range(0 if is_symmetric else width):  # solve U' T = I, where T overwrites L⁻¹
        out = get_pointer(inverse, j * stride)
        fill_vector(out, 0.0, width)
        out[j] = 1.0
        subtract_row_combination(out, out, j + 1, get_pointer(workspace, j), inverse, stride, j)
        copy_scaled(out, 1 / workspace[j * stride + j], out, width)
        copy_scaled(get_pointer(panel.upper_inverse, j * width), 1.0, out, width)


@jitable
def _solve_panel(
    panel: _Panel, is_symmetric: bool, slice_index: int, n_slices: int, workspace: Pointer
) -> None:
    """upper = L⁻¹ F₁₂ and lower = U⁻ᵀ F₂₁', for every `n_slices`-th tile of columns."""
    w = panel.width
    n = panel.n_later
    for j in range(slice_index * _TILE_SIZE, n, n_slices * _TILE_SIZE):
        count = min(_TILE_SIZE, n - j)
        shape = w, count, w
        right = get_pointer(panel.block, w + j)
        out = get_pointer(panel.upper, j)
        gemm(shape, 1.0, panel.lower_inverse, (w, 1), right, panel.stride, out, n, False)
        if is_symmetric:
            continue
        for i in range(count):  # workspace = F₂₁'
            row = get_pointer(panel.block, (w + j + i) * panel.stride)
            for column in range(w):
                workspace[column * count + i] = row[column]
        out = get_pointer(panel.lower, j)
        gemm(shape, 1.0, panel.upper_inverse, (w, 1), workspace, count, out, n, False)


@jitable
def _update_schur(panel: _Panel, is_symmetric: bool, slice_index: int, n_slices: int) -> None:
    """F₂₂ -= lower' upper, for every `n_slices`-th tile of rows."""
    w = panel.width
    n = panel.n_later
    stride = panel.stride
    tile_size = max(_SMALL_TILE_SIZE, w) if is_symmetric and n < _MIN_BLAS_COLUMNS else _TILE_SIZE
    for i in range(slice_index * tile_size, n, n_slices * tile_size):
        n_rows = min(tile_size, n - i)
        first = i if is_symmetric else 0
        left = get_pointer(panel.lower, i)
        right = get_pointer(panel.upper, first)
        out = get_pointer(panel.block, (w + i) * stride + w + first)
        if n < _MIN_BLAS_COLUMNS:
            gemm((n_rows, n - first, w), -1.0, left, (1, n), right, n, out, stride, True)
            continue
        arguments = (  # BLAS is column-major, so it computes the transpose
            NO_TRANSPOSE, TRANSPOSED, n - first, n_rows, w,
            -1.0, right, n, left, n, 1.0, out, stride,
        )  # fmt: skip
        if _is_single(out):
            sgemm(arguments)
        else:
            dgemm(arguments)


@jitable
def _get_slice(count: int, slice_index: int, n_slices: int) -> range:
    return range(slice_index * count // n_slices, (slice_index + 1) * count // n_slices)


@inlined
def _run_panel_step(
    fronts: Fronts,
    node: int,
    pivot: int,
    task: _FactorTask,
    slice_index: int,
    front: Pointer,
    is_symmetric: bool,
    factors: tuple[Array, Array],
    workspaces: tuple[Pointer, Pointer],
) -> None:
    """Run `task.step` for the panel that starts at `pivot`.

    The first slice has the next diagonal block, so it inverts that while the others still update.
    """
    if pivot >= 0:
        panel = _get_panel(fronts, node, pivot, front, factors)
        if task.step != _UPDATE_SCHUR:
            _solve_panel(panel, is_symmetric, slice_index, task.n_slices, workspaces[1])
        if task.step != _SOLVE_PANEL:
            _update_schur(panel, is_symmetric, slice_index, task.n_slices)
    next_pivot = pivot + fronts.panel_width[node]
    if task.step != _SOLVE_PANEL and slice_index == 0 and next_pivot < fronts.n_pivots[node]:
        panel = _get_panel(fronts, node, next_pivot, front, factors)
        is_last = node == 1 and panel.n_later == 0
        _invert_diagonal_block(panel, is_symmetric, 1.0 * is_last, workspaces[0])


@Kernel
def _factor_fronts(
    chunk: WorkChunk,
    schedule: Array,
    task: _FactorTask,
    fronts: Fronts,
    matrix: ShiftedMatrix,
    arena: FrontArena,
    factors: tuple[Array, Array],
    workspaces: tuple[Array, Array, Array],
) -> None:
    """Run `task.step` on one slice of each front in a row of `schedule`."""
    row_index, slice_index = divmod(chunk.start, task.n_slices)
    is_complete = task.step == _ALL_STEPS
    is_symmetric = arena.is_symmetric
    workspace = get_row_pointer(workspaces[0], chunk.worker)
    front_rows = get_row_pointer(workspaces[1], chunk.worker)
    tile = get_row_pointer(workspaces[2], chunk.worker)
    for index in range(schedule.shape[1]):
        node = schedule[row_index, index]
        if fronts.size[node] == 0:
            continue
        front = get_front(arena, node, chunk.worker)
        rows = _get_slice(fronts.size[node], slice_index, task.n_slices)
        if task.step in (_ASSEMBLE, _ALL_STEPS):
            extend_add(fronts, node, arena, chunk.worker, rows)
            add_matrix_entries(fronts, node, matrix, is_symmetric, front, rows, front_rows)
        if task.step in (_SOLVE_PANEL, _UPDATE_SCHUR, _ALL_STEPS):
            width = fronts.panel_width[node]
            start = task.panel_index * width
            stop = fronts.n_pivots[node]
            for pivot in range(start, stop if is_complete else min(stop, start + width), width):
                _run_panel_step(
                    fronts, node, pivot, task, slice_index, front, is_symmetric, factors,
                    (workspace, tile),
                )  # fmt: skip
        if task.step in (_EXPORT_SCHUR, _ALL_STEPS) and node < len(arena.schur_offsets):
            export_schur(fronts, node, arena, front, rows)


def _list_shared_tasks(fronts: Fronts, schedule: Array) -> list[_FactorTask]:
    """The steps in which all threads factor the fronts of one level together."""
    n_slices = -(-_SLICES_PER_THREAD * get_thread_count() // len(schedule))
    n_panels = -(-fronts.n_pivots[schedule] // fronts.panel_width[schedule]).min()
    steps = [(_ASSEMBLE, -1), (_UPDATE_SCHUR, -1)]
    steps += [(step, i) for i in range(n_panels) for step in (_SOLVE_PANEL, _UPDATE_SCHUR)]
    steps += [(_EXPORT_SCHUR, -1)]
    return [_FactorTask(step, panel_index, n_slices) for step, panel_index in steps]


def factor_numerically(
    plan: SymbolicFactorization, matrix: ShiftedMatrix, is_symmetric: bool, is_single: bool
) -> tuple[TriangularFactor, TriangularFactor]:
    """Return the lower and the upper factor.

    With `is_single` they are computed in float32. That requires an unsymmetric matrix whose rows
    sum to 0, except that the last pivot's row sums to 1.
    """
    fronts = plan.fronts
    lower = allocate_factor(plan.entries, is_single)
    factors = lower, lower if is_symmetric else allocate_factor(plan.entries, is_single)
    entries = factors[0].entries, factors[1].entries
    dtype = lower.entries.dtype
    workspaces = (
        allocate_workspace(2 * MAX_PANEL_WIDTH**2),
        allocate_workspace(len(fronts.order), np.int32),
        allocate_workspace(MAX_PANEL_WIDTH * _TILE_SIZE, dtype),
    )
    schur_outputs = np.empty(0, dtype)
    for phase, (schedule, storage) in enumerate(zip(plan.phases, plan.phase_storage, strict=True)):
        arena = FrontArena(
            values=allocate_aligned(storage.n_front_entries, dtype=dtype),
            layout=storage.front_layout,
            schur_offsets=storage.schur_offsets,
            schur_inputs=schur_outputs,
            schur_outputs=allocate_aligned(storage.n_schur_entries, dtype=dtype),
            is_symmetric=is_symmetric,
        )
        schur_outputs = arena.schur_outputs
        if phase == 0 or fronts.size[schedule].max(initial=0) < _MIN_SHARED_FRONT_SIZE:
            tasks = [_FactorTask(_ALL_STEPS, panel_index=-1, n_slices=1)]
            launch = _factor_fronts.launch_interruptible
        else:
            tasks = _list_shared_tasks(fronts, schedule)
            launch = _factor_fronts.launch
        for task in tasks:
            count = len(schedule) * task.n_slices
            launch(count, schedule, task, fronts, matrix, arena, entries, workspaces, chunk_size=1)
            arena = arena._replace(schur_inputs=np.empty(0, dtype))  # only the first reads them
    return factors
