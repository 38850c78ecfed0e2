"""Reading text tables and workbooks."""

import logging
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv

from fastlle.errors import InputError
from fastlle.io.cells import MISSING_VALUES, find_blanks, is_text_type
from fastlle.io.columns import TableConverter
from fastlle.io.files import import_optional
from fastlle.io.index_columns import PREFIX_ROW_COUNT, is_index_column
from fastlle.io.input_data import VALUES_PER_BATCH, InputData, ReadOptions
from fastlle.io.names import choose_key, find_columns
from fastlle.io.records import Record, open_binary, read_records
from fastlle.io.table_format import TableFormat, detect_table_format
from fastlle.runtime.threads import get_thread_count

logger = logging.getLogger(__name__)

_DELIMITERS = "\t;|, "  # in order of preference
_MIN_BLOCK_BYTES = 1 << 20  # Arrow's default
_MIN_ROWS_PER_BLOCK = 64  # Arrow fails on a row that spans more than two blocks
_BLOCKS_PER_BATCH = 4
_VALUES_PER_TEXT_BATCH = VALUES_PER_BATCH // 16  # a value takes more memory as a Python string
_NULL_SPELLINGS = {case(value) for value in MISSING_VALUES for case in (str, str.upper, str.title)}
_MAX_COLUMNS_FOR_ALL_SPELLINGS = 10_000  # Arrow builds a trie of 5 kB from them for each column
# A cell that may hide rows in a stray quote, hold a quote that was not parsed, or be a comment.
_IRREGULAR_CELL = r'[\r\n]|^("|[#!@%&]+( |$))'


def _filter_rows(
    records: Iterable[Record], table_format: TableFormat, keep_empty: bool
) -> Iterator[Record]:
    """Yield the records that are samples, and raise at one with the wrong number of cells.

    With `keep_empty`, a row of only delimiters is a sample, unless no other sample follows it.
    """
    pattern = table_format.pattern
    empty_rows = []
    for record in records:
        line_number, text, cells = record
        if line_number < table_format.first_line_number or pattern.is_comment(record):
            continue
        # In a table of one column, "" is the only way to write a missing value.
        if not any(map(str.strip, cells if pattern.column_count > 1 else [text])):
            empty_rows += [record] if len(cells) == pattern.column_count > 1 else []
            continue
        if len(cells) != pattern.column_count:
            raise InputError(
                f"Line {line_number:,} has {len(cells)} values, but the table has "
                f"{pattern.column_count} columns: {text[:80]!r}. Correct or remove it."
            )
        if keep_empty:
            yield from empty_rows
            empty_rows.clear()
        yield record
    if empty_rows:
        logger.warning(
            f"skipped {len(empty_rows):,} row(s) with no values, the first on line "
            f"{empty_rows[0].line_number:,}"
        )


def _make_table(rows: Sequence[Record]) -> pa.Table:
    cells = pa.array([row.cells for row in rows], pa.list_(pa.string())).flatten()
    by_column = cells.take(np.arange(len(cells)).reshape(len(rows), -1).T.ravel())
    starts = range(0, len(cells), len(rows))
    return pa.table({str(i): by_column.slice(start, len(rows)) for i, start in enumerate(starts)})


def _get_column_types(table_format: TableFormat, read_options: ReadOptions) -> dict[str, Any]:
    """Return float64 for the numeric columns whose text is not needed, and else string."""
    read_options = read_options.split_comma_lists(table_format.names)
    text_columns = find_columns(
        read_options.passthrough_names + (read_options.exclude or []), table_format.names
    )
    float_columns = {*table_format.pattern.numeric_columns} - {*text_columns}
    if read_options.transpose:
        float_columns.discard(0)
    else:
        prefix = _make_table(table_format.first_rows[:PREFIX_ROW_COUNT])
        names = table_format.names
        float_columns = {i for i in float_columns if not is_index_column(names[i], prefix[i])}
    return {
        str(i): pa.float64() if i in float_columns else pa.string()
        for i in range(len(table_format.names))
    }


def _parse_file(
    path: Path, table_format: TableFormat, read_options: ReadOptions, stream: bool
) -> Iterator[pa.Table]:
    """Parse a UTF-8 file in Arrow, as one table or as batches."""
    types = _get_column_types(table_format, read_options)
    row_bytes = max(len("".join(row.cells)) + len(types) for row in table_format.first_rows)
    has_quotes = any('"' in row.text for row in table_format.first_rows)
    spellings = _NULL_SPELLINGS
    if len(types) > _MAX_COLUMNS_FOR_ALL_SPELLINGS:  # any other one ends the parse in Arrow
        cells = chain([""], *(row.cells for row in table_format.first_rows))
        spellings = spellings.intersection(cells)
    options = {
        "read_options": csv.ReadOptions(
            use_threads=not stream and get_thread_count() > 1,
            block_size=max(_MIN_BLOCK_BYTES, _MIN_ROWS_PER_BLOCK * row_bytes),
            skip_rows=table_format.first_line_number - 1,
            column_names=list(types),
        ),
        # With quotes but without newlines_in_values, which costs a serial pass, Arrow's threaded
        # reader silently drops the rest of a block after an open quote.
        "parse_options": csv.ParseOptions(
            delimiter=table_format.pattern.delimiter,
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
        ),
        "convert_options": csv.ConvertOptions(
            column_types=types, decimal_point=table_format.decimal, null_values=list(spellings)
        ),
    }
    pa.set_cpu_count(get_thread_count())
    with open_binary(path) as file:
        if stream:
            batches = batched(csv.open_csv(file, **options), _BLOCKS_PER_BATCH, strict=False)
            yield from map(pa.Table.from_batches, batches)
        else:
            yield csv.read_csv(file, **options)


def _is_regular(table: pa.Table) -> bool:
    """Whether the rows that Arrow parsed are those that `_filter_rows` would yield."""
    text_columns = (table[i] for i, type_ in enumerate(table.schema.types) if is_text_type(type_))
    empty_masks = accumulate(map(find_blanks, table.itercolumns()), pc.and_)
    return not (
        any(pc.any(pc.match_substring_regex(c, _IRREGULAR_CELL)).as_py() for c in text_columns)
        or all(pc.any(is_empty).as_py() for is_empty in empty_masks)
    )


def _parse_tables(
    rows: Iterator[Record],
    table_format: TableFormat,
    read_options: ReadOptions,
    stream: bool,
    path: Path | None,
) -> Iterator[pa.Table]:
    """Parse `path` in Arrow for as long as it is regular, and take the rest from `rows`."""
    row_count = 0
    if path:
        with suppress(pa.ArrowInvalid):
            for table in _parse_file(path, table_format, read_options, stream):
                if not _is_regular(table):
                    break
                row_count += len(table)
                yield table
            else:
                return
    batch_size = max(
        _MIN_ROWS_PER_BLOCK, _VALUES_PER_TEXT_BATCH // table_format.pattern.column_count
    )
    tables = map(_make_table, batched(islice(rows, row_count, None), batch_size, strict=False))
    yield from tables if stream else [pa.concat_tables(tables)]


def _read_table(
    get_records: Callable[[str], Iterable[Record]],
    delimiters: str,
    read_options: ReadOptions,
    stream: bool,
    utf8_path: Path | None = None,
) -> Iterator[InputData]:
    table_format = detect_table_format(get_records, delimiters, read_options)
    if table_format.skipped_count:
        logger.warning(
            f"skipped {table_format.skipped_count} line(s) of text above line "
            f"{table_format.first_line_number}"
        )

    def iterate_rows() -> Iterator[Record]:
        records = get_records(table_format.pattern.delimiter)
        return _filter_rows(records, table_format, keep_empty=read_options.allow_missing)

    # Line numbers are needed only for an error, so they come from a second, lazy pass.
    line_numbers = array("q")
    unnumbered_rows = iterate_rows()

    def locate_row(index: int) -> str:
        rows = islice(unnumbered_rows, max(0, index + 1 - len(line_numbers)))
        line_numbers.extend(row.line_number for row in rows)
        return f"data row {index + 1:,} (line {line_numbers[index]:,})"

    converter = TableConverter(
        names=table_format.names,
        has_header=table_format.has_header,
        read_options=read_options,
        decimal=table_format.decimal,
        locate_row=locate_row,
        reject_summary_rows=True,
    )
    yield from map(
        converter.convert_table,
        _parse_tables(iterate_rows(), table_format, read_options, stream, utf8_path),
    )
    if (line := table_format.shape_record) and int(line.cells[0]) != converter.row_count:
        raise InputError(
            f"Line {line.line_number:,} declares {line.cells[0]} rows, but "
            f"{converter.row_count:,} follow. Correct or remove that line."
        )


def read_text(path: Path, read_options: ReadOptions, stream: bool) -> Iterator[InputData]:
    get_records = partial(read_records, path, read_options.encoding or "UTF-8")
    utf8_path = None if read_options.encoding else path
    return _read_table(get_records, _DELIMITERS, read_options, stream, utf8_path)


def _format_cell(cell: Any) -> str:
    """Return a workbook's cell as text; a workbook stores integers, such as ids, as floats."""
    if isinstance(cell, bool | float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(getattr(cell, "value", cell))  # the value of an error cell is its code, as "#REF!"


def read_workbook(path: Path, read_options: ReadOptions, stream: bool) -> Iterator[InputData]:
    """Read a sheet as text, so that its titles, header and blanks follow the same rules."""
    calamine = import_optional("excel")
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in workbook.sheet_names
            }
            filled_names = [name for name, sheet in sheets.items() if sheet.height]
            sheet = sheets[choose_key(read_options.key, filled_names, "sheet")]
            rows = [list(map(_format_cell, row)) for row in sheet.to_python(preserve_errors=True)]
    except calamine.CalamineError as error:
        raise InputError(f"It is not a valid {path.suffix} workbook ({error}).") from None
    records = [
        Record(row_number, ",".join(cells), cells)
        for row_number, cells in enumerate(rows, sheet.start[0] + 1)
    ]
    return _read_table(lambda _: records, ",", read_options, stream)
