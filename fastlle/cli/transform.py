"""fastlle transform"""

import logging
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastlle.cli import job
from fastlle.errors import InputError
from fastlle.io.input_data import InputData, ReadOptions
from fastlle.io.model_file import load_model
from fastlle.io.reading import read_batches
from fastlle.io.writing import Batch, write_embedding
from fastlle.pipeline.details import describe_new_samples
from fastlle.pipeline.model import Model
from fastlle.runtime.threads import limit_threads

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 10


def get_model_read_options(arguments: Namespace, model: Model) -> ReadOptions:
    """Return the reading options of the flags, completed with those that the model remembers."""
    read_options = job.get_read_options(arguments)
    is_imputed = model.medians is not None and arguments.missing != "stop"
    accepts_nan = is_imputed or model.options.metric == "nan_euclidean"
    return replace(
        read_options,
        model_features=model.feature_names,
        columns=read_options.columns or (None if read_options.exclude else model.column_positions),
        key=read_options.key or model.array_key,
        allow_missing=read_options.allow_missing or accepts_nan,
    )


def check_features(arguments: Namespace, model: Model, data: InputData, warn: bool) -> None:
    if data.X.shape[1] != model.dataset.n_features:
        raise InputError(
            f"{arguments.input} has {data.X.shape[1]} features, but the model has "
            f"{model.dataset.n_features}. Pass the columns that it was fitted on."
        )
    if warn and model.feature_names and not data.feature_names:
        logger.warning(f"{arguments.input} has no feature names, so they match by position")


def _transform_batch(arguments: Namespace, model: Model, data: InputData) -> tuple[Batch, int]:
    """Return the output rows, and how many samples lie outside the training data."""
    X, is_complete = job.skip_incomplete_samples(arguments, data.X)
    Y = model.embedding[:0]
    details = dict.fromkeys(("distance", "relative_distance"), np.empty(0))
    if is_complete.any():
        Y = model.transform(X)
        if arguments.details or arguments.verbose:
            details = describe_new_samples(model, X)
    columns = data.passthrough
    if arguments.details:
        columns = job.append_details(columns, details, is_complete)
    n_outside = int(np.count_nonzero(details["relative_distance"] > 1))
    return (job.restore_skipped_rows(Y, is_complete), columns), n_outside


def _transform_file(arguments: Namespace, model: Model) -> Iterator[Batch]:
    n_done = 0
    n_outside = 0
    last_log_time = time.perf_counter()
    for data in read_batches(arguments.input, get_model_read_options(arguments, model)):
        n_samples = data.X.shape[0]
        check_features(arguments, model, data, warn=n_samples > 0 and not n_done)
        if not n_samples:
            continue
        try:
            batch, n_batch_outside = _transform_batch(arguments, model, data)
        except InputError as error:
            if not n_done:
                raise
            raise InputError(f"In the samples from index {n_done:,} on: {error}") from None
        yield batch
        n_done += n_samples
        n_outside += n_batch_outside
        if time.perf_counter() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = time.perf_counter()
            logger.info(f"transformed {n_done:,} samples so far")
    if not n_done:
        raise InputError(f"{arguments.input} has no rows of data.")
    logger.info(
        f"transformed {n_done:,} samples, of which {n_outside:,} lie outside the training data "
        "(lle_relative_distance > 1 in --details)"
    )


def run(arguments: Namespace) -> None:
    job.start_job(arguments)
    with limit_threads(getattr(arguments, "n_jobs", None)):
        model = load_model(arguments.model)
        if arguments.missing == "stop":
            model.medians = None
        write_embedding(arguments.output, _transform_file(arguments, model), arguments.input)
