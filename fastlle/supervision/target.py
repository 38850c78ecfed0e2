"""The labels or the continuous target of a supervised fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from fastlle.data import Dataset, SparsePrecomputedDataset
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import counts_to_offsets
from fastlle.kernels.types import Array
from fastlle.options import Options

# None, NaN and pandas' missing values as text, and scikit-learn's mark of an unlabeled sample.
_MISSING_NUMBERS = frozenset({"None", "nan", "NaT", "<NA>", ""})
_MISSING_LABELS = _MISSING_NUMBERS | {"-1"}
_RMS_DIFFERENCE = 2**0.5  # of two random values, in standard deviations; counts as two classes do
# A continuous target is searched within quantile bins, which must be far larger than a
# neighborhood to hold close samples, and of bounded size for a search in linear time.
_MIN_BIN_COUNT = 8
_MAX_BIN_SIZE = 2000


def _format_label(label: Any) -> str:
    """Return the text that identifies a label, in which 3, 3.0 and "3" are equal."""
    return str(int(float(label))) if _is_integral_float(label) else str(label)


def _is_integral_float(label: Any) -> bool:
    return isinstance(label, float | np.floating) and float(label).is_integer()


def _to_vector(y: Any, n_samples: int) -> Array:
    vector = np.asarray(y) if hasattr(y, "__array__") else np.array(y, object)
    if vector.shape not in ((n_samples,), (n_samples, 1)):
        raise InputError(
            f"y has shape {vector.shape}, but must have ({n_samples},): one value for each sample."
        )
    return vector.ravel()


def _encode_labels(y: Array, known_classes: Sequence[str]) -> tuple[Array, list[str]]:
    """Return each label's index in `known_classes` followed by the new classes, and that list."""
    if y.dtype == object:
        y = np.array([_format_label(label) for label in y], np.dtypes.StringDType())
    distinct, inverse = np.unique(y, return_inverse=True)
    names = [_format_label(label) for label in distinct]
    classes = [*known_classes, *sorted(set(names) - _MISSING_LABELS - set(known_classes))]
    codes = {name: code for code, name in enumerate(classes)}
    return np.array([codes.get(name, np.nan) for name in names], float)[inverse], classes


def _parse_numbers(y: Array) -> Array:
    if y.dtype.kind not in "biuf":
        y = np.array(
            [v if isinstance(v, Real) or str(v) not in _MISSING_NUMBERS else np.nan for v in y],
            object,
        )
    try:
        values = y.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"target_metric='euclidean' needs numbers in y: {error}.") from None
    if np.isinf(values).any():
        raise InputError(f"y[{np.isinf(values).argmax()}] is infinite. Use NaN if it is missing.")
    return values


def _parse_target(y: Array, known_classes: Sequence[str] | None) -> tuple[Array, list[str] | None]:
    return (_parse_numbers(y), None) if known_classes is None else _encode_labels(y, known_classes)


def _split_by_code(codes: Array, n_codes: int) -> list[Array]:
    """Return the indices that have each code in [0, n_codes); -1 is in no group."""
    offsets = counts_to_offsets(np.bincount(codes + 1, minlength=n_codes + 1))
    return np.split(np.argsort(codes, stable=True), offsets[1:-1])[1:]


@dataclass(frozen=True, kw_only=True)
class Target:
    values: Array  # for each input sample, a number or an index in `classes`; NaN if missing
    classes: list[str] | None  # None for a continuous target

    @classmethod
    def from_input(cls, y: Any, dataset: Dataset, options: Options) -> Self | None:
        """Return None if there is no `y`, or `options.target_weight` is 0."""
        if y is None or not options.target_weight:
            return None
        if isinstance(dataset, SparsePrecomputedDataset):
            raise InputError(
                "target_weight does not support a sparse matrix with metric='precomputed', which "
                "lacks the distances to a sample's own class. Pass features or dense distances."
            )
        is_categorical = options.target_metric == "categorical"
        values, classes = _parse_target(_to_vector(y, len(dataset)), [] if is_categorical else None)
        if np.isnan(values).all():
            raise InputError("Every value of y is missing. Pass labels, or use target_weight=0.")
        if classes and 2 * len(classes) > len(dataset):
            raise InputError(
                f"y has {len(classes):,} distinct labels for {len(dataset):,} samples, so most "
                "classes have one sample. For a continuous target, use target_metric='euclidean'."
            )
        return cls(values=values, classes=classes)

    def append_samples(self, y: Any, n_samples: int) -> Self:
        """Return the target with `n_samples` more values, which are missing if `y` is None."""
        vector = np.full(n_samples, np.nan) if y is None else _to_vector(y, n_samples)
        values, classes = _parse_target(vector, self.classes)
        return replace(self, values=np.concatenate([self.values, values]), classes=classes)

    @cached_property
    def codes(self) -> Array:
        """For each sample, an integer that is equal for equal values; -1 if it is missing."""
        codes = self.values
        if self.classes is None:
            codes = np.unique(self.values, return_inverse=True)[1]
        return np.where(np.isnan(self.values), -1, codes).astype(np.int64)

    @cached_property
    def standardized_values(self) -> Array:
        """A continuous target, centered, in the unit in which two classes differ by 1."""
        values = self.values / (np.nanmax(abs(self.values)) or 1)  # avoids overflow
        return (values - np.nanmean(values)) / (_RMS_DIFFERENCE * np.nanstd(values) or 1)

    def compute_disagreements(self, first: Array, second: Array) -> Array:
        """Return the squared difference for pairs of input indices; 0 if a value is missing."""
        if self.classes is not None:
            return (abs(self.values[first] - self.values[second]) > 0).astype(float)
        values = self.standardized_values
        return np.nan_to_num((values[first] - values[second]) ** 2, copy=False)

    def _list_partitions(self) -> list[Array]:
        """Return the classes, or two staggered binnings, so that no bin edge cuts the graph."""
        if self.classes is not None:
            return [self.codes]
        known = self.values[self.codes >= 0]
        n_bins = max(_MIN_BIN_COUNT, len(known) // _MAX_BIN_SIZE)
        edges = np.quantile(known, np.arange(1, 2 * n_bins) / (2 * n_bins), method="lower")
        return [
            np.where(self.codes < 0, -1, np.searchsorted(edges[start::2], self.values))
            for start in (0, 1)
        ]

    def iterate_groups(self, queries: Array, candidates: Array) -> Iterator[tuple[Array, Array]]:
        """Yield positions in two arrays of input indices, for each group of similar values."""
        for codes in self._list_partitions():
            n_codes = int(codes.max()) + 1
            for group in zip(
                _split_by_code(codes[queries], n_codes),
                _split_by_code(codes[candidates], n_codes),
                strict=True,
            ):
                if len(group[0]) and len(group[1]):
                    yield group
