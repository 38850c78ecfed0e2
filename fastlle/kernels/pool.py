"""The threads that run a launch descriptor: Numba's under `prange`, or else Python's."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import psutil

from fastlle.kernels.entry_points import compile_worker_loop
from fastlle.runtime.threads import WorkerThread, get_thread_count

# GNU OpenMP's idle threads spin for milliseconds by default. Where processes share cores, each
# launch would then cost a scheduler time slice.
_OPENMP_SPIN_COUNT = "10000"

_get_worker_loop = cache(compile_worker_loop)


@cache
def _get_worker_thread(worker: int) -> WorkerThread:
    return WorkerThread()


def _get_threading_layer() -> str | None:
    with suppress(ValueError):  # Numba has not started its threads
        return numba.threading_layer()
    return None


def _detect_inherited_threads() -> bool:
    """Whether Numba's threads were started before a fork that preceded this module's import."""
    if not (psutil.LINUX and multiprocessing.parent_process() and _get_threading_layer()):
        return False
    start_method = multiprocessing.get_start_method(allow_none=True)
    if start_method != "forkserver":
        return start_method == "fork"
    # The parent is the fork server, which has started threads only if a preloaded module did.
    with suppress(psutil.Error):
        return any(
            "omppool" in region.path for region in psutil.Process(os.getppid()).memory_maps()
        )
    return True


class _ProcessState:
    launch_lock = threading.Lock()  # one parallel launch at a time, since each uses every core
    # GNU OpenMP terminates a forked child that uses the threads of its parent.
    has_inherited_threads = _detect_inherited_threads()

    @classmethod
    def reset_after_fork(cls) -> None:
        cls.launch_lock = threading.Lock()
        cls.has_inherited_threads = _get_threading_layer() is not None
        _get_worker_thread.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ProcessState.reset_after_fork)


def is_prange_usable() -> bool:
    return not _ProcessState.has_inherited_threads


@cache
def _start_numba_threads() -> bool:
    """Return False for the "workqueue" layer, which aborts if the host uses it concurrently."""
    is_configured = "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ
    if not is_configured:
        os.environ["GOMP_SPINCOUNT"] = _OPENMP_SPIN_COUNT  # read once, when OpenMP loads
    start_method = multiprocessing.get_start_method(allow_none=True)
    # Starting threads fixes multiprocessing's start method. Under the default one, Numba also
    # creates a semaphore, whose resource tracker process would live as long as the host.
    multiprocessing.set_start_method(start_method or "spawn", force=True)
    numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    if not is_configured:
        os.environ.pop("GOMP_SPINCOUNT", None)
    return _get_threading_layer() != "workqueue"


def run_with_prange(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that uses `prange`, with Numba limited to the current thread count."""
    with _ProcessState.launch_lock:
        _start_numba_threads()
        n_threads = min(get_thread_count(), numba.config.NUMBA_NUM_THREADS)
        host_n_threads = numba.get_num_threads()
        if n_threads == host_n_threads:
            return function(*arguments)
        numba.set_num_threads(n_threads)
        try:
            return function(*arguments)
        finally:
            numba.set_num_threads(host_n_threads)


def compile_worker_loops() -> None:
    """Compile the serial and the parallel loop, whatever the current thread count is."""
    _get_worker_loop(False)
    run_with_prange(_get_worker_loop, True)


def dispatch_to_threads(descriptor: int, n_threads: int, owner: object) -> None:
    """Run the descriptor at this address. `owner` keeps it and the kernels' arguments alive."""
    if n_threads > 1 and is_prange_usable() and _start_numba_threads():
        run_with_prange(_get_worker_loop(True), descriptor, n_threads)
        return
    run_serial_loop = _get_worker_loop(False)

    def run_worker(worker: int, owner: object) -> None:
        # A worker holds `owner`, because a KeyboardInterrupt can unwind the caller first.
        run_serial_loop(descriptor, worker)

    futures = [
        _get_worker_thread(worker).submit(run_worker, worker, owner)
        for worker in range(1, n_threads)
    ]
    run_serial_loop(descriptor, 0)
    if futures:
        wait([future for future in futures if not future.cancel()])
