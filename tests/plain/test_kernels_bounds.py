"""The bounds checks that the other tests in this directory rely on (NUMBA_DISABLE_JIT=1)."""

import pytest

from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.kernels.simd import get_row_pointer


@Kernel
def _write_workspace(chunk, workspace, index):
    get_row_pointer(workspace, chunk.worker)[index] = 0


def test_write_past_workspace_raises():
    _write_workspace.launch(1, allocate_workspace(5), 4)
    with pytest.raises(IndexError):
        _write_workspace.launch(1, allocate_workspace(5), 5)
