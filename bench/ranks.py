"""`fastlle embed --mpi` on one-thread ranks. Run it with the Python of an MPI environment."""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench.data import load_dataset
from bench.measure import print_row, time_call

# The last two have equally many samples per rank, so they differ by the cost of remote samples.
RUNS = [*(f"{n_ranks}@roll:1000000" for n_ranks in (1, 2, 4)), "8@roll:2000000"]
_COMMAND = "-m fastlle embed x.npy -o y.npy --mpi --reg 1e-3 --n-jobs 1 --report report.json -q"


def _measure_run(n_ranks, name, directory):
    """Return the seconds and the report of one job."""
    np.save(directory / "x.npy", load_dataset(name)[0])
    mpirun = Path(sys.executable).with_name("mpirun")
    command = [mpirun, "--oversubscribe", "-n", n_ranks, sys.executable, *shlex.split(_COMMAND)]
    seconds = time_call(lambda: subprocess.run(command, cwd=directory, check=True))[0]
    return seconds, json.loads((directory / "report.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS, help="RANKS@DATA")
    runs = parser.parse_args().runs
    print_row("ranks", "data", "seconds", "largest peak of a rank, GB", "stages, s", header=True)
    for n_ranks, name in (run.split("@") for run in runs):
        with tempfile.TemporaryDirectory() as directory:
            seconds, report = _measure_run(n_ranks, name, Path(directory))
        stage_seconds = report["report"]["seconds"]
        stages = ", ".join(f"{stage} {duration:.1f}" for stage, duration in stage_seconds.items())
        print_row(n_ranks, name, seconds, max(report["peak_memory_bytes_by_rank"]) / 1e9, stages)


if __name__ == "__main__":
    main()
