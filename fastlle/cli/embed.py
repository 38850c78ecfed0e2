"""fastlle embed"""

import logging
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastlle.cli.job import start_job
from fastlle.cli.labels import get_target
from fastlle.cli.parser import get_parameters
from fastlle.cli.plotting import write_training_plot
from fastlle.cli.results import write_results
from fastlle.cli.training import TrainingInput, read_training_input
from fastlle.data.validation import to_dense_array
from fastlle.errors import InputError
from fastlle.io.checkpoint import Checkpoints
from fastlle.io.formats import TABLE_FORMATS, get_input_format
from fastlle.io.input_data import ReadOptions
from fastlle.io.names import make_position_names
from fastlle.io.reading import read_input, report_read_errors
from fastlle.kernels.types import Array
from fastlle.options import Options
from fastlle.pipeline.fit import fit_model, run_stages

logger = logging.getLogger(__name__)


def _follow_anndata_graph(arguments: Namespace, graph_path: Path) -> dict[str, Any]:
    """Default the input's matrix to the one that scanpy searched, and return its metric options."""
    from fastlle.io.hdf5 import describe_anndata_graph

    with report_read_errors(graph_path):
        graph = describe_anndata_graph(graph_path, arguments.neighbors_key or "distances")
    arguments.neighbors_key = graph.key
    is_matrix_chosen = arguments.key or arguments.columns or arguments.exclude
    if graph.representation and graph_path.samefile(arguments.input) and not is_matrix_chosen:
        arguments.key = graph.representation.path
        arguments.columns = make_position_names(graph.representation.n_pcs or 0) or None
        logger.info(f"embedding {arguments.key}, from which {graph.key} was computed")
    return graph.metric_options


def _get_graph_path(arguments: Namespace) -> Path | None:
    """Return the file with the graph that --neighbors and --neighbors-key name, if any."""
    if not (arguments.neighbors or arguments.neighbors_key):
        return None
    path = arguments.neighbors or arguments.input
    if get_input_format(path) in TABLE_FORMATS:
        raise InputError(f"--neighbors-key cannot read the table {path}. Pass --neighbors FILE.")
    return path


def _read_user_graph(path: Path, key: str | None, training: TrainingInput) -> Any:
    if not training.is_complete.all():
        raise InputError("--neighbors needs every sample, so it cannot go with --missing skip.")
    return read_input(path, ReadOptions(key=key, transpose=False)).X


def _read_init(path: Path, options: Options, training: TrainingInput) -> Array:
    """Read an earlier output, whose rows are the first samples of the input."""
    read_options = ReadOptions(allow_missing=True, transpose=False)
    file_format = get_input_format(path)
    if file_format in TABLE_FORMATS:
        names = [f"lle_{axis + 1}" for axis in range(options.n_components)]
        read_options = replace(read_options, columns=names)
    elif file_format in ("npz", "hdf5", "anndata"):
        read_options = replace(read_options, key="X_lle")
    Y = to_dense_array(read_input(path, read_options).X).astype(float)
    n_new = len(training.is_complete) - len(Y)
    if n_new < 0:
        raise InputError(
            f"--init {path} has {len(Y):,} rows, but the input has only "
            f"{len(training.is_complete):,} samples."
        )
    if n_new:
        logger.info(f"{path} has coordinates for the first {len(Y):,} samples")
    return np.pad(Y, ((0, n_new), (0, 0)), constant_values=np.nan)[training.is_complete]


def run(arguments: Namespace) -> None:
    options = Options(**get_parameters(arguments))  # rejects a bad parameter before a long read
    if options.target_weight and not (arguments.labels or arguments.label_column):
        raise InputError("--target-weight needs labels. Pass --label-column NAME or --labels FILE.")
    start_job(arguments)
    graph_path = _get_graph_path(arguments)
    metric_options = {}
    if graph_path and get_input_format(graph_path) == "anndata":
        metric_options = _follow_anndata_graph(arguments, graph_path)
    training = read_training_input(arguments)
    parameters = get_parameters(arguments)  # the input may have set the metric
    model = fit_model(
        training.data.X,
        Options(**parameters if "metric" in parameters else metric_options | parameters),
        graph_path and _read_user_graph(graph_path, arguments.neighbors_key, training),
        Checkpoints(arguments.checkpoint).run if arguments.checkpoint else run_stages,
        y=get_target(training.data, training.is_complete, options),
        init=arguments.init and _read_init(arguments.init, options, training),
    )
    write_results(arguments, model, training)
    if arguments.plot:
        write_training_plot(arguments.plot, model, training)
    if arguments.verbose:
        print(model.report)
