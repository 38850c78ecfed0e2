"""Writing --plot: an image, or an interactive page with the input's ids and labels."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fastlle.cli.training import TrainingInput
from fastlle.io.files import write_atomically
from fastlle.pipeline.details import describe_training_samples
from fastlle.pipeline.model import Model
from fastlle.runtime.threads import limit_threads

_DOTS_PER_INCH = 120
_MAX_TEXT_CLASSES = 20  # so few distinct numbers are classes, which are shown as they were written
# Numbers as programs print them. A leading zero or "+", or more digits than a float64 holds,
# marks a code, such as the postal code 01169.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})([.,]\d+)?([eE][+-]?\d+)?")


def _parse_measurements(labels: list[str | None]) -> list[float | None] | None:
    """Return text as numbers, unless it has few values or parsing would alter or merge any."""
    from fastlle.io.cells import MISSING_VALUES

    numbers: dict[str | None, float] = {}
    for label in set(labels):
        if label is None or label.strip().casefold() in MISSING_VALUES:
            continue
        if not _PLAIN_NUMBER.fullmatch(label.strip()):
            return None
        numbers[label] = float(label.replace(",", "."))
    is_merged = len(set(numbers.values())) < len(numbers)  # as for versions 1.1 and 1.10
    if is_merged or len(numbers) <= _MAX_TEXT_CLASSES:
        return None
    return list(map(numbers.get, labels))


def _get_color_values(training: TrainingInput, name: str) -> Any:
    """Return a passthrough column for the embedded samples, with None for a missing value."""
    import pyarrow as pa

    from fastlle.io import cells

    column = training.data.passthrough[name].filter(training.is_complete)
    if pa.types.is_dictionary(column.type) and find_spec("pandas"):
        return column.to_pandas()  # keeps the declared order of the categories
    if cells.is_numeric_type(column.type):
        return np.array(column.to_pylist(), object)
    labels = cells.convert_to_text(column).to_pylist()
    return np.array(_parse_measurements(labels) or labels, object)


def get_labels(training: TrainingInput) -> Any:
    """Return the values of --label-column, or None."""
    name = training.data.label_name
    return None if name is None else _get_color_values(training, name)


def is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def use_headless_backend() -> None:
    import matplotlib

    matplotlib.use("agg")


def save_figure(figure: Any, path: Path) -> None:
    with write_atomically(path) as partial_path:
        figure.savefig(partial_path, format=path.suffix.lower()[1:], dpi=_DOTS_PER_INCH)


def _write_page(path: Path, model: Model, colors: dict[str, Any], ids: Any) -> None:
    from fastlle.analysis.page import explore

    explore(model.embedding, color=colors, ids=ids, scales=model.scales).save(path)


def write_plot(path: Path, model: Model, color: Any = None) -> None:
    if is_page(path):
        _write_page(path, model, {} if color is None else {"colour": color}, ids=None)
        return
    use_headless_backend()
    from fastlle.analysis.plots import plot_embedding

    save_figure(plot_embedding(model.embedding, color, scales=model.scales), path)


def write_training_plot(path: Path, model: Model, training: TrainingInput) -> None:
    """Color by the labels; a page also shows ids, and offers kept columns and details as colors."""
    if not is_page(path):
        write_plot(path, model, get_labels(training))
        return
    data = training.data
    names = ([] if data.label_name is None else [data.label_name]) + data.kept_names
    colors = {name: _get_color_values(training, name) for name in names}
    with limit_threads(model.options.n_jobs):
        for name, values in describe_training_samples(model).items():
            colors.setdefault(f"lle_{name}", values)
    if data.id_name is None:
        ids = np.flatnonzero(training.is_complete) + 1
    else:
        from fastlle.io.cells import convert_to_text

        id_column = convert_to_text(data.passthrough[data.id_name]).fill_null("")
        ids = np.array(id_column.to_pylist(), object)[training.is_complete]
    _write_page(path, model, colors, ids)
