"""The memory that each stage of a first fit touches, in a new process. Linux only.

A minor page fault is the first touch of a page since it was mapped. Huge pages are disabled, so
that each fault stands for one base page; the fit is therefore slower than usual.
"""

import ctypes
import resource
from collections import defaultdict
from unittest.mock import patch

import numpy as np

from bench.data import create_parser, parse_case, select_available
from bench.libraries import prepare_reported_fit
from bench.measure import get_peak_gigabytes, measure_in_new_process, print_row
from fastlle.runtime import progress

CASES = ["roll:100000", "roll:1000000", "noisy-roll:1000000/defaults"]
_PR_SET_THP_DISABLE = 41  # from linux/prctl.h


def _read_counters():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return np.array([usage.ru_minflt, get_peak_gigabytes(), usage.ru_utime, usage.ru_stime])


class StageCounters:
    """Attributes each increase of the counters to the innermost stage."""

    def __init__(self):
        self.increases = defaultdict(float)
        self._stage_stack = ["outside stages"]
        self._previous = _read_counters()

    def record_increase(self):
        counters = _read_counters()
        self.increases[self._stage_stack[-1]] += counters - self._previous
        self._previous = counters

    def create_timer_class(self):
        counters = self

        class CountingTimer(progress.StageTimer):
            def begin_stage(self, name, shown):
                counters.record_increase()
                counters._stage_stack.append(name)
                super().begin_stage(name, shown)

            def end_stage(self):
                super().end_stage()
                counters.record_increase()
                counters._stage_stack.pop()

        return CountingTimer


def _prepare_counted_fit(*arguments):
    ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    fit = prepare_reported_fit(*arguments)

    def run_fit():
        counters = StageCounters()
        with patch.object(progress, "StageTimer", counters.create_timer_class()):
            fit()
        counters.record_increase()
        return dict(counters.increases)

    return run_fit


def main():
    arguments = create_parser(__doc__, CASES).parse_args()
    for case in select_available(arguments.cases, arguments.data):
        name, options = parse_case(case)
        measurement = measure_in_new_process(
            _prepare_counted_fit, name, arguments.data, options, n_processes=1
        )
        print(f"\n{case}: {measurement.format_cost()}\n")
        if measurement.failure:
            continue
        columns = "page faults", "MB touched", "MB added to the peak", "user s", "system s"
        print_row("stage", *columns, header=True)
        increases = measurement.result | {"total": sum(measurement.result.values())}
        for stage, (n_faults, peak_gigabytes, *cpu_seconds) in increases.items():
            megabytes = n_faults * resource.getpagesize() / 1e6
            sizes = (f"{size:z,.0f}" for size in (n_faults, megabytes, 1000 * peak_gigabytes))
            print_row(stage, *sizes, *cpu_seconds)


if __name__ == "__main__":
    main()
