"""A simulation: an upper bound on the speedup from many threads, from a run on one.

Each launch is split into the chunks that threads would claim. These are timed one at a time and
assigned to simulated threads; time outside kernels stays serial. A second bound also charges each
launch for moving its arrays through memory, up to what one core could move in the measured time.
"""

import heapq
import os
import time
from collections import defaultdict
from unittest.mock import patch

import numpy as np

from bench.data import create_parser, load_dataset, parse_case, select_available
from bench.libraries import create_estimator
from bench.measure import measure_read_bandwidth, print_row, time_call

_LAUNCH_SECONDS = 5e-6  # to wake the threads and wait for them
_CACHE_BYTES_PER_THREAD = 4e6  # smaller arrays cause no memory traffic
_BATCHES_PER_THREAD = 8  # timing every chunk separately would measure mostly the overhead


def _count_bytes(value):
    return (
        sum(map(_count_bytes, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)
    )


class SimulatedLauncher:
    """Replaces `launch_kernels`."""

    def __init__(self, *, launch_kernels, n_threads, core_bandwidth, node_bandwidth):
        self._launch_kernels = launch_kernels
        self._n_threads = n_threads
        self._core_bandwidth = core_bandwidth
        self._node_bandwidth = node_bandwidth
        self.elapsed_seconds = 0.0
        # For each kernel: launches, and seconds on one thread, on all, and with memory traffic.
        self.totals = defaultdict(lambda: np.zeros(4))

    def __call__(self, kernels, items, n_threads):
        start_time = time.perf_counter()
        batch_size = items.step * max(1, len(items) // (_BATCHES_PER_THREAD * self._n_threads))
        thread_seconds = [0.0] * max(1, min(n_threads, len(items)))
        for start in range(items.start, items.stop, batch_size):
            batch = range(start, min(items.stop, start + batch_size), items.step)
            seconds = time_call(self._launch_kernels, kernels, batch, 1)[0]
            heapq.heapreplace(thread_seconds, thread_seconds[0] + seconds)
        serial_seconds = sum(thread_seconds)
        parallel_seconds = max(thread_seconds) + _LAUNCH_SECONDS
        n_bytes = sum(_count_bytes(kernel.arguments) for kernel in kernels)
        traffic_seconds = 0
        if n_bytes > _CACHE_BYTES_PER_THREAD * self._n_threads:
            traffic_bytes = min(n_bytes, serial_seconds * self._core_bandwidth)
            traffic_seconds = traffic_bytes / self._node_bandwidth
        function = kernels[0].function
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        limited_seconds = max(parallel_seconds, traffic_seconds)
        self.totals[name] += 1, serial_seconds, parallel_seconds, limited_seconds
        self.elapsed_seconds += time.perf_counter() - start_time


def main():
    parser = create_parser(__doc__, ["roll:1000000", "fashion"])
    parser.add_argument("--threads", type=int, default=32)
    parser.add_argument("--bandwidth", type=float, default=200, help="the node's, in GB/s")
    parser.add_argument("--kernels", type=int, default=0, help="list this many of the slowest")
    arguments = parser.parse_args()
    os.environ["NUMBA_NUM_THREADS"] = str(arguments.threads)  # before Numba is imported
    from fastlle.kernels import launch

    cases = list(select_available(arguments.cases, arguments.data))
    core_bandwidth = measure_read_bandwidth()
    columns = "one thread, s", "outside kernels, s", "launches", "speedup", "with memory traffic"
    print_row("case", *columns, header=True)
    for case in cases:
        name, options = parse_case(case)
        X = load_dataset(name, arguments.data)[0]
        model = create_estimator("fastlle", n_jobs=arguments.threads, **options)
        for _ in range(2):  # the first fit loads the kernels
            launcher = SimulatedLauncher(
                launch_kernels=launch.launch_kernels,
                n_threads=arguments.threads,
                core_bandwidth=core_bandwidth,
                node_bandwidth=1e9 * arguments.bandwidth,
            )
            with patch.object(launch, "launch_kernels", launcher):
                outside_seconds = time_call(model.fit, X)[0] - launcher.elapsed_seconds
        n_launches, kernel_seconds, *bounds = sum(launcher.totals.values())
        total_seconds = kernel_seconds + outside_seconds
        speedups = (f"{total_seconds / (bound + outside_seconds):.1f}×" for bound in bounds)
        print_row(case, total_seconds, outside_seconds, int(n_launches), *speedups)
        slowest = sorted(launcher.totals.items(), key=lambda item: item[1][2], reverse=True)
        for kernel_name, totals in slowest[: arguments.kernels]:
            print(f"{kernel_name:28}", totals.round(3))


if __name__ == "__main__":
    main()
