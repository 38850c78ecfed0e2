"""Launching kernels: arguments, failures and interrupts."""

import signal
from typing import NamedTuple

import numpy as np
import pytest

import fastlle
from fastlle.kernels import launch
from fastlle.kernels.launch import Kernel, allocate_workspace
from fastlle.runtime import progress
from fastlle.runtime.threads import limit_threads


class Affine(NamedTuple):
    scale: float
    offsets: tuple[int, bool]


@Kernel
def _apply_affine(chunk, affine, values):
    for i in range(chunk.start, chunk.stop):
        if values[i] < 0:
            raise ZeroDivisionError
        values[i] = affine.scale * values[i] + affine.offsets[0] * affine.offsets[1]


@pytest.mark.parametrize("n_threads", [1, 2])
def test_linked_kernels_run_once_on_each_item_in_order(n_threads, rng):
    values = rng.random(1000)
    expected = values.copy()
    expected[3:997] = (expected[3:997] * 2 + 5) * 0.25
    kernels = [
        _apply_affine.bind_arguments(Affine(2.0, (5, True)), values),
        _apply_affine.bind_arguments(Affine(0.25, (5, False)), values),
    ]
    launch.launch_kernels(kernels, range(3, 997, 7), n_threads)
    np.testing.assert_allclose(values, expected, rtol=1e-15)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("n_threads", [1, 2])
def test_exception_in_kernel_raises(n_threads):
    values = np.ones(50)
    values[37] = -1
    with limit_threads(n_threads), pytest.raises(RuntimeError, match="_apply_affine failed"):
        _apply_affine.launch(50, Affine(1.0, (0, True)), values, chunk_size=1)


def test_noncontiguous_array_is_rejected():
    with pytest.raises(TypeError, match="C-contiguous"):
        _apply_affine.launch(2, Affine(1.0, (0, True)), np.ones(4)[::2])


@pytest.mark.parametrize("size", [0, 1, 64, 65])
def test_workspace_rows_are_aligned_and_separated(size):
    with limit_threads(2):
        workspace = allocate_workspace(size, np.uint8)
    assert workspace.ctypes.data % 64 == workspace.strides[0] % 64 == 0
    assert workspace.shape[1] >= size + 128


def test_sigint_stops_search_before_it_completes(monkeypatch, rng):
    """The signal is raised from inside the search, after its first batch of work."""
    fractions = []

    def interrupt_search(fraction):
        fractions.append(fraction)
        signal.raise_signal(signal.SIGINT)

    X = rng.random((20_000, 100), np.float32)
    monkeypatch.setattr(progress, "report_progress", interrupt_search)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as interrupt:
            fastlle.neighbor_graph(X, neighbors_algorithm="brute", n_jobs=2)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert any(entry.path.parent.name == "neighbors" for entry in interrupt.traceback)
    assert len(fractions) == 1
    assert fractions[0] < 0.5
