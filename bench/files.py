"""`fastlle embed` on each kind of file, against the same samples as .npy."""

import argparse
import contextlib
import tempfile
from collections import defaultdict
from functools import partial

import anndata
import numpy as np
import pandas as pd
from scipy import io, sparse

from bench.measure import measure_best_time, print_row
from fastlle.cli.main import main as run_command
from fastlle.gallery import curved_box


def _write_inputs(X):
    """Write each input file, and yield the arguments that read it."""
    frame = pd.DataFrame(X).add_prefix("x")
    incomplete_frame = frame.mask(np.random.default_rng(0).random(X.shape) < 0.002)
    writers = {
        "x.npy": lambda path: np.save(path, X),
        "x.npy --details --plot p.html": lambda path: None,
        "x.csv": lambda path: frame.to_csv(path, index=False),
        "x.csv --exclude x0 --keep x1": lambda path: None,
        "t.csv --transpose": frame.rename(index="s{}".format).T.to_csv,
        "missing.csv --missing skip": incomplete_frame.to_csv,
        "missing.csv --missing median": lambda path: None,
        "x.dat": lambda path: np.savetxt(path, X, "%14.8f"),
        "x.xlsx": lambda path: frame.to_excel(path, index=False),
        "x.mat": lambda path: io.savemat(path, {"X": X}),
        "x.mtx": lambda path: io.mmwrite(path, X),
        "sparse.mtx": lambda path: io.mmwrite(path, sparse.coo_array(X)),
        "vectors.parquet": pd.DataFrame({"vector": list(X)}).to_parquet,
        "x.h5ad --key counts": anndata.AnnData(X, layers={"counts": X}).write_h5ad,
    }
    for arguments, write in writers.items():
        write(arguments.split()[0])
        yield arguments


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000])
    sizes = parser.parse_args().sizes
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for n_samples in sizes:
            for arguments in _write_inputs(curved_box(n_samples, 2, 10)[0]):
                workload = partial(run_command, f"embed {arguments} -o y.parquet -q".split())
                assert workload() == 0
                seconds[arguments].append(measure_best_time(workload, 1.5, max_runs=3))
    print_row("input, s", *(f"{n_samples:,} samples" for n_samples in sizes), header=True)
    for arguments, times in seconds.items():
        print_row(f"`{arguments}`", *times)


if __name__ == "__main__":
    main()
