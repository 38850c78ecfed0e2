"""First fits in new processes, alternating between this checkout and another one.

The case "demo" is `fastlle demo` on an empty kernel cache.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from bench.data import create_parser, parse_case, select_available
from bench.libraries import prepare_reported_fit
from bench.measure import Measurement, get_median, measure_in_new_process, print_row, time_call

CASES = ["roll:100000", "roll:1000000", "noisy-roll:1000000/defaults", "demo"]
CHECKOUT = Path(__file__).resolve().parents[1]
# One version removes another's compiled code, so the baseline has a cache of its own.
_BASELINE_CACHE = CHECKOUT / ".baseline_cache"


@contextmanager
def _select_checkout(checkout):
    """New processes import fastlle from `checkout`, but still import this `bench`."""
    directory = CHECKOUT
    environment = {}
    if checkout != CHECKOUT:
        # The path is the same in every round, since a kernel cache may be keyed by it.
        directory = _BASELINE_CACHE / "import_path"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "fastlle").unlink(missing_ok=True)
        (directory / "fastlle").symlink_to(checkout / "fastlle")
        environment["NUMBA_CACHE_DIR"] = str(_BASELINE_CACHE)
    environment["PYTHONPATH"] = str(directory)
    with (
        patch.dict(os.environ, environment),
        patch.object(sys, "path", [str(directory), *sys.path]),
    ):
        yield


def _prepare_fit(checkout, *arguments):
    import fastlle

    if Path(fastlle.__file__).resolve().parents[1] != checkout:
        raise RuntimeError(f"imported {fastlle.__file__}")
    return prepare_reported_fit(*arguments)


def _measure_demo():
    with tempfile.TemporaryDirectory() as directory:
        seconds, process = time_call(
            lambda: subprocess.run(
                [sys.executable, "-m", "fastlle", "demo"],
                cwd=directory,
                env=os.environ | {"NUMBA_CACHE_DIR": directory},
                capture_output=True,
            )
        )
    failure = f"exit code {process.returncode}" if process.returncode else ""
    return Measurement(seconds, failure=failure)


def _measure_case(checkout, case, data_directories):
    with _select_checkout(checkout):
        if case == "demo":
            return _measure_demo()
        name, options = parse_case(case)
        return measure_in_new_process(
            _prepare_fit, checkout, name, data_directories, options, n_processes=1
        )


def _format_runs(runs):
    median = get_median(runs)
    seconds = [run.seconds for run in runs]
    time_range = f"{median.seconds:.3g} ({min(seconds):.3g} to {max(seconds):.3g})"
    return median.failure or time_range, median.gigabytes


def main():
    parser = create_parser(__doc__, CASES)
    parser.add_argument("--baseline", type=Path, required=True, help="the other checkout")
    parser.add_argument(
        "--rounds", type=int, default=3, help="the median drops a first round that compiles"
    )
    arguments = parser.parse_args()
    checkouts = CHECKOUT, arguments.baseline.resolve()
    cases = [
        case
        for case in arguments.cases
        if case == "demo" or list(select_available([case], arguments.data))
    ]
    print_row("case", "seconds", "GB", "baseline seconds", "baseline GB", "speedup", header=True)
    for case in cases:
        rounds = [
            [_measure_case(checkout, case, arguments.data) for checkout in checkouts]
            for _ in range(arguments.rounds)
        ]
        runs, baseline_runs = zip(*rounds, strict=True)
        median = get_median(runs)
        speedup = "-" if median.failure else get_median(baseline_runs).format_ratio(median.seconds)
        print_row(case, *_format_runs(runs), *_format_runs(baseline_runs), speedup)


if __name__ == "__main__":
    main()
