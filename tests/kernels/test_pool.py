"""Kernels inside other programs: forks, threads and worker processes."""

import os

import pytest

from helpers.shapes import run_python

DEFINE_FIT = """
import numpy as np, fastlle
from fastlle.gallery import swiss_roll
X = swiss_roll(5000)[0]
def fit(_=None):
    return fastlle.locally_linear_embedding(X)[0]
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_forks_and_threads_after_fit(layer):
    code = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
expected = fit()
multiprocessing.set_start_method("fork")
for pool in (multiprocessing.Pool(2), ThreadPoolExecutor(4)):
    with pool:
        assert all((Y == expected).all() for Y in pool.map(fit, range(6)))
"""
    run_python(DEFINE_FIT + code, env=os.environ | {"NUMBA_THREADING_LAYER": layer})


def test_fit_with_progress_bars_leaves_multiprocessing_untouched():
    code = """
import multiprocessing, psutil, sys
sys.stderr.isatty = lambda: True
fastlle.LocallyLinearEmbedding(verbose=True).fit(X)
print(multiprocessing.get_start_method(allow_none=True), psutil.Process().children())
"""
    result = run_python(DEFINE_FIT + code)
    assert "100%|" in result.stderr
    assert result.stdout == "None []\n"


def test_fork_during_fit_in_another_thread():
    code = """
import multiprocessing, threading
expected = fit()
stop = threading.Event()
def fit_until_stopped():
    while not stop.is_set():
        fit()
thread = threading.Thread(target=fit_until_stopped, daemon=True)
thread.start()
for _ in range(15):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(fit).get(60) == expected).all()
stop.set()
thread.join()
"""
    run_python(DEFINE_FIT + code)


@pytest.mark.parametrize(
    ("start_method", "preloaded", "expected"),
    [("forkserver", False, True), ("forkserver", True, False), ("fork", True, False)],
)
def test_worker_uses_prange_unless_it_inherited_threads(
    start_method, preloaded, expected, tmp_path
):
    """The worker has Numba's threads before it imports fastlle: its own, or its parent's."""
    (tmp_path / "starts_threads.py").write_text("import numba; numba.get_num_threads()")
    (tmp_path / "task.py").write_text("""
def check_prange():
    import starts_threads, numpy as np
    from fastlle.kernels import elementwise, pool
    assert elementwise.copy_array(np.zeros(10**5), np.ones(10**5)).all()
    return pool.is_prange_usable()
""")
    code = f"""
import multiprocessing, task
context = multiprocessing.get_context({start_method!r})
if {preloaded}:
    context.set_forkserver_preload(["starts_threads"])
    if {start_method == "fork"}:
        import starts_threads
with context.Pool(1) as pool:
    print(pool.apply_async(task.check_prange).get(120))
"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "omp"}
    assert run_python(code, cwd=tmp_path, env=environment).stdout == f"{expected}\n"


def test_interrupt_keeps_arguments_alive_for_python_threads():
    code = """
import gc, threading, weakref, numpy as np
from fastlle.kernels import pool
from fastlle.kernels.elementwise import copy_array
from fastlle.runtime.threads import limit_threads

started = threading.Event()
resume = threading.Event()
def interrupt_main_thread(descriptor, worker):
    if worker == 0:
        assert started.wait(60)
        raise KeyboardInterrupt
    started.set()
    resume.wait(60)
pool._get_worker_loop = lambda parallel: interrupt_main_thread

out = np.zeros(10**5)
reference = weakref.ref(out)
try:
    with limit_threads(2):
        copy_array(out, np.ones(10**5))
except KeyboardInterrupt:
    del out
gc.collect()
print(started.is_set(), reference() is not None)
resume.set()
pool._get_worker_thread(1).submit(gc.collect).result()
print(reference() is None)
"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "2"}
    assert run_python(code, env=environment).stdout == "True True\nTrue\n"


def test_host_can_use_prange_from_another_thread_after_fit():
    code = """
fit()
import numba, sys
from concurrent.futures import ThreadPoolExecutor
@numba.njit(parallel=True)
def sum_range(n):
    total = 0
    for i in numba.prange(n):
        total += i
    return total
print(ThreadPoolExecutor().submit(sum_range, 100).result(), sum_range(100))
"""
    run_python(DEFINE_FIT + "fit()")  # the fit below must load every kernel from the cache
    assert run_python(DEFINE_FIT + code).stdout == "4950 4950\n"


def test_more_threads_than_cores_give_same_embedding():
    code = """
import numpy as np, fastlle
from fastlle.gallery import curved_box, swiss_roll
for X in swiss_roll(30_000, 0.2)[0], curved_box(12_000, 8, 40)[0]:
    for method, kind in ("standard", "auto"), ("standard", "lowest"), ("ltsa", "lowest"):
        options = {"method": method, "coordinates": kind}
        fits = (fastlle.locally_linear_embedding(X, n_jobs=n, **options) for n in (1, 13))
        np.testing.assert_allclose(*(Y for Y, _ in fits), atol=1e-8)
"""
    run_python(code, env=os.environ | {"NUMBA_NUM_THREADS": "13"})
