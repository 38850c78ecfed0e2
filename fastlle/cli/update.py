"""fastlle update"""

import logging
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from fastlle.cli import job
from fastlle.cli.labels import attach_label_file, get_target
from fastlle.cli.plotting import write_plot
from fastlle.cli.results import write_coordinates, write_scored_report
from fastlle.cli.transform import check_features, get_model_read_options
from fastlle.errors import InputError
from fastlle.io.formats import get_output_format
from fastlle.io.model_file import load_model, save_model
from fastlle.io.reading import read_input
from fastlle.pipeline.update import update_model
from fastlle.runtime.threads import limit_threads

logger = logging.getLogger(__name__)


def _prepend_nulls(columns: dict[str, Any], count: int) -> dict[str, Any]:
    """A model does not store the ids and labels of its old samples."""
    if not columns:
        return columns
    import pyarrow as pa

    n_rows = len(next(iter(columns.values())))
    indices = np.arange(-count, n_rows)
    return {
        name: column.take(pa.array(indices, mask=indices < 0)) for name, column in columns.items()
    }


def run(arguments: Namespace) -> None:
    job.start_job(arguments)
    if arguments.output and get_output_format(arguments.output) == "anndata":
        raise InputError(
            f"update writes old and new samples, so {arguments.output} cannot be a copy of the "
            "input. Write a table or an array."
        )
    n_jobs = getattr(arguments, "n_jobs", None)
    modified_ns = arguments.model.stat().st_mtime_ns
    with limit_threads(n_jobs):
        model = load_model(arguments.model)
        data = read_input(arguments.input, get_model_read_options(arguments, model))
    check_features(arguments, model, data, warn=True)
    attach_label_file(arguments, data)
    X, is_complete = job.skip_incomplete_samples(arguments, data.X)
    if not is_complete.any():
        raise InputError(f"{arguments.input} has no complete sample to add.")
    if arguments.missing == "stop":
        replace(model, medians=None).prepare_queries(X)  # raises at a missing value in an array
    n_old = len(model.dataset)
    options = model.options
    model.options = replace(options, n_jobs=n_jobs, verbose=arguments.verbose)
    model = update_model(model, X, get_target(data, is_complete, options))
    logger.info(f"added {X.shape[0]:,} samples to {n_old:,}")

    is_complete = np.concatenate([np.ones(n_old, bool), is_complete])
    write_coordinates(arguments, model, _prepend_nulls(data.passthrough, n_old), is_complete)
    if arguments.report:
        write_scored_report(arguments.report, model)
    if arguments.plot:
        is_new = np.arange(len(model.dataset)) >= n_old
        write_plot(arguments.plot, model, np.where(is_new, "new", "old"))
    # The model comes last, so that after any failure the same command can simply run again.
    if not arguments.save_model and arguments.model.stat().st_mtime_ns != modified_ns:
        raise InputError(f"{arguments.model} changed during this update. Run the command again.")
    save_model(replace(model, options=options), arguments.save_model or arguments.model)
    if arguments.verbose:
        print(model.report)
