"""Splitting a text file into records: lines, joined where a quoted cell contains a line break."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from fastlle.errors import InputError
from fastlle.io.cells import SPREADSHEET_ERROR, is_text

# Starts a comment or a metadata line, as in PLUMED, GEO, GROMACS and MATLAB files.
COMMENT_PREFIX = re.compile(rf"(?!{SPREADSHEET_ERROR})[#!@%&]+")
_NOT_BLANK = re.compile(r"[^ \t\r\n]+")


class Record(NamedTuple):
    line_number: int  # of its first line, from 1
    text: str  # of its first line, without the terminator
    cells: list[str]  # unquoted


def open_binary(path: Path) -> Any:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def _read_lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with TextIOWrapper(open_binary(path), encoding, newline="") as stream:
            yield stream.readline().removeprefix("\N{BYTE ORDER MARK}")
            yield from stream
    except UnicodeError as error:
        raise InputError(
            f"It is not {encoding} text ({error}). If it is a text table, pass its encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
        ) from None


def _collapse_blanks(line: str) -> str:
    # `split` is faster, but it also splits at a no-break space, which belongs to its cell.
    return " ".join(line.split() if line.isascii() else _NOT_BLANK.findall(line)) + "\n"


def _parse_quotes(line: str, following: Iterable[str], delimiter: str) -> tuple[list[str], int]:
    """Return the cells and the line count of the record that starts at `line`.

    There are no cells if a quote is stray: never closed, or enclosing lines that are rows.
    """
    lines, parsed_lines = tee(chain([line], following))
    reader = csv.reader(chain(parsed_lines, ["\n"]), delimiter=delimiter)
    try:
        cells = next(reader)
    except csv.Error:  # a cell exceeds the csv module's size limit
        return [], 1
    spanned = [text.split(delimiter) for text in islice(lines, reader.line_num)]
    row_count = sum(len(row) >= len(cells) and not all(map(is_text, row)) for row in spanned)
    is_stray = len(spanned) < reader.line_num or row_count > 1
    return ([], 1) if is_stray else (cells, len(spanned))


def read_records(path: Path, encoding: str, delimiter: str) -> Iterator[Record]:
    """Yield every record of a file; the delimiter " " stands for any run of spaces and tabs."""
    lines = _read_lines(path, encoding)
    # A further tee of a tee reads ahead without consuming.
    (lines,) = tee(map(_collapse_blanks, lines) if delimiter == " " else lines, 1)
    next_line_number = 1
    for line_number, line in enumerate(lines, 1):
        if line_number < next_line_number:
            continue
        text = line.rstrip("\r\n")
        cells: list[str] = []
        if '"' in text:
            # A quote in a comment must not reach the rows below it.
            following = [] if COMMENT_PREFIX.match(text) else tee(lines, 1)[0]
            cells, line_count = _parse_quotes(line, following, delimiter)
            next_line_number = line_number + line_count
        yield Record(line_number, text, cells or text.split(delimiter))
