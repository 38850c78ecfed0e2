"""fastlle embed --mpi"""

import traceback
from argparse import Namespace
from dataclasses import replace
from importlib import import_module
from typing import Any

from fastlle.cli.job import get_read_options, log_resources
from fastlle.cli.main import report_error
from fastlle.cli.parser import get_parameters
from fastlle.cli.paths import check_paths
from fastlle.cli.plotting import write_plot
from fastlle.cli.results import write_report
from fastlle.data.validation import check_shape, to_numeric_array
from fastlle.errors import InputError
from fastlle.io.arrays import open_array
from fastlle.io.formats import get_input_format
from fastlle.io.model_file import save_model
from fastlle.io.writing import write_embedding
from fastlle.options import Options
from fastlle.runtime.memory import get_peak_memory

# Any other flag is refused, so that a new one is not ignored. `fit_distributed` checks parameters.
_SUPPORTED_FLAGS = {"output", "key", "standardize", "plot", "report", "save_model", "mpi"}
_NOT_FLAGS = {"command", "input", "seen_flags"}


def _check_flags(arguments: Namespace) -> None:
    supported = _SUPPORTED_FLAGS | _NOT_FLAGS | get_parameters(arguments).keys()
    for name, value in vars(arguments).items():
        if value and name not in supported:
            raise InputError(f"--{name.replace('_', '-')} does not work with --mpi. Leave it out.")


def _read_local_samples(arguments: Namespace, rank: int, n_ranks: int) -> Any:
    _check_flags(arguments)
    check_paths(arguments)
    if get_input_format(arguments.input) not in ("npy", "hdf5"):
        raise InputError(
            "--mpi needs a .npy or HDF5 input, of which each rank can read its own rows."
        )
    with open_array(arguments.input, get_read_options(arguments)) as data:
        check_shape(data.X.shape)
        n_samples = data.X.shape[0]
        start = rank * n_samples // n_ranks
        stop = (rank + 1) * n_samples // n_ranks
        return to_numeric_array(data.X[start:stop])


def _embed(arguments: Namespace, world: Any) -> None:
    from fastlle.cluster.distributed_fit import check_versions, fit_distributed
    from fastlle.cluster.gather import compute_global_scaling, gather_model, gather_to_root
    from fastlle.cluster.mpi_communicator import MPICommunicator

    check_versions()
    comm = MPICommunicator(world)
    options = comm.run_collectively(lambda: Options(**get_parameters(arguments)))
    if world.rank == 0:
        log_resources(arguments)
    X = comm.run_collectively(lambda: _read_local_samples(arguments, world.rank, world.size))
    scaling = compute_global_scaling(comm, X) if arguments.standardize else None
    X = scaling.apply(X) if scaling else X
    model = replace(fit_distributed(comm, X, options), scaling=scaling, array_key=arguments.key)
    if arguments.save_model:
        complete_model = gather_model(comm, model, X, arguments.save_model.resolve().parent)
    model.embedding = gather_to_root(comm, model.embedding, model.dataset.get_input_indices())
    peak_memories = world.gather(get_peak_memory())
    if world.rank == 0:
        write_embedding(arguments.output, [(model.embedding, {})])
        if arguments.save_model:
            save_model(complete_model, arguments.save_model)
        if arguments.report:
            write_report(arguments.report, model, peak_memory_bytes_by_rank=peak_memories)
        if arguments.plot:
            write_plot(arguments.plot, model)
        if arguments.verbose:
            print(model.report)
    world.Barrier()


def run(arguments: Namespace) -> None:
    try:
        from mpi4py import MPI

        import_module("fastlle.cluster.distributed_fit")
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"--mpi needs mpi4py, petsc4py and slepc4py ({error}). Load your site's modules, or "
            "run: micromamba install -c conda-forge mpi4py slepc4py"
        ) from None
    try:
        _embed(arguments, MPI.COMM_WORLD)
    except BaseException as error:
        exit_code = report_error(error)
        if exit_code is None:
            traceback.print_exc()
        MPI.COMM_WORLD.Abort(exit_code or 1)  # the other ranks may be waiting for this one
