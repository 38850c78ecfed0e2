"""Converting the contents of an older model file to the current format, one version at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlle.coordinates.distortion import (
    MAX_FAITHFUL_DISTORTION,
    fit_linear_isometry,
    has_dependent_axes,
)
from fastlle.data import Dataset, MetricDataset
from fastlle.io.archive import load_floats, load_graph, load_indices
from fastlle.io.schema import FORMAT_VERSION
from fastlle.kernels.types import Array

type Header = dict[str, Any]
type Arrays = dict[str, Array]

_SOLVED, _DUPLICATE, _PLACED = 0, 1, 5  # the status codes of version 2
_FORMER_EXTERNAL_METRICS = ("correlation", "sqeuclidean", "nan_euclidean")  # now Euclidean
_REMOVED_REPAIR_COUNTS = {
    "spikes": "samples with a localized eigenvector were interpolated",
    "cut_edges": "edges between weakly connected groups were removed",
    "bridges": "samples between such groups were interpolated",
}


def _migrate_version_1(header: Header, arrays: Arrays, dataset: Dataset) -> None:
    """Add the scales, the statuses and the report on the coordinates, from the stored fit."""
    parameters, report, ridge = header["parameters"], header["report"], header["ridge"]
    solved = load_indices(arrays, "solved", 0, len(dataset))
    Y = load_floats(arrays, "embedding", len(dataset), -1)[solved]
    linear_map, distortion = fit_linear_isometry(Y, load_graph(arrays, len(solved)), dataset.comm)
    arrays["scales"] = np.linalg.norm(linear_map, axis=1) / dataset.scale_factor

    status = arrays["status"] = np.full(len(dataset), _PLACED, np.int8)
    if parameters["n_landmarks"] is None:
        status[arrays["component"] < 0] = _DUPLICATE
    status[solved] = _SOLVED

    reg = max(ridge["reg"], 1e-3) if ridge["rule"] == "trace" else 1e-3
    header["aside_ridge"] = {"reg": reg, "rule": "trace", "d": 0}
    parameters |= {"metric_params": None, "min_separation": 0, "repair": True}
    report |= {
        "coordinates": parameters["coordinates"],
        "n_eigenvectors": max(report["kept_eigenvectors"]) + 1,
        "distortion": distortion,
        "faithful": distortion < MAX_FAITHFUL_DISTORTION,
        "dependent_axes": has_dependent_axes(Y),
        "notes": [],
    }


def _migrate_version_2(header: Header, arrays: Arrays, dataset: Dataset) -> None:
    """Add the new keys, drop `verbose`, and turn the counts of removed repairs into notes."""
    del header["parameters"]["verbose"]
    header["parameters"] |= {
        "output_scale": "unit_norm",
        "target_weight": 0.0,
        "target_metric": "categorical",
    }
    report = header["report"]
    for key, description in _REMOVED_REPAIR_COUNTS.items():
        if count := report.pop(key):
            report["notes"].append(f"{key}={count}: {description}.")
    is_textbook = report["coordinates"] == "lowest" and report["n_eigenvectors"] == len(
        report["eigenvalues"]
    )
    report["output_kind"] = "textbook" if is_textbook else "combination"
    if isinstance(dataset, MetricDataset) or dataset.metric in _FORMER_EXTERNAL_METRICS:
        # Version 2 squared the metric's own values, even where those are not lengths.
        distances = np.sqrt(arrays["squared_distances"])
        arrays["squared_distances"] = dataset.from_input_distances(distances)
    header.setdefault("key", None)
    header.setdefault("positions", None)


# Each converts its version to the next, in place.
MIGRATIONS: dict[int, Callable[[Header, Arrays, Dataset], None]] = {
    1: _migrate_version_1,
    2: _migrate_version_2,
}


def migrate_contents(header: Header, arrays: Arrays, dataset: Dataset) -> None:
    """Convert a file's contents to `FORMAT_VERSION` in place; the second input is its X."""
    for version in range(header["version"], FORMAT_VERSION):
        MIGRATIONS[version](header, arrays, dataset)
