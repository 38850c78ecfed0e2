"""Timing a workload in a process of its own, and printing tables."""

import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TIMEOUT = "timeout"
_MAX_SECONDS_TO_REPEAT = 60  # a longer run averages out the machine's noise by itself
_MAX_FAILURE_LENGTH = 70  # fits a table cell


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float = np.nan
    result: Any = None
    failure: str = ""

    def format_cost(self):
        if self.failure == TIMEOUT:
            return f"over {self.seconds:.3g} s"
        return self.failure or f"{self.seconds:.3g} s, {self.gigabytes:.2f} GB"

    def format_ratio(self, seconds):
        """This time as a multiple of `seconds`; a lower bound after a timeout."""
        if self.failure not in ("", TIMEOUT):
            return "-"
        return f"{'over ' if self.failure else ''}{self.seconds / seconds:.3g}×"


def time_call(function, *arguments):
    """Return the seconds that the call takes, and its result."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start_time, result


def measure_best_time(workload, budget_seconds=3.0, max_runs=20):
    """Return the minimum time of as many runs as fit in `budget_seconds`."""
    times = [time_call(workload)[0]]
    while len(times) < max_runs and sum(times) + min(times) < budget_seconds:
        times.append(time_call(workload)[0])
    return min(times)


def measure_read_bandwidth():
    """Return the bytes per second that one core reads from memory."""
    array = np.ones(50_000_000)  # larger than any cache
    return array.nbytes / measure_best_time(lambda: array[::8].sum(), 1)  # one read per cache line


def get_peak_gigabytes():
    """fastlle's own function is not used, since this also runs under older checkouts."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def _get_process_context():
    # These select an old BLAS kernel on some machines, which would slow the peers.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    return multiprocessing.get_context("spawn")


def create_worker():
    """An executor with one new process, so that libraries share no thread pools."""
    return ProcessPoolExecutor(1, _get_process_context(), warnings.simplefilter, ("ignore",))


def _run_child(connection, prepare, arguments):
    warnings.simplefilter("ignore")
    try:
        workload = prepare(*arguments)
        connection.send(None)  # starts the timeout
        seconds, result = time_call(workload)
        connection.send(Measurement(seconds, get_peak_gigabytes(), result))
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"[:_MAX_FAILURE_LENGTH]
        connection.send(Measurement(np.nan, failure=failure))


def _measure_once(prepare, arguments, timeout):
    context = _get_process_context()
    parent_end, child_end = context.Pipe()
    process = context.Process(target=_run_child, args=(child_end, prepare, arguments))
    process.start()
    child_end.close()
    try:
        if failed_preparation := parent_end.recv():
            return failed_preparation
        if not parent_end.poll(timeout):
            return Measurement(timeout, failure=TIMEOUT)
        return parent_end.recv()
    except EOFError:
        return Measurement(np.nan, failure="crashed")
    finally:
        process.kill()
        process.join()


def get_median(measurements):
    """The measurement of median time, or the first failure."""
    failures = [each for each in measurements if each.failure]
    by_time = sorted(measurements, key=lambda each: each.seconds)
    return failures[0] if failures else by_time[len(by_time) // 2]


def measure_in_new_process(prepare, *arguments, timeout=900, n_processes=3):
    """Time the first call of the workload that `prepare(*arguments)` returns.

    A short workload gets the median of `n_processes`. `timeout` is in seconds.
    """
    measurements = [_measure_once(prepare, arguments, timeout)]
    if not measurements[0].failure and measurements[0].seconds < _MAX_SECONDS_TO_REPEAT:
        measurements += [_measure_once(prepare, arguments, timeout) for _ in range(n_processes - 1)]
    return get_median(measurements)


def print_row(*cells, header=False):
    """Print a row of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join("-" if text == "nan" else text for text in texts), "|", flush=True)
    if header:
        print("|" + " --- |" * len(cells))
