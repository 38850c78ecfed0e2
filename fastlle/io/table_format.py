"""Detecting a text table's delimiter, header and decimal mark from its first records, the head.

A line is a line of the file. A record is a line, or several that a quoted cell joins. A row is a
record that holds data. The last records of the head are assumed to be rows: they give the column
count and the numeric columns, against which each record above them is classified.
"""

import csv
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import dropwhile, filterfalse, islice, takewhile
from statistics import mode

import numpy as np

from fastlle.errors import InputError
from fastlle.io.cells import is_number, is_text
from fastlle.io.input_data import ReadOptions
from fastlle.io.names import make_position_names, normalize_name
from fastlle.io.records import COMMENT_PREFIX, Record

_MAX_HEAD_RECORDS = 5000  # room for a long preamble of comments
_MAX_HEAD_ROWS = 200
_MAX_ROW_CHARACTERS = 1 << 22  # in total; a wide table has a shorter head
_MAX_PATTERN_ROWS = 20
_MAX_SCORED_CELLS = 1000  # of each row; enough to rank the delimiters
_MIN_ROWS_FOR_RANGE = 8  # fewer rows underestimate the range of a column
_MIN_VALUES_FOR_ORDER = 24  # in a smaller table, one row is often the only sorted one by chance
# Matches "#! FIELDS a b", "# a b" and "%CPU b", but no metadata such as "#! SET a b" or "@ a b".
_COMMENT_HEADER = re.compile(r"(#! FIELDS |# *|)(?![#!@%&]* )(?P<names>.*)")


def _holds_for_majority(predicate: Callable[[str], bool], cells: list[str]) -> bool:
    return 2 * sum(map(predicate, cells)) > len(cells)


def _is_non_integer(cell: str) -> bool:
    return is_number(cell) and not cell.strip().lstrip("+-").isdigit()


def _has_comment_prefix(record: Record) -> bool:
    return bool(COMMENT_PREFIX.match(record.text))


def _count_nonempty_cells(record: Record) -> int:
    return sum(map(bool, map(str.strip, record.cells)))


def _read_head(records: Iterable[Record]) -> list[Record]:
    head = []
    row_count = 0
    for record in islice(records, _MAX_HEAD_RECORDS):
        if "\0" in record.text:
            raise InputError(
                f"Line {record.line_number:,} has NUL bytes. If the file is a text table, pass its "
                "encoding, such as --encoding utf-16-le; otherwise give it its format's extension."
            )
        head.append(record)
        row_count += any(record.cells) and not _has_comment_prefix(record)
        is_long = (row_count - _MIN_ROWS_FOR_RANGE) * len(record.text) > _MAX_ROW_CHARACTERS
        if is_long or row_count == _MAX_HEAD_ROWS:
            break
    return head


class RowPattern:
    """The head of a file under one delimiter, and the shape of its rows of data."""

    def __init__(self, records: Iterable[Record], delimiter: str) -> None:
        self.delimiter = delimiter
        self.head = _read_head(records)
        self.records = list(filter(_count_nonempty_cells, self.head))
        records = self.records[len(self.records) // 2 :]
        records = list(filterfalse(_has_comment_prefix, records)) or records
        self._rows = [record.cells for record in records[-_MAX_PATTERN_ROWS:]]
        self.column_count = mode(map(len, self._rows or [[]]))
        self._columns = list(
            zip(*(r for r in self._rows if len(r) == self.column_count), strict=True)
        )
        self.numeric_columns = [
            index
            for index, cells in enumerate(self._columns)
            if all(map(is_number, cells)) or sum(map(is_number, cells)) > sum(map(is_text, cells))
        ] or list(range(self.column_count))

    def score_delimiter(self) -> tuple[bool, bool, float, int]:
        """Prefer a delimiter that gives columns, then mostly numbers, then few ragged rows."""
        rows = (row[:_MAX_SCORED_CELLS] for row in self._rows)
        cells = [cell.strip() for row in rows for cell in row if cell.strip()]
        numeric_length = sum(len(cell) + 1 for cell in cells if is_number(cell))
        total_length = sum(len(cell) + 1 for cell in cells)
        # A cell such as "Plot 7" contains a space, so " " ranks last if any cell is text.
        has_numbers = numeric_length > 0 and not (
            self.delimiter == " " and any(map(is_text, cells))
        )
        row_count = sum(len(record.cells) == self.column_count for record in self.records)
        return self.column_count > 1, has_numbers, numeric_length / max(total_length, 1), row_count

    def pad_header(self, cells: list[str]) -> list[str]:
        """Add the name that is absent after a trailing delimiter, or above R's row names."""
        if len(cells) != self.column_count - 1:
            return cells
        if not "".join(self._columns[-1]).strip():
            return [*cells, ""]
        return cells if any(map(_is_non_integer, self._columns[0])) else ["", *cells]

    def get_numeric_cells(self, cells: list[str]) -> list[str]:
        """Return the cells in the numeric columns; none if the cell count does not fit."""
        return [cells[i] for i in self.numeric_columns] if len(cells) == self.column_count else []

    def is_data(self, record: Record) -> bool:
        return _holds_for_majority(is_number, self.get_numeric_cells(record.cells))

    def is_header(self, cells: list[str]) -> bool:
        names = self.get_numeric_cells(self.pad_header(cells))
        names = names[1:] if names and not names[0].strip() else names  # pandas' unnamed index
        return _holds_for_majority(is_text, names) and not any(map(_is_non_integer, names))

    def is_comment(self, record: Record) -> bool:
        """Whether a record has a comment prefix and cannot be a row, as "#12,0.5,0.7" can."""
        if not (prefix := COMMENT_PREFIX.match(record.text)):
            return False
        number, text, cells = record
        if not text.startswith(" ", prefix.end()):
            return len(cells) != self.column_count and not _holds_for_majority(is_number, cells[1:])
        is_row = self.is_data(record) and not any(map(is_text, self.get_numeric_cells(cells)))
        if is_row and self.delimiter != " ":  # otherwise, "#" is a token, as in word vectors
            raise InputError(
                f"Line {number:,} could be a comment or a sample: {text[:80]!r}. "
                "Remove the line, or put its first cell in double quotes."
            )
        return not is_row

    def is_shape_record(self, record: Record) -> bool:
        """Whether a record is a row count, alone or before the feature count as in word2vec."""
        return (
            len(record.cells) < self.column_count
            and record.cells[0].isdecimal()
            and record.cells[1:] in ([], [str(self.column_count - 1)], [str(self.column_count)])
        )

    def is_preamble(self, record: Record) -> bool:
        """Whether a record above the first row of a table without a header is skipped."""
        if _has_comment_prefix(record):
            return self.is_comment(record) or self.is_header(record.cells)
        if len(record.cells) != self.column_count:
            return self.is_shape_record(record) or _holds_for_majority(
                is_text, record.cells[1:] or record.cells
            )
        is_single_cell = _count_nonempty_cells(record) == 1 < self.column_count
        return is_single_cell and 0 in self.numeric_columns and is_text(record.cells[0])


@dataclass(frozen=True, kw_only=True)
class TableFormat:
    pattern: RowPattern
    names: list[str]
    has_header: bool
    decimal: str
    first_line_number: int  # of the data
    skipped_count: int  # of the skipped records above it, other than comments
    shape_record: Record | None
    first_rows: list[Record]  # the head's rows that have one cell for each column


def _find_text_header(pattern: RowPattern) -> Record | None:
    """Return the record with the most names; in a tie, the first after the last empty line."""
    preamble = takewhile(
        lambda record: _has_comment_prefix(record) or not pattern.is_data(record), pattern.records
    )
    ranked = [
        ((_count_nonempty_cells(record), record.line_number - index), record)
        for index, record in enumerate(preamble)
        if not _has_comment_prefix(record) and pattern.is_header(record.cells)
    ]
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _find_comment_header(
    preamble: list[Record], pattern: RowPattern, read_options: ReadOptions
) -> Record | None:
    """Return PLUMED's FIELDS line, or names in the last comment as NumPy writes them."""
    field_records = [record for record in preamble if record.text.startswith("#! FIELDS ")]
    for record in field_records or preamble[-1:]:
        match = _COMMENT_HEADER.fullmatch(record.text)
        cells = next(csv.reader([match["names"] if match else ""], delimiter=pattern.delimiter))
        if len(cells) == pattern.column_count and pattern.is_header(cells):
            # The comment prefix is part of the name if the user says so, as in --keep "# cells".
            keeps_prefix = (
                record.cells[0] in read_options.passthrough_names and record.cells[1:] == cells[1:]
            )
            return record if keeps_prefix else record._replace(cells=cells)
    return None


def _is_first_row_atypical(values: np.ndarray, is_transposed: bool) -> bool:
    """Whether row 0 is evenly spaced, an outlier, or alone in being sorted or distinct integers."""
    if min(values.shape) < 2:
        return False
    steps = np.diff(values)
    is_sorted = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    is_integer_set = ((np.diff(np.sort(values), prepend=-np.inf) > 0) & (values % 1 == 0)).all(1)
    low = np.fmin.reduce(values[1:])
    high = np.fmax.reduce(values[1:])
    is_outside = (values[0] < 2 * low - high) | (values[0] > 2 * high - low)
    return bool(
        (is_sorted[0] and values.shape[1] > 2 and np.ptp(steps[0]) == 0)
        or (is_sorted[0] and values.size >= _MIN_VALUES_FOR_ORDER and not is_sorted[1:].any())
        # Transposed counts can be distinct integers too, so they cannot rule out sample ids.
        or (is_integer_set[0] and (is_transposed or not is_integer_set[1:].any()))
        or (len(values) > _MIN_ROWS_FOR_RANGE and is_outside.mean() > 0.5)
    )


def _is_numeric_header(
    records: list[Record], pattern: RowPattern, read_options: ReadOptions
) -> bool:
    """Whether the first record, which could be data, is the header; raise if that is ambiguous."""
    cells = pattern.pad_header(records[0].cells)
    names = set(map(normalize_name, cells))
    model_features = set(map(normalize_name, read_options.model_features or []))
    has_requested_name = any(map(is_text, names & read_options.get_requested_names()))
    if has_requested_name or set() < model_features <= names:
        return True
    if len(cells) != pattern.column_count:
        return False
    columns = [index for index in pattern.numeric_columns if is_number(cells[index])]
    rows = [cells] + [
        record.cells for record in records[1:] if len(record.cells) == pattern.column_count
    ]
    values = np.array(
        [
            [float(row[i].replace(",", ".")) if is_number(row[i]) else np.nan for i in columns]
            for row in rows
        ]
    )
    if cells == records[0].cells and not _is_first_row_atypical(
        values, bool(read_options.transpose)
    ):
        return False
    # pandas leaves the name of an index blank, and names columns 0, 1, 2, ...
    is_default_names = len(columns) > 2 and np.array_equal(values[0], range(len(columns)))
    if not records[0].cells[0].strip() or (is_default_names and (values[1:] % 1).any(axis=1).all()):
        return True
    raise InputError(
        f"Line {records[0].line_number:,} ({', '.join(records[0].cells[:4])}, ...) could be column "
        "names or data. Pass --header or --no-header."
    )


def _find_header(
    pattern: RowPattern, read_options: ReadOptions
) -> tuple[Record | None, list[Record]]:
    """Return the header, if there is one, and the records from the first row on."""
    records = pattern.records
    if read_options.header is not False and (header := _find_text_header(pattern)):
        return header, records[records.index(header) + 1 :]
    rows = list(dropwhile(pattern.is_preamble, records))
    if read_options.header is False or not rows:
        return None, rows
    if header := _find_comment_header(records[: -len(rows)], pattern, read_options):
        return header, rows
    if read_options.header or _is_numeric_header(rows, pattern, read_options):
        return rows[0], rows[1:]
    return None, rows


def _detect_decimal_mark(rows: list[Record], delimiter: str) -> str:
    """Return the commoner mark; raise if each use of it could separate thousands."""
    if delimiter == "," and not any("," in "".join(row.cells) for row in rows):
        return "."
    columns = zip(*(row.cells for row in rows), strict=True)
    numbers = [[cell.strip() for cell in column if is_number(cell)] for column in columns]
    text = "".join(map("".join, numbers))
    mark = "," if text.count(",") > text.count(".") else "."
    marked = [cell for column in numbers for cell in column if mark in cell]
    # A point is doubtful only in columns such as 1.771 above 878.
    is_doubtful = mark == "," or (
        delimiter != "," and any(len({"." in cell for cell in column}) == 2 for column in numbers)
    )
    if is_doubtful and all(re.fullmatch(r"[+-]?[1-9]\d?\d?[.,]\d\d\d", cell) for cell in marked):
        raise InputError(
            f"In {marked[0]!r} the {mark!r} could mark decimals or thousands. For decimals, pass "
            f"--decimal {mark} and for thousands, save the file without such separators."
        )
    return mark


def detect_table_format(
    read_records: Callable[[str], Iterable[Record]], delimiters: str, read_options: ReadOptions
) -> TableFormat:
    """Return the format under the best of `delimiters`; `read_records` takes a delimiter."""
    patterns = (RowPattern(read_records(delimiter), delimiter) for delimiter in delimiters)
    pattern = max(patterns, key=RowPattern.score_delimiter)
    header, records = _find_header(pattern, read_options)
    preamble = [record for record in pattern.records[: -len(records)] if record != header]
    rows = [
        row
        for row in records
        if not pattern.is_comment(row) and len(row.cells) == pattern.column_count
    ]
    if not rows:
        raise InputError("It has no rows of data.")
    names = (
        pattern.pad_header(header.cells) if header else make_position_names(pattern.column_count)
    )
    if header and len(names) != pattern.column_count:
        raise InputError(
            f"The header (line {header.line_number:,}) has {len(names)} names, but rows have "
            f"{pattern.column_count} values."
        )
    # Empty rows directly below a header may be samples.
    start = pattern.records[-len(records) - 1].line_number + 1 if header else records[0].line_number
    data = (record for record in pattern.head if record.line_number >= start)
    return TableFormat(
        pattern=pattern,
        names=names,
        has_header=header is not None,
        decimal=read_options.decimal or _detect_decimal_mark(rows, pattern.delimiter),
        first_line_number=next(dropwhile(pattern.is_comment, data)).line_number,
        skipped_count=sum(
            not (_has_comment_prefix(record) or pattern.is_shape_record(record))
            for record in preamble
        ),
        shape_record=None if header else next(filter(pattern.is_shape_record, preamble), None),
        first_rows=rows,
    )
