"""A finished fit: its state, and the maps to and from the embedding."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from fastlle.alignment.weights import Ridge, solve_weights
from fastlle.data import Dataset, DenseDataset, create_dataset_from_options
from fastlle.data.ownership import MappedInput, copy_input
from fastlle.data.scaling import Scaling, impute_missing
from fastlle.data.validation import check_shape, to_dense_array
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import NeighborGraph, concatenate_ranges, counts_to_offsets
from fastlle.kernels.csr import CSRArrays, drop_empty_columns
from fastlle.kernels.types import Array
from fastlle.neighbors.base import NeighborIndex
from fastlle.neighbors.search import NeighborSearch
from fastlle.options import Options
from fastlle.pipeline.interpolation import Interpolator, get_interpolation_ridge
from fastlle.report import Report
from fastlle.runtime.threads import limit_threads
from fastlle.supervision.target import Target


@dataclass(kw_only=True)
class Model:
    options: Options
    dataset: Dataset  # every training sample
    embedding: Array
    scales: Array
    status: Array  # for each sample, its index in STATUSES
    component: Array  # for each sample that queries are interpolated from, its component; else -1
    solved: Array  # the input index of each of the graph's samples
    graph: NeighborGraph
    search: NeighborSearch
    ridge: Ridge
    interpolation_ridge: Ridge  # for new samples, and those that are not landmarks
    excluded_ridge: Ridge  # for the samples that repairs excluded from the graph
    report: Report
    refinement_scales: Array | None = None  # take `embedding` to the units of its refinement
    target: Target | None = None  # of a supervised fit
    index: NeighborIndex | None = field(default=None, repr=False)  # of samples with a component
    feature_names: list[str] | None = None
    scaling: Scaling | None = None  # was applied to the training samples, so applies to new ones
    medians: Array | None = None  # replaced missing training values, before any scaling
    array_key: str | None = None  # the training array's key in its file
    column_positions: list[str] | None = None  # the selected columns, if the input had no names
    mapped_input: MappedInput | None = None

    def __getstate__(self) -> dict[str, Any]:
        self.check_input()
        return {
            **vars(replace(self, index=None, mapped_input=None)),
            "dataset": self.dataset.source,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        with limit_threads(state["options"].n_jobs):
            vars(self).update(
                state, dataset=create_dataset_from_options(state["dataset"], state["options"])
            )

    def detach_input(self) -> None:
        """Stop sharing memory with the caller; a mapped file is only watched for changes."""
        self.mapped_input = MappedInput.from_array(self.dataset.source)
        if not self.mapped_input:
            with limit_threads(self.options.n_jobs):
                self.dataset = copy_input(self.dataset)
            for index in self.index, vars(self).get("interpolator") and self.interpolator.index:
                if index:
                    index.rebind_data(self.dataset.data)

    def check_input(self) -> None:
        if self.mapped_input:
            self.mapped_input.check()

    @property
    def _reference_samples(self) -> Array:
        """The input indices of the samples that queries are interpolated from."""
        return np.flatnonzero(self.component >= 0)

    @property
    def _classes(self) -> Array | None:
        return self.target.codes if self.target and self.target.classes else None

    @cached_property
    def interpolator(self) -> Interpolator:
        index = self.index or self.search.build_index(self.dataset.take(self._reference_samples))
        return Interpolator(
            index, self.component, self.search, self.interpolation_ridge, self._classes
        )

    @cached_property
    def solved_index(self) -> NeighborIndex:
        return self.search.build_index(self.dataset.take(self.solved))

    def iterate_interpolators(
        self, samples: Array, is_excluded: bool
    ) -> Iterator[tuple[Array, Interpolator]]:
        """Yield groups of unsolved training samples, each with its interpolator.

        Samples that repairs excluded use the solved ones only. A labeled sample uses its class.
        """
        references = self.solved if is_excluded else self._reference_samples
        ridge = self.excluded_ridge if is_excluded else self.interpolation_ridge

        def create_interpolator(members: Array, classes: Array | None) -> Interpolator:
            index = self.search.build_index(self.dataset.take(members))
            return Interpolator(index, self.component, self.search, ridge, classes)

        if self.target and self.target.classes:
            is_pending = np.ones(len(samples), bool)
            for group, members in self.target.iterate_groups(samples, references):
                is_pending[group] = False
                yield samples[group], create_interpolator(references[members], None)
            samples = samples[is_pending]
        if self.dataset.comm.count_global(len(samples)):
            yield (
                samples,
                create_interpolator(references, self._classes)
                if is_excluded
                else self.interpolator,
            )

    def preprocess_input(self, X: Any) -> Any:
        """Impute and standardize new samples, if the command did so for the training samples."""
        X = X if self.medians is None else impute_missing(X, self.medians)
        return self.scaling.apply(X) if self.scaling else X

    def prepare_queries(self, X: Any) -> Dataset:
        """New samples, prepared as the training samples were."""
        self.check_input()
        return self.dataset.prepare_queries(self.preprocess_input(X))

    @property
    def mode_scales(self) -> Array | None:
        """`refinement_scales`, except for a continuous target, which a mean predicts better."""
        return None if self.target and not self.target.classes else self.refinement_scales

    def transform(self, X: Any) -> Array:
        return self.interpolator.interpolate(
            self.prepare_queries(X), self.embedding, self.mode_scales
        )

    @cached_property
    def column_norms(self) -> Array:
        """Dividing the embedding by these undoes `output_scale`."""
        return np.hypot.reduce(self.embedding, axis=0)

    @cached_property
    def _inverse_interpolator(self) -> Interpolator:
        search = NeighborSearch(self.search.k)
        dataset = DenseDataset.from_input(self.embedding / self.column_norms)
        index = search.build_index(dataset.take(self._reference_samples))
        return Interpolator(index, self.component, search, get_interpolation_ridge(self.ridge))

    def inverse_transform(self, Y: Any) -> Array:
        """Means of the training samples, by the weights that reconstruct Y in the embedding."""
        if self.dataset.metric == "precomputed":
            raise InputError(
                "inverse_transform has no meaning for metric='precomputed': distances give no "
                "input space to return to. Fit on coordinates instead."
            )
        self.check_input()
        Y = to_dense_array(Y)
        check_shape(Y.shape)
        if Y.shape[1] != self.embedding.shape[1]:
            raise InputError(
                f"Y has {Y.shape[1]} columns, but the embedding has "
                f"{self.embedding.shape[1]}. Pass coordinates such as transform returns."
            )
        queries = self._inverse_interpolator.index.dataset.prepare_queries(Y / self.column_norms)
        X = self.dataset.complete_source
        X, columns = drop_empty_columns(X) if sparse.issparse(X) else (X, None)
        batches = []
        for _, weights in self._inverse_interpolator.iterate_weights(queries):
            samples = np.unique(weights.indices)  # avoids a float64 copy of all of X
            batches.append(weights[:, samples] @ X[samples])
        result: Any = np.vstack(batches) if columns is None else sparse.vstack(batches, "csr")
        if columns is not None:
            shape = len(queries), self.dataset.n_features
            result = sparse.csr_array((result.data, columns[result.indices], result.indptr), shape)
        return self.scaling.invert(result) if self.scaling else result

    def _build_edge_matrix(self, values: Array) -> sparse.csr_array:
        """A matrix over the input samples, with a value on each edge of the solved graph."""
        graph = self.graph.relabel_targets(self.solved)
        by_input_index = np.argsort(self.solved)
        edges = concatenate_ranges(graph.indptr[by_input_index], graph.degrees[by_input_index])
        degrees = np.zeros(len(self.dataset), np.int64)
        degrees[self.solved] = graph.degrees
        return CSRArrays(
            counts_to_offsets(degrees), graph.indices[edges], values[edges]
        ).to_csr_array()

    def build_neighbor_matrix(self) -> sparse.csr_array:
        return self._build_edge_matrix(
            self.dataset.to_input_distances(self.graph.squared_distances)
        )

    def build_weight_matrix(self) -> sparse.csr_array:
        """W for the solved samples, and the interpolation weights of all others."""
        self.check_input()
        solved = self.dataset.take(self.solved)
        matrix = self._build_edge_matrix(solve_weights(solved, self.graph, self.ridge))
        excluded = np.setdiff1d(self._reference_samples, self.solved, assume_unique=True)
        groups = chain(
            self.iterate_interpolators(np.flatnonzero(self.component < 0), is_excluded=False),
            self.iterate_interpolators(excluded, is_excluded=True),
        )
        identity = sparse.eye_array(len(self.dataset), format="csc")
        for samples, interpolator in groups:
            for rows, weights in interpolator.iterate_weights(self.dataset.take(samples)):
                matrix = matrix + identity[:, samples[rows]] @ weights
        return sparse.csr_array(matrix)
