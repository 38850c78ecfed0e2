"""Reading an input file of any format."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from fastlle.errors import InputError
from fastlle.io.formats import get_input_format
from fastlle.io.input_data import InputData, ReadOptions

# What the formats' libraries raise for a corrupt file.
_READ_ERRORS = ValueError, OSError, EOFError, KeyError, TypeError, BadZipFile, zlib.error


@contextmanager
def report_read_errors(path: Path) -> Iterator[None]:
    """Turn the errors of reading `path` into an InputError that names it."""
    try:
        yield
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {path}. {error}") from None


def read_batches(path: Path, read_options: ReadOptions, stream: bool = True) -> Iterator[InputData]:
    """Yield the file's samples: in batches of bounded size if `stream`, or else all at once."""
    if read_options.transpose and (read_options.label_column or read_options.keep):
        raise InputError(
            "With --transpose, columns are samples, so --label-column and --keep do not apply."
        )
    # Each reader imports slow libraries that the others do not need.
    match get_input_format(path):
        case "text":
            from fastlle.io.text import read_text as read_file
        case "excel":
            from fastlle.io.text import read_workbook as read_file
        case "parquet":
            from fastlle.io.parquet import read_parquet as read_file
        case _:
            from fastlle.io.arrays import read_array as read_file
    with report_read_errors(path):
        yield from read_file(path, read_options, stream and not read_options.transpose)


def read_input(path: Path, read_options: ReadOptions) -> InputData:
    (data,) = read_batches(path, read_options, stream=False)
    return data
