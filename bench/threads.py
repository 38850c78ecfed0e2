"""Each stage's time at several thread counts, beside peers, each fit in a new process."""

import os
from importlib.util import find_spec
from unittest.mock import patch

from bench.data import create_parser, parse_case, select_available
from bench.libraries import DISPLAY_NAMES, prepare_fit, prepare_reported_fit
from bench.measure import measure_in_new_process, print_row

CASES = ["roll:1000000", "fashion/defaults", "glosses/defaults"]
_PEER_MODULES = {"scikit-learn": "sklearn", "umap": "umap"}
_THREAD_VARIABLES = "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"


def _measure_fit(library, case, n_threads, arguments):
    name, options = parse_case(case)
    prepare = [prepare_reported_fit] if library == "fastlle" else [prepare_fit, library]
    with patch.dict(os.environ, dict.fromkeys(_THREAD_VARIABLES, str(n_threads))):
        return measure_in_new_process(
            *prepare,
            name,
            arguments.data,
            options | {"n_jobs": n_threads},
            timeout=arguments.limit,
            n_processes=arguments.processes if library == "fastlle" else 1,
        )


def _print_stages(measurements):
    stage_seconds = [measurement.result["seconds"] for measurement in measurements]
    for stage in dict.fromkeys(stage for seconds in stage_seconds for stage in seconds):
        times = [seconds.get(stage, float("nan")) for seconds in stage_seconds]
        print_row(stage, *times, f"{times[0] / times[-1]:.2f}×")


def main():
    n_cpus = os.process_cpu_count()
    parser = create_parser(__doc__, CASES)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, n_cpus}))
    parser.add_argument("--peers", nargs="*", choices=_PEER_MODULES, default=list(_PEER_MODULES))
    parser.add_argument("--limit", type=float, default=120, help="each fit's timeout, in seconds")
    parser.add_argument("--processes", type=int, default=3, help="for fastlle; peers run once")
    arguments = parser.parse_args()
    if max(arguments.threads) > n_cpus:
        parser.error(f"--threads {max(arguments.threads)} exceeds the {n_cpus} available CPUs.")
    peers = [peer for peer in arguments.peers if find_spec(_PEER_MODULES[peer])]
    for case in select_available(arguments.cases, arguments.data):
        print()
        columns = (f"n_jobs={n_threads}, s" for n_threads in arguments.threads)
        print_row(case, *columns, "speedup", header=True)
        for library in "fastlle", *peers:
            measurements = [
                _measure_fit(library, case, n_threads, arguments) for n_threads in arguments.threads
            ]
            if library == "fastlle" and not any(each.failure for each in measurements):
                _print_stages(measurements)
            cells = (each.format_cost() if each.failure else each.seconds for each in measurements)
            last = measurements[-1]
            speedup = "-" if last.failure else measurements[0].format_ratio(last.seconds)
            print_row(f"**{DISPLAY_NAMES[library]}**", *cells, speedup)


if __name__ == "__main__":
    main()
