"""Converting Arrow tables to a feature matrix and the columns that are copied to the output."""

import logging
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from fastlle.errors import InputError
from fastlle.io import cells, index_columns
from fastlle.io.input_data import InputData, ReadOptions
from fastlle.io.names import find_columns, match_features
from fastlle.io.totals import SummaryRowFinder
from fastlle.kernels.types import Array

logger = logging.getLogger(__name__)

_MAX_LISTED_ERRORS = 30  # keeps the message on one screen


def _format_names(names: list[str]) -> str:
    """Return `names` as shell arguments for a list flag."""
    return " ".join(map(shlex.quote, names if "," in "".join(names) else [",".join(names)]))


class _ColumnError(NamedTuple):
    name: str
    description: str
    is_missing_value: bool = False


def _format_errors(errors: list[_ColumnError], has_header: bool) -> str:
    listed = [f"{error.name!r} {error.description}" for error in errors[:_MAX_LISTED_ERRORS]]
    if len(errors) > len(listed):
        listed.append(f"and {len(errors) - len(listed):,} more")
    message = f"Column {'; '.join(listed)}."
    if unusable_names := [error.name for error in errors if not error.is_missing_value]:
        names = _format_names(unusable_names)
        message += (
            f" Pass --keep {names} to copy to the output, or --exclude {names} to leave out "
            "(see also --id-column, --label-column and --columns), or correct the values"
            f"{'' if has_header else ' (or pass --header)'}."
        )
    if len(unusable_names) < len(errors):
        message += " For missing values, pass --missing skip or --missing median."
    return message


@dataclass(kw_only=True)
class TableConverter:
    """Converts the batches of one table; the first batch decides the role of each column."""

    names: list[str]
    read_options: ReadOptions
    has_header: bool = True
    decimal: str = "."
    index_names: Collection[str] = ()  # columns that the file declares to be an index
    locate_row: Callable[[int], str] = lambda index: f"data row {index + 1:,}"
    reject_summary_rows: bool = False
    row_count: int = field(default=0, init=False)  # in the batches converted so far

    def __post_init__(self) -> None:
        self.read_options = self.read_options.split_comma_lists(self.names)
        self._feature_columns: list[int] = []
        self._passthrough_columns: list[int] = []
        self._index_columns: list[int] = []
        self._errors: list[_ColumnError] = []  # of all columns, so that one message names them
        self._summary_finder = SummaryRowFinder()

    def _is_feature_name_column(self, column: Any) -> bool:
        """Whether the first column of a transposed table names the features, or is a sample."""
        name = self.names[0]
        if index_columns.is_unnamed(name) or cells.parse_numbers(column, self.decimal) is None:
            return True
        is_ambiguous = index_columns.is_index_column(
            name, column
        ) or index_columns.has_distinct_integers(column)
        if is_ambiguous and not self.read_options.columns:
            raise InputError(
                f"Column {name!r} could name the features, or be a sample. Name it with "
                "--id-column, or list the samples with --columns."
            )
        return False

    def _is_index(self, index: int, column: Any) -> bool:
        name = self.names[index]
        if self.read_options.transpose:
            return (
                index == 0
                and not self.read_options.id_column
                and self._is_feature_name_column(column)
            )
        return not (self.read_options.columns or cells.is_vector_type(column.type)) and (
            name in self.index_names or index_columns.is_index_column(name, column)
        )

    def _assign_roles(self, table: pa.Table) -> None:
        read_options = self.read_options
        names = self.names
        passthrough = list(dict.fromkeys(find_columns(read_options.passthrough_names, names)))
        named_features = read_options.find_features(
            names, self.has_header and not read_options.transpose
        )
        assigned = {
            *passthrough,
            *find_columns(read_options.exclude or [], names),
            *(named_features or []),
        }
        unassigned = [
            index
            for index, name in enumerate(names)
            if index not in assigned
            and (
                (self.has_header and name.strip())
                or not pc.all(cells.find_blanks(table[index])).as_py()
            )
        ]
        columns = table.columns  # far faster than indexing a wide table
        self._index_columns = [i for i in unassigned if self._is_index(i, columns[i])]
        vectors = [i for i in unassigned if cells.is_vector_type(columns[i].type)]
        scalars = sorted({*unassigned} - {*self._index_columns, *vectors})
        self._feature_columns = named_features or vectors or scalars
        self._passthrough_columns = self._index_columns + passthrough
        if not self._feature_columns:
            raise InputError("No column is left to embed. Name the features with --columns.")
        if read_options.transpose:
            return
        for index in self._index_columns:
            label = repr(names[index]) if names[index].strip() else index + 1
            logger.warning(
                f"column {label} numbers the rows or holds ids, so it is copied to the output and "
                "is not a feature (name it in --columns to use it)"
            )
        if named_features or not self.has_header:
            return
        find_columns([names[index] for index in self._feature_columns], names)  # must be unique
        if vectors and scalars:
            listed = _format_names([names[index] for index in scalars])
            logger.warning(f"only the vectors are embedded; --keep {listed} would copy the rest")
        self._errors += [
            _ColumnError(names[index], "holds distinct integers, so it could be an id or a feature")
            for index in self._feature_columns
            if index_columns.is_ambiguous_id(names[index], table[index])
        ]

    def _locate(self, index_in_batch: Any) -> str:
        return self.locate_row(self.row_count + int(index_in_batch))

    def _convert_column(self, column: Any, name: str) -> Any:
        """Return a float column, or a matrix for lists; zeros after an error is recorded."""
        if (numbers := cells.parse_numbers(column, self.decimal)) is not None:
            return numbers
        message = f"holds {column.type}, not numbers"
        if cells.is_text_type(column.type):
            row = cells.find_first_non_number(column, self.decimal)
            message = (
                f"has {column[row].as_py()[:60]!r} in {self._locate(row)}, which is not a number"
            )
        elif cells.is_vector_type(column.type):
            lengths, length = cells.get_vector_lengths(column)
            is_ragged = (lengths != length) & (lengths >= 0)
            if not is_ragged.any():
                return cells.stack_vectors(column, lengths >= 0, length)
            row = is_ragged.argmax()
            message = f"has {lengths[row]} values in {self._locate(row)}, but {length} in most"
        self._errors.append(_ColumnError(name, message))
        return pa.array(np.zeros(len(column)))

    def _convert_features(self, table: pa.Table) -> Array:
        columns = table.columns
        parts = [self._convert_column(columns[i], self.names[i]) for i in self._feature_columns]
        X = cells.stack_columns(parts)
        is_invalid = np.isinf(X) if self.read_options.allow_missing else ~np.isfinite(X)
        if is_invalid.any():
            widths = [part.shape[1] if isinstance(part, np.ndarray) else 1 for part in parts]
            sources = np.repeat(self._feature_columns, widths)
            # One feature with an invalid value for each column of the table.
            features = {sources[i]: i for i in np.flatnonzero(is_invalid.any(axis=0))}
            for column, feature in features.items():
                row = is_invalid[:, feature].argmax()
                is_missing = bool(np.isnan(X[row, feature]))
                kind = "a missing" if is_missing else "an infinite"
                message = f"has {kind} value in {self._locate(row)}"
                self._errors.append(_ColumnError(self.names[column], message, is_missing))
        if self._errors:
            raise InputError(_format_errors(self._errors, self.has_header))
        return X

    def _check_summary_rows(self, X: Array) -> None:
        if summary := self._summary_finder.find_row(X):
            raise InputError(
                f"The {summary[1]} of the other rows are in {self._locate(summary[0])}. Remove it, "
                "and any other summary rows."
            )
        if self.read_options.transpose and (summary := SummaryRowFinder().find_row(X.T)):
            name = self.names[self._feature_columns[summary[0]]]
            raise InputError(
                f"Column {name!r} holds the {summary[1]} of the other columns. Pass --exclude "
                f"{_format_names([name])}."
            )

    def _transpose(self, X: Array, table: pa.Table, sample_names: list[str]) -> InputData:
        data = InputData(X=X.T)
        if self._passthrough_columns:
            name_column = cells.convert_to_text(table[self._passthrough_columns[0]])
            data.feature_names = name_column.fill_null("").to_pylist()
            if model_features := self.read_options.model_features:
                data.X = X[match_features(model_features, data.feature_names)].T
                data.feature_names = model_features
        if self.has_header:
            data.id_name = "sample"
            data.passthrough["sample"] = pa.array(sample_names)
        return data

    def _add_passthrough(self, data: InputData, table: pa.Table) -> None:
        output_names = {}
        for index in self._passthrough_columns:
            name = self.names[index] if self.names[index].strip() else "index"
            while name in data.passthrough or (name != self.names[index] and name in self.names):
                name += "_"
            output_names[index] = name
            data.passthrough[name] = table[index]

        def get_output_names(*queries: str | None) -> list[str]:
            indices = find_columns([query for query in queries if query is not None], self.names)
            return [output_names[index] for index in indices]

        # Without --id-column, a named index column says more than an unnamed one.
        indices = sorted(self._index_columns, key=lambda i: index_columns.is_unnamed(self.names[i]))
        id_names = get_output_names(self.read_options.id_column) + [
            output_names[i] for i in indices
        ]
        label_names = get_output_names(self.read_options.label_column)
        data.id_name = id_names[0] if id_names else None
        data.label_name = label_names[0] if label_names else None
        data.kept_names = get_output_names(*self.read_options.keep or [])
        for name in label_names + data.kept_names:
            data.passthrough[name] = cells.replace_blanks_with_null(data.passthrough[name])

    def convert_table(self, table: pa.Table) -> InputData:
        if not self._feature_columns:
            self._assign_roles(table)
        names = [self.names[index].strip() for index in self._feature_columns]
        X = self._convert_features(table)
        if self.reject_summary_rows:
            self._check_summary_rows(X)
        self.row_count += len(X)
        if self.read_options.transpose:
            return self._transpose(X, table, names)
        is_subset = self.read_options.columns or self.read_options.exclude
        data = InputData(
            X=X,
            feature_names=names if self.has_header else None,
            column_positions=names if is_subset and not self.has_header else None,
        )
        self._add_passthrough(data, table)
        return data
