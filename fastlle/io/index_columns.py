"""Recognizing the columns of a table that identify its rows, and so are not features."""

import re
from contextlib import suppress
from itertools import filterfalse, pairwise
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa

from fastlle.io.cells import is_numeric_type, is_text_type, parse_numbers
from fastlle.kernels.types import Array

# What pandas, Arrow and R call a column without a name.
_PLACEHOLDER_NAME = re.compile(r"|unnamed: \d+|__index_level_\d+__|\.\.\.\d+")
_WORD_BOUNDARY = re.compile(r"[\s_.-]+|(?<=[a-z0-9])(?=[A-Z])")
# These two match a name in lower case, with one space between its words.
_ID_NAME = re.compile(r"(.* )?u?id|id .*")
_POSSIBLE_ID_NAME = re.compile(r"#|.*id|(.* )?(no|nr|idx|index|row)|row ?num(ber)?")
_MIN_COUNTER_LENGTH = 3  # two integers differ by 1 too often by chance
PREFIX_ROW_COUNT = 64  # a prefix this long rules out most columns cheaply
_SHORT_PREFIX_ROW_COUNT = 6  # few enough to check in Python, without the overhead of Arrow's calls


def _get_integers(column: Any) -> Array | None:
    """Return the non-null values of `column` if they are all integers."""
    if pa.types.is_boolean(column.type) or (numbers := parse_numbers(column, ".")) is None:
        return None
    values = (column if pa.types.is_integer(column.type) else numbers).drop_null().to_numpy()
    is_integral = len(values) >= _MIN_COUNTER_LENGTH and (values == np.round(values)).all()
    return values if is_integral else None


def _split_words(name: str) -> str:
    return _WORD_BOUNDARY.sub(" ", name).strip().casefold()


def is_unnamed(name: str) -> bool:
    return bool(_PLACEHOLDER_NAME.fullmatch(name.strip().casefold()))


def has_distinct_integers(column: Any) -> bool:
    values = _get_integers(column)
    return values is not None and len(np.unique(values)) == len(values)


def _may_count_rows(column: Any) -> bool:
    """Whether the column's first numbers differ by 1."""
    if not (is_text_type(column.type) or is_numeric_type(column.type)):
        return False
    numbers = []
    for cell in column[:_SHORT_PREFIX_ROW_COUNT].to_pylist():
        with suppress(TypeError, ValueError):
            numbers.append(float(cell))
    return all(abs(a - b) == 1 for a, b in pairwise(filterfalse(isnan, numbers)))


def is_index_column(name: str, column: Any) -> bool:
    """Whether the column is unnamed, counts the rows, or holds integers under an id's name."""
    if is_unnamed(name):
        return True
    has_id_name = _ID_NAME.fullmatch(_split_words(name))
    if not (has_id_name or _may_count_rows(column)):
        return False
    if len(column) > PREFIX_ROW_COUNT and not is_index_column(name, column[:PREFIX_ROW_COUNT]):
        return False
    if (values := _get_integers(column)) is None:
        return False
    steps = np.diff(values.astype(float))
    return bool(has_id_name or (steps == 1).all() or (steps == -1).all())


def is_ambiguous_id(name: str, column: Any) -> bool:
    """Whether the column could be an id or a feature, like "cellid", "paid" and "NO"."""
    return bool(_POSSIBLE_ID_NAME.fullmatch(_split_words(name))) and has_distinct_integers(column)
