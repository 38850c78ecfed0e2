"""Scores of how well an embedding preserves neighborhoods, estimated from a random subset."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from itertools import batched
from typing import Any

import numpy as np
from scipy import sparse

from fastlle.analysis.inputs import get_scaled_coordinates, is_estimator
from fastlle.coordinates.distortion import has_dependent_axes
from fastlle.coordinates.ranks import BLUR, N_TRUE_NEIGHBORS, count_closer_samples
from fastlle.data import (
    Dataset,
    DenseDataset,
    MetricDataset,
    PrecomputedDataset,
    SparsePrecomputedDataset,
    create_dataset,
    create_dataset_from_options,
)
from fastlle.data.scaling import impute_missing
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import invert_indices
from fastlle.kernels.types import Array
from fastlle.neighbors.search import NeighborSearch
from fastlle.repair.duplicates import find_first_duplicates
from fastlle.runtime.threads import enable_blas_threads, limit_threads

_DEFAULT_N_NEIGHBORS = 5  # as in scikit-learn's trustworthiness
# Ranks are counted among this many reference samples per query, and scaled to all samples.
_REFERENCES_PER_QUERY = 5
# A sample's vicinity is its nearest 1%, about what a viewer takes for one region of a plot,
_VICINITY_FRACTION = 0.01
# and at least this multiple of the neighbor count, so that a mild distortion is not penalized.
_MIN_VICINITY_FACTOR = 3
# `score` uses fewer neighbors on tiny data, so that a vicinity is at most a quarter of it.
_MIN_SAMPLES_PER_NEIGHBOR = 4 * _MIN_VICINITY_FACTOR
# Correct embeddings of flat data stay above this precision and recall.
_MIN_RATE_WITHOUT_NOTE = 0.9

# Up to this many features, `count_closer_samples` is faster than a matrix product.
_MAX_FEATURES_FOR_KERNEL = 32
_DISTANCE_BATCH_SIZE = 250  # queries; keeps the distance matrix near 25 MB
_EMBEDDINGS_PER_PASS = 5  # each adds its neighbors to that matrix as columns
_PATH_BATCH_COUNT = 16  # divides a batch further, since a row of path lengths covers all samples
_PROJECTION_BATCH_SIZE = 8192  # avoids a float64 copy of the whole input
_TIE_TOLERANCE = 1e-12  # distances that are equal up to rounding are not closer
# On a sparse distance graph each query visits every sample; this bounds the total of visits,
_MAX_PATH_VISITS = 10_000_000
# unless fewer queries than this would remain, whose scores would be too noisy.
_MIN_PATH_QUERIES = 100


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Each score is at most 1, and higher is better."""

    score: float  # the harmonic mean of the next two
    neighbor_precision: float  # falls for false neighbors, as in a fold
    neighbor_recall: float  # falls for lost neighbors, as in a tear or a collapse
    trustworthiness: float  # rank-based: are neighbors in Y close in X?
    continuity: float  # rank-based: are neighbors in X close in Y?
    visible_neighbors: float  # the recall on a square plot, where all axes have equal variance


@dataclass(frozen=True, kw_only=True)
class Quality(Scores):
    """The result of `quality`. It prints as a table."""

    pca: Scores | None  # None if PCA does not apply, as for a distance matrix
    notes: list[str]  # the measured defects of the embedding

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        columns = {"this": self} | ({"PCA": self.pca} if self.pca else {})
        lines = [f"{'':18}" + "".join(f"{title:>7}" for title in columns)]
        for field in fields(Scores):
            values = (getattr(scores, field.name) for scores in columns.values())
            lines.append(f"{field.name:18}" + "".join(f"{value:7.3f}" for value in values))
        return "\n".join(lines + [f"- {note}" for note in self.notes])


def find_query_neighbors(dataset: Dataset, query_indices: Array, k: int) -> Array:
    """Return the indices of the `k` nearest other samples, of shape (n_queries, k)."""
    graph = NeighborSearch(k).query_subset(dataset, query_indices, np.arange(len(dataset)))
    return graph.indices.reshape(len(query_indices), -1)


def _compute_input_distances(dataset: Dataset, query_indices: Array, indices: Array) -> Array:
    """Return a matrix that increases with the input distance from each query to each sample."""
    from sklearn.metrics import euclidean_distances

    if isinstance(dataset, PrecomputedDataset):
        return dataset.data[np.ix_(query_indices, indices)]
    if isinstance(dataset, SparsePrecomputedDataset):
        batches = np.array_split(query_indices, _PATH_BATCH_COUNT)
        return np.vstack([dataset.compute_paths_from(batch)[:, indices] for batch in batches])
    queries = dataset.data[query_indices]
    samples = dataset.data[indices]
    if isinstance(dataset, MetricDataset):
        return dataset.compute_pairwise_distances(queries, samples)
    if not sparse.issparse(samples):
        # |q|² - 2 q·s + |s|² cancels catastrophically far from the origin.
        origin = samples[0].astype(float)
        queries = queries - origin
        samples = samples - origin
    with enable_blas_threads(len(indices)):
        return euclidean_distances(queries, samples, squared=True)


def _describe_defects(scores: Scores, Y: Array) -> list[str]:
    """State what was measured. Only `diagnose`, which can test a setting, recommends one."""
    notes = []
    if scores.neighbor_precision < _MIN_RATE_WITHOUT_NOTE:
        notes.append(
            f"{1 - scores.neighbor_precision:.0%} of the neighbors in the embedding are not close "
            "in the input: distinct regions overlap."
        )
    if scores.neighbor_recall < _MIN_RATE_WITHOUT_NOTE:
        notes.append(
            f"{1 - scores.neighbor_recall:.0%} of the neighbors in the input are torn apart in "
            "the embedding, or lie in a region too dense to resolve."
        )
    if has_dependent_axes(Y):
        notes.append("One axis is nearly a function of the others.")
    return notes


class QualityEvaluator:
    """Scores embeddings of one dataset, all on the same query samples."""

    def __init__(
        self,
        dataset: Dataset,
        n_neighbors: int | None = None,
        n_queries: int | None = 2000,
        seed: int = 0,
    ) -> None:
        """`n_neighbors=None` adapts to a tiny dataset; `n_queries=None` scores every sample."""
        n_samples = len(dataset)
        max_neighbors = (n_samples - 1) // 2
        if n_neighbors is None:
            n_neighbors = max(1, min(_DEFAULT_N_NEIGHBORS, max_neighbors))
        if not 1 <= n_neighbors <= max_neighbors:
            raise InputError(
                f"n_neighbors={n_neighbors} is out of range [1, {max_neighbors}]: it must be less "
                f"than half of n_samples={n_samples}."
            )
        if n_queries is None:
            n_queries = n_samples
        elif n_queries < 1:
            raise InputError(f"sample={n_queries} must be at least 1, or None for every sample.")
        elif isinstance(dataset, SparsePrecomputedDataset):
            n_queries = min(n_queries, max(_MIN_PATH_QUERIES, _MAX_PATH_VISITS // n_samples))
        n_references = min(n_samples, n_queries * _REFERENCES_PER_QUERY)
        references = np.random.default_rng(seed).choice(n_samples, n_references, replace=False)

        self._dataset = dataset
        self._n_neighbors = n_neighbors
        self._query_indices = np.sort(references[:n_queries])
        self._reference_indices = np.sort(references)
        self._first_duplicates = find_first_duplicates(dataset)
        self._input_neighbors = find_query_neighbors(
            dataset, self._query_indices, max(n_neighbors, N_TRUE_NEIGHBORS)
        )

    def _convert_counts_to_ranks(self, closer_counts: Array) -> Array:
        """Scale counts among the references, which include the query, to ranks in the dataset."""
        n_others = len(self._dataset) - 1
        return 1 + np.maximum(closer_counts - 1, 0) * n_others / (len(self._reference_indices) - 1)

    def _compute_euclidean_ranks(self, coordinates: Array, targets: Array) -> Array:
        """Return the rank of `targets[q, m]` by its distance from query q in `coordinates`."""
        query_points = coordinates[self._query_indices].astype(float)
        target_points = coordinates[targets].astype(float)
        reference_points = coordinates[self._reference_indices].astype(float)
        closer_counts = count_closer_samples(query_points, target_points, reference_points)
        # Ties at distance 0 count as closer, which is a defect only for distinct samples.
        groups = self._first_duplicates
        is_duplicate = groups[targets] == groups[self._query_indices, None]
        closer_counts[is_duplicate & (target_points == query_points[:, None]).all(axis=2)] = 0
        return self._convert_counts_to_ranks(closer_counts)

    def _compute_input_ranks(self, targets: Array) -> Array:
        """Return the rank of `targets[q, m]` by its input distance from query q."""
        dataset = self._dataset
        is_euclidean = isinstance(dataset, DenseDataset) and dataset.metric == "euclidean"
        if is_euclidean and dataset.n_features <= _MAX_FEATURES_FOR_KERNEL:
            return self._compute_euclidean_ranks(dataset.data, targets)
        references = self._reference_indices
        closer_counts = np.empty(targets.shape, np.int64)
        for start in range(0, len(targets), _DISTANCE_BATCH_SIZE):
            batch = slice(start, start + _DISTANCE_BATCH_SIZE)
            extra_indices = np.setdiff1d(targets[batch], references)
            indices = np.concatenate([references, extra_indices])
            distances = _compute_input_distances(dataset, self._query_indices[batch], indices)
            columns = invert_indices(indices, len(dataset))[targets[batch]]
            limits = np.take_along_axis(distances, columns, axis=1) * (1 - _TIE_TOLERANCE)
            to_references = np.sort(distances[:, : len(references)])
            closer_counts[batch] = list(map(np.searchsorted, to_references, limits, strict=True))
        return self._convert_counts_to_ranks(closer_counts)

    def _compute_rank_score(self, ranks: Array) -> float:
        """Return 1 - 2 mean(max(rank - k, 0)) / (2 N - 3 k - 1), as Venna and Kaski define it."""
        k = self._n_neighbors
        return float(1 - np.maximum(ranks - k, 0).mean() * 2 / (2 * len(self._dataset) - 3 * k - 1))

    def _compute_vicinity_fraction(self, ranks: Array, n_neighbors: int) -> float:
        """Return the fraction of `ranks` that lie within a sample's vicinity."""
        size = max(_MIN_VICINITY_FACTOR * n_neighbors, int(len(self._dataset) * _VICINITY_FRACTION))
        return float((ranks <= size).mean())

    def _compute_recall(self, Y: Array, n_neighbors: int) -> float:
        """Return the fraction of input neighbors that are in the query's vicinity in `Y`."""
        ranks = self._compute_euclidean_ranks(Y, self._input_neighbors[:, :n_neighbors])
        return self._compute_vicinity_fraction(ranks, n_neighbors)

    def _make_neighborhoods_isotropic(self, Y: Array) -> Array:
        """Divide each axis by its mean difference between input neighbors.

        This restores the proportions of an elongated manifold, whatever the scale of the columns.
        """
        neighbors = self._input_neighbors[:, :N_TRUE_NEIGHBORS]
        mean_steps = abs(Y[neighbors] - Y[self._query_indices, None]).mean(axis=(0, 1))
        return Y / np.maximum(mean_steps, BLUR)

    def _find_embedding_neighbors(self, Y: Array, k: int) -> Array:
        return find_query_neighbors(DenseDataset.from_input(Y), self._query_indices, k)

    def _blur_embedding(self, Y: Array) -> tuple[Array, Array]:
        """Return `Y` as a square plot shows it, and with isotropic neighborhoods."""
        deviations = Y[self._reference_indices].std(axis=0)
        standardized = Y / np.where(deviations > 0, deviations, 1)
        # The blur hides differences that no plot resolves. Duplicates must stay coincident.
        noise = BLUR * np.random.default_rng(0).standard_normal(Y.shape)
        isotropic = self._make_neighborhoods_isotropic(standardized + noise[self._first_duplicates])
        return standardized + noise, isotropic

    def _score_embeddings(self, embeddings: tuple[Array, ...]) -> Iterator[Scores]:
        k = self._n_neighbors
        score_k = min(N_TRUE_NEIGHBORS, max(1, len(self._dataset) // _MIN_SAMPLES_PER_NEIGHBOR))
        views = [(Y, *self._blur_embedding(Y)) for Y in embeddings]
        # One call ranks all sets of neighbors, since the input distances dominate the cost.
        neighbors = [
            self._find_embedding_neighbors(coordinates, count)
            for Y, _, isotropic in views
            for coordinates, count in ((Y, k), (isotropic, score_k))
        ]
        all_input_ranks = np.hsplit(self._compute_input_ranks(np.hstack(neighbors)), len(views))
        for (Y, plotted, isotropic), input_ranks in zip(views, all_input_ranks, strict=True):
            embedding_ranks = self._compute_euclidean_ranks(Y, self._input_neighbors[:, :k])
            precision = self._compute_vicinity_fraction(input_ranks[:, k:], score_k)
            recall = self._compute_recall(isotropic, score_k)
            yield Scores(
                score=2 * precision * recall / (precision + recall or 1),
                neighbor_precision=precision,
                neighbor_recall=recall,
                trustworthiness=self._compute_rank_score(input_ranks[:, :k]),
                continuity=self._compute_rank_score(embedding_ranks),
                visible_neighbors=self._compute_recall(plotted, N_TRUE_NEIGHBORS),
            )

    def compute_scores(self, embeddings: Iterable[Array]) -> list[Scores]:
        """Score each embedding. Several in one call share the input distances."""
        groups = batched(embeddings, _EMBEDDINGS_PER_PASS, strict=False)
        return [scores for group in groups for scores in self._score_embeddings(group)]

    def compare_with_pca(self, embeddings: list[Array]) -> tuple[list[Scores], Scores | None]:
        """Return the scores of `embeddings`, and those of PCA if it applies."""
        projection = self._project_on_principal_axes(embeddings[0].shape[1])
        if projection is None:
            return self.compute_scores(embeddings), None
        *scores, pca_scores = self.compute_scores([*embeddings, projection])
        return scores, pca_scores

    def _project_on_principal_axes(self, n_components: int) -> Array | None:
        """Return all samples under PCA fitted to the references, or None if PCA does not apply."""
        from sklearn.decomposition import PCA

        X = self._dataset.data
        max_components = min(len(self._reference_indices), X.shape[1]) - sparse.issparse(X)
        if self._dataset.metric == "precomputed" or n_components > max_components:
            return None
        references = X[self._reference_indices].astype(float)
        origin = 0 if sparse.issparse(X) else references[0]
        axes = PCA(n_components, random_state=0).fit(references - origin).components_.T
        projections = [
            (X[start : start + _PROJECTION_BATCH_SIZE] - origin) @ axes
            for start in range(0, X.shape[0], _PROJECTION_BATCH_SIZE)
        ]
        return np.vstack(projections)

    def quality(self, Y: Array) -> Quality:
        """Return the scores of `Y` and of PCA, with notes."""
        (scores,), pca_scores = self.compare_with_pca([Y])
        return Quality(**asdict(scores), pca=pca_scores, notes=_describe_defects(scores, Y))


def _create_input_dataset(X: Any, Y: Any, metric: Any, metric_params: Any) -> Dataset:
    """Wrap `X`. If `Y` is an estimator, preprocess and measure `X` as its fit did."""
    model = getattr(Y, "_model", None)
    if model is not None:
        X = X if model.medians is None else impute_missing(X, model.medians)
        X = model.scaling.apply(X) if model.scaling else X
        if metric is None and metric_params is None:
            return create_dataset_from_options(X, model.options)
    if metric is None:
        metric = getattr(Y, "metric", "euclidean") if is_estimator(Y) else "euclidean"
    return create_dataset(X, metric, metric_params)


def quality(
    X: Any,
    Y: Any,
    *,
    n_neighbors: int = _DEFAULT_N_NEIGHBORS,
    sample: int | None = 2000,
    metric: Any = None,
    metric_params: dict[str, Any] | None = None,
    random_state: int = 0,
) -> Quality:
    """Score the embedding Y of X, and PCA for comparison.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
    Y : array of shape (n_samples, n_components), or a model fitted to X
        A model is scored in the proportions of its `scales_`.
    n_neighbors : int
        For trustworthiness and continuity.
    sample : int or None
        The number of samples to score. If it is None or at least n_samples, the scores are exact.
    metric, metric_params
        As for `LocallyLinearEmbedding`. By default the model's, or "euclidean" for an array.
    random_state : int
        The seed that selects the scored samples.

    Returns
    -------
    Quality
        It prints as a table. `score` is the harmonic mean of `neighbor_precision` and
        `neighbor_recall`. It also has `trustworthiness`, `continuity` and `visible_neighbors`,
        the same scores for `pca`, and `notes` on the defects found.

    Examples
    --------
    >>> from fastlle.gallery import swiss_roll
    >>> X, sheet = swiss_roll(2000)
    >>> quality(X, sheet).score > 0.99
    True
    """
    with limit_threads():
        coordinates, _ = get_scaled_coordinates(Y)
        dataset = _create_input_dataset(X, Y, metric, metric_params)
        if len(coordinates) != len(dataset):
            raise InputError(
                f"Y has {len(coordinates)} samples, but X has {len(dataset)}. "
                "Pass the embedding of X."
            )
        if not np.isfinite(coordinates).all():
            raise InputError("Y contains NaN or infinity. Drop those samples from X and Y.")
        # This rescales extreme magnitudes, whose squares would overflow or underflow.
        coordinates = DenseDataset.from_input(coordinates).data
        return QualityEvaluator(dataset, n_neighbors, sample, random_state).quality(coordinates)
