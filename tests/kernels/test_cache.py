"""The on-disk cache, with a kernel so small that compiling it is quick."""

import errno
import fcntl
import importlib.util
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from fastlle.kernels import cache, pool
from helpers.shapes import run_python

MODULE_SOURCE = """
import numpy as np
from fastlle.kernels.launch import Kernel, jitable

CONSTANT = 100

@jitable
def compute_value():
    return CONSTANT + 11

@Kernel
def write_value(chunk, out):
    out[0] = compute_value()

def run_kernel():
    out = np.zeros(1, np.int64)
    write_value.launch(1, out)
    return out[0]
"""
PRINT_VALUE = "import example; print(example.run_kernel())"


@pytest.fixture
def module_path(tmp_path):
    path = tmp_path / "example.py"
    path.write_text(MODULE_SOURCE)
    return path


@pytest.fixture
def import_example(module_path, tmp_path, monkeypatch):
    """A function that imports the module afresh, as a new process would, on a private cache."""
    pool.compile_worker_loops()
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")  # NUMBA_CACHE_DIR would move the code

    def import_module():
        module = importlib.util.module_from_spec(
            importlib.util.spec_from_file_location("example", module_path)
        )
        exec(module_path.read_text(), vars(module))
        return module

    return import_module


def run_and_detect_compilation(module):
    with numba.core.event.install_recorder("numba:compile") as recorder:
        value = module.run_kernel()
    return value, bool(recorder.buffer)


@pytest.mark.parametrize(("old", "new", "expected"), [("100", "200", 211), ("+ 11", "- 11", 89)])
def test_edit_to_constant_or_helper_recompiles(old, new, expected, import_example, module_path):
    assert run_and_detect_compilation(import_example()) == (111, True)
    module_path.write_text(MODULE_SOURCE.replace("return out[0]", "return int(out[0])"))
    assert run_and_detect_compilation(import_example()) == (111, False)
    module_path.write_text(MODULE_SOURCE.replace(old, new))
    assert run_and_detect_compilation(import_example()) == (expected, True)


def test_upgrade_under_running_process_caches_no_stale_code(import_example, module_path):
    old_module = import_example()
    module_path.write_text(MODULE_SOURCE.replace("100", "200"))
    assert old_module.run_kernel() == 111
    assert import_example().run_kernel() == 211


@pytest.mark.parametrize("n_bytes_left", [0, 100])
def test_truncated_code_is_recompiled_and_cached(n_bytes_left, import_example, tmp_path):
    import_example().run_kernel()
    (path,) = tmp_path.rglob("*.nbc")
    os.truncate(path, n_bytes_left)
    assert run_and_detect_compilation(import_example()) == (111, True)
    import_example().run_kernel()
    assert run_and_detect_compilation(import_example()) == (111, False)


def test_file_system_without_locks(import_example, monkeypatch):
    def refuse_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse_lock)
    assert run_and_detect_compilation(import_example()) == (111, True)
    assert run_and_detect_compilation(import_example()) == (111, False)


def test_only_unused_entries_are_removed(import_example, module_path, tmp_path):
    import_example().run_kernel()
    used_files = set(filter(os.path.isfile, tmp_path.rglob("*")))
    module_path.write_text(MODULE_SOURCE.replace("100", "200"))
    import_example().run_kernel()
    old_target = tmp_path / "fastlle-0123456789ab-0123456789ab"
    old_target.mkdir()
    last_use = time.time() - 31 * 24 * 3600
    for path in tmp_path.rglob("*"):
        os.utime(path, (last_use, last_use))
    module_path.write_text(MODULE_SOURCE)
    import_example().run_kernel()
    cache.remove_unused_entries.cache_clear()  # it runs once in a process
    cache.remove_unused_entries(tmp_path)
    assert set(filter(os.path.isfile, tmp_path.rglob("*"))) == used_files
    assert not old_target.exists()


def test_concurrent_processes_compile_each_entry_once(module_path, tmp_path):
    code = f"""
import numba.core.event
with numba.core.event.install_recorder("numba:compile") as recorder:
    {PRINT_VALUE}
print(any("compute_value" in str(event.data["dispatcher"]) for _, event in recorder.buffer))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with ThreadPoolExecutor(4) as executor:
        runs = [executor.submit(run_python, code, cwd=tmp_path, env=environment) for _ in range(4)]
    assert sorted(run.result().stdout for run in runs) == 3 * ["111\nFalse\n"] + ["111\nTrue\n"]
    assert any("compiling" in run.result().stderr for run in runs)
    assert not run_python(PRINT_VALUE, cwd=tmp_path, env=environment).stderr


def test_temporary_directory_is_used_without_writable_home(module_path, tmp_path):
    unwritable = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    environment = os.environ | unwritable | {"TMPDIR": str(tmp_path)}
    assert run_python(PRINT_VALUE, cwd=tmp_path, env=environment).stdout == "111\n"
    assert list(tmp_path.glob(f"fastlle-{os.getuid()}/**/*.nbc"))


def test_fork_during_compilation_does_not_deadlock(module_path, tmp_path):
    code = """
import faulthandler, os, threading, time, numba.core.event, example
faulthandler.dump_traceback_later(120, exit=True)
compiling = threading.Event()
class DelayCompilation(numba.core.event.Listener):
    def on_start(self, event):
        if not compiling.is_set():
            compiling.set()
            time.sleep(0.5)
    def on_end(self, event):
        pass
numba.core.event.register("numba:compile", DelayCompilation())
thread = threading.Thread(target=example.run_kernel)
thread.start()
compiling.wait()
if os.fork() == 0:
    print(example.run_kernel(), flush=True)
    os._exit(0)
os.wait()
thread.join()
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, cwd=tmp_path, env=environment).stdout == "111\n"
