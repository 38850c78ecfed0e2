"""The labels of --label-column or --labels, as the `y` of a fit."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from fastlle.errors import InputError
from fastlle.io.input_data import InputData
from fastlle.io.reading import report_read_errors
from fastlle.kernels.types import Array
from fastlle.options import Options

_COLUMN_NAME = "label"


def _read_label_file(path: Path, encoding: str | None) -> Array:
    if path.suffix.lower() == ".npy":
        return np.load(path)
    # Lines end only at a newline, unlike those of `str.splitlines`.
    text = path.read_text(encoding or "utf-8-sig").removesuffix("\n")
    return np.array(text.split("\n"), object)


def attach_label_file(arguments: Namespace, data: InputData) -> None:
    """Make the file of --labels, if any, the label column of `data`."""
    path = getattr(arguments, "labels", None)
    if path is None:
        return
    if arguments.label_column is not None:
        raise InputError("--labels and --label-column each give the labels. Pass only one.")
    import pyarrow as pa

    n_samples = data.X.shape[0]
    with report_read_errors(path):
        labels = _read_label_file(path, arguments.encoding)
        if labels.shape not in ((n_samples,), (n_samples, 1)):
            raise InputError(
                f"It has labels of shape {labels.shape}, but {arguments.input} has {n_samples:,} "
                "samples. Give one label for each, with no header."
            )
        column = pa.array(labels.ravel().tolist())
    name = _COLUMN_NAME
    while name in data.passthrough:
        name += "_new"
    data.passthrough[name] = column
    data.label_name = name


def get_target(data: InputData, is_complete: Array, options: Options) -> Any:
    """Return `y` for the complete samples, or None if there are no labels or they are unused."""
    if data.label_name is None or not options.target_weight:
        return None
    from fastlle.io import cells

    column = data.passthrough[data.label_name].filter(is_complete)
    if cells.is_numeric_type(column.type):
        return column.to_pylist()
    text = cells.convert_to_text(column)
    numbers = cells.parse_numbers(text, ".")
    if options.target_metric == "euclidean":
        numbers = cells.parse_numbers(text, ",") if numbers is None else numbers
        return (text if numbers is None else numbers).to_pylist()
    labels = [(label or "").strip() for label in text.to_pylist()]
    if numbers is not None:  # pandas writes 3.0 for 3 in a column with a missing value
        labels = [label.removesuffix(".0") for label in labels]
    return [None if label.casefold() in cells.MISSING_VALUES else label for label in labels]
