"""Coordinates for the training samples that are not in the solved graph.

Each function writes into `model.embedding` and `model.component`.
"""

from collections.abc import Iterable

import numpy as np

from fastlle.kernels.elementwise import gather_indices
from fastlle.kernels.types import Array
from fastlle.neighbors.masked_index import MaskedIndex, can_mask_samples
from fastlle.pipeline.interpolation import Interpolator
from fastlle.pipeline.model import Model
from fastlle.pipeline.neighborhoods import NeighborResult


def _iterate_interpolators(
    model: Model, neighbors: NeighborResult, excluded: Array
) -> Iterable[tuple[Array, Interpolator]]:
    """Like the model's method, for indices into `neighbors.dataset`, whose index may be reused."""
    samples = neighbors.dataset.indices[excluded]
    index = neighbors.index
    if model.target or not (
        index and index.dataset is neighbors.dataset and can_mask_samples(index, len(excluded))
    ):
        return model.iterate_interpolators(samples, is_excluded=True)
    index = MaskedIndex(index, excluded)
    return [(samples, Interpolator(index, model.component, model.search, model.excluded_ridge))]


def interpolate_excluded(model: Model, neighbors: NeighborResult) -> None:
    """Interpolate the samples that repairs excluded."""
    dataset = model.dataset
    if not dataset.comm.count_global(len(neighbors.dataset) - len(model.solved)):
        return
    excluded = np.flatnonzero(gather_indices(model.component, neighbors.dataset.indices) < 0)
    # The weights of a sample lie in one component, so the mean of their labels is its label.
    has_labels = len(model.report.component_sizes) > 1
    known = np.column_stack([model.embedding, model.component]) if has_labels else model.embedding
    for samples, interpolator in _iterate_interpolators(model, neighbors, excluded):
        values = interpolator.interpolate(dataset.take(samples), known)
        model.embedding[samples] = values[:, : model.embedding.shape[1]]
        model.component[samples] = np.rint(values[:, -1]) if has_labels else 0


def copy_duplicates(model: Model, neighbors: NeighborResult) -> None:
    landmarks = neighbors.landmark_indices
    if len(neighbors.dataset) < len(landmarks):
        model.embedding[landmarks] = model.embedding[neighbors.duplicate_of]
        originals = neighbors.duplicate_of[np.searchsorted(landmarks, neighbors.rounded_duplicates)]
        model.component[neighbors.rounded_duplicates] = model.component[originals]


def interpolate_non_landmarks(model: Model, neighbors: NeighborResult) -> None:
    if len(neighbors.landmark_indices) == len(model.dataset):
        return
    others = np.delete(np.arange(len(model.dataset)), neighbors.landmark_indices)
    for samples, interpolator in model.iterate_interpolators(others, is_excluded=False):
        model.embedding[samples] = interpolator.interpolate(
            model.dataset.take(samples), model.embedding, model.mode_scales
        )
