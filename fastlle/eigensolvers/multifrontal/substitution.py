"""Forward and backward substitution with a multifrontal factor, for a block of right-hand sides.

Each solve streams a large factor from main memory. Every product prefetches the entries of a later
one, so that memory access overlaps with arithmetic.
"""

from typing import NamedTuple

from fastlle.eigensolvers.multifrontal.fronts import (
    MAX_PANEL_WIDTH,
    ArenaLayout,
    Fronts,
    get_arena_offset,
    get_panel_offset,
)
from fastlle.eigensolvers.multifrontal.numeric import factor_numerically
from fastlle.eigensolvers.multifrontal.storage import (
    TriangularFactor,
    get_prefetch_pointer,
    load_entries,
)
from fastlle.eigensolvers.multifrontal.symbolic import SymbolicFactorization
from fastlle.eigensolvers.shifted_matrix import ShiftedMatrix
from fastlle.kernels.launch import Kernel, allocate_aligned, allocate_workspace, jitable
from fastlle.kernels.linalg import gemm_prefetch
from fastlle.kernels.simd import fma, get_pointer, get_row_pointer, load, prefetch, splat, store
from fastlle.kernels.target import LANES
from fastlle.kernels.types import Array, Pointer, WorkChunk
from fastlle.runtime.threads import get_thread_count

_STRIP_ROWS = 16  # rows of a panel in one product; a core tracks no more streams
_PREFETCH_ENTRIES = 2048  # these two distances cover memory latency
_PREFETCH_ROWS = 32


class _Sweep(NamedTuple):
    """One phase of a substitution. Threads share the rows of `schedule`, then the columns."""

    schedule: Array
    n_slices: int  # chunks that share the columns of one front
    factor: TriangularFactor
    conversion_buffers: Array  # one for each thread
    row_buffers: Array  # one for each thread, with twice the rows of the largest front


@jitable
def _get_columns(chunk: WorkChunk, n_slices: int, n_columns: int) -> range:
    """The columns of `chunk`, in steps of one SIMD vector."""
    slice_index = chunk.start % n_slices
    n_vectors = -(-n_columns // LANES)
    start = slice_index * n_vectors // n_slices * LANES
    stop = (slice_index + 1) * n_vectors // n_slices * LANES
    return range(start, min(stop, n_columns), LANES)


@jitable
def _gather_rows(
    out: Pointer, block: Array, rows: Pointer, n_rows: int, columns: range, lookahead: int
) -> None:
    """out[:n_rows, columns] = block[rows[:n_rows], columns]; prefetches rows[i + lookahead]."""
    r = block.shape[1]
    for c in columns:
        source = get_pointer(block, c)
        for i in range(n_rows):
            prefetch(source, rows[i + lookahead] * r)
            store(out, i * r + c, r - c, load(source, rows[i] * r, r - c))


@jitable
def _scatter_rows(
    block: Array, rows: Pointer, n_rows: int, columns: range, source: Pointer
) -> None:
    """block[rows[:n_rows], columns] = source[:n_rows, columns]"""
    r = block.shape[1]
    for c in columns:
        for i in range(n_rows):
            store(get_pointer(block, c), rows[i] * r, r - c, load(source, i * r + c, r - c))


@Kernel
def _substitute_forward(
    chunk: WorkChunk,
    sweep: _Sweep,
    fronts: Fronts,
    b: Array,
    x: Array,
    arena: Array,
    layout: ArenaLayout,
) -> None:
    """x = L⁻¹ b, where x may be b. Each node passes the updates of later rows to its parent."""
    n, r = b.shape
    columns = _get_columns(chunk, sweep.n_slices, r)
    count = columns.stop - columns.start
    buffer = get_row_pointer(sweep.conversion_buffers, chunk.worker)
    z_rows = get_row_pointer(sweep.row_buffers, chunk.worker)
    z = get_pointer(z_rows, columns.start)
    for node in sweep.schedule[chunk.start // sweep.n_slices]:
        size = fronts.size[node]
        if size == 0:
            continue
        n_pivots = fronts.n_pivots[node]
        first = fronts.first_pivot[node]
        pivots = get_pointer(fronts.order, first)
        front = get_pointer(arena, get_arena_offset(layout, node, chunk.worker) * r)
        _gather_rows(front, b, pivots, n_pivots, columns, min(_PREFETCH_ROWS, n - first - n_pivots))
        for c in columns:
            for i in range(n_pivots, size):
                store(front, i * r + c, r - c, splat(0.0))
        for child in range(2 * node, min(2 * node + 2, len(fronts.size))):
            rows = get_pointer(fronts.parent_rows, fronts.update_start[child])
            offset = get_arena_offset(layout, child, chunk.worker) + fronts.n_pivots[child]
            updates = get_pointer(arena, offset * r)
            for c in columns:
                for i in range(fronts.size[child] - fronts.n_pivots[child]):
                    target = rows[i] * r + c
                    sums = fma(1.0, load(updates, i * r + c, r - c), load(front, target, r - c))
                    store(front, target, r - c, sums)
        for pivot in range(0, n_pivots, fronts.panel_width[node]):
            w = min(fronts.panel_width[node], n_pivots - pivot)
            n_later = size - pivot - w
            offset = get_panel_offset(fronts, node, pivot)
            distance = max(_PREFETCH_ENTRIES, _STRIP_ROWS * n_later)
            inverse = load_entries(sweep.factor, offset, w * w, buffer)
            ahead = get_prefetch_pointer(sweep.factor, offset + distance)
            head = get_pointer(front, pivot * r + columns.start)
            gemm_prefetch(ahead, (w, count, w), 1.0, inverse, (w, 1), head, r, z, r, False)
            _scatter_rows(x, get_pointer(pivots, pivot), w, columns, z_rows)
            tail = get_pointer(head, w * r)
            for i in range(0, w, _STRIP_ROWS):
                n_rows = min(_STRIP_ROWS, w - i)
                start = offset + w * w + i * n_later
                strip = load_entries(sweep.factor, start, n_rows * n_later, buffer)
                ahead = get_prefetch_pointer(sweep.factor, start + distance)
                shape = n_later, count, n_rows
                right = get_pointer(z, i * r)
                gemm_prefetch(ahead, shape, -1.0, strip, (1, n_later), right, r, tail, r, True)


@Kernel
def _substitute_backward(chunk: WorkChunk, sweep: _Sweep, fronts: Fronts, x: Array) -> None:
    """x = U⁻¹ x."""
    r = x.shape[1]
    columns = _get_columns(chunk, sweep.n_slices, r)
    count = columns.stop - columns.start
    order = get_pointer(fronts.order, 0)
    buffer = get_row_pointer(sweep.conversion_buffers, chunk.worker)
    front = get_row_pointer(sweep.row_buffers, chunk.worker)
    for node in sweep.schedule[chunk.start // sweep.n_slices][::-1]:
        n_pivots = fronts.n_pivots[node]
        if n_pivots == 0:
            continue
        size = fronts.size[node]
        first = fronts.first_pivot[node]
        panel_width = fronts.panel_width[node]
        update_indices = get_pointer(fronts.update_indices, fronts.update_start[node])
        z_rows = get_pointer(front, size * r)
        z = get_pointer(z_rows, columns.start)
        for c in columns:
            for i in range(size - n_pivots):
                row = load(get_row_pointer(x, order[update_indices[i]]), c, r - c)
                store(front, (n_pivots + i) * r + c, r - c, row)
        for pivot in range((n_pivots - 1) // panel_width * panel_width, -1, -panel_width):
            w = min(panel_width, n_pivots - pivot)
            n_later = size - pivot - w
            offset = get_panel_offset(fronts, node, pivot)
            distance = max(_PREFETCH_ENTRIES, _STRIP_ROWS * n_later)
            head = get_pointer(front, pivot * r + columns.start)
            tail = get_pointer(head, w * r)
            pivots = get_pointer(order, first + pivot)
            _gather_rows(z_rows, x, pivots, w, columns, -min(_PREFETCH_ROWS, first))
            for i in range((w - 1) // _STRIP_ROWS * _STRIP_ROWS, -1, -_STRIP_ROWS):
                n_rows = min(_STRIP_ROWS, w - i)
                start = offset + w * w + i * n_later
                strip = load_entries(sweep.factor, start, n_rows * n_later, buffer)
                ahead = get_prefetch_pointer(sweep.factor, start - distance)
                shape = n_rows, count, n_later
                out = get_pointer(z, i * r)
                gemm_prefetch(ahead, shape, -1.0, strip, (n_later, 1), tail, r, out, r, True)
            inverse = load_entries(sweep.factor, offset, w * w, buffer)
            ahead = get_prefetch_pointer(sweep.factor, offset - distance)
            gemm_prefetch(ahead, (w, count, w), 1.0, inverse, (1, w), z, r, head, r, False)
            _scatter_rows(x, pivots, w, columns, get_pointer(front, pivot * r))


class Factor:
    """A factored sparse matrix. See `factor_numerically` for `is_single`."""

    def __init__(
        self,
        plan: SymbolicFactorization,
        matrix: ShiftedMatrix,
        *,
        is_symmetric: bool,
        is_single: bool = False,
    ) -> None:
        self._plan = plan
        self._factors = factor_numerically(plan, matrix, is_symmetric, is_single)
        self._max_front_size = int(plan.fronts.size.max())
        n_converted = max(_STRIP_ROWS * self._max_front_size, MAX_PANEL_WIDTH**2)
        self._conversion_buffers = allocate_workspace(n_converted if is_single else 0)

    def solve(self, block: Array, transposed: bool, out: Array | None = None) -> Array:
        """Solve with the matrix or its transpose. `out` may be `block`."""
        lower, upper = self._factors[::-1] if transposed else self._factors
        fronts = self._plan.fronts
        block_size = block.shape[1]
        layout, n_arena_rows = self._plan.solve_layout
        arena = allocate_aligned(n_arena_rows * block_size)
        buffers = (
            self._conversion_buffers,
            allocate_workspace(2 * self._max_front_size * block_size),
        )
        out = allocate_aligned(*block.shape) if out is None else out
        n_vectors = -(-block_size // LANES)
        sweeps = []
        for phase, schedule in enumerate(self._plan.phases):
            if len(schedule):
                n_slices = min(-(-get_thread_count() // len(schedule)), n_vectors) if phase else 1
                sweeps.append(_Sweep(schedule, n_slices, lower, *buffers))
        for sweep in sweeps:
            count = len(sweep.schedule) * sweep.n_slices
            arguments = sweep, fronts, block, out, arena, layout
            _substitute_forward.launch(count, *arguments, chunk_size=1)
        for sweep in reversed(sweeps):
            count = len(sweep.schedule) * sweep.n_slices
            _substitute_backward.launch(
                count, sweep._replace(factor=upper), fronts, out, chunk_size=1
            )
        return out
