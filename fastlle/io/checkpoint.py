"""Storing the costly stages of a fit on disk, under names made from all that they depend on."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fastlle import __version__
from fastlle.data import Dataset
from fastlle.errors import InputError
from fastlle.io.archive import (
    encode_graph,
    load_graph,
    load_indices,
    load_search,
    open_archive,
    write_archive,
)
from fastlle.io.model_file import decode_fit, encode_fit
from fastlle.io.schema import FORMAT_VERSION, SEARCH, encode_fields
from fastlle.kernels.csr import validate_csr
from fastlle.kernels.types import Array
from fastlle.options import Options
from fastlle.pipeline.fit import run_stages
from fastlle.pipeline.model import Model
from fastlle.pipeline.neighborhoods import NeighborResult, check_size, find_neighborhoods
from fastlle.runtime import progress
from fastlle.supervision.target import Target

_logger = logging.getLogger(__name__)
_GRAPH_OPTIONS = "radius", "neighbors_algorithm", "n_landmarks", "min_separation", "repair"


def _compute_digest(*parts: Any) -> str:
    digest = hashlib.sha256(f"{__version__} {FORMAT_VERSION}".encode())
    for part in parts:
        if isinstance(part, tuple):  # `repr` would abbreviate arrays in it
            part = _compute_digest(*part)
        if sparse.issparse(part):
            part = validate_csr(part, "neighbors")
            part = _compute_digest(part.shape, part.data, part.indices, part.indptr)
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
            part = part.shape, part.dtype
        digest.update(repr(part).encode())
    return digest.hexdigest()[:32]


class Checkpoints:
    """A stage whose file is missing or damaged is run again; no error here ends the job."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def _read[Result](
        self, file_name: str, description: str, decode: Callable[[dict[str, Any], Any], Result]
    ) -> Result | None:
        path = self._directory / file_name
        try:
            with open_archive(path, "checkpoint") as (header, arrays):
                result = decode(header, arrays)
        except FileNotFoundError:
            return None
        except (OSError, InputError) as error:
            _logger.warning("a checkpoint is unusable, so that stage runs again: %s", error)
            return None
        _logger.info("took the %s from the checkpoint %s", description, path)
        return result

    def _write(self, file_name: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
        try:
            with progress.track_stage("checkpoint", shown=False):
                self._directory.mkdir(parents=True, exist_ok=True)
                write_archive(self._directory / file_name, "checkpoint", header, arrays)
        except OSError as error:
            _logger.warning("continuing without a checkpoint: %s", error.strerror or error)

    def run(
        self,
        dataset: Dataset,
        options: Options,
        user_graph: Any,
        *,
        target: Target | None = None,
        init: Array | None = None,
    ) -> Model:
        """In place of `pipeline.fit.run_stages`."""
        with progress.track_stage("checkpoint", shown=False):
            input_digest = _compute_digest(
                dataset.source,
                user_graph,
                options.metric,
                options.metric_params,
                target and target.values,
                target and target.classes,
            )
        digest = _compute_digest(input_digest, init, replace(options, n_jobs=None, verbose=False))
        file_name = f"embedding-{digest}.npz"
        if model := self._read(file_name, "embedding", partial(decode_fit, dataset=dataset)):
            return replace(model, options=options)
        search = partial(self._find_neighborhoods, input_digest)
        model = run_stages(dataset, options, user_graph, search, target=target, init=init)
        self._write(file_name, *encode_fit(model))
        return model

    def _find_neighborhoods(
        self,
        input_digest: str,
        dataset: Dataset,
        options: Options,
        user_graph: Any,
        target: Target | None,
        min_recall: float,
    ) -> NeighborResult:
        n_samples = len(dataset)
        digest = _compute_digest(
            input_digest,
            [getattr(options, name) for name in _GRAPH_OPTIONS],
            options.get_neighbor_count(n_samples),
            options.get_seed(),
            min_recall,
            options.target_weight,
            options.resolve_coordinates().coordinates == "lowest",  # the samples keep their order
            user_graph is None or options,
        )
        file_name = f"graph-{digest}.npz"

        def decode_neighbors(header: dict[str, Any], arrays: Any) -> NeighborResult:
            indices = load_indices(arrays, "indices", 0, n_samples)
            return NeighborResult(
                landmark_indices=load_indices(arrays, "landmark_indices", 0, n_samples),
                duplicate_of=load_indices(arrays, "duplicate_of", 0, n_samples),
                dataset=dataset.take(indices),
                graph=load_graph(arrays, len(indices)),
                search=load_search(header, n_samples),
                algorithm=header["algorithm"],
                recall=header["recall"],
                target=target,
            )

        if neighbors := self._read(file_name, "neighbour graph", decode_neighbors):
            check_size(
                len(neighbors.landmark_indices), len(neighbors.dataset), dataset.n_features, options
            )
            return neighbors
        neighbors = find_neighborhoods(dataset, options, user_graph, target, min_recall)
        header = {
            "search": encode_fields(neighbors.search, SEARCH),
            "algorithm": neighbors.algorithm,
            "recall": neighbors.recall,
        }
        arrays = {
            "landmark_indices": neighbors.landmark_indices,
            "duplicate_of": neighbors.duplicate_of,
            "indices": neighbors.dataset.indices,
        }
        self._write(file_name, header, arrays | encode_graph(neighbors.graph))
        return neighbors
