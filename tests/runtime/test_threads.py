"""Thread counts, and the host's settings around a call."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import joblib
import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import fastlle
from fastlle.gallery import swiss_roll
from fastlle.runtime import threads
from fastlle.runtime.threads import enable_blas_threads, get_allowed_threads, limit_threads


def get_blas_thread_counts():
    return [
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    ]


def get_host_settings():
    random_state = np.random.get_state()[1].tobytes()
    return get_blas_thread_counts(), numba.get_num_threads(), numba.config.CACHE_DIR, random_state


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("SLURM_CPUS_PER_TASK", "3", 3),
        ("NUMBA_NUM_THREADS", "5", 5),
        ("OMP_NUM_THREADS", "4", 4),
        ("OMP_NUM_THREADS", "4,2", 4),
        ("OMP_NUM_THREADS", " 2 , 8", 2),
        ("OMP_NUM_THREADS", "64", 16),
        ("OMP_NUM_THREADS", "0", 16),
        ("OMP_NUM_THREADS", "", 16),
        ("OMP_NUM_THREADS", "all", 16),
    ],
)
def test_environment_limits_default_thread_count(variable, value, expected, monkeypatch):
    monkeypatch.setattr(threads, "_N_CPUS", 16)
    monkeypatch.setattr(threads, "_count_usable_cores", lambda: 16)
    for name in "SLURM_CPUS_PER_TASK", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, value)
    assert get_allowed_threads() == get_allowed_threads(-1) == expected
    assert get_allowed_threads(-2) == expected - 1


def test_joblib_workers_share_cores():
    counts = joblib.Parallel(2)(joblib.delayed(get_allowed_threads)() for _ in range(2))
    assert sum(counts) <= max(2, joblib.cpu_count())


def test_concurrent_fits_restore_host_settings():
    def fit(n_jobs):
        return fastlle.locally_linear_embedding(X, n_jobs=n_jobs, eigen_solver="dense")

    X = swiss_roll(600)[0]
    expected = get_host_settings()
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(fit, [1, 2, None, 1]))
    assert get_host_settings() == expected


def test_racing_calls_restore_blas_limit():
    def change_limits(n_jobs):
        for _ in range(20):
            with limit_threads(n_jobs), enable_blas_threads(10**4):
                pass

    expected = get_blas_thread_counts()
    for _ in range(30):
        with ThreadPoolExecutor(3) as executor:
            list(executor.map(change_limits, [1, 2, 2]))
        assert get_blas_thread_counts() == expected


def test_overlapping_calls_limit_blas_and_then_restore_it():
    expected = get_blas_thread_counts()
    calls = [(ThreadPoolExecutor(1), ExitStack()) for _ in range(2)]
    for executor, stack in calls:
        executor.submit(stack.enter_context, limit_threads()).result()
    for executor, stack in calls:
        assert set(executor.submit(get_blas_thread_counts).result()) == {1}
        executor.submit(stack.close).result()
        executor.shutdown()
    assert get_blas_thread_counts() == expected
