"""What a cell of text holds, and conversions of Arrow columns."""

import re
from bisect import bisect_left
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from fastlle.kernels.types import Array

MISSING_VALUES = ("", "na", "nan", "n/a", "#n/a", "null", "none", "?")  # in any letter case
SPREADSHEET_ERROR = r"#N/A\b|#(?:REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|#NAME\?"
_ERROR = re.compile(SPREADSHEET_ERROR)
_NUMBER = re.compile(r"\s*+[+-]?+(?:\d++[.,]?+\d*+|[.,]\d++)(?:[eE][+-]?+\d++)?+\s*+")
_FLOAT_TYPES = pa.float64(), pa.float32()
_NOT_FINITE = frozenset((*MISSING_VALUES, "inf", "infinity"))


def is_number(cell: str) -> bool:
    """Whether `cell` is a finite number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def is_text(cell: str) -> bool:
    """Whether `cell` is text, as opposed to a number or a placeholder for one."""
    return not (
        is_number(cell) or cell.strip().casefold().lstrip("+-") in _NOT_FINITE or _ERROR.match(cell)
    )


def is_text_type(data_type: Any) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type)


def is_numeric_type(data_type: Any) -> bool:
    return (
        pa.types.is_floating(data_type)
        or pa.types.is_integer(data_type)
        or pa.types.is_boolean(data_type)
        or pa.types.is_decimal(data_type)
        or pa.types.is_null(data_type)
    )


def is_vector_type(data_type: Any) -> bool:
    is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and is_numeric_type(data_type.value_type)


def find_blanks(column: Any) -> Any:
    """Return a boolean column that marks nulls and cells of only whitespace."""
    if is_text_type(column.type):
        return pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True)
    return column.is_null()


def replace_blanks_with_null(column: Any) -> Any:
    return pc.if_else(find_blanks(column), None, column) if is_text_type(column.type) else column


def parse_numbers(column: Any, decimal: str) -> Any | None:
    """Return a float column, with MISSING_VALUES as null, or None if a cell is not a number."""
    if column.type in _FLOAT_TYPES:
        return column
    if is_numeric_type(column.type):
        return column.cast(pa.float64(), safe=False)
    if not is_text_type(column.type):
        return None
    if decimal == ",":  # a point may then separate thousands, so it must not parse
        column = pc.replace_substring(pc.replace_substring(column, ".", "!"), ",", ".")
    column = pc.utf8_trim_whitespace(column)
    is_missing = pc.is_in(pc.ascii_lower(column), pa.array(MISSING_VALUES, column.type))
    try:
        return pc.cast(pc.if_else(is_missing, None, column), pa.float64())
    except pa.ArrowInvalid:
        return None


def find_first_non_number(column: Any, decimal: str) -> int:
    """Return the first index at which `parse_numbers` fails."""
    return bisect_left(
        range(len(column)), True, key=lambda i: parse_numbers(column[: i + 1], decimal) is None
    )


def stack_columns(columns: list[Any]) -> Array:
    """Return float columns and matrices as one row-major matrix, with NaN for nulls."""
    if any(isinstance(column, np.ndarray) for column in columns):
        return np.column_stack(columns) if len(columns) > 1 else columns[0]
    table = pa.Table.from_arrays(columns, [""] * len(columns))
    is_single = all(column.type == pa.float32() for column in columns)
    X = np.empty(table.shape, np.float32 if is_single else np.float64)
    start = 0
    for batch in filter(len, table.to_batches()):
        X[start : start + len(batch)] = batch.to_tensor(null_to_nan=True)
        start += len(batch)
    return X


def get_vector_lengths(column: Any) -> tuple[Array, int]:
    """Return the length of each list (-1 if it is null), and the most common length."""
    lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
    return lengths, int(np.bincount(lengths[lengths >= 0], minlength=1).argmax())


def stack_vectors(column: Any, is_present: Array, length: int) -> Array:
    """Return a column of lists of one `length` as a matrix, with NaN for a null list."""
    values = pc.list_flatten(column)
    is_single = values.type in (pa.float16(), pa.float32())
    values = values.cast(pa.float32() if is_single else pa.float64(), safe=False)
    X = np.full((len(column), length), np.nan, np.float32 if is_single else np.float64)
    X[is_present] = values.to_numpy().reshape(np.count_nonzero(is_present), length)
    return X


def convert_to_text(column: Any) -> Any:
    """Return a column of any type as strings, with nulls kept."""
    if not isinstance(column.type, pa.BaseExtensionType):  # a cast would expose the storage
        try:
            return column.cast(pa.string())
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            pass

    def format_value(value: Any) -> str | None:
        if isinstance(value, bytes):
            return value.hex()
        return None if value is None else str(value)

    return pa.array(map(format_value, column.to_pylist()), pa.string())
