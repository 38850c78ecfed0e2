"""Parallel compilation, with a manifest of small kernels."""

import importlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import psutil
import pytest
from filelock import FileLock

from fastlle.kernels import cache, manifest, pool, precompile
from fastlle.runtime import memory, threads
from fastlle.runtime.threads import limit_threads

KERNEL_NAMES = "first", "second", "third", "other", "endless"
MODULE_SOURCE = """
import time
from numba.extending import intrinsic
from fastlle.kernels.launch import Kernel

@intrinsic
def block_compilation(_):
    time.sleep(600)

@Kernel
def endless(chunk, out):
    block_compilation()
""" + "".join(
    f"\n@Kernel\ndef {name}(chunk, out):\n    out[0] = {value}\n"
    for value, name in enumerate(KERNEL_NAMES[:-1], start=1)
)


def get_signature(name):
    return f'["example_kernels:{name}", "float64:1"]'


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_cached(name):
    return manifest.create_entry(get_signature(name)).is_cached()


def get_workers(pid=None):
    children = psutil.Process(pid).children()
    return [child for child in children if child.is_running() and is_worker(child)]


def is_worker(process):
    try:
        return "fastlle.kernels.compile_worker" in process.cmdline()
    except psutil.NoSuchProcess:
        return False


def launch_kernel(name):
    out = np.zeros(1)
    getattr(importlib.import_module("example_kernels"), name).launch(1, out)
    return out[0]


@pytest.fixture
def set_workloads(tmp_path, monkeypatch):
    """A function that writes the manifest. The process also gets an empty cache and two CPUs."""
    pool.compile_worker_loops()
    (tmp_path / "example_kernels.py").write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(threads, "get_allowed_threads", lambda n_jobs=None: n_jobs or 2)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 10**10)
    monkeypatch.setattr(manifest, "MANIFEST_PATH", tmp_path / "manifest.json")

    def write_workloads(*traces):
        workloads = {trace: list(map(get_signature, trace.split())) for trace in traces}
        manifest.write_manifest(workloads, manifest.MANIFEST_PATH)

    yield write_workloads
    sys.modules.pop("example_kernels", None)
    assert get_workers() == []


def test_worker_compiles_predicted_kernels_and_then_exits(set_workloads):
    set_workloads("first second deleted_kernel third", "other")
    with limit_threads(2):
        assert launch_kernel("first") == 1
        wait_until(lambda: is_cached("second") and is_cached("third") and not get_workers())
        assert (launch_kernel("second"), launch_kernel("third")) == (2, 3)
    assert not is_cached("other")


def test_prediction_follows_requested_kernels(set_workloads):
    set_workloads("first", "second endless", "first second third")
    with limit_threads(2):
        launch_kernel("first")
        launch_kernel("second")
        wait_until(lambda: is_cached("third"))


def test_request_for_all_entries_compiles_every_workload(set_workloads):
    set_workloads("first second", "other")
    with limit_threads(2):
        precompile.request_all_entries()
        wait_until(lambda: all(map(is_cached, ["first", "second", "other"])))


def test_interrupt_of_call_stops_its_workers(set_workloads):
    set_workloads("first endless second third")
    with pytest.raises(KeyboardInterrupt), limit_threads(3):
        launch_kernel("other")
        assert get_workers() == []  # a kernel outside the manifest predicts nothing
        launch_kernel("first")
        workers = get_workers()
        raise KeyboardInterrupt
    assert len(workers) == 2
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize("restriction", ["one thread", "memory", "embedded", "no processes"])
def test_restricted_host_compiles_without_workers(restriction, set_workloads, monkeypatch):
    set_workloads("first endless")
    match restriction:
        case "memory":
            monkeypatch.setattr(memory, "get_memory_limit", lambda: 10**9)
        case "embedded":
            monkeypatch.setattr(sys, "frozen", True, raising=False)
        case "no processes":
            monkeypatch.setattr(sys, "executable", "/nonexistent/python")
    with limit_threads(1 if restriction == "one thread" else 2):
        assert launch_kernel("first") == 1
        assert get_workers() == []


def test_process_compiles_later_kernels_while_another_holds_lock(set_workloads):
    """This is how MPI ranks, and jobs on one cache, divide the work."""

    def launch_on_one_thread():
        with limit_threads(1):
            return launch_kernel("first")

    set_workloads("first second third")
    lock_path = manifest.create_entry(get_signature("first"))._get_path(".lock")
    with ThreadPoolExecutor(1) as executor, FileLock(lock_path):
        result = executor.submit(launch_on_one_thread)
        wait_until(lambda: is_cached("second") and is_cached("third"))
        assert not is_cached("first")
    assert result.result() == 1


def test_terminal_shows_compilation_bar(set_workloads, capsys, monkeypatch):
    set_workloads("first second")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with limit_threads(1):
        launch_kernel("first")
        launch_kernel("second")
    assert "compiling     50%|" in capsys.readouterr().err


def test_worker_of_killed_script_without_main_guard_exits(set_workloads, tmp_path):
    set_workloads("first endless")
    (tmp_path / "script.py").write_text("""
import pathlib, time, numpy as np, example_kernels
from fastlle.kernels import manifest, precompile
from fastlle.runtime.threads import limit_threads
with open("runs.txt", "a") as file:
    file.write("run ")
manifest.MANIFEST_PATH = pathlib.Path("manifest.json")
precompile._get_max_workers = lambda: 1
with limit_threads():
    precompile.request_all_entries()
    time.sleep(600)
""")
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path) as script:
        try:
            wait_until(lambda: any(tmp_path.glob("fastlle-*/*endless*.py")))
            (worker,) = get_workers(script.pid)
        finally:
            script.kill()
    wait_until(lambda: not is_worker(worker))
    assert (tmp_path / "runs.txt").read_text() == "run "
