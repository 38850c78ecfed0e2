"""Writing the embedding, the model and the report of a fit."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastlle.cli.job import append_details, restore_skipped_rows
from fastlle.cli.training import TrainingInput
from fastlle.io.files import write_atomically
from fastlle.io.writing import write_embedding
from fastlle.kernels.types import Array
from fastlle.pipeline.details import describe_training_samples
from fastlle.pipeline.model import Model
from fastlle.runtime.memory import get_peak_memory
from fastlle.runtime.threads import limit_threads

_MIN_SAMPLES_FOR_QUALITY = 3  # a neighborhood must leave out at least one sample


def write_report(path: Path, model: Model, **extra_entries: Any) -> None:
    from fastlle.cli.info import get_versions

    report = {
        "parameters": asdict(model.options),
        "standardize": model.scaling is not None,
        "features": model.feature_names,
        "versions": get_versions(),
        "report": model.report.to_dict(),
        **extra_entries,
        "peak_memory_bytes": get_peak_memory(),
    }
    with write_atomically(path) as partial_path:
        partial_path.write_text(json.dumps(report, indent=2) + "\n")


def _compute_quality(model: Model) -> dict[str, Any] | None:
    from fastlle.analysis.quality import QualityEvaluator

    if len(model.dataset) < _MIN_SAMPLES_FOR_QUALITY:
        return None
    with limit_threads(model.options.n_jobs):
        Y = model.embedding / model.column_norms
        return QualityEvaluator(model.dataset).quality(Y).to_dict()


def _compute_importance(model: Model) -> dict[str, Any] | None:
    from fastlle.analysis.importance import compute_model_importance

    if model.dataset.metric == "precomputed":
        return None
    return compute_model_importance(model).to_dict()


def write_scored_report(path: Path, model: Model, **extra_entries: Any) -> None:
    write_report(
        path,
        model,
        quality=_compute_quality(model),
        feature_importance=_compute_importance(model),
        **extra_entries,
    )


def write_coordinates(
    arguments: Namespace, model: Model, columns: dict[str, Any], is_complete: Array
) -> None:
    """Write the embedding to -o, if given, with `columns` and any --details."""
    if arguments.details:
        with limit_threads(model.options.n_jobs):
            details = describe_training_samples(model)
        columns = append_details(columns, details, is_complete)
    if arguments.output:
        Y = restore_skipped_rows(model.embedding, is_complete)
        write_embedding(arguments.output, [(Y, columns)], arguments.input)


def write_results(
    arguments: Namespace, model: Model, training: TrainingInput, **report_entries: Any
) -> None:
    """Record in `model` how its input was read, and write each output that `arguments` names."""
    data = training.data
    model.scaling = training.scaling
    model.medians = training.medians
    model.array_key = data.key or arguments.key
    model.feature_names = data.feature_names
    model.column_positions = data.column_positions
    write_coordinates(arguments, model, data.passthrough, training.is_complete)
    if arguments.save_model:
        from fastlle.io.model_file import save_model

        save_model(model, arguments.save_model)
    if arguments.report:
        write_scored_report(arguments.report, model, **report_entries)
