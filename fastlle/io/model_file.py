"""Model files; docs/model-files.md describes the format."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse

from fastlle.alignment.weights import Ridge
from fastlle.data import Dataset, create_dataset_from_options
from fastlle.data.scaling import Scaling
from fastlle.errors import InputError
from fastlle.io import schema
from fastlle.io.archive import (
    encode_graph,
    load_floats,
    load_graph,
    load_indices,
    load_search,
    open_archive,
    write_archive,
)
from fastlle.io.migrations import migrate_contents
from fastlle.io.schema import decode_fields, encode_fields
from fastlle.options import Options
from fastlle.pipeline.model import Model
from fastlle.report import STATUSES, Report
from fastlle.runtime.threads import limit_threads
from fastlle.supervision.target import Target


def encode_fit(model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and arrays of everything but the training data."""
    model.check_input()
    if callable(model.options.metric):
        raise InputError("A model whose metric is a function cannot be saved. Use a metric's name.")
    options = model.options
    if hasattr(options.random_state, "bytes"):
        options = replace(options, random_state=model.search.seed)
    header = {
        "parameters": encode_fields(options, schema.PARAMETERS),
        "search": encode_fields(model.search, schema.SEARCH),
        "ridge": encode_fields(model.ridge, schema.RIDGE),
        "placing_ridge": encode_fields(model.interpolation_ridge, schema.RIDGE),
        "aside_ridge": encode_fields(model.excluded_ridge, schema.RIDGE),
        "report": encode_fields(model.report, schema.REPORT),
        "feature_names": model.feature_names,
        "key": model.array_key,
        "positions": model.column_positions,
    }
    arrays = {
        "embedding": model.embedding,
        "scales": model.scales,
        "status": model.status,
        "component": model.component,
        "solved": model.solved,
    }
    if model.refinement_scales is not None:
        arrays["refinement_scales"] = model.refinement_scales
    if model.target:
        header["classes"] = model.target.classes
        arrays["target"] = np.nan_to_num(model.target.values)
        arrays["has_target"] = (model.target.codes >= 0).astype(np.int8)
    return header, arrays | encode_graph(model.graph)


def _load_ridge(stored: dict[str, Any]) -> Ridge:
    reg, rule, d = decode_fields(Ridge, stored, schema.RIDGE)
    Options(reg=float(reg), reg_rule="trace" if rule in ("distance", "inverse") else rule)
    return Ridge(float(reg), rule, max(0, int(d)))


def _load_target(header: dict[str, Any], arrays: Any, n_samples: int) -> Target:
    classes = header["classes"]
    values = load_floats(arrays, "target", n_samples)
    if classes is not None:
        classes = [str(name) for name in classes]
        load_indices({"target": values.astype(np.int64)}, "target", 0, len(classes))
    has_value = load_indices(arrays, "has_target", 0, 2, n_samples)
    return Target(values=np.where(has_value, values, np.nan), classes=classes)


def decode_fit(header: dict[str, Any], arrays: Any, dataset: Dataset) -> Model:
    """Build the model that `encode_fit` stored, after validating everything that kernels index."""
    n = len(dataset)
    options = decode_fields(Options, header["parameters"], schema.PARAMETERS)
    solved = load_indices(arrays, "solved", 0, n)
    component = load_indices(arrays, "component", -1, n, n)
    if len(np.unique(solved)) < len(solved) or component[solved].min() < 0:
        raise InputError("solved must list distinct samples, each with a component of at least 0.")
    report = decode_fields(Report, header["report"], schema.REPORT)
    load_floats(
        {"eigenvalues": np.array(report.eigenvalues, float)}, "eigenvalues", options.n_components
    )
    str(report)  # raises if a field has the wrong type
    feature_names = header["feature_names"]
    if feature_names is not None and not all(isinstance(name, str) for name in feature_names):
        raise InputError("feature_names must be a list of strings, or null.")
    refinement_scales = None
    if report.output_kind == "refined":
        refinement_scales = load_floats(arrays, "refinement_scales", options.n_components)
    return Model(
        refinement_scales=refinement_scales,
        target=_load_target(header, arrays, n) if options.target_weight else None,
        options=options,
        dataset=dataset,
        embedding=load_floats(arrays, "embedding", n, options.n_components),
        scales=load_floats(arrays, "scales", options.n_components),
        status=load_indices(arrays, "status", 0, len(STATUSES), n).astype(np.int8),
        component=component,
        solved=solved,
        graph=load_graph(arrays, len(solved)),
        search=load_search(header, n),
        report=report,
        feature_names=feature_names,
        array_key=header["key"],
        column_positions=header["positions"],
        ridge=_load_ridge(header["ridge"]),
        interpolation_ridge=_load_ridge(header["placing_ridge"]),
        excluded_ridge=_load_ridge(header["aside_ridge"]),
    )


def save_model(model: Model, path: str | PathLike[str]) -> None:
    header, arrays = encode_fit(model)
    X = model.dataset.source
    if sparse.issparse(X):
        header["sparse_shape"] = X.shape
        arrays |= {"X_data": X.data, "X_indices": X.indices, "X_indptr": X.indptr}
    else:
        arrays["X"] = X
    if model.medians is not None:
        arrays["medians"] = model.medians
    if model.scaling:
        arrays |= encode_fields(model.scaling, schema.SCALING)
    write_archive(path, "model", header, arrays)


def load_model(path: str | PathLike[str]) -> Model:
    with open_archive(path, "model") as (header, arrays), limit_threads():
        if "sparse_shape" in header:
            parts = tuple(arrays[name] for name in ("X_data", "X_indices", "X_indptr"))
            X = sparse.csr_array(parts, tuple(header["sparse_shape"]))
        else:
            X = arrays["X"]
        dataset = create_dataset_from_options(X, Options(**header["parameters"]), is_fitted=True)
        migrate_contents(header, arrays, dataset)
        model = decode_fit(header, arrays, dataset)
        if "centre" in arrays:
            model.scaling = decode_fields(
                Scaling,
                {key: load_floats(arrays, key, X.shape[1]) for key in schema.SCALING},
                schema.SCALING,
            )
        if "medians" in arrays:
            model.medians = load_floats(arrays, "medians", X.shape[1])
    return model
