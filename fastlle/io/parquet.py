"""Reading a Parquet file, or a directory of them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import dataset, parquet

from fastlle.errors import InputError
from fastlle.io.columns import TableConverter
from fastlle.io.input_data import VALUES_PER_BATCH, InputData, ReadOptions

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_STREAM_BUFFER_BYTES = 1 << 16  # without a buffer, Arrow reads a whole column chunk at once


def _get_natural_sort_key(path: str) -> str:
    """Sort part-10 after part-9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)


def _parse_partition_values(part_path: Path, root: Path) -> dict[str, str | None]:
    """Return the values in directory names such as site=007, as text: Arrow would infer 7."""
    pairs = (name.partition("=") for name in part_path.relative_to(root).parts[:-1])
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, separator, value in pairs
        if separator
    }


def _get_pandas_indices(file: parquet.ParquetFile) -> tuple[list[str], dict[str, range]]:
    """Return the index columns, and the named RangeIndex, which is stored only as metadata."""
    entries = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(entry["name"]): range(entry["start"], entry["stop"], entry["step"])
        for entry in entries
        if isinstance(entry, dict) and entry["name"] is not None
    }
    # Metadata outlives a filter of the rows, after which the range no longer applies.
    ranges = {name: ids for name, ids in ranges.items() if len(ids) == file.metadata.num_rows}
    return [entry for entry in entries if isinstance(entry, str)], ranges


def _iterate_batches(file: parquet.ParquetFile) -> Iterator[pa.Table]:
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    value_count = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
    batch_size = 1 + VALUES_PER_BATCH * file.metadata.num_rows // max(value_count, 1)
    return map(pa.table, file.iter_batches(batch_size, use_threads=False))


def _get_readable_type(data_type: Any) -> Any:
    """Return the type in which the rest of the reader handles a column of `data_type`."""
    if isinstance(data_type, pa.FixedShapeTensorType | pa.JsonType):
        return data_type.storage_type
    return pa.string() if pa.types.is_string_view(data_type) else data_type


def _read_part(part_path: Path, root: Path, stream: bool) -> Iterator[tuple[pa.Table, list[str]]]:
    """Yield a file's rows with its partition values and index, and the names of those columns."""
    partition_values = _parse_partition_values(part_path, root)
    buffer_size = _STREAM_BUFFER_BYTES if stream else 0
    with parquet.ParquetFile(part_path, pre_buffer=not stream, buffer_size=buffer_size) as file:
        index_names, ranges = _get_pandas_indices(file)
        start = 0
        for table in _iterate_batches(file) if stream else [file.read()]:
            fields = [field.with_type(_get_readable_type(field.type)) for field in table.schema]
            table = table.cast(pa.schema(fields))
            added = {}
            for name, ids in ranges.items():
                ids = ids[start : start + len(table)]
                added[name] = pa.array(np.arange(ids.start, ids.stop, ids.step))
            for name, value in partition_values.items():
                added[name] = pa.repeat(pa.scalar(value, pa.string()), len(table))
            for name, column in added.items():
                if name not in table.column_names:
                    table = table.append_column(name, column)
            start += len(table)
            yield table, [*index_names, *added]


def read_parquet(path: Path, read_options: ReadOptions, stream: bool) -> Iterator[InputData]:
    path = path.absolute()
    part_paths = sorted(dataset.dataset(path).files, key=_get_natural_sort_key)
    if not part_paths:
        raise InputError("The directory holds no Parquet files, and no Cell Ranger matrix.mtx.")
    converter = None
    tables = []
    for part_path in part_paths:
        for table, index_names in _read_part(Path(part_path), path, stream):
            if converter is None:
                schema = table.schema
                converter = TableConverter(
                    names=schema.names, read_options=read_options, index_names=index_names
                )
            if table.schema != schema:
                if difference := sorted({*table.column_names} ^ {*schema.names}):
                    raise InputError(f"{part_path} and the first part differ in {difference}.")
                table = table.select(schema.names).cast(schema)
            if stream:
                yield converter.convert_table(table)
            else:
                tables.append(table)
    if converter and tables:
        yield converter.convert_table(pa.concat_tables(tables))
