"""The thread count of a call, and the BLAS thread limit while it runs."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from queue import SimpleQueue
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  (loads the BLAS library that the controller must find)
from threadpoolctl import ThreadpoolController

_N_CPUS = os.process_cpu_count() or 1  # read at import, as Numba does for its thread pool
_MAX_SERIAL_BLAS_SIZE = 500  # up to this matrix size, changing the limit costs more than it saves

_thread_count: ContextVar[int] = ContextVar("thread_count", default=0)
_call_scope: ContextVar[ExitStack | None] = ContextVar("call_scope", default=None)
_count_usable_cores = cache(joblib.cpu_count)  # respects CPU affinity and container quotas


def _read_thread_limits(*variables: str) -> list[int]:
    """The positive limits in these environment variables.

    OMP_NUM_THREADS may be a list such as "4,2", whose first item is for the outermost level.
    """
    values = [os.environ.get(name, "").partition(",")[0].strip() for name in variables]
    return [int(value) for value in values if value.isdecimal() and int(value) > 0]


def get_allowed_threads(n_jobs: int | None = None) -> int:
    """The thread count for `n_jobs`. None and -1 mean all that this process may use."""
    hard_limit = min(_read_thread_limits("NUMBA_NUM_THREADS"), default=_N_CPUS)
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, hard_limit)
    default_limits = _read_thread_limits("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS")
    n_threads = min(hard_limit, _count_usable_cores(), *default_limits)
    return max(1, n_threads + 1 + (n_jobs or -1))


def get_thread_count() -> int:
    """The thread count of the innermost `limit_threads` block, or else the default."""
    return _thread_count.get() or get_allowed_threads()


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


class WorkerThread:
    """A daemon thread with a task queue. Unlike an executor, it outlives the main thread."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._process_tasks, name="fastlle", daemon=True).start()

    def _process_tasks(self) -> None:
        while True:
            self._run_task(*self._tasks.get())

    @staticmethod
    def _run_task(
        future: Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future = Future[Any]()
        self._tasks.put((future, function, arguments))
        return future


class _BlasLimiter:
    """Limits BLAS to the minimum that any running call requests, then restores the host's limit.

    OpenBLAS has one limit for the process, which only the thread that set it can restore. Calls
    overlap in any order, so a dedicated thread does both.
    """

    def __init__(self) -> None:
        self._requests: dict[int, tuple[int, ...]] = {}  # by calling thread; innermost last
        self._limit_context = ExitStack()
        self._current_limit = 0  # 0 while the host's limit applies
        self._get_thread = cache(WorkerThread)
        self._lock = threading.Lock()  # makes an update and the check of its effect atomic

    def _update_requests(self, thread_id: int, requests: tuple[int, ...]) -> None:
        self._requests[thread_id] = requests
        self._requests = {key: stack for key, stack in self._requests.items() if stack}
        limit = min((stack[-1] for stack in self._requests.values()), default=0)
        if limit != self._current_limit:
            self._limit_context.close()
            self._current_limit = limit
            if limit:
                self._limit_context.enter_context(_get_blas_controller().limit(limits=limit))

    def reset_after_fork(self) -> None:
        self._limit_context.close()
        self.__init__()  # type: ignore[misc]

    def _submit_requests(self, requests: tuple[int, ...]) -> None:
        self._get_thread().submit(self._update_requests, threading.get_ident(), requests).result()

    @contextmanager
    def request_limit(self, n_threads: int) -> Iterator[None]:
        outer_requests = self._requests.get(threading.get_ident(), ())
        controller = _get_blas_controller()
        local_limit = ExitStack()
        try:
            with self._lock:
                self._submit_requests((*outer_requests, n_threads))
                # That has no effect on MKL, whose limit is per thread, or if the host set a limit.
                counts = {library["num_threads"] for library in controller.info()}
                if n_threads == self._current_limit and counts != {n_threads}:
                    local_limit.enter_context(controller.limit(limits=n_threads))
            yield
        finally:
            with self._lock:
                local_limit.close()
                self._submit_requests(outer_requests)


_blas_limiter = _BlasLimiter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limiter.reset_after_fork)


@contextmanager
def limit_threads(n_jobs: int | None = None) -> Iterator[None]:
    """Run the block on `n_jobs` threads. In a nested block, None inherits the outer count.

    BLAS is limited to one thread, because kernels call it from each of theirs.
    """
    with ExitStack() as scope:
        if _call_scope.get() is None:
            scope.enter_context(_blas_limiter.request_limit(1))
            scope.enter_context(_call_scope.set(scope))
        n_threads = get_thread_count() if n_jobs is None else get_allowed_threads(n_jobs)
        with _thread_count.set(n_threads):
            yield


def get_call_scope() -> ExitStack | None:
    """A stack that is closed at the end of the outermost `limit_threads` block, if there is one."""
    return _call_scope.get()


def enable_blas_threads(matrix_size: int) -> AbstractContextManager[Any]:
    """Let BLAS use the current thread count for a large dense operation outside kernels."""
    if matrix_size <= _MAX_SERIAL_BLAS_SIZE:
        return nullcontext()
    # BLAS threads spin-wait, which is very slow when there are more of them than CPUs.
    return _blas_limiter.request_limit(min(get_thread_count(), _N_CPUS))
