"""What every command that fits or transforms shares: its start, and its reading options."""

import logging
from argparse import Namespace
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from fastlle import __version__
from fastlle.cli.paths import check_paths
from fastlle.data.validation import to_numeric_array
from fastlle.io.input_data import ReadOptions
from fastlle.kernels.types import Array
from fastlle.options import Options
from fastlle.runtime.memory import get_memory_limit
from fastlle.runtime.threads import get_allowed_threads

logger = logging.getLogger(__name__)


def log_resources(arguments: Namespace) -> None:
    options = Options(n_jobs=getattr(arguments, "n_jobs", None))
    logger.info(
        f"fastlle {__version__} {arguments.command}: {get_allowed_threads(options.n_jobs)} "
        f"thread(s), memory limit {get_memory_limit() / 1e9:,.1f} GB"
    )


def start_job(arguments: Namespace) -> None:
    log_resources(arguments)
    check_paths(arguments)


def get_read_options(arguments: Namespace) -> ReadOptions:
    """Return the reading options that the flags give."""
    flags = {f.name: getattr(arguments, f.name) for f in fields(ReadOptions) if f.name in arguments}
    metric = getattr(arguments, "metric", None)
    allow_missing = arguments.missing in ("skip", "median") or metric == "nan_euclidean"
    return ReadOptions(
        **flags, allow_missing=allow_missing, allow_condensed=metric == "precomputed"
    )


def find_complete_samples(X: Any) -> Array:
    """Return a boolean mask of the samples that have no missing value."""
    if sparse.issparse(X):
        return ~np.isnan(abs(X).sum(axis=1))
    return np.logical_not(np.isnan(to_numeric_array(X)).any(axis=1))


def skip_incomplete_samples(arguments: Namespace, X: Any) -> tuple[Any, Array]:
    """Return X without the samples that --missing skip drops, and a mask of those it keeps."""
    if arguments.missing != "skip":
        return X, np.ones(X.shape[0], bool)
    is_complete = find_complete_samples(X)
    return (X if is_complete.all() else X[is_complete]), is_complete


def restore_skipped_rows(Y: Array, is_complete: Array) -> Array:
    """Return `Y` with a row of NaN inserted for each sample that was skipped."""
    if is_complete.all():
        return Y
    all_rows = np.full((len(is_complete), Y.shape[1]), np.nan)
    all_rows[is_complete] = Y
    return all_rows


def append_details(
    columns: dict[str, Any], details: dict[str, Array], is_complete: Array
) -> dict[str, Any]:
    """Return `columns` and then `details`, which has values only for the complete samples."""
    import pyarrow as pa

    indices = pa.array(np.cumsum(is_complete) - 1, mask=~is_complete)
    columns = dict(columns)
    for detail_name, values in details.items():
        column = pa.array(values).take(indices)
        name = f"lle_{detail_name}"
        while name in columns:
            name += "_new"
        columns[name] = column.fill_null("skipped") if detail_name == "status" else column
    return columns
