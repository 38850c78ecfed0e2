"""Reading the input of a fit, and preparing it: missing values and standardization."""

import logging
import shlex
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastlle.cli.job import find_complete_samples, get_read_options
from fastlle.cli.labels import attach_label_file
from fastlle.data.scaling import Scaling, impute_missing
from fastlle.data.validation import to_numeric_array
from fastlle.errors import InputError
from fastlle.io.input_data import InputData
from fastlle.io.reading import read_input
from fastlle.kernels.selection import sample_evenly
from fastlle.kernels.types import Array
from fastlle.runtime.threads import limit_threads

logger = logging.getLogger(__name__)

_DOMINANT_VARIANCE_FRACTION = 0.95  # above it, the other features barely affect distances
_VARIANCE_SAMPLE_SIZE = 1000  # estimates a variance to within about 5%
_UNIT_INSENSITIVE_METRICS = ("precomputed", "seuclidean", "mahalanobis", "haversine")


@dataclass(kw_only=True)
class TrainingInput:
    """The input of a fit; `data.X` is already filtered, imputed and scaled."""

    data: InputData
    is_complete: Array  # for each sample of the file, whether `data.X` has it
    medians: Array | None = None
    scaling: Scaling | None = None


def _compute_medians(data: InputData) -> Array:
    if sparse.issparse(data.X):
        raise InputError("--missing median needs dense input. Pass --missing skip.")
    X = to_numeric_array(data.X)
    if (is_empty := np.isnan(X).all(axis=0)).any():
        name = data.get_feature_name(int(is_empty.argmax()))
        raise InputError(f"Column {name!r} has no values. Pass --exclude {shlex.quote(name)}.")
    return np.nanmedian(X, axis=0).astype(float)


def _warn_of_dominant_feature(data: InputData) -> None:
    n_samples, n_features = data.X.shape
    if sparse.issparse(data.X) or n_features < 2 or not n_samples:
        return
    subset = to_numeric_array(data.X[sample_evenly(n_samples, _VARIANCE_SAMPLE_SIZE)])
    with np.errstate(all="ignore"):
        variances = subset.var(axis=0, dtype=float)
        fraction = variances.max() / variances.sum()
    if fraction > _DOMINANT_VARIANCE_FRACTION:
        name = data.get_feature_name(int(variances.argmax()))
        logger.warning(
            f"column {name!r} holds {fraction:.1%} of the variance, so it alone picks the "
            f"neighbours. Consider --standardize, or --exclude {shlex.quote(name)}"
        )


def read_training_input(arguments: Namespace) -> TrainingInput:
    """Read the input; for a graph in an .h5ad file, also default `arguments.metric`."""
    with limit_threads(getattr(arguments, "n_jobs", None)):
        data = read_input(arguments.input, get_read_options(arguments))
    if (data.key or "").startswith("obsp/"):
        vars(arguments).setdefault("metric", "precomputed")
    metric = getattr(arguments, "metric", "euclidean")
    if metric == "precomputed" and (
        arguments.standardize or arguments.missing in ("skip", "median")
    ):
        raise InputError(
            "--standardize and --missing do not apply to metric='precomputed'. Leave them out."
        )
    attach_label_file(arguments, data)
    n_samples, n_features = data.X.shape
    logger.info(f"read {n_samples:,} samples of {n_features:,} features from {arguments.input}")
    training = TrainingInput(data=data, is_complete=np.ones(n_samples, bool))
    if arguments.missing == "skip":
        training.is_complete = find_complete_samples(data.X)
        if n_skipped := n_samples - training.is_complete.sum():
            logger.warning(
                f"{n_skipped:,} of {n_samples:,} samples have missing values and get no coordinates"
            )
            data.X = data.X[training.is_complete]
    if arguments.missing == "median":
        training.medians = _compute_medians(data)
        data.X = impute_missing(data.X, training.medians)
    if arguments.standardize:
        training.scaling = Scaling.from_samples(data.X)
        data.X = training.scaling.apply(data.X)
    elif metric not in _UNIT_INSENSITIVE_METRICS:
        _warn_of_dominant_feature(data)
    return training
