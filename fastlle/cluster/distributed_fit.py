"""The single-process pipeline, run by every rank on its part of a distributed dataset."""

import re
from typing import Any

import mpi4py
import petsc4py

from fastlle.cluster.distribution import distribute_samples
from fastlle.cluster.mpi_communicator import MPICommunicator
from fastlle.cluster.slepc import SlepcSolver
from fastlle.cluster.supported_options import check_supported_options
from fastlle.eigensolvers.solver import Eigensolver
from fastlle.errors import InputError
from fastlle.options import Options
from fastlle.pipeline.fit import run_stages
from fastlle.pipeline.model import Model
from fastlle.runtime import progress
from fastlle.runtime.threads import limit_threads

_MIN_VERSIONS = {
    mpi4py: (4, 0),  # for messages above 2 GB
    petsc4py: (3, 23),  # for COO assembly
}


def check_versions() -> None:
    """Raise InputError if a site's own MPI libraries are too old."""
    for library, (major, minor) in _MIN_VERSIONS.items():
        if tuple(map(int, re.findall(r"\d+", library.__version__)[:2])) < (major, minor):
            raise InputError(
                f"An MPI fit needs {library.__name__} {major}.{minor} or later, but found "
                f"{library.__version__}. Load a newer module, or use environment.yml."
            )


def fit_distributed(comm: MPICommunicator, X: Any, options: Options) -> Model:
    """Return the model of the samples in this rank's region."""
    check_supported_options(options)
    with (
        limit_threads(options.n_jobs or comm.n_threads),
        progress.track_fit(options.verbose and comm.rank == 0),
    ):
        with progress.track_stage("input"):
            dataset = distribute_samples(comm, X, options.metric)
        solver = SlepcSolver(**vars(Eigensolver.from_options(options, 0)), comm=comm)
        model = run_stages(dataset, options, None, solver=solver)
    if comm.rank == 0:
        model.report.emit_warnings()
    return model
