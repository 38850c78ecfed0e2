"""Parallel compilation of the kernels that a call is about to need.

Numba compiles on one core of a process. So on a cache miss, the manifest predicts the kernels that
follow, and worker processes compile those into the cache. The entries' file locks are the only
coordination: every process skips an entry that another is compiling, and takes the next. Separate
jobs and MPI ranks on one cache divide the work in the same way.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from fastlle.kernels import manifest
from fastlle.kernels.cache import CacheEntry, announce_compilation, get_cache_directory
from fastlle.runtime import memory, progress
from fastlle.runtime.threads import get_call_scope, get_thread_count

_WORKER_BYTES = 300e6  # the peak memory of a worker
_MAX_WORKERS = 8  # with more, a fit waits only for its slowest kernel


class _WorkerProcess:
    """A new interpreter that runs `compile_worker`.

    Unlike `multiprocessing`, this neither forks the host nor imports its main module.
    """

    def __init__(self) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fastlle.kernels.compile_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # an error recurs in the process that needs the kernel
            env=environment | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            bufsize=0,
        )
        self.workload_name: str | None = None

    def is_running(self) -> bool:
        return self._process.poll() is None

    def assign_signatures(self, workload_name: str, signatures: list[str]) -> None:
        """Replace the worker's queue, unless that is already for this workload."""
        if workload_name != self.workload_name and self._process.stdin:
            self.workload_name = workload_name
            with suppress(OSError):  # the worker has just exited
                self._process.stdin.write(f"{json.dumps(signatures)}\n".encode())

    def stop(self) -> None:
        """Kill the worker. Cache files appear atomically, and its locks end with it."""
        with self._process:
            self._process.kill()


def _get_max_workers() -> int:
    # In a frozen or embedding application, sys.executable would start that application.
    is_interpreter = Path(sys.executable or "").name.lower().startswith("python")
    if getattr(sys, "frozen", False) or not is_interpreter:
        return 0
    affordable = int(memory.get_reserved_memory() // _WORKER_BYTES)
    return min(get_thread_count() - 1, affordable, _MAX_WORKERS)


class _Scheduler:
    """The prediction, the workers and the progress bar of one call."""

    def __init__(self, scope: ExitStack) -> None:
        self.scope = scope
        self.compiles_all_workloads = False
        self._requested: set[str] = set()
        self._entries: dict[str, CacheEntry | None] = {}  # None for a stale signature
        self._workers: list[_WorkerProcess] = []
        self._bar: Any = None
        self._max_pending = 0

    def _predict_signatures(self, signature: str) -> tuple[str, list[str]]:
        """The workload that best matches the requests so far, and its signatures after this one."""
        workloads = manifest.read_manifest(manifest.MANIFEST_PATH)
        if self.compiles_all_workloads:
            return "all", list(dict.fromkeys(chain(*workloads.values())))
        matches = [name for name, trace in workloads.items() if signature in trace]
        if not matches:
            return "", []
        name = max(matches, key=lambda name: len(self._requested.intersection(workloads[name])))
        return name, workloads[name][workloads[name].index(signature) + 1 :]

    def _select_pending(self, signatures: list[str]) -> dict[str, CacheEntry]:
        for signature in set(signatures) - self._entries.keys():
            self._entries[signature] = None
            with suppress(Exception):  # the kernel or an argument's class has changed
                self._entries[signature] = manifest.create_entry(signature)
        return {
            signature: entry
            for signature in signatures
            if (entry := self._entries[signature]) and not entry.is_cached()
        }

    def _update_workers(self, workload_name: str, pending: list[str]) -> None:
        for worker in [worker for worker in self._workers if not worker.is_running()]:
            worker.stop()
            self._workers.remove(worker)
        with suppress(OSError):  # the host may forbid new processes
            while len(self._workers) < min(len(pending), _get_max_workers()):
                self._workers.append(_WorkerProcess())
        for worker in self._workers:
            worker.assign_signatures(workload_name, pending)

    def _update_bar(self, n_pending: int) -> None:
        if self._bar is None and n_pending and progress.is_interactive():
            announce_compilation()  # first, or it would break the bar's line
            self._bar = progress.create_progress_bar("compiling", leave=False)
        if self._bar is None:
            return
        self._max_pending = max(self._max_pending, n_pending + 1)
        self._bar.n = 1 - n_pending / self._max_pending
        self._bar.refresh()
        if not n_pending:
            self._bar.close()
            self._bar = None

    def start_workers(self, signature: str) -> dict[str, CacheEntry]:
        """Have workers compile what is predicted to follow `signature`; return those entries."""
        workload_name, predicted = self._predict_signatures(signature)
        pending = self._select_pending([other for other in predicted if other != signature])
        if workload_name:
            self._update_workers(workload_name, list(pending))
            self._update_bar(len(pending))
        return pending

    def handle_request(self, entry: CacheEntry, signature: str) -> None:
        self._requested.add(signature)
        if entry.is_cached() and self._bar is None:
            return
        pending = self.start_workers(signature)
        # Until another process has finished `entry`, compile those that follow it.
        with suppress(Exception):  # `load_function` recovers from the error, or reports it
            for other in pending.values():
                if entry.try_compile():
                    return
                other.try_compile()

    def close(self) -> None:
        global _scheduler
        _scheduler = None
        for worker in self._workers:
            worker.stop()
        self._update_bar(0)


_scheduler: _Scheduler | None = None
_scheduler_lock = threading.Lock()


def _get_scheduler() -> _Scheduler | None:
    """The current call's scheduler. Of concurrent calls, only one has a scheduler and workers."""
    global _scheduler
    scope = get_call_scope()
    if scope is None or get_cache_directory() is None:
        return None
    if _scheduler_lock.acquire(blocking=False):
        scope.callback(_scheduler_lock.release)
        _scheduler = _Scheduler(scope)
        scope.callback(_scheduler.close)
    scheduler = _scheduler
    return scheduler if scheduler and scheduler.scope is scope else None


def request_entry(
    entry: CacheEntry, kernel: Callable[..., None], arguments: tuple[Any, ...]
) -> None:
    """Report that the current call is about to load `entry`, which may start compilation."""
    if scheduler := _get_scheduler():
        scheduler.handle_request(entry, manifest.encode_signature(kernel, arguments))


def request_all_entries() -> None:
    """Have workers compile the whole manifest, for as long as the current call lasts."""
    if scheduler := _get_scheduler():
        scheduler.compiles_all_workloads = True
        scheduler.start_workers("")
