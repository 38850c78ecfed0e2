"""Start-up time, and what the command adds to the library."""

import argparse
import compileall
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import fastlle
from bench.measure import measure_best_time, print_row, time_call
from fastlle.gallery import swiss_roll
from fastlle.io.input_data import ReadOptions
from fastlle.io.reading import read_input

_SAMPLE_COUNTS = {"small": 2000, "large": 200_000}
_FIT_CLASS = "from {} import LocallyLinearEmbedding as L; L(n_neighbors=12, reg=1e-3).fit(X)"
_FIT_FUNCTION = "from fastlle import locally_linear_embedding as f; f(X, n_neighbors=12, reg=1e-3)"


def _build_script_arguments(size, code):
    return ["-c", f"import numpy as np; X = np.load('{size}.npy'); {code}"]


_SMALL_FIT = _build_script_arguments("small", _FIT_CLASS.format("fastlle"))
_PYTHON_ARGUMENTS = {
    "2,000 samples, scikit-learn's class": _build_script_arguments(
        "small", _FIT_CLASS.format("sklearn.manifold")
    ),
    "2,000 samples, fastlle's class": _SMALL_FIT,
    "2,000 samples, fastlle's function": _build_script_arguments("small", _FIT_FUNCTION),
    "200,000 samples, fastlle's function": _build_script_arguments("large", _FIT_FUNCTION),
    "200,000 samples, `fastlle embed`": shlex.split(
        "-m fastlle embed large.npy -o y.npy --reg 1e-3"
    ),
    "`fastlle --help`": ["-m", "fastlle", "--help"],
}


def _time_python(directory, arguments):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory)}
    options = {"cwd": directory, "env": environment, "check": True, "capture_output": True}
    return time_call(lambda: subprocess.run([sys.executable, *arguments], **options))[0]


def _print_csv_times(path):
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.standard_normal(1_000_000) for index in range(20)}
    csv.write_csv(pa.table(columns), path)
    readers = {
        "pyarrow": lambda: csv.read_csv(path),
        "fastlle": lambda: read_input(path, ReadOptions()),
    }
    for library, read in readers.items():
        print_row(f"1,000,000 × 20 CSV, {library} (in process)", measure_best_time(read, 4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    n_rounds = parser.parse_args().rounds
    # As pip does for an installed package, such as scikit-learn.
    compileall.compile_dir(Path(fastlle.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for size, n_samples in _SAMPLE_COUNTS.items():
            np.save(directory / f"{size}.npy", swiss_roll(n_samples)[0])
        print_row("new process", "seconds", header=True)
        print_row("first fit, empty cache", _time_python(directory, _SMALL_FIT))
        # The cases alternate, because the machine's speed drifts by more than they differ.
        rounds = [
            [_time_python(directory, arguments) for arguments in _PYTHON_ARGUMENTS.values()]
            for _ in range(n_rounds)
        ]
        for label, seconds in zip(_PYTHON_ARGUMENTS, np.min(rounds, axis=0), strict=True):
            print_row(label, seconds)
        _print_csv_times(directory / "table.csv")


if __name__ == "__main__":
    main()
